"""Add the split and the length to an engine's setting, and warn if the model will not run."""

from collections.abc import Iterator

from dtprobe.core.problems import Problem, error, warning
from dtprobe.core.text import listing, size
from dtprobe.policy import fit_text
from dtprobe.policy.engine import Engine
from dtprobe.policy.fit import Fit
from dtprobe.policy.needs import USEFUL_CONTEXT
from dtprobe.policy.sizing import Sizes
from dtprobe.policy.splits import GPUS_IN_A_HOST


def write(setting: str | None, fit: Fit) -> tuple[str | None, list[Problem], str | None]:
    """Return the setting, or None if it cannot start; the problems; and a note on its sizes."""
    engine, request = fit.dtypes.engine, fit.request
    problems = []
    if fit.is_past_limit:
        hint = f"Use --context {fit.accepted_context} or less."
        problems.append(warning("context-too-long", fit_text.past_limit(fit), hint))
    # The sizes for training are of no use to an engine that does not train.
    is_for_other_use = request.training and engine and engine.mixed_precision == "never"
    if not (setting and engine and engine.loads_weights) or is_for_other_use:
        return setting, [*problems, *_about_memory(fit)], None
    fit = fit.at(fit.accepted_context)
    if fit.sizing.start_margin:
        setting, about_memory, note = _for_server(setting, fit, engine)
        return setting, [*problems, *about_memory], note
    if request.context and engine.add_sizes:
        setting = engine.add_sizes(setting, _sizes(fit, fit.needs.context))
    elif fit.is_split and not fit.sizing.fits_itself:
        message = f"with this setting, {engine.title} does not split the model, which needs it"
        hint = f"Add --context {fit.needs.context} to get the settings for that."
        hint = hint if engine.add_sizes else "Set the split yourself."
        problems.append(warning("needs-sizing", message, hint))
    return setting, [*problems, *_about_memory(fit), *_about_split(fit, engine)], None


def _for_server(
    setting: str, fit: Fit, engine: Engine
) -> tuple[str | None, list[Problem], str | None]:
    assert engine.add_sizes
    context: int | str | None = fit.needs.context
    note = None
    if not fit.request.context:
        fit, context = (fit, None) if _starts_by_default(fit) else _longest(fit)
        note = _note(fit, context, engine.title)
    if context or fit.is_split:
        setting = engine.add_sizes(setting, _sizes(fit, context))
    if not (fit.split or fit.unknown):
        message = f"{engine.title} {_failure(fit)}: {_why_not(fit)}"
        return None, [error("does-not-fit", message, _remedies(fit))], None
    if fit.is_tight and not fit.starts:
        message = f"the fit is too tight to promise that {engine.title} starts"
        hint = f"{_remedies(fit)} To try it anyway: {setting}"
        return None, [error("fit-tight", message, hint)], None
    return setting, [*_about_memory(fit), *_about_split(fit, engine)], note


def _note(fit: Fit, context: int | str | None, title: str) -> str | None:
    if isinstance(context, int):
        auto = f'. With "auto" in its place, {title} takes all that it finds free'
        cut = f"the context is cut to {context:,} tokens, so that the model fits"
        return cut + (auto if fit.sizing.needs_whole_context else "")
    if fit.needs.weights is None and fit.capacities and fit.cache_dtype:
        return "the weights' size is not known, so it may need a split or a shorter context"
    if fit.needs.weights and fit.unknown and not fit.split:
        return "the memory is not known, so the model may need a split or a shorter context"
    return None


def _whole_context(fit: Fit) -> int | None:
    return fit.model.dimensions.original_context or fit.model.dimensions.context_limit


def _starts_by_default(fit: Fit) -> bool:
    """Return whether a server surely starts without sizes, or too little is known to tell."""
    needs = fit.needs._replace(batch=1)
    if fit.unknown:
        return True
    if needs.weights is None:
        # The defaults are in doubt only if the cache leaves less than half for the weights.
        half = fit.capacities[0].usable(safely=True) // 2
        needs = needs._replace(least_weights=max(needs.least_weights, half))
    if fit.sizing.needs_whole_context and (whole := _whole_context(fit) or 0) > needs.context:
        needs = needs._replace(context=whole)
        if needs.cache is None:
            return needs.weights is None
    return fit.splits[0].holds(needs, safely=True)


def _longest(fit: Fit) -> tuple[Fit, int | str | None]:
    """Return the fit at the longest safe length, and that length unless it is the default."""
    whole = _whole_context(fit)
    if not fit.needs.is_known:
        return fit, "auto" if fit.sizing.needs_whole_context and whole else None
    if not fit.cache_dtype:
        return fit, None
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


def _failure(fit: Fit) -> str:
    if not fit.lacks_memory:
        return "gets no setting"
    batch = fit.needs.batch
    return f"cannot hold {batch:,} sequences" if batch > 1 else "cannot start the model"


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


def _about_split(fit: Fit, engine: Engine) -> Iterator[Problem]:
    split, title = fit.known_split, engine.title
    if not engine.add_sizes:
        return
    if fit.request.context and fit.fits is None and not fit.is_tight:
        message = f"the fit is unknown, so the setting may not start. {fit_text.summary(fit)}"
        yield warning("fit-unknown", message)
    if not split or fit.sizing.fits_itself or split.kind == "layers":
        return
    # An engine takes the first GPUs of the host that it is started on.
    used = fit.shards
    hosts = {shard.host_index for shard in used}
    if len(hosts) > 1 or (fit.sizing.start_margin and len(used) > GPUS_IN_A_HOST):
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
