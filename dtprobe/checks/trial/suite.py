"""The runs of a trial on one device, in the order that loads the model least often."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from dtprobe.checks.trial import keep_fp32, verdicts
from dtprobe.checks.trial.keep_fp32 import Layer
from dtprobe.checks.trial.verdicts import TrialFailure
from dtprobe.checks.trial.worker_calls import NoMemoryError, TrialWorker
from dtprobe.core.devices import Device
from dtprobe.core.formats import F16
from dtprobe.core.problems import Problem, RunError, warning
from dtprobe.core.text import listing, size
from dtprobe.core.verdicts import Status
from dtprobe.documents.trial import KeptInF32, Mode, OversizedWeight, Peak, TrialInput, TrialResult
from dtprobe.policy.native import is_native
from dtprobe.runner import Check, NotApplicableError, Plan
from dtprobe.runner.session import Session, skip_or_error

SIXTEEN_BIT_TYPES = ("f16", "bf16")
# The activations and the loader are allowed a tenth more than the weights.
_OVERHEAD = 1.1


@dataclass(frozen=True)
class ReferenceFacts:
    """The fields of `Trial` that the reference run gives."""

    architecture: str
    parameters: int
    inputs: tuple[TrialInput, ...]
    peak: Peak
    oversized_weights: tuple[OversizedWeight, ...]


@dataclass(frozen=True, kw_only=True)
class TrialSuite:
    # The model's name as the user wrote it, and its absolute path.
    model: str
    path: str
    python: str | None = None
    dtypes: tuple[str, ...] = SIXTEEN_BIT_TYPES
    prompts: tuple[str, ...] = ()
    trusted: bool = False
    # From the checkpoint's headers, which also count the weights that the configuration ties.
    parameters: int | None = None

    def expected(self, device: Device) -> Sequence[str]:
        return self.run_names("f32")

    def run_names(self, reference: str) -> list[str]:
        """Autocast uses the reference's weights as they are, and each cast follows its load."""
        tried = [dtype for dtype in SIXTEEN_BIT_TYPES if dtype in self.dtypes]
        tried.sort(key=lambda dtype: dtype != reference)
        autocast = [f"{dtype} autocast" for dtype in tried]
        others = [f"{dtype} {mode}" for dtype in tried for mode in ("load", "cast")]
        return list(dict.fromkeys([f"{reference} load", *autocast, *others]))

    def plan(self, device: Device, cleanup: contextlib.ExitStack) -> Plan:
        session = cleanup.enter_context(contextlib.closing(Session("torch", self.python, device)))
        runs = _Runs(self, device, TrialWorker(session, model=self.model, python=self.python))
        checks = [Check(name, partial(runs.run, name)) for name in self.run_names(runs.reference)]
        return Plan(checks, {"torch": session.version, "transformers": runs.model["transformers"]})

    def not_run(self, device: Device, name: str, status: Status, reason: str) -> TrialResult:
        return _result(device, name, status=status, reason=reason)


def _result(device: Device, name: str, **fields: Any) -> TrialResult:
    dtype, mode = name.split()
    return TrialResult(device=device.id, dtype=dtype, mode=cast(Mode, mode), **fields)


def choose_reference(parameters: int, free_bytes: dict[str, int | None]) -> tuple[str, str | None]:
    """Return the reference's type: f32, or else bf16 with the reason why f32 does not fit.

    `free_bytes` has each place that must hold all the weights, with None where it is unknown.
    """
    if shortage := _shortage(parameters, "bf16", free_bytes):
        raise RunError(f"the model does not fit: {shortage}")
    shortage = _shortage(parameters, "f32", free_bytes)
    return "bf16" if shortage else "f32", shortage


def _shortage(parameters: int, dtype: str, free_bytes: dict[str, int | None]) -> str | None:
    needed = int(parameters * (4 if dtype == "f32" else 2) * _OVERHEAD)
    for place, free in free_bytes.items():
        if free is not None and needed > free:
            return f"it needs {size(needed)} in {dtype}, and {place} has {size(free)} free"
    return None


