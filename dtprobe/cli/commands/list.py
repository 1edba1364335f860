from typing import Any

import click

from dtprobe.api import devices, sources
from dtprobe.cli import options, output
from dtprobe.core.problems import Exit, exit_code


@click.command("list", epilog=options.examples("list", "list --json", "list --from snapshots/"))
@options.device_option
@options.arch_option
@options.from_option
@options.expect_gpus_option
@options.json_option
@options.debug_option
def command(as_json: bool, **where: Any) -> Exit:
    """List the devices, and what each does with each format."""
    chosen = sources.choose(sources.DeviceSelection.of(**where), "listed")
    if as_json:
        output.print_json(devices.document(chosen))
    else:
        from dtprobe.render.hosts import show_hosts

        show_hosts(chosen.machines, detailed=False, saved=bool(where["from_"]))
    output.print_problems(chosen.problems)
    return exit_code(chosen.problems)
