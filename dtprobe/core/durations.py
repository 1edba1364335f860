"""Spans of time as people write them: 90s, 30m, 1h30m or "1 week"."""

import re

_SPELLINGS = {
    1: "s sec second seconds",
    60: "m min minute minutes",
    3600: "h hr hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_SECONDS = {unit: seconds for seconds, units in _SPELLINGS.items() for unit in units.split()}
_PART = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+) ?([A-Za-z]*)")


def parse(text: str) -> float | None:
    """Return the seconds that the text stands for, or None if it is no span of time."""
    if _PART.sub("", text).strip():
        return None
    parts = [(float(count), unit.lower()) for count, unit in _PART.findall(text)]
    units = [unit for _, unit in parts]
    # A number alone is seconds, but the 30 of "1h30" is not.
    if units == [""] or all(unit in _SECONDS for unit in units):
        return sum(count * _SECONDS.get(unit, 1) for count, unit in parts)
    return None


def spell(seconds: float) -> str:
    """Write a span in the largest unit that divides it."""
    unit = next((unit for unit in "dhm" if seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:.10g}{unit}"
