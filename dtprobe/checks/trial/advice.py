"""The recommendation: which type to use, on what conditions, and whether `policy` agrees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dtprobe.core.text import listing
from dtprobe.core.verdicts import Status
from dtprobe.documents.trial import KeptInF32, Peak, TrialResult

# Less headroom than this is within what one input differs from another.
THIN = 2


class Evidence(NamedTuple):
    results: Sequence[TrialResult]
    peak: Peak
    kept: KeptInF32 | None
    # The policy's type for this model.
    policy: str
    # The 16-bit types worth having on these devices, the better first.
    fast: Sequence[str]

    def modes(self, dtype: str, *statuses: Status) -> list[str]:
        found = (r.mode for r in self.results if r.dtype == dtype and r.status in statuses)
        return list(dict.fromkeys(found))

    def passing(self, dtype: str) -> list[str]:
        """On every device."""
        others = self.modes(dtype, Status.FAIL, Status.ERROR)
        return [mode for mode in self.modes(dtype, Status.PASS) if mode not in others]

    def clean(self, dtype: str) -> bool:
        return "load" in self.passing(dtype) and not self.modes(dtype, Status.FAIL, Status.ERROR)

    def usable(self, dtype: str) -> bool:
        return "load" in self.passing(dtype) or (dtype == "f16" and self.kept is not None)

    def tried(self, dtype: str) -> bool:
        return self.clean(dtype) or bool(self.modes(dtype, Status.FAIL))


class Advice(NamedTuple):
    text: str
    dtype: str | None
    agrees: bool | None


def advise(seen: Evidence) -> Advice:
    dtype, policy = _choice(seen), seen.policy
    agrees = dtype == policy and seen.clean(policy) if seen.tried(policy) else None
    if dtype is None:
        opening = f"No type can be recommended: `policy` says {policy}, which "
        opening += "fails." if seen.tried(policy) else "was not fully tried."
    elif agrees:
        opening = f"Use {dtype}, which agrees with `policy`."
    else:
        opening = f"Use {dtype}{'' if seen.clean(dtype) else ', but only as below'}. "
        if agrees is None:
            opening += f"`policy` says {policy}, which was not fully tried."
        else:
            unconditional = " with no condition" if dtype == policy else ""
            opening += f"This disagrees with `policy`, which says {policy}{unconditional}."
    halves = sorted(("bf16", "f16"), key=lambda name: name != dtype)
    sentences = [_verdict(seen, name) for name in halves if seen.tried(name) or seen.passing(name)]
    if dtype == "f32" and not seen.fast and any(map(seen.clean, halves)):
        sentences.append("`policy` takes f32 because of this device, not because of the model.")
    return Advice(" ".join([opening, *sentences]), dtype, agrees)


def _choice(seen: Evidence) -> str | None:
    """A fast type that passes, then one that passes with care, then f32."""
    order = sorted(seen.fast, key=lambda name: name != seen.policy)
    for dtype in (*filter(seen.clean, order), *filter(seen.usable, order)):
        return dtype
    if seen.policy != "f32" and not seen.tried(seen.policy):
        return None  # it may well be better than f32
    return next(filter(seen.clean, ("f32", "bf16", "f16")), None)


def _verdict(seen: Evidence, dtype: str) -> str:
    passing, failing = seen.passing(dtype), seen.modes(dtype, Status.FAIL)
    if any(r.reference and r.dtype == dtype for r in seen.results) and not failing:
        return f"{dtype} stays finite, with no f32 run to compare it with."
    if not failing:
        scope = "in every mode" if len(passing) == 3 else _ways(dtype, passing)
        headroom = seen.peak.headroom
        if dtype == "f16" and headroom and headroom < THIN:
            return (
                f"f16 passes {scope}, but with so little headroom that other inputs may overflow."
            )
        return f"{dtype} passes {scope}."
    text = f"{dtype} fails {'in every mode' if len(failing) == 3 else _ways(dtype, failing)}"
    kept = seen.kept if dtype == "f16" else None
    if passing:
        text += f", and passes {_ways(dtype, passing)}"
    if kept and kept.automatic:
        return f"{text}, because `from_pretrained` keeps {listing(kept.modules)} in f32."
    if kept:
        cost = f"{kept.share_of_weights:.0%}" if kept.share_of_weights > 0.01 else "under 1%"
        return (
            f"{text}. It passed with {listing(kept.modules, 64)} kept in f32 ({cost} of the "
            "weights); docs/trial.md shows how."
        )
    return f"{text}."


def _ways(dtype: str, modes: Sequence[str]) -> str:
    cast = "`.half()`" if dtype == "f16" else "`.bfloat16()`"
    words = {"load": "as loaded", "cast": f"after {cast}", "autocast": "under autocast"}
    return listing([words[mode] for mode in words if mode in modes])
