"""Gather what the runs on every device found into the one document."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dtprobe.checks.trial.advice import Evidence, advise
from dtprobe.checks.trial.suite import Outcome
from dtprobe.core.problems import InputError, error
from dtprobe.core.verdicts import NOT_RUN, Status
from dtprobe.documents.findings import by_device
from dtprobe.documents.trial import KeptInF32, Trial

_ORDER = [f"{d} {mode}" for d in ("f32", "f16", "bf16") for mode in ("load", "cast", "autocast")]


def conclude(found: Trial, *, named: Sequence[str], fast: Sequence[str]) -> Trial:
    """`named` are the types that were asked for, and `fast` is as in `Evidence`."""
    outcomes = [result for result in found.results if isinstance(result, Outcome)]
    if refusal := next((each.refusal for each in outcomes if each.refusal), None):
        raise InputError(f"{found.model}: {refusal}")
    devices = by_device(outcomes)
    results = tuple(
        each.result()
        for own in devices.values()
        for each in sorted(own, key=lambda each: (not each.reference, _ORDER.index(each.name)))
    )
    found = replace(found, results=results)
    facts = [each.facts for each in outcomes if each.facts]
    if not facts or not found.policy_dtype:
        # The cause is then the whole answer, and no table of results repeats it.
        causes = (replace(p, code="no-trial") if p.code == NOT_RUN else p for p in found.problems)
        return replace(found, problems=tuple(causes))

    problems = [*found.problems, *dict.fromkeys(p for each in facts for p in each.problems)]
    for device, own in devices.items():
        for dtype in found.required:
            # Where only the policy wants f32, the warning that it does not fit is the answer.
            ran = any(each.dtype == dtype and each.status is not Status.SKIP for each in own)
            if not ran and (dtype in named or dtype != "f32"):
                problems.append(error("nothing-ran", f"nothing ran in {dtype}", None, device))
    peak = max((each.peak for each in facts), key=lambda peak: peak.value)
    kept = _kept_everywhere(devices)
    advice = advise(Evidence(results, peak, kept, found.policy_dtype, fast))
    return replace(
        found,
        problems=tuple(problems),
        recommendation=advice.text,
        recommended_dtype=advice.dtype,
        agrees_with_policy=advice.agrees,
        architecture=facts[0].architecture,
        parameters=facts[0].parameters,
        inputs=facts[0].inputs,
        peak=peak,
        oversized_weights=facts[0].oversized_weights,
        keep_in_f32=kept,
    )


def _kept_everywhere(devices: dict[str, list[Outcome]]) -> KeptInF32 | None:
    kept = [each.kept for own in devices.values() for each in own if each.kept]
    alike = len(kept) == len(devices) and len({each.modules for each in kept}) == 1
    return kept[0] if alike else None
