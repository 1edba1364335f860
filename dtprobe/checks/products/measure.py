"""Run the probes and the timing through a framework. This runs in the isolated child."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dtprobe.catalog.variables import FULL_PRECISION
from dtprobe.checks.products import probes
from dtprobe.checks.products.probes import Matrix, Traits
from dtprobe.core.devices import Device
from dtprobe.core.formats import BF16, F32, Float
from dtprobe.core.verdicts import Status
from dtprobe.documents.matmul import ProductResult
from dtprobe.execution.frameworks.session import Session

# The size doubles until a product takes this long, which bounds the time however slow a format
# is. On a busy host a product of any size can wait 16 ms for a thread, which must not pass for
# work. The largest sizes keep three f32 matrices under 50 MB on a CPU and 200 MB on a GPU.
_LONG_ENOUGH = 0.04
_LARGEST = {"cpu": 2048, "gpu": 4096}
_TIMING_SECONDS = 0.3


class Bench:
    def __init__(self, device: Device, via: str, session: Session) -> None:
        self._device, self._via, self._session = device, via, session
        self._f32_gflops: float | None = None

    def measure(self, of: Float) -> Iterator[ProductResult]:
        found = probes.examine(_multiplier(self._session, of), of)
        size, gflops = _throughput(self._session, of, _LARGEST[self._device.kind])
        self._f32_gflops = gflops if of is F32 else self._f32_gflops
        status, reason = judge(found, of, self._via)
        yield ProductResult(
            device=self._device.id,
            via=self._via,
            format=of.name,
            status=status,
            reason=reason,
            version=self._session.version,
            flushes_subnormals=bool(found.flushes_inputs or found.flushes_outputs),
            size=size,
            gflops=gflops,
            speedup_over_f32=self._f32_gflops and gflops / self._f32_gflops,
            **found._asdict(),
        )


def judge(findings: Traits, of: Float, via: str) -> tuple[Status, str | None]:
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
        codes = session.call("products.multiply", *operands, name=of.name)
        return probes.to_values(codes, probes.result_format(of))

    return multiply


def _throughput(session: Session, of: Float, largest: int) -> tuple[int, float]:
    def seconds(size: int, patience: float) -> float:
        return float(session.call("products.timing", name=of.name, size=size, seconds=patience)[0])

    size = probes.SIZE
    while (taken := seconds(size, 0)) < _LONG_ENOUGH and size < largest:
        size *= 2
    # Without patience it is the median of three, which for a slow product is long enough.
    if 3 * taken < _TIMING_SECONDS:
        taken = seconds(size, _TIMING_SECONDS)
    return size, 2 * size**3 / taken / 1e9
