"""The reports of many hosts: which agree, and which are not ok."""

from collections import Counter
from collections.abc import Sequence

from dtprobe.core.grouping import grouped
from dtprobe.core.text import listing, plural
from dtprobe.documents.findings import Findings, JudgedHost
from dtprobe.render.terminal import Screen, text

_MOST_GROUPS, _MOST_PARAGRAPHS, _MOST_NAMES = 20, 50, 100
_NOT_OK = ("failed", "incomplete", "stale")
_STYLES = {"ok": "green", "failed": "bold red", "incomplete": "bold red", "stale": "yellow"}


def show_fleet(screen: Screen, findings: Findings) -> None:
    """Print a line for each group of hosts that agree, and then name those that are not ok."""
    groups = agreeing_hosts(findings)
    for state, line in groups[:_MOST_GROUPS]:
        screen.line(text(state, _STYLES[state]) + text(f": {line}"), hang=2)
    screen.left_out(len(groups) - _MOST_GROUPS, "smaller group")
    for state in _NOT_OK:
        if hosts := [host for host in findings.hosts if host_state(host) == state]:
            screen.line()
            screen.line(state.capitalize(), _STYLES[state])
            _show_reasons(screen, hosts)
    screen.line()


def _show_reasons(screen: Screen, hosts: Sequence[JudgedHost]) -> None:
    paragraphs = list(grouped((host.reasons, host.host) for host in hosts).items())
    for reasons, names in paragraphs[:_MOST_PARAGRAPHS]:
        screen.line(listing(names, _MOST_NAMES), "bold", indent=2)
        for reason in reasons:
            screen.line(reason, indent=4, hang=2)
    if rest := [name for _, names in paragraphs[_MOST_PARAGRAPHS:] for name in names]:
        screen.line(f"And {listing(rest, _MOST_NAMES)}, whose reasons are in --json.", indent=2)


def host_state(host: JudgedHost) -> str:
    """Return the host's verdict, or `stale` if the age of its report is all that is wrong."""
    return "stale" if host.stale and len(host.reasons) == 1 else host.verdict


def count_hosts(findings: Findings) -> str:
    states = Counter(map(host_state, findings.hosts))
    counts = (f"{states[state]:,} {state}" for state in (*_NOT_OK, "ok") if states[state])
    return f"{', '.join(counts)} of {plural(len(findings.hosts), 'host')}"


def agreeing_hosts(findings: Findings) -> list[tuple[str, str]]:
    """Return the state of each group of hosts and a line about it, the largest group first."""
    members = grouped((host.group, host) for host in findings.hosts)
    lines = []
    for first, *_ in sorted(members.values(), key=len, reverse=True):
        group = findings.groups[first.group]
        who = first.host if group.hosts == 1 else f"{group.hosts:,} hosts like {first.host}"
        counts = ", ".join(f"{count:,} {status}" for status, count in group.results.items())
        via = f" via {group.via}" if group.via not in (None, "native") else ""
        devices = ", ".join(f"{n} x {name}" if n > 1 else name for name, n in group.devices.items())
        what = f"{counts}{via} on {devices}" if counts else "no check ran"
        lines.append((host_state(first), f"{who}: {what}"))
    return lines
