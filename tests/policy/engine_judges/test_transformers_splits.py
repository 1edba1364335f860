"""transformers' own code judges the splits that `--for transformers` prints."""

import json
from pathlib import Path

from tests.policy.sized import GIB, LLAMA_8B, LLAMA_70B
from tests.support import run, tool

# Each of these fits, and does not on half of the GPUs.
SERVED = [(LLAMA_70B, 131.4, "L4", 8), (LLAMA_70B, 131.4, "H100", 2), (LLAMA_8B, 15, "4070", 2)]


def test_device_map_keeps_what_fits_on_the_gpus_and_fsdp_shards_everything(sized):
    cases = []
    for config, gib, card, count in SERVED:
        for gpus in (count, count // 2):
            policy = sized(config, gib, f"{gpus}x{card}", for_="transformers", context=1024)
            assert policy.model.fits is (gpus == count)
            free = policy.model.memory_bytes // gpus - GIB // 2
            cases.append(
                [config, gpus, free, cases[-1][-1] if gpus < count else policy.engine.text]
            )
    training = sized(LLAMA_8B, 15, "8xH100", for_="transformers", training=True, context=1024)
    judge = [tool("shelf/bin/python"), Path(__file__).with_name("splits_judge.py")]
    done = run(judge, {"CUDA_VISIBLE_DEVICES": ""}, json.dumps([cases, training.engine.text]))
    assert done.code == 0, done.err
    is_on_gpus, shards_everything = json.loads(done.out.splitlines()[-1])
    assert is_on_gpus == [True, False] * len(SERVED)
    assert shards_everything
