"""Public start-up logs of vLLM judge `fits`.

`startup_logs.csv` has each log's --gpu-memory-utilization, and the cache that it reports on each
GPU. "llm-d" is accuracy/results/v0.19.0/logs in llm-d-incubation/llm-d-planner d3121e0. Where a log
does not name its card, that is from its repository and its memory. The weights are the log's
figure, except for Llama 4, gpt-oss and Qwen3-235B, whose size is worked out from their layers.
"""

import csv
from pathlib import Path

import pytest

from dtprobe.policy import sizing
from dtprobe.policy.engines import vllm
from tests.policy.helpers import quantised
from tests.policy.sized import GIB

LOGS = list(csv.DictReader(Path(__file__).with_name("startup_logs.csv").read_text().splitlines()))
# The least of the memory that any release takes by default.
LEAST_SHARE = 0.9
# No sliding window is shorter, so each layer keeps every token.
CONTEXT = 128
KEYS = (
    "model_type", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_dim",
    "vocab_size",
)  # fmt: skip
SIZES = {
    "CodeLlama-7B": ("llama", 32, 32, 32, 128, 32016),
    "DeepSeek-V2-Lite": ("deepseek_v2", 27, 16, 16, None, 102400),
    "Gemma-2-2B": ("gemma2", 26, 8, 4, 256, 256000),
    "Gemma-2-9B": ("gemma2", 42, 16, 8, 256, 256000),
    "Gemma-2-27B": ("gemma2", 46, 32, 16, 128, 256000),
    "Gemma-3-12B": ("gemma3_text", 48, 16, 8, 256, 262208),
    "Gemma-3-27B": ("gemma3_text", 62, 32, 16, 128, 262208),
    "gpt-oss-20b": ("gpt_oss", 24, 64, 8, 64, 201088),
    "gpt-oss-120b": ("gpt_oss", 36, 64, 8, 64, 201088),
    "Granite-3.1-8B": ("granite", 40, 32, 8, 128, 49155),
    "Llama-3-8B": ("llama", 32, 32, 8, 128, 128256),
    "Llama-3-70B": ("llama", 80, 64, 8, 128, 128256),
    "Llama-4-Scout": ("llama4_text", 48, 40, 8, 128, 202048),
    "Mistral-Small-3.1": ("mistral", 40, 32, 8, 128, 131072),
    "Mixtral-8x7B": ("mixtral", 32, 32, 8, 128, 32000),
    "Phi-2": ("phi", 32, 32, 32, 80, 51200),
    "Phi-4": ("phi3", 40, 40, 10, 128, 100352),
    "Qwen2.5-7B": ("qwen2", 28, 28, 4, 128, 152064),
    "Qwen2.5-14B": ("qwen2", 48, 40, 8, 128, 152064),
    "Qwen2.5-72B": ("qwen2", 80, 64, 8, 128, 152064),
    "Qwen3-8B": ("qwen3", 36, 32, 8, 128, 151936),
    "Qwen3-30B-A3B": ("qwen3_moe", 48, 32, 4, 128, 151936),
    "Qwen3-235B-A22B": ("qwen3_moe", 94, 64, 4, 128, 151936),
    "Qwen3-Coder-480B": ("qwen3_moe", 62, 96, 8, 128, 151936),
}


def config(name):
    values = dict(zip(KEYS, SIZES[name], strict=True), dtype="bfloat16")
    values["max_position_embeddings"] = 262_144
    if name.startswith("gpt-oss"):
        return quantised(values, "mxfp4") | {"sliding_window": 128}
    if name.startswith("Gemma"):
        return values | {"sliding_window": 1024}
    return values | ({"kv_lora_rank": 512, "qk_rope_head_dim": 64} if "DeepSeek" in name else {})


def asker(sized, log):
    """Return a function that gives the model's facts for a number of tokens."""
    name, _, has_fp8 = log["model"].partition(" ")
    asked = {"for_": "vllm", "context": CONTEXT, "cache_dtype": "fp8" if has_fp8 else None}
    model = config(name), float(log["weights_gib"]), f"{log['gpus']}x{log['card']}"
    return lambda tokens: sized(*model, batch=max(int(tokens) // CONTEXT, 1), **asked).model


def tokens_by_default(ask, log):
    """Return the tokens that this start-up would have had with the least share."""
    memory_gib = ask(1).memory_bytes / int(log["gpus"]) / GIB
    unused_gib = (float(log["share"]) - LEAST_SHARE) * memory_gib
    return int(log["tokens"]) * (1 - unused_gib / float(log["cache_gib"]))


def contradicts_a_yes(sized, log):
    ask = asker(sized, log)
    return ask(tokens_by_default(ask, log) + CONTEXT).fits is True


@pytest.mark.parametrize("log", LOGS, ids=lambda log: f"{log['model']}-{log['gpus']}x{log['card']}")
def test_no_log_contradicts_a_yes_or_a_no_or_the_size_of_a_token(sized, log):
    assert not contradicts_a_yes(sized, log)
    model = asker(sized, log)(log["tokens"])
    assert model.fits is not False
    logged = float(log["cache_gib"]) * int(log["gpus"]) * GIB
    # vLLM pads this model's 52 sliding layers to 60.
    padding = 70 / 62 if log["model"] == "Gemma-3-27B" else 1
    # A log gives one GPU's memory, and the tokens of the GPU that has least.
    assert model.cache_bytes * padding == pytest.approx(logged, rel=0.02)


@pytest.mark.parametrize("log", LOGS, ids=lambda log: f"{log['model']}-{log['gpus']}x{log['card']}")
def test_flags_are_printed_for_what_started_and_not_for_more_than_the_gpu_holds(sized, log):
    name, _, has_fp8 = log["model"].partition(" ")

    def ask(tokens):
        asked = {"context": CONTEXT, "batch": int(tokens) // CONTEXT + 1}
        model = config(name), float(log["weights_gib"]), f"{log['gpus']}x{log['card']}"
        return sized(*model, for_="vllm", cache_dtype="fp8" if has_fp8 else None, **asked)

    short = ask(4096)
    assert short.engine.text
    unused_gib = (0.98 - float(log["share"])) * short.model.memory_bytes / int(log["gpus"]) / GIB
    assert not ask(int(log["tokens"]) * (1 + unused_gib / float(log["cache_gib"]))).engine.text


def test_the_logs_contradict_a_smaller_margin(sized, monkeypatch):
    smaller = vllm.ENGINE.sizing._replace(margin=lambda *a: sizing.server_margin(*a) * 9 // 10)
    monkeypatch.setattr(vllm, "ENGINE", vllm.ENGINE._replace(sizing=smaller))
    assert any(contradicts_a_yes(sized, log) for log in LOGS)


@pytest.mark.parametrize(
    ("name", "gib", "arch", "context"),
    [
        # vllm-project/vllm#23278, whose log leaves the cache -2.14 GiB.
        ("gpt-oss-120b", 60.8, "H100", 1),
        # Qwen/Qwen3-VL.md and Qwen3-Coder-480B-A35B.md in vllm-project/recipes 8959cf6.
        ("Qwen3-235B-A22B", 439, "8xH100", 262_144),
        ("Qwen3-Coder-480B", 894, "8xH200", 262_144),
    ],
)
@pytest.mark.parametrize("engine", [None, "vllm"])
def test_what_older_releases_could_not_start_is_tight(sized, name, gib, arch, context, engine):
    model = sized(config(name), gib, arch, context=context, for_=engine).model
    assert (model.fits, model.tight) == (None, True)
