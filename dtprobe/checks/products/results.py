"""What `matmul` reports, and whether it bears out the policy."""

from __future__ import annotations

from typing import NamedTuple

from dtprobe.core.devices import Device
from dtprobe.core.problems import Exit, Problem, exit_code
from dtprobe.core.verdicts import Status
from dtprobe.documents.base import Document, document
from dtprobe.policy.rules import Request, choose

# Timings this close are a draw.
_SLOWER = 0.8


class Result(NamedTuple):
    device: str
    via: str
    format: str
    status: Status
    reason: str | None = None
    version: str | None = None
    input_bits: int | None = None
    flushes_subnormals: bool | None = None
    flushes_inputs: bool | None = None
    flushes_outputs: bool | None = None
    accumulator_fraction_bits: int | None = None
    accumulator_rounding: str | None = None
    error_over_bound: float | None = None
    # The side of the square product that was timed.
    size: int | None = None
    gflops: float | None = None
    speedup_over_f32: float | None = None


class Conclusion(NamedTuple):
    device: str
    activations: str
    # None when the policy's format was not measured.
    supported: bool | None
    reason: str


class Measurements(NamedTuple):
    results: list[Result]
    conclusions: list[Conclusion]
    problems: list[Problem]

    @property
    def exit(self) -> Exit:
        return exit_code(self.problems, failed=any(r.status is Status.FAIL for r in self.results))


def conclude(device: Device, results: list[Result]) -> Conclusion:
    dtype = choose(device, Request()).activations
    own = next((r for r in results if r.format == dtype and r.gflops), None)
    speeds = [
        f"{r.format} is {ratio(r.speedup_over_f32)} f32 here"
        for r in results
        if r.speedup_over_f32 and r.format in ("f16", "bf16")
    ]
    if own is None:
        return Conclusion(device.id, dtype, None, f"{dtype} could not be measured")
    if own.status is Status.FAIL:
        return Conclusion(device.id, dtype, False, f"{dtype} products are wrong here")
    if own.status is Status.DEVIATES:
        reason = f"{dtype} products keep only {own.input_bits} bits here"
        return Conclusion(device.id, dtype, False, "; ".join([reason, *speeds]))
    if own.speedup_over_f32 is None:
        return Conclusion(device.id, dtype, None, "f32 could not be measured to compare with")
    fast_enough = own.speedup_over_f32 >= _SLOWER
    reason = "; ".join(speeds) or "f32 is right, and nothing else was measured"
    return Conclusion(device.id, dtype, fast_enough, reason)


def ratio(speedup: float) -> str:
    return f"{speedup:.0f}x" if speedup >= 10 else f"{speedup:.2g}x"


def to_document(measurements: Measurements) -> Document:
    return document(
        "matmul",
        measurements.problems,
        results=[result._asdict() for result in measurements.results],
        conclusions=[conclusion._asdict() for conclusion in measurements.conclusions],
    )
