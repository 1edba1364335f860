"""`dtprobe matmul` as text. Each device has its conclusion, a table, and then the details."""

from collections.abc import Sequence

from dtprobe.checks.matmul.conclusions import ratio
from dtprobe.core.text import listing, plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import TOO_SLOW, by_device
from dtprobe.documents.matmul import Conclusion, Matmul, MatmulResult
from dtprobe.render.findings import show_findings, show_table
from dtprobe.render.kind_text import KindText
from dtprobe.render.summary import device_title
from dtprobe.render.terminal import Screen

_VERDICTS = {True: "support", False: "do not support", None: "cannot judge"}


def show(report: Matmul) -> None:
    screen = Screen()
    conclusions = {each.device: each for each in report.conclusions}
    for device, results in by_device(report.results).items():
        screen.line(device_title(report, device), "bold")
        _show_answer(screen, results, conclusions.get(device))
        measured = [result for result in results if result.input_bits is not None]
        show_table(screen, TEXT, measured, right=("Bits", "GFLOP/s", "vs f32"))
        if count := sum(result.products or 0 for result in results):
            screen.line(f"Every element of {plural(count, 'matmul')} was checked.", indent=2)
        if instructions := [_instruction(result) for result in results if result.instruction]:
            screen.line("Each rate is the peak of one instruction:", indent=2)
            screen.table(("", ""), instructions, indent=4)
        shortened = [result for result in _passed_in_part(results) if result.shortened]
        _show_shortened(screen, shortened)
        rest = [result for result in results if result not in shortened]
        show_findings(screen, report, TEXT, results=rest)
        screen.line()


def _show_answer(
    screen: Screen, results: Sequence[MatmulResult], conclusion: Conclusion | None
) -> None:
    failed = [result for result in results if result.status is Status.FAIL]
    wrong = [result.format for result in failed if result.behaviour != TOO_SLOW]
    slow = [result.format for result in failed if result.behaviour == TOO_SLOW]
    if wrong:
        screen.line(f"Matmuls in {listing(wrong, 16)} give wrong results.", indent=2)
    if slow:
        screen.line(f"Matmuls in {listing(slow, 16)} are right, but too slow.", indent=2)
    if conclusion:
        screen.line(_sentence(conclusion), indent=2)
        if conclusion.command:
            screen.command(f"To choose it: {conclusion.command}", indent=2)
    if failed or conclusion:
        screen.line()


def _passed_in_part(results: Sequence[MatmulResult]) -> list[MatmulResult]:
    return [result for result in results if result.status is Status.PASS and result.left_out]


def _show_shortened(screen: Screen, results: Sequence[MatmulResult]) -> None:
    if results:
        names = listing([result.format for result in results], 16)
        verb, which = ("are", "one") if len(results) > 1 else ("is", "it")
        what = "the largest shapes or some repeats were left out. --json lists them"
        screen.line(f"{names} {verb} slow here, so {what}.", indent=2)
        screen.command(f"To check {which} in full: {results[0].repeat}", indent=2)


def _caveats(report: Matmul) -> list[str]:
    names = list(dict.fromkeys(result.format for result in _passed_in_part(report.results)))
    return [f"{listing(names, 4)} checked in part"] if names else []


def _instruction(result: MatmulResult) -> tuple[str, str]:
    narrow = result.sum_format in ("f16", "bf16")
    note = f", which sums in {result.sum_format}" if narrow else ""
    return result.format, f"{result.instruction}{note}"


def _sentence(conclusion: Conclusion) -> str:
    dtype = f"policy's {conclusion.activations}"
    if conclusion.set_by:
        dtype = f"{conclusion.activations} that {conclusion.set_by} sets"
    if conclusion.faster and conclusion.supported:
        return f"The {dtype} gives right results, but {conclusion.reason}."
    return f"The measurements {_VERDICTS[conclusion.supported]} the {dtype}: {conclusion.reason}."


def _row(result: MatmulResult) -> tuple[str, ...]:
    sides = (("in", result.flushes_inputs), ("out", result.flushes_outputs))
    flushed = ", ".join(side for side, flushes in sides if flushes)
    kept = "" if result.flushes_inputs is None else "kept"
    width = f"{result.accumulator_fraction_bits} bits" if result.accumulator_fraction_bits else ""
    gflops = result.gflops or 0
    return (
        result.format,
        result.status.value,
        str(result.input_bits or ""),
        f"flushed {flushed}" if flushed else kept,
        ", ".join(filter(None, [width, result.accumulator_rounding])),
        f"{gflops:,.0f}" if gflops >= 10 else f"{gflops:.2g}" if gflops else "",
        ratio(result.speedup_over_f32) if result.speedup_over_f32 else "",
    )


def _examples(result: MatmulResult) -> list[dict[str, str]]:
    return [
        {
            "element": f"row {each.row}, column {each.column}",
            "expected": each.expected_value
            + (f", give or take {each.bound:.2g}" if each.bound else ""),
            "actual": f"{each.actual_value} ({each.actual})",
        }
        for each in result.examples
    ]


TEXT = KindText(
    headers=("Format", "Status", "Bits", "Subnormals", "Accumulator", "GFLOP/s", "vs f32"),
    row=_row,
    examples=_examples,
    conclusions=lambda report: [f"{each.device}: {_sentence(each)}" for each in report.conclusions],
    caveats=_caveats,
    show=show,
)
