"""The console and the table style that every command shares.

rich is imported on first use, so that a run which prints no table, or only JSON, never loads it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from dtprobe.core.text import plural, printable

if TYPE_CHECKING:
    from rich.text import Text

    Cell = str | Text | None

_STYLES = {
    "matrix": "bold green",
    "dot": "green",
    "vector": "green",
    "convert": "yellow",
    "none": "dim",
    "unknown": "magenta",
    "pass": "green",
    "deviates": "yellow",
    "fail": "bold red",
    "skip": "dim",
    "error": "bold red",
}
_GAP = 2
# Stands for a space in code while text is wrapped. `printable` lets no such character through.
_CODE_SPACE = "\ue000"
# Longer code may be broken at its spaces, or it would leave lines half empty.
_LONGEST_WHOLE_CODE = 32


def text(content: Cell, style: str = "") -> Text:
    """Text that is shown as it is: no markup, no control characters. None is '-'."""
    from rich.text import Text

    if isinstance(content, Text):
        return content
    shown = Text("-" if content is None else printable(content))
    # As a span, so that the style does not spread to text that is added on.
    shown.stylize(style)
    return shown


def word(content: str, *, like: str | None = None) -> Text:
    """Return a level or a status in its colour, or other text in the colour of `like`."""
    return text(content, _STYLES.get(like or content, ""))


def _with_code_whole(content: Text) -> Text:
    """Keep short `code` from being wrapped, so that it can be copied."""

    def joined(code: re.Match[str]) -> str:
        is_short = len(code[0]) <= _LONGEST_WHOLE_CODE
        return code[0].replace(" ", _CODE_SPACE) if is_short else code[0]

    whole = content.copy()
    whole.plain = re.sub("`[^`]*`", joined, content.plain)
    return whole


class Screen:
    """Standard output, or standard error. Everything wraps; nothing is cut off."""

    def __init__(self, *, stderr: bool = False) -> None:
        from rich.console import Console

        self.console = Console(
            stderr=stderr, markup=False, highlight=False, emoji=False, force_jupyter=False
        )

    def line(self, content: Cell = "", style: str = "", indent: int = 0, hang: int = 0) -> None:
        """A paragraph, whose later lines may hang further in."""
        width = max(self.console.width - indent - hang, 8)
        for index, row in enumerate(self._fold(text(content, style), width)):
            margin = " " * (indent + (hang if index else 0)) if row else ""
            self._print(text(margin) + row)

    def command(self, content: str, style: str = "", indent: int = 0) -> None:
        """A line to copy or to search for, which must not be broken."""
        self._print(text(" " * indent + content, style))

    def left_out(self, count: int, noun: str) -> None:
        """Say how many things a list has left out, if any."""
        if count > 0:
            self.line(f"And {plural(count, f'more {noun}')}, all in --json.", indent=2)

    def table(
        self,
        headers: Sequence[str],
        rows: Iterable[Sequence[Cell]],
        *,
        right: Sequence[str] = (),
        indent: int = 0,
        drop_empty_columns: bool = False,
    ) -> None:
        """Columns under their headers; give empty headers for a table without any."""
        from rich.table import Table
        from rich.text import Text

        if drop_empty_columns:
            rows = list(rows)
            kept = [at for at in range(len(headers)) if any(row[at] for row in rows)]
            headers, rows = [headers[at] for at in kept], ([row[at] for at in kept] for row in rows)
        cells = [[text(cell) for cell in row] for row in rows]
        # Where the words of a row cannot stand side by side, each row becomes a list.
        longest = [
            max(len(part) for cell in (header, *column) for part in [*str(cell).split(), ""])
            for header, *column in zip(headers, *cells, strict=True)
        ]
        room = self.console.width - indent - _GAP * (len(headers) - 1)
        if sum(longest) > room:
            for row in cells:
                for index, (header, cell) in enumerate(zip(headers, row, strict=True)):
                    if cell:
                        label = text(f"{header}: " if header else "")
                        self.line(label + cell, indent=indent + (_GAP if index else 0))
            return
        table = Table(box=None, show_header=any(headers), padding=(0, 1), pad_edge=False)
        for header, least in zip(headers, longest, strict=True):
            side: Literal["left", "right"] = "right" if header in right else "left"
            table.add_column(text(header), justify=side, min_width=least, overflow="fold")
        for row in cells:
            table.add_row(*map(_with_code_whole, row))
        options = self.console.options.update_width(self.console.width - indent)
        # rich pads each line to the table's width, which would be copied along with the text.
        for segments in self.console.render_lines(table, options, pad=False):
            line = Text.assemble(" " * indent, *((s.text, s.style or "") for s in segments))
            line.rstrip()
            self._print(line)

    def details(self, values: Mapping[str, str], *, script: str | None, indent: int) -> None:
        """Labelled values, and then a script's path, which is to be copied and so is not broken."""
        self.table(("", ""), values.items(), indent=indent)
        if script:
            width = max(map(len, ["Script", *values])) + _GAP
            self.command("Script".ljust(width) + script, indent=indent)

    def _print(self, row: Text) -> None:
        row.plain = row.plain.replace(_CODE_SPACE, " ")
        self.console.print(row, soft_wrap=True)

    def _fold(self, content: Text, width: int) -> list[Text]:
        if content.cell_len <= width:
            return [content]
        rows = list(_with_code_whole(content).wrap(self.console, width))
        for row in rows:
            row.rstrip()
        return rows
