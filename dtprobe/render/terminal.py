"""The console and the table style that every command shares."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from dtprobe.text import printable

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


def text(content: Cell, style: str = "") -> Text:
    """Text that is shown as it is: no markup, no control characters. None is '-'."""
    if isinstance(content, Text):
        return content
    # As a span, so that the style does not spread to text that is added on.
    return Text.assemble(("-" if content is None else printable(content), style))


def word(content: str) -> Text:
    """A level or a status, in its colour."""
    return text(content, _STYLES.get(content, ""))


class Screen:
    """Standard output. Everything wraps; nothing is cut off."""

    def __init__(self) -> None:
        self.console = Console(markup=False, highlight=False, emoji=False)

    def line(self, content: Cell = "", style: str = "", indent: int = 0, hang: int = 0) -> None:
        """A paragraph, whose later lines may hang further in."""
        width = max(self.console.width - indent - hang, 8)
        for index, row in enumerate(text(content, style).wrap(self.console, width)):
            row.rstrip()
            margin = " " * (indent + (hang if index else 0)) if row else ""
            self.console.print(Text(margin) + row, soft_wrap=True)

    def command(self, content: str, style: str = "", indent: int = 0) -> None:
        """A line to copy or to search for, which must not be broken."""
        self.console.print(text(" " * indent + content, style), soft_wrap=True)

    def table(
        self,
        headers: Sequence[str],
        rows: Iterable[Sequence[Cell]],
        *,
        right: Sequence[str] = (),
        indent: int = 0,
    ) -> None:
        """Columns under their headers; give empty headers for a table without any."""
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
        widths = [
            max(text(cell).cell_len for cell in column)
            for column in zip(headers, *cells, strict=True)
        ]
        while sum(widths) > room:
            spare = [i for i, width in enumerate(widths) if width > longest[i]]
            widths[max(spare, key=widths.__getitem__)] -= 1
        table = Table(box=None, show_header=any(headers), padding=(0, _GAP, 0, 0), pad_edge=False)
        for header, width in zip(headers, widths, strict=True):
            table.add_column(
                text(header),
                width=width,
                overflow="fold",
                justify="right" if header in right else "left",
            )
        for row in cells:
            table.add_row(*row)
        for segments in self.console.render_lines(Padding.indent(table, indent), pad=False):
            line = Text.assemble(*((s.text, s.style or "") for s in segments))
            line.rstrip()
            self.console.print(line, soft_wrap=True)
