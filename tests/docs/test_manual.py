"""The manual's commands run, and its tables agree with the product."""

import ast
import re
import sys

import click
import pytest

from dtprobe.cli.main import command_names, load_command
from dtprobe.core.problems import ORDER_UNKNOWN
from tests import support
from tests.docs import generate
from tests.support import ROOT, write

PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
# Stand-ins for the cluster's own programs, each with this machine as its one node.
PROGRAMS = {
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"',
    "kubectl": 'if [ "$1" = get ]; then echo pod/a; else shift 3; exec "$@"; fi',
    "vllm": 'test "$3" = --dtype',
    "serving/bin/python": f'exec {sys.executable} "$@"',
}


def examples():
    """Each script, with the output that the page shows for it.

    `.ci/run` does the installing, and test_watch_machines.py runs the scripts for a cluster.
    """
    for path, text in PAGES.items():
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
            found = {
                "sh": [(block, None)],
                "python": [(f"{sys.executable} - <<'END'\n{block}END", None)]
                * (path.stem == "python"),
                "yaml": [(line, None) for line in re.findall("run: (.*)", block)],
                "console": re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n(?!\$))*)", block, re.M),
            }
            for script, shown in found.get(language, ()):
                if not re.search("pip install|tool install|tests.benchmarks|/shared/", script):
                    yield pytest.param(script, shown, id=path.stem)


@pytest.fixture
def shell(tmp_path):
    for name, script in PROGRAMS.items():
        (write(tmp_path, {name: f"#!/bin/sh\n{script}\n"}) / name).chmod(0o755)
    write(tmp_path, {"gemma-3-4b/config.json": '{"model_type": "gemma3", "dtype": "bfloat16"}'})
    env = {
        "HOME": tmp_path,
        "GITHUB_STEP_SUMMARY": "summary.md",
        **dict.fromkeys(("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), ""),
        **dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), 1),
        "OMPI_MCA_plm": "isolated",
    }
    start = 'exec 2>&1; PATH="$HOME:$PATH"\n'
    return lambda script: support.run(["bash", "-ec", start + script], env, cwd=tmp_path)


@pytest.mark.parametrize(("script", "shown"), list(examples()))
def test_a_documented_command_does_what_it_says(shell, script, shown):
    if re.search("torch|dtprobe (ops|audit|trial)", script):
        support.package("torch")
    if "mpirun" in script:
        support.program("mpirun")
    run = shell(script)
    if "-d gpu" in script:
        assert run.code == 3
        assert "[no-gpu]" in run.out
    else:
        assert run.code == int(script.partition("# exit ")[2] or 0), run.out
    if "mkdir -p snapshots" in script:
        assert shell("dtprobe policy --from snapshots").code == 0
    # The other output depends on the machine.
    if shown and re.search("--arch|--from", script):
        assert run.out == shown


def test_the_hardware_page_is_the_catalogs():
    assert PAGES[ROOT / "docs/hardware.md"] == generate.hardware()


@pytest.mark.parametrize("name", command_names())
def test_every_option_has_help(name):
    options = [each for each in load_command(name).params if isinstance(each, click.Option)]
    assert [each.name for each in options if not each.help] == []


def test_troubleshooting_has_each_problem_code_and_no_other():
    strings, raised = set(), {ORDER_UNKNOWN}
    for path in (ROOT / "dtprobe").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        raised.update(re.findall(r'\b(?:error|warning)\)?\(\s*"([a-z-]+)"', source))
        strings.update(n.value for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Constant))
    entries = re.findall(r"^- (`.*?`):", PAGES[ROOT / "docs/troubleshooting.md"], re.M)
    listed = {code for entry in entries for code in re.findall("`(.*?)`", entry)}
    assert raised <= listed <= strings


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", text):
            target = (path.parent / file).resolve() if file else path
            assert target.exists(), (path, file)
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.M)
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in ["", *anchors], (path, anchor)
