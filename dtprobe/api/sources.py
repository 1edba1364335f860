"""Where a command's devices come from: this machine, saved snapshots, or `--arch`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dtprobe.api import arguments
from dtprobe.api.arguments import Paths, Words
from dtprobe.core.devices import Machine
from dtprobe.core.problems import InputError, Problem, warning
from dtprobe.core.selection import Default, UnknownDeviceError, select
from dtprobe.core.text import listing
from dtprobe.documents.base import now


class Where(NamedTuple):
    devices: Sequence[str] = ()
    archs: Sequence[str] = ()
    paths: Sequence[str] = ()
    expect_gpus: int | None = None

    @classmethod
    def of(
        cls, device: Words, arch: Words = None, from_: Paths = None, expect_gpus: int | None = None
    ) -> Where:
        return cls(
            arguments.words(device, "--device"),
            arguments.words(arch, "--arch"),
            arguments.paths(from_, "--from"),
            arguments.whole_number(expect_gpus, "--expect-gpus"),
        )


class Chosen(NamedTuple):
    # Each with only the chosen devices, and the problems that concern those.
    machines: list[Machine]
    # All of those problems, each naming its host if it came from a file, and the reader's own.
    problems: list[Problem]
    # The reader's own, which belong to no host.
    unread: list[Problem]


def choose(
    where: Where,
    default: Default,
    *,
    detailed: bool = False,
    gate: bool = False,
    sized: bool = False,
) -> Chosen:
    """With `--arch` alone this machine is left out.

    `gate` is as in `select`. `sized`: the answer depends on the devices' memory.
    """
    chosen = Chosen([], [], [])
    if where.paths:
        chosen = _saved(where, default, gate)
    elif where.devices or not where.archs:
        here = select(_probe(where, detailed=detailed), where.devices, default, gate=gate)
        chosen = Chosen([here], list(here.problems), [])
    if where.archs:
        from dtprobe.api import absent

        asked_about = absent.machine(where.archs, sized=sized or default == "listed")
        chosen.machines.insert(0, asked_about)
        chosen.problems.extend(asked_about.problems)
    return chosen


def to_run_on(where: Where, python: str | None = None) -> tuple[Machine, Machine]:
    """This whole machine, and the part of it that checks should run on.

    ROCm is looked for first in the environment of `python`.
    """
    if os.environ.get("DTPROBE_SYSROOT"):
        raise InputError(
            "DTPROBE_SYSROOT describes another machine, and this command runs on this one",
            "Unset DTPROBE_SYSROOT.",
        )
    from dtprobe import probe

    machine = replace(probe.machine(where.devices, to_run=True, python=python), created=now())
    return machine, select(machine, where.devices, "usable", gate=True)


def _probe(where: Where, *, detailed: bool) -> Machine:
    from dtprobe import probe

    return replace(probe.machine(where.devices, detailed=detailed), created=now())


def _saved(where: Where, default: Default, gate: bool) -> Chosen:
    from dtprobe.documents import files, snapshot

    chosen = Chosen([], [], [])
    hosts: list[Machine] = []
    for path in where.paths:
        names, skipped = files.named_by(path)
        hosts += [host for name in names for host in snapshot.read(name)]
        chosen.unread.extend(skipped)
    # A device need not be on every host, but it must be on one.
    lacking: dict[str, list[str]] = {word: [] for word in where.devices}
    refusals: dict[str, UnknownDeviceError] = {}
    for whole in hosts:
        present = []
        for word, without in lacking.items():
            try:
                select(whole, [word], default)
                present.append(word)
            except UnknownDeviceError as refusal:
                refusals.setdefault(word, refusal)
                without.append(whole.label)
        if lacking and not present:
            machine = replace(whole, devices=(), problems=())
        else:
            machine = select(whole, present, default, gate=gate)
        chosen.machines.append(machine)
        chosen.problems.extend(
            replace(each, message=f"{whole.label}: {each.message}") for each in machine.problems
        )
    for word, without in lacking.items():
        if len(without) == len(hosts):
            raise refusals[word]
        if without:
            chosen.problems.append(warning("device-absent", f"{word} is not on {listing(without)}"))
    chosen.problems.extend(chosen.unread)
    return chosen
