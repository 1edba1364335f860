"""What to do about each finding. The advice is a value of the JSON document."""

from __future__ import annotations

import re

from dtprobe.catalog.kernel_faults import has_known_bug
from dtprobe.worker.audit.report import Finding, Situation

_WIDE_RANGE = ("bf16", "f32", "f64", "complex64", "complex128")
# For the other types it is f32. What f64 cannot hold is data such as a time in nanoseconds.
_WIDER = {"f32": "float64", "complex64": "complex128", "f64": "int64"}
_F32_WEIGHTS = (
    "Keep the weights, and so the optimiser's state, in f32, and use `torch.autocast` in place of "
    "casting the model."
)
_IF_INTENDED = "If the value is meant, end the line with `# dtprobe: intended`."
_FOR_SITUATION = {
    Situation.DIVERGED: "Lower the learning rate, add a warm-up, or clip the gradients.",
    Situation.IGNORED_LABELS: (
        "Find out why the batch has no label, as when truncation cuts off every answer. Skip such "
        "batches before computing the loss, or sum the loss and divide by at least 1."
    ),
    Situation.MASKED_ROW: (
        "Leave at least one position of each row unmasked, such as the diagonal, or drop the rows "
        "that are only padding."
    ),
    Situation.MASK_IN_LOSS: (
        "Leave the masked positions out of the loss, or mask them with a large finite number. "
        "Label smoothing and a KL divergence read every position."
    ),
    Situation.MASKED_TOO_LATE: (
        "Replace or leave out those inputs before this call, or add an epsilon. Neither `where` "
        "on the result nor an ignored label keeps a NaN out of the gradient."
    ),
    Situation.CAME_BACK: "Check the values with `torch.isfinite` where they come into torch.",
    Situation.MASK_TOO_LARGE: (
        "Mask with `masked_fill(mask, torch.finfo(dtype).min)`, or keep the scores in f32."
    ),
    Situation.UNWRITTEN_WEIGHT: (
        "Initialise the weight, or load it. Look at the `missing_keys` that `load_state_dict` "
        "returns, above all after `to_empty` or with `strict=False`."
    ),
    Situation.UNSEEN_CODE: (
        "Check the values with `torch.isfinite` where they are made. If the code is compiled, run "
        "it with TORCH_COMPILE_DISABLE=1, so that the audit sees it."
    ),
    Situation.OTHER_RANK: (
        "If the job has other nodes, join their reports with `--from`. If no rank is named then, "
        "the collective's own sum may have overflowed: do it in f32."
    ),
    Situation.RANKS_DIFFER: (
        "Run `dtprobe verify` there, which checks the GPUs and the copies between them. If that "
        "passes, check the network, and that the program waits for the result."
    ),
    Situation.MISCOMPILED: (
        "Keep this function uncompiled with `torch.compiler.disable`, or try another release of "
        "torch. `--repro DIR` writes a script for a bug report."
    ),
    Situation.INSIDE_FUNCTION: "Call it in f32, or try a later release of torch.",
    Situation.LARGE_ANGLE: (
        "Keep the positions, the frequencies and their product in {wider}, with autocast off, and "
        "cast only the sines and cosines."
    ),
    Situation.LARGE_OFFSET: (
        "Remove the common offset before the values are rounded, or keep them in {wider} from "
        "this calculation until the norm or softmax."
    ),
    Situation.NEAR_ONE: "Keep the values in {wider} until after the call that magnifies. {form}",
    Situation.CANCELLATION: (
        "Subtract before the values are rounded, or keep them in {wider} until then. For a "
        "variance use `var()`, for a distance `(x - y).norm()`, and for times an origin nearby."
    ),
    Situation.ROUNDED_SUMS: (
        "Add up in {wider}, and keep that type until the sums are subtracted. For a variance "
        "use `var()`, and for log-probabilities cast the logits before `log_softmax`."
    ),
    Situation.LARGE_TOTAL: (
        "Keep this sum in f32. In bf16, a running total would lose its later terms."
    ),
    Situation.EXPANDED_DISTANCE: (
        "Subtract the points' mean first, or give `cdist` the argument "
        '`compute_mode="donot_use_mm_for_euclid_dist"`.'
    ),
}
# These take a type that is wide enough.
_FOR_LOST_UPDATES = {
    Situation.LOST_UPDATES: (
        "Keep the weights in {}, and use `torch.autocast` in place of casting the model. Or use "
        "an optimiser with Kahan summation or stochastic rounding."
    ),
    Situation.LOST_OPTIMISER_STATE: (
        "Keep the optimiser's state in {}. torch's optimisers give it the weights' type, so use "
        "`torch.autocast` in place of casting the model."
    ),
    Situation.LOST_GRADIENT_SUM: (
        "Add up the gradients in {}. They have the weights' type, so use `torch.autocast` in "
        "place of casting the model."
    ),
    Situation.FROZEN_AVERAGE: "Keep the average in {}, and cast a copy of it where it is used.",
    Situation.STUCK_TOTAL: "Keep this value in {}, or in an integer type if it counts.",
}
_ROUNDED_WEIGHT = " Casting a model casts its parameters and buffers too, so restore `{}` after it."


