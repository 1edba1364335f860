"""`fits` means that the model will run: weights, cache and a reserve, in a split that it allows."""

import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dtprobe import InputError, choose_policy
from tests.models.files import SDXL, gguf, safetensors, save, split_model
from tests.policy.helpers import codes, quantised, said
from tests.policy.hosts import host
from tests.policy.sized import GIB, LLAMA_8B, LLAMA_70B
from tests.support import dtprobe

LATENT = LLAMA_8B | {"model_type": "deepseek_v3", "kv_lora_rank": 512, "qk_rope_head_dim": 64}
SLIDING = LLAMA_8B | {"model_type": "gemma3_text", "head_dim": 128, "sliding_window": 1024}
UNKNOWN = LLAMA_8B | {"model_type": "something_new"}


@pytest.mark.parametrize(
    ("config", "gib", "arch", "more", "fits"),
    [
        (LLAMA_8B, 14.96, "T4", {}, False),
        (LLAMA_8B, 14.96, "A10G", {}, True),
        (LLAMA_8B, 14.96, "A10G", {"training": True}, False),
        (LLAMA_8B, 14.96, "4xH100", {"training": True}, True),
        (LLAMA_8B, 14.96, "A10G", {"context": 131072}, False),
        (LLAMA_8B, 14.96, "A10G", {"batch": 16}, False),
        (LLAMA_8B, 14.96, "2xT4", {}, True),
        (LLAMA_8B, 14.96, "M3 18GB", {}, False),
        (LLAMA_8B, 14.96, "M3 Max 36GB", {}, True),
        (LLAMA_70B, 67.7, "3xA10G", {}, False),
        (LLAMA_70B, 67.7, "4xA10G", {}, True),
        (LLAMA_70B, 67.7, "H100", {"for_": "vllm"}, None),
        (LLAMA_70B, 131.4, "2xH100", {}, None),
        (LLAMA_70B, 131.4, "2xA100-80GB", {}, True),
        (LLAMA_70B, 69.5, "H100", {"for_": "sglang"}, False),
        (LLAMA_70B, 70, "L40S,W7900", {"for_": "vllm"}, False),
        (LLAMA_70B, 70, "L40S,W7900", {"for_": "llama.cpp"}, True),
        (LLAMA_8B, 14.96, "sm_90", {}, None),
        (LLAMA_8B, 14.96, "T4,sm_75", {}, None),
        (LLAMA_8B, 14.96, "L4,sm_89", {}, True),
        (UNKNOWN, 14.96, "H100", {}, None),
        (UNKNOWN, 30, "L4", {}, False),
        ({"model_type": "bert"}, 1, "L4", {}, True),
    ],
)
def test_whether_a_model_fits(sized, config, gib, arch, more, fits):
    policy = sized(config, gib, arch, **more)
    assert policy.model.fits is fits
    assert ("does-not-fit" in codes(policy)) == (fits is False)
    assert policy.exit_code == (fits is False and "for_" in more)


def test_the_figures_of_a_model_that_fits(sized):
    model = sized(LLAMA_8B, 15, "A10G").model
    assert model.weight_bytes == 15 * GIB
    assert model.cache_bytes == 4096 * 32 * 8 * 128 * 2 * 2
    assert model.memory_bytes == 23_028 << 20
    assert model.reserve_bytes == 1.5 * GIB
    assert model.margin_bytes == pytest.approx(3.15 * GIB, rel=0.01)


