from __future__ import annotations

from dataclasses import replace

import click

from dtprobe.cli import options, output, sources
from dtprobe.errors import Exit, exit_code


@click.command("list", epilog=options.examples("list", "list -d gpu --json"))
@options.device_option
@options.json_option
@options.debug_option
def command(wanted: list[str], as_json: bool) -> Exit:
    """List the devices, and what each does with each format."""
    from dtprobe import selection, snapshots

    (whole,) = sources.load((), wanted)
    devices, problems = selection.select(whole, wanted, "listed")
    snapshot = replace(whole, devices=devices, problems=problems)
    if as_json:
        output.print_json(snapshots.to_document(snapshot))
    else:
        from dtprobe.render.devices import show_list

        show_list(snapshot)
    output.print_problems(problems)
    return exit_code(problems)
