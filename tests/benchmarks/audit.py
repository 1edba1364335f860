"""A training step under `audit`, beside the bare step and `detect_anomaly`. It uses any GPU."""

import json
import subprocess
from pathlib import Path

from tests.benchmarks.timing import dtprobe, in_turn, installed, python, row

STEPS = Path(__file__).with_name("audit_steps.py")
# Each size's name, and the usual number of steps.
MODELS = {"small": ("a Llama of width 64", 30), "large": ("SmolLM2-135M", 4)}
SHORT = "import torch\ntorch.nn.Linear(64, 64)(torch.randn(8, 64)).sum().backward()\n"


def times_of(*words, launcher=()):
    return json.loads(subprocess.check_output(python(*launcher, STEPS, *map(str, words))))


def run(folder):
    if not (installed("torch") and installed("transformers")):
        return
    for size, (model, count) in MODELS.items():
        times = times_of("training", size, count, folder / f"{size}.trace")
        what = f"`audit`: a training step of {model} on {times['device']}"
        audit, bare = times["audit"], times["bare"]
        row(what, audit["mean"], "the bare step", bare["mean"])
        row(what, audit["mean"], "`detect_anomaly`", times["anomaly"]["mean"])
        row(f"{what}, the first", audit["first"], "the first bare step", bare["first"])
        for option in ("record", "against"):
            row(f"{what}, with `--{option}`", times[option]["mean"], "the bare step", bare["mean"])
        print(f"| {what}, peak memory | | {audit['peak'] / bare['peak']:.2f}x | | | |")
    (script := folder / "short.py").write_text(SHORT)
    ours, bare = in_turn(3, dtprobe("audit", script), python(script))
    row("`audit` of a script of two lines", ours, "the script alone", bare)
