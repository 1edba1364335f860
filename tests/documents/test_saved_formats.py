"""Files saved by a release open in every later one. These are never rewritten.

`captured-*` is real output, with only the host name replaced. `stub-*` came from stub drivers.
"""

import json

import pytest

from dtprobe import list_devices
from dtprobe.documents import saved_report
from dtprobe.documents.matmul import Matmul
from dtprobe.documents.ops import Operations
from dtprobe.documents.verify import Report
from tests.documents.schema import schema
from tests.support import ROOT, SCHEMA, dtprobe, validator

READERS = {
    "snapshot": lambda path: list_devices(from_=path),
    "report": lambda path: saved_report.read(str(path), Report)[0].with_snapshot(),
    "matmul": lambda path: saved_report.read(str(path), Matmul)[0].with_snapshot(),
    "ops": lambda path: saved_report.read(str(path), Operations)[0].with_snapshot(),
}


def holds(new, old):
    """Whether all that was saved is there, but for what a reader derives anew."""
    if isinstance(old, dict):
        return all(holds(new[key], old[key]) for key in old.keys() - {"formats", "dtprobe"})
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/saved/**/*.json")), ids=lambda p: p.stem)
def test_a_saved_file_opens_whole(path):
    saved = json.loads(path.read_text())
    validator().validate(saved)
    assert holds(READERS[saved["kind"]](path).to_dict(), saved)


@pytest.mark.parametrize("name", ["report", "report-torch", "matmul-torch"])
def test_an_h100_shows_no_change_between_releases(name):
    old, new = (ROOT / f"tests/saved/captured-h100-{name}-{v}.json" for v in ("0.1.0", "0.2.0"))
    command = "matmul" if "matmul" in name else "verify"
    run = dtprobe(command, "--from", new, "--baseline", old, "--json")
    assert run.code == 0
    assert run.json["changes"] == []


def test_a_snapshot_from_before_a_format_existed_stays_valid():
    saved = json.loads((ROOT / "tests/saved/stub-gpus-snapshot-v1.json").read_text())
    del saved["devices"][0]["formats"]["e2m1"]
    assert validator().is_valid(saved)


def test_the_shipped_schema_is_that_of_the_types():
    assert json.loads(SCHEMA.read_text()) == schema()
