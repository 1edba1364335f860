"""Saving documents, and running a command on them in this process."""

import contextlib
import io
import json

from dtprobe.cli.main import main
from tests.support import Run


def save(path, *documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in documents))
    return path


def cli(*arguments):
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        code = main([str(argument) for argument in arguments])
    return Run(code, out.getvalue(), err.getvalue())


def unwrapped(text):
    return " ".join(text.split())


def result(report, device, name):
    return next(
        each
        for each in report["results"]
        if (each["device"], each.get("check") or each["format"]) == (device, name)
    )
