from xml.etree import ElementTree

import pytest

from tests.checks.conversions import faults
from tests.stubs import H100
from tests.support import dtprobe

TWO = ("verify", "-d", "cpu", "--check", "bf16-to-f32,f16-to-bf16")


def outcomes(path):
    cases = ElementTree.parse(path).iter("testcase")
    return {case.get("name"): [child.tag for child in case] for case in cases}


def test_a_failure_shows_bits_values_and_the_command_that_repeats_it():
    run = dtprobe(
        "verify", "-d", "cpu", "--check", "f32-to-bf16", prelude=faults.prelude("one_input")
    )
    for part in ("0x4ABC1234 (6162714)", "0x4ABC (6.1604e+06)", "0x4ABD (6.1932e+06)"):
        assert part in run.out
    assert "Repeat: dtprobe verify -d cpu --check f32-to-bf16\n" in run.out
    assert run.out.splitlines()[-1].startswith("FAILED: 1 fail on 1 device")
    assert max(map(len, run.out.splitlines())) <= 80


def test_reports_are_written_on_failure_and_markdown_is_appended(tmp_path):
    junit, markdown = tmp_path / "r.xml", tmp_path / "r.md"
    markdown.write_text("earlier step")
    run = dtprobe(
        *TWO, "--junit", junit, "--markdown", markdown, prelude=faults.prelude("relabels")
    )
    assert run.code == 1
    assert outcomes(junit) == {"bf16-to-f32": ["failure"], "f16-to-bf16": ["failure"]}
    assert ElementTree.parse(junit).getroot().get("failures") == "2"
    assert markdown.read_text().startswith("earlier step\n\n## dtprobe verify")
    assert "relabels-bits" in markdown.read_text()


@pytest.mark.parametrize(("options", "tag"), [([], "system-out"), (["--strict"], "failure")])
def test_junit_agrees_with_the_exit_code_on_deviations(tmp_path, options, tag):
    prelude = faults.prelude("flushes", "plant_as_instruction")
    words = ("verify", "-d", "cpu", "--check", "f32-to-bf16", "--junit", tmp_path / "r.xml")
    dtprobe(*words, *options, prelude=prelude)
    assert outcomes(tmp_path / "r.xml") == {"f32-to-bf16": [tag]}


def test_a_runner_that_has_lost_its_gpus_is_red(stubs, tmp_path):
    run = stubs.dtprobe("verify", "-d", "gpu", "--junit", tmp_path / "r.xml")
    assert (run.code, outcomes(tmp_path / "r.xml")) == (3, {"no-gpu": ["error"]})
    assert run.out.startswith("INCOMPLETE: no check ran")


def test_a_devices_name_stays_text(stubs, tmp_path):
    gpu = H100._replace(name="[red]<b>&|$(x)\x1b[2J")
    junit, markdown = tmp_path / "r.xml", tmp_path / "r.md"
    words = ("verify", "--check", "bf16-to-f32", "--junit", junit, "--markdown", markdown)
    run = stubs.nvml(gpu).cuda(gpu).dtprobe(*words)
    shown = r"[red]<b>&|$(x)\x1b[2J"
    assert shown in run.out
    assert any(shown in each.get("value") for each in ElementTree.parse(junit).iter("property"))
    assert r"\[red\]&lt;b&gt;&amp;\|\$(x)\\x1b\[2J" in markdown.read_text()


@pytest.mark.parametrize("option", ["--junit", "--markdown"])
def test_an_unwritable_path_is_refused_before_the_work(stubs, tmp_path, option):
    run = stubs.nvml(H100).dtprobe("verify", option, tmp_path / "no" / "r")
    assert run.refused("cannot write")
    assert stubs.calls() == []
