"""What every command that runs checks shares: its options, its progress bars and its output."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dtprobe.cli import options, output
from dtprobe.core.problems import Exit

if TYPE_CHECKING:
    from dtprobe.documents.findings import Findings
    from dtprobe.render.kind_text import KindText
    from dtprobe.runner import Progress

Callback = TypeVar("Callback", bound=Callable[..., Any])

python_option = click.option(
    "--python",
    type=click.Path(),
    callback=options.expand_path,
    help="The interpreter that has the library. Default: the first that has it, of the active "
    "environment's, dtprobe's own and the one on PATH.",
)
strict_option = click.option("--strict", is_flag=True, help="Exit 1 for documented deviations too.")
min_rate_option = click.option(
    "--min-rate",
    metavar="SHARE",
    help="Exit 1 if a rate is below this share of the baseline's, or of the median of "
    "identical devices: 0.8 or 80%.",
)


def timeout_option(default: str) -> Callable[[Callback], Callback]:
    text = f"How long each device may take, as 90 or 10m. Default: {default}."
    return click.option("--timeout", metavar="DURATION", help=text)


def repro_option(help: str) -> Callable[[Callback], Callback]:
    folder = click.Path(writable=True, file_okay=False)
    return click.option("--repro", type=folder, metavar="DIR", help=help)


def report_options(callback: Callback) -> Callback:
    """Add the options for baselines, saved reports and every form of output."""
    decorators: list[Callable[[Any], Any]] = [
        _file_option("--baseline", "Exit 1 if results changed since this saved --json report."),
        options.saved_option("Judge saved --json reports, and run nothing"),
        click.option(
            "--max-age",
            metavar="DURATION",
            help="With --from, exit 3 for an older report: 30m, 12h, 7d.",
        ),
        _file_option("--junit", "Write a JUnit XML report."),
        _file_option("--markdown", "Append a Markdown report."),
        _file_option("--prometheus", "Write metrics for node-exporter."),
        options.json_option,
        options.debug_option,
    ]
    for decorate in reversed(decorators):
        callback = decorate(callback)
    return callback


def _file_option(name: str, help: str) -> Callable[[Callback], Callback]:
    # The code that opens the file checks the path, and gives a better message than click would.
    file = click.Path(readable=False, allow_dash=True)
    return click.option(
        name, type=file, multiple=True, callback=_one_path, metavar="FILE", help=help
    )


def _one_path(context: click.Context, option: click.Parameter, paths: Sequence[str]) -> str | None:
    """click would keep only the last path, so a baseline or a report could be left out unseen."""
    if len(set(paths)) > 1:
        raise click.UsageError(f"{option.opts[0]} takes one file, and was given {len(paths)}.")
    path = paths[0] if paths else None
    return options.expand_path(context, option, path) if option.name == "baseline" else path


def run(
    function: Callable[..., Findings],
    text: KindText,
    values: dict[str, Any],
    *,
    seconds: float | None = None,
) -> Exit:
    """Call a kind's function with the options that are not about output, and show its findings.

    `seconds` is how long the run is meant to take, if that is known, for the progress bars.
    """
    from dtprobe.cli.report_files import FORMATS, ReportFiles
    from dtprobe.render.summary import separate_problems
    from dtprobe.runner import Interrupted

    context = click.get_current_context()
    files = ReportFiles(context)
    keywords = {name: value for name, value in values.items() if name not in (*FORMATS, "as_json")}
    try:
        with _progress_bars(seconds, as_json=values["as_json"]) as progress:
            findings = function(**keywords, progress=progress)
    except Interrupted as interrupted:
        findings = interrupted.findings
    findings = files.write(findings, text)
    context.ensure_object(options.Invocation).wrote_reports = True
    if values["as_json"]:
        output.print_json(findings)
        output.print_problems(findings.problems)
    else:
        from dtprobe.render.findings import show_document

        output.print_problems(separate_problems(findings))
        show_document(findings, text)
    return findings.exit_code


@contextlib.contextmanager
def _progress_bars(seconds: float | None, *, as_json: bool) -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None if as_json else _load_what_prints
        return
    from dtprobe.render.progress import Bars

    with contextlib.closing(Bars(seconds)) as bars:
        yield bars.update


def _load_what_prints(*_progress: object) -> None:
    """This process is idle while the checks run, so it imports now what it needs after them."""
    for name in ("dtprobe.render.findings", "rich.console", "rich.table"):
        import_module(name)
