"""Say what would make a model fit. Each change is checked by sizing it again, with the margin."""

from collections.abc import Iterator
from itertools import islice

from dtprobe.catalog import memory
from dtprobe.policy import cache
from dtprobe.policy.fit import Fit
from dtprobe.policy.needs import USEFUL_CONTEXT, weight_sizes
from dtprobe.policy.splits import largest

_DEVICE_COUNTS = (*range(2, 9), 16, 32, 64)
_LAST_RESORT = "a device with more memory, or offloading to the CPU"


def hint(fit: Fit) -> str:
    ways = list(_ways(fit))
    if not (fit.split or fit.lacks_memory):
        own = "The devices have enough memory together, so try a split of your own."
        return f"{own} What else might fit: {'; '.join(ways)}." if ways else own
    verb = "might" if not fit.needs.is_known else "would surely" if fit.is_tight else "would"
    return f"What {verb} fit: {'; '.join(ways or [_LAST_RESORT])}."


def _ways(fit: Fit) -> Iterator[str]:
    needs = fit.needs
    if (longest := fit.max_context or 0) >= USEFUL_CONTEXT:
        yield f"--context {longest}"
        if fit.is_past_limit:  # which more memory does not lift
            return
    if needs.batch > 1 and fit.safe_split(needs._replace(batch=1)):
        yield f"--batch {largest(needs.batch, lambda n: fit.safe_split(needs._replace(batch=n)))}"
    yield from islice(_smaller_caches(fit), 1)
    has_own_memory = not any(each.shard.device.uses_host_memory for each in fit.capacities)
    if fit.model.diffusion and has_own_memory and not fit.request.training:
        yield _offloading(fit)
    yield from islice(_smaller_weights(fit), 1)
    if has_own_memory:
        yield from islice(_more_devices(fit), 1)
        if fit.sizing.fits_itself:
            yield "some layers on the CPU, which llama.cpp arranges by itself"


def _smaller_caches(fit: Fit) -> Iterator[str]:
    for name in cache.choices(fit.dtypes) if fit.cache_dtype else ():
        if fit.safe_split(fit.needs.allocated(quantised_bits=memory.CACHE_BITS[name])):
            yield f"--cache-dtype {name}"


def _offloading(fit: Fit) -> str:
    largest_part = max(filter(None, weight_sizes(fit.model, fit.dtypes)), default=0)
    if fit.safe_split(fit.needs._replace(weights=largest_part)):
        return "one part at a time, with diffusers' enable_model_cpu_offload()"
    return "one layer at a time, with diffusers' enable_sequential_cpu_offload()"


def _smaller_weights(fit: Fit) -> Iterator[str]:
    """Yield the changes of the weights that are enough, the mildest first."""
    needs, parameters = fit.needs, fit.model.parameters
    if not (parameters and needs.weights):
        return
    in_16_bits = needs._replace(training=0, weights=None)
    choices = []
    if needs.training:
        choices.append(("training adapters only (LoRA), on 16-bit weights", in_16_bits))
    elif fit.dtypes.loaded_as == "f32" and not fit.dtypes.expands:
        choices.append(("bf16, on a device that has it", in_16_bits.allocated(bytes_per_value=2)))
    stored_bits = 8 * needs.least_weights / parameters
    for name, bits in memory.QUANTISED_BITS.items():
        way = f"adapters on {name} weights (QLoRA)" if fit.request.training else f"{name} weights"
        if stored_bits > 1.4 * bits:  # or else it has them already
            choices.append((way, in_16_bits._replace(weights=int(parameters * bits / 8))))
    yield from (way for way, changed in choices if fit.safe_split(changed))
    if not fit.split:
        yield from (f"{way} (tight)" for way, new in choices if fit._replace(needs=new).split)


def _more_devices(fit: Fit) -> Iterator[str]:
    capacity = max(fit.capacities, key=lambda each: each.usable())
    device = capacity.shard.device
    for count in _DEVICE_COUNTS:
        if fit.on([capacity] * count).safe_split(fit.needs):
            yield f"{count} x {device.name or device.arch}"
