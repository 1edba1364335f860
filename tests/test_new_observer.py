"""The manual's recipe for an observer of calls works, and needs no change to another observer."""

import re
import shutil
import sys

from tests import support
from tests.support import ROOT, package, write
from tests.test_layers import imports

OBSERVERS = "dtprobe/worker/audit/observers"
COUNTING = """import torch
count = torch.zeros(1).bfloat16()
for _ in range(300): count += 1
torch.ones(4).add_(torch.ones(4))
"""
BROKEN = """from ..observer import Observer
class Broken(Observer):
    def observe(self, call):
        raise ValueError("planted")
"""


def audit_with(folder, program, *, source, name):
    """Audit a program with a copy of the package, in which this observer comes first."""
    package("torch")
    shutil.copytree(ROOT / "dtprobe", folder / "dtprobe")
    listing = (folder / OBSERVERS / "__init__.py").read_text()
    listing += f"from .added import {name}\nOBSERVERS.insert(0, {name})\n"
    write(folder / OBSERVERS, {"added.py": source, "__init__.py": listing})
    write(folder, {"count.py": program})
    return support.run([sys.executable, "-m", "dtprobe", "audit", "count.py"], cwd=folder)


def test_the_recipe_gives_a_finding_with_its_line_and_advice(tmp_path):
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    (source,) = re.findall(r"^```python\n# observers/\w+.py\n(.*?)^```", page, re.M | re.S)
    done = audit_with(tmp_path, COUNTING, source=source, name="StuckCounts")
    assert done.code == 1, done.err
    assert "call-not-checked" not in done.err
    assert "Rounding: the fault is the dtype's" in done.out
    assert "count.py:3" in done.out
    assert "bf16 stops counting at 256" in done.out
    assert "To avoid it, count in f32." in done.out


def test_an_observer_that_fails_hides_no_call_from_the_others(tmp_path):
    program = "import torch\nprint(torch.zeros(2) / 0)\n"
    done = audit_with(tmp_path, program, source=BROKEN, name="Broken")
    assert done.code == 1
    assert "ValueError: planted" in done.err
    assert "Invalid operation" in done.out


def test_no_file_imports_an_observer_but_their_list():
    """An observer is a file or a folder in `observers/`."""
    folder = tuple(OBSERVERS.split("/"))

    def observer_in(path):
        return path[len(folder)] if tuple(path[: len(folder)]) == folder else None

    pairs = {(observer_in(("dtprobe", *here)), observer_in(name)) for here, name in imports()}
    assert ("__init__", "not_finite") in pairs
    assert {pair for pair in pairs if pair[1] and pair[0] not in (pair[1], "__init__")} == {
        (None, "OBSERVERS"),
        (None, "BASIC_OBSERVERS"),
    }
