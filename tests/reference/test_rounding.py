import csv
from dataclasses import replace

import gfloat.formats
import ml_dtypes
import numpy as np
import pytest

from dtprobe.checks.conversions.names import CHECKS
from dtprobe.core import formats
from dtprobe.core.operations import Rounding
from dtprobe.reference import cases, rounding
from dtprobe.reference.intervals import has_intervals, intervals, split
from dtprobe.reference.vectors import VECTORS
from dtprobe.shared.type_names import TYPES
from tests.reference import slow_reference

ALL = [
    *CHECKS.values(),
    replace(CHECKS["f32-to-e4m3fn"], saturating=True),
    replace(CHECKS["f32-to-e5m2"], saturating=True),
    replace(CHECKS["f32-to-tf32"], rounding=Rounding.NEAREST_AWAY),
    replace(CHECKS["f32-to-f16"], rounding=Rounding.TOWARD_ZERO),
]


def each(conversions):
    return pytest.mark.parametrize("conversion", conversions, ids=lambda c: c.name)


def same(conversion, inputs, expected, actual):
    return rounding.matches(conversion, inputs, expected, actual).all()


@each(ALL)
def test_the_reference_agrees_with_the_slow_one(conversion):
    inputs = cases.near_ties(conversion).inputs
    sample = np.random.default_rng(0).choice(inputs, 100)
    sample = np.concatenate([sample, inputs[:20], inputs[-40:]])
    if conversion.target.nan_code is None:
        sample = sample[~rounding.is_nan(conversion.source, sample)]
    ours = [conversion.target.value(int(code)) for code in rounding.convert(conversion, sample)]
    # They are compared as text, so that zeros differ by their sign and NaNs are equal.
    assert list(map(repr, ours)) == [
        repr(slow_reference.convert(conversion, int(c))) for c in sample
    ]


@each([check for check in CHECKS.values() if "tf32" not in check.name])
def test_the_reference_agrees_with_ml_dtypes(conversion):
    names = (TYPES[of.name] for of in (conversion.source, conversion.target))
    source, target = (getattr(ml_dtypes, name, name) for name in names)
    inputs, expected = cases.near_ties(conversion)
    with np.errstate(all="ignore"):
        values = rounding.stored(conversion.source, inputs).view(source).astype(target)
    assert same(
        conversion, inputs, expected, values.view(f"u{values.itemsize}").astype(expected.dtype)
    )


@each(ALL)
def test_cases_expect_what_rounding_each_input_gives(conversion):
    batches = [cases.near_ties(conversion)]
    batches += list(cases.far_from_ties(conversion))[::19]
    batches += cases.far_from_ties(conversion, stride=15, batch=1 << 18)
    for inputs, expected in batches:
        assert same(conversion, inputs, expected, rounding.convert(conversion, inputs))


@each(ALL)
def test_the_sensitive_inputs_are_among_those_near_ties(conversion):
    inputs, sensitive = cases.near_ties(conversion).inputs, cases.sensitive(conversion)
    assert (inputs[np.searchsorted(inputs, sensitive)] == sensitive).all()


@each([CHECKS[name] for name in VECTORS])
def test_no_input_is_both_near_a_tie_and_far_from_one(conversion):
    near = cases.near_ties(conversion).inputs
    for far in cases.far_from_ties(conversion, batch=1 << 20):
        assert (near.take(np.searchsorted(near, far.inputs), mode="clip") != far.inputs).all()


@pytest.mark.parametrize("stride", [1, 15])
def test_every_distance_from_a_tie_is_tried_on_both_sides(stride):
    far = np.concatenate(
        [c.inputs for c in cases.far_from_ties(CHECKS["f64-to-f16"], stride=stride)]
    )
    # Between 1 and 2, f16 drops 42 bits. The lowest bit that it keeps tells even from odd.
    found = set((far[far >> 52 == 0x3FF] % 2**43).tolist())
    offsets = [side * 2**k for k in range(1, 41) for side in (1, -1)]
    assert found == {tie + offset for tie in (2**41, 3 * 2**41) for offset in offsets}


@each([each for each in ALL if each.source.bits == 32 and has_intervals(each)])
def test_intervals_cover_every_input_once(conversion):
    first, last, expected = split(intervals(conversion), 1 << 17)[0]
    assert first[0] == 0
    assert last[-1] == 2**32 - 1
    assert (first[1:] == last[:-1] + 1).all()
    assert (first <= last).all()
    for ends in (first, last):
        assert same(conversion, ends, expected, rounding.convert(conversion, ends))


@pytest.mark.parametrize("name", VECTORS)
def test_the_reference_gives_the_known_answers(name):
    inputs = np.array(list(VECTORS[name]), rounding.code_type(CHECKS[name].source))
    answers = np.array(list(VECTORS[name].values()), np.uint32)
    assert same(CHECKS[name], inputs, answers, rounding.convert(CHECKS[name], inputs))


def test_every_published_vector_is_checked(test_data):
    with open(test_data / "bf16-vectors.csv") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        answer = 0x7FC0 if row["bf16_bits"].lower() == "nan" else int(row["bf16_bits"], 16)
        assert VECTORS[f"{row['source']}-to-bf16"][int(row["input_bits"], 16)] == answer
    assert len(rows) == sum(len(each) for name, each in VECTORS.items() if "to-bf16" in name)


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("f16", "binary16"), ("bf16", "bfloat16"), ("e4m3fn", "ocp_e4m3"), ("e5m2", "ocp_e5m2"),
     ("e2m3", "ocp_e2m3"), ("e3m2", "ocp_e3m2"), ("e2m1", "ocp_e2m1")],
)  # fmt: skip
def test_limits_agree_with_gfloat(name, theirs):
    ours, info = formats.BY_NAME[name], getattr(gfloat.formats, f"format_info_{theirs}")
    assert ours.max == info.max
    assert ours.min_normal == info.smallest_normal
    assert ours.min_subnormal == info.smallest_subnormal
    assert ours.precision == info.precision
