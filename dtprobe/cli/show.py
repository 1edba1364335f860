from __future__ import annotations

import click

from dtprobe.cli import options, output, sources
from dtprobe.core.problems import Exit, exit_code


@click.command("show", epilog=options.examples("show", "show cuda:0", "show cpu --json"))
@click.argument(
    "names", metavar="[DEVICE]", nargs=-1, callback=options.comma_separated,
    shell_complete=options.complete_device,
)  # fmt: skip
@options.device_option
@sources.from_option
@options.json_option
@options.debug_option
def command(names: list[str], wanted: list[str], paths: tuple[str, ...], as_json: bool) -> Exit:
    """Show everything known about a device, with the evidence.

    Without DEVICE, shows them all.
    """
    from dtprobe.documents.base import document
    from dtprobe.documents.description import describe

    hosts, problems, _ = sources.choose(paths, [*names, *wanted], "listed", detailed=True)
    by_host = ([describe(device, host) for device in host.devices] for host in hosts)
    if as_json:
        records = (record for some in by_host for record in some)
        output.print_json(document("description", problems, devices=records))
    else:
        from dtprobe.render.description import show_devices

        show_devices(by_host, with_host=bool(paths))
    output.print_problems(problems)
    return exit_code(problems)
