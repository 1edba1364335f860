"""`verify --via`, against what is known of the real libraries."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from dtprobe.catalog import behaviours
from dtprobe.core.devices import Device
from dtprobe.runner.session import Session
from tests import support
from tests.checks.conversions.shortened import SHORT
from tests.stubs import H100
from tests.support import dtprobe, interpreter, package

CPU = Device("cpu", "cpu")
WIDE = [f"{source}-to-bf16" for source in ("f64", "u32", "i32", "u64", "i64")]
# An ml_dtypes of some version whose casts to bf16 go through f32.
TWICE = """
import ml_dtypes, numpy
ml_dtypes.__version__ = "{version}"
class Twice(numpy.ndarray):
    def astype(self, to):
        return numpy.asarray(self).astype("float32").astype(to)
empty = numpy.empty
numpy.empty = lambda *shape: empty(*shape).view(Twice)
"""


def via(library, *arguments, **options):
    return dtprobe("verify", "-d", "cpu", "--via", library, "--json", *arguments, **options)


def verdicts(run):
    return {
        name: (result["status"], result["behaviour"])
        for name, result in run.results.items()
        if result["status"] != "pass"
    }


def planted_torch(folder, lines):
    package("torch")
    start = f"import sys, torch\nsys.path.append({str(Path(__file__).parent)!r})\n"
    return interpreter(folder, f"{start}import torch_faults as faults\n{lines}")


def example(result):
    return " ".join(result["examples"][0][key] for key in ("input", "expected", "actual"))


def test_torch_rounds_twice_and_saturates():
    package("torch")
    run = via("torch")
    twice = [*WIDE, *(f"f64-to-{to}" for to in ("f16", "e5m2", "e4m3fnuz", "e5m2fnuz"))]
    saturating = [f"{of}-to-e4m3fn" for of in ("f32", "f16", "bf16", "e5m2", "e5m2fnuz")]
    lacking = [name for of in ("e2m3", "e3m2", "e2m1") for name in (f"f32-to-{of}", f"{of}-to-f32")]
    assert verdicts(run) == {
        **dict.fromkeys(twice, ("deviates", "rounds-twice")),
        **dict.fromkeys(saturating, ("deviates", "saturates")),
        "f64-to-e4m3fn": ("deviates", "rounds-twice+saturates"),
        **dict.fromkeys(lacking, ("skip", None)),
    }
    assert run.code == 0
    assert len(run.results) == 8 * 7 + 4 + 6
    assert run.results["f32-to-e4m3fn"]["overflow"] == "saturate"
    assert example(run.results["f64-to-f16"]) == "0x3FF0020000000001 0x3C01 0x3C00"
    small = [result for name, result in run.results.items() if re.match("b?f16|e[45]", name)]
    assert all(result["exhaustive"] for result in small)


def test_faults_planted_in_torch_are_found_on_every_path(tmp_path):
    found = {
        "f32-to-bf16": ("truncates", ""),
        "f16-to-e5m2": (None, "contiguous"),
        "f32-to-e4m3fn": ("rounds-twice", "contiguous"),
        "f32-to-f16": ("truncates+loses-nan", "contiguous"),
        "f32-to-e5m2": ("loses-nan", "an array of over 2^20 elements"),
        "f32-to-e5m2fnuz": (None, "an array of 3 elements at offset 3"),
        "bf16-to-f32": ("loses-nan", "an array of 97 elements"),
        "bf16-to-f16": (None, "transposed"),
        "bf16-to-e5m2": (None, "rows with gaps"),
        "e4m3fn-to-f32": (None, "repeated rows"),
        "e4m3fn-to-f16": (None, "repeated elements"),
        "e4m3fn-to-bf16": (None, "channels last"),
        "f16-to-bf16": ("loses-nan", "an array of 2 elements, strided"),
        "f16-to-f32": ("loses-nan", "an array of 4,099 elements"),
    }
    python = planted_torch(tmp_path, "torch.Tensor.to = faults.to")
    run = via("torch", "--python", python, "--check", ",".join([*found, "e5m2-to-f32"]))
    assert verdicts(run) == {name: ("fail", behaviour) for name, (behaviour, _) in found.items()}
    for name, (_, form) in found.items():
        assert run.results[name]["examples"][0]["form"].startswith(form)
    assert example(run.results["f16-to-e5m2"]) == "0x4880 0x48 0x49"
    assert run.results["f16-to-e5m2"]["examples"][1]["actual"] == "0x7B"
    # The first example is one that torch's known saturation does not explain.
    assert example(run.results["f32-to-e4m3fn"]) == "0x3F880001 0x39 0x38"
    assert "the known saturates" in run.results["f32-to-e4m3fn"]["reason"]


def test_a_sweep_through_torch_finds_a_truncated_tail(tmp_path):
    python = planted_torch(tmp_path, "torch.Tensor.to = faults.to")
    run = via("torch", "--python", python, "--check", "f32-to-bf16", "--exhaustive", prelude=SHORT)
    assert verdicts(run) == {"f32-to-bf16": ("fail", "truncates")}


def test_an_old_torch_is_not_excused_and_a_named_format_must_run(tmp_path):
    python = planted_torch(tmp_path, "torch.__version__ = '2.4.0+cu121'")
    run = via("torch", "--python", python, "--check", "f32-to-e4m3fn,f16-to-f32", "-f", "e2m1")
    assert verdicts(run)["f32-to-e4m3fn"] == ("fail", "saturates")
    assert verdicts(run)["f32-to-e2m1"] == ("skip", None)
    assert run.problems == [("error", "asked-not-run")]


def test_a_refusal_is_an_error_unless_the_device_lacks_the_format(stubs, tmp_path):
    lines = f"faults.pose_as_gpu({H100.uuid!r})\ntorch.Tensor.to = faults.refuse"
    words = ("verify", "-d", "gpu", "--via", "torch", "--python", planted_torch(tmp_path, lines))
    run = stubs.nvml(H100).dtprobe(*words, "--json", DTPROBE_MAX_ALLOC_SIZE=1 << 20)
    assert run.code == 3
    assert len(run.results) == 66
    statuses = [run.results[f"f32-to-{to}"]["status"] for to in ("bf16", "e5m2", "e5m2fnuz", "f16")]
    assert statuses == ["error", "error", "skip", "pass"]
    assert "cuda:0 has no e5m2fnuz" in run.results["f32-to-e5m2fnuz"]["reason"]


def test_an_old_torch_gives_no_false_fail():
    run = via("torch", "--python", support.tool("torch-1.12/bin/python"))
    assert run.code == 0
    assert run.json["summary"]["pass"] == 10
    assert run.results["u32-to-bf16"]["status"] == "skip"


def test_jax_also_flushes_subnormals_to_and_from_f64():
    package("jax")
    run = via("jax", "--check", "f64-to-bf16,bf16-to-f64,f32-to-e2m1,f32-to-e2m3")
    assert verdicts(run) == {
        "f64-to-bf16": ("deviates", "flushes-subnormals+rounds-twice"),
        "bf16-to-f64": ("deviates", "flushes-subnormals"),
        "f32-to-e2m3": ("skip", None),
    }


def test_ml_dtypes_passes():
    run = via("ml_dtypes")
    assert run.code == 0
    assert verdicts(run) == {}
    assert len(run.results) == 11 * 10 + 4


@pytest.mark.parametrize("name", ["ml_dtypes", "torch", "jax"])
@pytest.mark.parametrize("most", [100, 1 << 16])
def test_each_library_folds_intervals_as_numpy_does(name, most, workers):
    first = np.array([0x3F800000, 0x3F807F00, 0xBF808001, 0x7F7FFF80, 0xFFFFFF00], np.uint32)
    last = first + np.array([255, 511, 255, 300, 255], np.uint32)
    types = {"source": "f32", "target": "bf16"}
    found = workers(name).call("casts.sweep", first, last, most=most, **types)
    for (anded, ored, done), low, high in zip(found.T, first.tolist(), last.tolist(), strict=True):
        inputs = np.arange(low, high + 1, dtype=np.uint32)
        outputs = workers(name).call("casts.cast", inputs, **types)
        assert done == len(inputs)
        # Which NaN torch gives depends on the length.
        if not np.isnan(inputs.view(np.float32)).any():
            assert anded == np.bitwise_and.reduce(outputs)
            assert ored == np.bitwise_or.reduce(outputs)


@pytest.fixture(scope="module")
def workers():
    started = {}

    def start(name):
        package(name)
        return started.get(name) or started.setdefault(name, Session(name, None, CPU))

    yield start
    for session in started.values():
        session.close()


def test_exhaustive_takes_the_intervals_through_the_library():
    run = via("ml_dtypes", "--check", "f32-to-bf16", "--exhaustive", prelude=SHORT)
    result = run.results["f32-to-bf16"]
    assert result["status"] == "pass"
    assert result["forms"][:2] == ["sweep", "contiguous"]


def test_ml_dtypes_0_6_rounds_twice(tmp_path):
    old = f"import sys\nsys.path.insert(0, {str(support.tool('ml_dtypes-0.6'))!r})"
    run = via("ml_dtypes", "--python", interpreter(tmp_path, old))
    assert {("deviates", "rounds-twice")} == set(verdicts(run).values())
    assert set(WIDE) <= set(verdicts(run))


@pytest.mark.parametrize(("version", "status"), [("0.6.0", "deviates"), ("0.7.0", "fail")])
def test_a_behaviour_is_known_only_where_the_catalog_cites_it(tmp_path, version, status):
    python = interpreter(tmp_path, TWICE.format(version=version))
    run = via("ml_dtypes", "--check", "f64-to-bf16", "--python", python)
    assert verdicts(run) == {"f64-to-bf16": (status, "rounds-twice")}


@pytest.mark.parametrize(("release", "rows"), [((2, 12, 1), 0), ((2, 13, 0), 1), ((3, 0), 1)])
def test_torch_saturates_from_2_13(release, rows):
    assert len(behaviours.known("torch", "f32-to-e4m3fn", release=release)) == rows


def test_every_known_behaviour_has_a_source():
    assert all(len(row.source) > 20 for row in behaviours.KNOWN)


def test_the_worker_needs_no_dtprobe_and_survives_a_talkative_start(tmp_path):
    python = interpreter(tmp_path, "import sys\nsys.modules['dtprobe'] = None\nprint('Welcome')")
    assert via("ml_dtypes", "--check", "bf16-to-f32", "--python", python).code == 0


def test_a_missing_library_is_a_clear_error(tmp_path):
    run = via("torch", "--python", interpreter(tmp_path, flags="-S"))
    assert run.code == 3
    assert "torch is not installed" in run.err
    assert via("torch", "--python", tmp_path / "none").refused("not a program")


@pytest.mark.parametrize(
    ("script", "says"),
    [("echo 'conda: not found' >&2; exit 127", "status 127; its output ended: conda: not found"),
     (f'PYTHONHOME=/nowhere exec {sys.executable} "$@"', "No module named 'encodings'")],
)  # fmt: skip
def test_an_interpreter_that_cannot_start_is_quoted(tmp_path, script, says):
    python = support.write(tmp_path, {"python": f"#!/bin/sh\n{script}\n"}) / "python"
    python.chmod(0o755)
    run = via("torch", "--python", python, "--check", "f32-to-bf16")
    assert run.code == 3
    assert says in run.results["f32-to-bf16"]["reason"]


def test_a_check_that_only_skips_is_no_pass():
    run = via("ml_dtypes", "-f", "tf32")
    assert run.code == 3
    assert run.problems == [("error", "nothing-ran")]


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_framework_that_sees_no_gpu_is_an_error_and_not_host_work(stubs, library):
    package(library)
    words = ("verify", "-d", "cuda:0", "--via", library, "--check", "f32-to-bf16", "--json")
    run = stubs.nvml(H100).dtprobe(*words, CUDA_VISIBLE_DEVICES=H100.uuid)
    assert run.code == 3
    assert run.results["f32-to-bf16"]["status"] == "error"
    assert "sees no such GPU" in run.results["f32-to-bf16"]["reason"]


def test_the_frameworks_device_must_be_the_selected_one(stubs, tmp_path):
    python = planted_torch(tmp_path, "faults.pose_as_gpu('another')")
    words = ("verify", "-d", "gpu", "--via", "torch", "--python", python)
    run = stubs.nvml(H100).dtprobe(*words, "--json")
    assert run.code == 3
    assert "the device opened is another" in run.err
