"""Find the report files, and the inputs that they must not touch, on a command line."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from dtprobe.cli.report_files import FORMATS, RunInputs, withdraw_after_early_end


def report_paths(values: Mapping[str, Any]) -> dict[str, str]:
    """Return the path of each format of report that is asked for."""
    return {name: values[name] for name in FORMATS if values.get(name) is not None}


def run_inputs(context: click.Context) -> RunInputs:
    """Take every other word that names a file for an input, whichever option it belongs to."""
    files: list[tuple[str, str | int]] = [("--json", 1)] if context.params.get("as_json") else []
    folders = []
    for parameter in context.command.params:
        if parameter.name in FORMATS:
            continue
        is_option = isinstance(parameter, click.Option)
        option = parameter.opts[-1] if is_option else parameter.human_readable_name
        reads_path = isinstance(parameter.type, click.Path) and not parameter.type.writable
        given = context.params.get(parameter.name or "")
        for word in given if isinstance(given, tuple | list) else [given]:
            if not isinstance(word, str):
                continue
            if reads_path and word == "-":
                files.append((option, 0))
            elif reads_path and os.path.isdir(word):
                folders.append((option, word))
            elif reads_path or os.path.isfile(word):
                files.append((option, word))
    return RunInputs(files, folders)


def withdraw_reports(arguments: Sequence[str], command: click.Command | None) -> None:
    """Leave no earlier green report behind after a command that ended before it wrote its own.

    `command` is None if no word names a command.
    """
    if command and not any(parameter.name in FORMATS for parameter in command.params):
        return
    read = [(name, path) for name in ("--baseline", "--from") for path in _values(name, arguments)]
    inputs = RunInputs(
        files=[(name, 0 if path == "-" else path) for name, path in read],
        folders=[(name, path) for name, path in read if os.path.isdir(path)],
    )
    reports = [(name, path) for name in FORMATS for path in _values(f"--{name}", arguments)]
    withdraw_after_early_end(reports, command.name if command else None, inputs)


def _values(option: str, arguments: Sequence[str]) -> Iterator[str]:
    """Yield every value of an option, also where click took the option for another's value.

    That happens in `--baseline $UNSET --junit report.xml`.
    """
    for word, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if word == option:
            yield following
        elif word.startswith(f"{option}="):
            yield word.removeprefix(f"{option}=")
