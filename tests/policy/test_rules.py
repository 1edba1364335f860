"""The table of types, the options that override it, and the policy that shards share."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtprobe import choose_policy
from dtprobe.catalog.gpus import BY_ARCH, ROWS
from tests.policy.helpers import codes
from tests.stubs import MI210
from tests.support import dtprobe

TABLE = {
    "bf16": "sm_80 sm_86 sm_89 sm_90 sm_100 sm_121 gfx90a gfx942 gfx950 gfx1100 gfx1151 gfx1201",
    "f16": "sm_60 sm_70 sm_72 sm_75 gfx900 gfx906 gfx908 gfx90c gfx1010 gfx1032",
    "f32": "sm_35 sm_50 sm_53 sm_61 sm_62 gfx803",
}


def policy(archs, **request):
    return choose_policy(arch=archs.split(), **request)


def roles(archs, **request):
    common = policy(archs, **request).common
    return f"{common.weights} {common.compute} {common.activations}"


@pytest.mark.parametrize(("dtype", "arch"), [(d, a) for d in TABLE for a in TABLE[d].split()])
def test_the_table(dtype, arch):
    weights = "bf16" if arch == "gfx908" else dtype
    assert roles(arch) == f"{weights} {weights} {dtype}"


def test_every_catalog_row_has_a_source():
    assert all(row.source and len(row.cells.split()) == 9 for row in ROWS)


@pytest.mark.parametrize(
    ("archs", "common", "limited_by"),
    [
        ("sm_80 gfx942", "bf16 bf16 bf16", []),
        ("sm_90 sm_75 sm_70", "f16 f16 f16", ["sm_70", "sm_75"]),
        ("sm_90 sm_75 sm_61", "f32 f32 f32", ["sm_61"]),
        ("gfx908 gfx90a", "bf16 bf16 f16", ["gfx908"]),
    ],
)
def test_the_common_policy(archs, common, limited_by):
    decided = policy(archs).common
    assert roles(archs) == common
    assert decided.limited_by == limited_by
    assert decided.mixed == bool(limited_by)
    assert ("--needs-range" in decided.reason) == (decided.activations == "f16")


@given(
    st.lists(st.sampled_from(list(BY_ARCH)), min_size=1, max_size=6), st.randoms(), st.booleans()
)
def test_order_does_not_matter(archs, random, needs_range):
    first = policy(" ".join(archs), needs_range=needs_range).common
    random.shuffle(archs)
    assert policy(" ".join(archs), needs_range=needs_range).common == first


@pytest.mark.parametrize(
    ("arch", "asked", "wanted"),
    [
        ("sm_75", {"needs_range": True}, "f32 f32 f32"),
        ("gfx908", {"needs_range": True}, "bf16 bf16 bf16"),
        ("sm_90", {"dtype": "f16"}, "bf16 bf16 f16"),
        ("sm_90", {"dtype": "f16", "needs_range": True}, "bf16 bf16 f16"),
        ("sm_90", {"dtype": "f16", "force_f32": True}, "bf16 bf16 f32"),
    ],
)
def test_precedence(arch, asked, wanted):
    assert roles(arch, **asked) == wanted


def test_a_dtype_that_is_not_native_is_obeyed_with_a_warning():
    decided = policy("sm_75", dtype="bf16")
    assert decided.common.activations == "bf16"
    assert codes(decided) == ["dtype-not-native"]


@pytest.mark.parametrize(
    ("archs", "fp8"),
    [("sm_89 gfx950", "e4m3fn"), ("gfx942", "e4m3fnuz"), ("sm_90 gfx942", None), ("sm_86", None)],
)
def test_fp8_is_the_flavour_that_all_multiply(archs, fp8):
    assert policy(archs).common.fp8 == fp8


@pytest.mark.parametrize(("arch", "dtype"), [("sm_130", "bf16"), ("gfx1300", "f32")])
def test_an_architecture_outside_the_catalog_gets_a_warning(arch, dtype):
    assert policy(arch).common.activations == dtype
    assert codes(policy(arch)) == ["unknown-architecture"]


def test_architectures_are_spelled_as_people_do():
    spellings = "sm_75,sm75,7.5,SM_90a,gfx90a:sramecc+:xnack-"
    archs = [d["arch"] for d in dtprobe("policy", "--arch", spellings, "--json").json["devices"]]
    assert archs == ["sm_75", "sm_75", "sm_75", "sm_90", "gfx90a"]
    assert dtprobe("policy", "--arch", "gfx9010").refused("gfx90a")


def test_the_flag_beats_the_variable_and_only_a_bad_flag_is_refused():
    def value(*flags, setting):
        return dtprobe("policy", "--arch", "9.0", "--value", *flags, env={"DTPROBE_DTYPE": setting})

    assert value(setting="torch.float16").out == "f16\n"
    assert value("--dtype", "FP32", setting="half").out == "f32\n"
    ignored = value(setting="int8")
    assert ignored.code == 0
    assert ignored.out == "bf16\n"
    assert "ignored" in ignored.err
    assert value("--dtype", "int8", setting="").refused("int8")


def test_require_names_the_shards_that_lack_a_format():
    words = ("policy", "--arch", "sm_90,sm_75,gfx942", "--json", "--require", "f16")
    assert dtprobe(*words).code == 0
    run = dtprobe(*words, "--require", "bfloat16", "--require", "e4m3fn")
    lacking = {each["format"]: each["lacking"] for each in run.json["requirements"]}
    assert run.code == 1
    assert lacking == {"f16": [], "bf16": ["sm_75"], "e4m3fn": ["sm_75", "gfx942"]}
    assert "bf16 is not native on sm_75" in run.err
    assert dtprobe("policy", "--arch", "sm_61", "--require", "f16").code == 1


def test_weights_that_are_pulled_down_name_the_cause():
    common = policy("gfx908 gfx906").common
    assert common.weights == "f16"
    assert not common.mixed
    assert common.limited_by == ["gfx906"]
    assert "--needs-range" in common.reason


def test_a_forced_type_is_not_contradicted_by_its_reason():
    assert "f16 " not in policy("gfx908", force_f32=True).common.reason.replace("bf16", "")
    assert "doubles" in policy("sm_75", dtype="f16", needs_range=True).common.reason


def test_shards_with_different_fp8_are_told_so():
    run = dtprobe("policy", "--arch", "sm_90,gfx942", "--require", "float8")
    assert run.code == 1
    assert "e4m3fn is not native on gfx942" in run.err
    assert dtprobe("policy", "--arch", "gfx942", "--require", "fp8").code == 0


def test_a_format_that_the_catalog_is_unsure_of_is_not_called_missing():
    run = dtprobe("policy", "--arch", "sm_107", "--require", "int8")
    assert run.code == 1
    assert "int8 is not known to be native" in run.err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has KFD")
def test_a_policy_for_the_cpu_warns_that_the_gpus_are_hidden(stubs):
    run = stubs.kfd(MI210).dtprobe("policy", "--json", HIP_VISIBLE_DEVICES="-1")
    assert run.code == 0
    assert run.problems == [("warning", "gpus-hidden")]


def test_the_records_compare_hash_and_print_as_dataclasses_do():
    one, same, other = (choose_policy(arch=arch).devices[0] for arch in ("T4", "T4", "L4"))
    assert len({one, same, other}) == 2
    assert (
        repr(one.f32_matmul) == "F32Matmul(requested='strict', effective='f32', min_dimension=None)"
    )