def advice(finding: Finding, torch_version: str) -> str:
    if finding.remedy:
        return f"To avoid it, {finding.remedy}."
    if finding.situation is Situation.DIVERGED and finding.cause is None:
        return (
            "Lower the learning rate or the step size. If the values are meant to grow this far, "
            "use a type with more range."
        )
    if finding.situation is Situation.LOST_UPDATES and finding.format == "f32":
        return "Raise the learning rate, or keep the weights in float64."
    if finding.situation in _FOR_LOST_UPDATES:
        return _FOR_LOST_UPDATES[finding.situation].format(_wider_type(finding))
    if finding.situation:
        text = _FOR_SITUATION[finding.situation]
        text = text.format(wider=_wider_type(finding), form=finding.stable_form).rstrip()
        is_cast = finding.cause == "rounding" and finding.weight
        return text + _ROUNDED_WEIGHT.format(finding.weight) if is_cast else text
    match finding.cause:
        case "wrong-kernel":
            return _known_bug(finding, torch_version) + _for_wrong_kernel(finding)
        case "overflow" | "underflow" | "rounding":
            return _for_narrow_type(finding)
        case "invalid" if finding.phase == "backward":
            return (
                "Keep the forward call's input away from the point where it has no gradient: add "
                "an epsilon, and mask the input, since `where` on the result does not stop a NaN."
            )
        case "invalid":
            way_out = finding.stable_form or "Handle that case."
            return f"Find out why it gets such an input. {way_out} {_IF_INTENDED}"
        case "bad-input" if finding.weight:
            return "Load another copy of the checkpoint, or an earlier one."
        case "bad-input":
            return f"Check the data with `torch.isfinite` where it is loaded. {_IF_INTENDED}"
    if finding.format == "f64":
        return "Check the result with another library, such as mpmath or SciPy."
    return (
        "Run the calls before it in a wider type. If the value stays, the dtype is not the cause."
    )


def _wider_type(finding: Finding) -> str:
    return _WIDER.get(finding.format, "f32")


def _known_bug(finding: Finding, torch_version: str) -> str:
    release = tuple(map(int, re.findall(r"\d+", torch_version)[:2]))
    device = finding.device.partition(":")[0]
    if has_known_bug(finding.operation, finding.format, device=device, release=release):
        return "This release has a known bug in this operation, which `dtprobe doctor` lists. "
    return ""


def _for_wrong_kernel(finding: Finding) -> str:
    if finding.repeats is False:
        return (
            f"Run `dtprobe verify -d {finding.device} --duration 10m`. If that passes, look for a "
            "race: another thread or stream that writes to these tensors."
        )
    return (
        f"Try another dtype or another release of torch. `dtprobe verify -d {finding.device}` "
        "checks the hardware, and `--repro DIR` writes a script for a bug report."
    )


def _for_narrow_type(finding: Finding) -> str:
    backward, part = finding.phase == "backward", "module" if finding.module else "calculation"
    if finding.phase == "optimiser" and finding.format in ("f16", "bf16"):
        return _F32_WEIGHTS
    if finding.cause == "rounding":
        widen = f"Compute this and what follows in {_wider_type(finding)}."
        return f"{widen} {finding.stable_form}".rstrip()
    if finding.cause == "underflow":
        if finding.format in _WIDE_RANGE:
            return "Work with logarithms, as `log_softmax` does, or compute it in float64."
        if backward and finding.format == "f16":
            return "Scale the loss with `torch.amp.GradScaler`, or use bf16."
        return "Compute this and what follows in f32."
    if finding.format in _WIDE_RANGE:
        return "Rewrite the formula, as `logsumexp` does for `exp`, or scale the values down."
    if finding.format != "f16":
        return f"Scale the values down before they become {finding.format}, or clamp them."
    scale = " If you scale the loss, lower the scale." if backward else ""
    return f"Use bf16, or keep this {part} in f32.{scale}"
