"""Decide a policy: choose the types, and then work out all that follows from them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dtprobe.catalog.cpus import has_amx_bf16
from dtprobe.core.problems import Problem
from dtprobe.policy import warnings
from dtprobe.policy.decision import (
    Decision,
    EngineSetting,
    F32Matmul,
    ShardPolicy,
    WithoutLimitingHosts,
)
from dtprobe.policy.dtypes import Dtypes, combine
from dtprobe.policy.request import Request
from dtprobe.policy.shards import Shard

if TYPE_CHECKING:
    from dtprobe.policy.engine import Engine

# oneDAL uses AMX only when every dimension of the matmul is at least this.
_AMX_MIN_DIMENSION = 64


def decide(
    shards: Sequence[Shard],
    request: Request,
    earlier: Sequence[Problem] = (),
    *,
    engine: Engine | None = None,
) -> Decision:
    """`earlier` holds the problems that came up while the shards were being found."""
    if request.model:
        from dtprobe.policy.f16 import with_exceptions

        name = engine.name if engine else None
        model = with_exceptions(request.model, training=request.training, engine=name)
        request = replace(request, model=model)
    dtypes = Dtypes(
        shards, request, engine, earlier=earlier, allow_unproven_f16=request.forced == "f16"
    )
    in_f16 = replace(dtypes, allow_unproven_f16=True)
    if only_f16 := _why_only_f16(dtypes, in_f16):
        dtypes = in_f16
    as_asked = dtypes
    if request.model and request.model.has_fp8_cache:
        from dtprobe.policy import cache

        dtypes = cache.following_checkpoint(dtypes)
    common = dtypes.common
    if common and common.activations == "f16":
        common = replace(common, only_f16=only_f16)
    problems = [*warnings.about_f16(dtypes, only_f16), *dtypes.problems]
    if engine and common:
        from dtprobe.policy.engine_problems import about_engine

        problems += about_engine(engine, as_asked)
    cache_refusal = None
    if common and request.cache_dtype:
        from dtprobe.policy import cache

        cache_refusal = cache.refusal(dtypes)
        problems += filter(None, [cache_refusal])
    checked = [warnings.check_requirement(name, dtypes) for name in request.required]
    problems += [*warnings.about_devices(dtypes), *(unmet for _, unmet in checked if unmet)]
    setting = None
    if engine and dtypes.for_engine and not cache_refusal:
        setting = engine.spell(dtypes.for_engine, dtypes.groups, dtypes.request)
    facts, note = None, _training_note(dtypes)
    if request.model:
        from dtprobe.policy import for_model, sized_setting
        from dtprobe.policy.fit import assess

        fit = assess(request.model, dtypes) if common else None
        facts = for_model.describe(request.model, dtypes, fit)
        problems += for_model.warnings(request.model, dtypes, facts.parts)
        if fit:
            setting, about_sizes, sizes_note = sized_setting.write(setting, fit)
            problems += about_sizes
            note = note or sizes_note
    return Decision(
        problems=tuple(problems),
        devices=tuple(_shard_policies(dtypes)),
        common=common,
        without_limiting_hosts=_without_limiting_hosts(dtypes),
        requirements=tuple(requirement for requirement, _ in checked),
        model=facts,
        engine=_engine_setting(dtypes, setting, note),
        training=request.training,
    )


def _why_only_f16(usual: Dtypes, in_f16: Dtypes) -> str | None:
    """A model that is unproven in f16 gets it only as a last resort. Return why, if so."""
    request, model = usual.request, usual.request.model
    if request.forced or not (model and usual.common and request.unproven_reason):
        return None
    if usual.engine and request.is_unproven and usual.activations == "f16":
        return f"{usual.engine.title} takes nothing else here"
    from dtprobe.policy.fit import assess

    if assess(model, usual).fits is False and in_f16.common and in_f16.common.activations == "f16":
        return None if assess(model, in_f16).fits is False else "nothing wider fits"
    return None


def _engine_setting(dtypes: Dtypes, text: str | None, note: str | None) -> EngineSetting | None:
    if dtypes.engine and text:
        return EngineSetting(dtypes.engine.name, text, dtypes.for_engine, note)
    return EngineSetting(dtypes.engine.name, None) if dtypes.engine else None


def _training_note(dtypes: Dtypes) -> str | None:
    """Say what a setting for training cannot: that the weights must be loaded in f32."""
    request, engine, dtype = dtypes.request, dtypes.engine, dtypes.for_engine
    is_frozen = request.model and request.model.is_frozen
    if not (request.training and engine and engine.training_note) or dtype == "f32" or is_frozen:
        return None
    needs_scaler = dtype == "f16" and engine.mixed_precision == "never"
    return engine.training_note + (". Scale the loss with GradScaler" if needs_scaler else "")


def _shard_policies(dtypes: Dtypes) -> Iterator[ShardPolicy]:
    requested = dtypes.request.f32_matmul
    in_f32 = F32Matmul(requested, "f32", None)
    in_bf16 = F32Matmul(requested, "bf16", _AMX_MIN_DIMENSION)
    choices = {shard.position: each.choice for each in dtypes.groups for shard in each.shards}
    for shard in dtypes.shards:
        device, choice = shard.device, choices[shard.position]
        uses_amx = requested == "allow_bf16" and has_amx_bf16(device.arch, device.features)
        yield ShardPolicy(
            id=device.id,
            host=shard.host,
            name=device.name,
            arch=device.arch,
            weights=dtypes.request.weights_for(choice.compute),
            compute=choice.compute,
            activations=choice.activations,
            loss_scaling=dtypes.request.scales_loss(choice.activations),
            reason=choice.reason,
            f32_matmul=in_bf16 if uses_amx else in_f32,
        )


def _without_limiting_hosts(dtypes: Dtypes) -> WithoutLimitingHosts | None:
    """Return None if no host limits the others, or if no shard would be left."""
    if not ((common := dtypes.common) and common.mixed):
        return None
    # A host without a name is called by the labels of its limiting shards.
    limiting = {
        (shard.host_index, shard.host or shard.label)
        for each in dtypes.groups
        if each.choice.activations == common.activations
        for shard in each.shards
    }
    indexes = {index for index, _ in limiting}
    remaining = [shard for shard in dtypes.shards if shard.host_index not in indexes]
    if not remaining:
        return None
    better = combine(replace(dtypes, shards=remaining).groups, dtypes.request)
    return WithoutLimitingHosts(
        hosts=sorted(name for _, name in limiting),
        activations=better.activations,
        weights=better.weights,
        fp8=better.fp8,
        shards_left=len(remaining),
    )
