"""Check `--require`: whether every shard has a format natively."""

from __future__ import annotations

from dtprobe.core.problems import Problem, error
from dtprobe.core.text import listing
from dtprobe.policy.decision import Requirement
from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.native import fp8_flavour, not_native
from dtprobe.policy.shards import labels, lacking


def check(name: str, dtypes: Dtypes) -> tuple[Requirement, Problem | None]:
    groups, complete = dtypes.groups, dtypes.common is not None
    if not complete:
        # A CPU may be a shard only because the GPUs could not be read, so it does not count.
        groups = [g for g in groups if g.device.kind == "gpu" and g.device.visible is not None]
    needed, hint = name, None
    if name == "fp8":
        flavours = {fp8_flavour([each.device]) for each in groups}
        needed = "e4m3fnuz" if flavours - {None} == {"e4m3fnuz"} else "e4m3fn"
        if {"e4m3fn", "e4m3fnuz"} <= flavours:
            hint = "Some shards have e4m3fn and others e4m3fnuz, which are different formats."
    without = lacking(groups, needed)
    if not without:
        return Requirement(name, met=True if complete else None, lacking=[]), None
    verdict = not_native((each.device for each in without), needed)
    message = f"{needed if hint else name} is {verdict} on {listing(labels(without), 64)}"
    unmet = Requirement(name, met=False, lacking=labels(without))
    return unmet, error("requirement-not-met", message, hint)
