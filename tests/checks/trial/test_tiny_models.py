"""Each test reads a run of `scenarios.py`."""

import pytest

from tests.checks.trial.reading import every_mode, having, results


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("sound", "text"),
        ("encoder", "text"),
        ("new head", "text"),
        ("classifier", "text"),
        ("masks", "text"),
        ("image", "image"),
        ("clip", "text and image"),
        ("speech", "speech"),
    ],
)
def test_a_sound_model_passes_with_the_rounding_error_of_each_type(runs, name, kind):
    run = runs[name]
    assert run.code == 0
    assert having(run, "pass") == {"f32 load", *every_mode("f16", "bf16")}
    errors = {key: each["relative_error"] for key, each in results(run).items()}
    for mode in ("load", "cast", "autocast"):
        assert 0 < errors[f"f16 {mode}"] < errors[f"bf16 {mode}"] < 0.02
    assert run.json["peak"]["value"] < 100
    assert not any(each["worst_layer"] for each in run.json["results"])
    assert {each["kind"] for each in run.json["inputs"]} == {kind}


def test_a_planted_overflow_is_found_in_its_module_and_saved_by_keeping_that_in_f32(runs):
    run, planted = runs["planted"], "model.layers.1.mlp.down_proj"
    assert having(run, "fail") == every_mode("f16")
    assert {results(run)[name]["first_overflow"] for name in every_mode("f16")} == {planted}
    assert results(run)["f16 load"]["relative_error"] is None
    peak, kept = run.json["peak"], run.json["keep_in_f32"]
    assert peak["module"].startswith("model.layers.1")
    assert peak["headroom"] == 65504 / peak["value"] < 1
    assert kept["modules"][0] == planted
    assert not kept["automatic"]
    assert kept["relative_error"] < 0.01
    assert kept["share_of_weights"] < 0.1
    assert planted in run.json["recommendation"]


def test_weights_of_a_module_that_has_children_are_named_and_counted(runs):
    kept = runs["experts"].json["keep_in_f32"]
    assert "model.layers.1.mlp.experts" in kept["modules"]
    assert 0.1 < kept["share_of_weights"] < 0.3


def test_a_model_that_chooses_among_texts_runs(runs):
    run = runs["choices"]
    assert run.code == 0
    assert having(run, "pass") == {"f32 load", *every_mode("bf16")}
    assert run.json["recommendation"].endswith("of this device, not because of the model.")


def test_only_a_named_type_or_the_policys_decides_the_exit_code(runs):
    assert [runs[f"planted{end}"].code for end in ("", " in bf16", " as text")] == [0, 0, 1]
    assert set(results(runs["planted in bf16"])) == {"f32 load", *every_mode("bf16")}


def test_the_screen_starts_with_the_advice_and_ends_with_its_limits(runs):
    out = runs["planted as text"].out
    assert out.startswith("Use f32, which agrees with `policy`. f16 fails in every mode.")
    assert "A pass speaks only for these inputs" in out.split("\n\n")[-1]
    assert max(map(len, out.splitlines())) <= 80


def test_an_overflow_that_the_model_clamps_fails_though_the_output_is_close(runs):
    run = runs["clamped"]
    assert having(run, "fail") == {"f16 cast", "f16 autocast"}
    cast = results(run)["f16 cast"]
    assert cast["first_overflow"] == "encoder.block.1.layer.1.DenseReluDense.wo"
    assert cast["relative_error"] < 0.1
    assert run.json["keep_in_f32"]["automatic"]
    assert "encoder.block.*.layer.*.DenseReluDense.wo" in run.json["recommendation"]


def test_an_overflow_between_modules_belongs_to_the_one_that_holds_them(runs):
    run = runs["product"]
    assert results(run)["f16 load"]["first_overflow"] == "model.layers.2.mlp"
    assert run.json["peak"]["module"] == "model.layers.2.mlp"
    assert "model.layers.2.mlp.up_proj" in run.json["keep_in_f32"]["modules"]


def test_an_overflow_that_never_leaves_its_module_is_found(runs):
    load = results(runs["hidden"])["f16 load"]
    assert load["status"] == "fail"
    assert load["first_overflow"] == "mixer"
    assert load["relative_error"] == pytest.approx(1)


def test_a_run_that_is_far_off_fails_without_overflow_and_no_cure_is_claimed(runs):
    run = runs["underflow"]
    assert having(run, "fail") == {"f16 load", "f16 cast"}
    assert results(run)["f16 load"]["first_overflow"] is None
    assert results(run)["f16 load"]["worst_layer"] == "mixer"
    assert results(run)["f16 load"]["reason"].endswith("It grows most in mixer")
    assert run.json["keep_in_f32"] is None


def test_the_layer_is_looked_for_on_the_input_that_failed(runs):
    """The first input is a single token, which this fault leaves alone."""
    for name in ("f16 load", "f16 cast"):
        assert results(runs["later tokens"])[name]["reason"].endswith("It grows most in mixer")


def test_a_pass_that_is_near_its_limit_names_the_layer(runs):
    assert runs["coarse"].code == 0
    assert "In bf16 the error grows most in mixer." in runs["coarse"].out


def test_a_weight_that_f16_cannot_hold_fails_even_if_no_input_uses_it(runs):
    run = runs["unused weight"]
    assert run.json["oversized_weights"] == [{"name": "model.embed_tokens.weight", "value": 1e5}]
    assert run.code == 1
    assert having(run, "fail") == {"f16 load", "f16 cast"}
    assert results(run)["f16 cast"]["first_overflow"] == "model.embed_tokens"


