"""Documents to stdout, problems to stderr. Imports nothing heavy."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable

import click

from dtprobe.documents import Document
from dtprobe.errors import Problem
from dtprobe.text import printable


def print_json(document: Document) -> None:
    # Indenting is several times slower, so only people get it.
    click.echo(json.dumps(document, indent=2 if sys.stdout.isatty() else None, allow_nan=False))


def print_problems(problems: Iterable[Problem]) -> None:
    for problem in problems:
        complain(problem.severity, f"{problem.message} [{problem.code}]", problem.hint)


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
