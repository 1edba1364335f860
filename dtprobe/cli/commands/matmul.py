from typing import Any

import click

from dtprobe.cli import options, running
from dtprobe.core import formats
from dtprobe.core.problems import Exit


@click.command(
    "matmul",
    epilog=options.examples(
        "matmul", "matmul --via torch --python .venv/bin/python", "matmul --via torch -f f32,bf16"
    ),
)
@options.device_option
@options.format_option(
    lambda: (*formats.NAMES, "all"),
    help="Check only this format, or 'all', and do not cut it short if it is slow. Repeatable.",
)
@click.option(
    "--via",
    type=click.Choice(["native", "torch", "jax", "mlx", "numpy"], case_sensitive=False),
    help="Measure a library's matmul, not the device's own instructions. "
    "Default: native, or numpy with --python.",
)
@running.python_option
@running.min_rate_option
@running.strict_option
@running.timeout_option("120")
@running.report_options
def command(**asked: Any) -> Exit:
    """Measure how precise and how fast matrix multiplication is."""
    from dtprobe.api.matmul import measure_matmul
    from dtprobe.render.matmul import TEXT

    return running.run(measure_matmul, TEXT, asked)
