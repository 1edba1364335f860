"""Gather what a policy says about its model: f16, quantisation, parts and the fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dtprobe.catalog.overflows import FAMILIES
from dtprobe.core.problems import Problem, warning
from dtprobe.core.text import listing
from dtprobe.models.checkpoint import Checkpoint
from dtprobe.models.scheme_formats import as_fp8
from dtprobe.policy import fit_text, quantised
from dtprobe.policy.decision import PARTS_DIFFER, ModelFacts, Part, Quantized, SplitFacts
from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.fit import Fit
from dtprobe.policy.native import table_type
from dtprobe.policy.parts import choose_parts
from dtprobe.policy.rules import f16_fault_for_model
from dtprobe.system.shell import command_line


def describe(model: Checkpoint, dtypes: Dtypes, fit: Fit | None) -> ModelFacts:
    """Without a common policy there is no fit, and only the facts that hold on any device."""
    request = dtypes.request
    assert request.f16
    reported = {each.family.when for each in (model, *model.parts.values()) if each.family}
    facts = ModelFacts(
        type=model.name,
        dtype=model.dtype,
        fp8=next(filter(as_fp8, model.quantized), None),
        overflows_f16=f"{model.label}: {request.f16.source}" if request.overflows else None,
        fp8_multiply=None,
        fp8_reason=None,
        overflow=next((row.when for row in FAMILIES if row.when in reported), None),
        f16=request.f16,
        quantized=tuple(Quantized(name, None) for name in model.quantized),
        stored_bytes=model.stored_bytes,
    )
    if fit is None:
        return facts
    facts = _with_fit(_with_formats(facts, model, dtypes), fit)
    return _with_trial(facts, model, dtypes) if _could_earn_f16(dtypes) else facts


def _with_formats(facts: ModelFacts, model: Checkpoint, dtypes: Dtypes) -> ModelFacts:
    loaded_as = dtypes.loaded_as
    support = {s.format: quantised.support(s, dtypes.groups, loaded_as) for s in model.schemes}
    fp8 = support.get(facts.fp8 or "")
    notes = list(dict.fromkeys(each.reason for each in support.values() if each.reason))
    if loaded_as == model.fixed_dtype:
        notes.append(f"bitsandbytes saved it in {loaded_as}, and transformers keeps that type")
    return replace(
        facts,
        fp8_multiply=fp8.native if fp8 else None,
        fp8_reason=fp8.reason if fp8 else None,
        quantized=tuple(Quantized(name, each.native) for name, each in support.items()),
        weight_formats=model.quantized if model.schemes and not dtypes.expands else (loaded_as,),
        parts=choose_parts(model, dtypes),
        notes=tuple(map(_capitalise, notes)),
    )


def _capitalise(sentence: str) -> str:
    """A sentence that starts with a device's id is left alone, since ids keep their case."""
    if sentence.startswith(("the ", "every ")):
        return sentence[0].upper() + sentence[1:]
    return sentence


def _with_fit(facts: ModelFacts, fit: Fit) -> ModelFacts:
    needs = fit.needs
    if needs.weights is not None or needs.grows_with_context or fit.request.context:
        notes = (*facts.notes, *fit_text.notes(fit))
        facts = replace(facts, fit=fit_text.summary(fit), notes=notes)
    if split := fit.known_split:
        labels = tuple(shard.label for shard in fit.shards)
        sizes = split.tensor_parallel, split.pipeline_parallel
        facts = replace(facts, split=SplitFacts(split.kind, labels, *sizes))
    return replace(
        facts,
        weight_bytes=needs.weights,
        cache_bytes=None if needs.cache is None else needs.cache_bytes(),
        cache_dtype=fit.cache_dtype,
        training_bytes=needs.training if fit.request.training else None,
        activation_bytes=needs.activation_bytes or None,
        reserve_bytes=fit.usage.reserve or None,
        margin_bytes=fit.margin or None,
        tight=fit.is_tight,
        memory_bytes=None if fit.unknown else sum(each.memory for each in fit.capacities),
        fits=fit.fits,
        context=needs.context if needs.grows_with_context else None,
        batch=needs.batch if needs.grows_with_context else None,
        max_context=fit.max_context,
    )


def _could_earn_f16(dtypes: Dtypes) -> bool:
    """Whether a measurement could change the answer, or confirm an f16 that is unproven."""
    request, common = dtypes.request, dtypes.common
    if not common or request.needs_range or not (request.is_unproven or request.overflows):
        return False
    has_fault = any(f16_fault_for_model(device, request) for device in dtypes.devices)
    return "f16" in map(table_type, dtypes.devices) and common.compute != "bf16" and not has_fault


def _with_trial(facts: ModelFacts, model: Checkpoint, dtypes: Dtypes) -> ModelFacts:
    """Add the command that shows whether this checkpoint runs in f16."""
    name = dtypes.request.model_name
    if model.diffusion or (model.family and model.family.when == "training"):
        what = "diffusion models" if model.diffusion else "a backward pass"
        how = f"audit your own program in f16, as `dtprobe trial` does not run {what}"
        words = ["audit", "YOUR_SCRIPT.py"]
    elif model.schemes:
        how, words = "try its unquantised original", ["trial", "ORIGINAL", "--dtype", "f16"]
    elif name.startswith("hf://"):
        name = name.removeprefix("hf://")
        how, words = "download it and try it", ["trial", name, "--dtype", "f16"]
    else:
        name = "MODEL" if name == "-" else name
        how, words = "try it", ["trial", name, "--dtype", "f16"]
    command = command_line(["dtprobe", *words])
    advice = f"To see whether this checkpoint runs in f16, {how}"
    if not dtypes.allow_unproven_f16:
        advice += ". If that passes, add --dtype f16 here"
    return replace(facts, f16_check=command, notes=(*facts.notes, f"{advice}: {command}"))


def warnings(model: Checkpoint, dtypes: Dtypes, parts: Sequence[Part]) -> Iterator[Problem]:
    yield from model.problems
    yield from quantised.warnings(model, dtypes)
    dtype = dtypes.common and dtypes.common.activations
    if others := [f"{part.name} in {part.dtype}" for part in parts if part.dtype != dtype]:
        message = f"{dtype} is not for the whole pipeline: load {listing(others)}"
        yield warning(PARTS_DIFFER, message)
