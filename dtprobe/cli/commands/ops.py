from typing import Any

import click

from dtprobe.cli import options, running
from dtprobe.core.problems import Exit


def _operations() -> list[str]:
    from dtprobe.worker.ops.table import ROWS

    return list(ROWS)


@click.command(
    "ops",
    epilog=options.examples(
        "ops --python .venv/bin/python",
        "ops --check grid_sample -f bf16 --repro repro",
        "ops -d gpu --compile --large",
    ),
)
@options.device_option
@running.python_option
@options.format_option(
    lambda: ("bf16", "f16", "f32", "e4m3fn", "e5m2", "int8"),
    help="Check only this format. Repeatable. Default: bf16, f16 and f32, and fp8 and int8 for "
    "matmuls.",
)
@click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="NAME",
    shell_complete=options.completing(_operations),
    help="Check only this operation, by torch's name: linear, conv2d, sum. Repeatable.",
)
@click.option(
    "--skip",
    multiple=True,
    metavar="NAME",
    shell_complete=options.completing(_operations),
    help="Leave out this operation. Repeatable.",
)
@click.option("--compile", is_flag=True, help="Also check some under torch.compile. Takes minutes.")
@click.option(
    "--large", is_flag=True, help="Also go past 2^31 and 2^32 elements, where memory is free."
)
@click.option("--seed", type=int, metavar="N", help="Draw other inputs. Default: 0.")
@running.repro_option("Write a script for each wrong kernel, to paste into a bug report.")
@running.strict_option
@running.timeout_option("900, or 3600 with --compile or --large")
@running.report_options
def command(**asked: Any) -> Exit:
    """Find the PyTorch operations that give wrong results here."""
    from dtprobe.api.ops import check_operations
    from dtprobe.render.ops import TEXT

    return running.run(check_operations, TEXT, asked)
