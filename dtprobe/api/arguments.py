"""Check the keywords of the Python functions. Messages use the command line's option names."""

import contextlib
import math
import os
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from dtprobe.core import durations
from dtprobe.core.problems import InputError
from dtprobe.core.text import quoted_path
from dtprobe.system.hints import VENV_PYTHON

# One word, several, or several joined by commas.
Words = str | Sequence[str] | None
Path = str | os.PathLike[str]
Paths = Path | Sequence[Path] | None
# Seconds, or text such as "10m".
Duration = str | float | timedelta


def words(given: Words, option: str) -> list[str]:
    values = _each(given)
    split = [word.strip() for value in values for word in str(value).split(",") if word.strip()]
    if values and not split:
        # Most likely an unset shell variable; the default would answer another question.
        raise InputError(f"{option} was given an empty value")
    return split


def paths(given: Paths, option: str) -> list[str]:
    values = _each(given)
    if given is not None and not values:
        # Most likely a pattern that matched nothing. The default would answer for this machine.
        raise InputError(f"{option} was given no path", "Check the pattern that made the list.")
    return [path(each, option) for each in values]


def path(given: Path, option: str) -> str:
    if not isinstance(given, str | os.PathLike) or "\0" in os.fsdecode(given):
        raise InputError(f"{option} takes a path, not {given!r}")
    return os.fsdecode(given)


def choice(given: str, allowed: Iterable[str], option: str) -> str:
    if (word := str(given).lower()) not in allowed:
        raise InputError(f"{option} cannot be {given!r}", f"Use one of: {', '.join(allowed)}.")
    return word


def duration(given: Duration | None, option: str) -> float | None:
    """Return the seconds of a span of time."""
    if given is None:
        return None
    span: object = given
    if isinstance(given, timedelta):
        span = given.total_seconds()
    elif isinstance(given, str):
        span = durations.parse(given)
    if isinstance(span, int | float) and 0 < span < math.inf:
        return span
    raise InputError(f"{option} cannot be {given!r}", "Give a span of time: 90s, 30m, 12h or 7d.")


def share(given: float | str | None, option: str) -> float | None:
    """Return a fraction, which may also be written as a percentage."""
    if given is None:
        return None
    text = str(given).strip()
    with contextlib.suppress(ValueError):
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 < fraction <= 1:
            return fraction
    hint = "Give a share above 0 and at most 1, such as 0.8 or 80%."
    raise InputError(f"{option} cannot be {given!r}", hint)


def whole_number(given: int | None, option: str) -> int | None:
    if given is None or (type(given) is int and 0 <= given < 2**63):
        return given
    raise InputError(f"{option} must be a whole number from 0 to 2^63 - 1, not {given!r}")


def interpreter(given: Path | None) -> str | None:
    if given is None:
        return None
    import shutil

    # Links are not resolved, because a virtual environment's interpreter is a link.
    if program := shutil.which(name := path(given, "--python")):
        return os.path.abspath(program)
    hint = f"Name the interpreter itself: {VENV_PYTHON}."
    raise InputError(f"--python {quoted_path(name)} is not a program", hint)


def _each(given: Any) -> list[Any]:
    if given is None:
        return []
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return list(given) if several else [given]
