"""Types with limits, for the annotations of records that are read from files.

msgspec enforces the limits, and is slow to import. So write `bounds.Count` in an annotation,
which is looked up only when a file is read.
"""

from typing import TYPE_CHECKING, Annotated, Any

if TYPE_CHECKING:
    Count = int
    # A code in hex, as it is stored.
    Bits = str
else:

    def __getattr__(name: str) -> Any:
        if name not in ("Count", "Bits"):
            raise AttributeError(name)
        from msgspec import Meta

        if name == "Count":
            return Annotated[int, Meta(ge=0)]
        return Annotated[str, Meta(pattern="^0x[0-9A-F]+$")]
