"""Say in words whether a model fits, what takes the memory, and what the figures assume."""

from collections.abc import Iterator

from dtprobe.core.text import listing, plural, size
from dtprobe.policy.fit import Fit
from dtprobe.policy.splits import Split


def summary(fit: Fit) -> str:
    """Return the sentences that follow "Fits: yes", "no", "tight" or "unknown"."""
    sentences = [past_limit(fit)] if fit.is_past_limit else []
    if fit.needs.weights or fit.needs.least_weights:
        sentences += [_needed_and_available(fit), *_unknowns(fit)]
    else:
        sentences += _unknowns(fit)
        if cache := fit.needs.cache_bytes():
            sentences.append(f"The cache takes {size(cache)} for {_tokens(fit)}")
    if not (fit.split or fit.unknown) and fit.shortfall <= 0:
        sentences.append(f"No {fit.searched} has room for it")
    if fit.split and fit.is_split:
        sentences.append(f"It is split {_describe_split(fit.split)}{_fewer_devices(fit)}")
    if fit.is_tight:
        sentences.append(f"The engine may take up to {size(fit.margin)} more")
    if longest := fit.max_context:
        sentences.append(_longest_context(fit, longest))
    return ". ".join(sentences)


def past_limit(fit: Fit) -> str:
    limit = fit.model.dimensions.context_limit
    return f"{fit.model.label} takes at most {limit:,} tokens, not {fit.needs.context:,}"


def _tokens(fit: Fit) -> str:
    tokens = plural(fit.needs.context, "token")
    return f"{fit.needs.batch:,} x {tokens}" if fit.needs.batch > 1 else tokens


def _needed_and_available(fit: Fit) -> str:
    least = "" if fit.needs.is_known and fit.capacities else "at least "
    sentence = f"It needs {least}{size(sum(fit.usage))}"
    if fit.needs.grows_with_context:
        sentence += f" for {_tokens(fit)}"
    if not (capacities := fit.in_use):
        return sentence
    owner = (
        f"{capacities[0].shard.label} has"
        if len(capacities) == 1
        else f"{len(capacities):,} devices have"
    )
    return f"{sentence}, and {owner} {size(sum(capacity.memory for capacity in capacities))}"


def _unknowns(fit: Fit) -> Iterator[str]:
    needs = fit.needs
    if needs.weights is None:
        which = "full size" if needs.least_weights else "size"
        yield f"The {which} of the weights is not known"
    if needs.cache is None:
        yield f"dtprobe cannot size the cache of {fit.model.label}"
    elif needs.activations_per_token is None:
        yield f"dtprobe cannot size the activations of {fit.model.label}"
    if fit.unknown and not fit.split:
        yield f"The memory of {listing([shard.label for shard in fit.unknown], 3)} is not known"


def _fewer_devices(fit: Fit) -> str:
    enough = (len(each.capacities) for each in fit.splits if each.holds(fit.needs, safely=True))
    fewest = min(enough, default=len(fit.in_use))
    return f", though {fewest:,} devices are enough" if fewest < len(fit.in_use) else ""


def _describe_split(split: Split) -> str:
    if split.kind == "sharded":
        return "with FSDP or ZeRO-3"
    if split.kind == "layers" or split.tensor_parallel == 1:
        return "by layers"
    stages = f", in {split.pipeline_parallel} stages" if split.pipeline_parallel > 1 else ""
    return f"{split.tensor_parallel} ways by tensor parallelism{stages}"


def _longest_context(fit: Fit, tokens: int) -> str:
    sentence = f"A context of up to {tokens:,} tokens fits"
    if tokens == fit.model.dimensions.context_limit:
        sentence = f"The model's whole context of {tokens:,} tokens fits"
    split = fit.safe_split(fit.needs._replace(context=tokens))
    if split and len(split.capacities) != len(fit.in_use):
        return f"{sentence} on {plural(len(split.capacities), 'device')}"
    return sentence


def notes(fit: Fit) -> Iterator[str]:
    """Say what takes the memory, and what the figures assume."""
    if fit.needs.weights is None:
        if not (fit.needs.least_weights or fit.model.problems):
            yield "For the fit, name a folder with safetensors or GGUF weights, or hf://org/name"
        return
    usage = fit.usage
    amounts = {
        "of weights": usage.weights,
        "of gradients and optimiser state": usage.training,
        f"of {fit.cache_dtype} cache": usage.cache,
        "of activations": usage.activations,
        "in reserve": usage.reserve,
    }
    if len(parts := [f"{size(count)} {what}" for what, count in amounts.items() if count]) > 1:
        yield f"Memory: {listing(parts)}"
    if not fit.capacities:
        return
    if fit.request.training:
        adapters = fit.model.is_frozen
        how = "adapters, whose own size is left out," if adapters else "mixed-precision Adam"
        yield f"The sizes are for training with {how} and gradient checkpointing"
        if len(fit.in_use) > 1 and fit.usage.activations:
            yield f"Each device trains on its own {_tokens(fit)}"
    if fit.fits and not fit.needs.grows_with_context:
        yield "Activations must fit in the reserve. Large inputs or batches need more"
