"""Time one kind of step, bare and watched: `python audit_steps.py WORK SIZE STEPS [TRACE]`.

It prints the mean seconds of each as JSON. The weights are random, so that nothing is downloaded.
"""

import contextlib
import itertools
import json
import os
import resource
import statistics
import sys
import time
import warnings

import torch
import transformers

import dtprobe

DEVICE = "cuda" if torch.cuda.is_available() and "RANK" not in os.environ else "cpu"
# The vocabulary, the width, the feed-forward width, the layers, the heads and the key-value heads.
SIZES = {"small": (512, 64, 172, 4, 4, 2), "large": (49152, 576, 1536, 30, 9, 3)}
TOKENS = {"small": (2, 16), "large": (4, 512) if DEVICE == "cuda" else (1, 128)}
WARM_UP = 2


def new_step(work, size):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(tie_word_embeddings=True)
    names = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads"
    config.update(dict(zip([*names.split(), "num_key_value_heads"], SIZES[size], strict=True)))
    config.head_dim = config.hidden_size // config.num_attention_heads
    with torch.device(DEVICE):
        model = transformers.LlamaForCausalLM(config)
        tokens = torch.randint(config.vocab_size, TOKENS[size])
    if work == "generation":
        options = {"min_new_tokens": 8, "max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
        return lambda: model.generate(tokens[:, :16], **options).tolist()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4)
    if work == "compiled":
        torch.compiler.reset()
        model = torch.compile(model)
    elif work == "ranks":
        model = torch.nn.parallel.DistributedDataParallel(model)

    # Each batch is a token longer than the last, starting from near the usual length.
    lengths = itertools.count(TOKENS[size][1] - 2 * WARM_UP)

    def train():
        batch = tokens
        if work == "shapes":
            batch = torch.randint(config.vocab_size, (len(tokens), next(lengths)), device=DEVICE)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            loss = model(batch, labels=batch).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        loss.item()

    return train


def measure(step, count, context):
    seconds = []
    with context as found:
        for _ in range(WARM_UP + count):
            began = time.perf_counter()
            step()
            seconds.append(time.perf_counter() - began)
    assert getattr(found, "exit_code", 0) == 0, found
    return {
        "first": seconds[0],
        "mean": statistics.mean(seconds[WARM_UP:]),
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    }


def main(work, size, count, trace=None):
    warnings.simplefilter("ignore")
    if work == "ranks":
        torch.distributed.init_process_group("gloo")
    contexts = {"bare": contextlib.nullcontext, "audit": lambda: dtprobe.audit(quiet=True)}
    if trace:
        contexts["record"] = lambda: dtprobe.audit(quiet=True, record=trace)
        contexts["against"] = lambda: dtprobe.audit(quiet=True, against=trace)
        contexts["anomaly"] = torch.autograd.detect_anomaly
    times = {
        name: measure(new_step(work, size), int(count), context())
        for name, context in contexts.items()
    }
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps({**times, "device": DEVICE}))


if __name__ == "__main__":
    main(*sys.argv[1:])
