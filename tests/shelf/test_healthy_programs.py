"""Healthy programs on real libraries, in which `audit` must find nothing and change nothing."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import dtprobe, tool

FOLDER = Path(__file__).parent / "programs"
# The other files there are modules that these import.
PROGRAMS = sorted(path for path in FOLDER.glob("*.py") if "__main__" in path.read_text())
ENVIRONMENT = {
    # Otherwise bitsandbytes downloads a kernel when it is imported.
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    # So that stdout and stderr interleave in the same order in both runs.
    "PYTHONUNBUFFERED": "1",
}
FINDING = "{file}:{line}: {cause} in {operation}, module {module}: {reason}"


def output_without_audit(python, program):
    """Return stdout and stderr together, which is how `audit --json` passes them on."""
    done = subprocess.run(
        [python, program],
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout
    assert "random state" in done.stdout
    return done.stdout


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_audit_finds_nothing_and_changes_nothing(program):
    python = tool("shelf/bin/python")
    expected = output_without_audit(python, program)

    audited = dtprobe("audit", "--json", "--python", python, program, env=ENVIRONMENT)

    assert audited.err == expected
    findings = [each for each in audited.json["results"] if each["status"] != "pass"]
    assert not findings, "\n".join(map(FINDING.format_map, findings))
    errors = [each["message"] for each in audited.json["problems"] if each["severity"] == "error"]
    assert not errors, "\n".join(errors)
    assert audited.json["calls_judged"] > 0
    assert audited.code == 0
