"""`dtprobe policy` as text: the answer, then why."""

from __future__ import annotations

from dtprobe.policy.decide import Policy, Shard
from dtprobe.policy.rules import AMX_MIN_DIMENSION, Choice
from dtprobe.render.terminal import Screen
from dtprobe.text import listing


def show_policy(policy: Policy) -> None:
    screen, common = Screen(), policy.common
    if common is None:
        screen.line("No common policy: a device that might be a shard could not be read.", "bold")
    else:
        screen.line(f"Use {common.activations}", "bold")
        screen.line(f"Why: {common.reason}.")
    groups: dict[tuple[str | None, Choice], list[Shard]] = {}
    for shard, choice in policy.choices:
        groups.setdefault((shard.device.arch, choice), []).append(shard)
    if not groups:
        return
    named = [(listing([s.device.id for s in shards]), *key) for key, shards in groups.items()]
    rows = [(name, arch, c.weights, c.compute, c.activations) for name, arch, c in named]
    if common and len(groups) > 1:
        rows.append(("together", "", common.weights, common.compute, common.activations))
    screen.line()
    screen.table(("Shards", "Arch", "Weights", "Compute", "Activations"), rows)
    screen.line()
    for name, _, choice in named:
        if common is None or choice.reason != common.reason:
            screen.line(f"{name}: {choice.reason}.")
        if choice.f32_matmul == "bf16":
            screen.line(
                f"{name}: f32 matmul may use AMX-BF16 when all dimensions are at least "
                f"{AMX_MIN_DIMENSION}."
            )
        elif policy.request.f32_matmul != "strict":
            screen.line(f"{name}: f32 matmul stays f32, as allow_bf16 needs AMX-BF16.")
    if common:
        screen.line(f"fp8: {common.fp8 or 'no flavour is native on every shard'}.")
