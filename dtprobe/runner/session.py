"""Start the worker for one library on one device, and talk to it."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from dtprobe.catalog import levels
from dtprobe.core.devices import Device, Level
from dtprobe.core.problems import RunError
from dtprobe.runner import NotApplicableError, ProcessLostError
from dtprobe.system import debug
from dtprobe.system.hints import THREAD_LIMITS
from dtprobe.system.processes import exit_reason
from dtprobe.worker import main as worker

# These libraries compute on the host, whichever device is asked for.
CPU_ONLY = ("ml_dtypes", "numpy")
# How much of the worker's stderr is kept. A Python that cannot start gives the cause in the
# fifth line from the end.
_KEPT_LINES, _KEPT_CHARACTERS = 5, 400


class Session:
    """Start it in a device's process, so that the process's deadline covers the worker too."""

    def __init__(self, library: str, python: str | None, device: Device) -> None:
        if device.runtime != device.driver:
            raise RunError(device.why_unusable())
        self._library = self.title = library
        self._python = python or sys.executable
        # Frameworks count only one vendor's OpenCL devices.
        index = device.details.get("vendor_index", device.index)
        command = [self._python, worker.__file__, library, device.runtime, str(index)]
        debug.trace(f"starting {command}")
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as cause:
            raise RunError(f"could not start {self._python}: {cause.strerror}") from None
        self._last_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        try:
            self._start_listening()
            identity = self._answer()[0]
            _confirm(device, identity)
        except RunError:
            self.close()
            raise
        self.version: str = identity["version"]
        self.title = f"{library} {self.version}"
        # The formats that the library has a type for.
        self.types: frozenset[str] = frozenset(identity["types"])

    def _start_listening(self) -> None:
        try:
            self._listener.start()
        except RuntimeError as cause:
            raise RunError(f"could not start a thread: {cause}; see {THREAD_LIMITS}") from None

    def _listen(self) -> None:
        assert self._process.stderr
        while line := self._process.stderr.readline(_KEPT_CHARACTERS).decode(errors="replace"):
            debug.trace(line)
            if line.strip():
                self._last_lines.append(line.strip())

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:3]))

    def call(self, operation: str, *arrays: Any, **arguments: Any) -> Any:
        """Call `module.function` of the worker package, which returns an array or a JSON value.

        The function's first argument is the library, as an object of `worker/libraries.py`.
        """
        self._ask({"operation": operation, **arguments}, arrays)
        header, results = self._answer()
        return results[0] if results else header["value"]

    def stream(self, operation: str, **arguments: Any) -> Iterator[Any]:
        """Call a generator of the worker package, and yield each JSON value as it arrives."""
        self._ask({"operation": operation, **arguments})
        while "item" in (header := self._answer()[0]):
            yield header["item"]

    def _ask(self, header: dict[str, Any], arrays: Sequence[Any] = ()) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # it has died; reading says how
            worker.send(self._process.stdin, header, arrays)

    def _answer(self) -> tuple[dict[str, Any], list[Any]]:
        assert self._process.stdout
        try:
            header, arrays = worker.receive(self._process.stdout)
        except EOFError:
            ending = exit_reason(self._process.wait())
            # A program that the wrapper started may hold the pipe open.
            self._listener.join(1)
            if output := " / ".join(self._last_lines.copy())[-_KEPT_CHARACTERS:]:
                ending += f"; its output ended: {output}"
            raise ProcessLostError(f"{self._python}, running {self.title}, {ending}") from None
        self._last_lines.clear()
        if header.get("missing") in (self._library, "numpy"):
            raise RunError(
                f"{header['missing']} is not installed for {self._python}; install it there, or "
                "name an interpreter that has it with --python"
            )
        if "error" in header:
            kind = NotApplicableError if header["unsupported"] else RunError
            raise kind(f"{self.title}: {header['error']}")
        return header, arrays

    def close(self) -> None:
        # A framework takes a second to shut down in order, and has nothing to save.
        self._process.kill()
        self._process.wait()


def let_idle_threads_sleep() -> None:
    """Call this in a device's process, whose environment its workers inherit.

    By default OpenMP's threads spin while they wait for each other. On a busy host that makes small
    calls many times slower. No result depends on it.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def _confirm(device: Device, identity: dict[str, Any]) -> None:
    uuid, address, name = (identity.get(key) for key in ("uuid", "pci_address", "name"))
    device.confirm(uuid=uuid, pci_address=address)
    # Without a UUID or an address, compare the names. AMD's libraries do not agree on those.
    unproven = not (uuid and device.uuid) and not (address and device.pci_address)
    comparable = unproven and name and device.name and device.vendor != "AMD"
    if comparable and str(name) not in str(device.name) and str(device.name) not in str(name):
        raise RunError(f"{device.id} should be {device.name}, but the device opened is {name}")


def skip_or_error(
    refusal: RunError,
    device: Device,
    formats: Iterable[str],
    *,
    only_converts: bool = False,
    has_worked: bool = False,
) -> RunError:
    """Return the exception to raise when a library refuses a call as not supported.

    It is a skip only if the catalog agrees that the device lacks one of the formats, since a
    broken installation words its errors in the same way. `only_converts` says that the check
    needs no arithmetic in the formats. `has_worked` says that the same call has succeeded in
    another shape, which shows that the format is supported.
    """
    lacking = (Level.NONE,) if only_converts else (Level.NONE, Level.CONVERT)
    known = levels(device)
    absent = next((f for f in formats if f in known and known[f].level in lacking), None)
    if absent is None or has_worked:
        return RunError(str(refusal))
    what = absent if only_converts else f"{absent} arithmetic"
    return NotApplicableError(f"{device.id} has no {what}, and {refusal}")
