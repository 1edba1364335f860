"""`dtprobe ops` as text: which operations are wrong, a table of what ran, and each fault."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dtprobe.core.grouping import grouped
from dtprobe.core.text import listing, plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import by_device
from dtprobe.documents.ops import KernelFault, OperationResult, Operations, overall_status
from dtprobe.render.findings import show_findings
from dtprobe.render.kind_text import KindText
from dtprobe.render.summary import device_title
from dtprobe.render.terminal import Screen, text, word

# Beyond this many operations, the table has a row for each family.
_MOST_ROWS = 12


def show(report: Operations) -> None:
    screen = Screen()
    for sentence in _answers(report):
        screen.line(sentence, "bold")
    for device, results in by_device(report.results).items():
        ran = any(each.cases for each in results)
        if any(each.cases for each in report.results):
            screen.line()
        screen.line(device_title(report, device), "bold")
        if ran:
            _show_table(screen, results)
            for sentence in _coverage(results):
                screen.line(sentence, indent=2)
        failures = (each for each in results if each.status is Status.FAIL)
        for of_operation in grouped(((r.check, r.mode), r) for r in failures).values():
            _show_faults(screen, of_operation)
        if others := [each for each in results if each.status not in (Status.FAIL, Status.PASS)]:
            if ran:
                screen.line()
            show_findings(screen, report, TEXT, results=_with_skips_merged(others))
    screen.line()
    faults = [fault for each in report.results for fault in each.faults]
    if faults and not any(fault.repro for fault in faults):
        screen.line(
            "--repro DIR writes a script for each fault, to paste into a bug report.", "dim"
        )


def _answers(report: Operations) -> Iterator[str]:
    for device, results in by_device(report.results).items():
        wrong = list(dict.fromkeys(each.check for each in results if each.status is Status.FAIL))
        checked = plural(len({each.check for each in results if each.cases}), "operation")
        if wrong:
            yield f"On {device}, torch gives wrong results in {listing(wrong, 12)}."
        elif any(each.cases for each in results):
            yield f"On {device}, no wrong result was found in {checked}."


def _show_table(screen: Screen, results: Sequence[OperationResult]) -> None:
    by_family = len({each.check for each in results}) > _MOST_ROWS
    groups: dict[str, list[OperationResult]] = {}
    for each in results:
        label = each.family if by_family else each.check
        if each.mode == "compile":
            label = "compiled" if by_family else f"{label}, compiled"
        groups.setdefault(label, []).append(each)
    formats = list(dict.fromkeys(each.format for each in results))
    rows = []
    for label, group in groups.items():
        statuses = ([each.status for each in group if each.format == name] for name in formats)
        worst = (overall_status(each).value if each else "" for each in statuses)
        cases = sum(each.cases for each in group)
        rows.append([text(label), text(f"{cases:,}"), *map(word, worst)])
    screen.table(["Operations", "Cases", *formats], rows, right=["Cases"], indent=2)


def _coverage(results: Sequence[OperationResult]) -> Iterator[str]:
    past_31 = sum(each.cases_past_2_31 for each in results)
    past_32 = sum(each.cases_past_2_32 for each in results)
    no_room = sum(each.large_cases_skipped for each in results)
    if past_31:
        yield f"{plural(past_31, 'case')} went past 2^31 elements, and {past_32} of them past 2^32."
    if no_room:
        yield f"Skipped for want of free memory or of a kernel: {plural(no_room, 'large case')}."


def _show_faults(screen: Screen, failures: Sequence[OperationResult]) -> None:
    """Show one operation's faults. One that several formats share is shown for the first."""
    first = failures[0]
    wrong, cases = sum(r.wrong_cases for r in failures), sum(r.cases for r in failures)
    where = listing([each.format for each in failures])
    mode = " under torch.compile" if first.mode == "compile" else ""
    screen.line()
    heading = f": {first.check} in {where}{mode}, in {wrong:,} of {plural(cases, 'case')}"
    screen.line(word("fail") + text(heading), indent=2, hang=2)
    faults: dict[object, KernelFault] = {}
    for fault in (fault for each in failures for fault in each.faults):
        faults.setdefault((fault.phase, fault.condition, fault.backend, fault.known), fault)
    for at, fault in enumerate(faults.values()):
        if at:
            screen.line()
        screen.details(_details(fault), script=fault.repro, indent=4)
    if unfinished := sum(each.unfinished_cases for each in failures):
        screen.line(f"Another {plural(unfinished, 'case')} did not finish.", indent=4)
    if first.repeat:
        screen.command(f"Repeat: {first.repeat}", indent=4)


def _details(fault: KernelFault) -> dict[str, str]:
    details = {
        "Call": fault.call + (", backward" if fault.phase == "backward" else ""),
        "With": fault.circumstances,
        "Result": fault.finding,
        "Size": fault.sizes,
        "Avoid": fault.workaround,
        "Known": fault.known,
    }
    return {label: value for label, value in details.items() if value}


def _with_skips_merged(results: Sequence[OperationResult]) -> list[OperationResult]:
    """An old release lacks dozens of kernels, and words each in its own way."""
    skipped = [each for each in results if each.status is Status.SKIP]
    if len({each.reason for each in skipped}) <= 3:
        return list(results)
    reason = "this torch has no kernels for them on this device; --json gives each reason"
    return [replace(each, reason=reason) if each in skipped else each for each in results]


def _caveats(report: Operations) -> list[str]:
    skipped = sum(each.skipped_cases for each in report.results)
    return [f"{plural(skipped, 'case')} skipped"] if skipped else []


def _row(result: OperationResult) -> tuple[str, ...]:
    error = "" if result.error is None else f"{result.error:.3g}"
    return result.check, result.format, result.mode, result.status.value, str(result.cases), error


TEXT = KindText(
    headers=("Operation", "Format", "Mode", "Status", "Cases", "Error"),
    row=_row,
    deviation=lambda result: result.example or "",
    deviation_advice="A deviation is something that PyTorch's makers intend. It can still cost "
    "accuracy, if your program makes such a call.",
    conclusions=lambda report: list(_answers(report)),
    caveats=_caveats,
    show=show,
)
