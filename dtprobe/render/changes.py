"""The changes from a baseline and their likely causes."""

from collections.abc import Iterable
from typing import NamedTuple

from dtprobe.core.grouping import grouped
from dtprobe.core.text import describe_value, listing, ranges
from dtprobe.documents.findings import Change, Findings
from dtprobe.render.terminal import Screen

_MOST_HOSTS, _MOST_CHECKS, _MOST_SHOWN = 100, 12, 50


class ChangeGroup(NamedTuple):
    """Checks that changed in the same way, on the same devices of the same hosts."""

    hosts: list[str]
    # Such as "cuda:0-7 f32-to-e4m3fn".
    what: str
    # Such as "status: pass -> deviates".
    lines: tuple[str, ...]

    def title(self, findings: Findings) -> str:
        who = listing(self.hosts, _MOST_HOSTS) if findings.groups else ""
        return ": ".join(filter(None, [who, self.what]))


def show_changes(screen: Screen, findings: Findings) -> None:
    screen.line(f"Changed since {baseline_name(findings)}", "bold")
    groups = group_changes(findings.changes)
    for group in groups[:_MOST_SHOWN]:
        screen.line(group.title(findings), indent=2, hang=4)
        for line in group.lines:
            screen.line(line, indent=4, hang=2)
    screen.left_out(len(groups) - _MOST_SHOWN, "change")

    causes = describe_causes(findings)
    no_cause = "Both reports record the same drivers, libraries and variables."
    if any(each.field != "host" for each in findings.changes):
        screen.line("Likely causes" if causes else no_cause, "bold")
    for line in causes[:_MOST_SHOWN]:
        screen.line(line, indent=2, hang=2)
    screen.left_out(len(causes) - _MOST_SHOWN, "cause")

    if not findings.hosts and any(each.check and _is_gone(each) for each in findings.changes):
        screen.line("A check that this run's options leave out counts as gone.", "dim")
    screen.line()


def group_changes(changes: Iterable[Change]) -> list[ChangeGroup]:
    groups: dict[object, ChangeGroup] = {}
    for host, own in grouped((each.host or "", each) for each in changes).items():
        lines = grouped(((each.device or "", each.check or ""), _describe(each)) for each in own)
        # Join the devices that changed alike, then their checks, and last the hosts.
        devices = grouped(((check, tuple(how)), device) for (device, check), how in lines.items())
        checks = grouped(((ranges(ids), how), check) for (check, how), ids in devices.items())
        for (where, how), names in checks.items():
            what = f"{where} {listing(names, _MOST_CHECKS)}".strip()
            groups.setdefault((what, how), ChangeGroup([], what, how)).hosts.append(host)
    return list(groups.values())


def _is_gone(change: Change) -> bool:
    return change.field in ("device", "status") and change.after is None


def describe_causes(findings: Findings) -> list[str]:
    hosts: dict[str, list[str]] = {}
    for each in findings.likely_causes:
        before, after = ("unset" if v is None else v or '""' for v in (each.before, each.after))
        hosts.setdefault(f"{each.name}: {before} -> {after}", []).append(each.host or "")
    if not findings.groups:
        return list(hosts)
    return [f"{line} ({listing(names, 2)})" for line, names in hosts.items()]


def baseline_name(findings: Findings) -> str:
    if not (baseline := findings.baseline):
        return "the baseline"
    facts = ", ".join(filter(None, [baseline.host, baseline.created]))
    return f"{baseline.file} ({facts})" if facts else baseline.file


def _describe(change: Change) -> str:
    if change.field == "host":
        return "no report, though the baseline has one"
    if _is_gone(change):
        return f"gone (was {change.before})"
    return f"{change.field}: {describe_value(change.before)} -> {describe_value(change.after)}"
