"""The records of the operations, in a file for each family. Each file has a tuple, `RECORDS`."""

from __future__ import annotations

from functools import lru_cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from ..record import DEFAULT, Record

RECORDS: dict[str, Record] = {
    name: record
    for family in iter_modules(__path__)
    for named in import_module(f".{family.name}", __name__).RECORDS
    for name, record in named.items()
}
_backward_of = lru_cache(maxsize=None)(Record.backward)


def operation_name(function: Any) -> str:
    """Return `add` for `torch.add`, `Tensor.add_`, `aten.add_.Tensor` and `aten._foreach_add`."""
    name = str(getattr(function, "__name__", function)).partition(".")[0].strip("_")
    return name[len("foreach_") :] if name.startswith("foreach_") else name


def record_of(function: Any) -> Record:
    """`function` is an aten operation, a public function of torch, or the name of either."""
    name = operation_name(function)
    if name not in RECORDS and name.endswith("_backward"):
        return _backward_of(record_of(name[: -len("_backward")]))
    return RECORDS.get(name, DEFAULT)


def is_foreach(operator: Any) -> bool:
    return bool(operator._schema.name.startswith("aten::_foreach"))


def is_elementwise(operator: Any, record: Record) -> bool:
    if record.elementwise is not None:
        return record.elementwise
    return any(tag.name == "pointwise" for tag in operator.tags) or is_foreach(operator)
