"""`matmul`."""

from __future__ import annotations

from dataclasses import replace

from dtprobe.api import arguments, sources
from dtprobe.api.arguments import Path, Words
from dtprobe.api.sources import Where
from dtprobe.checks.products.conclusions import conclude
from dtprobe.checks.products.suite import Products
from dtprobe.core.problems import warning
from dtprobe.documents.findings import by_device
from dtprobe.documents.matmul import Matmul
from dtprobe.execution import runner
from dtprobe.execution.frameworks import CPU_ONLY
from dtprobe.execution.runner import Progress, Settings


def measure_products(
    *,
    device: Words,
    via: str | None,
    python: Path | None,
    strict: bool,
    timeout: float | None,
    progress: Progress | None,
) -> Matmul:
    # An interpreter is named for its framework, and numpy is the one that each must have.
    via = via or ("native" if python is None else "numpy")
    suite = Products(via, arguments.interpreter(python), strict)
    seconds = arguments.seconds(timeout, "--timeout") or 120
    where = Where.of(device or ("cpu" if via in CPU_ONLY else device))
    machine, part = sources.to_run_on(where, suite.python)
    if via == "numpy":
        hint = "For other formats and GPUs, use --via native, --via torch or --via jax."
        limit = warning("no-framework", "numpy can measure only f32 and f64, on the CPU", hint)
        part = replace(part, problems=(*part.problems, limit))
    how = Settings(seconds, strict, one_at_a_time=True, progress=progress)
    found = runner.run(suite, Matmul, machine, chosen=part, how=how)
    results = by_device(found.results)
    return replace(found, conclusions=tuple(conclude(d, results[d.id]) for d in part.devices))
