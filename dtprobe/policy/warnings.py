"""The warnings that go with a policy, and the errors of `--require`."""

from collections.abc import Iterator

from dtprobe.core.problems import Problem, error, warning
from dtprobe.core.text import listing
from dtprobe.policy.decision import Requirement
from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.native import fp8_flavour, is_in_catalog, not_native
from dtprobe.policy.rules import NO_TENSOR_CORES, RDNA1_IMAGES, f16_fault
from dtprobe.policy.shards import labels, lacking

_CARD_FAULT_CODES = {NO_TENSOR_CORES: "no-tensor-cores", RDNA1_IMAGES: "rdna1-f16"}


def about_f16(dtypes: Dtypes, only_f16: str | None) -> Iterator[Problem]:
    """Say what may go wrong if the activations are f16."""
    if dtypes.activations != "f16":
        return
    request, groups = dtypes.request, dtypes.groups
    model, hint = request.model, "If the output is NaN or empty, pass --needs-range."
    if request.range_matters:
        message = f"{request.forced_by} asks for f16, whose range is too small for this model"
        yield warning("range-lost", message, "Expect infinities and NaNs.")
    elif dtypes.allow_unproven_f16 and request.unproven_reason:
        why = only_f16 or f"{request.forced_by} asks for it"
        message = f"f16 is unproven: {request.unproven_reason}, but {why}"
        yield warning("f16-unproven", message, "Watch for NaN, empty text or black images.")
    elif model and model.family:
        yield warning("range-lost", f"{model.label} overflows f16 {model.family.where}", hint)
    for fault, code in _CARD_FAULT_CODES.items():
        if affected := [each for each in groups if f16_fault(each.device) == fault]:
            hint = "Use f32 for a convolutional or diffusion model. With --model, dtprobe does."
            yield warning(code, f"{fault}: {listing(labels(affected), 4)}", hint)


def about_devices(dtypes: Dtypes) -> Iterator[Problem]:
    request, groups, devices = dtypes.request, dtypes.groups, dtypes.devices
    if unknown := sorted({d.arch or d.name or d.id for d in devices if not is_in_catalog(d)}):
        hint = "The type is a guess from its generation. `dtprobe matmul --via torch` measures it."
        yield warning("unknown-architecture", f"not in the catalog: {listing(unknown)}", hint)
    if (dtype := request.forced) and (without := lacking(groups, dtype)):
        verdict = not_native((each.device for each in without), dtype)
        message = f"{dtype} is {verdict} on {listing(labels(without))}"
        hint = f"Expect it to be slow, or refused. Leave out {request.forced_by} for a native type."
        yield warning("dtype-not-native", message, hint)
    if len(archs := sorted({d.arch for d in devices if d.kind == "gpu" and d.arch})) > 1:
        message = f"the GPUs have different architectures: {listing(archs)}"
        hint = "A kernel built for one may not run on another, whatever the dtype."
        yield warning("mixed-architectures", message, hint)
    shards = [shard for each in groups for shard in each.shards]
    if hidden := [shard.label for shard in shards if shard.device.visible is False]:
        message = f"hidden, and counted only because -d names it: {listing(hidden)}"
        yield warning("device-hidden", message)


def check_requirement(name: str, dtypes: Dtypes) -> tuple[Requirement, Problem | None]:
    """Check whether every shard has a format natively."""
    groups, complete = dtypes.groups, dtypes.common is not None
    if not complete:
        # A CPU may be a shard only because the GPUs could not be read, so it does not count.
        groups = [g for g in groups if g.device.kind == "gpu" and g.device.visible is not None]
    needed, hint = name, None
    if name == "fp8":
        flavours = {fp8_flavour([each.device]) for each in groups}
        needed = "e4m3fnuz" if flavours - {None} == {"e4m3fnuz"} else "e4m3fn"
        if {"e4m3fn", "e4m3fnuz"} <= flavours:
            hint = "Some shards have e4m3fn and others e4m3fnuz, which are different formats."
    without = lacking(groups, needed)
    if not without:
        return Requirement(name, met=True if complete else None, lacking=[]), None
    verdict = not_native((each.device for each in without), needed)
    message = f"{needed if hint else name} is {verdict} on {listing(labels(without), 64)}"
    unmet = Requirement(name, met=False, lacking=labels(without))
    return unmet, error("requirement-not-met", message, hint)
