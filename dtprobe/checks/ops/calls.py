"""Write the call of a case as text, for a person or for a script."""

from __future__ import annotations

import math
from collections.abc import Callable

from dtprobe.worker.ops.cases import Case, Dtype, Input, Row
from dtprobe.worker.ops.edges import LAYOUT_NOTES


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


def condition_of(case: Case) -> str | None:
    """Return text such as "a large mean and the channels-last layout"."""
    return " and ".join(conditions_of(case)) or None


def signature(row: Row, case: Case, format: str) -> str:
    """Return text such as "sum(bf16[2, 32769], dim=1)"."""
    arguments = argument_list(
        case,
        lambda _, each: f"{each.dtype or format}{list(case.shape_of(each))}",
        lambda each: each.name or format,
    )
    return f"{(case.function or row.name).rpartition('.')[2]}({arguments})"
