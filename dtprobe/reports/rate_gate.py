"""`--min-rate`: fail each result that is below a share of the baseline's or the median rate."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from dtprobe.core.problems import Problem, error, warning
from dtprobe.core.text import listing
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import TOO_SLOW, AnyFindings, Result, summarise
from dtprobe.documents.saved_report import SavedReport
from dtprobe.reports.baseline import ComparableRun
from dtprobe.reports.conditions import what_slowed_it
from dtprobe.reports.rates import Rate, Rates, ReferenceRate, rates_in
from dtprobe.system.shell import command_line

RATE_NOT_COMPARED = "rate-not-compared"
_OF_BASELINE = "the baseline's rate"


class RateGate:
    def __init__(self, share: float, reports: Iterable[SavedReport[Any]]) -> None:
        """The medians are taken over all of `reports`."""
        self._share, self._rates = share, Rates()
        self._reports_in: Counter[str] = Counter()
        for report in reports:
            self._rates.add(report)
            self._reports_in[report.path] += 1
        self._any_timed = False
        # Each device is its host and its id.
        self._compared: set[tuple[str, str]] = set()
        self._gpus: dict[tuple[str, str], None] = {}

    def apply(
        self, report: SavedReport[AnyFindings], baseline: ComparableRun | None
    ) -> SavedReport[AnyFindings]:
        """Return the report with its slow results failed."""
        earlier = [rate for _, rate in rates_in(baseline.report)] if baseline else []
        failed: dict[tuple[str, str], Result] = {}
        timed = list(rates_in(report))
        self._any_timed |= bool(timed)
        for result, rate in timed:
            if rate.model and rate.model.kind == "gpu":
                self._gpus[rate.host, rate.device] = None
            if reference := max(self._references(rate, earlier), default=None):
                self._compared.add((rate.host, rate.device))
                if rate.value < self._share * reference.value:
                    twins = [each.device for _, each in timed if _is_comparable(each, rate)]
                    command = report.findings.repeat or result.repeat
                    repeat = command and f"{command} {self._options(twins, rate, reference)}"
                    failed[result.device, result.name] = self._fail(result, rate, reference, repeat)
        findings = report.findings
        results = tuple(failed.get((each.device, each.name), each) for each in findings.results)
        summary = summarise(results, strict=findings.strict, seconds=findings.seconds)
        return replace(report, findings=replace(findings, results=results, summary=summary))

    def problems(self) -> list[Problem]:
        """Say what had nothing to be compared with. A gate that compared nothing is not passed."""
        hint = "Add --baseline with an earlier report, or judge similar hosts together with --from."
        if not self._any_timed:
            hint = "A burn-in times only the checks that pass, and run for at least 0.2 s each."
            return [error(RATE_NOT_COMPARED, "--min-rate found no result that was timed", hint)]
        if not self._compared:
            message = "--min-rate found no baseline and no identical device to compare with"
            return [error(RATE_NOT_COMPARED, message, hint)]
        if alone := ["/".join(gpu) for gpu in self._gpus if gpu not in self._compared]:
            message = f"--min-rate had nothing to compare with for {listing(alone)}"
            return [warning(RATE_NOT_COMPARED, message, hint)]
        return []

    def _references(self, rate: Rate, earlier: Sequence[Rate]) -> Iterator[ReferenceRate]:
        if median := self._rates.median(rate):
            yield median
        if like := [each for each in earlier if _is_comparable(each, rate)]:
            # The same device's own earlier rate is best, but another of its model serves too.
            before = next((each for each in like if each.device == rate.device), like[0])
            yield ReferenceRate(before.value, _OF_BASELINE, before.path)

    def _options(self, twins: Sequence[str], rate: Rate, reference: ReferenceRate) -> str:
        """Return the options with which a new run on the slow device's host meets this gate.

        It needs something to compare with: the host's identical devices, and the report that had
        the faster rate. Another host's report serves only if it is alone in its file.
        """
        words = [word for device in twins for word in ("-d", device)]
        is_other_host = reference.path != rate.path and self._reports_in[reference.path] == 1
        if reference.description == _OF_BASELINE or is_other_host:
            words += ["--baseline", reference.path]
        return command_line([*words, "--min-rate", f"{self._share:g}"])

    def _fail(
        self, result: Result, rate: Rate, reference: ReferenceRate, repeat: str | None
    ) -> Result:
        asked = f"--min-rate asks for {self._share * 100:g}%"
        reason = f"it ran at {reference.compare(rate)}, and {asked}"
        if cause := what_slowed_it(rate.conditions):
            reason += f"; {cause}"
        return replace(result, status=Status.FAIL, behaviour=TOO_SLOW, reason=reason, repeat=repeat)


def _is_comparable(one: Rate, other: Rate) -> bool:
    if one.work != other.work:
        return False
    # The `matmul` of 0.1.0 saved no description of its devices, so their ids must do.
    return one.model == other.model if one.model and other.model else one.device == other.device
