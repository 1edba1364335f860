"""`--for` prints only what works."""

import json
import re
import sys

import pytest

from dtprobe import choose_policy
from dtprobe.policy import engines
from tests.models.files import GEMMA, LLAMA, gguf, save, split_model
from tests.policy.helpers import codes, on_cpu, quantised, said
from tests.policy.hosts import host
from tests.support import ROOT, dtprobe, package, run

ENGINES = [engines.load(name) for name in engines.NAMES]
T5, F16 = {"model_type": "t5"}, {"model_type": "llama", "torch_dtype": "float16"}
GPT_OSS = quantised({"model_type": "gpt_oss"}, "mxfp4")
FP8, AWQ = quantised(LLAMA, "fp8"), quantised(LLAMA, "awq")
MODELOPT_FP8 = quantised(LLAMA, "modelopt", quant_algo="FP8")
MODELOPT_NVFP4 = quantised(LLAMA, "modelopt", quant_algo="NVFP4")
KIMI = {"model_type": "kimi_k25", "text_config": {"model_type": "kimi_k2"}}
UNET = {"_class_name": "UNet2DConditionModel"}


def compressed(model, preset):
    return quantised(model, "compressed-tensors", config_groups={preset: ["Linear"]})


def gptq(**more):
    return quantised(LLAMA, "gptq", **{"bits": 4, "group_size": 128, "sym": True, **more})


def with_actorder(how):
    group = {"weights": {"num_bits": 4, "group_size": 128, "actorder": how}}
    return quantised(LLAMA, "compressed-tensors", config_groups={"group_0": group})


@pytest.mark.parametrize(
    ("engine", "spellings"),
    [
        ("vllm", "--dtype bfloat16|--dtype float16|--dtype float32"),
        ("sglang", "--dtype bfloat16|--dtype float16|--dtype float32"),
        ("accelerate", "--mixed_precision bf16|--mixed_precision fp16|--mixed_precision no"),
        ("torch", "torch.bfloat16|torch.float16|torch.float32"),
        ("transformers", "dtype=torch.bfloat16|dtype=torch.float16|dtype=torch.float32"),
    ],
)
def test_each_engine_gets_its_own_spelling(engine, spellings):
    asked = (choose_policy(arch="sm_90", dtype=t, for_=engine) for t in ("bf16", "f16", "f32"))
    assert [policy.engine.text for policy in asked] == spellings.split("|")


def test_trainers_get_a_mixed_precision_setting():
    fragment = json.loads(choose_policy(arch="7.5", for_="deepspeed").engine.text)
    assert fragment == {"bf16": {"enabled": False}, "fp16": {"enabled": True}}
    assert choose_policy(arch="7.5", for_="transformers", training=True).engine.text == "fp16=True"


def test_env_can_be_evaluated():
    script = 'eval "$(dtprobe policy --arch gfx942 --f32-matmul allow_bf16 --for env)"; env'
    lines = set(run(["sh", "-c", script]).out.splitlines())
    assert {"DTPROBE_FP8=e4m3fnuz", "ONEDAL_FLOAT32_MATMUL_PRECISION=ALLOW_BF16"} <= lines


