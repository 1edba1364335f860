"""The functions behind `dtprobe list` and `dtprobe show`."""

from dataclasses import replace

from dtprobe.api import sources
from dtprobe.api.arguments import Paths, Words
from dtprobe.api.sources import ChosenDevices, DeviceSelection
from dtprobe.documents.base import now
from dtprobe.documents.show import Description, describe
from dtprobe.documents.snapshot import Fleet, Snapshot
from dtprobe.reports.odd_hosts import odd_hosts

__all__ = ["Description", "Fleet", "Snapshot", "describe_devices", "list_devices"]


def list_devices(
    *, device: Words = None, arch: Words = None, from_: Paths = None, expect_gpus: int | None = None
) -> Snapshot | Fleet:
    """List the devices, and what each does with each format. Several hosts make a Fleet."""
    selection = DeviceSelection.of(device, arch=arch, from_=from_, expect_gpus=expect_gpus)
    return document(sources.choose(selection, "listed"))


def describe_devices(
    *, device: Words = None, arch: Words = None, from_: Paths = None
) -> Description:
    """Return everything that is known about each device, with the evidence."""
    selection = DeviceSelection.of(device, arch=arch, from_=from_)
    return description(sources.choose(selection, "listed", detailed=True))


def document(chosen: ChosenDevices) -> Snapshot | Fleet:
    if len(chosen.machines) > 1:
        return Fleet(
            created=now(),
            problems=tuple(chosen.problems),
            snapshots=tuple(map(Snapshot.of, chosen.machines)),
            odd_hosts=odd_hosts(chosen.machines),
        )
    [only] = chosen.machines
    return Snapshot.of(replace(only, problems=(*only.problems, *chosen.file_problems)))


def description(chosen: ChosenDevices) -> Description:
    """Everything that is known about the chosen devices, as `show --json` prints it."""
    machines = chosen.machines
    return Description(
        created=now(),
        problems=tuple(chosen.problems),
        devices=tuple(describe(each, machine) for machine in machines for each in machine.devices),
        odd_hosts=odd_hosts(machines),
    )
