"""What the function of every kind of check shares: its common options, and the ways to end."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypedDict

from dtprobe import __version__
from dtprobe.api import arguments, sources
from dtprobe.api.arguments import Duration, Path, Paths, Words
from dtprobe.api.sources import DeviceSelection
from dtprobe.checks import apple
from dtprobe.core.devices import Machine
from dtprobe.core.problems import Exit, InputError, Problem
from dtprobe.core.text import listing
from dtprobe.documents.base import now
from dtprobe.documents.findings import AnyFindings, Conditions, Interpreter, Result, summarise
from dtprobe.documents.snapshot import Snapshot
from dtprobe.reports import conditions
from dtprobe.reports.rejudge import Criteria
from dtprobe.reports.saved import Review, SavedReports
from dtprobe.runner import Facts, Interrupted, JointCheck, Progress, Suite
from dtprobe.runner.processes import RunSettings, run_suite
from dtprobe.system import interpreters


class CommonOptions(TypedDict, total=False):
    """The keywords that the function of every kind of check takes, and passes to `CheckRun`."""

    device: Words
    strict: bool
    timeout: Duration | None
    baseline: Path | None
    from_: Paths
    max_age: Duration | None
    progress: Progress | None


class CheckRun(Generic[AnyFindings]):
    """One call of a command that runs checks, or judges their saved reports.

    If `reads_saved`, end with `judge_saved`. Otherwise end with `on_devices` or, for a kind that
    needs no suite, with `finish`. `review` sees each host's findings, live and saved alike.
    """

    def __init__(
        self,
        document: type[AnyFindings],
        *,
        device: Words = None,
        strict: bool = False,
        timeout: Duration | None = None,
        baseline: Path | None = None,
        from_: Paths = None,
        max_age: Duration | None = None,
        progress: Progress | None = None,
        expect_gpus: int | None = None,
        min_rate: float | str | None = None,
        review: Review[AnyFindings] | None = None,
    ) -> None:
        self._document, self._review = document, review
        self.strict, self.progress = strict, progress
        self.timeout = arguments.duration(timeout, "--timeout")
        self.selection = DeviceSelection.of(device, expect_gpus=expect_gpus)
        self._paths = arguments.paths(from_, "--from")
        if max_age is not None and not self._paths:
            raise InputError("--max-age has no effect without --from", "Leave it out.")
        criteria = Criteria(
            devices=self.selection.devices,
            expect_gpus=self.selection.expect_gpus,
            strict=strict,
            max_age=arguments.duration(max_age, "--max-age"),
            min_rate=arguments.share(min_rate, "--min-rate"),
        )
        baseline_path = None if baseline is None else arguments.path(baseline, "--baseline")
        self.saved = SavedReports(document, baseline_path, criteria)
        # A kind that times its checks sets this, for the document's field of the same name.
        self.repeat: str | None = None
        self._machines: tuple[Machine, Machine] | None = None
        self._python_fields: dict[str, Any] = {}
        self._began = time.perf_counter()

    @property
    def reads_saved(self) -> bool:
        """Whether `--from` was given, so that nothing is to run."""
        return bool(self._paths)

    def judge_saved(self, run_options: Mapping[str, object]) -> AnyFindings:
        """Judge the reports of `--from`.

        `run_options` are the kind's options that only a run can obey. One that is set is refused.
        """
        unusable = {**run_options, "--timeout": self.timeout}
        if given := [name for name, value in unusable.items() if _is_given(value)]:
            cause = f"--from runs nothing, so {listing(given)} can have no effect"
            raise InputError(cause, "Give that where the reports are made.")
        return self.saved.judge(self._paths, self._review)

    def require_baseline_via(self, via: str) -> None:
        """Refuse a baseline of another `--via`, from which every result would be a change."""
        firsts = [run.report.findings.results[0] for run in self.saved.baselines.values()]
        made_with = {result.via for result in firsts}
        if not made_with or via in made_with:
            return
        # On Apple's GPU, a run without --via goes through a library too.
        if via == "native" and any(apple.is_gpu_id(result.device) for result in firsts):
            return
        other = min(map(str, made_with))
        cause = f"{self.saved.baseline_path}: it was made with --via {other}, not --via {via}"
        raise InputError(cause, f"Add --via {other}, or save another baseline.")

    def choose_python(
        self,
        named: Path | None,
        *libraries: str,
        enough: Callable[[Iterable[bool]], bool] = all,
        named_by: str = interpreters.NAMED,
    ) -> str | None:
        """Return the interpreter of `--python`, or else the first that has the libraries.

        The document will say which it is. None stands for dtprobe's own, unless that was named.
        """
        if path := arguments.interpreter(named):
            choice = interpreters.Choice(path, named_by, searched=(path,))
        else:
            choice = interpreters.choose(libraries, enough)
        self._python_fields = {
            "python": Interpreter(path=choice.path, origin=choice.origin),
            "searched": choice.searched,
            "suggested_python": choice.suggestion,
        }
        return path if choice.path == sys.executable else choice.path

    def probe(
        self, *, python: str | None = None, default_device: str | None = None
    ) -> tuple[Machine, Machine]:
        """Return this whole machine, and the part of it that the checks should run on.

        Only the first call probes. ROCm is looked for first in the environment of `python`.
        `default_device` stands in for `-d` where that was not given.
        """
        if self._machines is None:
            selection = self.selection
            if default_device and not selection.devices:
                selection = selection._replace(devices=[default_device])
                self.saved.devices_chosen = True
            # A GPU of the baseline counts as gone unless it is found, even under `-d cpu`.
            whole = self.saved.baseline_has_gpus
            self._machines = sources.to_run_on(selection, python, whole=whole)
            self._began = time.perf_counter()
        return self._machines

    def on_devices(
        self,
        suite: Suite,
        *,
        timeout: float,
        chosen: Machine | None = None,
        one_at_a_time: bool = False,
        required: frozenset[str] = frozenset(),
        joint: Sequence[JointCheck] = (),
        conclude: Callable[[AnyFindings, Facts], AnyFindings] | None = None,
    ) -> AnyFindings:
        """Run the suite on each chosen device, and return the finished document.

        `timeout` is the seconds for each device, unless the user gave `--timeout`. `required`
        names the checks that may not be skipped. `conclude` adds the kind's own fields to the
        document, also after Ctrl-C.
        """
        chosen = chosen or self.probe()[1]
        # Without a library to reach it, Apple's GPU is skipped. That is an error only under `-d`.
        optional = frozenset() if self.selection.devices else apple.gpu_ids(chosen.devices)
        settings = RunSettings(
            self.timeout or timeout,
            one_at_a_time=one_at_a_time,
            progress=self.progress,
            required=required,
            joint=joint,
            optional_devices=optional,
        )
        output = run_suite(suite, chosen.devices, settings)
        sampled = _conditions(output.facts)
        problems = (*chosen.problems, *output.problems, *conditions.warnings(sampled))
        findings = self.document(
            output.results, problems, versions=output.versions, conditions=sampled
        )
        return self.finish(conclude(findings, output.facts) if conclude else findings)

    def document(
        self, results: Iterable[Result], problems: Iterable[Problem], **fields: Any
    ) -> AnyFindings:
        """Return a document of this kind, with the time and this machine's snapshot."""
        return self._document(
            created=now(),
            problems=tuple(problems),
            results=tuple(results),
            dtprobe=__version__,
            repeat=self.repeat,
            snapshot=Snapshot.of(self.probe()[0]),
            summary=summarise((), strict=self.strict, seconds=0),
            **self._python_fields | fields,
        )

    def finish(self, findings: AnyFindings) -> AnyFindings:
        """Count the results and compare them with the baseline. After Ctrl-C, raise instead."""
        machine = self.probe()[0]
        if self._review:
            findings = self._review(findings, machine)
        findings = self.saved.with_rates_judged(findings, machine)
        seconds = time.perf_counter() - self._began
        summary = summarise(findings.results, strict=self.strict, seconds=seconds)
        findings = replace(findings, summary=summary)
        if findings.exit_code is Exit.INTERRUPTED:
            raise Interrupted(findings)
        return self.saved.compare_live(findings, machine)


def _is_given(value: object) -> bool:
    """None, False and an empty list stand for an option that was left out, but 0 is a value."""
    return bool(value) or type(value) in (int, float)


def _conditions(facts: Facts) -> dict[str, Conditions]:
    """After a crash, a new process samples anew. Keep the record that has the most samples."""
    sampled = {}
    for device, own in facts.items():
        if records := [each for each in reversed(own) if isinstance(each, Conditions)]:
            sampled[device] = max(records, key=lambda each: each.samples)
    return sampled
