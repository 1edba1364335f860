"""Print JSON documents to stdout, and problems to stderr. This imports nothing heavy."""

import os
import sys
from collections.abc import Iterable

import click

from dtprobe.core.grouping import grouped
from dtprobe.core.problems import Problem
from dtprobe.core.text import printable
from dtprobe.documents.base import Document

_SHOWN_OF_A_KIND = 10


def print_json(document: Document) -> None:
    # Indenting is several times slower, so only people get it.
    click.echo(document.to_json(2 if sys.stdout.isatty() else None))


def print_problems(problems: Iterable[Problem]) -> None:
    """Print the first few problems of each code. A fleet can have one ten thousand times."""
    by_code = grouped(((problem.severity, problem.code), problem) for problem in problems)
    for (severity, code), alike in by_code.items():
        shown = alike[:_SHOWN_OF_A_KIND]
        for problem, following in zip(shown, [*shown[1:], None], strict=True):
            repeated = following and following.hint == problem.hint
            complain(severity, f"{problem.message} [{code}]", None if repeated else problem.hint)
        if more := len(alike) - len(shown):
            complain(severity, f"and {more:,} more like it, all in --json [{code}]")


def complain(severity: str, message: str, hint: str | None = None) -> None:
    lines = [f"{severity}: {printable(message)}", *([f"  {printable(hint)}"] if hint else [])]
    # Off a terminal an error stays on one line, for logs and for grep.
    if sys.stderr.isatty() or (severity == "warning" and "COLUMNS" in os.environ):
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
