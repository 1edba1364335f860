"""No slip on a command line costs a file, and no earlier green report outlives a run."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests import support
from tests.documents.saving import cli, result, save
from tests.policy.hosts import report
from tests.stubs import H100
from tests.support import dtprobe, write

GREEN_JUNIT = '<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="dtprobe verify"/>\n'
GREEN_METRICS = 'dtprobe_verify_success{run="r"} 1\n'
ALL_FILES = ("--junit", "r.xml", "--markdown", "r.md", "--prometheus", "r.prom")
OPTIONS = ["--junit", "--markdown", "--prometheus"]
MODEL = (120).to_bytes(8, "little") + b'{"weight": {"dtype": "F16"}}'

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's files and signals")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "good.json", report("node7"))
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def count_cases(file):
    return len(list(ElementTree.parse(file).iter("testcase")))


def failing(name):
    saved = report(name)
    result(saved, "cuda:0", "f32-to-bf16")["status"] = "fail"
    return saved


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize(
    "words",
    [
        "trail {} model.safetensors",
        "trial {} model.safetensors",
        "verify {} model.safetensors",
        "verify {} good.json other.json",
        "verify {} good.json --basline good.json",
        "verify {} good.json --from other.json",
        "verify {} good.json --baseline good.json",
        "verify {} train.py",
        "audit {} train train.py",
        "verify {} Makefile",
        "verify {} train.lua",
        "verify {} pytest.xml",
        "verify {} node.prom",
        "verify {} weights",
        "verify {} pdsh.txt",
        "verify {} --strict",
        "verify {} --json",
        "verify {} -",
        "verify {}=",
        "verify {} new-folder/",
        "list {} notes.txt",
        "trial . --prompt notes.txt {} notes.txt",
        "trial . {} notes.txt",
    ],
)
def test_a_slip_is_refused_and_changes_no_file(folder, words, option):
    save(folder / "other.json", report("node8"))
    for name in ("model.safetensors", "weights"):
        (folder / name).write_bytes(MODEL)
    write(
        folder,
        {
            "train.py": "import torch\n",
            "train": "import torch\n",
            "Makefile": "all:\n",
            "train.lua": "print(1)\n",
            "notes.txt": "notes\n",
            "pdsh.txt": f"node8: {json.dumps(report('node8'))}\n",
            "pytest.xml": '<?xml version="1.0"?><testsuites name="pytest tests"/>',
            "node.prom": f"{GREEN_METRICS}node_load1 0.5\n",
        },
    )
    before = contents(folder)
    run = cli(*words.format(option).split())
    assert run.refused()
    after = contents(folder)
    assert after == before


@pytest.mark.parametrize("command", ["matmul", "matmul --oops"])
def test_another_commands_metrics_are_not_replaced(folder, command):
    before = contents(write(folder, {"r.prom": GREEN_METRICS}))
    assert cli(*command.split(), "--prometheus", "r.prom").refused()
    assert contents(folder) == before


def test_commands_may_take_turns_with_one_junit_file(folder):
    write(folder, {"r.xml": GREEN_JUNIT.replace("verify", "matmul")})
    assert cli("verify", "--from", "good.json", "--junit", "r.xml").code == 0
    assert count_cases("r.xml") > 9


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("reader", ["--from", "--baseline"])
@pytest.mark.parametrize("name", ["fleet/a.json", "fleet/empty.json", "fleet/deep/new.json"])
def test_a_report_cannot_take_the_place_of_a_host(folder, option, reader, name):
    save(folder / "fleet/a.json", failing("a"))
    save(folder / "fleet/deep/b.json", report("b"))
    save(folder / "fleet/empty.json")
    before = contents(folder)
    assert cli("verify", reader, "fleet", option, name).refused(f"in the folder of {reader}")
    assert contents(folder) == before


@linux_only
def test_a_file_that_the_folder_links_to_is_an_input_too(folder):
    save(folder / "elsewhere")
    save(folder / "fleet/a.json", report("a"))
    (folder / "fleet/b.json").symlink_to(folder / "elsewhere")
    assert cli("verify", "--from", "fleet", "--junit", "elsewhere").refused("in the folder")


def test_reports_may_lie_beside_the_hosts_and_be_written_again(folder):
    save(folder / "a.json", failing("a"))
    for _ in range(2):
        assert cli("verify", "--from", ".", *ALL_FILES).code == 1
    assert ElementTree.parse("r.xml").getroot().get("failures") == "1"
    assert (folder / "r.md").read_text().count("## dtprobe verify") == 2


@pytest.mark.parametrize("name", ["notes.md", "NOTES.TXT", "step_summary_1f3a"])
def test_markdown_is_appended_to_a_document_and_to_a_jobs_summary(folder, monkeypatch, name):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(folder / "step_summary_1f3a"))
    write(folder, {name: "Earlier text"})
    assert cli("verify", "--from", "good.json", "--markdown", name).code == 0
    assert (folder / name).read_text().startswith("Earlier text\n\n## dtprobe verify")


def test_an_empty_file_takes_a_report(folder):
    write(folder, dict.fromkeys(["r.xml", "r.md", "r.prom"], ""))
    assert cli("verify", "--from", "good.json", *ALL_FILES).code == 0
    assert count_cases("r.xml") > 9


@pytest.mark.parametrize("option", OPTIONS)
def test_an_unwritable_path_is_refused_before_the_work(stubs, option):
    assert stubs.nvml(H100).dtprobe("verify", option, "no/such").refused("cannot write")
    assert stubs.calls() == []


@pytest.mark.parametrize(
    "words",
    [
        "verify -d nothing",
        "verify --no-such-option",
        "verify --timeout soon",
        "verify --strict=1",
        "verify --markdown no/such/r.md",
        "verify --markdown good.json",
        "--no-such-option verify",
        "verfy",
        "verify --junit other.xml",
        "verify --from good.json --baseline missing.json --baseline good.json",
    ],
)
def test_exit_2_leaves_no_earlier_green(folder, words):
    write(folder, {"r.xml": GREEN_JUNIT, "r.prom": GREEN_METRICS})
    assert cli(*words.split(), "--junit=r.xml", "--prometheus", "r.prom").code == 2
    assert sorted(os.listdir()) == ["good.json", "r.prom"]
    assert 'dtprobe_verify_success{run="r"} 0\n' in (folder / "r.prom").read_text()


@pytest.mark.parametrize("command", ["verify", "matmul", "ops", "audit", "trial", "doctor"])
@pytest.mark.parametrize("option", ["--baseline", "--from", "--markdown", "--python", "--repro"])
def test_an_option_without_its_value_leaves_no_earlier_green(folder, command, option):
    """That is what an unset shell variable gives. The next option then becomes the value."""
    write(folder, {"r.xml": GREEN_JUNIT})
    assert cli(command, option, "--junit", "r.xml").refused()
    assert not (folder / "r.xml").exists()


@pytest.mark.parametrize(("fault", "code"), [("ImportError", 3), ("KeyboardInterrupt", 130)])
def test_a_run_that_ends_while_it_imports_leaves_no_earlier_green(folder, fault, code):
    write(folder, {"r.xml": GREEN_JUNIT})
    prelude = (
        "class Finder:\n"
        "    def find_spec(name, *_):\n"
        f"        if name == 'dtprobe.api.verify': raise {fault}\n"
        "sys.meta_path.insert(0, Finder)"
    )
    assert dtprobe("verify", "--junit", "r.xml", prelude=prelude).code == code
    assert not (folder / "r.xml").exists()


@linux_only
def test_a_finished_report_stays_if_the_terminal_cannot_be_written():
    assert shell("--junit r.xml --json > /dev/full").code == 3
    assert count_cases("r.xml") > 9


@pytest.mark.parametrize(("words", "code"), [("verify -h", 0), ("list", 2)])
def test_help_and_commands_without_reports_touch_no_file(folder, words, code):
    write(folder, {"r.xml": GREEN_JUNIT})
    assert cli(*words.split(), "--junit", "r.xml").code == code
    assert (folder / "r.xml").read_text() == GREEN_JUNIT


def test_a_killed_run_leaves_no_earlier_green(folder):
    write(folder, {"r.xml": GREEN_JUNIT, "r.md": "earlier step", "r.prom": GREEN_METRICS})
    prelude = "import os, dtprobe.probe as p\np.machine = lambda *_, **__: os._exit(70)"
    assert dtprobe("verify", *ALL_FILES, prelude=prelude).code == 70
    assert not (folder / "r.xml").exists()
    assert (folder / "r.md").read_text() == "earlier step"
    assert 'dtprobe_verify_complete{run="r"} 0\n' in (folder / "r.prom").read_text()


def test_a_file_that_appears_during_the_run_is_kept(folder):
    prelude = (
        "import dtprobe.probe as p\nreal = p.machine\n"
        "p.machine = lambda *a, **k: (print('mine', file=open('r.xml', 'w')), real(*a, **k))[1]"
    )
    words = ("verify", "-d", "cpu", "--check", "bf16-to-f32", "--junit", "r.xml", "--json")
    run = dtprobe(*words, prelude=prelude)
    assert run.problems == [("error", "report-not-written")]
    assert (folder / "r.xml").read_text() == "mine\n"


@linux_only
def test_of_runs_that_share_a_file_the_last_wins():
    words = ["verify", "--from", "good.json", "--junit", "r.xml", "--prometheus", "r.prom"]
    prelude = (
        "from dtprobe.cli.main import main\n"
        "sys.exit(max(main([*sys.argv[1:], '--json']) for _ in range(40)))"
    )
    command = support.command(*words, prelude=prelude)
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert count_cases("r.xml") > 9


@linux_only
def test_a_full_disk_leaves_no_part_of_a_report(folder):
    write(folder, {"r.xml": GREEN_JUNIT, "r.md": "earlier step"})
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900))"
    words = ("verify", "--from", "good.json", *ALL_FILES, "--json")
    run = dtprobe(*words, prelude=prelude, env={"PYTHONDONTWRITEBYTECODE": 1})
    assert run.code == 3
    assert run.problems == [("error", "report-not-written")] * 3
    assert sorted(os.listdir()) == ["good.json", "r.md", "r.prom"]
    assert (folder / "r.md").read_text() == "earlier step"
    assert 'dtprobe_verify_complete{run="r"} 0\n' in (folder / "r.prom").read_text()


@linux_only
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_report_goes_through_a_link_and_keeps_the_permissions(folder, link):
    real = write(folder, {"real": GREEN_JUNIT}) / "real"
    real.chmod(0o640)
    link(real, "link")
    assert cli("verify", "--from", "good.json", "--junit", "link").code == 0
    assert count_cases(real) > 9
    assert real.stat().st_mode & 0o777 == 0o640


@linux_only
@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("other", ["--from", "--baseline", "--markdown"])
def test_a_link_to_another_options_file_is_refused(folder, link, other):
    link("good.json", "alias")
    assert cli("verify", "--junit", "alias", other, "good.json").refused("the same file")
    assert json.loads((folder / "good.json").read_text())["kind"] == "report"


def shell(rest):
    return support.run(["bash", "-c", f"dtprobe verify --from good.json {rest}"])


@linux_only
def test_a_report_cannot_go_into_the_json():
    assert shell("--junit /dev/fd/1 --json").refused("--junit and --json name the same file")
    assert shell("--junit out --json > out").code == 2
    assert shell("--junit /dev/null --markdown /dev/null --json > /dev/null").code == 0


@linux_only
def test_a_report_can_go_to_stdout_a_pipe_or_an_open_file(folder):
    assert shell("--markdown /dev/stdout --junit >(cat > piped) > out; wait $!").code == 0
    text = (folder / "out").read_text()
    assert "## dtprobe verify" in text
    assert text.splitlines()[-1].startswith("OK")
    assert count_cases("piped") > 9
    with write(folder, {"held": GREEN_JUNIT}).joinpath("held").open() as held:
        path = f"/dev/fd/{held.fileno()}"
        assert cli("verify", "--from", "good.json", "--junit", path).code == 0
        assert count_cases(held) > 9


@linux_only
@pytest.mark.parametrize("stderr", ["2>/dev/full", "2>&-"])
@pytest.mark.parametrize("slip", ["--oops", "--max-age soon"])
def test_bad_usage_is_exit_2_even_if_it_cannot_be_said(stderr, slip):
    assert shell(f"{slip} {stderr}").code == 2


@linux_only
@pytest.mark.parametrize("command", ["verify", "list"])
def test_a_named_pipe_in_a_folder_is_refused_and_not_waited_for(command):
    os.mkfifo("stuck.json")
    assert cli(command, "--from", ".").refused("stuck.json", "not a regular file")
