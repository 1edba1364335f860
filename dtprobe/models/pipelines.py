"""Describe a diffusion pipeline from its parts."""

import re

from dtprobe.catalog import overflows
from dtprobe.catalog.model_names import DENOISER_BY_TENSOR, denoiser_among
from dtprobe.models import safetensors, tensor_totals
from dtprobe.models.checkpoint import UNNAMED_PIPELINE, Checkpoint
from dtprobe.models.safetensors import Tensors

_DENOISER_PREFIX = "model.diffusion_model."
# The parts of a diffusion model in one file, by their prefixes in diffusers' single_file_utils.py.
_PREFIXES = {
    "denoiser": (_DENOISER_PREFIX,),
    "vae": ("first_stage_model.", "vae."),
    "text_encoder": ("conditioner.", "cond_stage_model.", "text_encoders."),
}
# The tensors of the text encoders of Stable Diffusion 1, 2 and XL.
_CLIP = r"(conditioner|cond_stage_model)\..*(text_model|resblocks)\."


def in_one_file(tensors: Tensors) -> Checkpoint | None:
    """Return the pipeline, or the denoiser alone, if that is what one file's tensors make up."""
    parts = {}
    for role, prefixes in _PREFIXES.items():
        if own := {name: each for name, each in tensors.items() if name.startswith(prefixes)}:
            parts[role] = _part(role, own)
    if "denoiser" in parts:
        return combine(None, parts) if len(parts) > 1 else _part("denoiser", tensors)
    return _part("denoiser", tensors) if _denoiser_class(tensors) else None


def _part(role: str, tensors: Tensors) -> Checkpoint:
    if role == "vae":
        # diffusers upcasts a VAE unless its configuration says otherwise, and here it has none.
        bare = Checkpoint(family=overflows.UPCAST_VAE, diffusion=True)
    else:
        is_clip = any(re.match(_CLIP, name) for name in tensors)
        kind = "CLIPTextModel" if is_clip else _denoiser_class(tensors)
        bare = Checkpoint(type=kind, family=overflows.find([kind] if kind else []), diffusion=True)
    return tensor_totals.add(bare, [safetensors.tally(tensors)])


def _denoiser_class(tensors: Tensors) -> str | None:
    names = [name.removeprefix(_DENOISER_PREFIX) for name in tensors]
    for start, kind in DENOISER_BY_TENSOR.items():
        if any(name.startswith(start) for name in names):
            return kind
    return None


def combine(name: str | None, parts: dict[str, Checkpoint]) -> Checkpoint:
    """Join parts into a pipeline. The denoiser does nearly all the work, so it sets the type."""
    main = parts.get(denoiser_among(parts), Checkpoint())
    return Checkpoint(
        type=name or UNNAMED_PIPELINE,
        dtype=main.dtype,
        schemes=tuple(dict.fromkeys(s for part in parts.values() for s in part.schemes)),
        family=overflows.find([name] if name else []) or main.family,
        diffusion=True,
        parts=parts,
        problems=tuple(problem for part in parts.values() for problem in part.problems),
    )
