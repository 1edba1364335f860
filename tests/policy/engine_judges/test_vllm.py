"""vLLM's own validation judges the rows in `policy/engines/vllm.py`."""

import ast
import json
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from dtprobe import choose_policy
from dtprobe.policy.engines import vllm
from tests.models.files import save
from tests.policy.engine_judges.configs import REAL, model, quantised_llama
from tests.policy.helpers import said
from tests.support import package, run, tool

CAPABILITIES = (75, 80, 89, 90, 100, 120)
DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
MODELS = {
    **{name: quantised_llama(name) for name in REAL},
    "llama": model(),
    "qwen3": model("qwen3", "Qwen3ForCausalLM"),
    "qwen3_moe fp8": model(
        "qwen3_moe", "Qwen3MoeForCausalLM", quantization_config=REAL["transformers fp8"]
    ),
    "gemma": model("gemma", "GemmaForCausalLM"),
    "gemma2": model("gemma2", "Gemma2ForCausalLM"),
    "gemma3_text": model("gemma3_text", "Gemma3ForCausalLM"),
    "gemma3_text awq": model(
        "gemma3_text", "Gemma3ForCausalLM", quantization_config=REAL["transformers awq"]
    ),
    "glm4": model("glm4", "Glm4ForCausalLM"),
    "gpt_oss": model(
        "gpt_oss", "GptOssForCausalLM", quantization_config=REAL["transformers mxfp4"]
    ),
}


class Case(NamedTuple):
    name: str
    folder: Path
    capability: int
    dtype: str

    def ask(self, **more):
        return choose_policy(model=self.folder, arch=f"sm_{self.capability}", for_="vllm", **more)

    def is_accepted(self):
        return self.ask(dtype=self.dtype).engine.text is not None


@pytest.fixture(scope="module")
def vllm_errors(tmp_path_factory):
    """vLLM's error for each model on each card in each type, or None."""
    package("torch")
    package("transformers")
    root = tmp_path_factory.mktemp("vllm")
    env = {
        "PYTHONPATH": tool("vllm-0.36"),
        "VLLM_CACHE_ROOT": root / "cache",
        "VLLM_LOGGING_LEVEL": "ERROR",
        "HF_HUB_OFFLINE": 1,
        "CUDA_VISIBLE_DEVICES": "",
    }
    folders = {name: save(root / name / "config.json", its).parent for name, its in MODELS.items()}
    cases = [
        Case(name, folder, capability, dtype)
        for capability in CAPABILITIES
        for name, folder in folders.items()
        for dtype in DTYPES
    ]
    questions = json.dumps([(str(c.folder), c.capability, DTYPES[c.dtype]) for c in cases])
    done = run([sys.executable, Path(__file__).with_name("vllm_judge.py")], env, questions)
    assert done.code == 0, done.err
    return dict(zip(cases, json.loads(done.out.splitlines()[-1]), strict=True))


def wrongly_accepted(vllm_errors):
    return [
        f"{case.name} in {case.dtype} on sm_{case.capability}: {error[:200]}"
        for case, error in vllm_errors.items()
        if error and case.is_accepted()
    ]


def test_vllm_takes_every_setting_that_policy_accepts(vllm_errors):
    assert wrongly_accepted(vllm_errors) == []


def test_vllm_refuses_every_setting_that_policy_refuses(vllm_errors):
    def fails_inside_a_kernel(case):
        return case.dtype == "f32" and case.name.startswith("compressed-tensors")

    wrongly_refused = [
        f"{case.name} in {case.dtype} on sm_{case.capability}"
        for case, error in vllm_errors.items()
        if not error and not case.is_accepted() and not fails_inside_a_kernel(case)
    ]
    assert wrongly_refused == []


def test_vllm_takes_the_type_that_policy_chooses_by_itself(vllm_errors):
    for case in vllm_errors:
        if case.dtype == "f32" and (chosen := case.ask().engine.dtype):
            assert vllm_errors[case._replace(dtype=chosen)] is None, case


@pytest.mark.parametrize(
    "source", ["quantization/modelopt.py", "quark/quark.py", "config/model.py"]
)
def test_the_judge_notices_a_missing_row(vllm_errors, monkeypatch, source):
    others = [limit for limit in vllm.ENGINE.limits if limit.source != source]
    monkeypatch.setattr(vllm, "ENGINE", vllm.ENGINE._replace(limits=others))
    on_an_h100 = {case: error for case, error in vllm_errors.items() if case.capability == 90}
    assert wrongly_accepted(on_an_h100)


def supported_methods(platform):
    """Read the list of methods from the class of a platform that cannot be imported here."""
    source = tool(f"vllm-0.36/vllm/platforms/{platform}.py").read_text(encoding="utf-8")
    return next(
        ast.literal_eval(node.value)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == "supported_quantization"
    )


@pytest.mark.parametrize(("platform", "card"), [("rocm", "MI300X"), ("xpu", "Arc B580")])
def test_other_vendors_take_the_methods_on_vllms_own_list(ask, platform, card):
    methods = (
        "awq gptq fp8 compressed-tensors experts_int8 quark mxfp4 mxfp8 torchao modelopt moe_wna16 "
        "w4afp8 humming inkling2 bitsandbytes"
    )
    listed = supported_methods(platform)
    for method in methods.split():
        policy = ask(model(quantization_config={"quant_method": method}), card, for_="vllm")
        assert ("has no loader" not in said(policy)) == (method in listed), method
