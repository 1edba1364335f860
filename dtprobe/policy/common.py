"""Combine the shards' own types into those that they can all share."""

from __future__ import annotations

from collections.abc import Sequence

from dtprobe.core.text import listing
from dtprobe.policy.decision import CommonPolicy
from dtprobe.policy.native import fp8_flavour
from dtprobe.policy.request import DTYPES, Request
from dtprobe.policy.shards import Group, labels


def combine(groups: Sequence[Group], request: Request) -> CommonPolicy:
    weight_types = {each.choice.weights for each in groups}
    activation_types = {each.choice.activations for each in groups}
    weights = min(weight_types, key=DTYPES.index)
    activations = min(activation_types, key=DTYPES.index)
    reasons = {each.choice.reason for each in groups}
    limited_by = []
    if len(activation_types) > 1:
        limited_by = labels(each for each in groups if each.choice.activations == activations)
        reason = _limiting_reason(groups, activations, limited_by)
    elif len(weight_types) > 1:
        limited_by = labels(each for each in groups if each.choice.weights == weights)
        reason = (
            f"every device gets {activations}, and the weights are {weights} because of "
            f"{listing(limited_by, 4)}"
        )
    else:
        reason = min(reasons) if len(reasons) == 1 else f"every device gets {activations}"
    roles = ((activations, activation_types), (weights, weight_types))
    if any(chosen == "f16" and "bf16" in wanted for chosen, wanted in roles):
        reason += ". That loses bf16's range, unless you pass --needs-range"
    avoids_f16 = request.range_matters or request.is_unproven
    if weights == "f32" and avoids_f16 and request.cost_of_f32 not in reason:
        reason += request.cost_of_f32
    return CommonPolicy(
        weights=weights,
        compute=weights,
        activations=activations,
        fp8=fp8_flavour(each.device for each in groups),
        mixed=len(activation_types) > 1,
        limited_by=limited_by,
        reason=reason,
        forced_by=request.forced_by if request.forced else None,
    )


def _limiting_reason(groups: Sequence[Group], activations: str, limited_by: list[str]) -> str:
    verb = "limits" if len(limited_by) == 1 else "limit"
    reason = f"{listing(limited_by, 4)} {verb} the other devices to {activations}"
    reasons = {each.choice.reason for each in groups if each.choice.activations == activations}
    return f"{reason}, since {min(reasons)}" if len(reasons) == 1 else reason
