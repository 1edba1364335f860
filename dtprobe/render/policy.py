"""`dtprobe policy` as text: the answer, then why, then what could change it."""

from __future__ import annotations

from dtprobe.catalog import gpus
from dtprobe.core.text import listing, plural
from dtprobe.policy.decide import Policy, fp8_use
from dtprobe.policy.rules import AMX_MIN_DIMENSION
from dtprobe.policy.shards import Group, labels
from dtprobe.render.terminal import Screen


def show_policy(policy: Policy) -> None:
    screen, common, groups = Screen(), policy.common, policy.groups
    if common is None:
        screen.line("No common policy.", "bold")
    else:
        screen.line(f"Use {common.activations}", "bold")
        screen.line(f"Why: {common.reason}.")
    if not groups:
        return
    fleet = len({shard.place for each in groups for shard in each.shards}) > 1
    rows = [
        (_members(each, fleet), _model(each), each.choice.weights, each.choice.weights,
         each.choice.activations)
        for each in groups
    ]  # fmt: skip
    if common and len(groups) > 1:
        rows.append(("together", "", common.weights, common.compute, common.activations))
    screen.line()
    screen.table(("Shards", "Device", "Weights", "Compute", "Activations"), rows)
    screen.line()
    reasons = list(dict.fromkeys(each.choice.reason for each in groups))
    # A reason that all the shards share is the common one.
    for note in ([] if common and len(reasons) == 1 else reasons) + _notes(policy):
        screen.line(f"- {note}.", hang=2)


def _model(group: Group) -> str | None:
    name, arch = group.device.name, group.device.arch
    if group.shards[0].host is None and not name and (row := gpus.row(arch)):
        return row.family  # its label is the architecture already
    return f"{name} ({arch})" if name and arch else name or arch


def _members(group: Group, fleet: bool) -> str:
    if not fleet or len(group.shards) == 1:
        return listing(labels([group]), 3 if len(group.shards) > 4 else 4)
    hosts = {shard.place: shard.host for shard in group.shards}
    where = plural(len(hosts), "host") if len(hosts) > 1 else group.shards[0].host
    return f"{len(group.shards):,} on {where}" if where else listing(labels([group]), 3)


def _notes(policy: Policy) -> list[str]:
    notes, common, gain = [], policy.common, policy.gain
    if common and gain:
        extra = f" and {gain.fp8}" if gain.fp8 and not common.fp8 else ""
        notes.append(
            f"Without {listing(gain.hosts)}, the other {plural(gain.shards_left, 'shard')} "
            f"could use {gain.activations}{extra}"
        )
    if use := fp8_use(policy):
        notes.append(f"fp8: {use[1]}")
    elif common:
        notes.append(f"fp8: {common.fp8 or 'no flavour'} is native on every shard")
    if policy.request.f32_matmul != "strict":
        amx = labels(each for each in policy.groups if each.choice.f32_matmul == "bf16")
        notes.append(
            f"f32 matmul: bf16 on {listing(amx, 4)}, where every dimension is at least "
            f"{AMX_MIN_DIMENSION}"
            if amx
            else "f32 matmul: stays f32, since allow_bf16 needs a CPU with AMX-BF16"
        )
    if met := [each.format for each in policy.requirements if each.met]:
        notes.append(f"As required, every shard has {listing(met)}")
    return notes
