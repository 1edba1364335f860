"""Files saved by a release open in every later one. These are never rewritten.

`captured-*` is real output, with only the host name and paths replaced. `stub-*` came from stub
drivers.
"""

import gzip
import json

import pytest

from dtprobe import list_devices
from dtprobe.documents import saved_report
from dtprobe.documents.findings import Findings
from tests.documents.schema import document_types, schema
from tests.support import ROOT, SCHEMA, dtprobe, validator

SAVED = sorted(ROOT.glob("tests/saved/*.json*"))
TYPES = {each.kind: each for each in document_types()}


def load(path):
    content = path.read_bytes()
    return json.loads(gzip.decompress(content) if path.suffix == ".gz" else content)


def holds(new, old):
    """Whether all that was saved is there, but for what a reader derives anew."""
    if isinstance(old, dict):
        return all(holds(new[key], old[key]) for key in old.keys() - {"formats", "dtprobe"})
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_a_saved_file_is_valid_and_opens_whole(path):
    saved = load(path)
    validator().validate(saved)
    document = TYPES[saved["kind"]]
    if issubclass(document, Findings):
        assert holds(saved_report.read(str(path), document)[0].with_snapshot().to_dict(), saved)
    elif saved["kind"] in ("snapshot", "fleet"):
        assert holds(list_devices(from_=path).to_dict(), saved)


def test_a_file_of_every_command_is_kept():
    assert TYPES.keys() - {load(path)["kind"] for path in SAVED} == {"failure"}


@pytest.mark.parametrize(("left_out", "gone"), [("to", []), ("sum", ["bf16", "f16", "f32"])])
def test_only_the_casts_that_doctor_no_longer_repeats_may_be_gone(tmp_path, left_out, gone):
    baseline = ROOT / "tests/saved/captured-zen3-doctor-0.3.0.json.gz"
    report = load(baseline)
    report["results"] = [r for r in report["results"] if r["check"].split()[0] != left_out]
    report["ops"]["results"] = [r for r in report["ops"]["results"] if r["check"] != left_out]
    (tmp_path / "later.json").write_text(json.dumps(report))
    run = dtprobe("doctor", "--from", tmp_path / "later.json", "--baseline", baseline, "--json")
    changed = sorted(change["check"] for change in run.json["changes"])
    assert changed == [f"ops {left_out} {name}" for name in gone]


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
