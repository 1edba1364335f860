from __future__ import annotations

import os
from typing import TYPE_CHECKING

import click

from dtprobe.cli import options, output, running
from dtprobe.core import operations as conversions
from dtprobe.core.problems import Exit, InputError, error
from dtprobe.core.verdicts import beyond_results

if TYPE_CHECKING:
    from dtprobe.checks.conversions.results import Report

# One item of the widest kernel: 32 lanes of 8 bytes.
_SMALLEST_BUFFER = 256


@click.command(
    "verify",
    epilog=options.examples(
        "verify",
        "verify -d gpu -f all --junit report.xml",
        "verify --via torch --python .venv/bin/python",
    ),
)
@options.device_option
@click.option(
    "-f",
    "--format",
    "format_names",
    multiple=True,
    metavar="FORMAT",
    callback=options.comma_separated,
    shell_complete=options.completing(lambda: (*conversions.BY_FORMAT, "all")),
    help="Check this format, or 'all'. Repeatable. Default: bf16, and each format that the "
    "device has an instruction for.",
)
@click.option(
    "--check",
    "check_names",
    multiple=True,
    metavar="NAME",
    callback=options.comma_separated,
    shell_complete=options.completing(lambda: conversions.CHECKS),
    help="Run this check, such as f32-to-bf16. Repeatable.",
)
@click.option("--exhaustive", is_flag=True, help="Sweep all 2^32 inputs of every 32-bit source.")
@click.option("--strict", is_flag=True, help="Exit 1 for documented deviations too.")
@click.option(
    "--via",
    type=click.Choice(["native", "torch", "jax", "ml_dtypes"], case_sensitive=False),
    default="native",
    help="Check a library's casts, not the device's own instructions.",
)
@running.python_option
@running.timeout_option("300, or 3600 with --exhaustive")
@click.option("--junit", type=click.Path(), metavar="FILE", help="Write a JUnit XML report.")
@click.option("--markdown", type=click.Path(), metavar="FILE", help="Append a Markdown report.")
@options.json_option
@options.debug_option
def command(
    wanted: list[str],
    format_names: list[str],
    check_names: list[str],
    exhaustive: bool,
    strict: bool,
    via: str,
    python: str | None,
    timeout: float | None,
    junit: str | None,
    markdown: str | None,
    as_json: bool,
) -> Exit:
    """Prove on each device that conversions are right, bit for bit."""
    from dtprobe.checks.conversions import results, run

    if python and via == "native":
        raise InputError("--python has no effect without --via", "Add --via torch, for example.")
    checks = conversions.choose(format_names, check_names)
    _refuse_unwritable(junit, markdown, as_json=as_json)
    snapshot, chosen = running.devices(wanted, via)
    request = results.Request(checks, exhaustive, via, python, strict)
    request = request._replace(buffer_bytes=min(request.buffer_bytes, _allocation_limit()))
    with running.progress() as progress:
        deadline = timeout or (3600 if exhaustive else 300)
        report = run.verify(snapshot, chosen, request, deadline, progress)
    _save(report, junit, markdown)
    if as_json:
        output.print_json(results.to_document(report))
        output.print_problems(report.problems)
    else:
        from dtprobe.render.report import show_report

        output.print_problems(beyond_results(report.problems))
        show_report(report)
    return report.exit


def _allocation_limit() -> int:
    from dtprobe.probe.environment import max_allocation

    limit = max_allocation() or 2**63
    if limit < _SMALLEST_BUFFER:
        raise InputError(
            f"DTPROBE_MAX_ALLOC_SIZE is {limit}, and verify needs {_SMALLEST_BUFFER} bytes",
            "Raise it, or unset it.",
        )
    return limit


def _refuse_unwritable(*paths: str | None, as_json: bool) -> None:
    """Try each path now, and leave it as it was."""
    given = [path for path in paths if path is not None]
    if len({os.path.realpath(path) for path in given}) < len(given):
        raise InputError("--junit and --markdown name the same file")
    for path in given:
        if path == "-" or (as_json and path == "/dev/stdout"):
            raise InputError(f"a report cannot go to {path!r}", "Name a file.")
        existed = os.path.lexists(path)
        try:
            open(path, "a").close()
            if not existed:
                os.remove(path)
        except OSError as cause:
            raise InputError(f"cannot write {path!r}: {cause.strerror}") from None


def _save(report: Report, junit: str | None, markdown: str | None) -> None:
    if not (junit or markdown):
        return
    from dtprobe.render import ci

    for path, mode, render in ((junit, "w", ci.junit), (markdown, "a", ci.markdown)):
        if path:
            try:
                with open(path, mode, encoding="utf-8") as file:
                    file.write(render(report))
            except OSError as cause:
                message = f"could not write {path!r}: {cause.strerror}"
                report.problems.append(error("report-not-written", message))
