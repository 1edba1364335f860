"""Wording helpers, and the one place that makes outside text harmless."""

from __future__ import annotations

from collections.abc import Sequence


def printable(text: str) -> str:
    """Spell out control and direction characters, so a name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listing(names: Sequence[str], limit: int = 8, *, last: str = "and") -> str:
    """'a, b and c', cut to 'a, b and 40 more' past the limit."""
    shown = list(names[:limit])
    if len(names) > limit:
        shown.append(f"{len(names) - limit:,} more")
    return f" {last} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def size(count: int) -> str:
    for unit, shift in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> shift:
            # In whole numbers, since a count from a file may be too large for a float.
            whole, tenths = divmod((count * 20 >> shift) + 1 >> 1, 10)
            return f"{whole}.{tenths}".removesuffix(".0") + f" {unit}"
    return f"{count} B"
