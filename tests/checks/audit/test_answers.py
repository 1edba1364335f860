"""The words of an audit's answer."""

import sys
import textwrap

import pytest

from tests.support import dtprobe, package, run, tool, write

PLANTED = """
import warnings, torch
warnings.simplefilter("ignore")
library, calls = torch.library.Library("aten", "IMPL"), []
def tanh(x):
    calls.append(x.dtype)
    right = torch.sigmoid(2 * x.double()) * 2 - 1
    return (right + (calls.count(torch.float32) == 1 == calls[-1].itemsize // 4)).to(x.dtype)
def cos(x):
    return (x + 1.5707963267948966).sin() + (x.dtype == torch.float32 and not x.is_contiguous())
library.impl("tanh", tanh, "CPU")
library.impl("cos", cos, "CPU")
"""
FAULTS = """
import planted, torch
torch.randn(64).tanh()
torch.randn(1000, 8)[4:12, ::2].cos()
weight = torch.nn.Linear(2, 2).half()
weight(torch.eye(2).half())[0].sum().backward()
torch.optim.Adam(weight.parameters()).step()
torch.zeros(4).log().exp()
"""


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    package("torch")
    folder = write(tmp_path_factory.mktemp("faults"), {"planted.py": PLANTED, "train.py": FAULTS})
    repro = folder / ("a-long-name-" * 8)
    done = dtprobe("audit", "--repro", repro, "train.py", cwd=folder, env={"COLUMNS": 80})
    return folder, done.out, " ".join(done.out.split())


def test_a_fault_that_a_second_call_lacks_is_intermittent_and_names_the_device(faulty):
    *_, words = faulty
    assert words.startswith("Intermittent wrong result on cpu: a hardware fault, or a race.")
    assert "`dtprobe verify -d cpu --duration 10m`" in words


def test_a_fault_that_repeats_is_the_librarys_and_names_its_release(faulty):
    *_, words = faulty
    assert "the fault is the library's. Operation cos(f32[8, 4]) on cpu Library torch 2." in words


def test_a_scripts_path_is_whole_and_the_script_rebuilds_the_layout(faulty):
    folder, text, _ = faulty
    script = [line.split()[1] for line in text.splitlines() if line.startswith("  Script")][1]
    with_fault = f"import planted; __file__ = {script!r}; exec(open(__file__).read())"
    repeated = run([sys.executable, "-c", with_fault], cwd=folder)
    assert (repeated.code, repeated.err) == (1, "")
    assert run([sys.executable, script]).code == 0


def test_adam_in_f16_gets_f32_weights_and_no_larger_epsilon(faulty):
    *_, words = faulty
    assert "in the optimiser's step Weight weight" in words
    assert "Keep the weights, and so the optimiser's state, in f32" in words
    assert "epsilon" not in words


def test_a_harmless_value_is_explained_without_a_second_run(faulty):
    *_, words = faulty
    assert "from `log` at train.py:8. `exp` then gives a sound result." in words


def test_the_first_line_says_what_was_sampled_and_what_was_unseen(tmp_path):
    package("torch")
    program = textwrap.dedent("""
        import dtprobe, torch
        with dtprobe.audit():
            for _ in range(1000):
                torch.ones(4) * 2
        with dtprobe.audit() as audit:
            torch.cond(torch.ones(()) > 0, torch.sin, torch.cos, [torch.ones(4) * 2])
        print(audit.exit_code.value)
        """)
    done = run([sys.executable, write(tmp_path, {"train.py": program}) / "train.py"])
    assert "no wrong kernel in a sample of " in " ".join(done.err.split())
    assert "\nPart of the program was not seen, so this is no pass." in done.err
    assert done.out == "3\n"


def test_an_old_torch_still_runs_its_higher_order_operators(tmp_path):
    program = """import torch
x = torch.ones(2)
print(torch.ops.higher_order.cond(x.sum() > 0, torch.neg, torch.abs, (x,)).tolist())
"""
    script = write(tmp_path, {"train.py": program}) / "train.py"
    done = dtprobe("audit", "--json", "--python", tool("torch-2.4/bin/python"), script)
    assert "[-1.0, -1.0]" in done.err
    assert done.json["not_seen"] == ["what `cond` computes"]


def test_the_oldest_python_gets_the_same_causes(tmp_path):
    program = textwrap.dedent("""
        import torch
        (1 - torch.tensor([7.0]).bfloat16().sigmoid()).log().tolist()
        (torch.full((4,), 300.0).half() ** 2).tolist()
        torch.randn(16).sqrt().tolist()
        """)
    script = write(tmp_path, {"train.py": program}) / "train.py"
    done = dtprobe("audit", "--json", "--python", tool("torch-2.4/bin/python"), script)
    assert done.problems == []
    assert [each["cause"] for each in done.json["results"][:3]] == [
        "rounding",
        "overflow",
        "invalid",
    ]


@pytest.mark.parametrize("imports", ["", "import torch"])
def test_a_program_that_fails_before_it_has_torch_is_told_of_python(tmp_path, imports):
    package("torch")
    write(tmp_path, {"train.py": f"{imports}\nraise SystemExit(1)"})
    done = dtprobe("audit", tmp_path / "train.py")
    assert done.code == 3
    assert ("name its Python with --python" in done.err) == (not imports)
