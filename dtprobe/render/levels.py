"""What devices do with each format, as a table."""

from collections.abc import Sequence

from dtprobe.catalog import levels
from dtprobe.core import formats
from dtprobe.core.devices import Device, Level
from dtprobe.core.grouping import grouped
from dtprobe.core.text import listing, ranges
from dtprobe.render.terminal import Screen, word

_LEGEND = {
    Level.MATRIX: "native, on a matrix unit",
    Level.DOT: "native, as a dot product",
    Level.VECTOR: "native, as plain arithmetic",
    Level.CONVERT: "conversion only",
}
_COLUMNS_PER_TABLE = 6


def show_levels(screen: Screen, named: Sequence[tuple[str, Device]]) -> None:
    """Devices with the same levels share a column, whose heading names them all."""
    alike = grouped(((d.kind, d.arch, levels_only(d)), (name, d)) for name, d in named)
    columns = [(ranges([n for n, _ in group]), levels(group[0][1])) for group in alike.values()]
    lacking = [n for n in formats.NAMES if all(own[n].level is Level.NONE for _, own in columns)]
    present = [name for name in formats.NAMES if name not in lacking]
    for start in range(0, len(columns) if present else 0, _COLUMNS_PER_TABLE):
        some = columns[start : start + _COLUMNS_PER_TABLE]
        # There is room for the evidence only beside a single column.
        evidence = some if len(columns) == 1 else []
        screen.line()
        screen.table(
            ("Format", *(heading for heading, _ in some), *("Evidence" for _ in evidence)),
            (
                (
                    plain_name(name),
                    *(word(supports[name].level.value) for _, supports in some),
                    *(supports[name].note for _, supports in evidence),
                )
                for name in present
            ),
        )
    screen.line()
    if lacking:
        screen.line(f"No device has {plain_names(lacking)}.")
    seen = {support.level for _, supports in columns for support in supports.values()}
    if legend := [f"{level}: {meaning}" for level, meaning in _LEGEND.items() if level in seen]:
        screen.line(f"{'; '.join(legend)}.", "dim")


def levels_only(device: Device) -> tuple[Level, ...]:
    """Return the device's levels without their evidence, to compare devices by."""
    return tuple(support.level for support in levels(device).values())


def plain_name(name: str) -> str:
    """Return 'e4m3fn (fp8)' for e4m3fn."""
    return f"{name} ({family})" if (family := _family(name)) else name


def plain_names(names: Sequence[str]) -> str:
    """Return a list such as 'tf32, e5m2 (fp8) or fp6', where fp6 stands for all its formats."""
    words = []
    for name in names:
        family = _family(name)
        whole = family and all(n in names for n in formats.NAMES if _family(n) == family)
        words.append(family if family and whole else plain_name(name))
    return listing(list(dict.fromkeys(words)), len(words), last="or")


def _family(name: str) -> str | None:
    of = formats.BY_NAME[name]
    return f"fp{of.bits}" if isinstance(of, formats.Float) and of.bits <= 8 else None
