"""What `blaslt` prints."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from dtprobe.documents.base import Document
from dtprobe.policy.blaslt import Names


@dataclass(frozen=True, kw_only=True)
class Blaslt(Names, Document):
    """`dtprobe blaslt`. The names are null on exit 3."""

    kind: Literal["blaslt"] = "blaslt"
    archs: tuple[str, ...]
