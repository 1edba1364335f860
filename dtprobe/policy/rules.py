"""Choose the types for one device, and say why."""

from typing import NamedTuple

from dtprobe.catalog import architectures, gpus, levels
from dtprobe.core.devices import Device, Level
from dtprobe.policy.native import (
    is_in_catalog,
    is_native,
    is_undocumented,
    native_halves,
    table_type,
)
from dtprobe.policy.request import Request

ONEDAL_VARIABLE = "ONEDAL_FLOAT32_MATMUL_PRECISION"
# ultralytics/yolov5#3280. ComfyUI turns f16 off on the same cards.
NO_TENSOR_CORES = "sm_75 cards without tensor cores are known to give NaNs in f16 convolutions"
# vladmandic/sdnext#900 and AUTOMATIC1111/stable-diffusion-webui#4634. The latest reports, from
# 2024, say that PyTorch's f16 is only partly fixed there (ROCm/ROCm#1857, #2527).
RDNA1_IMAGES = "RDNA 1 cards are known to give grey images in f16 under ROCm"


class Choice(NamedTuple):
    """The types for one device."""

    compute: str
    activations: str
    reason: str


def choose(
    device: Device, request: Request, *, keep_f16: bool = False, withhold_f16: bool = False
) -> Choice:
    """`keep_f16` keeps an f16 checkpoint in f16. `withhold_f16` denies an unproven model f16."""
    exception = _exception_to_table(device, request, keep_f16=keep_f16, withhold_f16=withhold_f16)
    if exception:
        activations, reason = exception
        compute = activations
    else:
        activations = table_type(device)
        compute = "bf16" if device.kind == "gpu" and is_native(device, "bf16") else activations
        reason = _table_reason(device, activations)
        if activations == "f16" and request.f16 and request.f16.status == "earned":
            reason += f"; {request.f16.reason}"
    if request.forced:
        # Where compute and activations differ, the reason so far is about the activations.
        reason = reason if compute == activations else _describe_support(device, compute)
        role = "compute" if request.training else "the weights"
        reason = f"{request.forced_by} sets the activations; for {role}, {reason}"
        activations = request.forced
    return Choice(compute, activations, reason)


def _exception_to_table(
    device: Device, request: Request, *, keep_f16: bool, withhold_f16: bool
) -> tuple[str, str] | None:
    """Return the type and the reason, if the model or its use overrides the device's usual type."""
    has_bf16, about_bf16 = is_native(device, "bf16"), _describe_support(device, "bf16")

    def wider_than_f16(why: str) -> tuple[str, str]:
        if has_bf16:
            return "bf16", f"{why}, and {about_bf16}"
        return "f32", f"{why}, and {about_bf16}{request.cost_of_f32}"

    if request.range_matters:
        return wider_than_f16(request.overflow_reason)
    if fault := f16_fault_for_model(device, request):
        return "f32", f"{fault}{request.cost_of_f32}"
    if request.training and has_bf16:
        return "bf16", f"training is safest with bf16's range, and {about_bf16}"
    if keep_f16:
        return "f16", f"the checkpoint is f16, and {_describe_support(device, 'f16')}"
    if device.kind == "cpu" and has_bf16 and request.model and request.model.dtype == "bf16":
        return "bf16", f"the checkpoint is bf16, and {about_bf16}"
    if request.f16 and withhold_f16 and table_type(device) == "f16":
        return wider_than_f16(request.f16.reason)
    return None


def f16_fault(device: Device) -> str | None:
    """Return what is known to go wrong when this card runs an image model in f16."""
    if gpus.lacks_tensor_cores(device.arch, device.name):
        return NO_TENSOR_CORES
    return RDNA1_IMAGES if (device.arch or "").startswith("gfx101") else None


def f16_fault_for_model(device: Device, request: Request) -> str | None:
    model = request.model
    return f16_fault(device) if model and (model.convolutional or model.diffusion) else None


def _describe_support(device: Device, name: str) -> str:
    """Return a clause such as "sm_75 has f16 tensor cores"."""
    subject = "this CPU" if device.kind == "cpu" else device.arch or "this GPU"
    level = levels(device)[name].level
    if level is Level.MATRIX:
        hardware = "tensor cores" if architectures.sm_number(device.arch) else "matrix units"
        return f"{subject} has {name} {hardware}"
    if level is Level.DOT:
        return f"{subject} has {name} dot-product instructions"
    if level is Level.VECTOR:
        if device.arch == "sm_75" and name == "f16":
            return "this sm_75 card has f16 arithmetic (but no tensor cores)"
        return f"{subject} has {name} arithmetic"
    if level is Level.UNKNOWN:
        if is_native(device, name):
            return f"{subject} is not in the catalog, but its generation has {name}"
        return f"{subject} is not known to have {name}"
    if level is Level.CONVERT:
        return f"{subject} has no fast {name} arithmetic"
    return f"{subject} has no {name} arithmetic"


def _table_reason(device: Device, activations: str) -> str:
    native = native_halves([device])
    if device.kind == "cpu":
        if native:
            return f"CPUs default to f32, though {_describe_support(device, native[0])}"
        if is_undocumented([device], "bf16"):
            return "CPUs default to f32"
        return "this CPU has no f16 or bf16 arithmetic"
    if activations == "bf16":
        return _describe_support(device, "bf16")
    if activations == "f16":
        if "bf16" in native:
            return (
                f"{_describe_support(device, 'bf16')}, but activations stay f16 on this generation"
            )
        return f"{_describe_support(device, 'f16')} and no native bf16"
    if native:
        return f"{_describe_support(device, native[0])}, but the rule for it is the safe f32"
    if not is_in_catalog(device):
        return f"{device.arch or 'this GPU'} is not in the catalog, and f32 is safe everywhere"
    return f"{_describe_support(device, 'f16')} and no bf16"
