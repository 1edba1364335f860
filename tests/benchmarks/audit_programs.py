"""New shapes, generation, a compiled step and two ranks under `audit`, and long runs of each."""

from tests.benchmarks.audit import MODELS, times_of
from tests.benchmarks.timing import installed, row

WORK = {
    "training": "a training step",
    "shapes": "a training step with every shape new",
    "generation": "generating 8 tokens",
    "compiled": "a compiled training step",
    "ranks": "a training step on two ranks",
}
TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1")


def run(folder):
    if not (installed("torch") and installed("transformers")):
        return
    for size, (model, usual) in MODELS.items():
        for work, title in WORK.items():
            for count in (usual, 10 * usual):
                times = times_of(work, size, count, launcher=TORCHRUN if work == "ranks" else ())
                what = f"`audit`: {title}, {model}, mean of {count}"
                row(what, times["audit"]["mean"], "unwatched", times["bare"]["mean"])
