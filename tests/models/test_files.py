"""Models as people have them."""

import os

import pytest

from dtprobe.core.problems import InputError
from dtprobe.models import locate, read
from dtprobe.models.folders import LocalFolder
from tests.models.files import GEMMA, LLAMA, SDXL, gguf, safetensors, save, split_model
from tests.support import package

WEIGHT_FILES = [{"a.weight": ("BF16", 64, 8)}, {"b.weight": ("BF16", 32, 8), "ids": ("I64", 4)}]
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


@pytest.mark.parametrize(
    "name", ["", "config.json", "model.safetensors.index.json", "model-00002-of-00002.safetensors"]
)
def test_any_file_of_a_split_model_stands_for_all_of_it(tmp_path, name):
    model = read(str(split_model(tmp_path, WEIGHT_FILES) / name))
    assert model.type == "llama"
    assert model.dtype == "bf16"
    assert model.quantized == (())
    assert model.problems == (())
    assert [model.weights.size(dtype) for dtype in ("f16", "f32")] == [768 * 2 + 32, 768 * 4 + 32]


def test_only_headers_are_read(tmp_path, monkeypatch):
    asked, real = [], LocalFolder.read
    monkeypatch.setattr(LocalFolder, "read", lambda *a: asked.append(a[3]) or real(*a))
    safetensors(tmp_path / "model.safetensors", {"w": ("BF16", 1 << 30)})
    gguf(tmp_path / "m.gguf", {"w": ("q8_0", 1 << 30)})
    assert {read(str(path)).parameters for path in tmp_path.iterdir()} == {1 << 30}
    assert sum(asked) < 300_000


def test_an_index_gives_the_size_until_the_weight_files_are_there(tmp_path):
    split_model(tmp_path, [{"a": ("BF16", 100)}, {"b": ("BF16", 50)}])
    found = []
    for file in sorted(tmp_path.glob("*.safetensors")):
        file.unlink()
        model = read(str(tmp_path))
        found.append((model.weights.size("f32"), [problem.code for problem in model.problems]))
    assert found == [(600, ["weights-unread"]), (600, [])]
    save(tmp_path / "config.json", {"model_type": "t5"})
    assert read(str(tmp_path)).weights is None  # 300 bytes of an unknown type


@pytest.mark.parametrize("name", ["", "model-00000-of-00001.safetensors"])
def test_weight_files_that_count_from_zero_need_no_index(tmp_path, name):
    for at in (0, 1):
        safetensors(tmp_path / f"model-0000{at}-of-00001.safetensors", {f"w{at}": ("F16", 8)})
    assert read(str(tmp_path / name)).parameters == 16


def test_a_lone_weight_file_takes_the_size_from_its_index(tmp_path):
    (split_model(tmp_path, WEIGHT_FILES) / "model-00001-of-00002.safetensors").unlink()
    assert read(str(tmp_path / "model-00002-of-00002.safetensors")).stored_bytes == 768 * 2 + 32


def test_copies_of_the_weights_are_not_counted_twice(tmp_path):
    split_model(tmp_path, WEIGHT_FILES)
    for name in ("consolidated", "model.fp16", "adapter_model"):
        safetensors(tmp_path / f"{name}.safetensors", {"w": ("F16", 7)})
    assert read(str(tmp_path)).parameters == 772


def test_saved_causal_masks_are_stored_and_not_loaded(tmp_path):
    """distilgpt2 has six of these, which are 7.7% of its parameters' size."""
    tensors = {"h.0.attn.bias": ("F32", 1, 1, 1024, 1024), "h.0.attn.c_attn.bias": ("F32", 2304)}
    model = read(str(split_model(tmp_path, [tensors], {"model_type": "gpt2"})))
    assert model.stored_bytes == 4 * (1024 * 1024 + 2304)
    assert model.weights.size("f16") == 2 * 2304


@pytest.mark.parametrize(
    ("tied", "names", "loaded"),
    [
        (True, ["model.embed_tokens", "lm_head"], 1),
        (False, ["model.embed_tokens", "lm_head"], 2),
        (True, ["lm_head"], 1),
    ],
)
def test_a_tied_output_layer_is_loaded_once(tmp_path, tied, names, loaded):
    files = [{f"{name}.weight": ("BF16", 100)} for name in names]
    folder = split_model(tmp_path, files, {**LLAMA, "tie_word_embeddings": tied})
    assert read(str(folder)).parameters == 100 * loaded


@pytest.mark.parametrize("draft", ["model.layers.2.w", "mtp.fc.weight"])
def test_a_draft_layer_is_stored_and_not_loaded(tmp_path, draft):
    tensors = dict.fromkeys(["model.layers.0.w", "model.layers.1.w", draft], ("BF16", 100))
    config = {**LLAMA, "num_hidden_layers": 2, "num_nextn_predict_layers": 1}
    assert read(str(split_model(tmp_path, [tensors], config))).parameters == 200


def test_a_pickle_is_never_opened(tmp_path):
    save(tmp_path / "config.json", LLAMA)
    os.mkfifo(tmp_path / "pytorch_model.bin")  # opening it would hang
    assert read(str(tmp_path)).weights is None
    with pytest.raises(InputError, match="pickle"):
        read(str(tmp_path / "pytorch_model.bin"))


