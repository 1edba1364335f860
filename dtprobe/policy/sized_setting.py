"""Add the split and the length to an engine's setting, and warn if the model will not run."""

from __future__ import annotations

from collections.abc import Iterator

from dtprobe.core.problems import Problem, error, warning
from dtprobe.core.text import listing, size
from dtprobe.policy import fit_text
from dtprobe.policy.fit import Fit
from dtprobe.policy.needs import USEFUL_CONTEXT
from dtprobe.policy.sizing import Sizes
from dtprobe.policy.splits import GPUS_IN_A_HOST


def write(setting: str | None, fit: Fit) -> tuple[str | None, list[Problem], str | None]:
    """Return the setting, or None if it cannot start; the problems; and a note on its sizes."""
    engine, request, note = fit.dtypes.engine, fit.request, None
    problems = []
    if fit.is_past_limit:
        hint = f"Use --context {fit.accepted_context} or less."
        problems.append(warning("context-too-long", fit_text.past_limit(fit), hint))
    if not (setting and engine and engine.add_sizes):
        return setting, [*problems, *_about_memory(fit)], None
    fit = fit.at(fit.accepted_context)
    context: int | str | None = fit.needs.context if request.context else None
    if fit.sizing.is_server and not request.context and not _starts_by_default(fit):
        fit, context = _longest(fit)
        if isinstance(context, int):
            note = f"the context is cut to {context:,} tokens, so that the model fits"
            if fit.sizing.needs_whole_context:
                note += f'. With "auto" in its place, {engine.title} takes all that it finds free'
    elif fit.sizing.is_server and not request.context and fit.needs.weights is None:
        unknown = "the weights' size is not known, so it may need a split or a shorter context"
        note = unknown if fit.capacities and fit.cache_dtype else None
    if fit.sizing.is_server and not (fit.split or fit.unknown):
        message = f"{engine.title} cannot start the model: {_why_not(fit)}"
        return None, [*problems, error("does-not-fit", message, _remedies(fit))], None
    problems += _about_memory(fit)
    if context or (fit.sizing.is_server and fit.is_split):
        setting = engine.add_sizes(setting, _sizes(fit, context))
    return setting, [*problems, *_about_split(fit, engine.title)], note


def _whole_context(fit: Fit) -> int | None:
    return fit.model.dimensions.original_context or fit.model.dimensions.context_limit


def _starts_by_default(fit: Fit) -> bool:
    """Return whether a server surely starts without sizes, or too little is known to tell."""
    needs = fit.needs._replace(batch=1)
    if needs.weights is None or fit.unknown:
        return True
    if fit.sizing.needs_whole_context and (whole := _whole_context(fit) or 0) > needs.context:
        needs = needs._replace(context=whole)
        if needs.cache is None:
            return False
    return fit.splits[0].holds(needs, safely=True)


def _longest(fit: Fit) -> tuple[Fit, int | str | None]:
    """Return the fit at the longest safe length, and that length unless it is the default."""
    whole = _whole_context(fit)
    if not fit.cache_dtype:
        is_unsized = fit.needs.cache is None and fit.sizing.needs_whole_context and whole
        return fit, "auto" if is_unsized else None
    # Where no useful length is safe, a short one is the most likely to start.
    longest = fit.max_context or 0
    length = longest if longest >= USEFUL_CONTEXT else fit.needs.context
    length = min(length, whole or length)
    return fit.at(length), None if length == whole else length


def _sizes(fit: Fit, context: int | str | None) -> Sizes:
    split = fit.known_split
    width, stages = (split.tensor_parallel, split.pipeline_parallel) if split else (1, 1)
    return Sizes(
        context=context,
        batch=fit.request.batch,
        training=fit.request.training,
        devices=len(split.capacities) if split else 1,
        tensor_parallel=width if width > 1 else None,
        pipeline_parallel=stages if stages > 1 else None,
        fits_on_gpus=bool(fit.fits) and all(shard.device.kind == "gpu" for shard in fit.shards),
    )


def _why_not(fit: Fit) -> str:
    if fit.shortfall > 0:
        return f"it needs {size(fit.shortfall)} more"
    return f"no {fit.searched} has room for it"


def _remedies(fit: Fit) -> str:
    from dtprobe.policy import remedies

    return remedies.hint(fit)


def _about_memory(fit: Fit) -> Iterator[Problem]:
    if fit.lacks_memory:
        yield warning("does-not-fit", f"the model does not fit: {_why_not(fit)}", _remedies(fit))
    elif fit.is_tight:
        message = "the fit is tight: it depends on the engine's release and settings"
        yield warning("fit-tight", message, _remedies(fit))


def _about_split(fit: Fit, title: str) -> Iterator[Problem]:
    split = fit.known_split
    if fit.request.context and fit.fits is None and not split:
        message = f"the setting has no split, since the fit is unknown. {fit_text.summary(fit)}"
        yield warning("fit-unknown", message)
    if not split or fit.sizing.fits_itself:
        return
    if fit.is_split and not (fit.request.context or fit.sizing.is_server):
        message = f"with its defaults, {title} does not split the model, which needs it"
        hint = f"Add --context {fit.needs.context} to get the settings for that."
        yield warning("needs-sizing", message, hint)
    if split.kind == "layers":
        return
    # An engine takes the first GPUs of the host that it is started on.
    used = fit.shards
    hosts = {shard.host_index for shard in used}
    if len(hosts) > 1 or (fit.sizing.is_server and len(used) > GPUS_IN_A_HOST):
        message = f"the split takes {len(used):,} GPUs. On several hosts, {title} needs more setup"
        yield warning("split-placement", message)
        return
    kind = used[0].device.kind
    on_host = [s for s in fit.dtypes.shards if s.host_index in hosts and s.device.kind == kind]
    least = min(shard.device.memory_bytes or 0 for shard in used)
    if any((shard.device.memory_bytes or 0) < least for shard in on_host[: len(used)]):
        labels = listing([shard.label for shard in used])
        message = f"the sizes are for {labels}, but {title} takes the first GPUs"
        yield warning("split-placement", message, "Choose them with CUDA_VISIBLE_DEVICES.")
