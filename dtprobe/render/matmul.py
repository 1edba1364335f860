"""`dtprobe matmul` as text."""

from __future__ import annotations

from dtprobe.checks.products.conclusions import ratio
from dtprobe.core.text import listing
from dtprobe.documents.findings import by_device
from dtprobe.documents.matmul import Matmul, ProductResult
from dtprobe.render.terminal import Cell, Screen, text, word

_HEADERS = ("Format", "Status", "Bits", "Subnormals", "Accumulator", "GFLOP/s", "vs f32")
_VERDICTS = {True: "support", False: "do not support", None: "cannot judge"}


def show(measurements: Matmul) -> None:
    screen = Screen()
    for device, results in by_device(measurements.results).items():
        version = results[0].version or ""
        screen.line(f"{device} via {results[0].via} {version}", "bold")
        if rows := [_row(result) for result in results if result.gflops]:
            screen.table(_HEADERS, rows, right=("Bits", "GFLOP/s", "vs f32"), indent=2)
        for status, reason in dict.fromkeys((r.status, r.reason) for r in results if r.reason):
            names = listing([r.format for r in results if (r.status, r.reason) == (status, reason)])
            screen.line(word(status.value) + text(f": {names}: {reason}."), indent=2)
        screen.line()
    for conclusion in measurements.conclusions:
        screen.line(
            f"{conclusion.device}: the measurements {_VERDICTS[conclusion.supported]} the "
            f"policy's {conclusion.activations}: {conclusion.reason}."
        )


def _row(result: ProductResult) -> tuple[Cell, ...]:
    sides = (("in", result.flushes_inputs), ("out", result.flushes_outputs))
    flushed = ", ".join(side for side, flushes in sides if flushes)
    width = f"{result.accumulator_fraction_bits} bits" if result.accumulator_fraction_bits else ""
    gflops = result.gflops or 0
    return (
        result.format,
        word(result.status.value),
        str(result.input_bits),
        f"flushed {flushed}" if flushed else "kept",
        ", ".join(filter(None, [width, result.accumulator_rounding])),
        f"{gflops:,.0f}" if gflops >= 10 else f"{gflops:.2g}",
        ratio(result.speedup_over_f32) if result.speedup_over_f32 else None,
    )
