"""The files that `--junit`, `--markdown` and `--prometheus` name. None is left stale or partial."""

from __future__ import annotations

import contextlib
import importlib
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dtprobe.core.problems import InputError, error

if TYPE_CHECKING:
    from dtprobe.documents.findings import AnyFindings

_OUTPUTS = ("junit", "markdown", "prometheus")


class _File:
    def __init__(self, path: str, *, appended: bool) -> None:
        self.path = path
        self._real = os.path.realpath(path)
        self._stream = next((fd for fd in (1, 2) if _identity(fd) == _identity(path)), None)
        # A pipe, a terminal or our own output can only be added to.
        self._kept = appended or bool(self._stream) or _is_special(path)
        self._in_place = self._kept
        self._mode: int | None = None

    def clear(self, stand_in: str | None) -> None:
        """Withdraw an earlier run's report, and find out now whether this one's can be written."""
        if self._stream or _is_special(self.path):
            return  # opening a named pipe would end its reader's input
        existed = os.path.exists(self.path)
        if self._kept or not existed:
            open(self.path, "ab").close()
        status = os.stat(self.path)
        self._mode = stat.S_IMODE(status.st_mode)
        if self._kept and existed:
            return
        descriptor = os.path.abspath(self.path).startswith(("/dev/fd/", "/proc/"))
        if status.st_nlink == 1 and not descriptor and os.access(self.path, os.W_OK):
            with contextlib.suppress(OSError):
                self.write(stand_in) if stand_in else os.remove(self._real)
                return
        # It has other names, is held open or mounted, or its folder is not ours to change.
        self._in_place = True
        self.write(stand_in or "")

    def write(self, text: str) -> None:
        data = text.encode()
        if self._in_place:
            self._add(data)
            return
        # No reader takes this name for a report, and node-exporter reads only `.prom`.
        partial = Path(self._real).with_name(f".dtprobe-{os.urandom(6).hex()}.tmp")
        try:
            partial.write_bytes(data)
            if self._mode is not None:
                partial.chmod(self._mode)
            partial.replace(self._real)
        finally:
            partial.unlink(missing_ok=True)

    def _add(self, data: bytes) -> None:
        with open(self._stream or self.path, "ab", 0, closefd=not self._stream) as file:
            before = os.fstat(file.fileno()).st_size if self._kept else 0
            try:
                if not self._kept:
                    file.truncate(0)
                while data:
                    data = data[file.write(data) :]
            except OSError:
                with contextlib.suppress(OSError):
                    file.truncate(before)
                raise


class ReportFiles:
    def __init__(self, options: dict[str, Any]) -> None:
        """Takes its own options out of `options`, and withdraws what earlier runs wrote."""
        paths = {name: path for name in _OUTPUTS if (path := options.pop(name, None)) is not None}
        refusals = dict(_clashes(paths, options))
        self._files = {
            name: _File(path, appended=name == "markdown")
            for name, path in paths.items()
            if name not in refusals
        }
        for name, file in self._files.items():
            try:
                file.clear(_text(name, None, file.path) if name == "prometheus" else None)
            except OSError as cause:
                refusals[name] = f"cannot write {file.path!r}: {cause.strerror}"
        if refusals:
            raise InputError(next(iter(refusals.values())), "Name a file for the report alone.")

    def write(self, found: AnyFindings) -> AnyFindings:
        """Gives the findings, with a problem for each file that could not be written."""
        for name, file in self._files.items():
            try:
                file.write(_text(name, found, file.path))
            except OSError as cause:
                message = f"could not write {file.path!r}: {cause.strerror}"
                found = replace(
                    found, problems=(*found.problems, error("report-not-written", message))
                )
        return found


def _text(name: str, found: Any, path: str) -> str:
    if name == "prometheus":
        from dtprobe.render.prometheus import metrics, unfinished

        return metrics(found, Path(path).stem) if found else unfinished(Path(path).stem)
    from dtprobe.render import ci

    layout = importlib.import_module(f"dtprobe.render.{found.kind}").LAYOUT
    return (ci.junit if name == "junit" else ci.markdown)(found, layout)


def withdraw(arguments: Sequence[str]) -> None:
    """After a command line that click refuses: do for its report files what a run does first."""
    known = [click.Option([f"--{name}"]) for name in (*_OUTPUTS, "baseline")]
    lenient = click.Command(None, params=[*known, click.Option(["--from", "from_"], multiple=True)])
    settings: dict[str, Any] = {"resilient_parsing": True, "ignore_unknown_options": True}
    with contextlib.suppress(InputError):
        ReportFiles(lenient.make_context(None, list(arguments), None, **settings).params)


def _clashes(paths: Mapping[str, str], options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The options whose file is also something else, and so must be left as it is."""
    others: list[tuple[str, str | int]] = [(f"--{name}", path) for name, path in paths.items()]
    for option, given in (
        ("--baseline", [options.get("baseline")]),
        ("--from", options.get("from_")),
    ):
        others += ((option, 0 if path == "-" else path) for path in given or () if path)
    if options.get("as_json"):
        others.append(("--json", 1))
    for name, path in paths.items():
        if path in ("", "-"):
            yield name, f"a report cannot go to {path!r}"
        for option, other in others:
            # Any number of them can share a terminal, or /dev/null.
            same = option != f"--{name}" and _identity(other) == _identity(path)
            if same and not Path(path).is_char_device():
                yield name, f"--{name} and {option} name the same file"


def _identity(file: str | int) -> object:
    """Equal for two names of one file, whether or not it exists yet."""
    try:
        status = os.stat(file)
    except OSError:
        return os.path.realpath(file) if isinstance(file, str) else file
    return status.st_dev, status.st_ino


def _is_special(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
