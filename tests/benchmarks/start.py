"""The quick commands and the Python functions, beside importing click."""

import subprocess

from tests.benchmarks.timing import BIN, dtprobe, in_turn, python, row
from tests.support import write

FLOOR = "`import click, json`"
QUICK = ["policy", "list", "list --json", "show", "show --json", "list --arch L4 --arch MI300X"]
QUICK += ["blaslt --arch gfx942", "blaslt --arch gfx942 --json", "completion bash", "--help"]
CALLS = ["choose_policy()", "choose_policy(arch='T4')", "list_devices()"]
AGAIN = "import dtprobe, timeit; print(min(timeit.repeat(lambda: dtprobe.{}, number=1)))"


def run(folder):
    ours, floor = in_turn(40, dtprobe("policy --json"), python("-c", "import click, json"))
    row("`policy --json`", ours, FLOOR, floor)
    row("`policy --json`", ours, "`cpuinfo --json`", *in_turn(3, [BIN / "cpuinfo", "--json"]))
    write(folder, {"config.json": '{"model_type": "gemma3", "dtype": "bfloat16"}'})
    commands = {words: dtprobe(words) for words in QUICK}
    commands["policy --for vllm --model"] = dtprobe("policy --for vllm --model", folder)
    commands |= {call: python("-c", f"import dtprobe; dtprobe.{call}") for call in CALLS}
    for name, timing in zip(commands, in_turn(10, *commands.values()), strict=True):
        row(f"`{name}`", timing, FLOOR, floor)
    for call in CALLS:
        row(f"`{call}`, again", float(subprocess.check_output(python("-c", AGAIN.format(call)))))
    checks = python("-c", "import dtprobe; dtprobe.run_checks(device='cpu')")
    ours, command = in_turn(5, checks, dtprobe("verify -d cpu --json"))
    row("`run_checks(device='cpu')`", ours, "`verify -d cpu --json`", command)
