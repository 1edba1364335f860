"""AMD's multiply-add instructions (the CDNA and RDNA ISA guides)."""

from __future__ import annotations

from collections.abc import Iterator

from dtprobe.execution.native.kernels.arithmetic.instructions import Instruction
from dtprobe.execution.native.kernels.arithmetic.loop import UnitReader
from dtprobe.execution.native.kernels.targets import Target


def unit_reader(target: Target) -> UnitReader | None:
    return None


def table(target: Target) -> Iterator[Instruction]:
    yield from ()
