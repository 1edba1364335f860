"""Say of each layer whether it is sound and which findings matter, and choose the next command."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dtprobe.core.grouping import grouped
from dtprobe.core.problems import Exit, incomplete
from dtprobe.core.text import listing, plural, ranges
from dtprobe.core.verdicts import Status
from dtprobe.documents.doctor import Doctor, DoctorResult, LayerName, LayerVerdict
from dtprobe.documents.findings import Findings, by_device
from dtprobe.runner.repeat import repeat_command
from dtprobe.system import interpreters

_MOST_NAMES = 6


class _Layer:
    """One layer's results, and the parts that they came from. A part is None if it did not run."""

    def __init__(self, report: Doctor, name: LayerName, *parts: Findings | None) -> None:
        self.name, self._parts = name, parts
        self.results = [each for each in report.results if each.layer == name]
        self.wrong, self._errors = self.having(Status.FAIL), self.having(Status.ERROR)
        # These make the layer faulty. `--strict` changes only the exit code.
        self.failures = [each for each in self.wrong if report.fails(each) and not each.known_bugs]

    def having(self, status: Status) -> list[DoctorResult]:
        return [each for each in self.results if each.status is status]

    def verdict(self, sentences: Sequence[str], notes: Sequence[str] = ()) -> LayerVerdict:
        repeats = (each.repeat for each in (*self.failures, *self._errors))
        return LayerVerdict(
            name=self.name,
            status=self._status(),
            reason=" ".join(filter(None, [*sentences, *self._not_finished()])),
            notes=tuple(notes),
            repeat=next(filter(None, repeats), None),
        )

    def passed(self) -> str:
        if not (passes := self.having(Status.PASS)):
            return ""
        return f"{plural(len(passes), 'check')} passed on {ranges([*by_device(passes)])}."

    def _status(self) -> Status:
        if self.failures:
            return Status.FAIL
        if any(part is None or incomplete(part.problems) for part in self._parts):
            return Status.ERROR
        if any(each.known_bugs or each.accepted for each in self.wrong):
            return Status.DEVIATES
        return next(filter(self.having, (Status.DEVIATES, Status.PASS)), Status.SKIP)

    def _not_finished(self) -> Iterator[str]:
        """Say what could not run, with the first reason."""
        problems = (each for part in self._parts if part for each in part.problems)
        if errors := self._errors:
            where = ranges([*by_device(errors)])
            yield f"{plural(len(errors), 'check')} could not run on {where}: {errors[0].reason}."
        elif problem := next((each for each in problems if each.severity == "error"), None):
            yield f"Not everything was checked: {problem.message}."
        elif None in self._parts:
            yield "The run ended before its checks did."
        for device, own in by_device(self.results).items():
            if all(each.status is Status.SKIP for each in own):
                yield f"{device} was not checked: {own[0].reason}."


def with_summary(report: Doctor) -> Doctor:
    hardware = _hardware(report)
    layers = (hardware, _library(report, hardware), _dtype(report))
    return replace(report, layers=layers, next_command=_next_command(report, *layers))


def _hardware(report: Doctor) -> LayerVerdict:
    layer = _Layer(report, "hardware", report.verify)
    sentences = [
        f"{device} fails {listing([each.check for each in failures], _MOST_NAMES)}."
        for device, failures in by_device(layer.failures).items()
    ]
    risk = "Every program that runs there is at risk, whatever its library."
    sentences.append(risk if layer.failures else layer.passed())
    notes = ["Memory was not tested; `dtprobe verify --memory all` does that."]
    if behaviours := _behaviours(report, layer):
        notes.append(
            f"Known and no fault: {behaviours}. That matters only if you need the same bits on "
            "other hardware."
        )
    return layer.verdict(sentences, notes)


