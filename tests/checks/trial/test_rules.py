"""The rules, on measurements that are written down here. None of this needs torch."""

import ast
from functools import partial

import pytest

from dtprobe import choose_policy, models
from dtprobe.api import arch_spec
from dtprobe.api.trial import _policy
from dtprobe.checks.trial import keep_fp32, verdicts
from dtprobe.checks.trial.conclusion import conclude
from dtprobe.checks.trial.keep_fp32 import Layer
from dtprobe.checks.trial.suite import ReferenceFacts, TrialSuite, choose_reference
from dtprobe.core.problems import RunError
from dtprobe.core.verdicts import Status
from dtprobe.documents.trial import KeptInF32, Peak, Trial, TrialResult
from tests.checks.trial.reading import MODES
from tests.models.files import split_model
from tests.policy.sized import GIB, LLAMA_8B
from tests.support import ROOT

STATUSES = {"p": Status.PASS, "F": Status.FAIL, "s": Status.SKIP, "e": Status.ERROR}
KEPT = KeptInF32(("wo",), True, 0.2, 0.001)


def trial(policy, fast, *devices, kept=None, peak=100.0):
    """Each device is a letter for the status of each of f16's modes, a space, and bf16's."""
    reference = ReferenceFacts("Model", 1, (), Peak(peak, "top", 65504 / peak), ())
    results, facts = [], {}
    for index, letters in enumerate(devices):
        result = partial(TrialResult, device=f"cuda:{index}")
        facts[f"cuda:{index}"] = [reference, kept] if kept else [reference]
        results.append(result(dtype="f32", mode="load", status=Status.PASS, reference=True))
        for dtype, three in zip(("f16", "bf16"), letters.split(), strict=False):
            for mode, letter in zip(MODES, three, strict=True):
                results.append(result(dtype=dtype, mode=mode, status=STATUSES[letter]))
    found = Trial(problems=(), results=tuple(results), policy_dtype=policy, required=(policy,))
    return conclude(found, facts, named=(), fast=fast.split())


@pytest.mark.parametrize(
    ("policy", "fast", "runs", "kept", "dtype", "agrees", "code"),
    [
        ("bf16", "bf16 f16", "FFF ppp", None, "bf16", True, 0),
        ("bf16", "bf16 f16", "ppp FFp", None, "f16", False, 1),
        ("bf16", "bf16 f16", "ppp sss", None, "f16", None, 3),
        ("bf16", "bf16 f16", "FFF", None, None, None, 3),
        ("f16", "f16", "ppp ppp", None, "f16", True, 0),
        ("f16", "f16", "FFF ppp", None, "f32", False, 1),
        ("f16", "f16", "FFF ppp", KEPT, "f16", False, 1),
        ("f16", "f16 bf16", "pFF ppp", KEPT, "bf16", False, 1),
        # The policy fears the model's family, on a card without bf16.
        ("f32", "f16", "ppp ppp", None, "f16", False, 0),
        ("f32", "f16", "pFF ppp", KEPT, "f16", False, 0),
        ("f32", "f16", "FFF ppp", None, "f32", True, 0),
        # A CPU.
        ("f32", "", "ppp ppp", None, "f32", True, 0),
    ],
)
def test_the_recommendation(policy, fast, runs, kept, dtype, agrees, code):
    found = trial(policy, fast, runs, kept=kept)
    assert found.recommended_dtype == dtype
    assert found.agrees_with_policy == agrees
    assert found.exit_code == code
    assert ("disagrees" in found.recommendation) == (agrees is False)
    assert ("`dtprobe audit`" in found.recommendation) == (dtype in ("f16", "bf16"))
    assert (" wo " in found.recommendation) == bool(kept)


@pytest.mark.parametrize(("gib", "dtype"), [(1, "f32"), (10, "f16")])
def test_the_policys_type_is_the_one_that_policy_prints(tmp_path, gib, dtype):
    """A model that is unproven in f16 gets that type only where f32 does not fit."""
    unproven = LLAMA_8B | {"model_type": "brand_new"}
    folder = split_model(tmp_path, [{"w": ("BF16", gib * GIB // 2)}], unproven)
    machine = arch_spec.machine(["T4"], sized=True)
    assert choose_policy(model=folder, arch="T4").common.activations == dtype
    assert _policy(models.read(str(folder)), machine, machine.devices)[0] == dtype


def test_a_type_must_pass_on_every_device():
    assert trial("f16", "f16", "ppp ppp", "Fpp ppp").recommended_dtype == "f32"


def test_a_type_that_was_cut_short_is_neither_recommended_nor_ruled_out():
    found = trial("bf16", "bf16", "pFF eep")
    assert found.recommended_dtype is None
    assert found.agrees_with_policy is None


def test_thin_headroom_is_mentioned():
    assert "little headroom" in trial("f16", "f16", "ppp ppp", peak=42_000).recommendation
    assert "headroom" not in trial("f16", "f16", "ppp ppp", peak=4_200).recommendation


@pytest.mark.parametrize(
    ("dtype", "reference", "error", "fails"),
    [
        ("bf16", "f32", 0.1, False),
        ("bf16", "f32", 0.31, True),
        ("f16", "f32", 0.02, False),
        ("f16", "f32", 0.11, True),
        ("f16", "bf16", 0.11, False),
        ("bf16", "f32", None, True),
    ],
)
def test_the_limit_is_that_of_the_coarser_type(dtype, reference, error, fails):
    measured = {"relative_error": error, "findings": [], "infinite_weights": []}
    assert bool(verdicts.why_failed(measured, dtype, reference=reference)) == fails


def test_the_reference_must_fit_wherever_the_weights_go():
    assert choose_reference(100, {"card": 500, "host": None})[0] == "f32"
    assert choose_reference(100, {"card": 500, "host": 400})[0] == "bf16"
    with pytest.raises(RunError, match="card has 200 B free"):
        choose_reference(100, {"card": 200})


@pytest.mark.parametrize("reference", ["f32", "bf16"])
def test_the_reference_runs_first_and_each_cast_follows_its_load(reference):
    names = TrialSuite(model="", path="").run_names(reference)
    assert names[0] == f"{reference} load"
    assert len(names) == len(set(names))
    assert names.index("f16 cast") == names.index("f16 load") + 1


def test_tied_layers_are_kept_together_and_counted_once():
    layers = [Layer("embed", 1, 10, "embed"), Layer("fc1", 1, 30, "fc1")]
    layers.append(Layer("head", 1e5, 10, "embed"))
    kept = keep_fp32.candidates(layers, 3e4, [])
    assert kept == ["embed", "head"]
    assert keep_fp32.share(layers, kept, 40) == 0.25
    assert keep_fp32.patterns(["h.0.fc1", "h.11.fc1", "h.3.fc2"]) == ["h.*.fc1", "h.3.fc2"]


def test_the_manuals_recipe_is_the_one_that_runs():
    source = (ROOT / "dtprobe/worker/trial/runs.py").read_text()
    recipe = (ROOT / "docs/trial.md").read_text().split("```python")[1].split("```")[0]
    loops = [ast.parse(source).body[-1].body[-1], ast.parse(recipe).body[-1]]
    assert ast.dump(loops[0]) == ast.dump(loops[1])


def test_the_workers_files_are_python_3_9():
    for path in (ROOT / "dtprobe/worker/trial").glob("*.py"):
        assert "dtprobe" not in ast.unparse(
            [n for n in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9)))
             if isinstance(n, ast.Import | ast.ImportFrom)]
        )  # fmt: skip
