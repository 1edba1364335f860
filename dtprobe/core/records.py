"""Frozen records that are quick to define and to copy."""

from typing import Any, TypeVar

AnyRecord = TypeVar("AnyRecord")


class Record:
    """Equality, hash and repr for `@dataclass(frozen=True, eq=False, repr=False)`.

    dataclasses would compile these anew for each class, which for the records that every
    command loads is a fifth of dtprobe's start.
    """

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(frozenset(vars(self).items()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


def amended(record: AnyRecord, **fields: Any) -> AnyRecord:
    """`dataclasses.replace`, in a fifth of the time: a frozen `__init__` sets fields one by one."""
    copy = object.__new__(type(record))
    vars(copy).update(vars(record), **fields)
    return copy
