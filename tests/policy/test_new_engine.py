"""An engine is one file, and no other code depends on its name."""

import ast
import json
import shutil
import sys

import pytest

from dtprobe.policy import engines
from tests.models.files import split_model
from tests.policy.sized import GIB, LLAMA_8B
from tests.support import ROOT, run, write

MADE_UP = """
from dtprobe.catalog.memory import GIB
from dtprobe.policy.engine import Engine, server_flags
from dtprobe.policy.sizing import Sizing
from dtprobe.policy.limits import Limit

ENGINE = Engine(
    title="Abacus 2",
    spell=lambda dtype, *_: f"--beads {dtype}",
    add_sizes=server_flags(tensor_parallel="-t", pipeline_parallel="-p", context="-c", batch="-b"),
    limits=(Limit("refuses bf16 below sm_90", "rods.py", dtypes="bf16", below_sm=90),),
    sizing=Sizing(reserve=lambda device, memory: 10 * GIB, splits=("tensor",)),
    is_alternative=True,
)
"""


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    """Run `policy` for an 8B model, in a copy of the package that has one more engine."""
    folder = tmp_path_factory.mktemp("new-engine")
    shutil.copytree(ROOT / "dtprobe", folder / "dtprobe")
    write(folder, {"dtprobe/policy/engines/abacus.py": MADE_UP})
    split_model(folder / "model", [{"w": ("BF16", 15 * GIB // 2)}], LLAMA_8B)
    command = [sys.executable, "-m", "dtprobe", "policy", "--model", "model"]
    return lambda words: run([*command, *words.split()], {"PYTHONPATH": str(folder)}, cwd=folder)


def test_its_spelling_limits_and_sizing_all_apply(policy):
    document = json.loads(policy("--for abacus --arch 2xL4 --context 8192 --json").out)
    assert document["engine"] == {
        "name": "abacus",
        "text": "--beads f16 -t 2 -c 8192",
        "dtype": "f16",
        "note": None,
    }
    assert document["model"]["reserve_bytes"] == 20 * GIB
    assert [problem["message"] for problem in document["problems"]] == [
        "Abacus 2 refuses bf16 below sm_90, so the setting is f16"
    ]


def test_it_is_listed_and_suggested(policy):
    assert "abacus" in policy("--help").out
    assert "--for abacus, in f16" in policy("--for vllm --arch V100").err


def test_no_code_outside_an_engines_file_has_its_name():
    package = ROOT / "dtprobe"
    paths = [*package.glob("policy/**/*.py"), *package.glob("*/**/policy.py")]
    for path in [*paths, package / "catalog/memory.py"]:
        # That file gives only the order in which they are listed.
        if path != package / "policy/engines/__init__.py":
            nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            constants = {node.value for node in nodes if isinstance(node, ast.Constant)}
            assert constants & set(engines.NAMES) <= {path.stem.replace("_", ".")}, path
