"""The function behind `dtprobe verify`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dtprobe.api import arguments
from dtprobe.api.arguments import Duration, Path, Words
from dtprobe.api.check_run import CheckRun, CommonOptions
from dtprobe.checks import apple
from dtprobe.checks.memory import assignment
from dtprobe.checks.memory.names import COPY_PEER, MEMORY
from dtprobe.checks.monitor import Monitored
from dtprobe.checks.verify import selection
from dtprobe.checks.verify.options import Options, buffer_bytes, parse_memory
from dtprobe.checks.verify.review import review, with_health_afterwards
from dtprobe.checks.verify.selection import Selection
from dtprobe.checks.verify.suite import VerifySuite
from dtprobe.core.devices import Device, Machine
from dtprobe.core.problems import InputError, error, warning
from dtprobe.documents.verify import LIBRARY_NOT_CHECKED, Report
from dtprobe.runner import Facts, JointCheck, Suite
from dtprobe.runner.repeat import repeat_command
from dtprobe.runner.session import CPU_ONLY

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Report", "run_checks"]

VIA = ("native", "torch", "jax", "mlx", "ml_dtypes")
# What `--check memory` tests if `--memory` is not given.
_DEFAULT_MEMORY = "64M"
# The default time-out allows for a memory test as slow as this.
_SECONDS_PER_GIB = 10


def run_checks(
    *,
    formats: Words = None,
    checks: Words = None,
    exhaustive: bool = False,
    memory: int | str | None = None,
    via: str = "native",
    python: Path | None = None,
    duration: Duration | None = None,
    min_rate: float | str | None = None,
    seed: int | None = None,
    expect_gpus: int | None = None,
    **common: Unpack[CommonOptions],
) -> Report:
    """Prove on each device that conversions, arithmetic, copies and memory are right."""
    via = arguments.choice(via, VIA, "--via")
    run = CheckRun(Report, expect_gpus=expect_gpus, min_rate=min_rate, review=review, **common)
    if run.reads_saved:
        return run.judge_saved(
            {
                "--format": formats,
                "--check": checks,
                "--exhaustive": exhaustive,
                "--memory": memory,
                "--via": via != "native",
                "--python": python,
                "--duration": duration,
                "--seed": seed,
            }
        )
    run.require_baseline_via(via)
    is_native = via == "native"
    interpreter = arguments.interpreter(python) if is_native else run.choose_python(python, via)
    formats, checks = arguments.words(formats, "--format"), arguments.words(checks, "--check")
    asked = selection.choose(formats, checks, via, with_memory=memory is not None)
    memory_bytes = parse_memory(_DEFAULT_MEMORY if memory is None else memory)
    seconds = _burn_in_seconds(duration, asked)
    if min_rate is not None and not seconds:
        cause = "--min-rate needs a burn-in, since the other checks are too short to time"
        raise InputError(cause, "Add --duration 20s, or use `dtprobe matmul --min-rate`.")
    options = asked.options._replace(
        duration=seconds,
        seed=_seed(seed, is_burn_in=bool(seconds)),
        exhaustive=exhaustive,
        python=interpreter,
        strict=run.strict,
        buffer_bytes=buffer_bytes(),
    )
    if seconds:
        run.repeat = repeat_command(
            "verify",
            {
                "-f": formats,
                "--check": checks,
                "--exhaustive": exhaustive,
                "--memory": memory,
                "--duration": f"{seconds:g}",
                "--python": interpreter,
            },
        )
    return _run_on_devices(run, asked._replace(options=options), memory_bytes)


def _burn_in_seconds(duration: Duration | None, asked: Selection) -> float | None:
    seconds = arguments.duration(duration, "--duration")
    if seconds and not asked.can_burn_in:
        hint = "Leave out --via, or add one with --check: fma-f32, for example."
        raise InputError("--duration repeats the arithmetic checks, and none is chosen", hint)
    return seconds


def _seed(given: int | None, *, is_burn_in: bool) -> int:
    """By default a brief run is the same each time, but each burn-in tries new operands."""
    if (seed := arguments.whole_number(given, "--seed")) is not None:
        return seed
    return int.from_bytes(os.urandom(4), "little") if is_burn_in else 0


def _run_on_devices(run: CheckRun[Report], asked: Selection, memory_bytes: int | None) -> Report:
    chosen = _probe(run, asked.options)
    options = _with_memory_checks(asked, chosen.devices, memory_bytes)
    if options.via == "native" and apple.gpu_ids(chosen.devices):
        python = run.choose_python(options.python, *apple.LIBRARIES, enough=any)
        options = options._replace(python=python)
    peers = assignment.peer_groups(chosen.devices) if COPY_PEER in asked.memory_checks else []
    if asked.is_only_for_gpus:
        with_checks = {id_ for id_, own in options.memory_checks.items() if own}.union(*peers)
        chosen = replace(chosen, devices=tuple(d for d in chosen.devices if d.id in with_checks))
        # The baseline's other devices are then not missed.
        run.saved.devices_chosen = True
    # A burn-in's time comes on top of the time-out.
    run.timeout = (run.timeout or _default_timeout(options, chosen)) + (options.duration or 0)

    def conclude(report: Report, _facts: Facts) -> Report:
        report = with_health_afterwards(report, run.probe()[0], options.python)
        return _as_burn_in(report, options.duration) if options.duration else report

    return run.on_devices(
        _suite(options, chosen.devices),
        timeout=run.timeout,
        chosen=chosen,
        required=asked.required,
        joint=[JointCheck(COPY_PEER, ids, VerifySuite(options).copy_between) for ids in peers],
        conclude=conclude,
    )


def _probe(run: CheckRun[Report], options: Options) -> Machine:
    """Return the chosen devices, with a warning if nothing of `--python`'s will be checked."""
    default_device = "cpu" if options.via in CPU_ONLY else None
    _, chosen = run.probe(python=options.python, default_device=default_device)
    if not options.python or options.via != "native" or apple.gpu_ids(chosen.devices):
        return chosen
    message = "without --via, --python only says where to find ROCm: no library was checked"
    hint = "Add --via torch to check its casts, or run `dtprobe doctor` with this --python."
    return replace(chosen, problems=(*chosen.problems, warning(LIBRARY_NOT_CHECKED, message, hint)))


