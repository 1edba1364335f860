"""Find a program that dtprobe starts unasked.

`shutil.which` would also take one from the current folder: for a relative or empty entry of PATH,
and by default on Windows.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable


def on_path(name: str) -> str | None:
    return in_folders(name, os.get_exec_path())


def in_folders(name: str, folders: Iterable[str]) -> str | None:
    """Return the first program of this name. Relative folders are left out."""
    file = f"{name}.exe" if sys.platform == "win32" else name
    paths = (os.path.join(folder, file) for folder in folders if os.path.isabs(folder))
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)
