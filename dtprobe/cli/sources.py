"""Where a command's snapshots come from: this machine, or saved files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

from dtprobe.devices import Snapshot

from_option = click.option(
    "--from",
    "paths",
    multiple=True,
    type=click.Path(allow_dash=True),
    help="Read saved `list --json` output: a file, a folder or '-'. Repeatable.",
)


def load(paths: Sequence[str], wanted: Sequence[str]) -> Iterator[Snapshot]:
    from dtprobe import probe

    yield probe.snapshot(wanted)
