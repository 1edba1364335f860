"""A fragment of DeepSpeed's configuration. The limits are from its source."""

import json

from dtprobe.policy.engine import Engine
from dtprobe.policy.limits import Limit

ENGINE = Engine(
    title="DeepSpeed 0.20",
    # Both are named, so that the fragment overrides a configuration that enables the other.
    # Either one keeps f32 master weights, and fp16 scales the loss.
    spell=lambda dtype, *_: json.dumps(
        {"bf16": {"enabled": dtype == "bf16"}, "fp16": {"enabled": dtype == "f16"}}
    ),
    limits=(
        Limit("refuses f16 below sm_60", "cuda_accelerator.py", dtypes="f16", below_sm=60),
        Limit(
            "refuses f16 below sm_70, unless DS_ALLOW_DEPRECATED_FP16=1",
            "cuda_accelerator.py",
            dtypes="f16",
            devices="sm_6",
        ),
    ),
    mixed_precision="always",
)
