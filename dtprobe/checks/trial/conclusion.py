"""Combine the runs on every device into one document."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dtprobe.checks.trial.advice import TrialOutcomes, advise
from dtprobe.checks.trial.suite import ReferenceFacts
from dtprobe.core.problems import Problem, error
from dtprobe.core.verdicts import NOT_RUN, Status
from dtprobe.documents.findings import by_device
from dtprobe.documents.trial import KeptInF32, Trial
from dtprobe.runner import Facts

_ORDER = [f"{d} {mode}" for d in ("f32", "f16", "bf16") for mode in ("load", "cast", "autocast")]


def conclude(trial: Trial, facts: Facts, *, named: Sequence[str], fast: Sequence[str]) -> Trial:
    """`named` are the types that `--dtype` names, and `fast` is as in `TrialOutcomes`."""
    results = tuple(
        each
        for own in by_device(trial.results).values()
        for each in sorted(own, key=lambda each: (not each.reference, _ORDER.index(each.name)))
    )
    trial = replace(trial, results=results, problems=tuple(dict.fromkeys(trial.problems)))
    references = [f for own in facts.values() for f in own if isinstance(f, ReferenceFacts)]
    if not references or not trial.policy_dtype:
        # No table of results is shown, so the problems must say why nothing ran.
        causes = (replace(p, code="no-trial") if p.code == NOT_RUN else p for p in trial.problems)
        return replace(trial, problems=tuple(causes))

    peak = max((each.peak for each in references), key=lambda peak: peak.value)
    kept = _kept_on_every_device(trial, facts)
    advice = advise(
        TrialOutcomes(results=results, peak=peak, kept=kept, policy=trial.policy_dtype, fast=fast)
    )
    return replace(
        trial,
        problems=(*trial.problems, *_required_but_skipped(trial, named)),
        recommendation=advice.text,
        recommended_dtype=advice.dtype,
        agrees_with_policy=advice.agrees,
        keep_in_f32=kept,
        **vars(replace(references[0], peak=peak)),
    )


def _required_but_skipped(trial: Trial, named: Sequence[str]) -> Iterator[Problem]:
    for device, own in by_device(trial.results).items():
        for dtype in trial.required:
            ran = any(each.dtype == dtype and each.status is not Status.SKIP for each in own)
            # If only the policy wants f32, the warning that it does not fit says enough.
            if not ran and (dtype in named or dtype != "f32"):
                yield error("nothing-ran", f"nothing ran in {dtype}", None, device)


def _kept_on_every_device(trial: Trial, facts: Facts) -> KeptInF32 | None:
    kept = [each for own in facts.values() for each in own if isinstance(each, KeptInF32)]
    on_all = len(kept) == len(by_device(trial.results))
    return kept[0] if on_all and len({each.modules for each in kept}) == 1 else None
