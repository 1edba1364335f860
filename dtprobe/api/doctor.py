"""`doctor`: run the other commands in order, and say which layer is at fault."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dtprobe.api import arguments, sources
from dtprobe.api.arguments import Path
from dtprobe.api.check_run import CheckRun, CommonOptions
from dtprobe.api.ops import check_operations
from dtprobe.api.policy import choose_policy
from dtprobe.api.trial import try_model
from dtprobe.api.verify import run_checks
from dtprobe.checks.doctor.results import gather_results
from dtprobe.checks.doctor.summary import with_summary
from dtprobe.core.problems import RUN_INTERRUPTED, InputError
from dtprobe.documents.base import now
from dtprobe.documents.doctor import Doctor
from dtprobe.documents.findings import Findings
from dtprobe.documents.verify import LIBRARY_NOT_CHECKED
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
    has_torch = interpreters.installed(path, ["torch"]) != []
    # The hardware's checks take from the interpreter only its ROCm, or a library for Apple's GPU.
    steps: dict[str, Callable[..., Findings]] = {
        "verify": partial(run_checks, python=path if has_torch else python)
    }
    if has_torch:
        steps["casts"] = partial(run_checks, via="torch", python=path)
        # The step before has checked the casts.
        steps["ops"] = partial(check_operations, python=path, skip="to")
    if has_torch and name:
        steps["trial"] = partial(try_model, name, python=path)
    with sources.already_probed(run.probe(python=path)[0]):
        # The policy comes first, so that a bad --model is refused before the slow work.
        policy = choose_policy(device=common.get("device"), model=name)
        report = run.document((), (), policy=policy, model=name)
        report = _with_parts(report if has_torch else replace(report, python=None), steps, run)
    parts = (report, *report.parts().values(), policy)
    problems = dict.fromkeys(each for part in parts for each in part.problems)
    report = replace(report, created=now(), results=gather_results(report), problems=(*problems,))
    # The baseline may accept a failure, which changes its layer's verdict.
    return with_summary(run.finish(with_summary(report)))


def _with_parts(
    report: Doctor, steps: Mapping[str, Callable[..., Findings]], run: CheckRun[Doctor]
) -> Doctor:
    shared = {"device": run.selection.devices, "timeout": run.timeout, "strict": run.strict}
    fields: dict[str, Any] = {}
    for key, step in steps.items():
        try:
            part = step(**shared, progress=_with_part_name(run.progress, key))
            fields[key] = _as_part_of(report, part)
        except Interrupted as interrupted:
            fields[key] = _as_part_of(report, interrupted.findings)
            break
        except KeyboardInterrupt:
            # It came before this part's checks had begun. The earlier parts still count.
            fields["problems"] = (RUN_INTERRUPTED,)
            break
        except InputError as refusal:
            # `policy` takes more kinds of model than `trial` can run.
            if key != "trial":
                raise
            fields["trial_refusal"] = ". ".join(filter(None, [str(refusal), refusal.hint]))
    return replace(report, **fields)


def _as_part_of(report: Doctor, part: Findings) -> Findings:
    """A part knows neither how its interpreter was chosen, nor that others check the library."""
    problems = tuple(each for each in part.problems if each.code != LIBRARY_NOT_CHECKED)
    return replace(part, problems=problems, python=part.python and (report.python or part.python))


def _with_part_name(progress: Progress | None, part: str) -> Progress | None:
    """A device's bar starts again for each part, so it says which part is running."""
    if progress is None:
        return None
    return lambda device, check, done, total: progress(device, f"{part} {check}", done, total)