def test_a_clone_without_git_lfs_still_has_its_configuration(tmp_path):
    save(tmp_path / "config.json", GEMMA)
    pointer = save(tmp_path / "model.safetensors", POINTER)
    model = read(str(tmp_path))
    assert model.type == "gemma3"
    assert model.weights is None
    assert model.problems[0].code == "weights-unread"
    for path in (pointer, save(tmp_path / "m.gguf", POINTER)):
        with pytest.raises(InputError, match="Git LFS pointer"):
            read(str(path))


def test_an_adapter_points_to_its_base(tmp_path):
    save(tmp_path / "adapter_config.json", {"peft_type": "LORA", "base_model_name_or_path": "a/b"})
    with pytest.raises(InputError, match="adapter") as refusal:
        read(str(tmp_path))
    assert "a/b" in refusal.value.hint


@pytest.mark.parametrize(
    ("stated", "stored", "dtype"),
    [(None, "F16", "f16"), ("float16", "BF16", "bf16"), ("bfloat16", "F32", "bf16")],
)
def test_headers_and_the_configuration_together_give_the_dtype(tmp_path, stated, stored, dtype):
    config = {"model_type": "llama", "dtype": stated}
    assert read(str(split_model(tmp_path, [{"w": (stored, 8)}], config))).dtype == dtype


@pytest.mark.parametrize(
    ("tensors", "formats"),
    [
        ({"w.weight": ("F8_E4M3", 64), "w.weight_scale": ("F32", 1)}, ("e4m3fn",)),
        ({"w.weight": ("F8_E5M2", 64)}, ("e5m2",)),
        ({"w.weight": ("U8", 64), "w.weight_scale": ("F8_E4M3", 8), "w.weight_scale_2": ("F32",)},
         ("nvfp4",)),
        ({"w_blocks": ("U8", 64), "w_scales": ("U8", 4)}, ("mxfp4",)),
        ({"w.weight": ("U8", 64), "w.weight.quant_state.bitsandbytes__nf4": ("U8", 9)}, ("nf4",)),
        ({"w.qweight": ("I32", 64), "w.scales": ("F16", 2)}, ("unknown",)),
        ({"w.weight": ("F16", 64), "position_ids": ("I64", 512), "attn.bias": ("U8", 512)}, ()),
    ],
)  # fmt: skip
def test_a_file_without_a_configuration_shows_its_quantisation(tmp_path, tensors, formats):
    assert read(str(safetensors(tmp_path / "w.safetensors", tensors))).quantized == formats


def test_quantised_weights_and_their_scales_keep_their_size(tmp_path):
    tensors = {"w": ("F8_E4M3", 1000), "w_scale_inv": ("F32", 10), "embed": ("BF16", 100)}
    config = {**LLAMA, "quantization_config": {"quant_method": "fp8"}}
    weights = read(str(split_model(tmp_path, [tensors], config))).weights
    assert weights.size("bf16") == 1240
    assert weights.size("f32") == 1440
    assert weights.size("bf16", expanded=True) == 2200


@pytest.mark.parametrize("order", "<>")
def test_a_gguf_lists_its_types_with_the_commonest_first(tmp_path, order):
    tensors = {"n": ("f32", 8), "o": ("q6_k", 256), "w": ("q4_k", 256, 8), "x": (99, 64)}
    words = [f"token{at}" * (at % 7) for at in range(20_000)]
    path = gguf(tmp_path / "sha256-0a", tensors, "gemma3", keys={"tokens": words}, order=order)
    model = read(str(path))
    assert model.type == "gemma3"
    assert model.quantized == (("q4_k", "q6_k", "unknown"))
    assert model.weights.size("f32") == 32 + 210 + 8 * 144 + 64
    assert model.family.when == "always"


def test_ggmls_newest_type_has_its_name_and_size(tmp_path):
    model = read(str(gguf(tmp_path / "m.gguf", {"w": (42, 64)})))
    assert model.quantized == (("q2_0",))
    assert model.stored_bytes == 18


def test_a_split_gguf_is_read_whole_from_any_part(tmp_path):
    keys = {"split.count": 2, "split.tensors.count": 2}
    first = gguf(tmp_path / "m-00001-of-00002.gguf", {"a": ("q8_0", 32)}, keys=keys)
    second = gguf(tmp_path / "m-00002-of-00002.gguf", {"b": ("q4_0", 64)}, "", keys=keys)
    gguf(tmp_path / "mmproj-f16.gguf", {"c": ("f16", 32)}, "clip")
    for path in (first, second, tmp_path):
        assert read(str(path)).type == "llama"
        assert read(str(path)).weights.stored_bytes == 70
    second.unlink()
    with pytest.raises(InputError, match=r"m-00002-of-00002\.gguf is missing"):
        read(str(first))
    with pytest.raises(InputError, match="has 2 files"):
        read(str(first.rename(tmp_path / "renamed.gguf")))


