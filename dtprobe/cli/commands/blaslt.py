from typing import Any

import click

from dtprobe.api.blaslt import choose_blaslt
from dtprobe.catalog.blaslt import DATA_TYPES
from dtprobe.cli import options, output
from dtprobe.core.problems import Exit
from dtprobe.policy.blaslt import ACTIVATIONS


@click.command(
    "blaslt",
    epilog=options.examples(
        "blaslt --arch gfx942 --dtype fp8 --activation swish --bias",
        "blaslt --arch gfx950 --activation relu --lower-clip 0 --upper-clip 6",
    ),
)
@options.device_option
@options.arch_option
@click.option(
    "--dtype",
    metavar="FORMAT",
    shell_complete=options.completing(lambda: (*DATA_TYPES, "fp8")),
    help="f32, f16, bf16, int8, i32 or fp8. Default: the policy's activation type.",
)
@click.option(
    "--activation",
    default="none",
    metavar="NAME",
    shell_complete=options.completing(lambda: ACTIVATIONS),
    help="relu, gelu-tanh or swish.",
)
@click.option("--bias", is_flag=True, help="Add a bias before the activation.")
@click.option("--lower-clip", type=float, help="With relu, the least output.")
@click.option("--upper-clip", type=float, help="With relu, the greatest output.")
@click.option("--slope", type=float, help="A leaky ReLU's slope, which no epilogue has.")
@click.option("--beta", type=float, help="Swish's beta; the epilogue has only 1.")
@options.json_option
@options.debug_option
def command(as_json: bool, **values: Any) -> Exit:
    """Name the hipBLASLt or cuBLASLt types and epilogue to use."""
    names = choose_blaslt(**values)
    if as_json:
        output.print_json(names)
    elif names.library:
        from dtprobe.render.blaslt import show_names

        show_names(names)
    output.print_problems(names.problems)
    return names.exit_code
