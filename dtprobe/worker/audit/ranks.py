"""Tell a program's processes apart, by names that are the same in the next run.

Every Python child of the program imports this file as it starts, so it imports very little.
"""

from __future__ import annotations

import os
import sys
from typing import Any, NamedTuple


class Rank(NamedTuple):
    number: int
    world_size: int


class _Ranks:
    def __init__(self) -> None:
        self._of_group: Rank | None = None

    def current(self) -> Rank | None:
        """Return None in a job of one process. A rank stays one after `destroy_process_group`."""
        groups: Any = sys.modules.get("torch.distributed.distributed_c10d")
        if world := hasattr(groups, "is_initialized") and groups.GroupMember.WORLD:
            self._of_group = Rank(world.rank(), world.size())
        # Launchers set these variables, from which `init_process_group` will take the rank.
        texts = [os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE")]
        rank = self._of_group
        if rank is None and all(each.isdecimal() for each in texts):
            rank = Rank(*map(int, texts))
        return rank if rank and rank.world_size > 1 else None


current_rank = _Ranks().current


class Lineage(NamedTuple):
    """Where a process stands in the program's tree of processes."""

    # "2.1" is the first child of the second child. It is empty for the program itself.
    path: str = ""
    # The rank of the process that started it, if that had one.
    parents_rank: str = ""

    def child(self, number: int) -> Lineage:
        rank = current_rank()
        return Lineage(f"{self.path}.{number}".lstrip("."), str(rank.number) if rank else "")

    def name(self) -> str:
        """Return "rank 3", "worker 1" or "child 2", and "" for a program that has no rank."""
        rank, name = current_rank(), self.path and f"child {self.path}"
        # multiprocessing's own count leaves out its servers, and is the one in its tracebacks.
        if name and (numbers := getattr(multiprocessing_process(), "_identity", ())):
            name = f"worker {'.'.join(map(str, numbers))}"
        if rank is None:
            return name
        is_inherited = str(rank.number) == self.parents_rank
        return f"rank {rank.number}'s {name}" if is_inherited else f"rank {rank.number}"


def multiprocessing_process() -> Any:
    module = sys.modules.get("multiprocessing.process")
    return module and module.current_process()
