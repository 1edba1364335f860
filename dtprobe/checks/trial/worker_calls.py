"""Call the trial's worker, and turn the errors that it returns into exceptions with a remedy."""

from __future__ import annotations

import sys
from typing import Any

import msgspec

from dtprobe.core.problems import InputError, RunError
from dtprobe.runner import ProcessLostError
from dtprobe.runner.session import Session
from dtprobe.worker.audit.report import Finding


class NoMemoryError(RunError):
    pass


class TrialWorker:
    def __init__(self, session: Session, *, model: str, python: str | None) -> None:
        self._session, self._model, self._python = session, model, python or sys.executable

    def ask(self, step: str, **arguments: Any) -> dict[str, Any]:
        try:
            answer: dict[str, Any] = self._session.call("trial.ask", step=step, **arguments)
        except RunError as cause:
            if str(cause).endswith("SIGKILL"):
                message = f"{cause}, as happens when the host runs out of memory"
                raise ProcessLostError(message) from None
            raise
        if "refused" in answer:
            raise InputError(f"{self._model}: {answer['refused']}")
        if "not_imported" in answer:
            raise RunError(self._import_advice(**answer["not_imported"]))
        if "out_of_memory" in answer:
            raise NoMemoryError("it ran out of memory; free some, or give a shorter --prompt")
        if "findings" in answer:
            answer["findings"] = msgspec.convert(answer["findings"], list[Finding])
        return answer

    def _import_advice(self, *, package: str | None, broken: bool, message: str) -> str:
        if broken:
            return (
                f"{package} is installed for {self._python}, but fails to import: {message}; "
                f"install the release of {package} that matches its {self._session.title}"
            )
        cause = f"{package} is missing" if package else message
        return (
            f"{cause}; install it for {self._python}, or name an interpreter that has it with "
            "--python"
        )
