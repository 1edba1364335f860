"""`--cache-dtype`, and a checkpoint's own scheme. `engine_judges` checks the flags."""

import pytest

from dtprobe import InputError, choose_policy
from tests.models.files import gguf, save
from tests.policy.helpers import codes, quantised, said
from tests.policy.sized import GIB, LLAMA_8B
from tests.support import dtprobe

SCHEME = {"num_bits": 8, "type": "float"}
WITH_SCHEME = quantised(LLAMA_8B, "compressed-tensors", kv_cache_scheme=SCHEME)


@pytest.mark.parametrize(
    ("engine", "name", "text"),
    [
        ("vllm", "fp8", "--dtype bfloat16 --kv-cache-dtype fp8"),
        ("sglang", "fp8", "--dtype bfloat16 --kv-cache-dtype fp8_e4m3"),
        ("llama.cpp", "q4_0", "--cache-type-k q4_0 --cache-type-v q4_0 --flash-attn on"),
    ],
)
def test_each_engines_flag(engine, name, text):
    assert dtprobe("policy", "--arch=L4", "--for", engine, "--cache-dtype", name).out == f"{text}\n"


@pytest.mark.parametrize(
    ("engine", "arch", "name", "hint"),
    [
        ("vllm", "T4", "fp8", "Leave out"),
        ("sglang", "T4", "fp8", "Leave out"),
        ("vllm", "W7900", "fp8", "Leave out"),
        ("vllm", "L4", "q8_0", "Use --cache-dtype fp8"),
        ("llama.cpp", "L4", "fp8", "q8_0 or q4_0"),
        ("transformers", "L4", "fp8", "Leave out"),
        (None, "T4", "fp8", "Leave out"),
    ],
)
def test_it_is_refused_where_the_engine_or_the_card_lacks_it(ask, engine, arch, name, hint):
    policy = ask(LLAMA_8B, arch, for_=engine, cache_dtype=name)
    assert (policy.exit_code, policy.engine and policy.engine.text) == (1, None)
    assert hint in said(policy)


@pytest.mark.parametrize(
    ("asked", "why"),
    [
        ({"cache_dtype": "int3", "for_": "vllm"}, "q4_0"),
        ({"cache_dtype": "fp8"}, "needs --model or --for"),
        ({"cache_dtype": "fp8", "for_": "deepspeed"}, "training keeps no cache"),
    ],
)
def test_a_senseless_request_is_bad_input(asked, why):
    with pytest.raises(InputError) as raised:
        choose_policy(arch="L4", **asked)
    assert why in f"{raised.value} {raised.value.hint}"


@pytest.mark.parametrize(
    ("arch", "more", "dtype"),
    [
        ("L4", {}, "fp8"),
        ("L4", {"for_": "sglang"}, "fp8"),
        ("T4", {}, "f16"),
        ("L4", {"for_": "transformers"}, "bf16"),
    ],
)
def test_a_checkpoints_scheme_is_followed_where_it_can_be(ask, arch, more, dtype):
    policy = ask(WITH_SCHEME, arch, **more)
    assert policy.model.cache_dtype == dtype
    assert policy.model.cache_bytes == GIB // (4 if dtype == "fp8" else 2)
    assert policy.exit_code == 0


@pytest.mark.parametrize(
    ("engine", "its_names"),
    [("vllm", {"fp8", "float16", "bfloat16"}), ("sglang", {"fp8_e4m3", "bfloat16"})],
)
def test_a_server_is_told_only_a_cache_type_that_it_has_a_name_for(ask, engine, its_names):
    """The names are from vLLM's CacheDType and SGLang's BUILT_IN_KV_CACHE_DTYPES."""
    cards = ("T4", "A30", "L4", "H100", "B200", "W7900", "MI210", "MI300X")
    policies = [
        ask(WITH_SCHEME, card, for_=engine, dtype=dtype)
        for card in cards
        for dtype in (None, "f32", "f16", "bf16")
    ]
    assert {each.engine.text.split()[3] for each in policies if each.engine.text} == its_names
    assert all(each.engine.text or "What would work" in said(each) for each in policies)


@pytest.mark.parametrize("config", [LLAMA_8B, WITH_SCHEME])
@pytest.mark.parametrize(("name", "rest"), [(None, "."), ("fp8", ", without --cache-dtype.")])
def test_another_engine_is_not_suggested_with_a_cache_that_it_lacks(ask, config, name, rest):
    policy = ask(config, "P40", for_="vllm", cache_dtype=name)
    assert f"--for transformers, in f32{rest}" in said(policy)


def test_modelopts_own_file_gives_the_scheme_too(ask, tmp_path):
    record = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    save(tmp_path / "hf_quant_config.json", record)
    assert ask(LLAMA_8B, "H100").model.cache_dtype == "fp8"


def test_it_decides_the_fit_and_is_offered_only_where_it_would_work(sized):
    assert sized(WITH_SCHEME, 9, "L4", context=131072).model.fits is True
    assert "--cache-dtype fp8" in said(sized(LLAMA_8B, 9, "L4", context=131072))
    assert "--cache-dtype" not in said(sized(LLAMA_8B, 18, "2xT4", context=65536))


def test_a_27b_gguf_gets_its_whole_context_in_q4_0(tmp_path):
    sizes = {"block_count": 64, "embedding_length": 4096, "attention.head_count": 32}
    keys = {f"qwen3.{k}": n for k, n in (sizes | {"attention.head_count_kv": 4}).items()}
    path = gguf(tmp_path / "m.gguf", {"w": ("q4_k", 4096, 6_800_000)}, "qwen3", keys=keys)
    asked = {"model": path, "arch": "4090", "context": 131072}
    assert "--cache-dtype q4_0" in said(choose_policy(**asked))
    assert codes(choose_policy(cache_dtype="q4_0", **asked)) == []
