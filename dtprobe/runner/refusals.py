"""The rule for a library that refuses a call as not supported: is that a skip, or an error?"""

from __future__ import annotations

from collections.abc import Iterable

from dtprobe.catalog import levels
from dtprobe.core.devices import Device, Level
from dtprobe.core.problems import RunError
from dtprobe.runner import NotApplicableError


def skip_or_error(
    refusal: RunError,
    device: Device,
    formats: Iterable[str],
    *,
    only_converts: bool = False,
    has_worked: bool = False,
) -> RunError:
    """Return the exception to raise for a library's refusal.

    It is a skip only if the catalog agrees that the device lacks one of the formats, since a
    broken installation words its errors in the same way. `only_converts` says that the check
    needs no arithmetic in the formats. `has_worked` says that the same call has succeeded in
    another shape, which shows that the format is supported.
    """
    lacking = (Level.NONE,) if only_converts else (Level.NONE, Level.CONVERT)
    known = levels(device)
    absent = next((f for f in formats if f in known and known[f].level in lacking), None)
    if absent is None or has_worked:
        return RunError(str(refusal))
    what = absent if only_converts else f"{absent} arithmetic"
    return NotApplicableError(f"{device.id} has no {what}, and {refusal}")
