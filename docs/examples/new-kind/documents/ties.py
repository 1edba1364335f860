"""The result's fields. A baseline compares those in `COMPARED`: strings, integers or booleans."""

from dataclasses import dataclass
from typing import Literal

from dtprobe.documents.findings import Findings, Result


@dataclass(frozen=True, kw_only=True)
class TieResult(Result):
    COMPARED = ("rounded",)

    check: str
    rounded: int | None = None

    @property
    def name(self) -> str:
        return self.check


@dataclass(frozen=True, kw_only=True)
class Ties(Findings):
    COMMAND = "ties"

    kind: Literal["ties"] = "ties"
    results: tuple[TieResult, ...]
