"""Warn of devices and hosts that pass, but whose results differ from those of similar ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dtprobe.core.devices import Device, Machine
from dtprobe.core.grouping import grouped
from dtprobe.core.problems import Problem, warning
from dtprobe.core.text import describe_value, listing, plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Verdict
from dtprobe.reports.baseline import ComparableRun, Difference, Outcome, differences
from dtprobe.reports.odd_hosts import comparable_model, odd_hosts

DEVICES_DIFFER = "devices-differ"
_MOST_NAMES = 50


class ResultGroup(NamedTuple):
    """Hosts that have the same devices, results and verdict."""

    number: int
    # Those of the first host, which stands for all.
    run: ComparableRun
    devices: list[Device]
    verdict: Verdict
    hosts: list[str]


# The number of a group of hosts, and the id of a device on each of them.
_Place = tuple[int, str]


class _OddCheck(NamedTuple):
    name: str
    # How many devices give the usual outcome.
    usual_count: int
    differences: list[Difference]


def hosts_with_other_gpus(groups: Sequence[ResultGroup]) -> Iterator[Problem]:
    """Every check can pass on a host that has lost a GPU, or whose ECC is off."""
    if len({tuple((d.model, d.details.get("ecc")) for d in g.devices) for g in groups}) < 2:
        return
    checked = [Machine(host, tuple(g.devices)) for g in groups if g.devices for host in g.hosts]
    labels = {"GPUs": "GPUs checked", "ECC": "ECC"}
    odd = (each for each in odd_hosts(checked) if each.field in labels)
    hosts = grouped(((each.field, each.value, each.usual), each.host) for each in odd)
    for (field, own, usual), names in hosts.items():
        who = listing(names, _MOST_NAMES)
        message = f"{who}: {labels[field]}: {own}, where most similar hosts have {usual}"
        hint = "To make that a failure, give a usual host's report as `--baseline`."
        yield warning("odd-host", message, hint)


def devices_that_differ(groups: Sequence[ResultGroup]) -> Iterator[Problem]:
    """Name the devices whose results differ from those of most devices of the same model."""
    for places, (first, *others) in _odd_checks(groups).items():
        by_host = grouped((host, id_) for number, id_ in places for host in groups[number].hosts)
        who = listing([f"{host}/{'+'.join(ids)}" for host, ids in by_host.items()], _MOST_NAMES)
        how = "; ".join(
            f"{each.field} {describe_value(each.after)}, not {describe_value(each.before)}"
            for each in first.differences
        )
        usual = plural(first.usual_count, "other")
        message = f"{who}: unlike {usual} of the same model in {first.name} ({how})"
        if others:
            message += f"; likewise in {listing([each.name for each in others], 4)}"
        hint = "To see which software differs, give a usual host's report as `--baseline`."
        yield warning(DEVICES_DIFFER, message, hint)


def _odd_checks(groups: Sequence[ResultGroup]) -> dict[tuple[_Place, ...], list[_OddCheck]]:
    """Return each set of devices that differs from the majority, with the checks where it does."""
    odd: dict[tuple[_Place, ...], list[_OddCheck]] = {}
    for (check, *_), outcomes in _places_by_outcome(groups).items():
        counts = {
            outcome: sum(len(groups[number].hosts) for number, _ in places)
            for outcome, places in outcomes.items()
        }
        usual = max(counts, key=lambda outcome: (counts[outcome], outcome[0] is Status.PASS))
        for outcome, places in outcomes.items():
            fields = groups[places[0][0]].run.fields
            if differing := differences(fields, usual, outcome):
                odd.setdefault(tuple(places), []).append(_OddCheck(check, counts[usual], differing))
    return odd


def _places_by_outcome(
    groups: Sequence[ResultGroup],
) -> dict[tuple[str, object, str | None], dict[Outcome, list[_Place]]]:
    """For each check, model of device and `via`: which devices gave which outcome.

    Failures and errors are left out, as they are reported anyway.
    """
    places: dict[tuple[str, object, str | None], dict[Outcome, list[_Place]]] = {}
    for group in groups:
        for device in group.devices:
            model = comparable_model(device)
            for check, outcome in group.run.outcomes[device.id].items():
                status, via = outcome[:2]
                if status not in (Status.FAIL, Status.ERROR):
                    outcomes = places.setdefault((check, model, via), {})
                    outcomes.setdefault(outcome, []).append((group.number, device.id))
    return places
