"""Put questions to vendor libraries, which can crash or hang, and collect what they answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from dtprobe.core.devices import Device
from dtprobe.core.problems import Problem, error
from dtprobe.probe import environment
from dtprobe.system import debug

# A string says why the library has nothing to offer, which by itself is no fault.
Job = Callable[[], Iterable[Device | Problem | str]]


class Answer(NamedTuple):
    devices: list[Device]
    problems: list[Problem]
    # Why there was nobody to ask, or None if there was.
    absent: str | None = None


NOT_INSTALLED = Answer([], [], "not installed")


def ask(jobs: Mapping[tuple[str, str], Job]) -> dict[str, Answer]:
    """Jobs are keyed by the library's name and the id prefix of its devices."""
    if not jobs:
        return {}
    from dtprobe.system import isolation

    answers = {library: Answer([], []) for library, _ in jobs}
    for (library, prefix), item in isolation.run(jobs, environment.patience(), renew=True):
        answer = answers[library]
        debug.trace(f"{library}: {item}")
        if isinstance(item, Device):
            answer.devices.append(item)
        elif isinstance(item, Problem):
            answer.problems.append(item)
        elif isinstance(item, str):
            answers[library] = answer._replace(absent=item)
        else:
            code, hint = "probe-crashed", "Reinstall the driver; `dmesg` may show a GPU fault."
            if item.cause == "timed-out":
                code = "probe-timed-out"
                hint = "A GPU may be stuck: see `dmesg`. DTPROBE_PROBE_TIMEOUT allows more seconds."
            elif item.cause == "refused":
                code = "driver-error"
            answer.problems.append(error(code, item.describe(library), hint, prefix))
    return answers


class FieldReader:
    """Reads the fields of one device, and notes which of them could not be read."""

    def __init__(
        self, *tolerated: type[Exception], fatal: tuple[type[Exception], ...] = ()
    ) -> None:
        self._tolerated, self._fatal = tolerated, fatal
        self.unread: dict[str, str] = {}

    def read(self, field: str | None, function: Callable[..., Any], *arguments: Any) -> Any:
        """A field named None is one that many healthy devices lack."""
        try:
            return function(*arguments)
        except self._fatal:
            raise
        except self._tolerated as cause:
            said = "not text" if isinstance(cause, UnicodeError) else " ".join(str(cause).split())
            debug.trace(f"could not read {field or 'an optional field'}: {said}")
            if field:
                self.unread[field] = said
            return None
