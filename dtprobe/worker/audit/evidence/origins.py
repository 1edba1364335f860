"""The places where a program has made a NaN, an infinity or a lost gradient, and which matter."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

from ..calls import Call
from ..report import WRONG_KERNEL, Finding, Report, Situation
from ..sites import BACKWARD

# Beyond this many origins, those on one line are no longer told apart by their modules.
_MOST_BY_MODULE = 500


class State(enum.Enum):
    # It matters as long as one of its tensors is unread.
    OPEN = enum.auto()
    # It has reached the program, or made a finite result wrong.
    HARMFUL = enum.auto()
    # It arose in a step that a GradScaler will skip.
    SKIPPED = enum.auto()
    # Its line has the comment `dtprobe: intended`.
    INTENDED = enum.auto()


@dataclass(eq=False)
class Origin:
    """One operation at one place in the program, however often it has run."""

    finding: Finding
    state: State = State.OPEN
    # A sentence that says why its latest values did not matter.
    why_harmless: str | None = None
    calls: int = 0
    # The number of tensors that hold its values, and that no operation has read.
    unread: int = 0
    # Whether a collective has sent its values to other ranks.
    sent: bool = False
    # Whether it stands for values that the forward pass dropped, and a gradient has taken up.
    in_gradient: bool = False

    @property
    def began_here(self) -> bool:
        return self.finding.situation is not Situation.OTHER_RANK

    @property
    def matters(self) -> bool:
        return self.state is State.HARMFUL or (self.state is State.OPEN and self.unread > 0)


@dataclass(eq=False)
class Trace:
    """The note on one tensor's memory, which holds values from an origin."""

    origin: Origin
    read: bool = False
    # What an overflowed value has been multiplied by since.
    scale: float = 1.0
    # For each view that has been read, by its layout: how many of its values are not finite.
    read_in_part: dict[Hashable, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.origin.unread += not self.read


class Origins:
    def __init__(self, notify: Callable[[], None]) -> None:
        self._notify = notify
        self._by_place: dict[Hashable, Origin | None] = {}
        # The findings of the last report. If one turns out harmless, a new report is needed.
        self._reported: list[Origin] = []

    def get_or_add(
        self, call: Call, kind: Hashable, explain: Callable[[], Finding | None]
    ) -> Origin | None:
        """`explain` runs once for each place, type and `kind`. It returns None for no fault."""
        site = call.site
        skipped = call.scaled and (site.phase == BACKWARD or site.in_grad_scaler)
        module = id(site.module()) if site.module else None
        place = (call.operation, kind, skipped, site.code, *(e.dtype for e in call.outputs[:1]))
        key = (module, place)
        if key not in self._by_place and len(self._by_place) >= _MOST_BY_MODULE:
            key = (None, place)
        if key not in self._by_place:
            finding = explain()
            self._by_place[key] = _new_origin(finding, skipped=skipped) if finding else None
            self._notify()
        origin = self._by_place[key]
        if origin:
            origin.calls += 1
        return origin

    def confirm(self, origin: Origin) -> None:
        origin.state = State.HARMFUL
        self._notify()

    def mark_sent(self, origin: Origin | None) -> None:
        if origin and not origin.sent:
            origin.sent = True
            self._notify()

    def mark_read(self, trace: Trace, why_harmless: str | None = None) -> None:
        origin = trace.origin
        origin.unread -= not trace.read
        trace.read = True
        if why_harmless and origin.state is State.OPEN and not origin.unread:
            origin.why_harmless = why_harmless
            if origin in self._reported:
                self._notify()

    def any_matters(self) -> bool:
        """Whether one that began in this process does."""
        own = (e for e in self._by_place.values() if e and e.began_here)
        return any(each.matters for each in own)

    def sources(self) -> tuple[Finding, ...]:
        """Return those that began in this process, and may have reached another."""
        return tuple(
            replace(
                each.finding,
                sent=each.sent,
                calls=each.calls,
                outcome=each.why_harmless if each.state is State.INTENDED else None,
            )
            for each in filter(None, self._by_place.values())
            if each.matters or (each.sent and each.state is not State.SKIPPED)
            if each.began_here
        )

    def report(self) -> Report:
        origins = sorted(filter(None, self._by_place.values()), key=lambda each: each.finding.call)
        self._reported = [each for each in origins if each.matters]
        harmless = (
            replace(each.finding, outcome=each.why_harmless)
            for each in origins
            if each.why_harmless and not each.matters
            # What a custom kernel's padding holds differs from run to run.
            if each.finding.situation is not Situation.UNSEEN_CODE
        )
        findings = (
            replace(each.finding, calls=each.calls, certain=each.state is State.HARMFUL)
            for each in self._reported
        )
        return Report(findings=tuple(findings), harmless=tuple(harmless))


def _new_origin(finding: Finding, *, skipped: bool) -> Origin:
    if finding.cause == WRONG_KERNEL:
        return Origin(finding, State.HARMFUL)
    if finding.is_intended:
        return Origin(finding, State.INTENDED, "A comment marks its line as intended")
    if skipped:
        return Origin(finding, State.SKIPPED, "The GradScaler skips such a step")
    return Origin(finding)
