"""The document that `dtprobe policy` returns."""

from dataclasses import dataclass
from typing import Literal

from dtprobe.core.problems import Exit, exit_code
from dtprobe.documents.base import Document
from dtprobe.policy.decision import ENGINE_REFUSES, Decision


@dataclass(frozen=True, kw_only=True)
class Policy(Decision, Document):
    """`dtprobe policy`."""

    kind: Literal["policy"] = "policy"

    @property
    def exit_code(self) -> Exit:
        refused = bool(self.common and self.engine and self.engine.text is None)
        refused |= any(problem.code == ENGINE_REFUSES for problem in self.problems)
        unmet = any(each.lacking for each in self.requirements)
        return exit_code(self.problems, failed=refused or unmet)
