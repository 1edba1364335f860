"""`verify --via`, against what is known of the real libraries."""

import pytest

from dtprobe.catalog import behaviours
from tests import support
from tests.stubs import H100
from tests.support import dtprobe, interpreter, package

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


def test_torch_rounds_twice_and_saturates():
    package("torch")
    run = via("torch")
    twice = dict.fromkeys(WIDE, ("deviates", "rounds-twice"))
    assert verdicts(run) == {**twice, "f32-to-e4m3fn": ("deviates", "saturates")}
    narrow = run.results["f32-to-bf16"]
    assert (run.code, narrow["route"], narrow["forms"]) == (0, "library", ["contiguous", "strided"])


def test_jax_also_flushes_subnormals_from_f64():
    package("jax")
    run = via("jax", "-f", "bf16", "-f", "e2m3")
    assert verdicts(run) == {
        **dict.fromkeys(WIDE, ("deviates", "rounds-twice")),
        "f64-to-bf16": ("deviates", "flushes-subnormals+rounds-twice"),
        "f32-to-e2m3": ("skip", None),
        "e2m3-to-f32": ("skip", None),
    }


def test_ml_dtypes_passes():
    run = via("ml_dtypes")
    assert (run.code, verdicts(run), len(run.results)) == (0, {}, 25)


def test_exhaustive_takes_all_inputs_through_the_library():
    result = via("ml_dtypes", "--check", "f32-to-bf16", "--exhaustive").results["f32-to-bf16"]
    assert (result["status"], result["inputs"]) == ("pass", 2**32)


def test_ml_dtypes_0_6_rounds_twice(tmp_path):
    old = f"import sys\nsys.path.insert(0, {str(support.tool('ml_dtypes-0.6'))!r})"
    run = via("ml_dtypes", "-f", "bf16", "--python", interpreter(tmp_path, old))
    assert verdicts(run) == dict.fromkeys(WIDE, ("deviates", "rounds-twice"))


@pytest.mark.parametrize(("version", "status"), [("0.6.0", "deviates"), ("0.7.0", "fail")])
def test_a_behaviour_is_known_only_where_the_catalog_cites_it(tmp_path, version, status):
    python = interpreter(tmp_path, TWICE.format(version=version))
    run = via("ml_dtypes", "--check", "f64-to-bf16", "--python", python)
    assert verdicts(run) == {"f64-to-bf16": (status, "rounds-twice")}


def test_every_known_behaviour_has_a_source():
    assert all(len(row.source) > 20 for row in behaviours.KNOWN)


def test_the_worker_needs_no_dtprobe_and_survives_a_talkative_start(tmp_path):
    python = interpreter(tmp_path, "import sys\nsys.modules['dtprobe'] = None\nprint('Welcome')")
    assert via("ml_dtypes", "--check", "bf16-to-f32", "--python", python).code == 0


def test_a_missing_library_is_a_clear_error(tmp_path):
    run = via("torch", "--python", interpreter(tmp_path, flags="-S"))
    assert (run.code, "torch is not installed" in run.err) == (3, True)
    assert via("torch", "--python", tmp_path / "none").refused("not a program")


def test_a_check_that_only_skips_is_no_pass():
    run = via("ml_dtypes", "-f", "tf32")
    assert (run.code, run.problems) == (3, [("error", "nothing-ran")])


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_framework_that_sees_no_gpu_is_an_error_and_not_host_work(stubs, library):
    package(library)
    words = ("verify", "-d", "cuda:0", "--via", library, "--check", "f32-to-bf16", "--json")
    run = stubs.nvml(H100).dtprobe(*words, CUDA_VISIBLE_DEVICES=H100.uuid)
    assert (run.code, run.results["f32-to-bf16"]["status"]) == (3, "error")
    assert "sees no such GPU" in run.results["f32-to-bf16"]["reason"]


def test_the_frameworks_device_must_be_the_selected_one(stubs, tmp_path):
    package("torch")
    pose = """
import torch, types
torch.version.cuda, real = "12.8", torch.device
torch.device = lambda name, *_: real("cpu")
torch.cuda.device_count, torch.cuda.set_device = lambda: 1, id
torch.cuda.get_device_properties = lambda _: types.SimpleNamespace(name="H100", uuid="another")
"""
    words = ("verify", "-d", "gpu", "--via", "torch", "--python", interpreter(tmp_path, pose))
    run = stubs.nvml(H100).dtprobe(*words, "--json")
    assert (run.code, "the device opened is another" in run.err) == (3, True)
