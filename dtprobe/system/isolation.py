"""Run work that can crash or hang in child processes, side by side, with a deadline."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any, Literal, TypeVar

from dtprobe.core.problems import RunError
from dtprobe.system import debug

Key = TypeVar("Key")
Item = TypeVar("Item")

_PR_SET_PDEATHSIG = 1
_KEPT_OUTPUT = 4096
# select() and its kin overflow on very long waits.
_LONGEST_WAIT = 3600.0


@dataclass(frozen=True)
class Failure:
    """Why a job ended early. What it yielded before has been delivered."""

    cause: Literal["refused", "raised", "crashed", "timed-out"]
    # A RunError's own words if refused; else a clause such as "crashed with SIGSEGV".
    message: str

    def describe(self, subject: str) -> str:
        return self.message if self.cause == "refused" else f"{subject} {self.message}"


def run(
    jobs: Mapping[Key, Callable[[], Iterable[Item]]], timeout: float, *, renew: bool = False
) -> Generator[tuple[Key, Item | Failure], None, None]:
    """Yield each job's items as they arrive, then a Failure if it did not finish.

    Jobs and items must pickle. Nothing a job prints reaches this process's stdout or stderr,
    and no child outlives the generator. With `renew`, each item starts its job's time anew.
    """
    deadlines = dict.fromkeys(jobs, time.monotonic() + timeout)
    running: dict[Key, _Child] = {}
    try:
        for key, job in jobs.items():
            try:
                running[key] = _Child(job)
            except OSError as cause:
                yield key, Failure("refused", f"could not start a process: {cause.strerror}")
        while running:
            now = time.monotonic()
            left = min(deadlines[key] for key in running) - now
            pipes = [pipe for child in running.values() for pipe in child.pipes]
            ready = wait(pipes, min(max(left, 0), _LONGEST_WAIT))
            for key, child in list(running.items()):
                if child.noise in ready:
                    child.hear()
                failure = None
                if child.results in ready:
                    tag, payload = child.receive()
                    if tag == "item":
                        if renew:
                            deadlines[key] = time.monotonic() + timeout
                        yield key, payload
                        continue
                    failure = payload
                elif child.process.sentinel in ready:
                    failure = child.crash()
                elif deadlines[key] <= now:
                    failure = Failure("timed-out", f"did not finish within {timeout:g} s")
                else:
                    continue
                running.pop(key).stop()
                if failure:
                    yield key, failure
    finally:
        for child in running.values():
            child.stop()


def exit_reason(status: int | None) -> str:
    """A process's exit status as a clause; negative is a signal, as in `subprocess`."""
    if status is not None and status < 0:
        with contextlib.suppress(ValueError):
            return f"crashed with {signal.Signals(-status).name}"
    return f"ended early with status {status}"


def end_with(parent: int) -> None:
    """In a new process: end when the parent does, even if that is killed outright."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)


class _Child:
    def __init__(self, job: Callable[[], Iterable[Any]]) -> None:
        # Forking saves an interpreter start; macOS's frameworks do not survive it.
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self.results, results_end = context.Pipe(duplex=False)
        self.noise, noise_end = context.Pipe(duplex=False)
        self.heard = b""
        self.process = context.Process(
            target=_serve, args=(job, results_end, noise_end, os.getpid(), debug.enabled)
        )
        self.process.start()
        results_end.close()
        noise_end.close()
        self.pipes = [self.results, self.process.sentinel]
        if sys.platform != "win32":
            self.pipes.append(self.noise)

    def hear(self) -> None:
        chunk = os.read(self.noise.fileno(), 1 << 16)
        if not chunk:
            self.pipes.remove(self.noise)
        self.heard = (self.heard + chunk)[-_KEPT_OUTPUT:]
        for line in chunk.decode(errors="replace").splitlines():
            debug.trace(line.removeprefix("debug: "))

    def receive(self) -> tuple[str, Any]:
        try:
            message: tuple[str, Any] = self.results.recv()
        except (EOFError, OSError):
            return "end", self.crash()
        return message

    def crash(self) -> Failure:
        self.process.join(1)
        if self.noise in self.pipes and self.noise.poll():
            self.hear()
        lines = self.heard.decode(errors="replace").strip().splitlines()
        said = [line for line in lines if not line.startswith("debug: ")]
        last_words = f" ({said[-1][:200]})" if said else ""
        return Failure("crashed", exit_reason(self.process.exitcode) + last_words)

    def stop(self) -> None:
        if sys.platform != "win32":
            # The whole group, so that a program which the job started goes too.
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        # A process stuck inside a driver cannot be killed; do not hang with it.
        self.process.join(2)
        if self.noise in self.pipes and self.noise.poll():
            self.hear()
        self.results.close()
        self.noise.close()


def _serve(
    job: Callable[[], Iterable[Any]], results: Any, noise: Any, parent: int, debugging: bool
) -> None:
    debug.enabled = debugging
    gc.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "win32":
        sink = os.open(os.devnull, os.O_WRONLY)
    else:
        os.setsid()
        sink = noise.fileno()
    end_with(parent)
    # At the descriptors, because vendor libraries print from C.
    os.dup2(sink, 1)
    os.dup2(sink, 2)
    failure = None
    try:
        for item in job():
            results.send(("item", item))
    except Exception as exception:
        debug.trace(traceback.format_exc())
        failure = Failure("raised", f"raised {type(exception).__name__}: {exception}")
        if isinstance(exception, RunError):
            failure = Failure("refused", str(exception))
    results.send(("end", failure))
