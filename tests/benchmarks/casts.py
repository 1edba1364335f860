"""Checked conversions, beside torch's unchecked cast and a numpy script."""

import json
import subprocess

from tests.benchmarks.timing import PEERS, best, dtprobe, in_turn, installed, peer, python, row


def run(_folder):
    listed = json.loads(subprocess.check_output(dtprobe("list --json")))
    for gpu in (each["id"] for each in listed["devices"] if each["id"] in ("cuda:0", "hip:0")):
        on_gpu(gpu)
    [script] = in_turn(1, python(PEERS, "numpy_check"))
    row("`verify -d cpu`", *in_turn(7, dtprobe("verify -d cpu")), "numpy script, one check", script)
    row("`verify -f all --exhaustive`", *in_turn(1, dtprobe("verify -d cpu -f all --exhaustive")))
    for name in filter(installed, ("torch", "jax", "ml_dtypes")):
        commands = dtprobe(f"verify -d cpu --via {name}"), python("-c", f"import {name}")
        ours, loading = in_turn(1 if name == "jax" else 3, *commands)
        row(f"`verify --via {name}`", ours, f"`import {name}`", loading)
    if installed("torch"):
        beside_torch()


def beside_torch():
    stepping = peer("torch_cast", "cpu", "all")
    whole = best("seconds", "verify -d cpu --check f32-to-bf16", 9)
    row("`f32-to-bf16`, compiling included", whole, "torch, all inputs, unchecked", stepping)
    words = "verify -d cpu --via torch --check f32-to-bf16 --exhaustive"
    ours, (loading, _) = in_turn(3, dtprobe(words), python("-c", "import torch"))
    row(f"`{words}`", ours, "`import torch`, and all inputs", loading + stepping)


def on_gpu(device):
    ours = best("device_seconds", f"verify -d {device} --check f32-to-bf16")
    theirs = (
        ("torch, one sweep", peer("torch_cast", "cuda", "cached")) if installed("torch") else ()
    )
    row(f"`f32-to-bf16` on {device}, device time of all sweeps", ours, *theirs)
    row(f"`verify -d {device}`", *in_turn(3, dtprobe(f"verify -d {device}")))
