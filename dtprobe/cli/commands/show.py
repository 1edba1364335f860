from typing import Any

import click

from dtprobe.api import sources
from dtprobe.cli import options, output
from dtprobe.core.problems import Exit, exit_code


@click.command("show", epilog=options.examples("show", "show cuda:0", "show cpu --json"))
@click.argument("names", metavar="[DEVICE]", nargs=-1, shell_complete=options.complete_device)
@options.device_option
@options.arch_option
@options.from_option
@options.json_option
@options.debug_option
def command(names: tuple[str, ...], device: tuple[str, ...], as_json: bool, **where: Any) -> Exit:
    """Show everything known about a device, with the evidence.

    Without DEVICE, shows them all.
    """
    from dtprobe.api.devices import description

    chosen = sources.choose(
        sources.DeviceSelection.of(names + device, **where), "listed", detailed=True
    )
    if as_json:
        output.print_json(description(chosen))
    else:
        from dtprobe.render.hosts import show_hosts

        show_hosts(chosen.machines, detailed=True, saved=bool(where["from_"]))
    output.print_problems(chosen.problems)
    return exit_code(chosen.problems)
