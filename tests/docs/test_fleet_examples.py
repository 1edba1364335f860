"""The manual's recipes for clusters, with stand-ins for the clusters' own programs."""

import json
import re
import shlex

from tests.documents.saving import cli, result, save
from tests.policy.hosts import host, report
from tests.support import ROOT


def block(page, holding):
    blocks = re.findall(r"^```\w*\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)
    [found] = [each for each in blocks if holding in each]
    return found


def test_a_pod_that_is_short_of_gpus_does_not_start(stubs):
    words = json.loads(
        re.search(r"command: (\[.*\])", block("watch-machines.md", "initContainers"))[1]
    )
    run = stubs.dtprobe(*words[1:], "--check", "bf16-to-f32")
    assert run.code == 1
    assert "0 GPUs can be used, not 8" in run.out.splitlines()[-1]


def shown(page, holding):
    """Each example's hosts are made up here, and its output is real."""
    command, output = block(page, holding).split("\n", 1)
    return cli(*shlex.split(command)[2:]).out, output


def test_the_example_of_odd_hosts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hosts = [host(f"gpu{at:03}", *["sm_90"] * 8) for at in range(100)]
    hosts[17]["devices"].pop()
    hosts[42]["devices"][4]["details"]["ecc"] = False
    save(tmp_path / "hosts.jsonl", *hosts)
    real, documented = shown("fleets.md", "stand out")
    assert real.startswith(documented.removesuffix("...\n"))


def test_the_example_of_saved_reports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hosts = [report(f"gpu{at:03}") for at in range(100)]
    result(hosts[17], "cuda:0", "f32-to-bf16")["status"] = "fail"
    hosts[42]["created"] = "2020-01-01T00:00:00Z"
    save(tmp_path / "reports/all.jsonl", *hosts)
    real, documented = shown("fleets.md", "Stale")
    assert real == documented
