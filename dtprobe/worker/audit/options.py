"""What the user has asked of an audit, as it goes from dtprobe's process to the program's.

Both processes import this file, so it needs neither torch nor numpy.
"""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from typing import Any

_FILE = "options.json"


@dataclass(frozen=True)
class Options:
    # The folder in which to save the arguments of wrong kernels.
    saved_calls: str | None = None
    # Stop the program at the first finding that is certain.
    fail_fast: bool = False
    # The trace to write, and the one to compare this run with.
    record: str | None = None
    against: str | None = None


def write_options(options: Options, folder: str) -> None:
    with open(os.path.join(folder, _FILE), "w", encoding="utf-8") as file:
        json.dump(asdict(options), file)


def read_options(folder: str) -> dict[str, Any]:
    """Return them as keywords, for the auditor's `Settings`."""
    with open(os.path.join(folder, _FILE), encoding="utf-8") as file:
        return dict(json.load(file))
