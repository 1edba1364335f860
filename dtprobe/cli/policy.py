from __future__ import annotations

import os
from collections import Counter

import click

from dtprobe import formats, selection
from dtprobe.catalog import architectures
from dtprobe.cli import options, output, sources
from dtprobe.devices import Device
from dtprobe.errors import Exit, InputError, Problem, exit_code, warning
from dtprobe.policy.decide import Shard, decide, to_document
from dtprobe.policy.rules import DTYPES, Request

_ONEDAL = "ONEDAL_FLOAT32_MATMUL_PRECISION"


@click.command(
    "policy",
    epilog=options.examples("policy", "policy --value", "policy --arch sm_75 --arch gfx90a"),
)
@options.device_option
@click.option(
    "--arch",
    "archs",
    multiple=True,
    metavar="ARCH",
    callback=options.comma_separated,
    shell_complete=options.completing(options.architecture_names),
    help="Ask about a GPU that is not here: sm_75, 7.5, gfx90a. Repeatable.",
)
@click.option(
    "--dtype",
    metavar="FORMAT",
    shell_complete=options.completing(lambda: DTYPES),
    help="Use f32, f16 or bf16 for activations. Default: $DTPROBE_DTYPE.",
)
@click.option("--force-f32", is_flag=True, help="Keep activations f32, whatever else is asked.")
@click.option("--needs-range", is_flag=True, help="The model overflows f16: use bf16 or f32.")
@click.option(
    "--f32-matmul",
    type=click.Choice(["strict", "allow_bf16"], case_sensitive=False),
    help=f"Whether f32 products may use AMX-BF16. Default: ${_ONEDAL}, or strict.",
)
@click.option("--value", is_flag=True, help="Print only the common activation type.")
@options.json_option
@options.debug_option
def command(
    wanted: list[str],
    archs: list[str],
    dtype: str | None,
    force_f32: bool,
    needs_range: bool,
    f32_matmul: str | None,
    value: bool,
    as_json: bool,
) -> Exit:
    """Say which dtype to use on each device, and on all together."""
    if value and as_json:
        raise InputError("--value and --json both set the output", "Use one of them.")
    problems: list[Problem] = []
    request = Request(
        *_dtype(dtype, problems), force_f32, needs_range, f32_matmul or _onedal_default(problems)
    )
    shards = _absent_shards(archs)
    if wanted or not archs:
        for snapshot in sources.load((), wanted):
            chosen = selection.select(snapshot, wanted, "shards")
            shards += [Shard(snapshot.host, device) for device in chosen.devices]
            problems += chosen.problems
    policy = decide(shards, request, problems)
    if as_json:
        output.print_json(to_document(policy))
    elif value:
        if policy.common:
            click.echo(policy.common.activations)
    else:
        from dtprobe.render.policy import show_policy

        show_policy(policy)
    output.print_problems(policy.problems)
    return exit_code(policy.problems)


def _absent_shards(spellings: list[str]) -> list[Shard]:
    seen: Counter[str] = Counter()
    shards = []
    for arch in map(architectures.parse, spellings):
        seen[arch] += 1
        name = arch if seen[arch] == 1 else f"{arch}#{seen[arch]}"
        shards.append(Shard(None, Device(name, "gpu", architectures.vendor(arch), arch=arch)))
    return shards


def _dtype(flag: str | None, problems: list[Problem]) -> tuple[str | None, str]:
    if flag is not None:
        return formats.parse(flag, DTYPES).name, "--dtype"
    if setting := os.environ.get("DTPROBE_DTYPE"):
        try:
            return formats.parse(setting, DTYPES).name, "DTPROBE_DTYPE"
        except InputError as cause:
            message = f"DTPROBE_DTYPE is ignored: {cause}"
            problems.append(warning("bad-variable", message, cause.hint))
    return None, "--dtype"


def _onedal_default(problems: list[Problem]) -> str:
    """oneDAL compares the two spellings exactly, and takes anything else as strict."""
    setting = os.environ.get(_ONEDAL)
    if setting in ("ALLOW_BF16", "allow_bf16"):
        return "allow_bf16"
    if setting and setting not in ("STRICT", "strict"):
        message = f"{_ONEDAL}={setting!r} counts as strict"
        problems.append(warning("bad-variable", message, "Set it to ALLOW_BF16 or STRICT."))
    return "strict"
