"""The warnings that go with a policy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dtprobe.catalog import gpus
from dtprobe.core.problems import Problem, warning
from dtprobe.core.text import listing
from dtprobe.policy.rules import CONVOLUTIONS_FAIL, Request, is_known, not_native
from dtprobe.policy.shards import Group, labels, lacking


def about(groups: Sequence[Group], request: Request, activations: str | None) -> Iterator[Problem]:
    devices = [each.device for each in groups]
    if unknown := sorted({d.arch or d.name or d.id for d in devices if not is_known(d)}):
        hint = "The choice is the general rule's. `dtprobe matmul --via torch` can measure it."
        yield warning("unknown-architecture", f"not in the catalog: {listing(unknown)}", hint)
    dtype = None if request.force_f32 else request.dtype
    if dtype and (without := lacking(groups, dtype)):
        verdict = not_native((each.device for each in without), dtype)
        hint = f"Expect emulation or a refusal. Without {request.dtype_origin} the type is native."
        message = f"{dtype} is {verdict} on {listing(labels(without))}"
        yield warning("dtype-not-native", message, hint)
    if activations == "f16":
        yield from _about_f16(groups, request)
    if len(archs := sorted({d.arch for d in devices if d.kind == "gpu" and d.arch})) > 1:
        message = f"the shards have different architectures: {listing(archs)}"
        hint = "A kernel built for one may not run on another, whatever the dtype."
        yield warning("mixed-architectures", message, hint)
    if hidden := [s for g in groups for s in g.shards if s.device.visible is False]:
        message = (
            f"hidden, and counted only because -d names it: {listing([s.label for s in hidden])}"
        )
        yield warning("device-hidden", message)


def _about_f16(groups: Sequence[Group], request: Request) -> Iterator[Problem]:
    model, hint = request.model, "If the output is NaN or empty, pass --needs-range."
    if request.range_matters:
        message = f"{request.dtype_origin} asks for f16, whose range is too small for this model"
        yield warning("range-lost", message, "Expect infinities and NaNs.")
    elif model and model.family:
        yield warning("range-lost", f"{model.label} overflows f16 {model.family.where}", hint)
    elif model and model.dtype == "bf16":
        yield warning("range-lost", "the checkpoint is bf16, and f16 has less range", hint)
    if bare := [g for g in groups if gpus.lacks_tensor_cores(g.device.arch, g.device.name)]:
        message = f"{CONVOLUTIONS_FAIL}: {listing(labels(bare), 4)}"
        hint = "Use f32 for a convolutional or diffusion model. With --model, dtprobe does."
        yield warning("no-tensor-cores", message, hint)
