"""Time every command beside its peer: `python -m tests.benchmarks [SECTION ...]`.

Prints a Markdown table. A peer that is not installed is reported as such, never estimated.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from dtprobe.execution.frameworks.libraries import TYPES
from tests.benchmarks.timing import BIN, PEERS, best, dtprobe, in_turn, installed, peer, python, row
from tests.policy.hosts import host
from tests.stubs import H100, MI210, Stubs
from tests.support import write

# Reads each snapshot and keeps none, with the collector off: the least that parsing can take.
PARSE = """import gc, json, sys
gc.disable()
for line in open(sys.argv[1], "rb"): json.loads(line)"""
ECHO = PARSE.replace("json.loads(line)", "print(json.dumps(json.loads(line)))")
KEEP = "import json, sys; [json.loads(line) for line in open(sys.argv[1], 'rb')]"


def start(folder):
    ours, floor = in_turn(40, dtprobe("policy --json"), python("-c", "import click, json"))
    row("`policy --json`", ours, "`import click, json`", floor)
    row("`policy --json`", ours, "`cpuinfo --json`", *in_turn(3, [BIN / "cpuinfo", "--json"]))
    write(folder, {"config.json": '{"model_type": "gemma3", "dtype": "bfloat16"}'})
    quick = ["policy", "list", "list --json", "show", "show --json", "blaslt --arch gfx942"]
    quick += ["blaslt --arch gfx942 --json", "completion bash", "--help"]
    *timings, model = in_turn(
        10, *map(dtprobe, quick), dtprobe("policy --for vllm --model", folder)
    )
    for words, timing in zip([*quick, "policy --for vllm --model"], [*timings, model], strict=True):
        row(f"`{words}`", timing, "`import click, json`", floor)


def verify(_folder):
    sweep = best("sweep_seconds", "verify -d cpu --check f32-to-bf16", 9)
    if installed("torch"):
        row("`f32-to-bf16` sweep", sweep, "torch, all inputs", peer("torch_cast", "cpu", "all"))
        row(
            "`f32-to-bf16` sweep",
            sweep,
            "torch, one chunk again",
            peer("torch_cast", "cpu", "cached"),
        )
    [script] = in_turn(1, python(PEERS, "numpy_check"))
    for words in ("verify -d cpu", "verify -d cpu --json"):
        row(f"`{words}`", *in_turn(7, dtprobe(words)), "numpy script, one check", script)
    row("`verify -f all --exhaustive`", *in_turn(1, dtprobe("verify -d cpu -f all --exhaustive")))


def formats(_folder):
    for name in ("bf16", "f16", "tf32", *(name for name in TYPES if name.startswith("e"))):
        ours = best("sweep_seconds", f"verify -d cpu --check f32-to-{name}", 3)
        library = "numpy" if name == "f16" else "ml_dtypes"
        theirs = (library, peer("ml_dtypes_cast", TYPES[name])) if name in TYPES else ()
        row(f"`f32-to-{name}` sweep", ours, *theirs)


def libraries(_folder):
    for name in filter(installed, ("torch", "jax", "ml_dtypes")):
        commands = [dtprobe(f"verify -d cpu --via {name}"), python("-c", f"import {name}")]
        ours, loading = in_turn(3, *commands)
        row(f"`verify --via {name}`", ours, f"`import {name}`", loading)
    for name in filter(installed, ("torch", "jax", "numpy")):
        row(f"`matmul --via {name}`", *in_turn(1, dtprobe(f"matmul -d cpu --via {name}")))


def probes(folder):
    stubs = Stubs(folder, folder / "built").nvml(*(H100.at(bus) for bus in range(8)))
    env = {**stubs.env, "STUB_log": os.devnull}
    if installed("gpustat"):
        ours, theirs = in_turn(20, dtprobe("list --json"), [BIN / "gpustat", "--json"], env=env)
        row("`list --json`, 8 stub GPUs", ours, "`gpustat --json`", theirs)
    for count in (64, 640):
        root = Stubs(folder / str(count), None).kfd(*(MI210.at(n) for n in range(count))).root
        for words in ("list --json", "list", "policy --json"):
            timings = in_turn(5, dtprobe(words), env={"DTPROBE_SYSROOT": root})
            row(f"`{words}`, {count} KFD nodes", *timings)


def fleets(folder):
    for count in (1_000, 10_000):
        path = folder / f"{count}.json"
        with path.open("w") as file:
            for at in range(count):
                gpus = ["sm_75" if at % 500 == 7 else "sm_90"] * 8
                print(json.dumps(host(f"node{at}", *gpus, serial=at)), file=file)
        commands = ["policy", "policy --json", "list", "list --json"]
        ours = [dtprobe(f"{words} --from", path) for words in commands]
        *timings, parsing = in_turn(3, *ours, python("-c", PARSE, path))
        for words, timing in zip(commands, timings, strict=True):
            row(f"`{words}`, {count:,} hosts", timing, "parsing alone", parsing)
        echo, usual = in_turn(3, python("-c", ECHO, path), python("-c", KEEP, path))
        row(f"`list --json`, {count:,} hosts", timings[-1], "parsing and writing back", echo)
        row(f"`policy`, {count:,} hosts", timings[0], "parsing into a list", usual)
        for words in ("show", "show --json") if count == 1_000 else ():
            row(f"`{words}`, {count:,} hosts", *in_turn(1, dtprobe(f"{words} --from", path)))


def gpu(_folder):
    listed = json.loads(subprocess.run(dtprobe("list --json"), capture_output=True).stdout)
    first = next((d["id"] for d in listed["devices"] if d["id"] in ("cuda:0", "hip:0")), None)
    if first is None:
        print("| not measured: no GPU is visible | | | | | |")
        return
    ours = best("device_seconds", f"verify -d {first} --check f32-to-bf16")
    theirs = ("torch", peer("torch_cast", "cuda", "cached")) if installed("torch") else ()
    row(f"`f32-to-bf16` sweep on {first}, device time", ours, *theirs)
    row(f"`verify -d {first}`", *in_turn(3, dtprobe(f"verify -d {first}")))


if __name__ == "__main__":
    sections = {f.__name__: f for f in (start, verify, formats, libraries, probes, fleets, gpu)}
    if unknown := set(sys.argv[1:]) - set(sections):
        sys.exit(f"no section {', '.join(unknown)}; there are: {', '.join(sections)}")
    # Users' installations have compiled bytecode, as the peers' do.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print("| What | Time | Memory | Peer | Its time | Peer / ours |\n|---|--:|--:|---|--:|--:|")
    for chosen in sys.argv[1:] or sections:
        with tempfile.TemporaryDirectory() as scratch:
            sections[chosen](Path(scratch))
