"""Choose a type for each model in a diffusion pipeline."""

from dataclasses import replace

from dtprobe.models.checkpoint import Checkpoint
from dtprobe.policy.decision import Part
from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.rules import choose
from dtprobe.policy.shards import lacking


def choose_parts(model: Checkpoint, dtypes: Dtypes) -> tuple[Part, ...]:
    return tuple(
        Part(name, *_choose(part, dtypes, is_denoiser=part is model.denoiser))
        for name, part in model.parts.items()
    )


def _choose(part: Checkpoint, dtypes: Dtypes, *, is_denoiser: bool) -> tuple[str, str]:
    """A part takes the pipeline's type, except that each part must earn f16 for itself."""
    alone = replace(dtypes.request, model=part)
    assert dtypes.common and alone.f16
    dtype = dtypes.common.activations
    own_dtypes = {choose(device, alone).activations for device in dtypes.devices}
    if part.family and alone.overflows:
        reason = f"it overflows f16 {part.family.where}"
    elif is_denoiser:
        return dtype, "the denoiser sets the pipeline's type"
    elif dtype == "f16" and alone.is_unproven and not dtypes.allow_unproven_f16:
        reason = alone.f16.reason
    elif dtype == "f32" and not alone.is_unproven and own_dtypes == {"f16"}:
        return "f16", alone.f16.reason
    else:
        return dtype, "the pipeline's type"
    if dtype == "f16":
        dtype = "f32" if lacking(dtypes.groups, "bf16") else "bf16"
    return dtype, reason
