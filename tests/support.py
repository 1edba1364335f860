"""Running the command as users do, and finding the tools that some tests need."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def dtprobe(*arguments, env=None, stdin=None, prelude=None, timeout=300):
    """Run dtprobe in a new process. `prelude` is Python that runs there first, to plant a fault."""
    start = ["-m", "dtprobe"]
    if prelude:
        start = ["-c", f"{prelude}\nfrom dtprobe.__main__ import run\nrun()"]
    done = subprocess.run(
        [sys.executable, *start, *map(str, arguments)],
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        input=stdin.encode() if isinstance(stdin, str) else stdin or b"",
        capture_output=True,
        timeout=timeout,
    )
    return Run(done.returncode, done.stdout.decode(), done.stderr.decode())


def need(found, what):
    """Return a tool that was looked for, or skip. CI installs them all, so there it fails."""
    if found:
        return found
    if os.environ.get("DTPROBE_TEST_TOOLS_REQUIRED"):
        pytest.fail(f"{what} is missing")
    return pytest.skip(f"needs {what}")
