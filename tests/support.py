"""Running the command as users do, and finding the tools that some tests need."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from tests.documents.schema import schema

ROOT = Path(__file__).parent.parent
TOOLS = Path(os.environ.get("DTPROBE_TEST_TOOLS", ROOT / ".tools"))
SCHEMA = ROOT / "dtprobe/schemas/documents.schema.json"


@cache
def validator():
    """The schema, tightened so that a key which it does not describe is an error."""

    closed = schema()
    for definition in closed["$defs"].values():
        definition["additionalProperties"] = False
    return Draft202012Validator(closed)


@dataclass
class Run:
    code: int
    out: str
    err: str

    @cached_property
    def json(self):
        """Every document that any test reads is held to the schema."""
        assert self.out, self.err
        document = json.loads(self.out)
        validator().validate(document)
        return document

    @property
    def timeless(self):
        """The document without the times at which it and its parts were made."""
        return json.loads(re.sub(r'"created": "[^"]*"', '"created": null', json.dumps(self.json)))

    @property
    def devices(self):
        return {device["id"]: device for device in self.json["devices"]}

    @property
    def results(self):
        return {each.get("check") or each["format"]: each for each in self.json["results"]}

    @property
    def problems(self):
        return [(problem["severity"], problem["code"]) for problem in self.json["problems"]]

    def refused(self, *words):
        """Whether it ended as bad input does: exit 2, nothing on stdout, the cause on stderr."""
        plain = self.err.startswith("error: ") and "Traceback" not in self.err
        return self.code == 2 and not self.out and plain and all(w in self.err for w in words)


def command(*arguments, prelude=None):
    """`prelude` is Python that runs first in dtprobe's process, to plant a fault."""
    start = ["-m", "dtprobe"]
    if prelude:
        lines = [f"import sys; sys.path.append({str(ROOT)!r})", prelude]
        start = ["-c", "\n".join([*lines, "from dtprobe.__main__ import run", "run()"])]
    return [sys.executable, *start, *map(str, arguments)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run(words, env=None, stdin=b"", **options):
    done = subprocess.run(
        list(map(str, words)),
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        timeout=600,
        **options,
    )
    return Run(done.returncode, done.stdout.decode(), done.stderr.decode())


def dtprobe(*arguments, prelude=None, **options):
    return run(command(*arguments, prelude=prelude), **options)


def time_limits(first):
    """For a test that must get some work done in a given time: a slow machine tries the next."""
    return first, 4 * first, 16 * first


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def interpreter(folder, start_up="", flags=""):
    """A Python that runs `start_up` first."""
    need(os.name == "posix", "a POSIX shell")
    script = f'#!/bin/sh\nPYTHONPATH={folder} exec {sys.executable} {flags} "$@"\n'
    write(folder, {"sitecustomize.py": start_up, "python": script})
    (folder / "python").chmod(0o755)
    return folder / "python"


def need(found, what):
    """Return a tool that was looked for, or skip. CI installs them all, so there it fails."""
    if found:
        return found
    if os.environ.get("DTPROBE_TEST_TOOLS_REQUIRED"):
        pytest.fail(f"{what} is missing")
    return pytest.skip(f"needs {what}")


def program(name):
    return need(sys.platform == "linux" and shutil.which(name), f"{name} on Linux")


def tool(relative):
    """A file that `.ci/run` installs."""
    path = TOOLS / relative
    return need(sys.platform == "linux" and path.exists() and path, f"{relative} from .ci/run")


def package(name):
    """Where a Python package is, without importing it."""
    return Path(need(find_spec(name), name).submodule_search_locations[0])
