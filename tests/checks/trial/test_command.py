"""Trials that go through a real worker, and the input that is refused before one starts."""

import json
import sys
from fnmatch import fnmatchcase

import pytest

from dtprobe.api.trial import try_model
from dtprobe.core.problems import InputError
from tests.checks.trial.reading import every_mode, having, results
from tests.support import dtprobe, interpreter, package, run, write

LLAMA = {"model_type": "llama"}
NO_NETWORK = """
import os, sys
def watch(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(9)
sys.addaudithook(watch)
sys.modules["dtprobe"] = None
"""


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "model", {"config.json": json.dumps(LLAMA)})


def downloaded(name):
    """The name of a model that is now in the Hugging Face cache."""
    package("torch"), package("transformers")
    files = ["*.json", "*.txt", "*.model", "model.safetensors"]
    call = f"snapshot_download({name!r}, allow_patterns={files}, ignore_patterns='*/*')"
    if run([sys.executable, "-c", f"from huggingface_hub import snapshot_download; {call}"]).code:
        pytest.skip(f"needs the network, for {name}")
    return name


def test_flan_t5_survives_f16_only_as_loaded(tmp_path):
    """The worker has neither dtprobe nor the network."""
    name, python = downloaded("google/flan-t5-small"), interpreter(tmp_path, NO_NETWORK)
    done = dtprobe("trial", name, "-d", "cpu", "--python", python, "--json")
    assert done.code == 0
    assert done.err == ""
    assert having(done, "fail") == {"f16 cast", "f16 autocast"}
    cast = results(done)["f16 cast"]
    assert cast["first_overflow"].endswith(".wo")
    assert 0.01 < cast["relative_error"] < 1
    assert 200_000 < done.json["peak"]["value"] < 300_000
    assert any(fnmatchcase(cast["first_overflow"], k) for k in done.json["keep_in_f32"]["modules"])
    assert all(results(done)[name]["top1_agreement"] > 0.9 for name in every_mode("bf16"))


@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "openai/whisper-tiny", "microsoft/resnet-50"]
)
def test_ordinary_bf16_rounding_passes(name):
    done = dtprobe("trial", downloaded(name), "-d", "cpu", "--dtype", "bf16", "--json")
    assert done.code == 0
    assert having(done, "pass") == {"f32 load", *every_mode("bf16")}
    assert results(done)["bf16 load"]["relative_error"] > 0.01


@pytest.mark.gpu
def test_a_planted_overflow_is_found_on_a_gpu(request, models):
    if not dtprobe("list", "-d", "gpu", "--json").json["devices"]:
        pytest.skip("needs a GPU")
    request.getfixturevalue("recorded")
    done = dtprobe("trial", models / "planted", "--dtype", "f16,bf16", "--json")
    assert done.code == 1
    assert having(done, "fail") == every_mode("f16")
    assert "cpu" not in {each["device"] for each in done.json["results"]}
    assert done.json["keep_in_f32"]["modules"][0] == "model.layers.1.mlp.down_proj"


@pytest.mark.parametrize("library", ["torch", "transformers"])
def test_a_missing_library_is_one_line(folder, tmp_path, library):
    if library != "torch":
        package("torch")
    python = interpreter(tmp_path, f"import sys; sys.modules[{library!r}] = None")
    done = dtprobe("trial", folder, "-d", "cpu", "--python", python)
    assert done.code == 3
    assert done.out.splitlines()[-1].startswith("INCOMPLETE")
    assert done.err.count("\n") == 1
    assert f"{library} is " in done.err
    assert str(python) in done.err


def test_a_library_that_fails_to_import_is_named_with_its_error(folder, tmp_path):
    package("torch"), package("transformers")
    # This is how a torchvision that was built for another torch fails.
    files = {
        "torchvision/__init__.py": "raise RuntimeError('operator torchvision::nms does not exist')",
        "torchvision-0.30.0.dist-info/METADATA": "Name: torchvision\nVersion: 0.30.0\n",
    }
    python = interpreter(write(tmp_path / "site", files))
    write(folder, {"config.json": json.dumps({"model_type": "resnet"})})
    done = dtprobe("trial", folder, "-d", "cpu", "--python", python)
    assert done.code == 3
    assert "torchvision is installed" in done.err
    assert "operator torchvision::nms does not exist" in done.err


def test_a_worker_that_the_kernel_kills_is_put_down_to_memory(folder, tmp_path):
    package("torch")
    kill = "import os, sys\nsys.addaudithook(lambda e, a: e == 'exec' and "
    kill += "'transformers' in str(a[0]) and os.kill(os.getpid(), 9))"
    found = try_model(folder, device="cpu", python=interpreter(tmp_path, kill))
    assert found.exit_code == 3
    assert "out of memory" in found.problems[0].message


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"config.json": {**LLAMA, "quantization_config": {"quant_method": "fp8"}}}, "quantised"),
        (
            {"model_index.json": {"_class_name": "FluxPipeline", "vae": ["diffusers", "VAE"]}},
            "diffusers",
        ),
    ],
)
def test_what_has_no_trial_is_one_line(tmp_path, files, words):
    write(tmp_path, {name: json.dumps(content) for name, content in files.items()})
    done = dtprobe("trial", tmp_path)
    assert done.refused(words)
    assert done.err.count("\n") == 1


@pytest.mark.parametrize(
    ("name", "words"),
    [("model.onnx", "ONNX"), ("model.py", "dtprobe audit"), ("net.pt2", "torch.export")],
)
def test_a_file_of_another_kind_is_called_what_it_is(tmp_path, name, words):
    done = dtprobe("trial", write(tmp_path, {name: "import torch"}) / name)
    assert done.refused(words)
    assert "--model" not in done.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"model": "hf://org/name"}, "local copy"),
        ({"model": "no-such/model"}, "not in the Hugging Face cache"),
        ({"model": "-"}, "standard input"),
        ({"dtype": "e4m3fn"}, "e4m3fn"),
        ({"prompt": [""]}, "empty"),
        ({"prompt": ["a"] * 257}, "256"),
        ({"python": "no-such-python"}, "not a program"),
        ({"device": "cuda:99x"}, "unknown device"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(folder, arguments, words):
    with pytest.raises(InputError, match=words):
        try_model(**{"model": folder, **arguments})
