"""Say how an engine's limits affect the setting or, if it refuses, what would work instead."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from dtprobe.catalog.architectures import gfx_version, sm_number
from dtprobe.core.devices import Device
from dtprobe.core.problems import Problem, error, warning
from dtprobe.core.text import listing
from dtprobe.policy import cache, engines
from dtprobe.policy.decision import ENGINE_REFUSES
from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.engine import Engine
from dtprobe.policy.request import DTYPES
from dtprobe.policy.shards import Shard, labels, lacking

# The cards that a refusal may suggest, oldest first.
_AMD_GENERATIONS = ("gfx942", "gfx950")
_NVIDIA_GENERATIONS = ("sm_75", "sm_80", "sm_89", "sm_90", "sm_100")


def about_engine(engine: Engine, dtypes: Dtypes) -> Iterator[Problem]:
    if (dtype := dtypes.accepted) is None:
        yield _refusal(engine, dtypes)
        return
    for limit in dtypes.limits:
        if limit.effect != "refuses":
            yield warning("engine-limit", f"{engine.title} {limit.message}", limit.remedy)
    if objection := dtypes.objection(dtypes.safe[0]):
        message = f"{engine.title} {objection}, so the setting is {dtype}"
        slow = f"{dtype} is not native here: expect it to be slow."
        yield warning("engine-overrides", message, slow if lacking(dtypes.groups, dtype) else None)


def _refusal(engine: Engine, dtypes: Dtypes) -> Problem:
    remedy = None
    if outright := next((each for each in dtypes.limits if all(map(each.refuses, DTYPES))), None):
        message, remedy = outright.message, outright.remedy
        if outright.below_sm or outright.devices:
            ruled_out = labels(each for each in dtypes.groups if outright.applies_to(each.device))
            message += f", which rules out {listing(ruled_out, 4)}"
    else:
        objections = dict.fromkeys(map(dtypes.objection, dtypes.safe))
        message = ", and ".join(filter(None, objections))
        if not dtypes.request.forced and dtypes.why_not_f16:
            message += f"; {dtypes.why_not_f16}"
    if remedy is None:
        # transformers has no limit on a model that is not quantised.
        changes = "; ".join(_alternatives(dtypes)) or "the unquantised model, in transformers"
        remedy = f"What would work: {changes}."
    return error(ENGINE_REFUSES, f"{engine.title} {message}", remedy)


def _alternatives(dtypes: Dtypes) -> Iterator[str]:
    """Yield single changes to the question, after each of which no known limit applies."""
    asked, model = dtypes.request, dtypes.request.model
    if asked.forced:
        unforced = replace(asked, forced=None)
        dtypes = replace(dtypes, request=unforced, allow_unproven_f16=False)
        if dtypes.accepted:
            yield f"{dtypes.accepted}, without {asked.forced_by}"
            return
    if card := _other_card(dtypes):
        yield card
    if model and (model.schemes or model.has_fp8_cache):
        original = structs.replace(model, schemes=(), has_fp8_cache=False)
        if dtype := replace(dtypes, request=replace(dtypes.request, model=original)).accepted:
            yield f"the unquantised model in {dtype}"
    for engine in map(engines.load, engines.NAMES):
        other = replace(dtypes, engine=engine)
        suits = engine.is_alternative and (not asked.training or engine.mixed_precision != "never")
        if suits and other.accepted and not any(limit.effect == "warns" for limit in other.limits):
            lacks_cache = asked.cache_dtype and cache.objection(other, asked.cache_dtype)
            without = ", without --cache-dtype" if lacks_cache else ""
            yield f"--for {engine.name}, in {other.accepted}{without}"


def _other_card(dtypes: Dtypes) -> str | None:
    """Return the oldest generation that would work, from the same vendor if possible."""
    vendors = [_AMD_GENERATIONS] if any(gfx_version(each.arch) for each in dtypes.devices) else []
    for generations in (*vendors, _NVIDIA_GENERATIONS):
        cards = [Shard(0, 0, None, Device(arch, "gpu", arch=arch), arch) for arch in generations]
        accepted = [replace(dtypes, shards=[card]).accepted for card in cards]
        for arch, dtype in zip(generations, accepted, strict=True):
            if dtype:
                # AMD's numbers are not in order of age, so "later" would mislead.
                later = " or later" if accepted[-1] and sm_number(arch) else ""
                return f"{dtype} on {arch}{later}"
    return None
