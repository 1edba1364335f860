"""The folder that `--repro` names. No file in it is ever replaced."""

import filecmp
import os
import re
import shutil
from pathlib import Path

from dtprobe.core.problems import InputError
from dtprobe.core.text import quoted_path

_FIRST_LINE = "# Written by dtprobe, to repeat a call that gave a wrong result.\n"


class ReproFolder:
    def __init__(self, path: str) -> None:
        """Refuse a folder that could not be written, before any time is spent on the run."""
        if not path or path.startswith("-"):
            raise InputError(f"--repro takes a folder, not {quoted_path(path)}")
        self._path = Path(path)
        nearest = next(each for each in (self._path, *self._path.parents) if os.path.lexists(each))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(
                f"--repro cannot write to {quoted_path(path)}", "Name a folder that you can write."
            )

    def write(self, name: str, script: str, *, data: str | None = None) -> str:
        """Write `NAME.py`, move the file `data` beside it as `NAME.pt`, and return the first path.

        A name that other contents have taken gets a number. Raise OSError if it cannot be written.
        """
        self._path.mkdir(parents=True, exist_ok=True)
        stem, body = re.sub(r"[^\w-]+", "-", name), (_FIRST_LINE + script).encode()
        path, number = self._path / f"{stem}.py", 1
        while not (_holds(path, body, data) or _create(path, body, data)):
            number += 1
            path = self._path / f"{stem}-{number}.py"
        return str(path)


def _holds(path: Path, body: bytes, data: str | None) -> bool:
    """Return whether an earlier run wrote this very script and data."""
    if not path.is_file() or not os.access(path, os.R_OK) or path.read_bytes() != body:
        return False
    saved = path.with_suffix(".pt")
    return not data or (saved.is_file() and filecmp.cmp(saved, data, shallow=False))


def _create(path: Path, body: bytes, data: str | None) -> bool:
    """Return False if the name is taken, also by a program that runs at the same time."""
    saved = path.with_suffix(".pt")
    if os.path.lexists(saved) or os.path.lexists(path):
        return False
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    try:
        path.write_bytes(body)
        if data:
            shutil.move(data, saved)
    except OSError:
        # Half a script would report a fault that is not there.
        path.unlink()
        saved.unlink(missing_ok=True)
        raise
    return True
