"""The policy for a set of shards: each one's types, and those they can all share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dtprobe.devices import Device
from dtprobe.documents import Document, document
from dtprobe.errors import Problem, incomplete, warning
from dtprobe.policy.rules import (
    AMX_MIN_DIMENSION,
    DTYPES,
    Choice,
    Request,
    choose,
    is_known,
    is_native,
)
from dtprobe.text import listing


class Shard(NamedTuple):
    # None for an architecture that was asked about and is on no host.
    host: str | None
    device: Device


class Common(NamedTuple):
    weights: str
    compute: str
    activations: str
    fp8: str | None
    mixed: bool
    limited_by: list[str]
    reason: str


class Policy(NamedTuple):
    request: Request
    choices: list[tuple[Shard, Choice]]
    # None when a device that might be a shard could not be read.
    common: Common | None
    problems: list[Problem]


def decide(shards: Sequence[Shard], request: Request, problems: Sequence[Problem] = ()) -> Policy:
    choices = [(shard, choose(shard.device, request)) for shard in shards]
    common = _common(choices, request) if choices and not incomplete(problems) else None
    return Policy(request, choices, common, [*problems, *_warnings(shards, request)])


def _common(choices: Sequence[tuple[Shard, Choice]], request: Request) -> Common:
    def lowest(role: str) -> str:
        return min((getattr(choice, role) for _, choice in choices), key=DTYPES.index)

    activations = lowest("activations")
    wanted = {choice.activations for _, choice in choices}
    mixed = len(wanted) > 1
    limited_by = sorted(s.device.id for s, c in choices if mixed and c.activations == activations)
    if mixed:
        reason = f"the shards differ, and {activations} is the choice for {listing(limited_by)}"
    elif len(choices) == 1:
        reason = choices[0][1].reason
    else:
        reason = f"every shard gets {activations}"
    if activations == "f16" and "bf16" in wanted:
        reason += "; f16 loses bf16's range (it ends at 65504), so pass --needs-range if the model"
        reason += " overflows"
    flavours = (
        name
        for name in ("e4m3fn", "e4m3fnuz")
        if all(is_native(shard.device, name) for shard, _ in choices)
    )
    fp8 = next(flavours, None)
    return Common(lowest("weights"), lowest("compute"), activations, fp8, mixed, limited_by, reason)


def _warnings(shards: Sequence[Shard], request: Request) -> list[Problem]:
    devices = [shard.device for shard in shards]
    problems = []
    if unknown := sorted({d.arch or d.name or d.id for d in devices if not is_known(d)}):
        message = f"not in the catalog: {listing(unknown)}"
        hint = "The choice is the general rule's; `dtprobe matmul` measures the device."
        problems.append(warning("unknown-architecture", message, hint))
    dtype = None if request.force_f32 else request.dtype
    if dtype and (lacking := [d.id for d in devices if not is_native(d, dtype)]):
        message = f"{dtype} is not native on {listing(lacking)}"
        hint = f"Expect emulation or a refusal; drop {request.dtype_origin} to get a native type."
        problems.append(warning("dtype-not-native", message, hint))
    if dtype == "f16" and request.needs_range:
        message = f"{request.dtype_origin} asks for f16, whose range is too small for this model"
        problems.append(warning("range-lost", message, "Expect infinities and NaNs."))
    if len(archs := sorted({d.arch for d in devices if d.kind == "gpu" and d.arch})) > 1:
        message = f"the shards have different architectures: {listing(archs)}"
        hint = "A kernel built for one may not run on another, whatever the dtype."
        problems.append(warning("mixed-architectures", message, hint))
    return problems


def to_document(policy: Policy) -> Document:
    devices = [
        {
            "id": shard.device.id,
            "host": shard.host,
            "name": shard.device.name,
            "arch": shard.device.arch,
            "weights": choice.weights,
            "compute": choice.compute,
            "activations": choice.activations,
            "reason": choice.reason,
            "f32_matmul": {
                "requested": policy.request.f32_matmul,
                "effective": choice.f32_matmul,
                "min_dimension": AMX_MIN_DIMENSION if choice.f32_matmul == "bf16" else None,
            },
        }
        for shard, choice in policy.choices
    ]
    common = policy.common and policy.common._asdict()
    return document("policy", policy.problems, devices=devices, common=common)
