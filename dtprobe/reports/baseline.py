"""Find what changed between a baseline and a later run of the same checks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dtprobe.core.problems import warning
from dtprobe.core.selection import usable_gpus
from dtprobe.core.text import listing
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import AnyFindings, Baseline, Change, Findings, Result, Value
from dtprobe.documents.saved_report import SavedReport
from dtprobe.reports.causes import likely_causes

_NOT_COMPARED = "not-compared"
# The fields that are compared for every kind of result.
_COMMON_FIELDS = ("status", "via", "behaviour")

# The values of one result that are compared: the common fields, and then those of its kind.
Outcome = tuple[Any, ...]


class Difference(NamedTuple):
    field: str
    before: Value
    after: Value


class ComparableRun(NamedTuple):
    """A report, with the values that are compared taken out of its results."""

    report: SavedReport[Any]
    # By device id, and then by the result's name.
    outcomes: dict[str, dict[str, Outcome]]
    # The name of each value of an outcome.
    fields: tuple[str, ...]

    @classmethod
    def of(cls, report: SavedReport[Any]) -> ComparableRun:
        results = report.findings.results
        outcomes: dict[str, dict[str, Outcome]] = {}
        for each in results:
            outcome = (each.status, each.via, each.behaviour, *each.compared_values())
            outcomes.setdefault(each.device, {})[each.name] = outcome
        return cls(report, outcomes, (*_COMMON_FIELDS, *results[0].COMPARED) if results else ())

    def device_names(self) -> dict[str, str | None]:
        machine = self.report.machine
        return {device.id: device.name for device in machine.devices} if machine else {}

    def ecc_mode(self, device_id: str) -> str | None:
        device = self.report.device(device_id)
        is_on = device.details.get("ecc") if device else None
        return None if is_on is None else "on" if is_on else "off"


def differences(fields: Sequence[str], before: Outcome, after: Outcome) -> list[Difference]:
    """Return the fields that differ, leaving out whatever one of the two runs did not measure."""
    both_ran = not {before[0], after[0]} & {Status.SKIP, Status.ERROR}
    differing = []
    for field, old, new in zip(fields, before, after, strict=True):
        if old == new or not (both_ran or field in ("status", "via")):
            continue
        if field == "status":
            differing.append(Difference(field, old.value, new.value))
        # A `behaviour` of None is an answer: there is no such pattern.
        elif field == "behaviour" or None not in (old, new):
            differing.append(Difference(field, old, new))
    return differing


def compare(
    findings: AnyFindings, run: ComparableRun, baseline: ComparableRun, *, devices_chosen: bool
) -> AnyFindings:
    """Return `findings` with its changes, and with what the baseline has too accepted.

    `run` was made from `findings`. `devices_chosen` says that `-d` was given, so that a device
    without results may still be there.
    """
    host = run.report.host
    counterparts = {device: _counterpart(device, run, baseline) for device in run.outcomes}
    unchecked = [device for device in baseline.outcomes if device not in counterparts]
    left_out = [each for each in unchecked if devices_chosen and _is_usable(each, run, baseline)]
    changes = [
        Change(host, device, None, "device", baseline.device_names().get(device) or device, None)
        for device in unchecked
        if device not in left_out
    ]
    problems = [each for each in findings.problems if each.code != _NOT_COMPARED]
    if left_out:
        message = f"-d leaves out {listing(left_out)}, so the baseline was not compared there"
        problems.append(warning(_NOT_COMPARED, message))

    earlier = baseline.report
    exempt = earlier.findings.uncompared_checks()
    if exempt:
        exempt -= findings.uncompared_checks()
    unchanged = {}
    for device, counterpart in counterparts.items():
        before = baseline.outcomes.get(counterpart, {})
        if exempt:
            before = {name: before[name] for name in before if (counterpart, name) not in exempt}
        if devices_chosen:
            absent = findings.JOINT_CHECKS - run.outcomes[device].keys()
            before = {name: before[name] for name in before if name not in absent}
        own = list(_changes(run.fields, before, run.outcomes[device]))
        if before and before.keys() != run.outcomes[device].keys():
            was = [
                r for r in earlier.findings.results if r.device == counterpart and r.name in before
            ]
            own += _added_and_gone(was, findings, device)
        changes += (Change(host, device, check, *difference) for check, difference in own)
        if findings.COMPARES_ECC:
            old, new = baseline.ecc_mode(counterpart), run.ecc_mode(device)
            if old and new and old != new:
                changes.append(Change(host, device, None, "ecc", old, new))
        unchanged[device] = before.keys() - {check for check, _ in own}
    results = tuple(
        replace(each, accepted=each.name in unchanged[each.device]) if each.is_acceptable else each
        for each in findings.results
    )
    changed = {c.device: counterparts.get(c.device, c.device) for c in changes if c.device}
    return replace(
        findings,
        problems=tuple(problems),
        results=results,
        baseline=Baseline(earlier.path, earlier.host, earlier.findings.created),
        changes=tuple(changes),
        likely_causes=likely_causes(run.report, earlier, changed) if changes else (),
    )


def _is_usable(device: str, run: ComparableRun, baseline: ComparableRun) -> bool:
    """Return whether the device can be used on the run's host, and is the model that it was."""
    machine = run.report.machine
    usable = [gpu.id for gpu in usable_gpus(machine)] if machine else []
    name = run.device_names().get(device)
    same_model = baseline.device_names().get(device, name) == name
    return device == "cpu" or (device in usable and same_model)


def _changes(
    fields: Sequence[str], before: dict[str, Outcome], after: dict[str, Outcome]
) -> Iterator[tuple[str, Difference]]:
    if before == after:
        return
    for check, outcome in before.items():
        if check in after and outcome != after[check]:
            yield from ((check, each) for each in differences(fields, outcome, after[check]))


def _added_and_gone(
    before: Sequence[Result], findings: Findings, device: str
) -> Iterator[tuple[str, Difference]]:
    """Compare the results that only one run has. A new one is a change only if it fails.

    A result may have taken the place of one with the same subject: an audit's pass of `mm` becomes
    a failure of `mm f16 in attention`.
    """
    after = [each for each in findings.results if each.device == device]
    old_names, new_names = {each.name for each in before}, {each.name for each in after}
    gone = [each for each in before if each.name not in new_names]
    added = [each for each in after if each.name not in old_names]
    for old in gone:
        successors = [each for each in added if each.subject == old.subject]
        if all(each.status is old.status for each in successors):
            yield old.name, Difference("status", old.status.value, None)
        for new in (each for each in successors if each.status is not old.status):
            name = old.name if new.status is Status.PASS else new.name
            yield name, Difference("status", old.status.value, new.status.value)
    for new in added:
        is_reported = any(old.subject == new.subject and old.status != new.status for old in gone)
        if new.status is Status.FAIL and findings.fails(new) and not is_reported:
            yield new.name, Difference("status", None, new.status.value)


def _counterpart(device: str, run: ComparableRun, baseline: ComparableRun) -> str:
    """Return the baseline's device that has this id, or else one of the same model."""
    if device in baseline.outcomes:
        return device
    name, names = run.device_names().get(device), baseline.device_names()
    same_model = (other for other in baseline.outcomes if name and names.get(other) == name)
    return next(same_model, device)
