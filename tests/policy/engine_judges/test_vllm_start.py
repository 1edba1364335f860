"""vLLM's own start-up judges the splits, lengths and cache types that `--for vllm` prints."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from dtprobe import choose_policy
from dtprobe.catalog import layers
from dtprobe.catalog.architectures import sm_number
from dtprobe.models import read
from tests.models.files import split_model
from tests.policy.engine_judges.configs import REAL, model
from tests.policy.sized import GIB, LLAMA_70B
from tests.support import package, run, tool

# Few layers are quick to build. A wide cache makes up for them.
LARGE = model(**LLAMA_70B) | {"num_hidden_layers": 6}
QWEN = LARGE | model("qwen2", "Qwen2ForCausalLM")
FP8_BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128] * 2}
FP8_CACHE = {"num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": True}
TO_SPLIT = {
    "28 heads": QWEN | {"num_attention_heads": 28, "num_key_value_heads": 4, "hidden_size": 3584},
    "10 key-value heads": QWEN
    | {"num_attention_heads": 40, "num_key_value_heads": 10, "hidden_size": 5120},
    "fp8 blocks": QWEN | {"intermediate_size": 1536, "quantization_config": FP8_BLOCKS},
    "awq groups": QWEN
    | {"intermediate_size": 29568, "quantization_config": REAL["transformers awq"]},
}
TO_CACHE = {
    "grouped heads": LARGE,
    "heads of 96": LARGE | {"hidden_size": 6144},
    "linear rope": LARGE
    | {"max_position_embeddings": 4096, "rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    "sliding windows": LARGE
    | model("gemma3_text", "Gemma3ForCausalLM", head_dim=128, sliding_window=1024),
    "sinks": LARGE
    | model("gpt_oss", "GptOssForCausalLM", head_dim=64, sliding_window=128, num_local_experts=4),
    "latent": LARGE
    | model("deepseek_v3", "DeepseekV3ForCausalLM", kv_lora_rank=512, qk_rope_head_dim=64)
    | {"first_k_dense_replace": 6, "num_key_value_heads": 64},
    "recurrent": LARGE
    | model("qwen3_next", "Qwen3NextForCausalLM", num_hidden_layers=4, head_dim=256, num_experts=16)
    | {"linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_conv_kernel_dim": 4}
    | {"linear_key_head_dim": 128, "linear_value_head_dim": 128},
    "its own scheme": LARGE
    | {"quantization_config": {"quant_method": "compressed-tensors", "kv_cache_scheme": FP8_CACHE}},
}


class Case(NamedTuple):
    name: str
    folder: str
    policy: object
    flags: str
    # Whether dtprobe prints or allows these flags.
    is_allowed: bool = True


def split_cases(name, folder):
    sizes, on_one = read(folder).dimensions, choose_policy(model=folder, arch="H100")
    for gpus in (2, 3, 4, 5, 7, 8):
        flags = f"--tensor-parallel-size {gpus}"
        yield Case(name, folder, on_one, flags, sizes.allows_tensor_parallel(gpus))
    for arch in ("2xL40S", "3xL4", "8xL4"):
        policy = choose_policy(model=folder, arch=arch, for_="vllm")
        yield Case(name, folder, policy, policy.engine.text)


def cache_cases(name, folder):
    limit = read(folder).dimensions.context_limit
    asked = {"model": folder, "for_": "vllm", "context": limit}
    for arch, cache_dtype in (("H100", None), ("L4", None), ("B200", None), ("L4", "fp8")):
        policy = choose_policy(arch=arch, cache_dtype=cache_dtype, **asked)
        yield Case(name, folder, policy, policy.engine.text)
    yield Case(name, folder, policy, f"--max-model-len {limit + 1}", False)
    others = [("T4", "f16"), ("A30", "f32")] if name == "grouped heads" else []
    for arch, dtype in [("A30", "bf16"), *others]:
        policy = choose_policy(arch=arch, dtype=dtype, cache_dtype="fp8", **asked)
        usual = choose_policy(arch=arch, dtype=dtype, **asked).engine.text
        flags = policy.engine.text or f"{usual} --kv-cache-dtype fp8"
        yield Case(name, folder, policy, flags, bool(policy.engine.text))
    if name == "its own scheme":
        policy = choose_policy(arch="T4", **asked)
        yield Case(name, folder, policy, policy.engine.text)
        yield Case(name, folder, policy, "--dtype float16", False)
        yield Case(name, folder, policy, "--dtype float32", False)
    if name == "grouped heads":
        yield Case(name, folder, choose_policy(model=folder, arch="L4"), "--max-model-len auto")


def card(policy):
    device = policy.devices[0]
    return sm_number(device.arch), device.name, policy.model.memory_bytes // len(policy.devices)


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """Return each case with vLLM's answer."""
    package("torch")
    package("transformers")
    root, cases = tmp_path_factory.mktemp("start"), []
    for configs, gib, make in ((TO_SPLIT, 45, split_cases), (TO_CACHE, 1, cache_cases)):
        for name, config in configs.items():
            folder = split_model(
                root / name, [{"model.embed_tokens.weight": ("BF16", gib * GIB // 2)}], config
            )
            cases += make(name, str(folder))
    cases.sort(key=lambda case: card(case.policy))
    env = {"PYTHONPATH": tool("vllm-0.36"), "VLLM_CACHE_ROOT": root / "cache"}
    env |= {"VLLM_LOGGING_LEVEL": "ERROR", "HF_HUB_OFFLINE": 1, "CUDA_VISIBLE_DEVICES": ""}
    judge = [sys.executable, Path(__file__).with_name("vllm_start_judge.py")]
    done = run(judge, env, json.dumps([(c.folder, card(c.policy), c.flags) for c in cases]))
    assert done.code == 0, done.err
    return list(zip(cases, json.loads(done.out.splitlines()[-1]), strict=True))


def test_vllm_starts_with_all_that_dtprobe_allows_and_nothing_that_it_rules_out(answers):
    wrong = [
        (case.name, case.policy.devices[0].arch, case.flags, answer["error"])
        for case, answer in answers
        if case.is_allowed == bool(answer["error"])
    ]
    assert not wrong, "\n".join(map(str, wrong))


def test_vllm_needs_the_cache_that_was_counted_in_the_type_that_was_counted(answers):
    printed = [
        (c, a) for c, a in answers if c.name in TO_CACHE and c.policy.engine and c.is_allowed
    ]
    assert len(printed) > 30
    for case, answer in printed:
        facts = case.policy.model
        assert answer["cache_bytes"] == pytest.approx(facts.cache_bytes, rel=0.03), case[::3]
        assert (answer["cache_dtype"] == "fp8") == (facts.cache_dtype == "fp8")


def test_vllm_uses_the_whole_gpu_as_a_tight_fit_assumes(answers):
    assert {answer["share"] for _, answer in answers if not answer["error"]} == {1.0}


def test_a_model_gets_pipeline_stages_only_if_vllms_class_for_it_has_them(tmp_path):
    package("torch")
    types = layers.ALL_ATTENTION | layers.LISTED_LAYERS | layers.PATTERNS.keys()
    env = {"PYTHONPATH": tool("vllm-0.36"), "VLLM_CACHE_ROOT": tmp_path, "HF_HUB_OFFLINE": 1}
    judge = [sys.executable, Path(__file__).with_name("vllm_start_judge.py"), "stages"]
    done = run(judge, env, json.dumps(sorted(types)))
    assert done.code == 0, done.err
    has_stages = json.loads(done.out.splitlines()[-1])
    assert len(has_stages) > 50
    assert has_stages == {name: name not in layers.NO_PIPELINE_STAGES for name in has_stages}
