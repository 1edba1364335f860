"""Without `--python`, the first interpreter that has the library is used, and none by accident."""

import os
import subprocess
import sys

import pytest

from dtprobe.system import interpreters
from tests.support import dtprobe, interpreter, write

ACTIVE, OWN = "the active virtual environment", "dtprobe's own environment"


def environment(folder, *modules):
    return str(interpreter(write(folder / "bin", {f"{name}.py": "" for name in modules})))


def trap(path):
    """A program that leaves a file behind if it is ever run."""
    write(path.parent, {path.name: f"#!/bin/sh\n: > {path}.ran\n"})
    path.chmod(0o755)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_order_is_active_then_own_then_path(tmp_path, monkeypatch):
    active = environment(tmp_path / "active", "one")
    conda = environment(tmp_path / "conda", "one", "two")
    on_path = environment(tmp_path / "other", "one", "two", "three")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    monkeypatch.setenv("PATH", os.path.dirname(on_path))
    assert interpreters.choose(["one"])[:2] == (active, ACTIVE)
    assert interpreters.choose(["one", "two"]).path == conda
    assert interpreters.choose(["two", "one"], any).path == active
    assert interpreters.choose(["three"]).searched == (active, conda, sys.executable, on_path)
    assert interpreters.choose(["three"]).path == on_path
    assert interpreters.choose(["absent"]).path == active
    assert interpreters.choose(["two", "absent"]).path == conda


@pytest.mark.parametrize("is_active", [False, True])
def test_no_process_is_started_for_dtprobes_own(monkeypatch, is_active):
    if is_active:
        monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.delattr(subprocess, "run")
    assert interpreters.choose(["numpy"]).searched == (sys.executable,)


def test_a_broken_active_environment_is_used_but_a_placeholder_on_path_is_not(
    tmp_path, monkeypatch
):
    broken = interpreter(tmp_path / "broken/bin", "import os; os._exit(9)")
    monkeypatch.setenv("PATH", str(broken.parent))
    assert interpreters.choose(["absent"])[:2] == (sys.executable, OWN)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "broken"))
    assert interpreters.choose(["numpy"]).path == str(broken)


@pytest.mark.parametrize("path", [".", "", ":/nowhere", ".venv/bin"])
def test_nothing_in_the_current_folder_is_run(tmp_path, monkeypatch, path):
    for name in ("python", "python3", "bin/python", ".venv/bin/python"):
        trap(tmp_path / name)
    monkeypatch.setenv("PATH", path)
    monkeypatch.setenv("VIRTUAL_ENV", ".venv")
    choice = interpreters.choose(["absent"])
    assert (choice.searched, choice.suggestion) == ((sys.executable,), ".venv/bin/python")
    assert not list(tmp_path.rglob("*.ran"))


def test_modules_in_the_current_folder_neither_count_nor_run(tmp_path, monkeypatch):
    planted = "open('module.ran', 'w')"
    names = ("importlib/__init__.py", "linecache.py", "types.py", "library/__init__.py")
    write(tmp_path, dict.fromkeys(names, planted))
    monkeypatch.syspath_prepend(tmp_path)
    for python in (sys.executable, environment(tmp_path / "active")):
        assert interpreters.installed(python, ["library", "numpy"]) == ["numpy"]
    assert not list(tmp_path.rglob("*.ran"))


def test_doctor_suggests_the_folders_environment_and_does_not_run_it(tmp_path):
    for name in (".venv/bin/python", "python", "ompi_info"):
        trap(tmp_path / name)
    shorten = (
        "import functools, dtprobe.api.doctor as doctor; sys.modules['torch'] = None\n"
        "doctor.run_checks = functools.partial(doctor.run_checks, checks='bf16-to-f32')"
    )
    run = dtprobe("doctor", "-d", "cpu", prelude=shorten, env={"PATH": "."})
    assert run.code == 0
    assert "Next: dtprobe doctor --python .venv/bin/python\n" in run.out
    assert not list(tmp_path.rglob("*.ran"))


@pytest.mark.parametrize(
    "words",
    [
        "ops -d cpu --check neg",
        "verify -d cpu --via torch",
        "matmul -d cpu --via torch",
        "trial model",
        "audit script.py",
    ],
)
def test_every_command_uses_the_active_environment_and_says_so(tmp_path, words):
    # Each of these libraries ends its process, so that nothing slow is imported.
    library = "import os; open('imported', 'w'); os._exit(5)"
    files = {f"active/bin/{name}.py": library for name in ("torch", "transformers")}
    files |= {"script.py": "import torch", "model/config.json": '{"model_type": "llama"}'}
    active = environment(write(tmp_path, files) / "active")
    command, *others = words.split()
    run = dtprobe(command, "--json", *others, env={"VIRTUAL_ENV": tmp_path / "active"})
    assert run.json["python"] == {"path": active, "origin": ACTIVE}
    assert (tmp_path / "imported").exists()
    shown = dtprobe(command, "--from", "-", stdin=run.out)
    assert f"Python: {active} ({ACTIVE})\n" in shown.out
