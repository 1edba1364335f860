"""Documents to stdout, problems to stderr. Imports nothing heavy."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator

import click

from dtprobe.core.problems import Problem
from dtprobe.core.text import printable
from dtprobe.documents.base import Document

_SHOWN_OF_A_KIND = 10


def print_json(document: Document) -> None:
    """A value that is an iterator becomes an array, so that a fleet's is never held whole."""
    # Indenting is several times slower, so only people get it.
    if sys.stdout.isatty():
        click.echo(json.dumps(document, indent=2, allow_nan=False, default=list))
    else:
        sys.stdout.writelines(_pieces(document))
        click.echo()


def _pieces(document: Document) -> Iterator[str]:
    encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode
    for index, (key, value) in enumerate(document.items()):
        yield f"{', ' if index else '{'}{encode(key)}: "
        if isinstance(value, Iterator):
            yield "["
            yield from (", " * bool(at) + encode(item) for at, item in enumerate(value))
            yield "]"
        else:
            yield encode(value)
    yield "}"


def print_problems(problems: Iterable[Problem]) -> None:
    """A fleet can have one problem ten thousand times; the JSON document has them all."""
    by_code: dict[tuple[str, str], list[Problem]] = {}
    for problem in problems:
        by_code.setdefault((problem.severity, problem.code), []).append(problem)
    for (severity, code), alike in by_code.items():
        shown = alike[:_SHOWN_OF_A_KIND]
        for problem, following in zip(shown, [*shown[1:], None], strict=True):
            repeated = following and following.hint == problem.hint
            complain(severity, f"{problem.message} [{code}]", None if repeated else problem.hint)
        if more := len(alike) - len(shown):
            complain(severity, f"and {more:,} more like it, all in --json [{code}]")


def complain(severity: str, message: str, hint: str | None = None) -> None:
    lines = [f"{severity}: {printable(message)}", *([f"  {printable(hint)}"] if hint else [])]
    if sys.stderr.isatty():
        import shutil
        import textwrap

        wrapper = textwrap.TextWrapper(
            shutil.get_terminal_size().columns,
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        lines = [wrapper.fill(line) for line in lines]
    click.echo("\n".join(lines), err=True)
