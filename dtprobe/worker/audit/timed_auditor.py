"""Keep count of the audit's own time, so that a program can be timed while it is audited."""

from __future__ import annotations

import time
from typing import Any

from .auditor import Auditor
from .calls import PendingCall


class TimedAuditor(Auditor):
    own_seconds = 0.0

    def _before(self, call: PendingCall) -> PendingCall:
        began = time.perf_counter()
        super()._before(call)
        self.own_seconds += time.perf_counter() - began
        return call

    def _after(self, call: PendingCall, result: Any) -> None:
        began = time.perf_counter()
        super()._after(call, result)
        self.own_seconds += time.perf_counter() - began
