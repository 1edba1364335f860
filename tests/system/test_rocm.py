"""ROCm's layouts, each as a small tree."""

import sys

import pytest

from dtprobe.system import rocm
from tests.stubs import MI210
from tests.support import interpreter, tool, write

PACKAGES = "env/lib/python3.12/site-packages"
WIDEN = ("verify", "--json", "-d", "gpu", "--check", "bf16-to-f32")


@pytest.fixture(autouse=True)
def _no_rocm_named(monkeypatch):
    for name in ("ROCM_HOME", "ROCM_PATH", "HIP_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("best", "others", "variables"),
    [
        ("opt/rocm/lib/libamdhip64.so.6", ["opt/rocm-7.0.0/lib/libamdhip64.so.7"], {}),
        ("opt/rocm/core/lib/libamdhip64.so.7", ["opt/rocm/core-7.9/lib/libamdhip64.so.7"], {}),
        ("opt/rocm/core-7.11/lib/libamdhip64.so.7", ["opt/rocm/core-7.9/lib/libamdhip64.so"], {}),
        ("opt/rocm-6.4.1/lib64/libamdhip64.so.6", ["opt/rocm-5.7.0/lib/libamdhip64.so.5"], {}),
        ("opt/rocm/lib/libamdhip64.so.12", ["opt/rocm/lib/libamdhip64.so.bak"], {}),
        ("mine/lib/libamdhip64.so", ["opt/rocm/lib/libamdhip64.so"], {"ROCM_PATH": "mine"}),
        ("opt/rocm/lib/libamdhip64.so", ["mine/lib/other.so"], {"ROCM_PATH": "mine"}),
        (f"{PACKAGES}/torch/lib/libamdhip64.so", [], {"VIRTUAL_ENV": "env"}),
        (f"{PACKAGES}/_rocm_sdk_core/lib/libamdhip64.so.7", [], {"CONDA_PREFIX": "env"}),
        ("env/lib/libamdhip64.so.6", [], {"CONDA_PREFIX": "env"}),
    ],
)
def test_the_best_copy_is_found(tmp_path, monkeypatch, best, others, variables):
    write(tmp_path, dict.fromkeys([best, *others], ""))
    for name, value in variables.items():
        monkeypatch.setenv(name, str(tmp_path / value))
    assert rocm.find(rocm.HIP, rocm.folders(str(tmp_path))) == str(tmp_path / best)


def test_dtprobes_own_environment_is_searched(tmp_path, monkeypatch):
    write(tmp_path, {"torch/lib/libamdhip64.so": ""})
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    assert rocm.find(rocm.HIP, rocm.folders()) == str(tmp_path / "torch/lib/libamdhip64.so")


def install(stubs, folder):
    hip = stubs.kfd(MI210).hip(MI210).copy("hip", folder / "libamdhip64.so.7")
    # The real comgr, and what it needs beside it.
    for library in tool("conda/lib/libamd_comgr.so").parent.glob("*.so.*"):
        (folder / library.name).symlink_to(library)
    return str(hip)


def test_work_runs_with_a_versioned_core_folder(stubs):
    install(stubs, stubs.root / "opt/rocm/core-7.11/lib")
    assert stubs.dtprobe(*WIDEN).code == 0


@pytest.mark.parametrize("package", ["torch", "_rocm_sdk_core"])
def test_python_says_where_another_environments_rocm_is(stubs, tmp_path, package):
    """The interpreter is a wrapper, and a system copy that cannot load is passed over."""
    hip = install(stubs, tmp_path / "site" / package / "lib")
    write(stubs.root, {"opt/rocm/lib/libamdhip64.so": ""})
    run = stubs.dtprobe(*WIDEN, "--python", interpreter(tmp_path / "site"))
    assert run.code == 0
    assert run.json["snapshot"]["devices"][1]["details"]["runtime_library"] == hip


def test_without_kfd_the_interpreters_place_is_enough(stubs, tmp_path):
    stubs.hip(MI210).copy("hip", tmp_path / PACKAGES / "torch/lib/libamdhip64.so")
    python = write(tmp_path, {"env/bin/python": ""}) / "env/bin/python"
    python.chmod(0o755)
    run = stubs.dtprobe(*WIDEN, "--python", python)
    assert [result["device"] for result in run.json["results"]] == ["hip:0"]
    assert "libamd_comgr.so, was not found" in run.err


def test_a_missing_runtime_is_one_error_with_the_fix(stubs, tmp_path):
    python = interpreter(tmp_path / "broken", "import os; os._exit(7)")
    run = stubs.kfd(MI210).dtprobe("verify", "-d", "gpu", "--python", python)
    said = " ".join((run.out + run.err).split())
    assert run.code == 3
    assert said.count("libamdhip64.so, was not found") == 1
    assert all(words in said for words in ("ROCM_PATH", "--python", "ended with status 7"))


@pytest.mark.parametrize("folder", ["opt/rocm/lib", "usr/lib"])
def test_amdsmi_is_used_where_only_its_versioned_library_exists(stubs, folder):
    library = stubs.kfd(MI210).smi(MI210).copy("amd_smi", stubs.root / folder / "libamd_smi.so.26")
    run = stubs.dtprobe("list", "--json", LD_LIBRARY_PATH=library.parent if "usr" in folder else "")
    assert run.devices["hip:0"]["name"] == MI210.name
    assert run.err == ""


def test_an_interpreters_packages_are_found_whatever_encoding_it_prints_in(tmp_path, monkeypatch):
    """On Windows, Python writes to a pipe in the system's code page."""
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "José"))
    assert str(tmp_path / "José") in rocm.packages_of(sys.executable, 600)