def _with_memory_checks(
    asked: Selection, devices: Sequence[Device], memory_bytes: int | None
) -> Options:
    """Return the options with each device's memory checks, and the memory that it may take."""
    by_device = assignment.checks_by_device(
        devices, chosen=asked.memory_checks, named=asked.required
    )
    options = asked.options._replace(memory_checks=by_device)
    if MEMORY not in asked.memory_checks:
        return options
    tested = [each for each in devices if not apple.is_gpu_id(each.id)]
    return options._replace(memory=assignment.memory_options(tested, memory_bytes))


def _suite(options: Options, devices: Sequence[Device]) -> Suite:
    def suite_for(via: str) -> VerifySuite:
        # A library that stands in for dtprobe's kernels checks only conversions.
        memory_checks = options.memory_checks if via == options.via else {}
        return VerifySuite(options._replace(via=via, memory_checks=memory_checks))

    suite = apple.with_apple_gpu(suite_for, devices, via=options.via, python=options.python)
    return Monitored(suite) if options.duration or options.memory else suite


def _default_timeout(options: Options, chosen: Machine) -> float:
    seconds = 3600 if options.exhaustive else 300
    if options.memory:
        largest = max([options.memory.host_share, *(d.memory_bytes or 0 for d in chosen.devices)])
        seconds += _SECONDS_PER_GIB * (min(options.memory.nbytes or largest, largest) >> 30)
    return seconds


def _as_burn_in(report: Report, seconds: float) -> Report:
    """Record the duration. A burn-in in which nothing was repeated has not tested anything."""
    report = replace(report, duration=seconds)
    if report.exit_code or any(each.operations or each.passes for each in report.results):
        return report
    hint = "Choose a format that the device multiplies, or leave out -f."
    idle = error("nothing-ran", "no arithmetic ran, so --duration put no load on any device", hint)
    return replace(report, problems=(*report.problems, idle))