@pytest.mark.parametrize(
    ("config", "gib", "arch", "more"),
    [
        (LLAMA_8B, 15, "A10G", {}),
        (LLAMA_8B, 15, "A10G", {"batch": 7}),
        (LLAMA_8B, 15, "A10G", {"for_": "transformers"}),
        (LLAMA_8B, 15, "4xH100", {"training": True}),
        (SLIDING, 15, "L4", {"for_": "vllm"}),
        (LLAMA_70B, 67.7, "4xA10G", {"for_": "vllm"}),
        (LLAMA_70B, 45, "2xL4,T4", {"for_": "llama.cpp"}),
    ],
)
def test_max_context_is_the_longest_that_surely_fits(sized, config, gib, arch, more):
    longest = sized(config, gib, arch, **more).model.max_context
    assert sized(config, gib, arch, context=longest, **more).model.fits is True
    assert sized(config, gib, arch, context=longest + 1, **more).model.fits is None


@pytest.mark.parametrize(
    ("config", "arch", "longest"),
    [
        (LLAMA_8B, "H100", 131072),
        (LLAMA_8B, "T4", 0),
        (LLAMA_8B, "L4,sm_89", None),
        (UNKNOWN, "H100", None),
        ({"model_type": "bert"}, "H100", None),
    ],
)
def test_max_context_at_its_ends(sized, config, arch, longest):
    assert sized(config, 15, arch).model.max_context == longest


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({}, 2048),
        ({"rope_scaling": {"type": "linear", "factor": 1.5}}, 3072),
        ({"rope_parameters": {"rope_type": "llama3", "factor": 8.0}}, 2048),
    ],
)
def test_the_default_context_is_no_longer_than_the_models_limit(sized, changes, limit):
    config = LLAMA_8B | {"max_position_embeddings": 2048, **changes}
    assert sized(config, 1, "L4").model.context == limit


def test_a_context_past_the_models_limit_does_not_run(sized):
    policy = sized(LLAMA_8B, 15, "H200", context=131073)
    assert policy.model.fits is False
    assert codes(policy) == ["context-too-long"]


def test_the_cache_takes_the_type_that_the_engine_is_given(sized):
    in_bf16 = sized(LLAMA_8B, 1, "L4").model.cache_bytes
    assert sized(LLAMA_8B, 1, "L4", dtype="f32", for_="vllm").model.cache_bytes == 2 * in_bf16


def test_a_gguf_keeps_its_size_and_llama_cpps_cache_whatever_the_policy(tmp_path):
    sizes = {"block_count": 2, "embedding_length": 256, "attention.head_count": 4}
    keys = {f"gemma3.{key}": value for key, value in sizes.items()}
    path = gguf(tmp_path / "m.gguf", {"w": ("q8_0", 3200)}, "gemma3", keys=keys)
    policy = choose_policy(model=path, arch="T4")
    assert policy.common.activations == "f32"
    assert policy.model.weight_bytes == 3400
    assert policy.model.cache_bytes == 4096 * 2 * 256 * 2 * 2


def test_a_configuration_alone_gives_the_cache_and_no_guess_at_the_weights(ask):
    model = ask(LLAMA_8B, "T4").model
    assert model.cache_bytes == GIB // 2
    assert model.weight_bytes is None
    assert model.fits is None
    assert ask(LLAMA_8B, "T4", batch=100).model.fits is False


@pytest.mark.parametrize(
    ("changes", "arch", "tensor", "stages"),
    [
        ({}, "8xL40S", 8, 1),
        ({}, "16xL40S", 8, 1),
        ({}, "3xL40S", 2, 1),
        ({}, "6xT4", 2, 3),
        ({}, "6xA10G", 4, 1),
        ({"num_attention_heads": 28, "num_key_value_heads": 4}, "8xL40S", 4, 1),
        ({"num_attention_heads": 60, "num_key_value_heads": 4}, "6xL40S", 4, 1),
        ({"intermediate_size": 1536, "quantization_config": {
            "quant_method": "fp8", "weight_block_size": [128, 128]}}, "8xL40S", 4, 1),
        ({"intermediate_size": 29568, "quantization_config": {
            "quant_method": "awq", "group_size": 128}}, "2xL40S", 1, 2),
    ],
)  # fmt: skip
def test_a_split_divides_the_heads_and_the_quantised_blocks(sized, changes, arch, tensor, stages):
    split = sized(LLAMA_70B | changes, 67.7, arch, for_="vllm").model.split
    assert split.tensor_parallel == tensor
    assert split.pipeline_parallel == stages


