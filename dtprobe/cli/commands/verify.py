"""`dtprobe verify`."""

from typing import Any

import click

from dtprobe.checks.verify import selection
from dtprobe.cli import options, running
from dtprobe.core import durations
from dtprobe.core.problems import Exit


@click.command(
    "verify",
    epilog=options.examples(
        "verify",
        "verify -d gpu -f all --junit report.xml",
        "verify --memory all --duration 10m --min-rate 0.8",
        "verify --baseline good.json",
        "verify --from reports/ --max-age 24h",
        "verify --via torch --python .venv/bin/python",
    ),
)
@options.device_option
@options.format_option(
    lambda: selection.FORMATS,
    help="Run every check with this format, or 'all'. Repeatable. Default: bf16's "
    "conversions, each check that the device has an instruction for, and a GPU's copies and "
    "shared memory.",
)
@click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="NAME",
    shell_complete=options.completing(lambda: selection.CHECKS),
    help="Run this check, such as f32-to-bf16, matrix-bf16 or copy-peer. Repeatable.",
)
@click.option("--exhaustive", is_flag=True, help="Sweep all 2^32 inputs of every 32-bit source.")
@click.option(
    "--memory",
    metavar="SIZE",
    shell_complete=options.completing(lambda: ("all",)),
    help="Also test this much of each device's memory, such as 8G, or 'all' that is free.",
)
@click.option(
    "--duration",
    metavar="DURATION",
    help="Burn in: keep every core and SM doing checked arithmetic for this long, as 90 or 10m.",
)
@running.min_rate_option
@click.option("--seed", type=int, metavar="N", help="The seed of the operands and patterns.")
@running.strict_option
@click.option(
    "--via",
    type=click.Choice(["native", "torch", "jax", "mlx", "ml_dtypes"], case_sensitive=False),
    default="native",
    help="Check a library's casts, not the device's own instructions.",
)
@running.python_option
@running.timeout_option(
    "300, or 3600 with --exhaustive; more with --memory, and --duration comes on top"
)
@options.expect_gpus_option
@running.report_options
def command(**asked: Any) -> Exit:
    """Prove each device's conversions, arithmetic, copies and memory."""
    from dtprobe.api.verify import run_checks
    from dtprobe.render.verify import TEXT

    seconds = durations.parse(asked["duration"] or "")
    return running.run(run_checks, TEXT, asked, seconds=seconds)
