"""Imports point down, and the quick commands stay light."""

import ast
import json
import sys
from functools import cache
from graphlib import TopologicalSorter

import pytest

from tests.support import ROOT, dtprobe, run

# Top first. A part may import those after it.
LAYERS = """__main__ __init__ cli api render checks reports runner backends worker shared documents
    policy models probe reference catalog system core""".split()  # noqa: SIM905
BACK_ENDS = ("cpu", "cuda", "hip", "opencl")
ONLY_IN = {
    "click": {"cli", "render"},
    "rich": {"render"},
    "llvmlite": {"backends"},
    "numpy": {"checks", "backends", "worker", "shared", "reference"},
    "pynvml": {"probe"},
}
# Each part of the worker that may be imported from outside it, and from where.
WORKER_PARTS = {
    # These start a program of the worker, or read and write its messages.
    "main": ("runner/",),
    "audit": ("api/audit/", "checks/audit/", "checks/trial/"),
    # A request names a case by its place in the table of operations, so both ends read the table.
    "ops": ("checks/ops/", "cli/commands/ops/"),
    # The answers hold the judge's records.
    "judge": ("checks/ops/diagnosis/",),
}


@cache
def imports():
    """Each file of the package, with each dotted name that it imports, wherever in the file."""
    pairs = []
    for path in (ROOT / "dtprobe").rglob("*.py"):
        here = path.relative_to(ROOT / "dtprobe").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                pairs += [(here, each.name.split(".")) for each in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = ["dtprobe", *here[: -node.level]] if node.level else []
                base += node.module.split(".") if node.module else []
                pairs += [(here, [*base, each.name]) for each in node.names]
    return pairs


def file_of(name):
    """The file in which a dotted name of the package is looked up, in the form of `here`."""
    for file in ([*name[1:], "__init__"], name[1:], [*name[1:-1], "__init__"], name[1:-1]):
        if ROOT.joinpath("dtprobe", *file).with_suffix(".py").is_file():
            return tuple(file)
    raise AssertionError(f"no file defines {name}")


def test_imports_point_down():
    for here, name in imports():
        if name[0] == "dtprobe" and name[1] != "__version__":
            assert LAYERS.index(name[1]) >= LAYERS.index(here[0]), (here, name)


@pytest.mark.parametrize("part", LAYERS)
def test_no_files_import_each_other_in_a_circle(part):
    """Since imports point down, a circle can only lie within one part."""
    graph = TopologicalSorter()
    for here, name in imports():
        if here[0] == part and name[:2] == ["dtprobe", part]:
            graph.add(here, file_of(name))
    graph.prepare()  # This raises CycleError, which lists the files.


def test_the_worker_imports_only_shared_code():
    for here, name in imports():
        if here[0] in ("worker", "shared") and name[0] == "dtprobe":
            assert name[1] in ("worker", "shared"), (here, name)


def test_the_worker_is_not_a_library_for_the_other_parts():
    for here, name in imports():
        if name[:2] == ["dtprobe", "worker"] and here[0] != "worker":
            allowed = WORKER_PARTS.get(file_of(name)[1], ())
            assert "/".join([*here, ""]).startswith(allowed), (here, name)


def test_only_the_entry_points_lie_loose():
    assert {path.stem for path in (ROOT / "dtprobe").glob("*.py")} == {"__init__", "__main__"}


def test_libraries_stay_in_their_parts():
    for here, name in imports():
        assert here[0] in ONLY_IN.get(name[0], here), (here, name)
        if here[0] in ("core", "catalog") and here[-1] != "bounds":
            assert name[0] in {"dtprobe", *sys.stdlib_module_names}, (here, name)


def test_kernels_share_nothing_with_the_reference_and_runtimes_know_no_formats():
    for here, name in imports():
        assert not (here[0] == "backends" and "reference" in name), here
        assert not (here[-1].endswith("runtime") and {"formats", "operations"} & {*name}), here


def test_nothing_outside_a_back_end_imports_it():
    for here, name in imports():
        if name[:2] == ["dtprobe", "backends"] and name[2:3] and name[2] in BACK_ENDS:
            assert here[:2] == ("backends", name[2]), (here, name)


def test_checks_and_shared_kernel_code_never_name_a_back_end():
    """A branch on a back end needs its name, or its vendor's, as a string."""
    # "cpu" is also a kind of device, which a check may well ask about.
    names = {*BACK_ENDS, "nvidia", "amd", "spirv", "x86", "aarch64"} - {"cpu"}
    folders = ("backends", "checks/arithmetic", "checks/conversions", "checks/memory")
    for path in (path for each in folders for path in (ROOT / "dtprobe" / each).rglob("*.py")):
        if path.parent.name not in BACK_ENDS:
            nodes = ast.walk(ast.parse(path.read_text()))
            assert not names & {n.value for n in nodes if isinstance(n, ast.Constant)}, path


@pytest.mark.parametrize("name", BACK_ENDS)
def test_a_back_end_has_a_target_and_a_runtime_that_opens_a_device(name):
    folder = ROOT / "dtprobe/backends" / name
    assert "(Target):" in (folder / "target.py").read_text()
    assert "def open(device: Device)" in (folder / "runtime.py").read_text()


def loaded(*arguments, env=None):
    prelude = (
        "import os, json\nleave = os._exit\n"
        "os._exit = lambda c: (print(json.dumps([*sys.modules]), file=sys.stderr), leave(c))"
    )
    return set(json.loads(dtprobe(*arguments, prelude=prelude, env=env).err.splitlines()[-1]))


@pytest.mark.parametrize(
    "words", ["policy --json", "policy --value", "list --json", "--help", "verify -h"]
)
def test_quick_commands_import_nothing_heavy(words):
    assert not loaded(*words.split()) & {
        "numpy",
        "llvmlite",
        "rich",
        "pynvml",
        "cpuinfo",
        "dtprobe.catalog.cards",
    }


def test_a_policy_without_a_table_does_not_import_rich():
    assert "rich" not in loaded("policy", "--arch", "T4")


def test_a_check_that_prints_json_does_not_import_rich():
    assert "rich" not in loaded("verify", "-d", "cpu", "--check", "f16-to-f32", "--json")


def test_a_check_imports_no_writer_of_reports_unless_asked():
    assert "dtprobe.render.junit" not in loaded("verify", "-d", "cpu", "--check", "f16-to-f32")


def test_completion_imports_nothing_heavy_and_no_probe():
    env = {
        "_DTPROBE_COMPLETE": "bash_complete",
        "COMP_WORDS": "dtprobe verify -d ",
        "COMP_CWORD": 3,
    }
    assert not loaded(env=env) & {
        "numpy",
        "llvmlite",
        "rich",
        "dtprobe.probe",
        "dtprobe.system.drivers",
    }


def test_the_probe_calls_nothing_on_macos_that_only_linux_has():
    """The standard library is imported first, as it would not survive the pretence."""
    script = """
import ctypes, os, shutil, subprocess, sys
del os.RTLD_NOLOAD, os.sched_getaffinity, os.fork
sys.platform = "darwin"
from dtprobe import probe
print([device.id for device in probe.machine(detailed=True).devices])
"""
    done = run([sys.executable, "-c", script])
    assert done.out.startswith("['cpu'")
    assert done.err == ""
