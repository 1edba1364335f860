"""Query vendor libraries in child processes, since they can crash or hang."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from dtprobe.core.devices import Device
from dtprobe.core.problems import Problem, error, warning
from dtprobe.core.text import listing
from dtprobe.system import debug
from dtprobe.system.hints import SYSTEM_LOG


class Query(NamedTuple):
    # The library's name, as messages give it.
    library: str
    # How the ids of its devices start.
    id_prefix: str
    # Runs in the child. A string says why the library has no devices, which alone is no fault.
    read: Callable[[], Iterable[Device | Problem | str]]


class Answer(NamedTuple):
    devices: list[Device]
    problems: list[Problem]
    # Why the library could not be queried, or None if it could.
    unavailable: str | None = None


NOT_INSTALLED = Answer([], [], "not installed")

_REINSTALL = f"Reinstall the driver; {SYSTEM_LOG} may show a GPU fault."
_RESOURCE_LIMIT = "resource-limit"
_RAISE_LIMIT = "Raise that limit, and try again."
# For each way in which a child can fail: the problem's code, and its hint.
_FAILURES = {
    "not-started": (_RESOURCE_LIMIT, _RAISE_LIMIT),
    "refused": ("driver-error", _REINSTALL),
    "timed-out": (
        "probe-timed-out",
        f"A GPU may be stuck: see {SYSTEM_LOG}. DTPROBE_PROBE_TIMEOUT allows more seconds.",
    ),
}
# A library that cannot open files or start threads fails in one of these ways, or finds no GPU.
_SHORTAGE_SYMPTOMS = (
    "probe-crashed",
    "probe-timed-out",
    "driver-error",
    "no-permission",
    "amdsmi-mismatch",
)
# A driver opens several files for each GPU, and starts a few threads.
_FILES, _THREADS = 48, 8


def run(queries: Sequence[Query], timeout: float) -> dict[str, Answer]:
    """Run the queries side by side, and return the answers by library."""
    if not queries:
        return {}
    from dtprobe.system import isolation

    answers = {query.library: Answer([], []) for query in queries}
    for query, item in isolation.run({each: each.read for each in queries}, timeout, renew=True):
        answer = answers[query.library]
        debug.trace(f"{query.library}: {item}")
        if isinstance(item, Device):
            answer.devices.append(item)
        elif isinstance(item, Problem):
            answer.problems.append(item)
        elif isinstance(item, str):
            answers[query.library] = answer._replace(unavailable=item)
        else:
            code, hint = _FAILURES.get(item.cause, ("probe-crashed", _REINSTALL))
            answer.problems.append(error(code, item.describe(query.library), hint, query.id_prefix))
    suspects = [query for query in queries if _may_be_a_shortage(answers[query.library])]
    if suspects and (shortage := _shortage()):
        for query in suspects:
            answers[query.library] = _blaming(shortage, query, answers[query.library])
    return answers


def _may_be_a_shortage(answer: Answer) -> bool:
    is_empty = not answer.devices and not answer.problems
    return is_empty or any(problem.code in _SHORTAGE_SYMPTOMS for problem in answer.problems)


def _shortage() -> str | None:
    """Say what this process is short of, by trying to open files and start threads.

    Reading the limits would not do, as a cgroup or files that are already open count too.
    """
    if sys.platform == "win32":
        return None
    import resource
    import threading

    files: list[int] = []
    done = threading.Event()
    threads = [threading.Thread(target=done.wait) for _ in range(_THREADS)]
    try:
        while len(files) < _FILES:
            files.append(os.open(os.devnull, os.O_RDONLY))
        for thread in threads:
            thread.start()
    except OSError:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return f"too few files can be opened (`ulimit -n` is {limit})"
    except RuntimeError:
        return "too few processes or threads can be started (`ulimit -u`, or a container's limit)"
    finally:
        done.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
        for file in files:
            os.close(file)
    return None


def _blaming(shortage: str, query: Query, answer: Answer) -> Answer:
    """Replace the answer's symptoms of a shortage by errors that name their real cause."""
    symptoms = [problem for problem in answer.problems if problem.code in _SHORTAGE_SYMPTOMS]
    others = [problem for problem in answer.problems if problem not in symptoms]
    message = f"{query.library} could not be asked: {shortage}"
    affected = dict.fromkeys(problem.device for problem in symptoms) or [query.id_prefix]
    causes = [error(_RESOURCE_LIMIT, message, _RAISE_LIMIT, device) for device in affected]
    return Answer(answer.devices, [*causes, *others])


class FieldReader:
    """Reads the fields of one device, and records which of them could not be read."""

    def __init__(
        self, *tolerated: type[Exception], fatal: tuple[type[Exception], ...] = ()
    ) -> None:
        self._tolerated, self._fatal = tolerated, fatal
        # The reason for each field that could not be read.
        self.unread: dict[str, str] = {}

    def read(self, field: str | None, function: Callable[..., Any], *arguments: Any) -> Any:
        """Pass None as `field` for one that many healthy devices lack, so it is not recorded."""
        try:
            return function(*arguments)
        except self._fatal:
            raise
        except self._tolerated as cause:
            reason = "not text" if isinstance(cause, UnicodeError) else " ".join(str(cause).split())
            debug.trace(f"could not read {field or 'an optional field'}: {reason}")
            if field:
                self.unread[field] = reason
            return None


def unread_fields(device: str, unread: dict[str, str]) -> list[Problem]:
    if not unread:
        return []
    fields = listing([f"{field} ({cause})" for field, cause in unread.items()])
    return [warning("field-unavailable", f"could not read its {fields}", None, device)]