@pytest.mark.parametrize(
    ("engine", "config", "arch", "dtype"),
    [
        ("accelerate", T5, "sm_75", "f32"),
        ("accelerate", F16, "sm_90", "bf16"),
        ("deepspeed", F16, "sm_90", "bf16"),
        ("deepspeed", LLAMA, "sm_60", "f32"),
        ("vllm", F16, "sm_90", "f16"),
        ("vllm", GEMMA, "sm_75", "f32"),
        ("vllm", FP8, "sm_75", "f16"),
        ("vllm", AWQ, "sm_75", "f16"),
        ("vllm", quantised(GEMMA, "awq"), "sm_80", "bf16"),
        ("vllm", GPT_OSS, "sm_80", "bf16"),
        ("vllm", quantised(F16, "mxfp4"), "sm_90", "bf16"),
        ("vllm", MODELOPT_FP8, "sm_80", "bf16"),
        ("vllm", MODELOPT_NVFP4, "sm_75", "f16"),
        ("vllm", gptq(desc_act=True, group_size=-1), "sm_75", "f16"),
        ("vllm", with_actorder("weight"), "sm_80", "bf16"),
        ("vllm", {"model_type": "glm_moe_dsa"}, "gfx942", "bf16"),
        ("sglang", gptq(desc_act=True), "sm_80", "bf16"),
        ("sglang", gptq(bits=3), "gfx942", "f16"),
        ("sglang", with_actorder("group"), "sm_80", "bf16"),
        ("transformers", GPT_OSS, "sm_75", "bf16"),
        ("transformers", GPT_OSS, "sm_70", "f32"),
        ("vllm", compressed(LLAMA, "FP8"), "sm_75", "f16"),
        ("vllm", LLAMA, "Arc A770", "f16"),
        ("vllm", GEMMA, "Arc A770", "f32"),
        ("sglang", AWQ, "sm_75", "f16"),
        ("sglang", AWQ, "gfx942", "f16"),
        ("sglang", compressed(LLAMA, "NVFP4A16"), "sm_80", "bf16"),
        ("transformers", AWQ, "sm_90", "f16"),
        ("transformers", quantised(GEMMA, "awq"), "sm_90", "f32"),
        ("transformers", GEMMA, "sm_75", "f32"),
    ],
)
def test_the_type_is_one_that_the_engine_accepts(ask, engine, config, arch, dtype):
    policy = ask(config, arch, for_=engine)
    assert policy.exit_code == 0
    assert policy.engine.dtype == dtype
    assert ("engine-overrides" in codes(policy)) == (dtype != policy.common.activations)


