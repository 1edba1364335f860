"""The function behind `dtprobe ops`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dtprobe.api import arguments
from dtprobe.api.arguments import Path, Words
from dtprobe.api.check_run import CheckRun, CommonOptions
from dtprobe.checks.ops import selection
from dtprobe.checks.ops.repro import ReproScript
from dtprobe.checks.ops.suite import OperationsSuite
from dtprobe.core.problems import InputError, Problem, error, warning
from dtprobe.core.text import listing
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import by_device
from dtprobe.documents.ops import OperationResult, Operations
from dtprobe.runner import Facts
from dtprobe.system.affinity import usable_cpus
from dtprobe.system.repro_folder import ReproFolder

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Operations", "check_operations"]

# In seconds. A sound case takes milliseconds, but a GPU's libraries load during the first ones.
_CASE_SECONDS, _DEVICE_SECONDS, _SLOW_DEVICE_SECONDS = 20, 900, 3600
_MOST_WORKERS = 12


def check_operations(
    *,
    python: Path | None = None,
    formats: Words = None,
    checks: Words = None,
    skip: Words = None,
    compile: bool = False,
    large: bool = False,
    seed: int | None = None,
    repro: Path | None = None,
    **common: Unpack[CommonOptions],
) -> Operations:
    """Run PyTorch's operations on each device, and compare their results with float64's."""
    run = CheckRun(Operations, **common)
    if run.reads_saved:
        return run.judge_saved(
            {"--python": python, "--format": formats, "--check": checks, "--skip": skip}
            | {"--compile": compile, "--large": large, "--seed": seed, "--repro": repro}
        )
    named_checks = arguments.words(checks, "--check")
    named_formats = arguments.words(formats, "--format")
    suite = OperationsSuite(
        operations=selection.choose_operations(named_checks, arguments.words(skip, "--skip")),
        formats=selection.choose_formats(named_formats),
        python=run.choose_python(python, "torch"),
        seed=arguments.whole_number(seed, "--seed") or 0,
        compiled=compile,
        large=large,
        strict=run.strict,
        writes_repros=repro is not None,
        # A hang must leave time for the remaining cases.
        case_seconds=min(_CASE_SECONDS, (run.timeout or _DEVICE_SECONDS) / 5),
    )
    _, chosen = run.probe(python=suite.python)
    if chosen.devices and not any(map(suite.expected, chosen.devices)):
        cause = f"no operation that was chosen runs in {listing(suite.formats, last='or')}"
        raise InputError(cause, "int8 is for _int_mm, and fp8 for _scaled_mm and compiled casts.")
    cores_each = len(usable_cpus()) // max(len(chosen.devices), 1)
    suite = replace(suite, workers=min(cores_each, _MOST_WORKERS))
    folder = None if repro is None else ReproFolder(arguments.path(repro, "--repro"))
    asked = [
        *(suite.operations if named_checks else ()),
        *(suite.formats if suite.formats != selection.FORMATS else ()),
    ]

    def conclude(report: Operations, facts: Facts) -> Operations:
        problems = [
            problem
            for results in by_device(report.results).values()
            for problem in _what_did_not_run(suite, results, asked)
        ]
        report = replace(report, seed=suite.seed, problems=(*report.problems, *problems))
        return _write_scripts(report, facts, folder) if folder else report

    timeout = _SLOW_DEVICE_SECONDS if compile or large else _DEVICE_SECONDS
    return run.on_devices(suite, timeout=timeout, conclude=conclude)


def _what_did_not_run(
    suite: OperationsSuite, results: Sequence[OperationResult], asked: Sequence[str]
) -> Iterator[Problem]:
    """`asked` are the operations and formats that the user named."""
    device, tried = results[0].device, [each for each in results if each.status is not Status.SKIP]
    if not any(each.cases for each in tried):
        return
    ran = {word for each in tried for word in (each.check, each.format, each.mode)}
    missed = [word for word in asked if word not in ran]
    if "compile" not in ran and any(each.mode == "compile" for each in results):
        missed.append("--compile")
    elif "compile" not in ran and suite.compiled:
        message = f"{device}: no operation that was chosen has a case for --compile"
        yield warning("no-such-cases", message, device=device)
    if missed:
        message = f"{device}: asked for, and did not run: {listing(missed)}"
        yield error("asked-not-run", message, device=device)
    if suite.large and not any(each.cases_past_2_31 + each.large_cases_skipped for each in results):
        message = f"{device}: no operation that was chosen ran a case for --large"
        yield warning("no-such-cases", message, device=device)


def _write_scripts(report: Operations, facts: Facts, folder: ReproFolder) -> Operations:
    results = {(each.device, each.name): each for each in report.results}
    problems = list(report.problems)
    for device, scripts in facts.items():
        for script in (each for each in scripts if isinstance(each, ReproScript)):
            try:
                path = folder.write(script.file_name, script.code)
            except OSError as cause:
                message = f"could not write a script for --repro: {cause.strerror}"
                problems.append(warning("repro-not-written", message))
                continue
            result = results[device, script.check]
            faults = list(result.faults)
            faults[script.fault] = replace(faults[script.fault], repro=path)
            results[device, script.check] = replace(result, faults=tuple(faults))
    return replace(report, results=tuple(results.values()), problems=tuple(dict.fromkeys(problems)))
