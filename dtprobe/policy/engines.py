"""The common policy in each engine's own spelling, and where an engine will not honour it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator

from dtprobe.catalog.architectures import sm_number
from dtprobe.catalog.models import VLLM_REFUSES_F16
from dtprobe.core.problems import Problem, warning
from dtprobe.core.text import listing
from dtprobe.policy.decide import Common, Decision
from dtprobe.policy.rules import DTYPES, ONEDAL_VARIABLE, Request
from dtprobe.policy.shards import labels

# vLLM's config/model.py and SGLang's server_args.py take these, and neither bf16 nor f16.
_LONG = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
# accelerate's commands/launch.py.
_MIXED = {"f32": "no", "f16": "fp16", "bf16": "bf16"}


def _deepspeed(common: Common, _: Request) -> str:
    """Both are named, so that the fragment overrides a configuration that enables the other."""
    on = _MIXED[common.activations]
    return json.dumps({name: {"enabled": name == on} for name in ("bf16", "fp16")})


def _env(common: Common, request: Request) -> str:
    # Not DTPROBE_DTYPE, which would force this answer on every later question.
    values = {
        "DTPROBE_WEIGHTS": common.weights,
        "DTPROBE_COMPUTE": common.compute,
        "DTPROBE_ACTIVATIONS": common.activations,
        "DTPROBE_FP8": common.fp8 or "",
        ONEDAL_VARIABLE: request.f32_matmul.upper(),
    }
    return "\n".join(f"export {name}='{value}'" for name, value in values.items())


SPELLINGS: dict[str, Callable[[Common, Request], str]] = {
    "vllm": lambda common, _: f"--dtype {_LONG[common.activations]}",
    "sglang": lambda common, _: f"--dtype {_LONG[common.activations]}",
    "accelerate": lambda common, _: f"--mixed_precision {_MIXED[common.activations]}",
    # common/arg.cpp: the key and value caches are the only activations with a setting.
    "llama.cpp": lambda common, _: (
        f"--cache-type-k {common.activations} --cache-type-v {common.activations}"
    ),
    "deepspeed": _deepspeed,
    "torch": lambda common, _: f"torch.{_LONG[common.activations]}",
    "env": _env,
}

# engine, activation types, NVIDIA architectures, what it does there.
_OVERRIDES = (
    ("vllm", ("bf16",), range(75, 80), "vLLM refuses bfloat16 below sm_80"),
    ("vllm", DTYPES, range(75), "current vLLM needs sm_75 or later"),
    ("sglang", ("bf16", "f32"), range(75, 80), "SGLang switches to float16 below sm_80"),
    ("sglang", DTYPES, range(75), "SGLang refuses to run below sm_75"),
    ("deepspeed", ("f16",), range(60, 70), "DeepSpeed needs DS_ALLOW_DEPRECATED_FP16=1 for f16"),
    ("deepspeed", ("f16",), range(60), "DeepSpeed refuses f16 below sm_60"),
)


def cautions(engine: str, policy: Decision, dtype: str) -> Iterator[Problem]:
    model = policy.request.model
    for name, dtypes, archs, behaviour in _OVERRIDES:
        affected = [g for g in policy.groups if sm_number(g.device.arch) in archs]
        if name == engine and dtype in dtypes and affected:
            risk = "This model overflows in float16." if policy.request.range_matters else None
            yield warning("engine-overrides", f"{behaviour}: {listing(labels(affected), 4)}", risk)
    if engine == "vllm" and dtype == "f16" and model and model.type in VLLM_REFUSES_F16:
        yield warning("engine-overrides", f"vLLM refuses float16 for {model.type}")
    if engine == "llama.cpp":
        message = "llama.cpp takes the weights' type from the GGUF file; these set only the cache"
        yield warning("engine-overrides", message)
