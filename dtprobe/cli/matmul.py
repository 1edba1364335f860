from __future__ import annotations

import click

from dtprobe.cli import options, output, running
from dtprobe.core.problems import Exit, warning
from dtprobe.core.verdicts import beyond_results


@click.command(
    "matmul", epilog=options.examples("matmul", "matmul --via torch --python .venv/bin/python")
)
@options.device_option
@click.option(
    "--via",
    type=click.Choice(["torch", "jax", "numpy"], case_sensitive=False),
    default="numpy",
    help="The framework to measure. Default: numpy, which has only f32 on the CPU.",
)
@running.python_option
@running.timeout_option("120")
@options.json_option
@options.debug_option
def command(
    wanted: list[str], via: str, python: str | None, timeout: float | None, as_json: bool
) -> Exit:
    """Measure how precise and how fast matrix products really are."""
    from dtprobe.checks.products import results, run

    _, chosen = running.devices(wanted, via)
    with running.progress() as progress:
        measurements = run.run(chosen, via, python, timeout or 120, progress)
    if via == "numpy":
        message = "numpy can measure only f32, on the CPU"
        hint = "For f16, bf16, fp8 and GPUs, add --via torch or --via jax, with --python PATH."
        measurements.problems.append(warning("no-framework", message, hint))
    if as_json:
        output.print_json(results.to_document(measurements))
        output.print_problems(measurements.problems)
    else:
        from dtprobe.render.matmul import show_measurements

        output.print_problems(beyond_results(measurements.problems))
        show_measurements(measurements)
    return measurements.exit
