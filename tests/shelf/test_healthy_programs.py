"""Healthy programs on real libraries, in which `audit` must find nothing and change nothing."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import dtprobe, free_port, run, tool

FOLDER = Path(__file__).parent / "programs"
# The other files there are modules that these import, and `two_ranks.py`.
PROGRAMS = sorted(path for path in FOLDER.glob("*.py") if "if __name__" in path.read_text())
ENVIRONMENT = {
    # Otherwise bitsandbytes downloads a kernel when it is imported.
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    # So that stdout and stderr interleave in the same order in both runs.
    "PYTHONUNBUFFERED": "1",
}
FINDING = "{file}:{line}: {cause} in {operation}, module {module}: {reason}"


def output_without_audit(python, *program, env=ENVIRONMENT):
    """Return stdout and stderr together, which is how `audit --json` passes them on."""
    done = subprocess.run(
        [python, *program],
        env=os.environ | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout
    assert "random state" in done.stdout
    return done.stdout


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_audit_finds_nothing_and_changes_nothing(program):
    python = tool("shelf/bin/python")
    expected = output_without_audit(python, program)

    audited = dtprobe("audit", "--json", "--python", python, program, env=ENVIRONMENT)

    assert audited.err == expected
    assert_quiet(audited)


def test_compiled_training_is_quiet_and_unchanged():
    """`SHELF_BACKEND=inductor` does this for every program, which takes far longer."""
    python, env = tool("shelf/bin/python"), ENVIRONMENT | {"SHELF_BACKEND": "aot_eager"}
    program = FOLDER / "torch_training.py"
    expected = output_without_audit(python, program, env=env)

    audited = dtprobe("audit", "--json", "--python", python, program, env=env)

    assert audited.err == expected
    assert_quiet(audited)
    assert any(each["operation"].startswith("compiled ") for each in audited.json["results"])


def test_the_shelf_is_quiet_on_two_ranks_and_their_training_is_unchanged(tmp_path):
    torchrun, env = tool("shelf/bin/torchrun"), ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo"}

    def words(logs):
        options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        return [*options, "--redirects=1", f"--log-dir={logs}", FOLDER / "two_ranks.py"]

    def printed(logs):
        return [path.read_text() for path in sorted(logs.rglob("stdout.log"))]

    assert run([torchrun, *words(tmp_path / "alone")], env=env).code == 0
    audited = dtprobe("audit", "--json", torchrun, *words(tmp_path / "audited"), *PROGRAMS, env=env)

    assert_quiet(audited)
    assert audited.json["ranks"] == [0, 1]
    assert audited.json["collectives_compared"] > 0
    alone = printed(tmp_path / "alone")
    assert [each.count("random state") for each in alone] == [3, 3]
    assert [each[-len(alone[0]) :] for each in printed(tmp_path / "audited")] == alone


def assert_quiet(audited):
    findings = [each for each in audited.json["results"] if each["status"] != "pass"]
    assert not findings, "\n".join(map(FINDING.format_map, findings))
    errors = [each["message"] for each in audited.json["problems"] if each["severity"] == "error"]
    assert not errors, "\n".join(errors)
    assert audited.json["calls_judged"] > 0
    assert audited.code == 0


def test_the_same_optimiser_without_kahan_summation_loses_its_updates(tmp_path):
    program = tmp_path / "plain.py"
    program.write_text(
        "import optimi, torch\n"
        "from narrow_optimisers import movement\n"
        "model = torch.nn.Sequential(torch.nn.Linear(32, 32)).bfloat16()\n"
        "movement(model, optimi.AdamW, kahan_sum=False)\n"
    )
    environment = ENVIRONMENT | {"PYTHONPATH": str(FOLDER)}

    audited = dtprobe(
        "audit", "--json", "--python", tool("shelf/bin/python"), program, env=environment
    )

    (finding,) = (each for each in audited.json["results"] if each["status"] != "pass")
    assert (finding["situation"], finding["weight"]) == ("lost-updates", "0.weight")
    assert "Keep the weights in f32" in finding["advice"]
    assert audited.code == 1
