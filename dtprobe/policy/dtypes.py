"""Choose the types for a set of shards: each one's own, the common ones, and an engine's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from dtprobe.core.grouping import grouped
from dtprobe.core.problems import ORDER_UNKNOWN, Problem, error, incomplete
from dtprobe.core.text import listing
from dtprobe.policy.decision import CommonPolicy
from dtprobe.policy.native import fp8_flavour, is_native, native_halves
from dtprobe.policy.request import DTYPES, Request
from dtprobe.policy.rules import choose, f16_fault_for_model
from dtprobe.policy.shards import Group, Shard, labels

if TYPE_CHECKING:
    from dtprobe.core.devices import Device
    from dtprobe.policy.engine import Engine
    from dtprobe.policy.limits import Limit


@dataclass(frozen=True, eq=False, repr=False)
class Dtypes:
    """The types for some shards and a request. `replace` a field to get those of an alternative."""

    shards: Sequence[Shard]
    request: Request
    engine: Engine | None = None
    # The problems that came up while the shards were being found.
    earlier: Sequence[Problem] = ()
    # Whether to choose as if a model that is unproven in f16 ran in it.
    allow_unproven_f16: bool = False

    @cached_property
    def groups(self) -> list[Group]:
        request = self.request
        alike = grouped((shard.device.model, shard) for shard in self.shards)
        devices = [members[0].device for members in alike.values()]
        # For inference, an f16 checkpoint stays f16 if every device has that type.
        is_f16 = request.model is not None and request.model.dtype == "f16" and not request.training
        keep_f16 = is_f16 and all(is_native(device, "f16") for device in devices)
        withhold_f16 = request.is_unproven and not self.allow_unproven_f16
        choices = [
            choose(d, request, keep_f16=keep_f16, withhold_f16=withhold_f16) for d in devices
        ]
        return list(map(Group, devices, choices, alike.values()))

    @property
    def devices(self) -> list[Device]:
        return [each.device for each in self.groups]

    @cached_property
    def problems(self) -> list[Problem]:
        problems = [*self.earlier, *_unknown_visibility_errors(self.groups, self.request)]
        if not self.shards and not incomplete(problems):
            problems.append(error("no-shards", "there is no device to decide for"))
        return problems

    @cached_property
    def common(self) -> CommonPolicy | None:
        """None when a device that might be a shard could not be read."""
        return None if incomplete(self.problems) else combine(self.groups, self.request)

    @cached_property
    def limits(self) -> list[Limit]:
        """Those of the engine's limits that apply here."""
        devices, limits = self.devices, self.engine.limits if self.engine else ()
        return list(filter(None, (limit.applied(devices, self.request) for limit in limits)))

    @property
    def why_not_f16(self) -> str | None:
        if self.request.range_matters:
            return self.request.overflow_reason
        faults = (f16_fault_for_model(device, self.request) for device in self.devices)
        return next(filter(None, faults), None)

    @cached_property
    def safe(self) -> list[str]:
        """The types that give right answers, if only by emulation. The common one is first."""
        request = self.request
        if request.forced:
            return [request.forced]
        common = min((each.choice.activations for each in self.groups), key=DTYPES.index)
        halves = [t for t in native_halves(self.devices) if t != "f16" or not request.is_unproven]
        ranked = dict.fromkeys([common, *halves, "f32", "bf16", "f16"])
        return [name for name in ranked if name != "f16" or not self.why_not_f16]

    def objection(self, dtype: str) -> str | None:
        """Return the engine's first reason to refuse this type."""
        return next((limit.message for limit in self.limits if limit.refuses(dtype)), None)

    @property
    def accepted(self) -> str | None:
        """The best safe type that the engine accepts. Without an engine, it is the common one."""
        return next((name for name in self.safe if not self.objection(name)), None)

    @property
    def for_engine(self) -> str | None:
        """The type in the engine's setting. None if there is no setting."""
        if not (self.engine and self.common and self.accepted):
            return None
        if default := self.engine.sizing.cache_dtype:
            return self.request.cache_dtype or self.request.forced or default
        return self.accepted

    @property
    def activations(self) -> str | None:
        """The type that the model will run in. None if an engine refuses, or does not set it."""
        sets_only_cache = self.engine and self.engine.sizing.cache_dtype
        return self.accepted if self.common and not sets_only_cache else None

    @property
    def loaded_as(self) -> str:
        """The type of the model's unquantised weights once they are loaded."""
        model, engine = self.request.model, self.engine
        assert model and self.common
        if model.fixed_dtype and not (engine and engine.converts_bitsandbytes):
            return model.fixed_dtype
        if self.request.training:
            return self.common.compute if model.is_frozen else self.common.weights
        if engine and engine.loads_weights and self.activations:
            return self.activations
        return self.common.weights

    @property
    def expands(self) -> bool:
        """Whether quantised weights are converted to that type too."""
        return bool(self.activations) and any(limit.effect == "expands" for limit in self.limits)


def _unknown_visibility_errors(groups: Sequence[Group], request: Request) -> list[Problem]:
    """Where it is not known which GPUs a mask leaves visible, they must all give one answer."""
    answers_by_host: dict[tuple[int, str | None], set[object]] = {}
    for each in groups:
        native = tuple(is_native(each.device, name) for name in request.required if name != "fp8")
        answer = (each.choice.compute, each.choice.activations, fp8_flavour([each.device]), native)
        for shard in each.shards:
            if shard.device.visible is None:
                answers_by_host.setdefault((shard.host_index, shard.host), set()).add(answer)
    return [
        error(ORDER_UNKNOWN, f"the answer depends on which GPUs of {host} are visible")
        for (_, host), answers in answers_by_host.items()
        if len(answers) > 1
    ]


def combine(groups: Sequence[Group], request: Request) -> CommonPolicy:
    """Combine the shards' own types into those that they can all share."""
    compute_types = {each.choice.compute for each in groups}
    activation_types = {each.choice.activations for each in groups}
    compute = min(compute_types, key=DTYPES.index)
    activations = min(activation_types, key=DTYPES.index)
    reasons = {each.choice.reason for each in groups}
    limited_by = []
    if len(activation_types) > 1:
        limited_by = labels(each for each in groups if each.choice.activations == activations)
        reason = _limiting_reason(groups, activations, limited_by)
    elif len(compute_types) > 1:
        limited_by = labels(each for each in groups if each.choice.compute == compute)
        role = "compute is" if request.training else "the weights are"
        reason = (
            f"every device gets {activations}, and {role} {compute} because of "
            f"{listing(limited_by, 4)}"
        )
    else:
        reason = min(reasons) if len(reasons) == 1 else f"every device gets {activations}"
    roles = ((activations, activation_types), (compute, compute_types))
    if any(chosen == "f16" and "bf16" in wanted for chosen, wanted in roles):
        reason += ". That loses bf16's range, unless you pass --needs-range"
    avoids_f16 = request.range_matters or request.is_unproven
    if compute == "f32" and avoids_f16 and request.cost_of_f32 not in reason:
        reason += request.cost_of_f32
    return CommonPolicy(
        weights=request.weights_for(compute),
        compute=compute,
        activations=activations,
        loss_scaling=request.scales_loss(activations),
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
