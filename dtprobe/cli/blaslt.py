from __future__ import annotations

from typing import Any

import click

from dtprobe.catalog.blaslt import DATA_TYPES
from dtprobe.cli import options, output, requests, sources
from dtprobe.core.problems import Exit, InputError, Problem
from dtprobe.core.text import listing
from dtprobe.documents.base import document
from dtprobe.policy.blaslt import ACTIVATIONS, Names, Operation, cautions, epilogue_for, express
from dtprobe.policy.decide import decide
from dtprobe.policy.rules import Request


@click.command(
    "blaslt",
    epilog=options.examples(
        "blaslt --arch gfx942 --dtype fp8 --activation swish --bias",
        "blaslt --arch gfx950 --activation relu --lower-clip 0 --upper-clip 6",
    ),
)
@options.device_option
@sources.arch_option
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
def command(
    wanted: list[str], archs: list[str], dtype: str | None, as_json: bool, **operation: Any
) -> Exit:
    """Name the hipBLASLt or cuBLASLt types and epilogue to use."""
    epilogue = epilogue_for(Operation(**operation))
    problems: list[Problem] = []
    request = Request(*requests.dtype(None, problems)) if dtype is None else Request()
    policy = decide(sources.shards((), wanted, archs, problems), request, problems)
    names = None
    devices = [group.device for group in policy.groups]
    if policy.common:
        dtype = policy.common.activations if dtype is None else dtype
        names, *others = {express(device, dtype, epilogue) for device in devices}
        if others:
            differing = listing([f"{device.id} ({device.arch})" for device in devices])
            raise InputError(f"the names differ between {differing}", "Choose one of them.")
        policy.problems.extend(cautions(names))
    found = sorted({device.arch for device in devices if device.arch})
    if as_json:
        fields = names._asdict() if names else dict.fromkeys(Names._fields)
        output.print_json(document("blaslt", policy.problems, archs=found, **fields))
    elif names:
        from dtprobe.render.blaslt import show_names

        show_names(names, found)
    output.print_problems(policy.problems)
    return policy.exit
