"""The saved reports that a command is given: its `--baseline`, and those of `--from`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Generic

from dtprobe.core.devices import Machine
from dtprobe.core.problems import InputError, Problem, error
from dtprobe.core.verdicts import Status
from dtprobe.documents import saved_files, saved_report
from dtprobe.documents.findings import AnyFindings, Baseline, Change
from dtprobe.documents.saved_report import SavedReport
from dtprobe.reports.baseline import ComparableRun, compare
from dtprobe.reports.fleet import FleetBuilder
from dtprobe.reports.rate_gate import RateGate
from dtprobe.reports.rates import Rates
from dtprobe.reports.rejudge import Criteria, rejudge

_NO_BASELINE = "no-baseline"

# A kind's own look at one host's findings. It is given the host's machine, if that is known.
Review = Callable[[AnyFindings, Machine | None], AnyFindings]
Join = Callable[[Iterable[SavedReport[AnyFindings]]], Iterable[SavedReport[AnyFindings]]]


class SavedReports(Generic[AnyFindings]):
    """The baseline is read at once, so that a bad one is refused before any work is done."""

    def __init__(
        self, document: type[AnyFindings], baseline: str | None, criteria: Criteria
    ) -> None:
        self._document, self._criteria = document, criteria
        self.baseline_path = baseline or ""
        # Whether the run looks only at some of the devices.
        self.devices_chosen = bool(criteria.devices)
        # A kind whose runs span several hosts sets this, to make one report of each run.
        self.join: Join[AnyFindings] = lambda reports: reports
        # By host.
        self.baselines: dict[str, ComparableRun] = {}
        # Warnings about the files in a folder that were not read.
        self._skipped: list[Problem] = []
        self._gate_problems: list[Problem] = []
        if baseline is not None:
            for report in self._read([baseline]):
                self._add_baseline(report)

    @property
    def baseline_has_gpus(self) -> bool:
        return any(device != "cpu" for run in self.baselines.values() for device in run.outcomes)

    def with_rates_judged(self, findings: AnyFindings, machine: Machine) -> AnyFindings:
        """Return a run that has just ended, with its slow devices named or failed."""
        [report] = self._gated([SavedReport(findings, machine, "this run")])
        rates = Rates()
        rates.add(report)
        problems = (*findings.problems, *rates.warnings(name_hosts=False), *self._gate_problems)
        return replace(report.findings, problems=problems)

    def compare_live(self, findings: AnyFindings, machine: Machine) -> AnyFindings:
        """Return a run that has just ended, with its changes from the baseline if there is one."""
        if not self.baselines:
            return findings
        run = ComparableRun.of(SavedReport(findings, machine, "this run"))
        findings = self._compare(findings, run)
        return replace(findings, problems=(*findings.problems, *self._skipped))

    def judge(self, paths: Sequence[str], review: Review[AnyFindings] | None) -> AnyFindings:
        """Judge the reports of `--from`. One host's stays whole, and several are summed up."""
        fleet: FleetBuilder[AnyFindings] = FleetBuilder()
        for report in self._gated(self._rejudged(paths, review)):
            run = ComparableRun.of(report)
            findings = report.findings if report.is_cut_off else self._compare(report.findings, run)
            fleet.add(findings, run)
        if len(fleet.hosts) == 1 and report.is_cut_off:
            raise InputError(findings.problems[0].message, findings.problems[0].hint)

        # A single baseline serves for any host, so it does not say which hosts there should be.
        expected = self.baselines if len(self.baselines) > 1 else ()
        reported = {each.host for each in fleet.hosts}
        silent = [host for host in expected if host not in reported]
        if len(fleet.hosts) == 1 and not silent:
            whole = replace(report, findings=findings).with_snapshot()
            problems = (*findings.problems, *fleet.warnings(), *self._skipped, *self._gate_problems)
            return replace(whole, problems=problems, hosts=tuple(fleet.hosts))
        merged = fleet.document(self._document, strict=self._criteria.strict)
        gone = (Change(host, None, None, "host", host, None) for host in silent)
        return replace(
            merged,
            problems=(*merged.problems, *self._skipped, *self._gate_problems),
            baseline=Baseline(self.baseline_path, None, None) if self.baselines else None,
            changes=(*merged.changes, *gone),
        )

    def _rejudged(
        self, paths: Sequence[str], review: Review[AnyFindings] | None
    ) -> Iterator[SavedReport[AnyFindings]]:
        for report in self.join(self._read(paths, keep_cut_off=True)):
            if report.is_cut_off:
                host = self._hosts_by_file_name.get(saved_files.bare_name(report.path))
                yield replace(report, machine=Machine(host, ()))
                continue
            if review:
                reviewed = review(report.findings, report.machine)
                report = SavedReport(reviewed, report.machine, report.path)
            yield SavedReport(rejudge(report, self._criteria), report.machine, report.path)

    @cached_property
    def _hosts_by_file_name(self) -> dict[str, str]:
        """A report that is cut off names no host, but its file may be named as in the baseline."""
        hosts: dict[str, set[str]] = {}
        # A single baseline serves for every host, so its own host's name says nothing.
        for host, run in self.baselines.items() if len(self.baselines) > 1 else ():
            for name in (host, host.partition(".")[0], saved_files.bare_name(run.report.path)):
                hosts.setdefault(name, set()).add(host)
        return {name: own.pop() for name, own in hosts.items() if len(own) == 1}

    def _gated(
        self, reports: Iterable[SavedReport[AnyFindings]]
    ) -> Iterable[SavedReport[AnyFindings]]:
        """Apply `--min-rate`. Its median needs every report, so they are then all held at once."""
        if not self._criteria.min_rate:
            return reports
        reports = list(reports)
        gate = RateGate(self._criteria.min_rate, reports)
        gated = [gate.apply(each, self._baseline_of(each)) for each in reports]
        self._gate_problems = gate.problems()
        return gated

    def _baseline_of(self, report: SavedReport[AnyFindings]) -> ComparableRun | None:
        """A single baseline serves for every host. Among several, each host needs its own."""
        if len(self.baselines) == 1:
            return next(iter(self.baselines.values()))
        return self.baselines.get(report.label)

    def _add_baseline(self, report: SavedReport[AnyFindings]) -> None:
        if all(each.status in (Status.SKIP, Status.ERROR) for each in report.findings.results):
            hint = "Save a baseline from a run that ends with OK."
            raise InputError(f"{report.path}: no check ran in it, so it is no baseline", hint)
        if report.label in self.baselines:
            hint = "A baseline is one report, or one for each host."
            raise InputError(f"{self.baseline_path}: it has two reports of {report.label}", hint)
        self.baselines[report.label] = ComparableRun.of(report)

    def _read(
        self, paths: Sequence[str], *, keep_cut_off: bool = False
    ) -> Iterator[SavedReport[AnyFindings]]:
        names, skipped = saved_files.named_by(paths)
        self._skipped += skipped
        for name in names:
            yield from saved_report.read(name, self._document, keep_cut_off=keep_cut_off)

    def _compare(self, findings: AnyFindings, run: ComparableRun) -> AnyFindings:
        if not self.baselines:
            return findings
        problems = tuple(each for each in findings.problems if each.code != _NO_BASELINE)
        if (baseline := self._baseline_of(run.report)) is None:
            hint = "Name one report, which then serves for every host."
            missing = error(_NO_BASELINE, f"{self.baseline_path} has no report of this host", hint)
            return replace(findings, problems=(*problems, missing))
        if problems != findings.problems:
            findings = replace(findings, problems=problems)
        return compare(findings, run, baseline, devices_chosen=self.devices_chosen)
