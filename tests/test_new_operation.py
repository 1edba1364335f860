"""The manual's recipe for an operation works, and needs no change to any other file."""

import json
import re
import shutil
import sys

import pytest

from tests import support
from tests.support import ROOT, package, write

# Each kernel replaces torch's own in every type, so that float64 has the same fault.
PROGRAM = """
import json, torch
from dtprobe.worker.audit import auditor
from dtprobe.worker.audit.watching import watching
from dtprobe.worker.judge.records import record_of

def cross(a, b):
    return a.roll(-1, -1) * b.roll(1, -1) - a.roll(1, -1) * b.roll(-1, -1)

KERNELS = {
    "sound": cross,
    "negated": lambda a, b: -cross(a, b),
    "in bf16": lambda a, b: cross(a.bfloat16().to(a.dtype), b),
}
torch.manual_seed(0)
a, b = torch.randn(2, 1000, 3)
library = torch.library.Library("aten", "IMPL")
library.impl("linalg_cross", lambda a, b, dim=-1: kernel(a, b), "CPU")
record = record_of(torch.cross)
seen = {"record": [record.accuracy.name, record.products.name]}
for name, kernel in KERNELS.items():
    watcher = auditor.Auditor(auditor.Settings(whole_up_to=1000))
    with watching(watcher):
        torch.linalg.cross(a, b)
    report = watcher.finish()
    seen[name] = [[each.status, each.behaviour] for each in report.findings]
    seen["in part"] = [each.operation for each in report.judged if each.in_part]
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    package("torch")
    folder = tmp_path_factory.mktemp("new-operation")
    shutil.copytree(ROOT / "dtprobe", folder / "dtprobe")
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    (file,) = re.findall(r"^```python\n# (records/\S+)\n(.*?)^```", page, re.M | re.S)
    write(folder / "dtprobe/worker/judge", dict([file]))
    done = support.run([sys.executable, "-c", PROGRAM], cwd=folder)
    assert done.code == 0, done.err
    return json.loads(done.out)


def test_it_has_its_accuracy_class_and_a_sound_kernel_passes(audits):
    assert (audits["record"], audits["sound"]) == (["SUMMED", "NONE"], [])


def test_its_definition_shows_a_fault_that_float64_has_too(audits):
    assert audits["negated"] == [["fail", None]]


def test_its_quirk_excuses_what_it_describes(audits):
    assert audits["in bf16"] == [["deviates", "bf16-products"]]


def test_a_large_call_is_judged_in_parts(audits):
    assert audits["in part"] == ["linalg_cross"]
