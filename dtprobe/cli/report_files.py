"""The files that `--junit`, `--markdown` and `--prometheus` name.

Two rules hold. A green report of an earlier run never outlives the start of the next run. And no
other file is ever lost: only dtprobe's own report is replaced, and only text is appended to.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click

from dtprobe.core.problems import InputError, error
from dtprobe.core.text import quoted_path
from dtprobe.documents.findings import AnyFindings
from dtprobe.documents.saved_files import is_read_from_folder, walk
from dtprobe.render.kind_text import KindText
from dtprobe.system.output_file import OutputFile, identity

FORMATS = ("junit", "markdown", "prometheus")

_BYTES_TO_RECOGNISE = 1 << 16
_FORMAT_NAMES = {"junit": "JUnit report", "prometheus": "metrics file"}
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1a]")
# Markdown is appended only to a file whose name says that it is for people to read.
_DOCUMENT_SUFFIXES = (".md", ".markdown", ".txt", ".log")
# Text that a program parses, whatever its name, and that appended Markdown would break.
_DATA_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[?\s*\{\s*"|<\?xml|#!|# HELP )')
# Saved documents, which `--from` reads also with a host's label in front of each line.
_SAVED_DOCUMENT = re.compile(rb'"schema_version": *\d')


class RunInputs(NamedTuple):
    """The files and folders that a run reads, which no report may be written to."""

    # Each entry is an option's name, and a path or an open file's descriptor.
    files: Sequence[tuple[str, str | int]] = ()
    folders: Sequence[tuple[str, str]] = ()

    def folder_that_reads(self, path: str, *, is_report: bool) -> str | None:
        """Return the option whose folder makes this path an input, if there is one.

        `is_report` says that the file is absent, empty or dtprobe's own report. Such a file may
        lie in an input folder, unless its name would make `--from` read it.
        """
        real_path = Path(path).resolve()
        for option, folder in self.folders:
            inside = real_path.is_relative_to(Path(folder).resolve())
            if inside and (is_read_from_folder(real_path.name) or not is_report):
                return option
            # A link in the folder may lead to the file, wherever that is.
            if os.path.exists(path):
                wanted = identity(path)
                for name in walk(folder):
                    is_input = is_read_from_folder(os.path.basename(name)) or not is_report
                    if is_input and identity(name) == wanted:
                        return option
        return None


def _run_inputs(context: click.Context) -> RunInputs:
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


class ReportFiles:
    def __init__(self, context: click.Context) -> None:
        """Withdraw the reports of earlier runs, and refuse any path that cannot take this one's."""
        paths = {name: path for name in FORMATS if (path := context.params.get(name)) is not None}
        inputs = _run_inputs(context)
        self._command = str(context.command.name)
        self._files = {name: OutputFile(path) for name, path in paths.items()}
        refusals = []
        for name, file in self._files.items():
            try:
                _require_own_file(name, paths, inputs)
                self._require_replaceable(name, file)
                file.check_writable()
                _withdraw(name, file, self._command)
            except InputError as refusal:
                refusals.append(refusal)
            except OSError as cause:
                refusals.append(
                    InputError(f"cannot write {quoted_path(file.path)}: {cause.strerror}")
                )
        if refusals:
            raise refusals[0]

    def write(self, findings: AnyFindings, text: KindText) -> AnyFindings:
        """Write each report. Return the findings, with an error for each that was not written."""
        if not self._files:
            return findings
        # Most runs write no report, and so do not wait for these imports.
        from dtprobe.render import junit, markdown, prometheus

        for name, file in self._files.items():
            try:
                # Another program may have made the file while the checks ran.
                self._require_replaceable(name, file)
                if name == "markdown":
                    file.append(markdown.markdown(findings, text).encode())
                elif name == "junit":
                    file.replace(junit.junit(findings, text).encode())
                else:
                    file.replace(prometheus.metrics(findings, Path(file.path).stem).encode())
                continue
            except InputError as refusal:
                message = str(refusal)
            except OSError as cause:
                message = f"could not write {quoted_path(file.path)}: {cause.strerror}"
            problem = error("report-not-written", message)
            findings = replace(findings, problems=(*findings.problems, problem))
        return findings

    def _require_replaceable(self, name: str, file: OutputFile) -> None:
        start = file.read_start(_BYTES_TO_RECOGNISE)
        if not start.strip():
            return
        hint = "It was left as it is. Name another file for the report."
        if name == "markdown":
            if not _takes_markdown(file.path, start):
                path = quoted_path(file.path)
                cause = f"--markdown would append to {path}, which is not a text document"
                hint = "It was left as it is. Name a new file, or one that ends in .md."
                raise InputError(cause, hint)
            return
        author = _written_by(name, start)
        if author is None:
            what = f"not dtprobe's {_FORMAT_NAMES[name]}"
        elif not _may_replace(name, author, self._command):
            what = f"the {_FORMAT_NAMES[name]} of `dtprobe {author}`"
        else:
            return
        raise InputError(f"--{name} would replace {quoted_path(file.path)}, which is {what}", hint)


