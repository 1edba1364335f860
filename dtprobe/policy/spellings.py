"""A type in each engine's own spelling."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from dtprobe.catalog.blocks import BLOCK_FORMATS
from dtprobe.core import formats
from dtprobe.policy.decide import Common, Decision
from dtprobe.policy.rules import ONEDAL_VARIABLE, fp8_flavour
from dtprobe.policy.shards import Group, lacking

# vLLM's config/model.py and SGLang's server_args.py take these, and neither bf16 nor f16.
_LONG = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
# accelerate's commands/launch.py.
_MIXED = {"f32": "no", "f16": "fp16", "bf16": "bf16"}
# transformers' TrainingArguments. A model that was loaded in f16 cannot be trained.
_TRAINER = {"f32": "bf16=False", "f16": "fp16=True", "bf16": "bf16=True"}
# The one namespace that node-feature-discovery never denies.
_LABEL_PREFIX = "feature.node.kubernetes.io/dtprobe"


def spell(engine: str, dtype: str, decision: Decision) -> str:
    assert decision.common
    if engine == "env":
        return _exports(decision.common, decision.request.f32_matmul)
    if engine == "nfd":
        features = {"dtype": dtype, **dict(_features(decision.groups))}
        return "\n".join(f"{_LABEL_PREFIX}.{key}={value}" for key, value in features.items())
    loading, training = f"dtype=torch.{_LONG[dtype]}", _TRAINER[dtype]
    if dtype == "bf16" and all(each.device.kind == "cpu" for each in decision.groups):
        training += ", use_cpu=True"  # or TrainingArguments looks for a GPU with bf16, and raises
    return {
        "vllm": f"--dtype {_LONG[dtype]}",
        "sglang": f"--dtype {_LONG[dtype]}",
        "transformers": training if decision.request.training else loading,
        "accelerate": f"--mixed_precision {_MIXED[dtype]}",
        # common/arg.cpp: the key and value caches are the only activations with a setting.
        "llama.cpp": f"--cache-type-k {dtype} --cache-type-v {dtype}",
        # Both are named, so that the fragment overrides a configuration that enables the other.
        "deepspeed": json.dumps({n: {"enabled": n == _MIXED[dtype]} for n in ("bf16", "fp16")}),
        "torch": f"torch.{_LONG[dtype]}",
    }[engine]


def _exports(common: Common, f32_matmul: str) -> str:
    # Not DTPROBE_DTYPE, which would force this answer on every later question.
    values = {
        "DTPROBE_WEIGHTS": common.weights,
        "DTPROBE_COMPUTE": common.compute,
        "DTPROBE_ACTIVATIONS": common.activations,
        "DTPROBE_FP8": common.fp8 or "",
        ONEDAL_VARIABLE: f32_matmul.upper(),
    }
    return "\n".join(f"export {name}='{value}'" for name, value in values.items())


def _features(groups: Sequence[Group]) -> Iterator[tuple[str, str]]:
    """The kind is in each key, so that a pod that asks for a GPU's bf16 never gets a CPU's."""
    for kind in ("gpu", "cpu"):
        if not (its := [each for each in groups if each.device.kind == kind]):
            continue
        yield f"{kind}.count", str(sum(len(each.shards) for each in its))
        devices = [each.device for each in its]
        for key, found in (
            ("arch", {d.arch for d in devices}),
            ("name", {d.name for d in devices}),
        ):
            if value := _label_value(found.pop() or "" if len(found) == 1 else "mixed"):
                yield f"{kind}.{key}", value
        native = [name for name in (*formats.NAMES, *BLOCK_FORMATS) if not lacking(its, name)]
        for name in [*native, *(["fp8"] if fp8_flavour(devices) else [])]:
            yield f"{kind}.{name}", "true"


def _label_value(text: str) -> str:
    """At most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-_.")[:63].rstrip("-_.")
