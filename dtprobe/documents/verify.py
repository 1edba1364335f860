"""What `verify` reports."""

import sys
from dataclasses import dataclass, field
from typing import Any, Literal

from dtprobe.core import bounds
from dtprobe.core.formats import Format, bits_text, value_text
from dtprobe.core.operations import Overflow, Rounding
from dtprobe.core.text import listing
from dtprobe.documents.findings import Findings, Result, ResultRate, Value

Route = Literal["hardware", "software", "library"]
# The name of the result that only a GPU with faults recorded by its driver has.
GPU_HEALTH = "gpu-health"
# The code of the warning that `--python` was given, and `--via` was not.
LIBRARY_NOT_CHECKED = "library-not-checked"
# 0.1.0 checked these as hardware, but ptxas turns them into integer code.
_NOT_INSTRUCTIONS = ("cvt.f32.bf16", "cvt.rna.tf32.f32")
# A rate over less time than this says little.
_TIMED_SECONDS = 0.2


@dataclass(frozen=True, kw_only=True)
class Example:
    """One wrong output."""

    input: bounds.Bits
    expected: bounds.Bits
    actual: bounds.Bits
    # How the check was being run when it gave this output: "sweep", "1 lane", "strided".
    form: str
    # The numbers that those three bit patterns stand for. They are text, since JSON has no NaN.
    input_value: str | None = None
    expected_value: str | None = None
    actual_value: str | None = None
    # In arithmetic, `input` is the c of c + a * b. These are the factors, and where it happened.
    a: tuple[bounds.Bits, ...] = ()
    b: tuple[bounds.Bits, ...] = ()
    a_values: tuple[str, ...] = ()
    b_values: tuple[str, ...] = ()
    unit: bounds.Count | None = None
    lane: bounds.Count | None = None
    # For memory and copies, the word's place in bytes. `input` has the same number.
    offset: bounds.Count | None = None

    @staticmethod
    def codes(source: Format, target: Format, codes: tuple[int, int, int]) -> dict[str, Any]:
        """Return the fields for an input, the expected output and the actual one."""
        fields = {}
        keys, types = ("input", "expected", "actual"), (source, target, target)
        for key, of, code in zip(keys, types, map(int, codes), strict=True):
            fields[key], fields[f"{key}_value"] = bits_text(of, code), value_text(of, code)
        return fields


@dataclass(frozen=True, kw_only=True)
class CheckResult(Result):
    COMPARED = ("route", "differences")

    check: str
    via: str = field()
    route: Route | None = None
    instruction: str | None = None
    inputs: bounds.Count = 0
    exhaustive: bool = False
    differences: bounds.Count | None = None
    # False when there were too many to find them all, and `differences` is a lower bound.
    differences_exact: bool = True
    examples: tuple[Example, ...] = ()
    # The rule that the outputs were held to, and whether any input is too large for the target.
    rounding: Rounding | None = None
    overflow: Overflow | None = None
    can_overflow: bool = False
    forms: tuple[str, ...] = ()
    # The time of a conversion's sweep with its comparison, and the time spent in kernels.
    sweep_seconds: float | None = None
    device_seconds: float | None = None
    # Whether arithmetic was held to a bit-exact model, or only to an error bound.
    reference: Literal["exact", "bound"] | None = None
    # A multiply-add counts as two.
    operations: int | None = None
    # The logical CPUs, SMs or compute units that were seen to do the work, and all that there are.
    units: bounds.Count | None = None
    units_total: bounds.Count | None = None
    faulty_units: tuple[bounds.Count, ...] = ()
    # The seed of the operands or patterns. After a failure, it is that of the first wrong operands.
    seed: int | None = None
    # The rest is for memory and copies, whose `inputs` are the 64-bit words that were read.
    # `bytes` is the size of the memory that was tested, of each unit's shared memory, or of a copy.
    bytes: bounds.Count | None = None
    # All the memory that the device has, and how often the tested part was written and read back.
    bytes_total: bounds.Count | None = None
    passes: bounds.Count | None = None
    first_wrong_offset: bounds.Count | None = None
    # The GPUs that data was exchanged with, and those of them with which it was damaged.
    peers: tuple[str, ...] = ()
    faulty_peers: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.check

    def compared_values(self) -> tuple[Value, ...]:
        # A count from a sample, or one that is only a lower bound, may vary from run to run.
        counted_all = self.exhaustive and self.differences_exact
        return self.route, self.differences if counted_all else None

    def fault_location(self) -> str | None:
        if self.faulty_peers:
            return f"with {listing(self.faulty_peers, 4)}"
        if self.first_wrong_offset is not None and not self.faulty_units:
            return f"offset {self.first_wrong_offset:#x}"
        units = [str(unit) for unit in self.faulty_units]
        return f"{'unit' if len(units) == 1 else 'units'} {listing(units, 4)}" if units else None


@dataclass(frozen=True, kw_only=True)
class Report(Findings):
    """`dtprobe verify`."""

    COMMAND = "verify"
    JOINT_CHECKS = frozenset({"copy-peer"})
    COMPARES_ECC = True

    kind: Literal["report"] = "report"
    results: tuple[CheckResult, ...]
    # The seconds that `--duration` asked for.
    duration: float | None = None

    def rates(self) -> list[ResultRate]:
        """Only in a burn-in does the arithmetic run for long enough to be timed."""
        if not self.duration:
            return []
        return [
            (each, each.instruction, each.operations / each.device_seconds)
            for each in self.results
            if each.operations and each.device_seconds and each.device_seconds >= _TIMED_SECONDS
            # A count from a file may be too large for a float.
            if each.operations < sys.float_info.max
        ]

    def uncompared_checks(self) -> frozenset[tuple[str, str]]:
        is_from_0_1_0 = self.created is None
        return frozenset(
            (each.device, each.name)
            for each in self.results
            # That a GPU has been repaired is no change to fail on.
            if each.check == GPU_HEALTH
            or (is_from_0_1_0 and each.instruction in _NOT_INSTRUCTIONS)
            or self._lacked_a_kernel(each, ("fma-f64", "fma-f32", "dot-int8"))
        )
