"""`audit`, for a program and for a block of code in this process."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

import msgspec

from dtprobe import __version__
from dtprobe.api import arguments
from dtprobe.api.arguments import Path
from dtprobe.api.check_run import CheckRun, CommonOptions
from dtprobe.checks.audit import conclusion
from dtprobe.checks.audit.announcer import Announcer
from dtprobe.checks.audit.program import run_program, temporary_folder
from dtprobe.checks.audit.repro import write_scripts
from dtprobe.core.problems import InputError, error
from dtprobe.core.text import quoted_path
from dtprobe.documents.audit import Audit, AuditResult
from dtprobe.documents.base import now
from dtprobe.documents.findings import summarise
from dtprobe.system.repro_folder import ReproFolder
from dtprobe.worker.audit.options import Options
from dtprobe.worker.audit.report import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Audit", "audit", "audit_program"]

_LAUNCHERS = ("python", "python3", "torchrun", "accelerate", "deepspeed", "pytest")


def audit_program(
    script: Path | None = None,
    args: Sequence[str | os.PathLike[str]] = (),
    *,
    module: str | None = None,
    python: Path | None = None,
    repro: Path | None = None,
    fail_fast: bool = False,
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
        return run.judge_saved(
            {
                "SCRIPT": script,
                "-m": module,
                "--python": python,
                "--repro": repro,
                "--fail-fast": fail_fast or None,
            }
        )
    if run.selection.devices:
        raise InputError("an audit cannot choose devices, since the program does")
    if isinstance(args, str):
        raise InputError(f"args takes a list of words, not {args!r}")
    program = _program(script, module)
    interpreter = run.choose_python(python, "torch") or sys.executable
    scripts = None if repro is None else ReproFolder(arguments.path(repro, "--repro"))
    run.probe(python=interpreter)
    with temporary_folder() as folder:
        ending = run_program(
            [*program, *(arguments.path(word, "ARGS") for word in args)],
            python=interpreter,
            folder=folder,
            options=Options(saved_calls=folder.path if scripts else None, fail_fast=fail_fast),
            on_report=Announcer(on_finding).update,
            stdout=stdout,
            timeout=run.timeout,
        )
        report = ending.report or Report()
        paths, warnings = write_scripts(report.findings, scripts) if scripts else ({}, [])
    fields = conclusion.document_fields(report, paths)
    problems = [*conclusion.ending_problems(ending, interpreter), *warnings]
    found = run.document(fields.pop("results"), problems, **fields)
    return run.finish(replace(found, program=program[-1], program_exit_code=ending.exit_code))


def _program(script: Path | None, module: str | None) -> list[str]:
    """Return the words that would follow `python`."""
    if script is not None and module is not None:
        raise InputError("give a SCRIPT or a module, not both")
    if module is not None:
        if not all(part.replace("-", "_").isidentifier() for part in str(module).split(".")):
            raise InputError(f"-m takes the name of a module, not {module!r}")
        return ["-m", module]
    if script is None:
        raise InputError("audit needs a SCRIPT to run", "See `dtprobe audit -h`.")
    path = arguments.path(script, "SCRIPT")
    if os.path.basename(path) in _LAUNCHERS and not os.path.isdir(path):
        hint = "Name the script itself, or a module with -m. --python names the interpreter."
        raise InputError(f"{quoted_path(path)} is not a script that can be audited", hint)
    if not os.path.exists(path):
        raise InputError(f"the script {quoted_path(path)} does not exist")
    if path.endswith(".ipynb"):
        raise InputError(
            f"{quoted_path(path)} is a notebook", "Use `with dtprobe.audit():` in its cells."
        )
    if os.path.isdir(path) and not os.path.exists(os.path.join(path, "__main__.py")):
        raise InputError(
            f"{quoted_path(path)} is a folder with no __main__.py", "Name the script in it."
        )
    return [os.path.join(os.curdir, path) if path.startswith("-") else path]


@contextlib.contextmanager
def audit(*, strict: bool = False, quiet: bool = False) -> Iterator[Audit]:
    """Check the PyTorch operations that run inside a `with` block.

    The document that it gives is filled in when the block ends, also by an exception. Unless
    `quiet`, the answer is then printed to stderr, and each finding as it becomes certain.
    A finding raises nothing: look at `exit_code`.
    """
    try:
        from dtprobe.worker.audit.auditor import Auditor, Settings
        from dtprobe.worker.audit.watching import watching
    except ImportError as cause:
        raise InputError(f"dtprobe.audit() cannot start: {cause}") from None

    from dtprobe.render.audit import show_block, show_early

    announcer = Announcer(show_early)

    def announce(report: dict[str, Any]) -> None:
        announcer.update(msgspec.convert(report, Report))

    unfinished = error("audit-not-finished", "the audit is known only when its block has ended")
    found = Audit(created=now(), dtprobe=__version__, results=(), problems=(unfinished,))
    auditor = Auditor(Settings(from_start=False, publish=None if quiet else announce))
    began = time.perf_counter()
    problems = []
    try:
        with watching(auditor):
            yield found
    except BaseException as cause:
        problems.append(error("program-failed", f"the block ended with {type(cause).__name__}"))
        raise
    finally:
        report = msgspec.convert(auditor.finish(), Report)
        fields = conclusion.document_fields(report, {})
        summary = summarise(fields["results"], strict=strict, seconds=time.perf_counter() - began)
        problems += conclusion.report_problems(report)
        # The caller already holds this frozen document, so it is completed in place.
        vars(found).update(fields, problems=tuple(problems), summary=summary)
        if not quiet:
            show_block(found)
