"""What `verify` and `matmul` share: they run work on this machine's devices."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Callable, Iterator

import click

from dtprobe.core import selection
from dtprobe.core.devices import Machine
from dtprobe.core.problems import InputError
from dtprobe.execution.frameworks import CPU_ONLY


def _interpreter(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    import shutil

    # Not resolved through links: a virtual environment's interpreter is one.
    if found := shutil.which(name):
        return os.path.abspath(found)
    raise InputError(
        f"--python {name!r} is not a program", "Name the interpreter itself: .venv/bin/python."
    )


def _seconds(
    _context: click.Context, _option: click.Parameter, value: float | None
) -> float | None:
    if value is not None and not (math.isfinite(value) and value > 0):
        raise InputError(f"--timeout must be a positive number of seconds, not {value:g}")
    return value


python_option = click.option(
    "--python",
    type=click.Path(),
    callback=_interpreter,
    help="The interpreter that has the library. Default: dtprobe's own.",
)


def timeout_option(default: str) -> Callable[[Callable[..., object]], Callable[..., object]]:
    return click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        callback=_seconds,
        help=f"How long each device may take. Default: {default}.",
    )


def devices(wanted: list[str], via: str) -> tuple[Machine, selection.Selection]:
    from dtprobe import probe

    if os.environ.get("DTPROBE_SYSROOT"):
        raise InputError(
            "DTPROBE_SYSROOT describes another machine, and this command runs on this one",
            "Unset DTPROBE_SYSROOT.",
        )
    if not wanted and via in CPU_ONLY:
        wanted = ["cpu"]
    snapshot = probe.snapshot(wanted)
    return snapshot, selection.select(snapshot, wanted, "usable")


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, str, int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from dtprobe.render.progress import Bars

    with contextlib.closing(Bars()) as bars:
        yield bars.update