def test_a_model_that_vllm_cannot_run_in_stages_is_not_split_so(sized):
    gemma3n = SLIDING | {"model_type": "gemma3n_text"}
    assert sized(SLIDING, 45, "3xL4", for_="vllm").model.fits is True
    assert sized(gemma3n, 45, "3xL4", for_="vllm").model.fits is False


def test_one_device_is_preferred_to_a_split(sized):
    assert sized(LLAMA_8B, 15, "8xH100").model.split.shards == ("H100",)


def test_equal_shares_are_limited_by_the_smallest_gpu_and_whole_layers_are_not(sized):
    assert sized(LLAMA_70B, 50, "L40S,T4", for_="vllm").model.fits is False
    assert sized(LLAMA_70B, 50, "L40S,T4", for_="llama.cpp").model.fits is True


def test_a_layer_cannot_be_cut_between_two_devices(sized):
    three = LLAMA_8B | {"num_hidden_layers": 3}
    assert sized(LLAMA_8B, 24, "2xT4", for_="llama.cpp").model.fits is True
    assert "no split that it allows" in said(sized(three, 24, "2xT4", for_="llama.cpp"))


def test_a_latent_cache_is_copied_to_every_gpu_of_a_tensor_parallel_split(sized):
    asked = {"for_": "vllm", "context": 131072}
    assert sized(LATENT, 24, "2xL4", **asked).model.split.tensor_parallel == 2
    # Engines have other ways to split such a cache, so the answer is not a no.
    assert sized(LATENT, 24, "2xL4", batch=3, **asked).model.fits is None


def test_only_training_is_sized_across_hosts(sized, tmp_path):
    fleet = [save(tmp_path / f"{n}.json", host(n, "sm_90", "sm_90", serial=ord(n))) for n in "ab"]
    policy = sized(LLAMA_70B, 200, None, from_=fleet, for_="vllm")
    assert (policy.model.fits, policy.engine.text) == (None, None)
    assert "no split that dtprobe sizes" in said(policy)
    assert sized(LLAMA_70B, 400, None, from_=fleet).model.fits is False
    assert sized(LLAMA_8B, 25, None, from_=fleet, training=True).model.fits is True


def test_a_tight_fit_says_so_and_says_what_is_sure(sized, tmp_path):
    assert codes(sized(LLAMA_70B, 131.4, "2xH100")) == ["fit-tight"]
    done = dtprobe("policy", "--arch=2xH100", "--model", tmp_path / "model")
    assert "Fits: tight." in done.out
    assert "What would surely fit: 8-bit weights" in done.err


def test_a_wide_split_is_not_said_to_be_needed(sized):
    assert "2 devices are enough" in sized(LLAMA_70B, 131.4, "4xA100-80GB").model.fit


def test_weights_that_have_4_bits_are_not_told_to_get_them(tmp_path):
    tensors = {"w_blocks": ("U8", 9_555_000_000), "w": ("BF16", 1_800_000_000)}
    config = quantised(SLIDING | {"model_type": "gpt_oss"}, "mxfp4")
    hint = said(choose_policy(model=split_model(tmp_path, [tensors], config), arch="T4"))
    assert "fit: bf16, on a device that has it" in hint
    assert "-bit weights" not in hint


def test_one_gpu_is_not_taken_for_a_split_when_two_hosts_share_a_name(sized, tmp_path):
    fleet = [save(tmp_path / f"{n}.json", host("localhost", "sm_90", serial=n)) for n in (1, 2)]
    assert "hosts" not in said(sized(LLAMA_8B, 15, None, from_=fleet, for_="vllm", context=4096))
    flags = sized(LLAMA_8B, 15, None, from_=fleet, for_="llama.cpp", context=4096).engine.text
    assert flags.endswith("--n-gpu-layers 999")


