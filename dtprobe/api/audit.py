"""`audit`, for a program and for a block of code in this process."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

from dtprobe import __version__
from dtprobe.api import arguments
from dtprobe.api.arguments import Path
from dtprobe.api.check_run import CheckRun, CommonOptions
from dtprobe.checks.audit import comparison, conclusion
from dtprobe.checks.audit.announcer import Announcer
from dtprobe.checks.audit.command import command_for
from dtprobe.checks.audit.nodes import join_nodes
from dtprobe.checks.audit.program import run_program, temporary_folder
from dtprobe.checks.audit.report_files import children_watched
from dtprobe.checks.audit.repro import write_scripts
from dtprobe.core.problems import InputError, error
from dtprobe.documents.audit import Audit, AuditResult
from dtprobe.documents.base import now
from dtprobe.documents.findings import summarise
from dtprobe.system.repro_folder import ReproFolder
from dtprobe.worker.audit.options import Options
from dtprobe.worker.audit.report import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Audit", "audit", "audit_program"]


def audit_program(
    script: Path | None = None,
    args: Sequence[str | os.PathLike[str]] = (),
    *,
    module: str | None = None,
    python: Path | None = None,
    repro: Path | None = None,
    fail_fast: bool = False,
    record: Path | None = None,
    against: Path | None = None,
    on_finding: Callable[[AuditResult], None] = lambda finding: None,
    stdout: IO[Any] | None = None,
    **common: Unpack[CommonOptions],
) -> Audit:
    """Run a script, or a module, in a new process, and check the operations that it calls.

    The program inherits this process's streams, unless `stdout` is a file for its output.
    `on_finding` gets each finding that is certain while the program still runs.
    """
    run = CheckRun(Audit, **common)
    if run.reads_saved:
        run.saved.join = join_nodes
        return run.judge_saved(
            {
                "SCRIPT": script,
                "-m": module,
                "--python": python,
                "--repro": repro,
                "--record": record,
                "--against": against,
                "--fail-fast": fail_fast or None,
            }
        )
    if run.selection.devices:
        raise InputError("an audit cannot choose devices, since the program does")
    if isinstance(args, str):
        raise InputError(f"args takes a list of words, not {args!r}")

    def choose_python(own: str | None) -> str:
        if own and python is None:
            return run.choose_python(own, named_by=f"named by {script}") or own
        return run.choose_python(python, "torch") or sys.executable

    command = command_for(
        None if script is None else arguments.path(script, "SCRIPT"),
        [arguments.path(word, "ARGS") for word in args],
        module=module,
        choose_python=choose_python,
    )
    traces = _traces(record, against)
    scripts = None if repro is None else ReproFolder(arguments.path(repro, "--repro"))
    run.probe(python=command.python)
    with temporary_folder() as folder:
        ending = run_program(
            command,
            folder=folder,
            options=Options(
                saved_calls=folder.path if scripts else None, fail_fast=fail_fast, **traces
            ),
            on_report=Announcer(on_finding).update,
            stdout=stdout,
            timeout=run.timeout,
        )
        report = ending.report or Report()
        paths, warnings = write_scripts(report.findings, scripts) if scripts else ({}, [])
    fields = conclusion.document_fields(report, paths)
    problems = [*conclusion.ending_problems(ending, command.python or command.name), *warnings]
    document = run.document(fields.pop("results"), problems, **fields)
    return run.finish(replace(document, program=command.name, program_exit_code=ending.exit_code))


def _traces(record: Path | None, against: Path | None) -> dict[str, Any]:
    traces = {}
    if record is not None:
        traces["record"] = comparison.path_to_record(arguments.path(record, "--record"))
    if against is not None:
        traces["against"] = comparison.path_to_compare(arguments.path(against, "--against"))
    if len({*map(os.path.realpath, traces.values())}) < len(traces):
        hint = "Give --record another file, so that the recorded run is not lost."
        raise InputError("--record would replace the trace that --against reads", hint)
    return traces


@contextlib.contextmanager
def audit(
    *,
    strict: bool = False,
    quiet: bool = False,
    record: Path | None = None,
    against: Path | None = None,
) -> Iterator[Audit]:
    """Check the PyTorch operations that run inside a `with` block.

    The document that it gives is filled in when the block ends, also by an exception. Unless
    `quiet`, the answer is then printed to stderr, and each finding as it becomes certain.
    A finding raises nothing: look at `exit_code`.
    """
    try:
        from dtprobe.worker.audit.auditor import Auditor
        from dtprobe.worker.audit.settings import Settings
        from dtprobe.worker.audit.watching import watching
    except ImportError as cause:
        raise InputError(f"dtprobe.audit() cannot start: {cause}") from None

    from dtprobe.render.audit import show_block, show_early

    announcer = Announcer(show_early)

    def announce(report: Report) -> None:
        announcer.update(files.joined(report) or Report())

    unfinished = error("audit-not-finished", "the audit is known only when its block has ended")
    document = Audit(created=now(), dtprobe=__version__, results=(), problems=(unfinished,))
    traces = _traces(record, against)
    auditor = Auditor(Settings(from_start=False, publish=None if quiet else announce, **traces))
    began = time.perf_counter()
    problems, cleanup = [], contextlib.ExitStack()
    files = cleanup.enter_context(children_watched(Options(**traces)))
    try:
        with watching(auditor):
            yield document
    except BaseException as cause:
        problems.append(error("program-failed", f"the block ended with {type(cause).__name__}"))
        raise
    finally:
        with cleanup:
            report = files.joined(auditor.finish()) or Report()
        fields = conclusion.document_fields(report, {})
        summary = summarise(fields["results"], strict=strict, seconds=time.perf_counter() - began)
        problems += conclusion.report_problems(report)
        # The caller already holds this frozen document, so it is completed in place.
        vars(document).update(fields, problems=tuple(problems), summary=summary)
        if not quiet:
            show_block(document)
