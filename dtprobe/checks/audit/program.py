"""Run the user's program under the audit, with its own streams, and wait for it to end."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from dtprobe.checks.audit import guard, signals
from dtprobe.checks.audit.command import Command
from dtprobe.checks.audit.descendants import Descendants
from dtprobe.checks.audit.report_files import ReportFiles
from dtprobe.core.problems import InputError
from dtprobe.system import debug
from dtprobe.worker.audit import children, launch, process
from dtprobe.worker.audit.options import Options, write_options
from dtprobe.worker.audit.report import Report, Situation

# How long a program has to end by itself when its time has run out, before it is killed.
_SECONDS_AFTER_TIMEOUT = 10.0
_SECONDS_BETWEEN_POLLS, _SECONDS_BETWEEN_REPORTS = 0.02, 0.5
# When two ranks are seen to differ, the others' reports may still be on their way.
_SECONDS_FOR_A_MAJORITY = 5


@dataclass(frozen=True)
class Ending:
    # The worker's last report, or None if the worker could not start or write.
    report: Report | None
    # As in `subprocess`, negative for a signal.
    exit_code: int
    # Whether the run was sent SIGINT, and SIGTERM.
    interrupted: bool = False
    terminated: bool = False
    timed_out: bool = False


class _Guard:
    """One of the processes of `guard.py`."""

    def __init__(self, *arguments: str, own_session: bool) -> None:
        with signals.all_blocked():
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__, *arguments],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=own_session,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )

    def tell(self, number: int) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.write(b"%d\n" % number)

    def close(self) -> None:
        with self._process:
            self._process.kill()


@dataclass(frozen=True)
class Folder:
    """Where the worker keeps its files."""

    path: str
    cleaner: _Guard


@contextlib.contextmanager
def temporary_folder() -> Iterator[Folder]:
    """The folder holds the program's tensors, so it is removed even if dtprobe is killed."""
    # A child that outlives the program may write a note while the folder is being removed.
    folder = tempfile.TemporaryDirectory(prefix="dtprobe-audit-", ignore_cleanup_errors=True)
    # In a session of its own, the cleaner outlasts a SIGKILL to the whole process group.
    with contextlib.closing(_Guard("clean-up", folder.name, own_session=True)) as cleaner, folder:
        yield Folder(folder.name, cleaner)


def run_program(
    command: Command,
    *,
    folder: Folder,
    options: Options,
    on_report: Callable[[Report], None],
    stdout: IO[Any] | None,
    timeout: float | None,
) -> Ending:
    """`on_report` gets the report while it runs."""
    write_options(options, folder.path)
    words, environment, files = [*command.words], None, ReportFiles(folder.path)
    if command.python:
        words = [command.python, launch.__file__, folder.path, *words]
    else:
        environment = children.environment_for(folder.path)
        children.note_if_unreachable(folder.path, words)
    debug.trace(f"starting {words[0]}")
    ignored = {each for each in (signal.SIGINT, signal.SIGTERM) if signals.is_ignored(each)}
    with contextlib.closing(_Program(words, folder, stdout=stdout, env=environment)) as program:
        deadline = time.monotonic() + (timeout or math.inf)
        stopped = _follow(program, files, on_report, deadline=deadline, fail_fast=options.fail_fast)
        timed_out = not stopped and program.process.returncode is None
        if stopped or timed_out:
            program.end_with_descendants()
    received = set(program.received) - ignored
    # A command that is no Python script need not have written a report.
    nothing = () if command.python else (Report(),)
    return Ending(
        report=files.joined(*nothing, stopped=stopped),
        exit_code=program.process.returncode,
        interrupted=signal.SIGINT in received,
        terminated=signal.SIGTERM in received or Path(folder.path, process.TERMINATED).exists(),
        timed_out=timed_out,
    )


def _follow(
    program: _Program,
    files: ReportFiles,
    on_report: Callable[[Report], None],
    *,
    deadline: float,
    fail_fast: bool,
) -> bool:
    """Return at the program's end or the deadline, or with True if `--fail-fast` ends the run."""
    while (left := deadline - time.monotonic()) > 0:
        has_ended = program.wait(min(_SECONDS_BETWEEN_REPORTS, left))
        report = files.joined() or Report()
        if report.stopped:
            # The program may catch `SystemExit`, or have other threads and processes.
            program.wait(_SECONDS_AFTER_TIMEOUT)
        if report.stopped or has_ended:
            return report.stopped
        # No rank can know this by itself.
        differing = [each for each in report.findings if each.situation is Situation.RANKS_DIFFER]
        if fail_fast and differing:
            if any(each.rank is None for each in differing):
                program.wait(_SECONDS_FOR_A_MAJORITY)
            return True
        on_report(report)
    return False


class _Program:
    """The running program. Until it is closed, the signals that dtprobe gets are meant for it."""

    def __init__(self, command: list[str], folder: Folder, **options: Any) -> None:
        self._folder, self._relayed, self._stopped = folder, 0, False
        self.received: list[int] = []
        with contextlib.ExitStack() as stack:
            stack.enter_context(signals.caught(self.received, signals.has_default))
            try:
                # Descriptors are passed on, because an argument may name one, as `<(...)` does.
                self.process = subprocess.Popen(command, close_fds=False, **options)
            except OSError as cause:
                raise InputError(f"could not start {command[0]}: {cause.strerror}") from None
            folder.cleaner.tell(self.process.pid)
            stack.callback(folder.cleaner.tell, 0)
            stack.callback(self.process.wait)
            stack.callback(self.process.kill)
            # The program has inherited that these are ignored, but it may set a handler.
            stack.enter_context(signals.caught(self.received, signals.is_ignored))
            # On Windows, the console sends Ctrl-C to every process, and there are no other signals.
            if sys.platform != "win32":
                # With the program's words, `pkill -f train.py` finds the relay too.
                self._relay = _Guard("relay", *command, own_session=False)
                stack.callback(self._relay.close)
                self._relay.tell(self.process.pid)
            self.close = stack.pop_all().close

    def wait(self, seconds: float) -> bool:
        """Return whether it has ended within that time."""
        deadline = time.monotonic() + seconds
        while self._poll() is None and time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_POLLS)
        return self.process.returncode is not None

    def end_with_descendants(self) -> None:
        """The program goes first, so that it can save a checkpoint with its workers' help."""
        descendants = Descendants(self.process.pid, self._folder.path)
        deadline = time.monotonic() + _SECONDS_AFTER_TIMEOUT
        self.process.terminate()
        self.wait(_SECONDS_AFTER_TIMEOUT)
        descendants.end(deadline)

    def _poll(self) -> int | None:
        if sys.platform == "win32":
            return self.process.poll()
        for number in self.received[self._relayed :]:
            self._relay.tell(number)
            self._relayed += 1
        try:
            changed, status = os.waitpid(
                self.process.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED
            )
        except ChildProcessError:  # SIGCHLD is ignored, or `terminate` has seen the program end
            return self.process.poll()
        if changed:
            self._stopped = os.WIFSTOPPED(status)
            if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                self.process.returncode = os.waitstatus_to_exitcode(status)
        if self._stopped:
            signals.stop_too(self.received)
        return self.process.returncode
