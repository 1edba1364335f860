from __future__ import annotations

from typing import Any

import click

from dtprobe.checks.conversions import names
from dtprobe.cli import options, running
from dtprobe.core.problems import Exit


@click.command(
    "verify",
    epilog=options.examples(
        "verify",
        "verify -d gpu -f all --junit report.xml",
        "verify --via torch --python .venv/bin/python",
    ),
)
@options.device_option
@click.option(
    "-f",
    "--format",
    "formats",
    multiple=True,
    metavar="FORMAT",
    shell_complete=options.completing(lambda: (*names.BY_FORMAT, "all")),
    help="Check this format, or 'all'. Repeatable. Default: bf16, and each format that the "
    "device has an instruction for.",
)
@click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="NAME",
    shell_complete=options.completing(lambda: names.CHECKS),
    help="Run this check, such as f32-to-bf16. Repeatable.",
)
@click.option("--exhaustive", is_flag=True, help="Sweep all 2^32 inputs of every 32-bit source.")
@running.strict_option
@click.option(
    "--via",
    type=click.Choice(["native", "torch", "jax", "ml_dtypes"], case_sensitive=False),
    default="native",
    help="Check a library's casts, not the device's own instructions.",
)
@running.python_option
@running.timeout_option("300, or 3600 with --exhaustive")
@options.expect_gpus_option
@running.junit_option
@running.markdown_option
@options.json_option
@options.debug_option
def command(**asked: Any) -> Exit:
    """Prove on each device that conversions are right, bit for bit."""
    from dtprobe.api.checks import run_checks

    return running.run(run_checks, asked)
