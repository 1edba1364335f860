import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from dtprobe.catalog.variables import effect
from tests.stubs import Stubs
from tests.support import package, tool

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Otherwise the commands under test would take their libraries from the active environment.
for _name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
    os.environ.pop(_name, None)

# The tests that also apply on Windows and macOS. The others need Linux's tools, or plant faults
# that only a forked child inherits.
PORTABLE = """
    catalog/test_cards.py documents/test_saved_formats.py models/test_bad_files.py
    policy/test_rules.py probe/test_cpu.py probe/test_masks.py reference/test_rounding.py
    reports/test_report_files.py reports/test_no_false_green.py runner/test_runner.py
    system/test_exit_status.py system/test_shell.py
""".split()  # noqa: SIM905


def pytest_ignore_collect(collection_path):
    if sys.platform == "linux" or not collection_path.match("test_*.py"):
        return None
    # False would override pytest's own --ignore.
    return collection_path.relative_to(Path(__file__).parent).as_posix() not in PORTABLE or None


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch, request):
    """Tests on a real GPU keep the variables that say which GPUs are theirs."""
    keep = request.node.get_closest_marker("gpu")
    for name in list(os.environ):
        ours = name.startswith("DTPROBE_") and not name.startswith("DTPROBE_TEST_")
        if ours or name in ("FORCE_COLOR", "NO_COLOR") or (effect(name) and not keep):
            monkeypatch.delenv(name)
    monkeypatch.setenv("COLUMNS", "80")
    # So that `dtprobe` in a shell is the one under test.
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def test_data():
    """Real dumps and recordings that belong to other projects, and so are not in this one."""
    folder = os.environ.get("DTPROBE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("DTPROBE_TEST_DATA does not name the folder of real dumps")
    return Path(folder).resolve()


@pytest.fixture
def stubs(tmp_path, tmp_path_factory):
    return Stubs(tmp_path, built=tmp_path_factory.getbasetemp() / "stubs")


@pytest.fixture
def pocl(monkeypatch, tmp_path_factory):
    """An OpenCL device on the CPU, as `opencl:0`."""
    package("pyopencl")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tool("conda/etc/OpenCL/vendors")))
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "pocl"))
    monkeypatch.setenv("POCL_DEVICES", "cpu")


def pytest_terminal_summary(terminalreporter):
    """One line in place of a list of every skip."""
    if skipped := terminalreporter.stats.get("skipped"):
        terminalreporter.write_line(
            f"{len(skipped)} tests need a tool, data or a GPU that is not here; -rs lists them."
        )
