"""The manual's recipe for a kind of check works, and needs no change to shared code."""

import json
import os
import shutil
import sys
from xml.etree import ElementTree

import pytest
from jsonschema import Draft202012Validator

from tests import support
from tests.support import ROOT, write

ROUND_UP = """
import builtins, math
real = round
builtins.round = lambda x, *digits: real(x, *digits) if digits else math.ceil(x)
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A copy of the package, with the files of the recipe added."""
    folder = tmp_path_factory.mktemp("new-kind")
    shutil.copytree(ROOT / "dtprobe", folder / "dtprobe")
    example = ROOT / "docs/examples/new-kind"
    files = {
        f"dtprobe/{path.relative_to(example)}": path.read_text(encoding="utf-8")
        for path in example.rglob("*.py")
    }
    assert len(files) == 5
    assert not any((folder / name).exists() for name in files)
    return write(folder, files)


@pytest.fixture
def python(package, tmp_path):
    def run(*words, fault=""):
        plant = write(tmp_path / "plant", {"sitecustomize.py": fault})
        env = {"PYTHONPATH": os.pathsep.join([str(package), str(plant)])}
        return support.run([sys.executable, *words], env, cwd=tmp_path)

    return run


@pytest.fixture
def ties(python):
    return lambda *words, **options: python("-m", "dtprobe", "ties", *words, **options)


def test_it_has_help_a_table_and_a_last_line(python, ties):
    assert "Check that ties round to even." in python("-m", "dtprobe", "-h").out
    lines = ties("--strict", "--timeout", "30").out.splitlines()
    assert lines[2].split() == ["0.5", "pass", "0"]
    assert lines[-1].startswith("OK: 3 pass on 1 device")


def test_a_failure_reaches_every_report_file(ties, tmp_path):
    run = ties("--junit", "r.xml", "--markdown", "r.md", "--prometheus", "r.prom", fault=ROUND_UP)
    assert run.code == 1
    assert "Repeat: dtprobe ties -d cpu" in run.out
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("failures") == "2"
    assert "**2.5: fail.** It gave 3, not 2." in (tmp_path / "r.md").read_text()
    assert 'dtprobe_ties_exit_code{run="r"} 1' in (tmp_path / "r.prom").read_text()


def test_a_baseline_compares_its_one_field(ties, tmp_path):
    (tmp_path / "good.json").write_text(ties("--json").out)
    assert ties("--baseline", "good.json").code == 0
    changes = json.loads(ties("--baseline", "good.json", "--json", fault=ROUND_UP).out)["changes"]
    assert [(each["field"], each["after"]) for each in changes[:2]] == [
        ("status", "fail"),
        ("rounded", 1),
    ]


def test_a_failure_without_a_reason_says_so(ties, tmp_path):
    saved = json.loads(ties("--json").out)
    saved["results"][0]["status"] = "fail"
    write(tmp_path, {"saved.json": json.dumps(saved)})
    assert "No reason was given." in ties("--from", "saved.json").out


def test_a_dash_in_a_commands_name_is_an_underscore_in_its_files(package, python):
    source = (package / "dtprobe/cli/commands/ties.py").read_text()
    write(package, {"dtprobe/cli/commands/even_ties.py": source.replace('"ties"', '"even-ties"')})
    assert python("-m", "dtprobe", "even-ties").code == 0


def test_saved_reports_make_a_fleet(python, ties, tmp_path):
    reports = {"a.json": ties("--json").out, "b.json": ties("--json", fault=ROUND_UP).out}
    write(tmp_path / "fleet", reports)
    run = ties("--from", "fleet", "--max-age", "1h")
    assert run.out.splitlines()[-1] == "FAILED: 1 failed, 1 ok of 2 hosts"
    assert python("-m", "dtprobe", "list", "--from", "fleet").code == 0


def test_its_function_gives_a_document_that_the_schema_describes(python):
    script = (
        "import json, runpy, sys\n"
        "from dtprobe.api.ties import check_ties\n"
        "schema = runpy.run_path(sys.argv[1])['schema']\n"
        "print(json.dumps([check_ties().to_dict(), schema()]))"
    )
    generator = str(ROOT / "tests/documents/schema.py")
    document, schema = json.loads(python("-c", script, generator).out)
    Draft202012Validator(schema).validate(document)
    assert "rounded" in schema["$defs"]["TieResult"]["properties"]
