"""`verify`."""

from __future__ import annotations

from dtprobe.api import arguments, sources
from dtprobe.api.arguments import Path, Words
from dtprobe.api.sources import Where
from dtprobe.checks.conversions import names
from dtprobe.checks.options import Options, buffer_bytes
from dtprobe.checks.verify import Verify
from dtprobe.documents.report import Report
from dtprobe.execution import runner
from dtprobe.execution.frameworks import CPU_ONLY
from dtprobe.execution.runner import Progress, Settings

__all__ = ["Report", "run_checks"]

VIA = ("native", "torch", "jax", "ml_dtypes")


def run_checks(
    *,
    device: Words = None,
    formats: Words = None,
    checks: Words = None,
    exhaustive: bool = False,
    strict: bool = False,
    via: str = "native",
    python: Path | None = None,
    timeout: float | None = None,
    expect_gpus: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Prove on each device that conversions are right, bit for bit."""
    via = arguments.choice(via, VIA, "--via")
    interpreter = arguments.interpreter(python)
    chosen = names.choose(arguments.words(formats, "--format"), arguments.words(checks, "--check"))
    options = Options(
        conversions=chosen or None,
        exhaustive=exhaustive,
        via=via,
        python=interpreter,
        strict=strict,
        buffer_bytes=buffer_bytes(),
    )
    seconds = arguments.seconds(timeout, "--timeout") or (3600 if exhaustive else 300)
    where = Where.of(device or ("cpu" if via in CPU_ONLY else device), expect_gpus=expect_gpus)
    machine, part = sources.to_run_on(where, interpreter)
    how = Settings(seconds, strict, progress=progress)
    return runner.run(Verify(options), Report, machine, chosen=part, how=how)