def test_a_folder_of_several_models_is_not_guessed_at(tmp_path):
    for kind in ("q4_0", "q8_0"):
        gguf(tmp_path / f"m-{kind}.gguf", {"w": (kind, 32)})
    with pytest.raises(InputError, match=r"several models: m-q4_0\.gguf and m-q8_0\.gguf"):
        read(str(tmp_path))
    save(tmp_path / "config.json", LLAMA)
    assert [problem.code for problem in read(str(tmp_path)).problems] == ["weights-unread"]


def test_what_ggufs_own_writer_makes_is_read_as_its_reader_reads_it(tmp_path):
    package("gguf")
    import gguf as peer
    import numpy as np

    writer = peer.GGUFWriter(tmp_path / "m.gguf", "qwen2")
    writer.add_custom_alignment(64)
    writer.add_token_list(["é", "", "b"])
    writer.add_token_scores([0.5, 1.0, 2.0])
    writer.add_bool("flag", True)
    kinds = {kind: sizes for kind, sizes in peer.GGML_QUANT_SIZES.items() if kind.name != "Q8_1"}
    for kind, (_, size) in kinds.items():
        writer.add_tensor(kind.name, np.zeros((3, 2 * size), np.uint8), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    model, tensors = read(str(tmp_path / "m.gguf")), peer.GGUFReader(tmp_path / "m.gguf").tensors
    assert model.weights.stored_bytes == sum(tensor.n_bytes for tensor in tensors)
    assert model.parameters == sum(tensor.n_elements for tensor in tensors)
    assert {*model.quantized} == {kind.name.lower() for kind in kinds if kinds[kind][0] > 1}


def test_what_safetensors_own_writer_makes_is_read(tmp_path):
    package("safetensors")
    import numpy as np
    from safetensors.numpy import save_file

    tensors = {
        "w": np.zeros((5, 3), "f2"),
        "none": np.zeros((0, 4), "f4"),
        "one": np.ones((), "f4"),
    }
    save_file(tensors, tmp_path / "blob", {"dtype": "mine", "shape": "round"})
    model = read(str(tmp_path / "blob"))
    assert model.dtype == "f16"
    assert model.parameters == 16
    assert model.weights.stored_bytes == 34


def test_a_pipeline_is_its_models_and_takes_the_denoisers_dtype(tmp_path):
    save(tmp_path / "model_index.json", SDXL)
    save(tmp_path / "text_encoder/config.json", {"model_type": "clip", "torch_dtype": "float16"})
    save(tmp_path / "unet/config.json", {"_class_name": "UNet2DConditionModel"})
    for name, dtype in (("", "F32"), (".fp16", "F16")):
        safetensors(tmp_path / f"unet/diffusion_pytorch_model{name}.safetensors", {"w": (dtype, 8)})
    model = read(str(tmp_path))
    assert model.dtype == "f32"
    assert model.parameters is None
    families = {name: bool(part.family) for name, part in model.parts.items()}
    assert families == {"text_encoder": False, "unet": False, "vae": True}


def test_a_vae_without_its_configuration_is_taken_to_upcast(tmp_path):
    path = safetensors(tmp_path / "vae.safetensors", {"decoder.mid.block_1.bias": ("F32", 8)})
    assert read(str(path)).family.when == "always"


def test_a_diffusion_model_in_one_file_has_its_parts(tmp_path):
    names = ("model.diffusion_model.w", "first_stage_model.w", "text_encoders.t5.DenseReluDense.wo")
    model = read(str(safetensors(tmp_path / "xl.safetensors", dict.fromkeys(names, ("F16", 8)))))
    families = {name: bool(part.family) for name, part in model.parts.items()}
    assert families == {"denoiser": False, "vae": True, "text_encoder": True}


@pytest.mark.parametrize(
    ("variable", "inside"),
    [("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_a_name_is_found_in_the_hugging_face_cache(tmp_path, monkeypatch, variable, inside):
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    repository = tmp_path / inside / "models--org--name"
    save(repository / "snapshots/aaa111/config.json", LLAMA)
    save(repository / "refs/main", b"bbb222\n")
    (new := repository / "snapshots/bbb222").mkdir()
    (new / "config.json").symlink_to(save(repository / "blobs/ccc", GEMMA))
    assert locate("org/name") == locate(str(repository)) == str(new)
    names = ("org/name", "org/name@aaa", "org/name/config.json")
    assert [read(name).type for name in names] == ["gemma3", "llama", "gemma3"]
    with pytest.raises(InputError, match="not in the Hugging Face cache") as refusal:
        read("org/other")
    assert "hf://org/other" in refusal.value.hint
    with pytest.raises(InputError, match="local copy"):
        locate("hf://org/name")


def test_a_configuration_of_another_librarys_kind_leaves_the_weights_to_tell(tmp_path):
    model = read(str(split_model(tmp_path, [{"w": ("BF16", 100)}], {"dim": 8})))
    assert model.type is None
    assert model.dtype == "bf16"
    assert model.stored_bytes == 200
    assert read(str(save(tmp_path / "ssm/config.json", {"ssm_cfg": {}}))).type == "mamba"
