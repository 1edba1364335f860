"""The manual's recipe for an observer of calls works, and needs no change to another observer."""

import re
import shutil
import sys

from tests import support
from tests.support import ROOT, package, write
from tests.test_layers import imports

OBSERVERS = "dtprobe/worker/audit/observers"
COUNTING = "import torch\ncount = torch.zeros(1).bfloat16()\nfor _ in range(300): count += 1\n"


def test_the_recipe_gives_a_finding_with_its_line(tmp_path):
    package("torch")
    shutil.copytree(ROOT / "dtprobe", tmp_path / "dtprobe")
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    ((name, source),) = re.findall(
        r"^```python\n# observers/(\w+).py\n(.*?)^```", page, re.M | re.S
    )
    listing = (tmp_path / OBSERVERS / "__init__.py").read_text()
    listing += f"from .{name} import StuckCounts\nOBSERVERS.append(StuckCounts)\n"
    write(tmp_path / OBSERVERS, {f"{name}.py": source, "__init__.py": listing})
    write(tmp_path, {"count.py": COUNTING})
    done = support.run([sys.executable, "-m", "dtprobe", "audit", "count.py"], cwd=tmp_path)
    assert done.code == 1, done.err
    assert "Rounding: the fault is the dtype's" in done.out
    assert "count.py:3" in done.out
    assert "bf16 stops counting at 256" in done.out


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
