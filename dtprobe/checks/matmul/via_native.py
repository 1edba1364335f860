"""Check one format through the device's own multiply-add instruction, with no library."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dtprobe.backends import OpenDevice
from dtprobe.backends.arithmetic import program
from dtprobe.backends.arithmetic.instructions import MultiplyAddInstruction
from dtprobe.catalog import levels
from dtprobe.checks.arithmetic import stress
from dtprobe.checks.arithmetic.kernels import LoadedInstruction
from dtprobe.checks.arithmetic.names import KIND_OF_LEVEL
from dtprobe.checks.matmul import measure, shapes
from dtprobe.checks.matmul.bounds import PrecisionSpec
from dtprobe.checks.matmul.checked import CallRunner, CheckedMatmul
from dtprobe.core.devices import Device, Level
from dtprobe.core.formats import Format
from dtprobe.core.verdicts import Status
from dtprobe.documents.matmul import MatmulResult
from dtprobe.reference.rounding import Codes
from dtprobe.runner import NotApplicableError
from dtprobe.shared.matmul_runner import HostMatmul, MatmulRunner

# Takes the codes of a[m, k] and b[n, k], and returns those of a times b transposed.
Multiply = Callable[[Codes, Codes], Codes]

_PEAK_SECONDS = 0.2
_FASTEST_FIRST = list(KIND_OF_LEVEL.values())


def check(opened: OpenDevice, device: Device, of: Format, blank: MatmulResult) -> MatmulResult:
    instruction = _fastest_instruction(opened, device, of)
    loaded, operation = LoadedInstruction(opened, instruction), instruction.operation
    spec = PrecisionSpec.summed_in(of, operation.sum, device.arch)._replace(left_input=operation.a)
    matmul = CheckedMatmul(local_runner(loaded.multiply, operation.sum), spec)
    blank = replace(blank, instruction=instruction.name, sum_format=operation.sum.name)
    # The times of these small matmuls say nothing about the instruction's rate.
    result = replace(
        measure.measure(matmul, shapes.FOR_INSTRUCTIONS, blank), size=None, gflops=None
    )
    if result.status is Status.FAIL:
        return result
    gflops, finding = stress.peak_rate(loaded, _PEAK_SECONDS)
    if finding:
        result = replace(result, status=finding.status, reason=f"at full rate, {finding.reason}")
        if finding.status is Status.FAIL:
            return result
        result = replace(result, behaviour=finding.behaviour)
    support = levels(device)[of.name]
    best_kind = KIND_OF_LEVEL.get(support.level, instruction.kind)
    if not result.reason and _FASTEST_FIRST.index(best_kind) < _speed_rank(instruction):
        reason = f"dtprobe cannot run this device's {support.level} instructions, which are faster"
        result = replace(result, reason=reason)
    return replace(result, gflops=gflops)


def _fastest_instruction(opened: OpenDevice, device: Device, of: Format) -> MultiplyAddInstruction:
    level = levels(device)[of.name].level
    instructions = program.instructions(opened.target, device)
    usable = [each for each in instructions if each.operation.b == of]
    if usable and level is not Level.CONVERT:
        return min(usable, key=_speed_rank)
    if level.native:
        raise NotApplicableError(program.why_untested(opened.target, device, of.name))
    raise NotApplicableError(f"{device.id} has no such arithmetic")


def _speed_rank(instruction: MultiplyAddInstruction) -> int:
    return _FASTEST_FIRST.index(instruction.kind)


class _FunctionMatmul(HostMatmul):
    def __init__(self, multiply: Multiply, result: Format) -> None:
        self._multiply, self._stored_as = multiply, f"u{result.bits // 8}"

    def multiply(self, a: Codes, b: Codes) -> Codes:
        return self._multiply(a, b.T).astype(self._stored_as)


def local_runner(multiply: Multiply, result: Format) -> CallRunner:
    """Make a `MatmulRunner` in this process, to be called as the one in the worker is."""
    runner = MatmulRunner(_FunctionMatmul(multiply, result))

    def call(method: str, *arrays: Any, **arguments: Any) -> Any:
        return getattr(runner, method)(*arrays, **arguments)

    return call
