from __future__ import annotations

from dataclasses import replace

import click

from dtprobe.cli import options, output, sources
from dtprobe.core.problems import Exit, exit_code


@click.command("list", epilog=options.examples("list", "list --json", "list --from snapshots/"))
@options.device_option
@sources.from_option
@options.json_option
@options.debug_option
def command(wanted: list[str], paths: tuple[str, ...], as_json: bool) -> Exit:
    """List the devices, and what each does with each format."""
    from dtprobe.documents import snapshot as snapshots

    hosts, problems, unread = sources.choose(paths, wanted, "listed")
    if not as_json:
        from dtprobe.render.devices import show_list

        show_list(hosts, saved=bool(paths))
    elif len(hosts) == 1:
        only = replace(hosts[0], problems=(*hosts[0].problems, *unread))
        output.print_json(snapshots.to_document(only))
    else:
        output.print_json(snapshots.fleet_document(hosts, problems))
    output.print_problems(problems)
    return exit_code(problems)