@pytest.mark.parametrize(
    ("engine", "config", "arch", "more", "cause", "remedy"),
    [
        ("vllm", GPT_OSS, "sm_75", {}, "needs sm_80", "bf16 on sm_80"),
        ("vllm", quantised(GEMMA, "awq"), "sm_75", {}, "float32 for awq", "model in f32"),
        ("vllm", compressed(GEMMA, "W4A16"), "sm_75", {}, "gemma3 overflows", "bf16 on sm_80"),
        ("vllm", FP8, "sm_75", {"needs_range": True}, "float32 for fp8", "bf16 on sm_80"),
        ("vllm", MODELOPT_FP8, "sm_90,sm_75", {}, "rules out sm_75", "on sm_80"),
        ("vllm", LLAMA, "sm_70", {}, "needs sm_75", "--for transformers, in f16"),
        ("vllm", GEMMA, "sm_90", {"dtype": "f16"}, "float16 for gemma3", "bf16, without --dtype"),
        ("vllm", LLAMA, "sm_75", {"dtype": "bf16"}, "below sm_80", "f16, without --dtype"),
        ("vllm", quantised(LLAMA, "exl2"), "sm_90", {}, "no loader for exl2", "unquantised"),
        ("vllm", quantised(LLAMA, "bitsandbytes"), "sm_90", {}, "no loader", "--for transformers"),
        ("vllm", {"model_type": "deepseek_v4"}, "sm_89", {}, "needs sm_90", "bf16 on sm_90"),
        ("vllm", {"model_type": "deepseek_v32"}, "sm_80", {}, "needs sm_90", "bf16 on sm_90"),
        ("vllm", KIMI, "sm_90", {"dtype": "f32"}, "no float32", "bf16, without --dtype"),
        ("vllm", gptq(desc_act=True), "sm_90", {}, "desc_act", "--for sglang"),
        ("vllm", gptq(dynamic={"+:.*": {"bits": 8, "sym": False}}), "sm_90", {}, "symm", "--for t"),
        ("vllm", gptq(bits=3), "sm_90", {}, "4 or 8 bits", "--for transformers"),
        ("vllm", quantised(LLAMA, "awq", bits=8), "sm_90", {}, "4 bits", "unquantised"),
        ("vllm", with_actorder("group"), "sm_90", {}, "actorder=group", "--for sglang"),
        ("sglang", {"model_type": "deepseek_v4"}, "sm_80", {}, "needs sm_90", "bf16 on sm_90"),
        ("sglang", gptq(sym=False), "sm_90", {}, "symmetric", "--for transformers"),
        ("sglang", MODELOPT_NVFP4, "gfx942", {}, "nvfp4 on ROCm", "--for vllm"),
        ("sglang", quantised(LLAMA, "modelopt", quant_algo="MXFP8"), "sm_90", {}, "sm_100", "vllm"),
        ("sglang", GPT_OSS, "sm_90", {"dtype": "f16"}, "switches to bfloat16", "without --dtype"),
        ("transformers", quantised(LLAMA, "quark"), "sm_90", {"training": True}, "train", "unquan"),
        ("vllm", UNET, "sm_61", {}, "diffusion", "--for torch"),
        ("llama.cpp", UNET, "sm_90", {}, "diffusion", "--for torch"),
        ("vllm", quantised(LLAMA, "exl2"), "sm_61", {}, "needs sm_75", "model, in transformers"),
        ("sglang", GEMMA, "sm_75", {}, "switches to float16", "--for vllm, in f32"),
        ("sglang", FP8, "sm_75", {}, "needs sm_80", "--for vllm, in f16"),
        ("sglang", MODELOPT_FP8, "sm_86", {}, "needs sm_89", "on sm_89"),
        ("sglang", GPT_OSS, "gfx942", {}, "needs gfx950", "--for vllm"),
        ("transformers", MODELOPT_FP8, "sm_90", {}, "no loader for modelopt", "--for vllm"),
        ("transformers", quantised(LLAMA, "fbgemm_fp8"), "sm_89", {}, "needs sm_90", "on sm_90"),
    ],
)  # fmt: skip
def test_a_refusal_says_why_and_what_would_work(ask, engine, config, arch, more, cause, remedy):
    policy = ask(config, arch, for_=engine, **more)
    (problem,) = (each for each in policy.problems if each.severity == "error")
    assert policy.exit_code == 1
    assert policy.engine.text is None
    assert problem.code == "engine-refuses"
    assert cause in problem.message
    assert remedy in problem.hint


def test_an_engine_with_a_caveat_of_its_own_is_not_offered_instead(ask):
    words = said(ask({"model_type": "deepseek_v32"}, "sm_80", for_="vllm"))
    assert "--for sglang" not in words
    assert "--for transformers" in words


def test_a_serving_engine_is_not_offered_for_training(ask):
    policy = ask(MODELOPT_FP8, "sm_90", for_="transformers", training=True)
    assert policy.problems[0].hint == "What would work: the unquantised model in bf16."


def test_a_refusal_prints_nothing_to_paste(tmp_path):
    path = save(tmp_path / "config.json", GPT_OSS)
    done = dtprobe("policy", "--arch", "sm_75", "--for", "vllm", "--model", path)
    assert done.code == 1
    assert done.out == ""
    assert "[engine-refuses]" in done.err


@pytest.mark.parametrize(
    ("name", "more", "text"),
    [
        ("google--flan-t5-base", {"for_": "accelerate"}, "--mixed_precision no"),
        ("openai--gpt-oss-20b", {}, None),
        ("Qwen--Qwen3-32B-FP8", {}, "--dtype float16"),
        ("Qwen--Qwen3-32B-FP8", {"needs_range": True}, None),
        ("nvidia--Llama-3.1-70B-Instruct-FP8", {}, None),
        (
            "nvidia--NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4",
            {},
            "--dtype float16 --kv-cache-dtype float16",
        ),
    ],
)
def test_published_models_on_a_t4(ask, test_data, name, more, text):
    assert ask(test_data / "models" / name, "sm_75", **{"for_": "vllm", **more}).engine.text == text


