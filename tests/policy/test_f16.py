"""Where bf16 is not native, a model gets f16 only if it has earned it."""

import pytest

from dtprobe import choose_policy
from dtprobe.catalog import overflows, runs_in_f16
from tests.models.files import SDXL, gguf, safetensors, save, split_model
from tests.policy.helpers import codes, quantised, said

NEW = {"model_type": "never_heard_of", "dtype": "bfloat16"}


def bf16(model_type, text_type=None):
    nested = {"text_config": {"model_type": text_type}} if text_type else {}
    return {"model_type": model_type, "dtype": "bfloat16", **nested}


def pipeline(folder, name, **parts):
    """Each part is (class, safetensors dtype), with an optional number of values."""
    index = {part: ["diffusers", kind] for part, (kind, *_) in parts.items()}
    for part, (_, dtype, *values) in parts.items():
        safetensors(folder / part / "model.safetensors", {"w": (dtype, *(values or [8]))})
    return save(folder / "model_index.json", {"_class_name": name, **index}).parent


def part_types(policy):
    return {part.name: part.dtype for part in policy.model.parts}


@pytest.mark.parametrize(
    "config",
    [
        *map(bf16, ["llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "phi3", "gemma"]),
        *map(bf16, ["gpt2", "bert", "xlm-roberta", "modernbert", "vit", "dinov2", "whisper"]),
        *map(bf16, ["bart", "marian", "albert", "swin", "mask2former", "detr"]),
        bf16("siglip", "siglip_text_model"),
        bf16("llava", "llama"),
        bf16("qwen3_vl", "qwen3_vl_text"),
        bf16("qwen2_5_vl", "qwen2_5_vl_text"),
        bf16("mllama", "mllama_text_model"),
        bf16("clip", "clip_text_model"),
        bf16("gemma4", "gemma4_text"),
        {"architectures": ["LlamaForCausalLM"]},
        {"architecture": "convnext_tiny"},
        {"_class_name": "SD3Transformer2DModel"},
        {"_class_name": "WanTransformer3DModel"},
        {"_class_name": "FluxTransformer2DModel"},
        {"_class_name": "ControlNetModel"},
        {**NEW, "dtype": "float16"},
    ],
    ids=str,
)
def test_a_known_family_or_an_f16_checkpoint_gets_f16(ask, config):
    policy = ask(config, "T4")
    assert policy.common.activations == "f16"
    assert policy.model.f16.status == "earned"


@pytest.mark.parametrize(
    "config",
    [
        NEW,
        {**NEW, "dtype": "float32"},
        {"dtype": "bfloat16"},
        bf16("llava", "never_heard_of"),
        bf16("never_heard_of", "llama"),
        bf16("never_heard_of", "qwen2"),
        bf16("gpt_neo"),
        {"architecture": "mobilenetv5_300m"},
        {"architecture": "vit_large_patch16_dinov3"},
        {"_class_name": "Transformer2DModel"},
        {"_class_name": "LTXVideoTransformer3DModel"},
    ],
    ids=str,
)
def test_any_other_checkpoint_gets_f32(ask, config):
    policy = ask(config, "T4")
    assert policy.common.weights == "f32"
    assert policy.common.activations == "f32"
    assert policy.model.f16.status == "unproven"


@pytest.mark.parametrize(
    ("arch", "dtype"),
    [("H100", "bf16"), ("MI100", "bf16"), ("M1", "f32"), ("RX 6800", "f32"), ("H100,T4", "f32")],
)
def test_the_safe_type_is_bf16_where_that_is_native(ask, arch, dtype):
    assert ask(NEW, arch).common.activations == dtype


@pytest.mark.parametrize(
    ("architecture", "tensor_type", "dtype"),
    [
        *((name, "q4_0", "f16") for name in ("llama", "qwen3moe", "qwen35", "command-r", "sdxl")),
        *((name, "q4_0", "f32") for name in ("never_heard_of", "gemma3", "ltxv")),
        ("never_heard_of", "f16", "f16"),
        ("never_heard_of", "bf16", "f32"),
    ],
)
def test_a_gguf_is_judged_by_its_architecture(ask, tmp_path, architecture, tensor_type, dtype):
    path = gguf(tmp_path / "model.gguf", {"w": (tensor_type, 32)}, architecture)
    assert ask(path, "T4").common.activations == dtype


def test_the_answer_gives_the_command_that_could_earn_f16(ask, tmp_path):
    folder = save(tmp_path / "my model/config.json", NEW).parent
    assert ask(folder, "T4").model.f16_check == f"dtprobe trial '{folder}' --dtype f16"


@pytest.mark.parametrize(("config", "arch"), [(NEW, "H100"), (NEW, "P40"), (bf16("llama"), "T4")])
def test_no_command_is_given_where_it_could_change_nothing(ask, config, arch):
    assert ask(config, arch).model.f16_check is None


def test_a_fault_that_trial_cannot_see_is_left_to_audit(ask):
    assert ask(bf16("gemma4"), "T4", training=True).model.f16_check.startswith("dtprobe audit")


def test_asking_for_f16_gives_it_to_the_weights_too(ask):
    policy = ask(NEW, "T4", dtype="f16")
    assert policy.common.weights == "f16"
    assert codes(policy) == ["f16-unproven"]


@pytest.mark.parametrize(("gib", "dtype"), [(2, "f32"), (10, "f16"), (40, "f32")])
def test_an_unproven_model_gets_f16_if_only_that_fits(ask, tmp_path, gib, dtype):
    policy = ask(split_model(tmp_path, [{"w": ("BF16", gib << 29)}], NEW), "T4")
    assert policy.common.activations == dtype
    assert ("f16-unproven" in codes(policy)) is (dtype == "f16")


def test_a_model_that_overflows_never_gets_f16_to_make_it_fit(ask, tmp_path):
    policy = ask(split_model(tmp_path, [{"w": ("BF16", 5 << 30)}], bf16("gemma2")), "T4")
    assert policy.common.activations == "f32"


@pytest.mark.parametrize(("engine", "config"), [("sglang", NEW), ("vllm", quantised(NEW, "awq"))])
def test_an_unproven_model_gets_f16_if_the_engine_takes_nothing_else(ask, engine, config):
    policy = ask(config, "T4", for_=engine)
    assert policy.engine.text == "--dtype float16"
    assert policy.common.activations == "f16"
    assert codes(policy) == ["f16-unproven"]


@pytest.mark.parametrize(("engine", "arch"), [("vllm", "T4"), ("vllm", "Arc A770")])
def test_an_engine_that_takes_f32_gets_it(ask, engine, arch):
    assert ask(NEW, arch, for_=engine).engine.dtype == "f32"


def test_each_part_of_a_pipeline_must_earn_f16(ask, tmp_path):
    folder = pipeline(
        tmp_path,
        "NewPipeline",
        unet=("UNet2DConditionModel", "F32"),
        text_encoder=("CLIPTextModelWithProjection", "F32"),
        new_encoder=("NewEncoderModel", "BF16"),
        f16_encoder=("NewEncoderModel", "F16"),
    )
    expected = {"unet": "f16", "text_encoder": "f16", "new_encoder": "f32", "f16_encoder": "f16"}
    assert part_types(ask(folder, "T4")) == expected


def test_a_part_keeps_the_f16_that_it_has_earned_beside_an_unproven_denoiser(ask, tmp_path):
    parts = {"transformer": ("NewModel", "BF16"), "text_encoder": ("CLIPTextModel", "F32")}
    folder = pipeline(tmp_path, "NewPipeline", **parts)
    assert part_types(ask(folder, "T4")) == {"transformer": "f32", "text_encoder": "f16"}
    assert set(part_types(ask(folder, "T4", force_f32=True)).values()) == {"f32"}


def test_a_pipeline_is_judged_by_its_denoiser_in_whichever_order_its_parts_come(ask, tmp_path):
    """A `prior` is the denoiser only where there is no transformer and no UNet."""
    parts = {"prior": ("PriorTransformer", "F32"), "transformer": ("NewModel", "F32")}
    policy = ask(pipeline(tmp_path, "NewPipeline", **parts), "T4")
    assert (policy.model.f16.status, policy.common.activations) == ("unproven", "f32")


def test_an_unproven_part_gets_f16_if_only_that_fits(ask, tmp_path):
    parts = {"unet": ("UNet2DConditionModel", "F16"), "encoder": ("NewModel", "BF16", 5 << 30)}
    policy = ask(pipeline(tmp_path, "NewPipeline", **parts), "T4")
    assert part_types(policy) == {"unet": "f16", "encoder": "f16"}
    assert "f16-unproven" in codes(policy)


def test_stable_diffusion_in_one_f32_file_gets_f16(ask, tmp_path):
    names = [
        "model.diffusion_model.input_blocks.0.0.weight",
        "cond_stage_model.transformer.text_model.encoder.layers.0.mlp.fc1.weight",
        "first_stage_model.decoder.conv_in.weight",
    ]
    path = safetensors(tmp_path / "v1-5-pruned.safetensors", dict.fromkeys(names, ("F32", 8)))
    assert part_types(ask(path, "T4")) == {"denoiser": "f16", "text_encoder": "f16", "vae": "f32"}


@pytest.mark.parametrize(("stored", "dtype"), [("BF16", "f32"), ("F16", "f16")])
def test_cogvideox_gets_f16_only_in_the_size_that_was_trained_in_it(ask, tmp_path, stored, dtype):
    transformer = ("CogVideoXTransformer3DModel", stored, 5 << 30)
    folder = pipeline(tmp_path, "CogVideoXPipeline", transformer=transformer)
    assert ask(folder, "V100-16GB").common.activations == dtype


@pytest.mark.parametrize("name", ["PyramidFluxTransformer", "PyramidDiffusionMMDiT"])
def test_pyramid_flow_overflows(ask, name):
    policy = ask({"_class_name": name}, "RTX 2080 Ti")
    assert policy.common.activations == "f32"
    assert "Pyramid-Flow#25" in policy.model.overflows_f16


def test_falcon_h1_gets_f16_only_for_inference(ask):
    assert ask(bf16("falcon_h1"), "T4").common.activations == "f16"
    assert ask(bf16("falcon_h1"), "T4", training=True).common.activations == "f32"


@pytest.mark.parametrize(("card", "dtype"), [("RX 5700 XT", "f32"), ("RX 6800", "f16")])
def test_stable_diffusion_gets_f32_on_rdna_1(ask, tmp_path, card, dtype):
    save(tmp_path / "model_index.json", SDXL)
    assert ask(tmp_path, card).common.activations == dtype


def test_rdna_1_keeps_f16_without_a_model_and_is_warned_of():
    policy = choose_policy(arch="RX 5700 XT")
    assert policy.common.activations == "f16"
    assert "grey images" in said(policy)


def test_no_family_is_listed_as_both_safe_and_always_overflowing():
    names = [name for row in runs_in_f16.SOURCES for name in row.names.split()]
    reports = {name: overflows.find([name]) for name in names}
    assert [name for name, row in reports.items() if row and row.when == "always"] == []


def test_each_family_that_overflows_only_in_training_has_a_source_for_inference():
    rows = [row for row in overflows.FAMILIES if row.when == "training"]
    assert [name for row in rows for name in row.names.split() if not runs_in_f16.find(name)] == []


@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."])
@pytest.mark.parametrize(
    ("tensor", "stored", "dtype"),
    [
        ("input_blocks.0.0.weight", "F32", "f16"),
        ("joint_blocks.0.context_block.adaLN_modulation.1.bias", "BF16", "f16"),
        ("double_blocks.0.img_attn.norm.key_norm.scale", "BF16", "f16"),
        ("head.modulation", "BF16", "f16"),
        ("patchify_proj.weight", "BF16", "f32"),
        ("layers.0.adaLN_modulation.0.weight", "F16", "f32"),
        ("txt_in.individual_token_refiner.blocks.0.adaLN_modulation.1.bias", "F16", "f32"),
    ],
)
def test_a_denoiser_in_a_bare_file_is_known_by_a_tensor(
    ask, tmp_path, prefix, tensor, stored, dtype
):
    path = safetensors(tmp_path / "download.safetensors", {prefix + tensor: (stored, 8)})
    policy = ask(path, "T4")
    assert policy.common.activations == dtype
    assert policy.model.fits is True


def test_gemma_as_a_bare_text_encoder_overflows_although_it_is_stored_in_f16(ask, tmp_path):
    tensors = {"model.layers.0.pre_feedforward_layernorm.weight": ("F16", 8)}
    path = safetensors(tmp_path / "encoder_fp16.safetensors", tensors)
    assert ask(path, "T4").common.activations == "f32"


@pytest.mark.parametrize("name", ["mobilebert", "pegasus", "dinov3_vit"])
def test_a_family_that_overflows_gets_f32_although_its_examples_use_f16(ask, name):
    policy = ask({"model_type": name, "dtype": "float32"}, "T4")
    assert policy.common.activations == "f32"
    assert policy.model.f16.status == "overflows"


QWEN3_8B = {"model_type": "qwen3", "dtype": "bfloat16", "hidden_size": 4096, "vocab_size": 151936}


@pytest.mark.parametrize(
    ("folder", "changes", "named"),
    [
        ("model", {"vocab_size": 151665}, "Qwen3-Embedding-8B"),
        ("model", {"vocab_size": 151665, "dtype": "float16"}, "Qwen3-Embedding-8B"),
        ("models--Qwen--Qwen3-Embedding-8B/snapshots/1d8a", {}, "Qwen3-Embedding-8B"),
        ("stella_en_1.5B_v5", {"model_type": "qwen2"}, "stella_en_1.5B_v5"),
        ("Qwen3-8B", {}, None),
        ("Qwen3-Embedding-4B", {"vocab_size": 151665, "hidden_size": 2560}, None),
        ("qwen3-embedding-8b/reranker", {"model_type": "llama"}, None),
    ],
)
def test_a_report_about_a_checkpoint_overrides_its_familys_row(tmp_path, folder, changes, named):
    path = save(tmp_path / folder / "config.json", QWEN3_8B | changes)
    policy = choose_policy(model=path.parent, arch="V100")
    assert policy.common.activations == ("f32" if named else "f16")
    assert (f"{named} overflows f16" in policy.common.reason) == bool(named)


def test_a_gguf_of_a_reported_checkpoint_is_known_by_its_sizes(tmp_path):
    tensors, keys = {"token_embd.weight": ("f16", 4096, 151665)}, {"qwen3.embedding_length": 4096}
    path = gguf(tmp_path / "model.gguf", tensors, "qwen3", keys=keys)
    assert "#164" in choose_policy(model=path, arch="V100").model.overflows_f16