def test_memory_that_a_gpu_shares_with_the_cpu_counts_once(sized, tmp_path):
    saved = save(tmp_path / "spark.json", host("spark", "sm_121"))
    policy = sized(LLAMA_8B, 1, None, from_=saved, device="all")
    assert len(policy.devices) == 2
    assert policy.model.memory_bytes == 1 << 40


def test_training_takes_sixteen_bytes_for_each_parameter_and_no_cache(sized):
    model = sized(LLAMA_8B, 2, "H100", training=True).model
    assert model.weight_bytes + model.training_bytes == 16 * GIB
    assert model.cache_bytes == 0


def test_a_quantised_model_is_sized_for_training_adapters(sized):
    nf4 = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
    model = sized(LLAMA_8B | {"quantization_config": nf4}, 5.3, "L4", training=True).model
    assert model.fits is True
    assert "training with adapters" in " ".join(model.notes)


def test_each_way_to_fit_really_fits(sized):
    asked = {"context": 16384, "batch": 8}
    ways = said(sized(LLAMA_8B, 15, "A10G", **asked))
    context, batch, count = (
        int(re.search(each, ways)[1]) for each in (r"--context (\d+)", r"--batch (\d+)", r"(\d+) x")
    )
    assert sized(LLAMA_8B, 15, "A10G", context=context, batch=8).model.fits
    assert sized(LLAMA_8B, 15, "A10G", context=16384, batch=batch).model.fits
    assert sized(LLAMA_8B, 15, f"{count}xA10G", **asked).model.fits
    assert not sized(LLAMA_8B, 15, f"{count - 1}xA10G", **asked).model.fits


@pytest.mark.parametrize(
    ("gib", "arch", "more", "way"),
    [
        (15, "T4", {}, "8-bit weights"),
        (30, "T4", {}, "4-bit weights"),
        (10, "T4", {"needs_range": True}, "bf16, on a device that has it"),
        (15, "L40S", {"training": True}, "training adapters only (LoRA)"),
        (15, "T4", {"training": True}, "adapters on 4-bit weights (QLoRA) (tight)"),
        (900, "M3 16GB", {}, "a device with more memory"),
    ],
)
def test_the_mildest_change_of_the_weights_is_named(sized, gib, arch, more, way):
    assert f"What would fit: {way}" in said(sized(LLAMA_8B, gib, arch, **more))


