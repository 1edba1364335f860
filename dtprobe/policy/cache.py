"""Say whether the cache can be quantised to a type, and follow a checkpoint's own scheme."""

from dataclasses import replace

from dtprobe.core.problems import Problem, error
from dtprobe.policy.decision import ENGINE_REFUSES
from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.engine import Engine


def likely_engine(dtypes: Dtypes) -> Engine:
    """Return the engine that was named, or else the one that most likely runs this model."""
    from dtprobe.policy.engines import llama_cpp

    request = dtypes.request
    if dtypes.engine:
        return dtypes.engine
    if (
        request.model and request.model.gguf
    ) or request.cache_dtype in llama_cpp.ENGINE.cache_dtypes:
        return llama_cpp.ENGINE
    from dtprobe.policy.engines import vllm

    return vllm.ENGINE


def objection(dtypes: Dtypes, name: str) -> str | None:
    """Return why the cache cannot have this type here, if it cannot."""
    engine = likely_engine(dtypes)
    if name not in engine.cache_dtypes:
        return f"{engine.title} has no setting for a cache in {name}"
    limits = (limit.applied(dtypes.devices, dtypes.request) for limit in engine.cache_limits)
    refusing = (limit for limit in limits if limit and limit.refuses(dtypes.accepted or "bf16"))
    return next((f"{engine.title} {limit.message}" for limit in refusing), None)


def choices(dtypes: Dtypes) -> list[str]:
    """Return the quantised types that the cache can have here, the mildest first."""
    return [name for name in likely_engine(dtypes).cache_dtypes if not objection(dtypes, name)]


def refusal(dtypes: Dtypes) -> Problem | None:
    if not (why := objection(dtypes, dtypes.request.cache_dtype or "")):
        return None
    others = " or ".join(choices(dtypes))
    hint = f"Use --cache-dtype {others}." if others else "Leave out --cache-dtype."
    return error(ENGINE_REFUSES, why, hint)


def following_checkpoint(dtypes: Dtypes) -> Dtypes:
    """Give the cache the fp8 that the checkpoint asks for, where the engine and the card allow."""
    request = dtypes.request
    if request.cache_dtype or request.training or "fp8" not in likely_engine(dtypes).cache_dtypes:
        return dtypes
    # A server would follow the checkpoint and fail, unless it is told the cache's type.
    name = dtypes.activations if objection(dtypes, "fp8") else "fp8"
    return replace(dtypes, request=replace(request, cache_dtype=name))
