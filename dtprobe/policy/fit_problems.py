"""Warn if a model does not fit, or an engine's setting will not run it, and say what would help."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from dtprobe.catalog import memory
from dtprobe.core.problems import Problem, warning
from dtprobe.core.text import listing, size
from dtprobe.policy import fit_text
from dtprobe.policy.fit import Fit
from dtprobe.policy.needs import weight_sizes
from dtprobe.policy.splits import largest

# A shorter context than this is of no use to most people.
_USEFUL_CONTEXT = 512
_DEVICE_COUNTS = (*range(2, 9), 16, 32, 64)


def warnings(fit: Fit) -> Iterator[Problem]:
    if fit.is_past_limit:
        hint = f"Use --context {fit.accepted_context} or less."
        yield warning("context-too-long", fit_text.past_limit(fit), hint)
    if fit.lacks_memory:
        why = "no split that it allows has room for it"
        if fit.shortfall > 0:
            why = f"it needs {size(fit.shortfall)} more"
        ways = "; ".join(_ways_to_fit(fit))
        hint = f"What {'would' if fit.needs.is_known else 'might'} fit: {ways}."
        yield warning("does-not-fit", f"the model does not fit: {why}", hint)
    yield from _about_setting(fit)


def _about_setting(fit: Fit) -> Iterator[Problem]:
    request, engine, split = fit.request, fit.dtypes.engine, fit.known_split
    if not (engine and engine.add_sizes and fit.dtypes.for_engine):
        return
    title, max_batch = engine.title, fit.sizing.max_batch
    if request.context and fit.fits is None and not split:
        message = f"the setting has no split, since the fit is unknown. {fit_text.summary(fit)}"
        yield warning("fit-unknown", message)
    if max_batch and fit.needs.batch > max_batch:
        message = f"{title} takes at most {max_batch} sequences at once"
        yield warning("engine-limit", message, "Use a smaller --batch.")
    if not split or fit.sizing.fits_itself:
        return
    if not request.context and (why := _why_defaults_fail(fit)):
        hint = f"Add --context {fit.needs.context} to get the settings for that."
        yield warning("needs-sizing", f"with its defaults, {title} {why}", hint)
    if split.kind != "layers":
        yield from _about_placement(fit, title)


def _why_defaults_fail(fit: Fit) -> str | None:
    if fit.is_split:
        return "does not split the model, which is too large for one device"
    limit = fit.model.dimensions.original_context or fit.model.dimensions.context_limit
    one_sequence = fit.needs._replace(context=limit or 0, batch=1)
    if fit.sizing.needs_whole_context and limit and not fit.splits[0].holds(one_sequence):
        return f"takes the model's whole context of {limit:,} tokens, which does not fit"
    return None


def _about_placement(fit: Fit, title: str) -> Iterator[Problem]:
    """An engine takes the first GPUs of the host that it is started on."""
    used = fit.shards
    if len(hosts := {shard.host_index for shard in used}) > 1:
        message = f"the split spans {len(hosts):,} hosts, so {title} needs its multi-node setup"
        yield warning("split-placement", message)
        return
    kind = used[0].device.kind
    on_host = [s for s in fit.dtypes.shards if s.host_index in hosts and s.device.kind == kind]
    least = min(shard.device.memory_bytes or 0 for shard in used)
    if any((shard.device.memory_bytes or 0) < least for shard in on_host[: len(used)]):
        labels = listing([shard.label for shard in used])
        message = f"the sizes are for {labels}, but {title} takes the first GPUs"
        yield warning("split-placement", message, "Choose them with CUDA_VISIBLE_DEVICES.")


def _ways_to_fit(fit: Fit) -> list[str]:
    """Each of these changes is checked by sizing the model again."""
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
    frozen = needs._replace(training=0, weights=2 * parameters)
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
