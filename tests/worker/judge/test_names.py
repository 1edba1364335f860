"""What depends on the operation is a field of its record. No other code tests a name."""

import ast
import re

import pytest

from tests.support import ROOT

WORKER = ROOT / "dtprobe/worker"
# `name`, `call.name`, `operation.title` and `finding.operation` hold the name of an operation.
NAME = re.compile(r"(^|\.)(name|title|operation)$")
# These are the names of other things.
OTHER_NAMES = {"behaviour.name", "arg.name", "schema.name", "mode.name"}
# The entries of a trace that are no calls of torch.
NO_OPERATIONS = {"INPUT", "WEIGHT", "UPDATE", "PART", "SETTING"}
TESTS_OF_TEXT = {"startswith", "endswith", "replace", "search", "match", "fullmatch"}


def is_fixed(node):
    """Whether it is a text in lower case, a collection of those, or a module's constant."""
    if isinstance(node, (ast.Tuple, ast.List, ast.Set)):
        return any(map(is_fixed, node.elts))
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and node.value.islower()
    return isinstance(node, ast.Name) and node.id.isupper() and node.id not in NO_OPERATIONS


def is_name(node):
    text = ast.unparse(node)
    return bool(NAME.search(text)) and text not in OTHER_NAMES


def comparisons_of_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
        elif isinstance(node, ast.Subscript):
            sides = [node.value, node.slice]
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            sides = [node.func.value, *node.args] if node.func.attr in TESTS_OF_TEXT else []
        else:
            continue
        if any(map(is_name, sides)) and any(map(is_fixed, sides)):
            yield ast.unparse(node)


def test_only_the_records_know_the_names_of_operations():
    folders = [WORKER / each for each in ("judge", "ops", "audit")]
    files = {path for each in folders for path in each.rglob("*.py")}
    assert len(files) > 50
    comparisons = {
        (path.relative_to(WORKER).as_posix(), each)
        for path in files - {WORKER / "judge/records/__init__.py"}
        for each in comparisons_of_names(path.read_text(encoding="utf-8"))
    }
    assert comparisons == set()


@pytest.mark.parametrize(
    "planted",
    [
        '"conv" in name',
        'call.operation.title == "mm"',
        'call.name.startswith("attention")',
        'row.name in ("add", "sub")',
        "name in _SCATTERS",
        "_FIXED[call.name]",
        're.search("rnn|lstm", name)',
    ],
)
def test_a_comparison_of_a_name_is_noticed(planted):
    assert len([*comparisons_of_names(f"if {planted}: pass")]) == 1
