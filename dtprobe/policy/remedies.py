"""Find the changes that would each make a model fit. Each is checked by sizing the model again."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from dtprobe.catalog import memory
from dtprobe.policy.fit import Fit
from dtprobe.policy.needs import weight_sizes
from dtprobe.policy.splits import largest

# A shorter context than this is of no use to most people.
_USEFUL_CONTEXT = 512
_DEVICE_COUNTS = (*range(2, 9), 16, 32, 64)


def ways_to_fit(fit: Fit) -> list[str]:
    # More memory does not lift the model's own limit.
    if fit.is_past_limit and (fit.max_context or 0) >= _USEFUL_CONTEXT:
        return [f"--context {fit.max_context}"]
    ways = [*_less_work(fit), *_smaller_weights(fit), *_more_devices(fit)]
    largest_part = max(filter(None, weight_sizes(fit.model, fit.dtypes)), default=0)
    if len(fit.model.parts) > 1 and fit.split_for(fit.needs._replace(weights=largest_part)):
        ways.insert(0, "one part at a time, with diffusers' enable_model_cpu_offload()")
    if fit.sizing.fits_itself and _has_own_memory(fit):
        ways.append("some layers on the CPU, which llama.cpp arranges by itself")
    return ways or ["a device with more memory, or offloading to the CPU"]


def _has_own_memory(fit: Fit) -> bool:
    """Return whether every shard is a GPU whose memory is not the host's."""
    devices = (capacity.shard.device for capacity in fit.capacities)
    return all(device.kind == "gpu" and not device.integrated for device in devices)


def _less_work(fit: Fit) -> Iterator[str]:
    needs = fit.needs
    if (fit.max_context or 0) >= _USEFUL_CONTEXT:
        yield f"--context {fit.max_context}"
    if needs.batch > 1 and fit.split_for(needs._replace(batch=1)):
        yield f"--batch {largest(needs.batch, lambda n: fit.split_for(needs._replace(batch=n)))}"


def _smaller_weights(fit: Fit) -> Iterator[str]:
    """Yield the mildest change of the weights that is enough."""
    needs, parameters = fit.needs, fit.model.parameters
    if not (parameters and needs.weights):
        return
    frozen = needs._replace(training=0)
    choices = [("training adapters only (LoRA)", frozen)] if needs.training else []
    if needs.weights >= 4 * parameters and not fit.request.training:
        halved = needs._replace(weights=2 * parameters)
        halved = halved._replace(allocation=needs.allocation._replace(bytes_per_value=2))
        choices.append(("bf16, on a device that has it", halved))
    for name, bits in memory.QUANTISED_BITS.items():
        way = f"adapters on {name} weights (QLoRA)" if needs.training else f"{name} weights"
        choices.append((way, frozen._replace(weights=int(parameters * bits / 8))))
    enough = (way for way, changed in choices if fit.split_for(changed))
    yield from islice(enough, 1)


def _more_devices(fit: Fit) -> Iterator[str]:
    if not _has_own_memory(fit):
        return
    capacity = max(fit.capacities, key=lambda each: each.usable)
    device = capacity.shard.device
    if count := next((n for n in _DEVICE_COUNTS if fit.on_copies(capacity, n).split), None):
        yield f"{count} x {device.name or device.arch}"
