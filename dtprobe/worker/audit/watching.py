"""Audit a block of code: all threads of this process, and the processes that it starts."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator

from . import threads
from .auditor import Auditor
from .children import Children, read_notes
from .mode import AuditMode


@contextlib.contextmanager
def watching(auditor: Auditor) -> Iterator[None]:
    mode, process = AuditMode(auditor), os.getpid()
    folder = tempfile.mkdtemp(prefix="dtprobe-audit-")
    children = Children([folder])
    try:
        threads.watch(mode, owner=threading.get_ident())
        yield
    finally:
        threads.stop(mode)
        children.close()
        # A forked child may leave the block too.
        if os.getpid() == process:
            for unseen in read_notes(folder):
                auditor.not_seen(unseen)
            shutil.rmtree(folder, ignore_errors=True)
