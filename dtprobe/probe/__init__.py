"""The machine, as a Snapshot. Probing reports facts and decides nothing."""

from __future__ import annotations

from collections.abc import Sequence

from dtprobe.devices import Snapshot
from dtprobe.probe import cpu
from dtprobe.probe.system import System


def snapshot(wanted: Sequence[str] = ()) -> Snapshot:
    """Probe this machine. `wanted` is what `-d` said, so that needless probes can be skipped."""
    system = System.current()
    device, problems = cpu.probe(system)
    return Snapshot(system.host(), (device,), tuple(problems))
