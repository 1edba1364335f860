"""Split the output of a parallel shell, such as pdsh or `srun --label`, by host."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

# Open MPI tags each piece of output as it arrives, so a tag may stand in the middle of a line.
_TAG = re.compile(r"(\[[\w.@-]{1,200},\d+\](?:\[[^\]\s]{1,300}\])?<std\w{3,4}>:)")
_LABEL = re.compile(
    r" {0,9}(?:P\d+ +)?\w[\w.@:,\[\]-]{0,300}:(?: |\r?$)"  # srun --label, pdsh and clush
    r"|\[[\w./-]{1,300}\] "  # mpiexec -prepend-rank and kubectl logs --prefix
)
# What `clush -b` and dshbak put above a host's output.
_HEADING = re.compile(r"-{15,16}\r?\n[\w.,@:()\[\] -]+\r?\n-{15,16}\r?$", re.MULTILINE)
# srun ends a line after 1,024 bytes, even inside a string. No tool breaks one this short.
_NEVER_BROKEN = 256


class Stream(NamedTuple):
    """One host's output."""

    pieces: list[str]
    # Where each piece starts in the file.
    starts: list[int]

    def in_file(self, at: int) -> int:
        """Convert an offset in the joined pieces to an offset in the file."""
        for piece, start in zip(self.pieces[:-1], self.starts, strict=False):
            if at < len(piece):
                return start + at
            at -= len(piece)
        return self.starts[-1] + min(at, len(self.pieces[-1].rstrip()))


def split(text: str) -> list[Stream]:
    """Only labels and empty lines are dropped. All lines without a label form one stream."""
    streams: defaultdict[str, Stream] = defaultdict(lambda: Stream([], []))
    tagged = "<stdout>:" in text and _TAG.search(text)
    for label, start, piece in _tagged(text) if tagged else _labelled(text):
        streams[label].pieces.append(piece)
        streams[label].starts.append(start)
    for label, stream in streams.items():
        if label:
            (_drop_spaces if tagged else _join_broken_lines)(stream)
    return list(streams.values())


def _tagged(text: str) -> Iterator[tuple[str, int, str]]:
    parts, at = _TAG.split(text), 0
    for tag, piece in zip(["", *parts[1::2]], parts[::2], strict=True):
        yield tag, at + len(tag), piece
        at += len(tag) + len(piece)


def _drop_spaces(stream: Stream) -> None:
    """Open MPI 5 puts a space after each tag. In earlier versions a space is part of the output."""
    if all(piece.startswith(" ") for piece in stream.pieces):
        stream.pieces[:] = (piece[1:] for piece in stream.pieces)
        stream.starts[:] = (start + 1 for start in stream.starts)


def _labelled(text: str) -> Iterator[tuple[str, int, str]]:
    heading_end = 0
    for match in re.finditer(r"[^\r\n][^\n]*", text):
        at, line = match.start(), match[0]
        if at >= heading_end and (heading := _HEADING.match(text, at)):
            heading_end = heading.end()
        if at >= heading_end:
            label = prefix[0] if (prefix := _LABEL.match(line)) else ""
            yield label.strip(), at + len(label), line[len(label) :] + "\n"


def _join_broken_lines(stream: Stream) -> None:
    """Join the lines that the tool broke. A short line stays apart, as it may be a stray one."""
    broken = min(_NEVER_BROKEN, max(map(len, stream.pieces)))
    stream.pieces[:] = (p.rstrip("\r\n") if len(p) >= broken else p for p in stream.pieces)
