"""Run the probes and the timing through a framework. This runs in the isolated child."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from dtprobe.catalog.variables import FULL_PRECISION
from dtprobe.checks.products import probes
from dtprobe.checks.products.probes import Findings, Matrix
from dtprobe.checks.products.results import Result
from dtprobe.core.devices import Device
from dtprobe.core.formats import BF16, Float
from dtprobe.core.problems import RunError
from dtprobe.core.verdicts import Status
from dtprobe.execution.frameworks.session import Session, UnsupportedError

# The size doubles until a product takes this long, which bounds the time however slow a format
# is. On a busy host a product of any size can wait 16 ms for a thread, which must not pass for
# work. The largest sizes keep three f32 matrices under 50 MB on a CPU and 200 MB on a GPU.
_LONG_ENOUGH = 0.04
_LARGEST = {"cpu": 2048, "gpu": 4096}
_TIMING_SECONDS = 0.3


def measure(
    device: Device, via: str, python: str | None, formats: Sequence[Float]
) -> Iterator[Result]:
    """`formats` starts with f32, which the others' speed is compared with."""
    with contextlib.closing(Session(via, python, device)) as session:
        f32_gflops = None
        for of in formats:
            result = Result(device.id, via, of.name, Status.PASS, version=session.version)
            try:
                findings = probes.examine(_multiplier(session, of), of)
                size, gflops = _throughput(session, of, _LARGEST[device.kind])
            except RunError as cause:
                absent = isinstance(cause, UnsupportedError) and of is not formats[0]
                status = Status.SKIP if absent else Status.ERROR
                yield result._replace(status=status, reason=str(cause))
                continue
            f32_gflops = gflops if of is formats[0] else f32_gflops
            status, reason = judge(findings, of, via)
            yield result._replace(
                status=status,
                reason=reason,
                flushes_subnormals=bool(findings.flushes_inputs or findings.flushes_outputs),
                size=size,
                gflops=gflops,
                speedup_over_f32=f32_gflops and gflops / f32_gflops,
                **findings._asdict(),
            )


def judge(findings: Findings, of: Float, via: str) -> tuple[Status, str | None]:
    if findings.error_over_bound is None:
        return Status.FAIL, "a random product of finite values holds NaN or infinity"
    if findings.error_over_bound > 1:
        times = f"{findings.error_over_bound:.3g}"
        return Status.FAIL, f"a random product is off by {times} times the error bound"
    if findings.input_bits == of.precision:
        return Status.PASS, None
    loss = f"only {findings.input_bits} of {of.precision} significand bits survive"
    if findings.input_bits < BF16.precision:
        return Status.FAIL, loss
    mode = {11: ", as in TF32", 8: ", as in bf16"}.get(findings.input_bits, "")
    return Status.DEVIATES, f"{loss}{mode}. To restore them: {FULL_PRECISION[via]}"


def _multiplier(session: Session, of: Float) -> probes.Multiply:
    def multiply(a: Matrix, b: Matrix) -> Matrix:
        operands = (probes.to_codes(np.ascontiguousarray(each), of) for each in (a, b.T))
        codes = session.call("multiply", *operands, name=of.name)
        return probes.to_values(codes, probes.result_format(of))

    return multiply


def _throughput(session: Session, of: Float, largest: int) -> tuple[int, float]:
    def seconds(size: int, patience: float) -> float:
        return float(session.call("timing", name=of.name, size=size, seconds=patience)[0])

    size = probes.SIZE
    while (taken := seconds(size, 0)) < _LONG_ENOUGH and size < largest:
        size *= 2
    # Without patience it is the median of three, which for a slow product is long enough.
    if 3 * taken < _TIMING_SECONDS:
        taken = seconds(size, _TIMING_SECONDS)
    return size, 2 * size**3 / taken / 1e9
