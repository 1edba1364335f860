from __future__ import annotations

import click

from dtprobe.cli import options, output, requests, sources
from dtprobe.core import formats
from dtprobe.core.problems import Exit, InputError, Problem
from dtprobe.policy import engines
from dtprobe.policy.decide import decide, to_document
from dtprobe.policy.rules import DTYPES, ONEDAL_VARIABLE, Model, Request

_REQUIRABLE = (*formats.NAMES, "fp8")


@click.command(
    "policy",
    epilog=options.examples(
        "policy",
        "policy --arch sm_75 --arch gfx90a",
        "policy --model ./gemma-3-4b --for vllm",
        "policy --from snapshots/ --require bf16",
    ),
)
@options.device_option
@sources.arch_option
@sources.from_option
@click.option("--model", type=click.Path(readable=False), help="A config.json, or its folder.")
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
    help=f"Whether f32 products may use AMX-BF16. Default: ${ONEDAL_VARIABLE}, or strict.",
)
@click.option(
    "--require",
    "required",
    multiple=True,
    metavar="FORMAT",
    callback=options.comma_separated,
    shell_complete=options.completing(lambda: _REQUIRABLE),
    help="Exit 1 unless every shard has this natively. Repeatable.",
)
@click.option(
    "--for",
    "engine",
    type=click.Choice(list(engines.SPELLINGS), case_sensitive=False),
    metavar="ENGINE",
    help=f"Print only what to paste into one of: {', '.join(engines.SPELLINGS)}.",
)
@click.option("--value", is_flag=True, help="Print only the common activation type.")
@options.json_option
@options.debug_option
def command(
    wanted: list[str],
    archs: list[str],
    paths: tuple[str, ...],
    model: str | None,
    dtype: str | None,
    force_f32: bool,
    needs_range: bool,
    f32_matmul: str | None,
    required: list[str],
    engine: str | None,
    value: bool,
    as_json: bool,
) -> Exit:
    """Say which dtype to use on each device, and on all together."""
    if value and (as_json or engine):
        other = "--json" if as_json else "--for"
        raise InputError(f"--value and {other} both choose the output", "Use one of them.")
    problems: list[Problem] = []
    request = Request(
        *requests.dtype(dtype, problems),
        force_f32,
        needs_range,
        requests.f32_matmul(f32_matmul, problems),
        _model(model),
        tuple(dict.fromkeys(map(_requirable, required))),
    )
    policy = decide(sources.shards(paths, wanted, archs, problems), request, problems)
    line = policy.common.activations if policy.common else None
    if engine and policy.common:
        line = engines.SPELLINGS[engine](policy.common, request)
        policy.problems.extend(engines.cautions(engine, policy, policy.common.activations))
    if as_json:
        spelled = {"name": engine, "text": line} if engine else None
        output.print_json(to_document(policy, engine=spelled))
    elif not (value or engine):
        from dtprobe.render.policy import show_policy

        show_policy(policy)
    elif line:
        click.echo(line)
    output.print_problems(policy.problems)
    return policy.exit


def _model(path: str | None) -> Model | None:
    if path is None:
        return None
    from dtprobe.policy.models import config as checkpoints

    return checkpoints.read(path)


def _requirable(spelling: str) -> str:
    return "fp8" if formats.means_fp8(spelling) else formats.parse(spelling, _REQUIRABLE).name
