"""Warn of throttling, ECC errors and other jobs on a device, which may explain a low rate."""

from collections.abc import Iterator, Mapping

from dtprobe.core.problems import Problem, warning
from dtprobe.core.text import listing, plural
from dtprobe.documents.findings import Conditions

_THROTTLED_BY = {
    "clock-setting": "a clock setting",
    "power-cap": "its power cap",
    "hardware-slowdown": "its hardware's slowdown",
    "sync-boost": "sync boost",
    "thermal": "heat",
    "hardware-thermal": "its hardware's heat protection",
    "power-brake": "the power supply's brake",
    "display-clock": "its display's clock",
}
# A healthy GPU under full load reaches its power cap, but none of these.
_SIGNS_OF_TROUBLE = ("hardware-slowdown", "thermal", "hardware-thermal", "power-brake")


def what_slowed_it(conditions: Conditions | None) -> str | None:
    """Return a clause with whatever may explain a low rate, or None if nothing is known."""
    if conditions is None:
        return None
    clauses = [_sharing(conditions)] if conditions.other_jobs else []
    if throttling := describe_throttling(conditions, conditions.throttle_reasons or {}):
        clauses.append(f"it was {throttling}")
    return ", and ".join(clauses) or None


def warnings(by_device: Mapping[str, Conditions]) -> Iterator[Problem]:
    for device, conditions in by_device.items():
        if conditions.other_jobs:
            hint = "That can halve its rate, but does not change its results. Time it when idle."
            yield warning("gpu-shared", f"{device}: {_sharing(conditions)}", hint, device)
        if count := conditions.corrected_ecc_errors:
            message = f"{device}: ECC corrected {plural(count, 'memory error')} during the run"
            hint = "No result was harmed. If the count keeps growing, the memory is wearing out."
            yield warning("ecc-corrected", message, hint, device)
        seen = conditions.throttle_reasons or {}
        if trouble := {name: seen[name] for name in _SIGNS_OF_TROUBLE if name in seen}:
            message = f"{device} was {describe_throttling(conditions, trouble)}"
            yield warning("gpu-throttled", message, "Check its cooling and its power.", device)


def _sharing(conditions: Conditions) -> str:
    count = conditions.other_jobs or 0
    return f"{'another job' if count == 1 else plural(count, 'other job')} shared the GPU"


def describe_throttling(conditions: Conditions, reasons: Mapping[str, int]) -> str | None:
    causes = [
        f"by {_THROTTLED_BY.get(name, name)} in {count:,} of {plural(conditions.samples, 'sample')}"
        for name, count in reasons.items()
    ]
    return f"throttled {listing(causes)}" if causes else None
