"""The guide's output for each symptom is what the example programs really give."""

import re
import shlex
import shutil

import pytest

from tests.support import ROOT, dtprobe, package

PAGE = (ROOT / "docs/wrong-numbers.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^## ([^\n]*)\n[^#]*?^```text\n(\$ .*?)^```", PAGE, re.M | re.S)


@pytest.mark.parametrize("block", [pytest.param(block, id=title) for title, block in BLOCKS])
def test_the_guide_shows_real_output(block, tmp_path):
    package("torch")
    shutil.copytree(ROOT / "docs/examples", tmp_path, dirs_exist_ok=True)
    env = {"COLUMNS": 80, "OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo"}
    lines = block.splitlines()
    commands = [shlex.split(line)[2:] for line in lines if line.startswith("$ ")]
    *earlier, last = [dtprobe(*words, cwd=tmp_path, env=env) for words in commands]
    assert all(run.code == 0 and "\nNext: " in run.out for run in earlier)
    assert last.code == 1
    assert "Next: " not in last.out
    assert set(lines[len(commands) :]) <= set(last.out.splitlines())


def test_it_has_four_symptoms():
    assert len(BLOCKS) == 4