def withdraw_reports(arguments: Sequence[str], command: click.Command | None) -> None:
    """Leave no earlier green report behind after a command that ended before it wrote its own.

    `command` is None if no word names a command, and then a file must say whose it is.
    """
    if command and not any(parameter.name in FORMATS for parameter in command.params):
        return
    read = [(name, path) for name in ("--baseline", "--from") for path in _values(name, arguments)]
    inputs = RunInputs(
        files=[(name, 0 if path == "-" else path) for name, path in read],
        folders=[(name, path) for name, path in read if os.path.isdir(path)],
    )
    reports = [(name, path) for name in FORMATS for path in _values(f"--{name}", arguments)]
    for name, path in reports:
        with contextlib.suppress(InputError, OSError):
            _require_own_file(name, {**dict(reports), name: path}, inputs)
            file = OutputFile(path)
            author = _written_by(name, file.read_start(_BYTES_TO_RECOGNISE))
            if author and (command is None or _may_replace(name, author, str(command.name))):
                _withdraw(name, file, author)


def _values(option: str, arguments: Sequence[str]) -> Iterator[str]:
    """Yield every value of an option, also where click took the option for another's value.

    That happens in `--baseline $UNSET --junit report.xml`.
    """
    for word, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if word == option:
            yield following
        elif word.startswith(f"{option}="):
            yield word.removeprefix(f"{option}=")


def _may_replace(name: str, author: str, command: str) -> bool:
    """Each command's metrics have their own names, so replacing another's would silence alerts."""
    return name == "junit" or author == command


def _withdraw(name: str, file: OutputFile, command: str) -> None:
    from dtprobe.render import prometheus

    if name == "junit":
        file.remove()
    elif name == "prometheus" and not file.is_stream:
        file.replace(prometheus.unfinished(command, Path(file.path).stem).encode())


def _written_by(name: str, start: bytes) -> str | None:
    from dtprobe.render import junit, prometheus

    if name == "markdown":
        return None  # it is never replaced, so it does not matter
    return junit.written_by(start) if name == "junit" else prometheus.written_by(start)


def _takes_markdown(path: str, start: bytes) -> bool:
    job_summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if _is_own_markdown(start) or (job_summary and identity(job_summary) == identity(path)):
        return True
    is_data = _DATA_START.match(start) or _SAVED_DOCUMENT.search(start)
    is_document = Path(path).resolve().suffix.lower() in _DOCUMENT_SUFFIXES
    return is_document and not is_data and not _CONTROL_CHARACTER.search(start)


def _is_own_markdown(start: bytes) -> bool:
    from dtprobe.render import markdown

    return start.lstrip().startswith(markdown.HEADING.encode())


def _require_own_file(name: str, paths: Mapping[str, str], inputs: RunInputs) -> None:
    """Refuse a path that leads to the same file as another option, or to an input of the run."""
    path, hint = paths[name], "Name a file for the report alone."
    if not path or path.startswith("-"):
        # Most likely the file's name was left out, or is an unset shell variable.
        cause = f"--{name} needs the name of a file, not {quoted_path(path)}"
        raise InputError(cause, f"For a file of that name, write ./{path}" if path[1:] else None)
    # Any number of reports can share a terminal, or /dev/null.
    if Path(path).is_char_device():
        return
    others = [(f"--{other}", paths[other]) for other in paths if other != name]
    for option, other in (*others, *inputs.files):
        if identity(other) == identity(path):
            raise InputError(f"--{name} and {option} name the same file", hint)
    start = OutputFile(path).read_start(_BYTES_TO_RECOGNISE)
    is_report = not start or bool(_written_by(name, start)) or _is_own_markdown(start)
    if reader := inputs.folder_that_reads(path, is_report=is_report):
        raise InputError(
            f"--{name} names {quoted_path(path)}, which is in the folder of {reader}", hint
        )
