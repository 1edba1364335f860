"""Small pieces of wording, and the function that makes outside text safe to print."""

from collections.abc import Sequence

from dtprobe.core.secrets import redact


def printable(text: str) -> str:
    """Hide secrets, and spell out control characters so that a name cannot steer a terminal."""
    text = redact(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted_path(path: str) -> str:
    """Quote a path as `repr` does, but leave Windows' backslashes single, as they were typed."""
    return repr(path).replace("\\\\", "\\")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def describe_value(value: object) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)


def listing(names: Sequence[str], limit: int = 8, *, last: str = "and") -> str:
    """Join names as 'a, b and c'. Past the limit, end with 'and 40 more'."""
    shown = list(names[:limit])
    if len(names) > limit:
        shown.append(f"{len(names) - limit:,} more")
    return f" {last} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Return 'rank 3' or 'ranks 0-2, 5', and nothing for no numbers."""
    distinct = sorted(set(numbers))
    spans = ranges([f"#{each}" for each in distinct]).replace("#", "")
    return spans and f"{noun}{'s' if distinct[1:] else ''} {spans}"


def size(count: int) -> str:
    for unit, shift in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> shift:
            # In whole numbers, since a count from a file may be too large for a float.
            whole, tenths = divmod((count * 20 >> shift) + 1 >> 1, 10)
            return f"{whole}.{tenths}".removesuffix(".0") + f" {unit}"
    return f"{count} B"


def ranges(names: Sequence[str]) -> str:
    """Join device ids with commas, and shorten consecutive ones, as in 'cuda:0-7'."""
    spans: list[list[str]] = []
    for name in dict.fromkeys(names):
        stem = name.rstrip("0123456789")
        number = name[len(stem) :][:9] if stem.endswith((":", "#")) else ""
        if spans and number and spans[-1][-1] == f"{stem}{int(number) - 1}":
            spans[-1].append(name)
        else:
            spans.append([name])
    return ", ".join(
        first + (f"-{rest[-1][len(first.rstrip('0123456789')) :]}" if rest else "")
        for first, *rest in spans
    )