def test_an_emulated_type_is_the_last_resort():
    policy = on_cpu("avx2", FP8, engine="vllm")
    assert policy.engine.dtype == "bf16"
    assert "not native" in policy.problems[0].hint


def test_transformers_keeps_t5s_weak_layer_in_f32_so_inference_gets_f16(ask):
    policy = ask(T5, "sm_75", for_="transformers")
    assert policy.engine.dtype == "f16"
    assert "under .half() or autocast" in said(policy)
    for more in ({"training": True}, {"needs_range": True}):
        assert ask(T5, "sm_75", for_="transformers", **more).engine.dtype == "f32"


def test_the_real_transformers_takes_the_setting_and_loads_that_many_bytes(tmp_path):
    package("torch")
    package("transformers")
    script = """
import dtprobe, sys, torch, transformers as t
sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2)
made = t.LlamaForCausalLM(t.LlamaConfig(vocab_size=64, tie_word_embeddings=True, **sizes))
made.bfloat16().save_pretrained(sys.argv[1], max_shard_size="4KB")
for arch in ("sm_61", "sm_75", "sm_90"):
    policy = dtprobe.choose_policy(model=sys.argv[1], arch=arch, for_="transformers")
    model = eval(f"t.AutoModelForCausalLM.from_pretrained(sys.argv[1], {policy.engine.text})")
    print(model.dtype, sum(each.nbytes for each in model.parameters()) - policy.model.weight_bytes)
"""
    done = run([sys.executable, "-c", script, tmp_path])
    assert done.out == "torch.float32 0\ntorch.float16 0\ntorch.bfloat16 0\n", done.err


def test_an_engine_that_expands_the_weights_changes_their_size(ask, tmp_path):
    split_model(tmp_path, [{"w": ("F8_E4M3", 1000)}], FP8)
    asked = (("sm_86", "transformers"), ("sm_89", "transformers"), ("sm_86", "vllm"))
    sizes = [ask(tmp_path, arch, for_=engine).model.weight_bytes for arch, engine in asked]
    assert sizes == [2000, 1000, 1000]


def test_transformers_expands_compressed_tensors_on_every_card(ask, tmp_path):
    split_model(tmp_path, [{"w": ("F8_E4M3", 1000)}], compressed(LLAMA, "FP8"))
    sizes = [ask(tmp_path, "H100", for_=e).model.weight_bytes for e in ("transformers", "vllm")]
    assert sizes == [2000, 1000]


@pytest.mark.parametrize(
    ("engine", "config", "arch", "more", "words"),
    [
        ("vllm", KIMI, "sm_75", {}, "VLLM_MLA_DISABLE=1"),
        ("vllm", LLAMA, "M1", {}, "the Mac's CPU"),
        ("sglang", LLAMA, "M1", {}, "ignores --dtype"),
        ("sglang", MODELOPT_NVFP4, "MI355X", {}, "--quantization quark_mxfp4"),
        ("sglang", {"model_type": "deepseek_v32"}, "sm_80", {}, "needs sm_90"),
        ("transformers", with_actorder("group"), "sm_90", {}, "compressed-tensors==0.18"),
        ("transformers", GPT_OSS, "sm_90", {"training": True}, "dequantize=True"),
    ],
)
def test_a_setting_that_needs_another_step_names_it(ask, engine, config, arch, more, words):
    policy = ask(config, arch, for_=engine, **more)
    assert policy.exit_code == 0
    assert words in said(policy)


def test_a_cpu_has_its_own_limits():
    assert on_cpu("avx2", MODELOPT_FP8, engine="sglang").engine.dtype is None
    assert on_cpu("avx2", {"model_type": "deepseek_v32"}, engine="vllm").engine.dtype is None
    training = on_cpu("avx512f avx512_bf16", engine="transformers", training=True)
    assert training.engine.text == "bf16=True, use_cpu=True"


