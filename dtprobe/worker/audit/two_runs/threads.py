"""Notice threads that run models at the same time, whose calls come in no fixed order."""

from __future__ import annotations

import threading

from ..sites import ModuleCall, Site
from .entries import outermost


class Threads:
    def __init__(self) -> None:
        self.have_overlapped = False
        # The thread that last ran a module, and each thread's last call of one.
        self._latest = 0
        self._calls: dict[int, ModuleCall] = {}

    def note(self, site: Site) -> None:
        """They overlap if one comes back to a model's call after another has had a turn."""
        # A GPU's backward pass has a thread of its own, for which the program waits.
        if site.module_call is None or site.node is not None:
            return
        thread = threading.get_ident()
        if thread != self._latest and (before := self._calls.get(thread)):
            self.have_overlapped |= outermost(before) is outermost(site.module_call)
        self._latest, self._calls[thread] = thread, site.module_call
