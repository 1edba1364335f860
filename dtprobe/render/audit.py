"""`dtprobe audit` as text."""

from __future__ import annotations

import os
import re

from dtprobe.core.grouping import grouped
from dtprobe.core.text import listing, numbered, plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.audit import NOT_ALL_SEEN, Audit, AuditResult, HarmlessValue
from dtprobe.documents.comparison import TOO_LITTLE_PAIRED, TWO_RUNS
from dtprobe.render import comparison
from dtprobe.render.kind_text import KindText
from dtprobe.render.summary import problem_sentence
from dtprobe.render.terminal import Screen

# Later findings often follow from the first, so only the first few are shown in full.
_SHOWN_IN_FULL, _MOST_LINES, _MOST_HARMLESS = 3, 10, 3


def show(audit: Audit) -> None:
    screen = Screen()
    if not audit.hosts:
        screen.line()  # sets the answer apart from the program's own output
    _show_answer(screen, audit)


def show_block(audit: Audit) -> None:
    """Print the answer of `with dtprobe.audit()` to stderr."""
    screen = Screen(stderr=True)
    _show_answer(screen, audit)
    for problem in audit.problems:
        if problem.code != NOT_ALL_SEEN:
            screen.line(problem_sentence(problem), hang=2)


def show_early(result: AuditResult) -> None:
    """Print a finding to stderr while the program still runs."""
    place = f", at {_place(result)}" if result.file else ""
    screen = Screen(stderr=True)
    screen.line(f"dtprobe{_step_and_process(result)}: {_headline(result)}.", "bold red", hang=2)
    screen.line(f"{result.name}{place}. {result.reason}.", indent=2)


def _show_answer(screen: Screen, audit: Audit) -> None:
    findings = [each for each in audit.results if each.status is not Status.PASS]
    findings.sort(key=lambda each: each.status is not Status.FAIL)
    findings = [each for each in findings if each.situation != TWO_RUNS]
    _show_comparison(screen, audit)
    if sentence := _nothing_found(audit):
        screen.line(sentence, "bold")
        screen.line()
    for result in findings[:_SHOWN_IN_FULL]:
        style = "bold red" if result.status is Status.FAIL else "yellow"
        screen.line(f"{_headline(result)}.", style)
        details = _details(result, torch=audit.software(result.device).get("torch"))
        screen.details(details, script=details.pop("Script", None), indent=2)
        screen.line()
    if later := findings[_SHOWN_IN_FULL:]:
        screen.line("Later findings, which may follow from these:")
        for result in later[:_MOST_LINES]:
            kind = result.cause or result.behaviour or "unknown cause"
            place = f", at {_place(result)}" if result.file else ""
            screen.line(f"{kind}: {result.name}{place}", indent=2, hang=2)
        screen.left_out(len(later) - _MOST_LINES, "finding")
        screen.line()
    for sentence in _coverage(audit):
        screen.line(sentence, hang=2)
    if audit.exit_code == 0:
        screen.line(f"Next: {_next_thing_to_try(audit)}", hang=2)


def _next_thing_to_try(audit: Audit) -> str:
    if audit.comparison:
        return "if both runs are wrong, `dtprobe doctor` checks the machine and the library."
    if audit.traces:
        return "run the program where it goes wrong, with `--against` in place of `--record`."
    return (
        "if it is right on another machine or in another dtype, use `--record FILE` there and "
        "`--against FILE` here. Otherwise `dtprobe doctor` checks the machine and the library."
    )


def _show_comparison(screen: Screen, audit: Audit) -> None:
    too_little = any(each.code == TOO_LITTLE_PAIRED for each in audit.problems)
    if too_little:
        screen.line("Too little of the two runs could be compared, so this is no pass.", "bold")
        screen.line()
    if (compared := audit.comparison) and not too_little:
        style = "bold red" if compared.verdict == "differs" else "bold"
        screen.line(f"{comparison.headline(compared)}.", style)
        advice = next((each.advice for each in audit.results if each.situation == TWO_RUNS), None)
        if details := comparison.details(compared, advice, _line):
            screen.details(details, script=None, indent=2)
        screen.line()
        comparison.show_chart(screen, compared)


def _nothing_found(audit: Audit) -> str | None:
    """The first line claims no more than was seen, and than was compared."""
    if any(each.status is Status.FAIL for each in audit.results):
        return None
    if any(each.code == NOT_ALL_SEEN for each in audit.problems):
        return "Part of the program was not seen, so this is no pass. The rest shows no fault."
    if not audit.results:
        return None
    cut_short = any(each.severity == "error" for each in audit.problems)
    extent = "in the part that ran" if cut_short else "in this run"
    sample = f"a sample of {audit.calls_judged:,} of its {plural(audit.calls, 'call')}"
    return (
        f"No NaN, overflow, lost gradient or rounding that matters was found {extent}, "
        f"and no wrong kernel in {sample}."
    )


def _headline(result: AuditResult) -> str:
    """Return the cause and whose fault it is, as a sentence without its full stop."""
    if result.situation == TWO_RUNS:
        return f"The runs differ by more than rounding. {result.reason}"
    if result.behaviour:
        return "A documented deviation: the library is less accurate here than the type allows"
    dtypes = f"the fault is the dtype's, as {result.format}"
    match result.cause:
        case "wrong-kernel" if result.situation == "ranks-differ":
            return "Ranks got different results from a collective: a faulty link or GPU, or a race"
        case "wrong-kernel" if result.repeats is False:
            return f"Intermittent wrong result on {result.device}: a hardware fault, or a race"
        case "wrong-kernel" if result.repeats or result.situation:
            return "Wrong kernel: the fault is the library's"
        case "wrong-kernel":
            return "Wrong kernel: the fault is the library's or the hardware's"
        case "overflow":
            return f"Overflow: {dtypes} cannot hold a result"
        case "underflow":
            small = "this gradient" if result.phase == "backward" else "a value that is needed"
            return f"Underflow: {dtypes} loses {small}"
        case "rounding":
            return f"Rounding: {dtypes} loses digits that are needed"
        case "invalid" if result.situation == "diverged":
            return "Training has diverged: the fault is the program's, and no dtype would help"
        case "invalid":
            return "Invalid operation: the fault is the program's, and no dtype would help"
        case "bad-input":
            return f"Bad input: the fault is the {'checkpoint' if result.weight else 'data'}'s"
        case None if result.situation == "other-rank":
            return "A NaN or an infinity began on another rank, or in a collective"
    return "A NaN or an infinity whose cause could not be shown"


