"""How much memory this process may still take."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple


class _ControlGroupFiles(NamedTuple):
    mount: str
    limits: tuple[str, ...]
    usage: str
    # The lines of memory.stat that count the page cache, which Linux drops when it needs room.
    cache: tuple[str, ...]


# The key is the controller's name in /proc/self/cgroup, which is empty for version 2.
_CONTROL_GROUPS = {
    # Above memory.high nothing is killed, but the whole group is slowed almost to a stop.
    "": _ControlGroupFiles(
        mount="sys/fs/cgroup",
        limits=("memory.max", "memory.high"),
        usage="memory.current",
        cache=("active_file", "inactive_file"),
    ),
    "memory": _ControlGroupFiles(
        mount="sys/fs/cgroup/memory",
        limits=("memory.limit_in_bytes",),
        usage="memory.usage_in_bytes",
        cache=("total_active_file", "total_inactive_file"),
    ),
}
_IF_PRESENT = contextlib.suppress(OSError, ValueError)


def free_on_device(library: Any) -> int | None:
    """Return a GPU's free memory, or None if torch cannot tell."""
    for name in ("mem_get_info", "recommended_max_memory"):
        with contextlib.suppress(AttributeError, RuntimeError):
            answer = getattr(library.backend, name)()
            return int(answer[0] if isinstance(answer, tuple) else answer)
    return None


def free_on_host(mapped: int, root: Path = Path("/")) -> int | None:
    """Return the least that the machine, `ulimit -v` and the control groups leave, on Linux.

    Files that will be `mapped` take address space, though their pages can be dropped.
    """
    return min((max(free, 0) for free in _free_amounts(mapped, root)), default=None)


def _free_amounts(mapped: int, root: Path) -> Iterator[int]:
    with _IF_PRESENT:
        yield _read_bytes(root / "proc/meminfo", "MemAvailable:")
    with _IF_PRESENT:
        limit = _read_bytes(root / "proc/self/limits", "Max address space")
        yield limit - _read_bytes(root / "proc/self/status", "VmSize:") - mapped
    with _IF_PRESENT:
        for line in (root / "proc/self/cgroup").read_text(encoding="utf-8").splitlines():
            _, controllers, group = line.split(":", 2)
            for name in _CONTROL_GROUPS.keys() & controllers.split(","):
                files = _CONTROL_GROUPS[name]
                # The limit of each enclosing group holds too.
                for level in (Path(group), *Path(group).parents):
                    yield from _free_in_group(root / files.mount / level.relative_to("/"), files)


def _free_in_group(folder: Path, files: _ControlGroupFiles) -> Iterator[int]:
    # The limit still holds where a sandbox offers no memory.stat.
    cache = 0
    with _IF_PRESENT:
        cache = sum(_read_bytes(folder / "memory.stat", label) for label in files.cache)
    for limit in files.limits:
        with _IF_PRESENT:
            yield _read_bytes(folder / limit) - _read_bytes(folder / files.usage) + cache


def _read_bytes(file: Path, label: str = "") -> int:
    """Read the number after a label. Raise ValueError if it is absent, "max" or "unlimited"."""
    text = file.read_text(encoding="utf-8", errors="replace")
    match = re.search(rf"^{label}\s*(\d+)( kB)?", text, re.MULTILINE)
    if not match:
        raise ValueError(label)
    return int(match[1]) * (1024 if match[2] else 1)
