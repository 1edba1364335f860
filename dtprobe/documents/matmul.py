"""What `matmul` reports. `findings.read` reads it back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from dtprobe.documents.findings import Findings, Result


@dataclass(frozen=True, kw_only=True)
class ProductResult(Result):
    via: str
    format: str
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

    @property
    def name(self) -> str:
        return self.format


@dataclass(frozen=True)
class Conclusion:
    """Whether the measurements bear out the policy."""

    device: str
    activations: str
    # None when the policy's format was not measured.
    supported: bool | None
    reason: str


@dataclass(frozen=True, kw_only=True)
class Matmul(Findings):
    """`dtprobe matmul`."""

    kind: Literal["matmul"] = "matmul"
    results: tuple[ProductResult, ...]
    conclusions: tuple[Conclusion, ...] = ()