def _details(result: AuditResult, *, torch: str | None = None) -> dict[str, str]:
    """Return the labelled lines that stand under a finding's headline."""
    operation = f"{result.operation}({', '.join(result.inputs)}) on {result.device}"
    if result.phase == "backward":
        operation += ", in the backward pass" + (f" ({result.node})" if result.node else "")
    elif result.phase == "optimiser":
        operation += ", in the optimiser's step"
    module = result.module or ""
    if result.other_modules:
        module += f", and later {plural(len(result.other_modules), 'other')}"
    second_call = {
        True: " A second call on the same inputs was wrong too.",
        False: " A second call on the same inputs was right, so the fault is intermittent.",
        None: "",
    }
    lines = {
        "Operation": operation,
        "Library": torch and result.cause == "wrong-kernel" and f"torch {torch}",
        "Seen on" if result.rank is None else "Rank": _ranks(result),
        "Process": result.process,
        "Module": module,
        "Weight": result.weight,
        "Step": result.step and f"{result.step:,}",
        "Line": _place(result),
        "Inside": result.library_file
        and f"{_within_package(result.library_file)}:{result.library_line}",
        "Why": f"{result.reason}.{second_call[result.repeats]}",
        "What to do": result.advice,
        "Script": result.repro,
    }
    return {label: value for label, value in lines.items() if value}


def _ranks(result: AuditResult) -> str:
    others = numbered("rank", [each for each in result.ranks if each != result.rank])
    if result.rank is None:
        return others
    host = f" on {result.host}" if result.host else ""
    return f"{result.rank}{host}" + (others and f", and also {others}")


def _step_and_process(result: AuditResult) -> str:
    step = f"step {result.step:,}" if result.step else None
    name = result.process or (None if result.rank is None else f"rank {result.rank}")
    words = " of ".join(filter(None, (step, name)))
    return words and f", in {words}"


def _place(value: AuditResult | HarmlessValue) -> str:
    """Return `train.py:12`, with a path that is short if the file is below this folder."""
    return _line(value.file, value.line) if value.file else ""


def _line(file: str, line: int | None) -> str:
    return f"{_within_package(file.removeprefix(os.getcwd() + os.sep))}:{line}"


def _within_package(path: str) -> str:
    return re.sub(r".*(site|dist)-packages[/\\]", "", path)


def _coverage(audit: Audit) -> list[str]:
    """Say how much was checked, and what was not."""
    sentences = comparison.coverage(audit.comparison, audit.traces)
    if audit.calls:
        in_part = f" ({audit.calls_judged_in_part:,} in part)" if audit.calls_judged_in_part else ""
        sentences.append(
            f"Watched {plural(audit.calls, 'call')}{_processes(audit)} for NaNs, overflows and "
            "lost gradients, sampled them for lost updates and magnified roundings, and compared "
            f"{audit.calls_judged:,} with float64{in_part}."
        )
    if count := audit.collectives_compared:
        sentences.append(f"Compared {plural(count, 'result')} of collectives between ranks.")
    harmless = [*{(each.operation, _place(each)): each for each in audit.harmless}.items()]
    for (operation, place), value in harmless[:_MOST_HARMLESS]:
        where = f"`{operation}`" + (place and f" at {place}")
        sentences.append(
            f"Harmless: values out of range from {where}. {value.outcome or value.reason}."
        )
    if more := harmless[_MOST_HARMLESS:]:
        sentences.append(f"Harmless too: {listing([*dict.fromkeys(n for (n, _), _ in more)], 6)}.")
    by_reason = grouped((reason, name) for name, reason in audit.not_judged_reasons.items())
    sentences += [f"Not judged: {listing(names)}: {why}." for why, names in by_reason.items()]
    if audit.not_seen:
        sentences.append(f"Not seen: {'; '.join(audit.not_seen)}.")
    return sentences


def _processes(audit: Audit) -> str:
    if audit.ranks:
        if len(audit.ranks) == audit.world_size:
            return f" on {audit.world_size:,} ranks"
        return f" on {numbered('rank', audit.ranks)} of {audit.world_size:,}"
    return f" in {audit.processes:,} processes" if audit.processes > 1 else ""


def _row(result: AuditResult) -> tuple[str, ...]:
    where = (result.module or "", _place(result))
    return result.operation, result.status.value, result.cause or "", *where, f"{result.calls:,}"


def _caveats(audit: Audit) -> list[str]:
    return [f"{plural(len(audit.not_judged), 'operation')} not judged"] if audit.not_judged else []


TEXT = KindText(
    headers=("Operation", "Status", "Cause", "Module", "Line", "Calls"),
    row=_row,
    finding=lambda result: _headline(result) if result.status is Status.FAIL else result.reason,
    examples=lambda result: [_details(result)] if result.reason else [],
    deviation=lambda result: result.advice or "",
    # Each deviation has its own advice.
    deviation_advice="",
    conclusions=_coverage,
    caveats=_caveats,
    baseline_compares="verdicts, not values",
    show=show,
)
