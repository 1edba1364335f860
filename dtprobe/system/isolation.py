"""Run work that can crash or hang in child processes, side by side, with a deadline.

A child sends its results as pickles on its stdout. Whatever else it prints goes to its stderr.
"""

from __future__ import annotations

import contextlib
import gc
import math
import os
import pickle
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar

from dtprobe.core.problems import RunError
from dtprobe.system import debug, forking, lifetime, processes
from dtprobe.system.hints import PROCESS_LIMITS

Key = TypeVar("Key")
Item = TypeVar("Item")
Job = Callable[[], Iterable[Item]]

_SERVE = "import sys; sys.path[:] = sys.argv[1:]; import dtprobe.system.isolation as i; i.serve()"
# The child sends this line before its pickles, since an interpreter may print as it starts.
_READY = b"dtprobe-child\n"
_MAX_LINE_BYTES = 4096
# On Windows, Ctrl-C does not interrupt a wait, so no single wait is longer than this.
_MAX_WAIT_SECONDS = 0.25


@dataclass(frozen=True)
class Failure:
    """Why a job ended early. What it yielded before has been delivered."""

    cause: Literal["not-started", "refused", "raised", "crashed", "timed-out", "step-timed-out"]
    # For the first two causes this is a sentence. For the others it is a clause that needs a
    # subject, such as "crashed with SIGSEGV".
    message: str

    def describe(self, subject: str) -> str:
        whole = self.cause in ("not-started", "refused")
        return self.message if whole else f"{subject} {self.message}"


@dataclass(frozen=True)
class StepLimit:
    """A job yields this to limit the seconds until its next StepLimit. None lifts the limit."""

    seconds: float | None


class _Deadline(NamedTuple):
    at: float
    failure: Failure

    @classmethod
    def after(cls, seconds: float, *, of_step: bool = False, used: float = 0) -> _Deadline:
        message = f"did not finish within {seconds:g} s"
        failure = Failure("step-timed-out" if of_step else "timed-out", message)
        return cls(time.monotonic() + seconds - used, failure)


def run(
    jobs: Mapping[Key, Job[Item]], timeout: float, *, renew: bool = False, already_used: float = 0
) -> Generator[tuple[Key, Item | Failure], None, None]:
    """Yield each job's items as they arrive, and then a Failure if it did not finish.

    Jobs and items must pickle. Nothing a job prints reaches this process's stdout or stderr,
    and no child outlives the generator. With `renew`, each item starts its job's time anew.
    `already_used` is the part of the time-out that earlier processes have spent.
    """
    job_deadlines = dict.fromkeys(jobs, _Deadline.after(timeout, used=already_used))
    # For each job, the earlier of its own deadline and that of its current step.
    deadlines = dict(job_deadlines)
    running: dict[Key, _Child] = {}
    inbox: queue.SimpleQueue[tuple[Key, str, Any]] = queue.SimpleQueue()
    try:
        for key, job in jobs.items():
            try:
                running[key] = _Child(job)
            except OSError as cause:
                yield key, _not_started(cause.strerror)
        # Threads start only after the last fork.
        for key, child in running.items():
            child.listen(key, inbox)
        while running:
            key = min(running, key=lambda each: deadlines[each].at)
            left = max(deadlines[key].at - time.monotonic(), 0)
            try:
                key, tag, payload = inbox.get(timeout=min(left, _MAX_WAIT_SECONDS))
            except queue.Empty:
                if left > _MAX_WAIT_SECONDS:
                    continue
                tag, payload = "end", deadlines[key].failure
            if key not in running:
                continue
            if isinstance(payload, StepLimit):
                step = _Deadline.after(payload.seconds or math.inf, of_step=True)
                deadlines[key] = min(job_deadlines[key], step, key=lambda each: each.at)
            elif tag == "item":
                if renew:
                    deadlines[key] = job_deadlines[key] = _Deadline.after(timeout)
                yield key, payload
            else:
                ending = running.pop(key).stop(crashed=tag == "lost")
                if failure := payload or ending:
                    yield key, failure
    finally:
        for child in running.values():
            child.stop()


def _not_started(cause: object) -> Failure:
    return Failure("not-started", f"could not start a process: {cause}; see {PROCESS_LIMITS}")


class _Child:
    """The parent's side of one job: its process, and the threads that read from it."""

    def __init__(self, job: Job[Any]) -> None:
        self._process: Any
        # Windows has no fork, and macOS's frameworks do not survive one.
        if sys.platform == "linux" and forking.allowed:
            from dtprobe.system.forked_process import ForkedProcess

            self._process = ForkedProcess(partial(_work, job))
        else:
            message = pickle.dumps((job, debug.enabled))
            self._process = processes.start_python(["-c", _SERVE, *map(str, sys.path)], message)
        self._last_line = b""
        self._threads: list[threading.Thread] = []

    def listen(self, key: Any, inbox: queue.SimpleQueue[Any]) -> None:
        try:
            for work, arguments in ((self._read_output, ()), (self._read_items, (key, inbox))):
                thread = threading.Thread(target=work, args=arguments, daemon=True)
                thread.start()
                self._threads.append(thread)
        except RuntimeError as cause:
            # Ctrl-C while a thread starts can surface as "release unlocked lock".
            if isinstance(cause.__context__, KeyboardInterrupt):
                raise cause.__context__ from None
            inbox.put((key, "end", _not_started(cause)))

    def _read_items(self, key: Any, inbox: queue.SimpleQueue[Any]) -> None:
        with self._process.stdout as stream, contextlib.suppress(EOFError, pickle.PickleError):
            for line in stream:
                if line.endswith(_READY):
                    break
            while True:
                inbox.put((key, *pickle.load(stream)))
        inbox.put((key, "lost", None))

    def _read_output(self) -> None:
        with self._process.stderr as stream:
            while line := stream.readline(_MAX_LINE_BYTES):
                debug.trace(line.decode(errors="replace").removeprefix("debug: "))
                if line.strip() and not line.startswith(b"debug: "):
                    self._last_line = line

    def stop(self, *, crashed: bool = False) -> Failure | None:
        process = self._process
        if crashed:
            processes.wait(process, 1)
        processes.kill_with_descendants(process)
        with contextlib.suppress(OSError):
            process.stdin.close()
        # A process stuck inside a driver cannot be killed, so the wait has a limit.
        status = processes.wait(process, 2)
        for thread in self._threads:
            thread.join(0.5)
        last_line = self._last_line.decode(errors="replace").strip()[:200]
        ending = processes.exit_reason(status) + (f" ({last_line})" if last_line else "")
        return Failure("crashed", ending) if crashed else None


def serve() -> NoReturn:
    """Read a job from stdin and run it. A new interpreter starts here."""
    job, debug.enabled = pickle.load(sys.stdin.buffer)
    _work(job)


def _work(job: Job[Any]) -> NoReturn:
    forking.allowed = True
    # To search a parent's objects for garbage would make a fork copy every page that holds one.
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    lifetime.end_with_parent()
    items = os.fdopen(os.dup(1), "wb")
    # Vendor libraries print from C, so replacing sys.stdout would not be enough.
    os.dup2(2, 1)
    items.write(_READY)
    failure = None
    try:
        for item in job():
            items.write(pickle.dumps(("item", item)))
            items.flush()
    except Exception as exception:
        debug.trace_exception()
        failure = Failure("raised", f"raised {type(exception).__name__}: {exception}")
        if isinstance(exception, RunError):
            failure = Failure("refused", str(exception))
    items.write(pickle.dumps(("end", failure)))
    items.flush()
    os._exit(0)
