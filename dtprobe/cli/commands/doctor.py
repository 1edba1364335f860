from typing import Any

import click

from dtprobe.cli import options, running
from dtprobe.core.problems import Exit


@click.command(
    "doctor",
    epilog=options.examples(
        "doctor",
        "doctor --model ./checkpoint --python .venv/bin/python",
        "doctor --markdown bug-report.md",
    ),
)
@options.device_option
@running.python_option
@click.option(
    "--model",
    type=click.Path(),
    metavar="MODEL",
    help="Also choose this model's dtype, and run it to see whether it survives that.",
)
@click.option(
    "--strict", is_flag=True, help="Exit 1 for torch's known bugs and documented deviations too."
)
@running.timeout_option("that of each command that doctor runs")
@running.report_options
def command(**values: Any) -> Exit:
    """Say whether the hardware, the library or the dtype is at fault.

    Runs `verify`, then `verify --via torch` and `ops`, and with --model also `policy` and
    `trial`. Without torch it checks only the hardware.
    """
    from dtprobe.api.doctor import diagnose
    from dtprobe.render.doctor import TEXT

    return running.run(diagnose, TEXT, values)
