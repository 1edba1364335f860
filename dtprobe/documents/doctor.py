"""What `doctor` reports: a verdict on each layer, and the document of each command that it ran."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal

from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Findings, Result, Value, Versions
from dtprobe.documents.ops import OperationResult, Operations
from dtprobe.documents.policy import Policy
from dtprobe.documents.trial import Trial, TrialResult
from dtprobe.documents.verify import CheckResult, Report

LayerName = Literal["hardware", "library", "dtype"]


@dataclass(frozen=True, kw_only=True)
class LayerVerdict:
    name: LayerName
    status: Status
    # Whole sentences: what was found, and to whom it matters.
    reason: str
    # Sentences about what is no fault, or was left out.
    notes: tuple[str, ...] = ()
    # The command that shows the first fault or error in full.
    repeat: str | None = None


@dataclass(frozen=True, kw_only=True)
class DoctorResult(Result):
    """A short copy of one result of a part. The part's own document has the details."""

    COMPARED = tuple(
        dict.fromkeys((*CheckResult.COMPARED, *OperationResult.COMPARED, *TrialResult.COMPARED))
    )

    # The key of the part's document, and the result's name there.
    part: str
    check: str
    layer: LayerName
    # False for a failure that its part lets pass, such as that of a type which nobody would use.
    required: bool = True
    # As in the results of `ops`. Such a failure counts only with `--strict`.
    known_bugs: tuple[str, ...] = ()
    # For a failure of the library: whether some of its cases crashed, hung or raised an error.
    unfinished: bool = False
    # The values that the part's own baseline would compare.
    compared: dict[str, Value] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.part} {self.check}"

    @property
    def is_acceptable(self) -> bool:
        is_library_fault = self.status is Status.FAIL and self.layer == "library"
        return super().is_acceptable or (is_library_fault and not self.unfinished)

    def compared_values(self) -> tuple[Value, ...]:
        return tuple(map(self.compared.get, self.COMPARED))


@dataclass(frozen=True, kw_only=True)
class Doctor(Findings):
    """`dtprobe doctor`. Its `python` is None if no interpreter has torch."""

    COMMAND = "doctor"
    JOINT_CHECKS = frozenset(f"verify {check}" for check in Report.JOINT_CHECKS)
    COMPARES_ECC = True

    kind: Literal["doctor"] = "doctor"
    results: tuple[DoctorResult, ...]
    layers: tuple[LayerVerdict, ...] = ()
    next_command: str | None = None
    model: str | None = None
    # Why `trial` cannot run the model, such as that it is quantised.
    trial_refusal: str | None = None
    # The parts. Each is None if it did not run. `casts` is `verify --via torch`.
    verify: Report | None = None
    casts: Report | None = None
    ops: Operations | None = None
    policy: Policy | None = None
    trial: Trial | None = None

    def parts(self) -> dict[str, Findings]:
        """Return the documents of the parts that ran checks, by their keys."""
        parts = {"verify": self.verify, "casts": self.casts, "ops": self.ops, "trial": self.trial}
        return {key: part for key, part in parts.items() if part}

    def fails(self, result: Result) -> bool:
        if not isinstance(result, DoctorResult) or (result.known_bugs and not self.strict):
            return False
        return result.required and super().fails(result)

    def on_devices(self, ids: Collection[str]) -> Doctor:
        parts = {key: part.on_devices(ids) for key, part in self.parts().items()}
        return replace(super().on_devices(ids), **parts)  # type: ignore[arg-type]

    def software(self, device: str) -> Versions:
        versions = (part.software(device) for part in self.parts().values())
        return {name: version for each in versions for name, version in each.items()}

    def uncompared_checks(self) -> frozenset[tuple[str, str]]:
        outdated = (
            (each.device, each.name)
            for each in self.results
            if each.part == "ops"
            # 0.3.0 kept nothing by which to tell one fault of an operation from another. It also
            # ran `to`, which is now left to the part `casts`.
            and ((each.status is Status.FAIL and not each.compared) or each.check.startswith("to "))
        )
        return frozenset(outdated).union(
            (device, f"{key} {check}")
            for key, part in self.parts().items()
            for device, check in part.uncompared_checks()
        )