@pytest.mark.parametrize(("arch", "warnings"), [("H100", 1), ("V100", 1), ("P40", 0)])
def test_llama_cpp_multiplies_f16_weights_in_f16_on_any_fast_gpu(ask, tmp_path, arch, warnings):
    path = gguf(tmp_path / "plain/m.gguf", {"w": ("f16", 256)}, "glm4")
    assert said(ask(path, arch, for_="llama.cpp")).count("CUBLAS_COMPUTE_TYPE") == warnings


def test_llama_cpp_keeps_its_own_cache_type(ask, tmp_path):
    path = gguf(tmp_path / "packed/m.gguf", {"w": ("q4_k", 256)}, "glm4")
    for arch in ("P40", "apple-m1", "sm_90", "MI300X", "V100"):
        policy = ask(path, arch, for_="llama.cpp")
        assert policy.engine.text == "--cache-type-k f16 --cache-type-v f16"
        assert ("GGML_CUDA_CUBLAS_COMPUTE_TYPE=f32" in said(policy)) == (arch == "V100")
    assert on_cpu("avx2", engine="llama.cpp").engine.dtype == "f16"
    assert ask(path, "sm_90", for_="llama.cpp", dtype="bf16").engine.dtype == "bf16"


def test_llama_cpp_needs_a_gguf(ask):
    assert "only GGUF" in said(ask(LLAMA, "sm_90", for_="llama.cpp"))


def test_what_an_engine_loads_only_through_a_plugin_is_warned_of(ask, tmp_path):
    for model in (T5, gguf(tmp_path / "packed/m.gguf", {"w": ("q4_k", 256)})):
        policy = ask(model, "sm_90", for_="vllm")
        assert policy.exit_code == 0
        assert codes(policy) == ["engine-limit"]
        assert "plugin" in said(policy)


def labels(**asked):
    """Return the labels, each of which must be valid in Kubernetes."""
    word = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
    pattern = rf"feature\.node\.kubernetes\.io/({word})=({word})"
    lines = choose_policy(for_="nfd", **asked).engine.text.split("\n")
    return dict(re.fullmatch(pattern, line, re.ASCII).groups() for line in lines)


def test_nfd_labels_only_what_every_gpu_has():
    hopper, mixed = labels(arch="8xH100"), labels(arch="H100,T4")
    assert hopper["dtprobe.dtype"] == "bf16"
    assert hopper["dtprobe.gpu.count"] == "8"
    assert hopper["dtprobe.gpu.bf16"] == hopper["dtprobe.gpu.fp8"] == "true"
    assert "dtprobe.gpu.nvfp4" in labels(arch="B200").keys() - hopper.keys()
    assert mixed["dtprobe.gpu.arch"] == "mixed"
    assert "dtprobe.gpu.bf16" not in mixed
    assert not [key for key in labels(device="cpu") if "gpu" in key]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("A (R)\n# +no-label\nx=1+", "A-R-no-label-x-1"),
        ("é" * 9, None),
        ("a" * 62 + " b", "a" * 62),
    ],
)
def test_an_odd_name_stays_one_label(tmp_path, name, value):
    snapshot = host("node", "sm_90")
    snapshot["devices"][1]["name"] = name
    assert labels(from_=save(tmp_path / "node.json", snapshot)).get("dtprobe.gpu.name") == value


def test_the_manual_has_each_engine_at_the_catalogs_version():
    page = (ROOT / "docs/policy.md").read_text()
    assert all(f"`{engine.name}`" in page for engine in ENGINES)
    assert all(engine.title in page for engine in ENGINES if engine.limits)


def test_every_limit_has_a_source():
    assert all(limit.source for engine in ENGINES for limit in engine.limits)
