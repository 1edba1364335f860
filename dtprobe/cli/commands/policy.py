from typing import Any

import click

from dtprobe.api.policy import F32_MATMUL, REQUIRABLE, choose_policy
from dtprobe.catalog.memory import CACHE_BITS
from dtprobe.cli import options, output
from dtprobe.core.problems import Exit, InputError
from dtprobe.policy import engines
from dtprobe.policy.request import DTYPES
from dtprobe.policy.rules import ONEDAL_VARIABLE


@click.command(
    "policy",
    epilog=options.examples(
        "policy",
        "policy --arch sm_75 --arch gfx90a",
        "policy --model ./gemma-3-4b --for vllm",
        "policy --model hf://Qwen/Qwen3-32B-FP8 --arch 2xL4",
        "policy --from snapshots/ --require bf16",
    ),
)
@options.device_option
@options.arch_option
@options.from_option
@options.expect_gpus_option
@click.option(
    "--model",
    type=click.Path(readable=False),
    callback=options.expand_path,
    metavar="MODEL",
    help="A folder, config.json, .safetensors or .gguf; org/name in the Hugging Face cache; or "
    "hf://org/name on the Hub.",
)
@click.option(
    "--context",
    type=int,
    metavar="TOKENS",
    help="Size the model's cache for sequences this long, and add the flags for that to --for. "
    "Default: 4096, or the model's limit if that is less.",
)
@click.option("--batch", type=int, metavar="N", help="Size it for this many sequences. Default: 1.")
@click.option(
    "--cache-dtype",
    type=click.Choice(tuple(CACHE_BITS), case_sensitive=False),
    help="Quantise the KV cache. q8_0 and q4_0 are llama.cpp's. Default: what the checkpoint and "
    "the engine would use.",
)
@click.option("--training", is_flag=True, help="Choose for training, not for inference.")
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
    type=click.Choice(F32_MATMUL, case_sensitive=False),
    help=f"Whether f32 matmuls may use AMX-BF16. Default: ${ONEDAL_VARIABLE}, or strict.",
)
@click.option(
    "--require",
    multiple=True,
    metavar="FORMAT",
    shell_complete=options.completing(lambda: REQUIRABLE),
    help="Exit 1 unless every shard has this natively. Repeatable.",
)
@click.option(
    "--for",
    "for_",
    type=click.Choice(engines.NAMES, case_sensitive=False),
    metavar="ENGINE",
    help=f"Print only what to paste into one of: {', '.join(engines.NAMES)}.",
)
@click.option("--value", is_flag=True, help="Print only the common activation type.")
@options.json_option
@options.debug_option
def command(value: bool, as_json: bool, **asked: Any) -> Exit:
    """Say which dtype to use on each device, and on all together."""
    if value and (as_json or asked["for_"]):
        other = "--json" if as_json else "--for"
        raise InputError(f"--value and {other} both choose the output", "Use one of them.")
    policy = choose_policy(**asked)
    problems = policy.problems
    if as_json:
        output.print_json(policy)
    elif policy.engine or value:
        line = policy.engine.text if policy.engine else policy.common and policy.common.activations
        click.echo(line, nl=bool(line))
        if policy.engine and policy.engine.note:
            output.complain("note", policy.engine.note)
    else:
        from dtprobe.render.policy import IN_THE_TEXT, show_policy

        show_policy(policy)
        problems = tuple(each for each in problems if each.code not in IN_THE_TEXT)
    output.print_problems(problems)
    return policy.exit_code