def test_prompts_replace_the_built_in_inputs(runs):
    assert [each["tokens"] for each in runs["prompts"].json["inputs"]] == [4, 64]
    assert "prompt 2 was cut" in runs["prompts"].err
    for name, ending in (("own image", "own.png"), ("own speech", "own.wav")):
        (given,) = runs[name].json["inputs"]
        assert runs[name].code == 0
        assert given["name"].endswith(ending)


def test_a_model_that_reads_and_sees_gets_both(runs):
    assert {each["kind"] for each in runs["llava"].json["inputs"]} == {"text", "text and image"}
    assert runs["llava"].code == 0
    assert runs["llava"].problems == []


def test_what_stands_in_for_a_missing_part_is_said(runs):
    assert runs["no tokenizer"].problems == [("warning", "partial-inputs")]
    assert runs["new head"].problems == [("warning", "missing-weights")]


@pytest.mark.parametrize("name", ["one file", "pickle"])
def test_the_same_weights_give_the_same_error_however_they_are_named(runs, name):
    ours, usual = (results(runs[each])["bf16 load"] for each in (name, "sound"))
    assert ours["relative_error"] == pytest.approx(usual["relative_error"], rel=0.05)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("untrusted", "--trust-remote-code"),
        ("pickle with code", "cannot load its weights"),
        ("no weights", "cannot load its weights"),
        ("other weights", "its files lack"),
        ("no tokenizer for a prompt", "no tokenizer"),
        ("another tokenizer", "it has only 9"),
        ("text for an image", "takes an image file"),
    ],
)
def test_bad_input_is_one_line(runs, name, words):
    assert runs[name].refused(words)
    assert runs[name].err.count("\n") == 1


def test_no_code_of_the_models_runs_unasked(recorded):
    assert not recorded["untrusted"]["ran"]
    assert not recorded["pickle with code"]["ran"]


def test_a_wrong_kernel_is_not_blamed_on_the_type(runs):
    run = runs["wrong bf16 kernel"]
    assert run.code == 1
    assert having(run, "fail") == every_mode("bf16")
    assert results(run)["bf16 load"]["cause"] == "wrong-kernel"
    assert results(run)["bf16 load"]["operation"] == "silu"
    assert "no fault of bf16" in run.json["recommendation"]


@pytest.mark.parametrize("name", ["kernel wrong in every type", "kernel that gives NaN"])
def test_a_wrong_kernel_fails_the_reference_too(runs, name):
    assert runs[name].code == 1
    assert results(runs[name])["f32 load"]["cause"] == "wrong-kernel"
    assert runs[name].json["recommended_dtype"] is None


def test_widened_matmuls_give_the_same_error_and_are_declared(runs):
    widened, plain = (results(runs[name])["f16 load"] for name in ("emulated", "native"))
    assert widened["widened"]
    assert not plain["widened"]
    assert widened["relative_error"] == pytest.approx(plain["relative_error"], rel=0.2)
    assert "only emulates f16" in runs["emulated as text"].out
    assert "emulates" not in runs["native as text"].out


def test_widening_does_not_hide_a_wrong_matmul_kernel(runs):
    assert results(runs["wrong emulated kernel"])["f16 load"]["operation"] == "mm"


def test_a_nan_weight_is_named(runs):
    assert runs["NaN weight"].code == 3
    assert "lm_head.weight holds NaN" in runs["NaN weight"].err


def test_a_nan_weight_that_no_input_reaches_is_a_warning(runs):
    assert runs["unused NaN"].problems == [("warning", "damaged-weights")]
    assert "model.embed_tokens.weight" in runs["unused NaN"].err


def test_a_model_that_gives_nan_in_f32_blames_no_type(runs):
    assert runs["invalid"].code == 3
    assert "NaN even in f32" in runs["invalid"].err
    assert "`log` in mixer" in runs["invalid"].err


def test_bf16_is_the_reference_where_f32_does_not_fit(runs):
    run = runs["tight"]
    assert [name for name, each in results(run).items() if each["reference"]] == ["bf16 load"]
    assert run.code == 0
    assert run.problems == [("warning", "bf16-reference")]
    assert having(run, "skip") == {"f16 autocast", "bf16 autocast"}
    assert having(run, "fail") == {"f16 load", "f16 cast"}
    assert runs["tight for f32"].code == 3


def test_bf16_is_the_reference_where_f32_turns_out_not_to_fit(runs):
    run = runs["too wide"]
    assert run.code == 0
    assert run.problems == [("warning", "bf16-reference")]
    assert results(run)["bf16 load"]["reference"]
    assert "f16 load" in having(run, "pass")


def test_one_copy_is_loaded_at_a_time_and_none_that_cannot_fit(runs, recorded):
    assert set(recorded["tight"]["copies_at_each_load"]) == {0}
    assert recorded["full"]["copies_at_each_load"] == []
    run = runs["full for f32"]
    assert run.code == 3
    assert run.out.splitlines()[-1].startswith("INCOMPLETE")
    assert run.err.count("\n") == 1
    assert "does not fit" in run.err


def test_running_out_of_memory_is_an_error_and_no_verdict_on_the_type(runs):
    run = runs["exhausted"]
    assert run.code == 3
    assert having(run, "fail") == set()
    assert run.err.count("\n") == 1
    assert "ran out of memory" in run.err
