"""Write the call of a case as text, for a person or for a script."""

from __future__ import annotations

import math
from collections.abc import Callable

from dtprobe.documents.ops import KernelFault
from dtprobe.worker.ops.cases import Case, Dtype, Input, Row
from dtprobe.worker.ops.edges import LAYOUT_NOTES
from dtprobe.worker.ops.runs import Run


class Verbatim(str):
    """Text that `literal` leaves without quotes."""


def literal(value: object) -> str:
    if isinstance(value, Verbatim):
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
    return repr(value)


def argument_list(
    case: Case, tensor: Callable[[int, Input], str], dtype: Callable[[Dtype], str]
) -> str:
    def written(value: object) -> str:
        return dtype(value) if isinstance(value, Dtype) else literal(value)

    args, kwargs = case.arguments(lambda at, each: Verbatim(tensor(at, each)))
    return ", ".join([*map(written, args), *(f"{key}={written(kwargs[key])}" for key in kwargs)])


def conditions_of(case: Case) -> tuple[str, ...]:
    """Return a phrase for each thing that is unusual about a case."""
    layouts = (LAYOUT_NOTES[each.layout] for each in case.inputs if each.layout)
    unsaid = dict.fromkeys(note for note in layouts if note not in case.note)
    return tuple(filter(None, [case.note, *unsaid]))


def signature(row: Row, case: Case, format: str) -> str:
    """Return text such as "sum(bf16[2, 32769], dim=1)"."""
    arguments = argument_list(
        case,
        lambda _, each: f"{each.dtype or format}{list(case.shape_of(each))}",
        lambda each: each.name or format,
    )
    return f"{(case.function or row.name).rpartition('.')[2]}({arguments})"


def fault_of(row: Row, run: Run) -> KernelFault:
    """Return a fault that names this call, and has no finding yet."""
    case, backend = run.case_in(row), run.backend_in(row)
    return KernelFault(
        call=signature(row, case, run.format),
        phase="backward" if case.backward else "forward",
        condition=" and ".join(conditions_of(case)) or None,
        backend=backend.title if backend else None,
        finding="",
    )


def describe_call(fault: KernelFault) -> str:
    """Return a noun phrase such as "the backward pass of sum(f16[5, 37]) with a large mean"."""
    call = f"the backward pass of {fault.call}" if fault.phase == "backward" else fault.call
    return f"{call} with {fault.circumstances}" if fault.circumstances else call