def test_a_pipeline_may_fit_one_part_at_a_time(tmp_path):
    save(tmp_path / "model_index.json", SDXL)
    for part, gib in (("text_encoder", 9), ("unet", 18), ("vae", 1)):
        safetensors(tmp_path / part / "model.safetensors", {"w": ("BF16", gib * GIB // 2)})
    assert "enable_model_cpu_offload" in said(choose_policy(model=tmp_path, arch="L4"))
    assert choose_policy(model=tmp_path, arch="L40S").model.fits is True
    on_a_t4 = said(choose_policy(model=tmp_path, arch="T4"))
    assert "enable_sequential_cpu_offload" in on_a_t4
    assert " x " not in on_a_t4


def test_a_part_of_unknown_size_does_not_hide_that_the_others_are_too_large(tmp_path):
    save(tmp_path / "model_index.json", SDXL)
    safetensors(tmp_path / "unet/model.safetensors", {"w": ("BF16", 15 * GIB)})
    assert choose_policy(model=tmp_path, arch="L4").model.fits is False
    assert choose_policy(model=tmp_path, arch="H100").model.fits is None


SIZE_KEYS = """num_hidden_layers hidden_size num_attention_heads num_key_value_heads head_dim
    sliding_window layer_types kv_lora_rank qk_rope_head_dim max_position_embeddings rope_scaling
    num_kv_shared_layers per_layer_config linear_attn_config compress_ratios attn_layer_period
    hybrid_override_pattern intermediate_size vocab_size sliding_window_pattern"""
ODD_VALUES = [None, True, 0, -1, 1, 3, 1 << 31, 10**30, 0.5, "", "M*", [], [1, [2]], ["mamba"]]
ODD_VALUES += [{"0": {}, "1": 2}, {"type": "linear", "factor": 1e300}, {"full_attn_layers": 3}]


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    name=st.sampled_from(
        ["llama", "gemma4_text", "nemotron_h", "kimi_linear", "deepseek_v4", "t5"]
    ),
    changes=st.dictionaries(st.sampled_from(SIZE_KEYS.split()), st.sampled_from(ODD_VALUES)),
    engine=st.sampled_from([None, "vllm", "llama.cpp", "transformers", "deepspeed"]),
)
def test_any_sizes_give_an_answer_whose_sum_is_within_the_memory(sized, name, changes, engine):
    model = sized(LLAMA_8B | {"model_type": name} | changes, 30, "3xL4", for_=engine).model
    if model.fits:
        assert model.weight_bytes + model.cache_bytes + model.reserve_bytes <= model.memory_bytes


def test_the_command_takes_the_options_and_says_how_long_a_context_fits(sized, tmp_path):
    longest = sized(LLAMA_8B, 15, "A10G", batch=2).model.max_context
    words = ["policy", "--arch=A10G", "--model", tmp_path / "model", "--context=8192", "--batch=2"]
    text = " ".join(dtprobe(*words).out.split())
    assert "Fits: yes." in text
    assert "It needs 18.5 GiB for 2 x 8,192 tokens, and A10G has 22.5 GiB." in text
    assert "15 GiB of weights, 2 GiB of bf16 cache and 1.5 GiB in reserve" in text
    assert f"up to {longest:,} tokens fits" in text
    assert dtprobe(*words, "--json").json["model"]["cache_bytes"] == 2 * GIB


@pytest.mark.parametrize("option", ["context", "batch"])
@pytest.mark.parametrize("value", [0, -1, 10**12, 1.5, "4k", True])
def test_a_bad_count_is_refused(sized, option, value):
    with pytest.raises(InputError, match=f"--{option} must be a whole number from 1"):
        sized(LLAMA_8B, 1, "L4", **{option: value})


def test_a_context_without_a_model_is_refused():
    with pytest.raises(InputError, match="needs --model"):
        choose_policy(arch="L4", context=4096)


def test_an_encoder_refuses_a_context_past_its_limit_too(sized):
    bert = {"model_type": "bert", "max_position_embeddings": 512}
    policy = sized(bert, 1, "T4", context=4096)
    assert policy.model.fits is False
    assert [problem.code for problem in policy.problems] == ["context-too-long"]


@pytest.mark.parametrize(
    ("config", "fits"),
    [
        ({"model_type": "owlv2"}, True),
        ({"model_type": "new_kind", "architectures": ["NewKindForImageClassification"]}, True),
        ({"model_type": "new_kind", "architectures": ["NewKindForCTC"]}, True),
        ({"architecture": "vit_base_patch16_224", "pretrained_cfg": {}}, True),
        ({"model_type": "new_kind", "architectures": ["NewKindForCausalLM"]}, None),
    ],
)
def test_a_model_that_generates_nothing_needs_no_known_cache(sized, config, fits):
    assert sized(config, 1, "T4").model.fits is fits


def test_the_answer_says_that_each_device_trains_on_a_batch_of_its_own(sized):
    model = sized(LLAMA_8B, 15, "8xH100", training=True, batch=2).model
    assert "Each device trains on its own 2 x 4,096 tokens" in model.notes


def test_past_the_models_limit_only_a_shorter_context_is_said_to_fit(sized):
    policy = sized(LLAMA_8B, 15, "3xT4", context=200_000)
    assert policy.problems[-1].hint == "What would fit: --context 131072."
