"""Audit a block of code, on all threads of this process."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from . import threads
from .auditor import Auditor
from .mode import AuditMode


@contextlib.contextmanager
def watching(auditor: Auditor) -> Iterator[None]:
    mode = AuditMode(auditor)
    try:
        threads.watch(mode, owner=threading.get_ident())
        yield
    finally:
        threads.stop(mode)