class _Runs:
    def __init__(self, suite: TrialSuite, device: Device, worker: TrialWorker) -> None:
        self._device, self._worker = device, worker
        slow = [t for t in SIXTEEN_BIT_TYPES if device.kind == "cpu" and not is_native(device, t)]
        self.model = worker.ask(
            "prepare", path=suite.path, prompts=suite.prompts, trusted=suite.trusted, emulated=slow
        )
        parameters = max(self.model["parameters"], suite.parameters or 0)
        self.reference, self._why_not_f32 = choose_reference(parameters, self._free_bytes())
        # The reference runs now, since it may fall back to bf16, and that changes the plan.
        self._reference_run = self._run_reference()
        self._layers = [Layer(**layer) for layer in self._reference_run["layers"]]
        # By mode: each f16 run's failure, if it failed, and its measurements.
        self._f16_runs: dict[str, tuple[TrialFailure | None, dict[str, Any]]] = {}

    def _free_bytes(self) -> dict[str, int | None]:
        host, device = self.model["free_host_bytes"], self._device
        if device.kind == "cpu":
            return {"the host": device.memory_bytes if host is None else host}
        free = {device.id: self.model["free_bytes"] or device.memory_bytes}
        if self.model["through_host"]:
            free["the host (which `pip install accelerate` would bypass)"] = host
        return free

    def _run_reference(self) -> dict[str, Any]:
        try:
            measured = self._worker.ask("reference", dtype=self.reference)
        except NoMemoryError:
            if self.reference != "f32":
                raise
            self.reference, self._why_not_f32 = "bf16", "it ran out of memory"
            measured = self._worker.ask("reference", dtype=self.reference)
        if measured["relative_error"] is None and not verdicts.wrong_kernel(measured):
            raise RunError(verdicts.why_no_reference(measured, self.reference))
        return measured

    def run(self, name: str) -> Iterator[object]:
        dtype, mode = name.split()
        if name == f"{self.reference} load":
            yield from self._report_reference(name)
            return
        if self._reference_run["relative_error"] is None:
            raise NotApplicableError("the reference is not finite, so there is nothing to compare")
        if mode == "autocast" and self.reference != "f32":
            raise NotApplicableError("autocast needs the weights in f32, which do not fit")
        try:
            measured = self._worker.ask("run", dtype=dtype, mode=mode)
        except NotApplicableError as cause:
            raise skip_or_error(cause, self._device, [dtype]) from None
        failure = self._failure(measured, dtype)
        result = self._judged(name, measured, failure)
        yield result if result.cause else self._with_worst_layer(result, measured["worst_input"])
        if dtype == "f16":
            self._f16_runs[mode] = failure, measured
            # The cast is the last of f16's runs.
            if mode == "cast" and (kept := self._modules_to_keep_in_f32()):
                yield kept

    def _failure(self, measured: dict[str, Any], dtype: str) -> TrialFailure | None:
        known = set(map(verdicts.key_of, self._reference_run["findings"]))
        failure = verdicts.why_failed(measured, dtype, reference=self.reference, in_reference=known)
        if failure and not failure.cause and verdicts.wrong_kernel(self._reference_run):
            return failure._replace(reason=f"{failure.reason}, but the reference itself is wrong")
        return failure

    def _judged(
        self, name: str, measured: dict[str, Any], failure: TrialFailure | None
    ) -> TrialResult:
        return _result(
            self._device,
            name,
            status=Status.FAIL if failure else Status.PASS,
            relative_error=measured["relative_error"],
            top1_agreement=measured["top1_agreement"],
            widened=measured["widened"],
            seconds=measured["seconds"],
            **(failure._asdict() if failure else {}),
        )

    def _with_worst_layer(self, result: TrialResult, at: int) -> TrialResult:
        error, dtype, mode = result.relative_error, result.dtype, result.mode
        if not verdicts.is_worth_locating(error, dtype, mode=mode, reference=self.reference):
            return result
        try:
            layer = self._worker.ask("worst_layer", dtype=dtype, mode=mode, at=at)["module"]
        except NoMemoryError:  # the verdict stands without it
            return result
        if layer and result.reason:
            result = replace(result, reason=f"{result.reason}. It grows most in {layer}")
        return replace(result, worst_layer=layer)

    def _report_reference(self, name: str) -> Iterator[object]:
        measured = self._reference_run
        yield replace(self._judged(name, measured, verdicts.wrong_kernel(measured)), reference=True)
        module, value = max(measured["peaks"].items(), key=lambda peak: peak[1], default=("", 0.0))
        oversized = measured["oversized_weights"]
        yield ReferenceFacts(
            architecture=self.model["architecture"],
            parameters=measured["parameters"],
            inputs=tuple(TrialInput(**each) for each in self.model["inputs"]),
            peak=Peak(value, module, F16.max / value if value else None),
            oversized_weights=tuple(OversizedWeight(*each) for each in oversized.items()),
        )
        yield from self._warnings()

    def _warnings(self) -> Iterator[Problem]:
        for caution in self.model["cautions"]:
            yield warning("partial-inputs", caution)
        if missing := self._reference_run["missing_weights"]:
            message = f"the checkpoint lacks {listing(missing, 3)}, so random values stand in"
            yield warning("missing-weights", message)
        if damaged := self._reference_run["not_finite_weights"]:
            message = f"the checkpoint has NaN or an infinity in {listing(damaged, 3)}"
            yield warning("damaged-weights", message, "These inputs did not reach it; others may.")
        if self._why_not_f32:
            message = f"bf16 is the reference, since f32 does not fit: {self._why_not_f32}"
            hint = "bf16's own error is not measured, and it is part of f16's."
            yield warning("bf16-reference", message, hint, self._device.id)

    def _modules_to_keep_in_f32(self) -> KeptInF32 | None:
        """If f16 failed, look for modules that make it pass when they are kept in f32."""
        failures = [failure for failure, _ in self._f16_runs.values() if failure]
        if "load" not in self._f16_runs or all(each.cause == "wrong-kernel" for each in failures):
            return None
        failure, loaded = self._f16_runs["load"]
        if failure is None:
            modules = keep_fp32.patterns(loaded["in_f32"])
            return self._kept(modules, loaded, automatic=True) if modules else None
        overflow = failure.first_overflow
        suspects = list(self._reference_run["oversized_weights"])
        suspects += [layer.name for layer in self._layers if layer.name == overflow]
        tried: list[str] = []
        for attempt, threshold in enumerate(keep_fp32.THRESHOLDS):
            modules = keep_fp32.candidates(self._layers, threshold, suspects)
            if modules != tried and self._share(modules) < 1:
                try:
                    measured = self._worker.ask("run", dtype="f16", mode="keep", keep=modules)
                except RunError:  # the model's own code may not accept mixed types
                    return None
                failure = self._failure(measured, "f16")
                if failure is None:
                    return self._kept(modules, measured, automatic=False)
                overflow, tried = failure.first_overflow, modules
            # Add the module that still overflows, and next time its counterpart in every block.
            if overflow:
                suspects.append(keep_fp32.in_every_block(overflow) if attempt else overflow)
        return None

    def _share(self, modules: list[str]) -> float:
        return keep_fp32.share(self._layers, modules, self._reference_run["parameters"])

    def _kept(self, modules: list[str], measured: dict[str, Any], *, automatic: bool) -> KeptInF32:
        error = measured["relative_error"]
        return KeptInF32(tuple(modules), automatic, self._share(modules), error)
