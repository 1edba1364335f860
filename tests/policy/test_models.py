import json

import pytest

from tests.support import dtprobe, run, write

GEMMA = {"model_type": "gemma3", "text_config": {"model_type": "gemma3_text", "dtype": "bfloat16"}}
FP8_GROUP = {"group_0": {"weights": {"type": "float", "num_bits": 8}}}


@pytest.fixture
def policy(tmp_path):
    def ask(config, archs, *more):
        write(tmp_path, {"config.json": json.dumps(config)})
        return dtprobe("policy", "--model", tmp_path, "--arch", archs, *(more or ["--json"]))

    return ask


@pytest.mark.parametrize(
    ("config", "archs", "dtype"),
    [
        (GEMMA, "sm_75", "f32"),
        (GEMMA, "gfx908", "bf16"),
        ({"model_type": "paligemma", "text_config": {"model_type": "gemma2"}}, "sm_75", "f32"),
        ({"model_type": "gemma2", "torch_dtype": "float16"}, "sm_90", "bf16"),
        ({"model_type": "llama", "torch_dtype": "float16"}, "sm_90,gfx90a", "f16"),
        ({"model_type": "llava", "text_config": {"dtype": "float16"}}, "sm_90", "f16"),
        ({"model_type": "llama", "torch_dtype": "float16"}, "sm_90,sm_61", "f32"),
        ({"model_type": "llama", "dtype": "bfloat16"}, "sm_75", "f16"),
        ({"model_type": "bert", "torch_dtype": None}, "sm_80", "bf16"),
    ],
)
def test_a_models_needs(policy, config, archs, dtype):
    common = policy(config, archs).json["common"]
    assert (common["weights"], common["activations"]) == (dtype, dtype)


def test_the_cost_of_f32_is_stated(policy):
    assert "doubles the memory" in policy(GEMMA, "sm_75,sm_90").json["common"]["reason"]


@pytest.mark.parametrize(
    ("scheme", "arch", "multiplies", "says"),
    [
        ({"quant_method": "fp8", "fmt": "e4m3"}, "sm_90", True, "can multiply"),
        ({"quant_method": "fp8"}, "sm_86", False, "only store"),
        (
            {"quant_method": "compressed-tensors", "config_groups": FP8_GROUP},
            "gfx942",
            False,
            "fnuz",
        ),
        ({"quant_method": "gptq", "bits": 4}, "sm_90", None, ""),
    ],
)
def test_an_fp8_checkpoint(policy, scheme, arch, multiplies, says):
    model = policy({"model_type": "llama", "quantization_config": scheme}, arch).json["model"]
    assert (model["fp8_multiply"], says in (model["fp8_reason"] or "")) == (multiplies, True)


def test_modelopts_own_file_is_read(policy, tmp_path):
    write(tmp_path, {"hf_quant_config.json": '{"quantization": {"quant_algo": "FP8"}}'})
    assert policy({"model_type": "llama"}, "sm_90").json["model"]["fp8"] == "e4m3fn"


@pytest.mark.parametrize(
    ("config", "cause"),
    [([], "should be an object"), ({"vocab": {}}, "not a model's"),
     ({"model_type": 3}, "model_type"),
     ({"text_config": {"dtype": "float17"}}, "text_config.dtype")],
)  # fmt: skip
def test_a_bad_config_is_refused(policy, config, cause):
    assert policy(config, "sm_90").refused("config.json", cause)


@pytest.mark.parametrize(
    ("engine", "spellings"),
    [
        ("vllm", "--dtype bfloat16|--dtype float16|--dtype float32"),
        ("sglang", "--dtype bfloat16|--dtype float16|--dtype float32"),
        ("accelerate", "--mixed_precision bf16|--mixed_precision fp16|--mixed_precision no"),
        ("torch", "torch.bfloat16|torch.float16|torch.float32"),
        (
            "llama.cpp",
            "|".join(f"--cache-type-k {t} --cache-type-v {t}" for t in ("bf16", "f16", "f32")),
        ),
    ],
)
def test_each_engine_gets_its_own_spelling(engine, spellings):
    lines = [
        dtprobe("policy", "--arch", arch, "--for", engine).out for arch in ("9.0", "7.5", "6.1")
    ]
    assert lines == [f"{line}\n" for line in spellings.split("|")]


def test_deepspeed_gets_a_json_fragment():
    fragment = json.loads(dtprobe("policy", "--arch", "7.5", "--for", "deepspeed").out)
    assert fragment == {"bf16": {"enabled": False}, "fp16": {"enabled": True}}


def test_env_can_be_evaluated():
    script = 'eval "$(dtprobe policy --arch gfx942 --f32-matmul allow_bf16 --for env)"; env'
    lines = set(run(["sh", "-c", script]).out.splitlines())
    assert {"DTPROBE_FP8=e4m3fnuz", "ONEDAL_FLOAT32_MATMUL_PRECISION=ALLOW_BF16"} <= lines


@pytest.mark.parametrize(
    ("arch", "options", "says"),
    [
        ("sm_75", ["--for", "sglang"], "switches to float16"),
        ("sm_70", ["--for", "vllm"], "needs sm_75"),
        ("sm_90", ["--for", "vllm", "--dtype", "f16"], "refuses float16 for gemma3"),
    ],
)
def test_an_engine_that_overrides_the_choice_is_named_on_stderr(policy, arch, options, says):
    done = policy(GEMMA, arch, *options)
    assert (done.code, len(done.out.split()), says in done.err) == (0, 2, True)
