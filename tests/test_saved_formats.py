"""Files saved by a release open in every later one. These are never rewritten.

`captured-*` is real output, with only the host name replaced. `stub-*` came from stub drivers.
"""

import json

import pytest

from tests.support import ROOT, dtprobe, validator


def facts(snapshot):
    """Without what a reader derives anew."""
    return {**snapshot, "dtprobe": 0, "devices": [d | {"formats": 0} for d in snapshot["devices"]]}


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/saved/*.json")), ids=lambda p: p.stem)
def test_a_saved_file_opens_whole(path):
    saved = json.loads(path.read_text())
    validator().validate(saved)
    snapshot = saved.get("snapshot", saved)
    run = dtprobe("list", "--json", "--from", "-", stdin=json.dumps(snapshot))
    assert facts(run.json) == facts(snapshot)
