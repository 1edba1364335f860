"""Find a program that dtprobe starts unasked, and read what a program prints.


`shutil.which` would also take one from the current folder: for a relative or empty entry of PATH,
and by default on Windows.
"""

import os
import sys
from collections.abc import Iterable

from dtprobe.core.problems import RunError
from dtprobe.system import debug


def output(*command: str, timeout: float, check: bool = True, **variables: str) -> str:
    """Return a program's stdout. Raise RunError if it does not end, or with `check` if it fails."""
    import subprocess

    debug.trace(f"running {command[0]}")
    try:
        done = subprocess.run(
            command, input=b"", capture_output=True, timeout=timeout, env=os.environ | variables
        )
    except (OSError, subprocess.TimeoutExpired) as cause:
        debug.trace(str(cause))
        raise RunError(getattr(cause, "strerror", None) or "it did not answer") from None
    if check and done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        raise RunError(last_line or f"it ended with status {done.returncode}")
    return done.stdout.decode(errors="replace")


def on_path(name: str) -> str | None:
    return in_folders(name, os.get_exec_path())


def in_folders(name: str, folders: Iterable[str]) -> str | None:
    """Return the first program of this name. Relative folders are left out."""
    file = f"{name}.exe" if sys.platform == "win32" else name
    paths = (os.path.join(folder, file) for folder in folders if os.path.isabs(folder))
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)
