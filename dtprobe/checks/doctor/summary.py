"""Say of each layer whether it is sound and which findings matter, and choose the next command."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dtprobe.core.problems import Exit, incomplete
from dtprobe.core.text import listing, plural, ranges
from dtprobe.core.verdicts import Status
from dtprobe.documents.doctor import Doctor, DoctorResult, LayerName, LayerVerdict
from dtprobe.documents.findings import Findings, by_device
from dtprobe.runner.repeat import repeat_command

_MOST_NAMES = 6


def with_summary(found: Doctor) -> Doctor:
    layers = (_hardware(found), _library(found), _dtype(found))
    return replace(found, layers=layers, next_command=_next_command(found, *layers))


def _hardware(found: Doctor) -> LayerVerdict:
    results = _results(found, "hardware")
    status = _status(found, results, [found.verify])
    sentences = []
    for device, failures in by_device(_failures(found, results)).items():
        sentences.append(f"{device} fails {_names(failures)}.")
    if status is Status.FAIL:
        sentences.append("Every program that runs there is at risk, whatever its library.")
    elif passed := _passed(results):
        sentences.append(f"{passed}.")
    sentences += _not_finished(results, [found.verify])
    notes = ["Memory was not tested; `dtprobe verify --memory all` does that."]
    if behaviours := _behaviours(results):
        notes.append(
            f"Known and no fault: {behaviours}. That matters only if you need the same bits on "
            "other hardware."
        )
    return _layer(found, "hardware", status, sentences=sentences, notes=notes)


def _library(found: Doctor) -> LayerVerdict:
    if not found.python:
        reason = (
            f"torch is not installed for {listing(found.searched, last='or')}, so its casts and "
            "operations were left out."
        )
        return LayerVerdict(name="library", status=Status.SKIP, reason=reason)
    results, parts = _results(found, "library"), [found.casts, found.ops]
    status = _status(found, results, parts)
    sentences = [f"This is {_torch(found)}."]
    for device, failures in by_device(_failures(found, results)).items():
        sentences.append(f"On {device} it gives wrong results in {_library_calls(failures)}.")
    if status is Status.FAIL:
        sentences.append("That matters only to programs that make such a call.")
        if _failures(found, _results(found, "hardware")):
            sentences.append("The faulty hardware may be the cause.")
    elif passed := _passed(results):
        sentences.append(f"{passed}.")
    sentences += _not_finished(results, parts)
    notes = []
    if known := [each for each in results if each.known_bugs]:
        notes.append(f"Known bugs of this release: {_library_calls(known)}.")
    if accepted := [each for each in _wrong(results) if each.accepted and not each.known_bugs]:
        notes.append(f"Wrong in the baseline too, and so accepted: {_library_calls(accepted)}.")
    if behaviours := _behaviours(results):
        notes.append(f"Known and no fault, but it can cost accuracy: {behaviours}.")
    return _layer(found, "library", status, sentences=sentences, notes=notes)


def _dtype(found: Doctor) -> LayerVerdict:
    common = found.policy.common if found.policy else None
    results = _results(found, "dtype")
    if found.trial:
        status = _status(found, results, [found.trial])
        sentences = [found.trial.recommendation or "", *_not_finished(results, [found.trial])]
        return _layer(found, "dtype", status, sentences=sentences)
    if not found.model:
        reason = "No --model was given."
        if common:
            reason += f" For these devices the policy is {common.activations}."
        return LayerVerdict(name="dtype", status=Status.SKIP, reason=reason)
    why = found.trial_refusal or ("the run ended early" if found.python else "that needs torch")
    reason = f"The model was not run: {why.removesuffix('.')}."
    if common:
        reason = f"The policy for this model is {common.activations}. {reason}"
    return LayerVerdict(name="dtype", status=Status.SKIP, reason=reason)


def _layer(
    found: Doctor,
    name: LayerName,
    status: Status,
    *,
    sentences: Sequence[str],
    notes: Sequence[str] = (),
) -> LayerVerdict:
    results = _results(found, name)
    errors = [each for each in results if each.status is Status.ERROR]
    repeats = [each.repeat for each in (*_failures(found, results), *errors)]
    if found.python and any(each.known_bugs for each in results):
        repeats.append(repeat_command("ops", {"--python": found.python.path}))
    return LayerVerdict(
        name=name,
        status=status,
        reason=" ".join(filter(None, sentences)),
        notes=tuple(notes),
        repeat=next(filter(None, repeats), None),
    )


def _next_command(
    found: Doctor, hardware: LayerVerdict, library: LayerVerdict, dtype: LayerVerdict
) -> str:
    """Faulty hardware comes first, since it can cause every other finding."""
    if hardware.status is not Status.FAIL and found.exit_code is Exit.INTERRUPTED:
        python = found.python.path if found.python else None
        return repeat_command("doctor", {"--python": python, "--model": found.model})
    if hardware.status in (Status.FAIL, Status.ERROR):
        return hardware.repeat or "dtprobe show"
    # An audit is of no use until torch itself runs.
    for layer in (library, dtype):
        if layer.status is Status.ERROR and layer.repeat:
            return layer.repeat
    if not found.python:
        python = found.suggested_python or "PYTHON_WITH_TORCH"
        return repeat_command("doctor", {"--python": python, "--model": found.model})
    # It shows whether the user's program meets a fault that was found, or has one of its own.
    return repeat_command("audit", {"--python": found.python.path}, "YOUR_SCRIPT.py")


def _results(found: Doctor, layer: LayerName) -> list[DoctorResult]:
    return [each for each in found.results if each.layer == layer]


def _failures(found: Doctor, results: Sequence[DoctorResult]) -> list[DoctorResult]:
    """Return what makes a layer faulty. `--strict` changes the exit code, and not this."""
    return [each for each in _wrong(results) if found.fails(each) and not each.known_bugs]


def _wrong(results: Sequence[DoctorResult]) -> list[DoctorResult]:
    return [each for each in results if each.status is Status.FAIL]


def _status(
    found: Doctor, results: Sequence[DoctorResult], parts: Sequence[Findings | None]
) -> Status:
    if _failures(found, results):
        return Status.FAIL
    if any(part is None or incomplete(part.problems) for part in parts):
        return Status.ERROR
    if any(each.known_bugs or each.accepted for each in _wrong(results)):
        return Status.DEVIATES
    statuses = {each.status for each in results}
    return next((s for s in (Status.DEVIATES, Status.PASS) if s in statuses), Status.SKIP)


def _passed(results: Sequence[DoctorResult]) -> str:
    passed = [each for each in results if each.status is Status.PASS]
    if not passed:
        return ""
    return f"{plural(len(passed), 'check')} passed on {ranges([*by_device(passed)])}"


def _not_finished(
    results: Sequence[DoctorResult], parts: Sequence[Findings | None]
) -> Iterator[str]:
    """Say what could not run, with the first reason."""
    errors = [each for each in results if each.status is Status.ERROR]
    problems = [p for part in parts if part for p in part.problems if p.severity == "error"]
    if errors:
        where = ranges([*by_device(errors)])
        yield f"{plural(len(errors), 'check')} could not run on {where}: {errors[0].reason}."
    elif problems:
        yield f"Not everything was checked: {problems[0].message}."
    elif None in parts:
        yield "The run ended before its checks did."
    for device, own in by_device(results).items():
        if all(each.status is Status.SKIP for each in own):
            yield f"{device} was not checked: {own[0].reason}."


def _behaviours(results: Sequence[DoctorResult]) -> str:
    """Name each known behaviour, with the checks that show it."""
    checks: dict[str, dict[str, None]] = {}
    for each in results:
        if each.status is Status.DEVIATES:
            where = "casts" if each.part == "casts" else each.check.partition(" ")[0]
            for name in (each.behaviour or "other rounding").split("+"):
                checks.setdefault(name, {})[where] = None
    found = [f"{name} ({listing([*where], 2)})" for name, where in checks.items()]
    return listing(found, _MOST_NAMES)


def _names(results: Sequence[DoctorResult]) -> str:
    return listing([each.check for each in results], _MOST_NAMES)


def _library_calls(failures: Sequence[DoctorResult]) -> str:
    """Name each operation once, with its formats: "grid_sample (bf16, f16)"."""
    formats: dict[str, list[str]] = {}
    for each in failures:
        if each.part == "ops":
            operation, _, name = each.check.partition(" ")
            formats.setdefault(operation, []).append(name)
        else:
            where = "casts" if each.part == "casts" else "your model"
            formats.setdefault(where, []).append(each.check)
    calls = [f"{name} ({listing(each, 3)})" for name, each in formats.items()]
    return listing(calls, _MOST_NAMES)


def _torch(found: Doctor) -> str:
    versions = (found.software(device).get("torch") for device in by_device(found.results))
    return f"torch {next(filter(None, versions), '')}".strip()
