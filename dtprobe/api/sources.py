"""Where a command's devices come from: this machine, saved snapshots, or `--arch`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

from dtprobe.api import arguments
from dtprobe.api.arguments import Paths, Words
from dtprobe.core.devices import Machine
from dtprobe.core.problems import InputError, Problem, warning
from dtprobe.core.selection import Default, UnknownDeviceError, select, with_gpu_count
from dtprobe.core.text import listing
from dtprobe.documents.base import now

_PROBED: ContextVar[Machine | None] = ContextVar("probed", default=None)


class DeviceSelection(NamedTuple):
    """The values of `-d`, `--arch`, `--from` and `--expect-gpus`."""

    devices: Sequence[str] = ()
    archs: Sequence[str] = ()
    paths: Sequence[str] = ()
    expect_gpus: int | None = None

    @classmethod
    def of(
        cls, device: Words, arch: Words = None, from_: Paths = None, expect_gpus: int | None = None
    ) -> DeviceSelection:
        return cls(
            arguments.words(device, "--device"),
            arguments.words(arch, "--arch"),
            arguments.paths(from_, "--from"),
            arguments.whole_number(expect_gpus, "--expect-gpus"),
        )


class ChosenDevices(NamedTuple):
    # Each has only the chosen devices, and the problems that concern those.
    machines: list[Machine]
    # Every problem. One that came from a file names its host.
    problems: list[Problem]
    # The problems that belong to no host, such as a file that was not read.
    file_problems: list[Problem]


def choose(
    selection: DeviceSelection,
    default: Default,
    *,
    detailed: bool = False,
    gate: bool = False,
    sized: bool = False,
) -> ChosenDevices:
    """Gather the selected devices. With `--arch` alone, this machine is left out.

    `gate` is as in `select`. `sized` says that the answer depends on the devices' memory.
    """
    chosen = ChosenDevices([], [], [])
    if selection.paths:
        chosen = _saved(selection, default, gate)
    elif selection.devices or not selection.archs:
        whole = _probe(selection, detailed=detailed)
        here = _counted(
            select(whole, selection.devices, default, gate=gate), whole, selection.expect_gpus
        )
        chosen = ChosenDevices([here], list(here.problems), [])
    elif selection.expect_gpus is not None:
        raise InputError("--expect-gpus has no host to count with --arch alone", "Leave it out.")
    if selection.archs:
        from dtprobe.api import arch_spec

        asked_about = arch_spec.machine(selection.archs, sized=sized or default == "listed")
        chosen.machines.insert(0, asked_about)
        chosen.problems.extend(asked_about.problems)
    return chosen


def to_run_on(
    selection: DeviceSelection, python: str | None = None, *, whole: bool = False
) -> tuple[Machine, Machine]:
    """Return this whole machine, and the part of it that checks should run on.

    ROCm is looked for first in the environment of `python`. With `whole`, every device is
    probed, even if only some are selected.
    """
    if os.environ.get("DTPROBE_SYSROOT"):
        raise InputError(
            "DTPROBE_SYSROOT describes another machine, and this command runs on this one",
            "Unset DTPROBE_SYSROOT.",
        )
    machine = _probe(
        selection._replace(devices=()) if whole else selection, to_run=True, python=python
    )
    part = select(machine, selection.devices, "usable", gate=True)
    return machine, _counted(part, machine, selection.expect_gpus)


@contextlib.contextmanager
def already_probed(machine: Machine) -> Iterator[None]:
    """Give this machine to the commands that are called inside the block."""
    token = _PROBED.set(machine)
    try:
        yield
    finally:
        _PROBED.reset(token)


def _probe(selection: DeviceSelection, **how: Any) -> Machine:
    from dtprobe import probe

    if machine := _PROBED.get():
        return machine
    # To count the GPUs, all must be probed, even if only some are selected.
    wanted = selection.devices if selection.expect_gpus is None else ()
    return replace(probe.machine(wanted, **how), created=now())


def _counted(part: Machine, whole: Machine, expected: int | None) -> Machine:
    if expected is None:
        return part
    return replace(part, problems=with_gpu_count(part.problems, whole, expected))


def _saved(selection: DeviceSelection, default: Default, gate: bool) -> ChosenDevices:
    from dtprobe.documents import saved_files, snapshot

    names, skipped = saved_files.named_by(selection.paths)
    chosen = ChosenDevices([], [], skipped)
    hosts: list[Machine] = []
    for name in names:
        machines, problems = snapshot.read(name)
        hosts += machines
        chosen.file_problems.extend(problems)
    # A device that `-d` names need not be on every host, but it must be on at least one.
    hosts_without: dict[str, list[str]] = {word: [] for word in selection.devices}
    refusals: dict[str, UnknownDeviceError] = {}
    for whole in hosts:
        present = []
        for word, without in hosts_without.items():
            try:
                select(whole, [word], default)
                present.append(word)
            except UnknownDeviceError as refusal:
                refusals.setdefault(word, refusal)
                without.append(whole.label)
        if hosts_without and not present:
            machine = replace(whole, devices=(), problems=())
        else:
            machine = select(whole, present, default, gate=gate)
        machine = _counted(machine, whole, selection.expect_gpus)
        chosen.machines.append(machine)
        if machine.problems:
            chosen.problems.extend(snapshot.named_problems(machine))
    for word, without in hosts_without.items():
        if len(without) == len(hosts):
            raise refusals[word]
        if without:
            chosen.problems.append(warning("device-absent", f"{word} is not on {listing(without)}"))
    chosen.problems.extend(chosen.file_problems)
    return chosen
