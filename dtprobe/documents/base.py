"""What the JSON documents share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from dtprobe.core.problems import Problem

SCHEMA_VERSION = 1

Document = dict[str, Any]


def document(kind: str, problems: Iterable[Problem], **body: Any) -> Document:
    return {
        "kind": kind,
        "schema_version": SCHEMA_VERSION,
        **body,
        "problems": [vars(problem) for problem in problems],
    }
