"""`dtprobe trial` as text."""

from __future__ import annotations

from collections import Counter

from dtprobe.core.text import listing, plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import by_device
from dtprobe.documents.trial import Peak, Trial, TrialResult
from dtprobe.render.findings import show_findings, show_table
from dtprobe.render.kind_text import KindText
from dtprobe.render.terminal import Screen

_HEADERS = ("Type", "Mode", "Status", "Error", "Top-1", "Seconds")


def show(trial: Trial) -> None:
    """If not even the reference ran, the problems that were printed before say why."""
    if not trial.peak:
        return
    screen = Screen()
    screen.line(trial.recommendation, "bold")
    screen.line()
    screen.line(f"{trial.model}: {trial.architecture}, {plural(trial.parameters or 0, 'weight')}")
    screen.line(_peak(trial.peak), indent=2, hang=2)
    weights = [f"{weight.name} ({weight.value:,.0f})" for weight in trial.oversized_weights]
    held = f"f16 cannot hold {listing(weights, 4)}." if weights else "Every weight fits in f16."
    screen.line(held, indent=2, hang=2)
    for device, results in by_device(trial.results).items():
        libraries = [f"{name} {version}" for name, version in trial.versions[device].items()]
        screen.line()
        screen.line(f"{device} via {listing(libraries)}" if libraries else device, "bold")
        show_table(screen, TEXT, results, right=_HEADERS[3:])
        for each in results:
            if each.status is Status.PASS and each.worst_layer:
                screen.line(f"In {each.dtype} the error grows most in {each.worst_layer}.", hang=2)
        show_findings(screen, trial, TEXT, results=results)
    if widened := list(dict.fromkeys(each.dtype for each in trial.results if each.widened)):
        screen.line()
        screen.line(
            f"This CPU only emulates {listing(widened)}, so most matmuls and convolutions ran in "
            "f32 and were rounded. The library's own kernels are slower, and were run and checked "
            "only on the smaller inputs."
        )
    kinds = Counter(each.kind for each in trial.inputs)
    inputs = listing([plural(count, f"{kind} input") for kind, count in kinds.items()])
    longest = max(each.tokens or 0 for each in trial.inputs)
    screen.line()
    screen.line(
        f"A pass speaks only for these inputs: {inputs}"
        + (f" of up to {plural(longest, 'token')}" if longest else "")
        + ", with no training. --prompt tries others.",
        "dim",
    )


def _peak(peak: Peak) -> str:
    value = f"{peak.value:,.0f}" if peak.value >= 100 else f"{peak.value:.3g}"
    where = f"Peak activation {value}, in {peak.module}"
    if not peak.headroom:
        return f"{where}."
    if peak.headroom < 1:
        return f"{where}: no headroom, {_times(1 / peak.headroom)} f16's limit of 65504."
    return f"{where}: {_times(peak.headroom)} headroom to f16's limit of 65504."


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.1f}x"


def _row(result: TrialResult) -> tuple[str, ...]:
    start = (result.dtype, result.mode, result.status.value)
    if result.status not in (Status.PASS, Status.FAIL):
        return *start, "", "", ""
    if result.reference:
        return *start, "reference", "", f"{result.seconds:.2f}"
    error, top1 = result.relative_error, result.top1_agreement
    return (
        *start,
        "not finite" if error is None else f"{error:.4f}" if error < 10 else f"{error:.2g}",
        "" if top1 is None else f"{top1:.2f}",
        f"{result.seconds:.2f}",
    )


TEXT = KindText(
    headers=_HEADERS,
    row=_row,
    conclusions=lambda trial: [trial.recommendation] if trial.recommendation else [],
    show=show,
)
