"""What a collective call sends and receives, and whether all its ranks get the same result."""

from __future__ import annotations

import functools
import time
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ..judge.reference import tensors_in
from .operations import Operation
from .stepping_aside import Substitute
from .tensors import has_values


class Collective(NamedTuple):
    # Its name in `torch.distributed`, if every rank must get the same result.
    compared_as: str | None = None
    gathers: bool = False
    sends: bool = True
    receives: bool = True
    # Its `root_rank` only sends, and the others only receive.
    from_root: bool = False
    # It returns once the result of an earlier call has arrived.
    waits: bool = False


_NAMES = {
    Collective("all_reduce"): """allreduce_ allreduce_coalesced_ all_reduce all_reduce_
        all_reduce_coalesced all_reduce_coalesced_""",
    Collective("all_gather", gathers=True): """allgather_ _allgather_base_ allgather_coalesced_
        allgather_into_tensor_coalesced_ all_gather_into_tensor all_gather_into_tensor_out
        all_gather_into_tensor_coalesced""",
    Collective(receives=False): "send isend",
    Collective(from_root=True): "broadcast_",
    Collective(sends=False): "recv_ recv_any_source_ irecv",
    Collective(sends=False, receives=False): """barrier monitored_barrier_ check_for_nan
        _wrap_tensor_autograd""",
    Collective(sends=False, receives=False, waits=True): "wait_tensor",
}
_COLLECTIVES = {name: record for record, names in _NAMES.items() for name in names.split()}


class Exchange:
    """One call of a collective.

    A functional one returns its results. One of c10d's takes them as its first argument, followed
    by its inputs if it does not work in place, and returns a `Work` to wait for.
    """

    def __init__(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> None:
        schema = operation.function._schema
        namespace, _, name = schema.name.partition("::")
        self.is_functional = namespace != "c10d"
        self._given = {**dict(zip((each.name for each in schema.arguments), args)), **kwargs}
        self.record = _COLLECTIVES.get(name, Collective())
        if self.record.from_root and not self.is_functional:
            is_root = self._given["root_rank"] == self.group().rank()
            self.record = Collective(sends=is_root, receives=not is_root)
        self._first, self.began = args[0], time.time()
        has_inputs = not self.is_functional and next(iter(self._given)).startswith("output")
        self.sent = _with_values(args[int(has_inputs)]) if self.record.sends else []

    def received(self, result: Any) -> list[Any]:
        if not self.record.receives:
            return []
        return _with_values(result if self.is_functional else self._first)

    def own_copy(self) -> Any:
        """Return the tensor in which an all-gather gives this rank its input back, or None."""
        if not self.record.gathers or self.is_functional or len(self.sent) != 1:
            return None
        results = _with_values(self._first)
        return results[0] if len(results) == 1 else next(iter(results[self.group().rank() :]), None)

    def group(self) -> Any:
        """Return None for the oldest functional collectives, which name no group."""
        group = self._given.get("process_group", self._given.get("group_name"))
        if isinstance(group, str):
            return torch._C._distributed_c10d._resolve_process_group(group)
        is_boxed = isinstance(group, torch.ScriptObject)
        return torch.distributed.ProcessGroup.unbox(group) if is_boxed else group

    def is_finished(self, result: Any) -> bool:
        """NCCL runs a synchronous call on the current stream, and then returns no `Work`.

        It also returns none for the calls that it is collecting, to run them later.
        """
        if self.is_functional or torch.distributed.distributed_c10d._world.pg_coalesce_state:
            return False
        work = result[-1] if isinstance(result, tuple) else result
        return torch.distributed.Work.unbox(work) is None


@functools.lru_cache(maxsize=None)
def sending(operation: Operation) -> Operation:
    """Return what observers get before a collective: a call that reads what is about to be sent.

    Its `out` is the `own_copy`.
    """
    function = Substitute(operation.function, lambda *_, out: None, None)
    name = operation.title.partition("::")[2]
    title = _COLLECTIVES.get(name, Collective()).compared_as or name.strip("_")
    return replace(
        operation,
        function=function,
        title=title,
        written=(),
        changes=(),
        buffers=frozenset({"out"}),
        judges_floats=False,
    )


def _with_values(value: Any) -> list[Any]:
    return [each for each in tensors_in(value) if has_values(each)]
