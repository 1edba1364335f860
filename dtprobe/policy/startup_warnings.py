"""Warn where an engine's setting is not enough to run a model that fits."""

from __future__ import annotations

from collections.abc import Iterator

from dtprobe.core.problems import Problem, warning
from dtprobe.core.text import listing
from dtprobe.policy import fit_text
from dtprobe.policy.fit import Fit


def warnings(fit: Fit) -> Iterator[Problem]:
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
