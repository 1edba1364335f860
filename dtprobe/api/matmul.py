"""The function behind `dtprobe matmul`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from dtprobe.api import arguments
from dtprobe.api.arguments import Path, Words
from dtprobe.api.check_run import CheckRun, CommonOptions
from dtprobe.api.policy import asked_dtype
from dtprobe.checks import apple
from dtprobe.checks.matmul.conclusions import conclude, with_speedups
from dtprobe.checks.matmul.suite import MatmulSuite, possible_formats
from dtprobe.checks.monitor import Monitored
from dtprobe.core.formats import parse as parse_format
from dtprobe.core.problems import warning
from dtprobe.documents.findings import by_device
from dtprobe.documents.matmul import Matmul
from dtprobe.policy.request import Request
from dtprobe.runner import Facts
from dtprobe.runner.repeat import repeat_command
from dtprobe.runner.session import CPU_ONLY

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Matmul", "measure_matmul"]

VIA = ("native", "torch", "jax", "mlx", "numpy")


def measure_matmul(
    *,
    formats: Words = None,
    via: str | None = None,
    python: Path | None = None,
    min_rate: float | str | None = None,
    **common: Unpack[CommonOptions],
) -> Matmul:
    """Measure how precise and how fast matrix multiplication really is on each device."""
    run = CheckRun(Matmul, min_rate=min_rate, **common)
    if run.reads_saved:
        return run.judge_saved(
            {"--format": formats, "--via": via not in (None, "native"), "--python": python}
        )
    # --python alone asks for that interpreter's numpy, the one library that it is sure to have.
    via = arguments.choice(via or ("native" if python is None else "numpy"), VIA, "--via")
    run.require_baseline_via(via)
    words = arguments.words(formats, "--format")
    allowed = (*(of.name for of in possible_formats(via)), "all")
    named = tuple(parse_format(word, allowed) for word in words if word.lower() != "all")
    suite = MatmulSuite(
        via,
        python=arguments.interpreter(python) if via == "native" else run.choose_python(python, via),
        strict=run.strict,
        named=named if len(named) == len(words) else (),
        in_full=bool(words),
    )
    run.repeat = repeat_command("matmul", {"-f": words, "--via": via, "--python": suite.python})
    dtype, origin, warnings = asked_dtype(None)
    _, chosen = run.probe(python=suite.python, default_device="cpu" if via in CPU_ONLY else None)
    if via == "native" and apple.gpu_ids(chosen.devices):
        suite = replace(suite, python=run.choose_python(python, *apple.LIBRARIES, enough=any))
    if via == "numpy" and not named:
        hint = "For other formats and GPUs, use --via native, --via torch or --via jax."
        message = "numpy can measure only f32 and f64, on the CPU"
        warnings.append(warning("no-framework", message, hint))

    def add_conclusions(report: Matmul, _facts: Facts) -> Matmul:
        results = with_speedups(report.results)
        own, request = by_device(results), Request(dtype, origin)
        conclusions = (conclude(device, own[device.id], request) for device in chosen.devices)
        return replace(report, results=results, conclusions=tuple(filter(None, conclusions)))

    def suite_for(way: str) -> MatmulSuite:
        return replace(suite, via=way)

    return run.on_devices(
        Monitored(apple.with_apple_gpu(suite_for, chosen.devices, via=via, python=suite.python)),
        timeout=120,
        chosen=replace(chosen, problems=(*chosen.problems, *warnings)),
        one_at_a_time=True,
        required=frozenset(of.name for of in named),
        conclude=add_conclusions,
    )
