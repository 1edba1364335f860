"""`doctor`: run the other commands in order, and say which layer is at fault."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dtprobe.api import arguments
from dtprobe.api.arguments import Path
from dtprobe.api.check_run import CheckRun, CommonOptions
from dtprobe.api.ops import check_operations
from dtprobe.api.policy import choose_policy
from dtprobe.api.trial import try_model
from dtprobe.api.verify import run_checks
from dtprobe.checks.doctor.results import gather_results
from dtprobe.checks.doctor.summary import with_summary
from dtprobe.core.problems import RUN_INTERRUPTED, InputError, Problem
from dtprobe.documents.doctor import Doctor
from dtprobe.documents.findings import Findings
from dtprobe.documents.verify import LIBRARY_NOT_CHECKED, Report
from dtprobe.runner import Interrupted, Progress
from dtprobe.system import interpreters

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Doctor", "diagnose"]


def diagnose(
    *, python: Path | None = None, model: Path | None = None, **common: Unpack[CommonOptions]
) -> Doctor:
    """Check the hardware, then PyTorch, and then whether a model survives its dtype."""
    run = CheckRun(Doctor, **common)
    if run.reads_saved:
        saved = run.judge_saved({"--python": python, "--model": model})
        return saved if saved.groups else with_summary(saved)
    name = None if model is None else arguments.path(model, "--model")
    path = run.choose_python(python, "torch") or sys.executable
    has_torch = bool(interpreters.first_installed(path, ["torch"]))
    run.probe(python=path)
    # The policy comes first, so that a bad --model is refused before the slow work.
    policy = choose_policy(device=common.get("device"), model=name)

    steps: dict[str, Callable[..., Findings]] = {
        "verify": partial(_verify_hardware, path if has_torch else python)
    }
    if has_torch:
        steps["casts"] = partial(run_checks, via="torch", python=path)
        steps["ops"] = partial(check_operations, python=path)
    if has_torch and name:
        steps["trial"] = partial(try_model, name, python=path)
    shared = {"device": common.get("device"), "timeout": run.timeout, "strict": run.strict}
    fields: dict[str, Any] = {"model": name} if has_torch else {"model": name, "python": None}
    problems: list[Problem] = []
    for key, step in steps.items():
        try:
            fields[key] = step(**shared, progress=_with_part_name(run.progress, key))
        except Interrupted as interrupted:
            fields[key] = interrupted.findings
            break
        except KeyboardInterrupt:
            # It came before this part's checks had begun. The earlier parts still count.
            problems.append(RUN_INTERRUPTED)
            break
        except InputError as refusal:
            # `policy` takes more kinds of model than `trial` can run.
            if key != "trial":
                raise
            fields["trial_refusal"] = ". ".join(filter(None, [str(refusal), refusal.hint]))

    found = run.document((), (), policy=policy, **fields)
    # The parts were told which interpreter to use, so they do not know how it was chosen.
    with_python = {key: part for key, part in found.parts().items() if part.python}
    parts: dict[str, Any] = {
        k: replace(p, python=found.python or p.python) for k, p in with_python.items()
    }
    found = replace(found, **parts)
    problems += (each for part in (*found.parts().values(), policy) for each in part.problems)
    found = replace(found, results=gather_results(found), problems=tuple(dict.fromkeys(problems)))
    # The baseline may accept a failure, which changes its layer's verdict.
    return with_summary(run.finish(with_summary(found)))


def _with_part_name(progress: Progress | None, part: str) -> Progress | None:
    """A device's bar starts again for each part, so it says which part is running."""
    if progress is None:
        return None
    return lambda device, check, done, total: progress(device, f"{part} {check}", done, total)


def _verify_hardware(python: Path | None, **options: Any) -> Report:
    """`python` may hold ROCm. `verify` warns that it checks no library, but the next steps do."""
    report = run_checks(python=python, **options)
    problems = (each for each in report.problems if each.code != LIBRARY_NOT_CHECKED)
    return replace(report, problems=tuple(problems))