def _library(report: Doctor, hardware: LayerVerdict) -> LayerVerdict:
    if not report.python:
        reason = (
            f"torch is not installed for {listing(report.searched, last='or')}, so its casts and "
            "operations were left out."
        )
        return LayerVerdict(name="library", status=Status.SKIP, reason=reason)
    layer = _Layer(report, "library", report.casts, report.ops)
    versions = (report.software(device).get("torch") for device in by_device(report.results))
    version = next(filter(None, versions), None)
    sentences = [f"This is torch {version}." if version else "This is torch."]
    for device, failures in by_device(layer.failures).items():
        sentences.append(f"On {device} it gives wrong results in {_calls(report, failures)}.")
    scope = "That matters only to programs that make such a call."
    sentences.append(scope if layer.failures else layer.passed())
    if layer.failures and hardware.status is Status.FAIL:
        sentences.append("The faulty hardware may be the cause.")
    notes = []
    if known := [each for each in layer.wrong if each.known_bugs]:
        operations = dict.fromkeys(_subject(report, each)[0] for each in known)
        names = listing([*operations], 2 * _MOST_NAMES)
        notes.append(f"Known bugs, which `dtprobe ops` explains: {names}.")
    if accepted := [each for each in layer.wrong if each.accepted and not each.known_bugs]:
        notes.append(f"Wrong in the baseline too, and so accepted: {_calls(report, accepted)}.")
    if behaviours := _behaviours(report, layer):
        notes.append(f"Known and no fault, but it can cost accuracy: {behaviours}.")
    verdict = layer.verdict(sentences, notes)
    if known and not verdict.repeat and (python := _named_python(report)):
        return replace(verdict, repeat=repeat_command("ops", {"--python": python}))
    return verdict


def _named_python(report: Doctor) -> str | None:
    """The next command needs --python only if this one did, since both choose alike."""
    python = report.python
    return python.path if python and python.origin == interpreters.NAMED else None


def _dtype(report: Doctor) -> LayerVerdict:
    if report.trial:
        return _Layer(report, "dtype", report.trial).verdict([report.trial.recommendation or ""])
    common = report.policy.common if report.policy else None
    if not report.model:
        reason = "No --model was given."
        if common:
            reason += f" For these devices the policy is {common.activations}."
        return LayerVerdict(name="dtype", status=Status.SKIP, reason=reason)
    why = report.trial_refusal or ("the run ended early" if report.python else "that needs torch")
    reason = f"The model was not run: {why.removesuffix('.')}."
    if common:
        reason = f"The policy for this model is {common.activations}. {reason}"
    return LayerVerdict(name="dtype", status=Status.SKIP, reason=reason)


def _next_command(
    report: Doctor, hardware: LayerVerdict, library: LayerVerdict, dtype: LayerVerdict
) -> str:
    """Faulty hardware comes first, since it can cause every other finding."""
    if hardware.status is not Status.FAIL and report.exit_code is Exit.INTERRUPTED:
        python = _named_python(report)
        return repeat_command("doctor", {"--python": python, "--model": report.model})
    if hardware.status in (Status.FAIL, Status.ERROR):
        return hardware.repeat or "dtprobe show"
    # An audit is of no use until torch itself runs.
    for layer in (library, dtype):
        if layer.status is Status.ERROR and layer.repeat:
            return layer.repeat
    if not report.python:
        python = report.suggested_python or "PYTHON_WITH_TORCH"
        return repeat_command("doctor", {"--python": python, "--model": report.model})
    # It shows whether the user's program meets a fault that was reported, or has one of its own.
    return repeat_command("audit", {"--python": _named_python(report)}, "YOUR_SCRIPT.py")


def _behaviours(report: Doctor, layer: _Layer) -> str:
    """Name each known behaviour, with the checks that show it."""
    checks: dict[str, dict[str, None]] = {}
    for each in layer.having(Status.DEVIATES):
        for name in (each.behaviour or "other rounding").split("+"):
            checks.setdefault(name, {})[_subject(report, each)[0]] = None
    named = [f"{name} ({listing([*where], 2)})" for name, where in checks.items()]
    return listing(named, _MOST_NAMES)


def _calls(report: Doctor, results: Sequence[DoctorResult]) -> str:
    """Name each operation once, with its formats: "grid_sample (bf16 and f16)"."""
    variants = grouped(_subject(report, each) for each in results)
    return listing([f"{name} ({listing(own, 3)})" for name, own in variants.items()], _MOST_NAMES)


def _subject(report: Doctor, result: DoctorResult) -> tuple[str, str]:
    """Return what was checked, and in which variant: an operation and its format, for example."""
    for each in report.ops.results if report.ops and result.part == "ops" else ():
        if each.name == result.check:
            return each.check, each.format
    return {"casts": "casts", "trial": "your model"}.get(result.part, result.check), result.check
