"""The recommendation: which type to use, on what conditions, and whether `policy` agrees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dtprobe.core.text import listing
from dtprobe.core.verdicts import Status
from dtprobe.documents.trial import KeptInF32, Peak, TrialResult

# Peaks differ by about this factor from one input to the next.
_THIN_HEADROOM = 2


@dataclass(frozen=True, kw_only=True)
class TrialOutcomes:
    results: Sequence[TrialResult]
    peak: Peak
    kept: KeptInF32 | None
    # The policy's type for this model.
    policy: str
    # The 16-bit types that these devices compute quickly, the better one first.
    fast: Sequence[str]

    def modes(self, dtype: str, *statuses: Status) -> list[str]:
        """Return the modes in which a run of this type has one of these statuses."""
        modes = (r.mode for r in self.results if r.dtype == dtype and r.status in statuses)
        return list(dict.fromkeys(modes))

    def passing_modes(self, dtype: str) -> list[str]:
        """Return the modes that pass on every device."""
        others = self.modes(dtype, Status.FAIL, Status.ERROR)
        return [mode for mode in self.modes(dtype, Status.PASS) if mode not in others]

    def always_passes(self, dtype: str) -> bool:
        others = self.modes(dtype, Status.FAIL, Status.ERROR)
        return "load" in self.passing_modes(dtype) and not others

    def passes_on_conditions(self, dtype: str) -> bool:
        return "load" in self.passing_modes(dtype) or (dtype == "f16" and self.kept is not None)

    def has_verdict(self, dtype: str) -> bool:
        return self.always_passes(dtype) or bool(self.modes(dtype, Status.FAIL))

    def wrong_kernels(self, dtype: str) -> list[str]:
        names = (r.operation for r in self.results if r.dtype == dtype and r.operation)
        return [f"`{name}`" for name in dict.fromkeys(names)]


class Advice(NamedTuple):
    text: str
    dtype: str | None
    agrees: bool | None


def advise(outcomes: TrialOutcomes) -> Advice:
    for result in outcomes.results:
        if result.reference and result.status is Status.FAIL:
            text = (
                f"No type can be recommended: the library's `{result.operation}` kernel is wrong "
                f"even in {result.dtype}, the reference. Try another release of torch; `dtprobe "
                "doctor` tells the library from the hardware."
            )
            return Advice(text, None, None)
    dtype, policy = _choose(outcomes), outcomes.policy
    agrees = None
    if outcomes.has_verdict(policy):
        agrees = dtype == policy and outcomes.always_passes(policy)
    sentences = [_opening(outcomes, dtype, agrees=agrees)]
    narrow = sorted(("bf16", "f16"), key=lambda name: name != dtype)
    for name in narrow:
        if outcomes.has_verdict(name) or outcomes.passing_modes(name):
            sentences.append(_verdict(outcomes, name))
    if dtype == "f32" and not outcomes.fast and any(map(outcomes.always_passes, narrow)):
        sentences.append("`policy` takes f32 because of this device, not because of the model.")
    if dtype in narrow:
        sentences.append(f"Training can still fail in {dtype}: check it with `dtprobe audit`.")
    return Advice(" ".join(sentences), dtype, agrees)


def _choose(outcomes: TrialOutcomes) -> str | None:
    """Prefer a fast type that always passes, then one that passes on conditions, then f32."""
    fast = sorted(outcomes.fast, key=lambda name: name != outcomes.policy)
    usable = [*filter(outcomes.always_passes, fast), *filter(outcomes.passes_on_conditions, fast)]
    if usable:
        return usable[0]
    if outcomes.policy != "f32" and not outcomes.has_verdict(outcomes.policy):
        return None  # the type that was not tried may well be better than f32
    return next(filter(outcomes.always_passes, ("f32", "bf16", "f16")), None)


def _opening(outcomes: TrialOutcomes, dtype: str | None, *, agrees: bool | None) -> str:
    policy = outcomes.policy
    if dtype is None:
        outcome = "fails" if outcomes.has_verdict(policy) else "was not fully tried"
        return f"No type can be recommended: `policy` says {policy}, which {outcome}."
    if agrees:
        return f"Use {dtype}, which agrees with `policy`."
    use = f"Use {dtype}." if outcomes.always_passes(dtype) else f"Use {dtype}, but only as below."
    if agrees is None:
        return f"{use} `policy` says {policy}, which was not fully tried."
    unconditional = " with no condition" if dtype == policy else ""
    return f"{use} This disagrees with `policy`, which says {policy}{unconditional}."


def _verdict(outcomes: TrialOutcomes, dtype: str) -> str:
    passing, failing = outcomes.passing_modes(dtype), outcomes.modes(dtype, Status.FAIL)
    if not failing:
        if any(result.reference and result.dtype == dtype for result in outcomes.results):
            return f"{dtype} stays finite, with no f32 run to compare it with."
        text, headroom = f"{dtype} passes {_in_modes(dtype, passing)}", outcomes.peak.headroom
        if dtype == "f16" and headroom and headroom < _THIN_HEADROOM:
            return f"{text}, but with so little headroom that other inputs may overflow."
        return f"{text}."
    text = f"{dtype} fails {_in_modes(dtype, failing)}"
    if passing:
        text += f", and passes {_in_modes(dtype, passing)}"
    if kernels := outcomes.wrong_kernels(dtype):
        cause = f"The library computes {listing(kernels)} wrongly, which is no fault of {dtype}"
        return f"{text}. {cause}."
    kept = outcomes.kept if dtype == "f16" else None
    if kept and kept.automatic:
        return f"{text}, because `from_pretrained` keeps {listing(kept.modules)} in f32."
    if kept:
        cost = f"{kept.share_of_weights:.0%}" if kept.share_of_weights > 0.01 else "under 1%"
        return (
            f"{text}. It passed with {listing(kept.modules, 64)} kept in f32 ({cost} of the "
            "weights); docs/trial.md shows how."
        )
    return f"{text}."


def _in_modes(dtype: str, modes: Sequence[str]) -> str:
    cast = "`.half()`" if dtype == "f16" else "`.bfloat16()`"
    phrases = {"load": "as loaded", "cast": f"after {cast}", "autocast": "under autocast"}
    if len(modes) == len(phrases):
        return "in every mode"
    return listing([phrase for mode, phrase in phrases.items() if mode in modes])
