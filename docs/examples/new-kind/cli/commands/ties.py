"""A command is found by its file's name. Each option becomes a keyword of the function.

Heavy imports stay inside the callback, so that `--help` is quick.
"""

from typing import Any

import click

from dtprobe.cli import options, running
from dtprobe.core.problems import Exit


@click.command("ties", epilog=options.examples("ties"))
@options.device_option
@running.strict_option
@running.timeout_option("60")
@running.report_options
def command(**values: Any) -> Exit:
    """Check that ties round to even."""
    from dtprobe.api.ties import check_ties
    from dtprobe.render.ties import TEXT

    return running.run(check_ties, TEXT, values)
