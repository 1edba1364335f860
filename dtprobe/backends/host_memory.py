"""How much of the host's memory this process could still take."""

from __future__ import annotations

import sys

from dtprobe.shared.memory import free_on_host


def free_bytes() -> int:
    """On Linux, the answer allows for the process's control groups and `ulimit -v`."""
    if sys.platform == "linux" and (on_linux := free_on_host(mapped=0)) is not None:
        return on_linux
    import psutil

    return int(psutil.virtual_memory().available)
