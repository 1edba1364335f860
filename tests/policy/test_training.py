"""`--training` keeps f32 weights under autocast, and scales the loss for f16."""

import json
import re
import textwrap
from pathlib import Path

import pytest

from dtprobe import choose_policy
from tests.policy.helpers import quantised
from tests.policy.sized import GIB, LLAMA_8B
from tests.support import dtprobe, run, tool


@pytest.mark.parametrize(
    ("arch", "more", "dtype"),
    [
        ("V100", {}, "f16"),
        ("4090", {}, "bf16"),
        ("gfx908", {}, "bf16"),
        ("sm_61", {}, "f32"),
        ("V100", {"needs_range": True}, "f32"),
    ],
)
def test_the_weights_are_f32_and_only_f16_scales_the_loss(arch, more, dtype):
    policy = choose_policy(arch=arch, training=True, **more)
    for each in (policy.common, *policy.devices):
        assert (each.weights, each.compute, each.activations) == ("f32", dtype, dtype)
        assert each.loss_scaling is (dtype == "f16")


def test_shards_that_share_f16_scale_the_loss_and_inference_never_does():
    policy = choose_policy(arch=["T4", "H100"], training=True)
    assert [each.loss_scaling for each in (policy.common, *policy.devices)] == [True, True, False]
    inference = choose_policy(arch="T4").common
    assert (inference.weights, inference.loss_scaling) == ("f16", False)


@pytest.mark.parametrize("engine", [None, "torch", "transformers", "deepspeed"])
def test_trained_weights_are_sized_in_f32(sized, engine):
    model = sized(LLAMA_8B, 2, "H100", training=True, for_=engine).model
    assert (model.weight_formats, model.weight_bytes) == (("f32",), 4 * GIB)


def test_frozen_quantised_weights_keep_their_format(sized):
    awq = quantised(LLAMA_8B, "awq")
    policy = sized(awq, 2, "T4", training=True, for_="accelerate")
    assert (policy.model.weight_formats, policy.model.weight_bytes) == (("int4",), 2 * GIB)
    assert policy.engine.note is None


def test_each_setting_says_what_it_can_and_a_note_says_the_rest():
    exports = choose_policy(arch="V100", training=True, for_="env").engine.text
    assert "DTPROBE_WEIGHTS='f32'" in exports
    assert "DTPROBE_LOSS_SCALING='true'" in exports
    done = dtprobe("policy", "--arch=V100", "--training", "--for=torch")
    assert done.out == "torch.float16\n"
    assert all(word in done.err for word in ("f32", "autocast", "GradScaler"))
    assert choose_policy(arch="V100", for_="transformers").engine.note is None


def test_the_text_points_to_audit_only_for_16_bits():
    assert "dtprobe audit" in dtprobe("policy", "--arch=4090", "--training").out
    assert "audit" not in dtprobe("policy", "--arch=sm_61", "--training").out


def printed_loop(arch):
    text = dtprobe("policy", "--arch", arch, "--training").out
    loop = textwrap.dedent(re.search(r"(^    .*\n)+", text, re.MULTILINE)[0])
    return loop.replace('"cuda"', '"cpu"')


def printed_setting(engine):
    setting = choose_policy(device="cpu", dtype="bf16", training=True, for_=engine).engine
    return engine, setting.text, re.search(r"dtype=[\w.]+", setting.note)[0]


@pytest.fixture(scope="module")
def errors():
    python, ways = tool("shelf/bin/python"), {}
    for arch, half in (("V100", "half"), ("4090", "bfloat16")):
        loop = printed_loop(arch)
        ways[arch] = "loop", loop, ""
        without_scaler = printed_loop("4090").replace("bfloat16", half)
        ways[f"{arch}, cast"] = "loop", without_scaler.replace(".float()", f".{half}()"), ""
    for engine in ("transformers", "accelerate"):
        ways[engine] = printed_setting(engine)
        ways[f"{engine}, cast"] = *ways[engine][:2], ""
    judge = Path(__file__).parent / "engine_judges/train_judge.py"
    done = run([python, judge], {"CUDA_VISIBLE_DEVICES": ""}, json.dumps(ways))
    assert done.code == 0, done.err
    return json.loads(done.out.splitlines()[-1])


@pytest.mark.parametrize("way", ["V100", "4090", "transformers", "accelerate"])
def test_what_is_printed_trains_as_f32_does_and_16_bit_weights_do_not(errors, way):
    assert errors[way] < 0.1
    assert not errors[f"{way}, cast"] < 0.5, "neither NaN nor lost updates"


def test_accelerates_own_parser_takes_the_split(sized):
    flags = sized(LLAMA_8B, 15, "8xH100", for_="accelerate", context=4096).engine.text
    program = (
        "from accelerate.commands.launch import launch_command_parser as parser;"
        "given = parser().parse_args(); print(given.use_fsdp, given.num_processes)"
    )
    done = run([tool("shelf/bin/python"), "-c", program, *flags.split(), "train.py"])
    assert done.out.split() == ["True", "8"], done.err
