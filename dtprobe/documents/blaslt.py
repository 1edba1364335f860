"""The document that `dtprobe blaslt` returns."""

from dataclasses import dataclass
from typing import Literal

from dtprobe.documents.base import Document
from dtprobe.policy.blaslt import BlasltNames


@dataclass(frozen=True, kw_only=True)
class Blaslt(BlasltNames, Document):
    """`dtprobe blaslt`. The names are null if a GPU could not be read."""

    kind: Literal["blaslt"] = "blaslt"
    archs: tuple[str, ...]
