"""`dtprobe policy` as text: the answer, then why, then what could change it."""

from __future__ import annotations

from dtprobe.catalog import gpus
from dtprobe.core.text import listing, plural
from dtprobe.documents.policy import Policy, ShardPolicy
from dtprobe.render.terminal import Screen


def show_policy(policy: Policy) -> None:
    screen, common = Screen(), policy.common
    screen.line(f"Use {common.activations}" if common else "No common policy.", "bold")
    if common:
        screen.line(f"Why: {common.reason}.")
    groups: dict[object, list[ShardPolicy]] = {}
    for shard in policy.devices:
        groups.setdefault((shard.name, shard.arch, shard.reason), []).append(shard)
    if not groups:
        return
    fleet = len({shard.host for shard in policy.devices}) > 1
    rows = [
        (_members([first, *rest], fleet), _model(first), first.weights, first.compute,
         first.activations)
        for first, *rest in groups.values()
    ]  # fmt: skip
    if common and len(groups) > 1:
        rows.append(("together", "", common.weights, common.compute, common.activations))
    screen.line()
    screen.table(("Shards", "Device", "Weights", "Compute", "Activations"), rows)
    screen.line()
    reasons = list(dict.fromkeys(shards[0].reason for shards in groups.values()))
    # A reason that all the shards share is the common one.
    for note in ([] if common and len(reasons) == 1 else reasons) + _notes(policy, fleet):
        screen.line(f"- {note}.", hang=2)


def _model(shard: ShardPolicy) -> str | None:
    name, arch = shard.name, shard.arch
    if shard.host is None and not name and (row := gpus.row(arch)):
        return row.family  # its label is the architecture already
    return f"{name} ({arch})" if name and arch else name or arch


def _members(shards: list[ShardPolicy], fleet: bool) -> str:
    hosts = {shard.host for shard in shards}
    if fleet and len(shards) > 1 and hosts != {None}:
        where = plural(len(hosts), "host") if len(hosts) > 1 else shards[0].host
        return f"{len(shards):,} on {where}"
    labels = [f"{s.host}/{s.id}" if fleet and s.host else s.id for s in shards]
    return listing(labels, 3 if len(shards) > 4 else 4)


def _notes(policy: Policy, fleet: bool) -> list[str]:
    notes, common, gain = [], policy.common, policy.without_limiting_hosts
    if common and gain:
        extra = f" and {gain.fp8}" if gain.fp8 and not common.fp8 else ""
        notes.append(
            f"Without {listing(gain.hosts)}, the other {plural(gain.shards_left, 'shard')} "
            f"could use {gain.activations}{extra}"
        )
    if policy.model and policy.model.fp8_reason:
        notes.append(f"fp8: {policy.model.fp8_reason}")
    elif common:
        notes.append(f"fp8: {common.fp8 or 'no flavour'} is native on every shard")
    if policy.devices[0].f32_matmul.requested != "strict":
        amx = [shard for shard in policy.devices if shard.f32_matmul.effective == "bf16"]
        notes.append(
            f"f32 matmul: bf16 on {_members(amx, fleet)}, where every dimension is at least "
            f"{amx[0].f32_matmul.min_dimension}"
            if amx
            else "f32 matmul: stays f32, since allow_bf16 needs a CPU with AMX-BF16"
        )
    if met := [each.format for each in policy.requirements if each.met]:
        notes.append(f"As required, every shard has {listing(met)}")
    return notes
