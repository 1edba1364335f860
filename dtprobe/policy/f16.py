"""Decide whether a checkpoint has earned f16, whose largest value is only 65504."""

from msgspec.structs import replace

from dtprobe.catalog import overflows, runs_in_f16
from dtprobe.models.checkpoint import Checkpoint
from dtprobe.policy.decision import F16Verdict


def judge(model: Checkpoint, *, training: bool) -> F16Verdict:
    """Judge a checkpoint. A pipeline is judged by its denoiser."""
    family = model.family
    if family and family.rules_out_f16(training=training):
        use = " in training" if family.when == "training" else ""
        name = family.title if family.is_checkpoint else model.label
        return F16Verdict("overflows", f"{name} overflows f16{use}", family.source)
    if model.dtype == "f16":
        return F16Verdict("earned", "the checkpoint is stored in f16")
    if family and family.guarded_by:
        reason = f"{family.guarded_by} keeps {model.label}'s overflowing layers in f32"
        return F16Verdict("earned", reason, family.source)
    verdict, denoiser = _judge_by_family(model), model.denoiser
    if verdict.status == "unproven" and denoiser and denoiser.name:
        by_denoiser = _judge_by_family(denoiser)
        return by_denoiser if by_denoiser.status == "earned" else verdict
    return verdict


def _judge_by_family(model: Checkpoint) -> F16Verdict:
    """A multimodal model needs a source for itself and one for its language model."""
    verdicts = [_judge_name(name) for name in (model.label, model.text_type) if name]
    return next((each for each in verdicts if each.status == "unproven"), verdicts[0])


def _judge_name(name: str) -> F16Verdict:
    if source := runs_in_f16.find(name):
        return F16Verdict("earned", f"{name} is known to run in f16", source)
    if (family := overflows.find([name])) and family.when == "sometimes":
        return F16Verdict("earned", f"{name} runs in f16 in most uses", family.source)
    return F16Verdict("unproven", f"nothing shows that {name} runs in f16")


def with_exceptions(model: Checkpoint, *, training: bool, engine: str | None = None) -> Checkpoint:
    """Return the model with the exceptions that its family's overflow report makes."""
    # The engine guards only a model that it loads itself, and so no part of a pipeline.
    parts = {name: with_exceptions(part, training=training) for name, part in model.parts.items()}
    family = model.family
    is_plain_inference = not (training or model.diffusion or model.schemes)
    if family and family.unless_stored_in_f16 and model.dtype == "f16":
        family = None
    elif family and engine and family.guarded_by == engine and is_plain_inference:
        family = family._replace(when="sometimes")
    return replace(model, family=family, parts=parts)
