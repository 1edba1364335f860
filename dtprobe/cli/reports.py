"""The files that `--junit` and `--markdown` name."""

from __future__ import annotations

import importlib
import os
from dataclasses import replace

from dtprobe.core.problems import InputError, error
from dtprobe.documents.findings import AnyFindings


class ReportFiles:
    def __init__(self, junit: str | None, markdown: str | None, *, as_json: bool) -> None:
        """Tries each path now, and leaves it as it was."""
        self._junit, self._markdown = junit, markdown
        given = [path for path in (junit, markdown) if path is not None]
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

    def write(self, found: AnyFindings) -> AnyFindings:
        """Gives the findings, with a problem for each file that could not be written."""
        if not (self._junit or self._markdown):
            return found
        from dtprobe.render import ci

        layout = importlib.import_module(f"dtprobe.render.{found.kind}").LAYOUT
        for path, mode, render in (
            (self._junit, "w", ci.junit),
            (self._markdown, "a", ci.markdown),
        ):
            try:
                if path:
                    with open(path, mode, encoding="utf-8") as file:
                        file.write(render(found, layout))
            except OSError as cause:
                problem = error("report-not-written", f"could not write {path!r}: {cause.strerror}")
                found = replace(found, problems=(*found.problems, problem))
        return found
