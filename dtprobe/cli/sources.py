"""Where a command's devices come from: this machine, saved snapshots, or `--arch`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import click

from dtprobe.catalog import architectures
from dtprobe.cli import options
from dtprobe.core.devices import Device, Machine
from dtprobe.core.problems import Problem, warning
from dtprobe.core.selection import Default, UnknownDeviceError, select
from dtprobe.core.text import listing
from dtprobe.policy.shards import Shard, collect

from_option = click.option(
    "--from",
    "paths",
    multiple=True,
    type=click.Path(allow_dash=True, readable=False),
    help="Read saved `list --json` output: a file, a folder or '-'. Repeatable.",
)
arch_option = click.option(
    "--arch",
    "archs",
    multiple=True,
    metavar="ARCH",
    callback=options.comma_separated,
    shell_complete=options.completing(options.architecture_names),
    help="Ask about a GPU that is not here: sm_75, 7.5, gfx90a. Repeatable.",
)


class Chosen(NamedTuple):
    # Each with only the chosen devices, and the problems that concern those.
    snapshots: list[Machine]
    # All of those problems, each naming its host if it came from a file, and the reader's own.
    problems: list[Problem]
    # The reader's own, which belong to no host.
    unread: list[Problem]


def choose(
    paths: Sequence[str], wanted: Sequence[str], default: Default, *, detailed: bool = False
) -> Chosen:
    if paths:
        return _saved(paths, wanted, default)
    from dtprobe import probe

    snapshot = _narrowed(probe.snapshot(wanted, detailed=detailed), wanted, default)
    return Chosen([snapshot], list(snapshot.problems), [])


def shards(
    paths: Sequence[str], wanted: Sequence[str], archs: Sequence[str], problems: list[Problem]
) -> list[Shard]:
    """With `--arch` alone this machine is left out. Adds what went wrong to `problems`."""
    hosts = [_absent(archs)] if archs else []
    if paths or wanted or not archs:
        chosen = choose(paths, wanted, "shards")
        hosts += chosen.snapshots
        problems += chosen.problems
    found, left_out = collect(hosts, by_default=not wanted)
    problems += left_out
    return found


def _absent(spellings: Sequence[str]) -> Machine:
    """The GPUs that `--arch` asks about, as if on a host without a name."""
    seen: Counter[str] = Counter()
    devices = []
    for arch in map(architectures.parse, spellings):
        seen[arch] += 1
        name = arch if seen[arch] == 1 else f"{arch}#{seen[arch]}"
        devices.append(Device(name, "gpu", architectures.vendor(arch), arch=arch))
    return Machine(None, tuple(devices))


def _narrowed(snapshot: Machine, wanted: Sequence[str], default: Default) -> Machine:
    return Machine(snapshot.host, *select(snapshot, wanted, default), snapshot.environment)


def _saved(paths: Sequence[str], wanted: Sequence[str], default: Default) -> Chosen:
    from dtprobe.documents import collected as saved

    chosen = Chosen([], [], [])
    # A device need not be on every host, but it must be on one.
    lacking: dict[str, list[str]] = {word: [] for word in wanted}
    refusals: dict[str, UnknownDeviceError] = {}
    for whole in saved.read(paths, chosen.unread):
        host, present = whole.label, []
        for word, hosts in lacking.items():
            try:
                select(whole, [word], default)
                present.append(word)
            except UnknownDeviceError as refusal:
                refusals.setdefault(word, refusal)
                hosts.append(host)
        if wanted and not present:
            snapshot = replace(whole, devices=(), problems=())
        else:
            snapshot = _narrowed(whole, present, default)
        chosen.snapshots.append(snapshot)
        chosen.problems.extend(
            Problem(p.severity, p.code, f"{host}: {p.message}", p.hint, p.device)
            for p in snapshot.problems
        )
    for word, hosts in lacking.items():
        if len(hosts) == len(chosen.snapshots):
            raise refusals[word]
        if hosts:
            chosen.problems.append(warning("device-absent", f"{word} is not on {listing(hosts)}"))
    chosen.problems.extend(chosen.unread)
    return chosen
