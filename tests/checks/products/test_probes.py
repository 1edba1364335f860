import numpy as np
import pytest

from dtprobe.checks.products import probes
from dtprobe.checks.products.measure import judge
from dtprobe.core.formats import BF16, E4M3FN, F16, F32, TF32
from tests.checks.products.unit import A100, A100_TF32, ADA_FP8, H100, H100_FP8, V100, Unit

RECORDINGS = {
    "V100/fp16": (V100, F16),
    "A100/fp16": (A100, F16),
    "A100/bf16": (A100, BF16),
    "A100/tf32": (A100_TF32, TF32),
    "H100/fp16": (H100, F16),
    "H100/bf16": (H100, BF16),
    "H100/E4M3": (H100_FP8, E4M3FN),
    "Ada/E4M3": (ADA_FP8, E4M3FN),
}


def words(folder, letter):
    [path] = folder.glob(f"{letter}_*")
    base = 16 if letter in "ab" else 2
    rows = [[int(word, base) for word in line.split()] for line in path.read_text().splitlines()]
    return np.array(rows, np.uint32).view(np.float32).astype(np.float64).squeeze()


def test_every_recording_is_replayed(test_data):
    folder = test_data / "tensor-core"
    assert {path.relative_to(folder).as_posix() for path in folder.glob("*/*")} == set(RECORDINGS)


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_model_reproduces_real_gpus_bit_for_bit(test_data, name):
    unit, of = RECORDINGS[name]
    a, b, c, d = (words(test_data / "tensor-core" / name, letter) for letter in "abcd")
    c *= name != "H100/E4M3"  # that recording was made with c = 0
    assert unit.dot(a, b, c, of).tolist() == d.tolist()
    for change in (-1, 1):
        other = unit._replace(fraction_bits=unit.fraction_bits + change)
        assert other.dot(a, b, c, of).tolist() != d.tolist()


@pytest.mark.parametrize(
    ("unit", "of", "rounding"),
    [
        (V100, F16, "toward-zero"), (A100, BF16, "toward-zero"), (H100, F16, "toward-zero"),
        (H100_FP8, E4M3FN, "toward-zero"), (Unit(23, 1, np.rint), F32, "nearest"),
        (Unit(23, 1, np.rint, flushes=True), F16, "nearest"),
        (Unit(24, 8, np.floor), BF16, "downward"),
    ],
)  # fmt: skip
def test_the_probes_recover_a_units_parameters(unit, of, rounding):
    found = probes.examine(unit.multiplier(of), of)
    assert (found.input_bits, found.accumulator_fraction_bits) == (of.precision, unit.fraction_bits)
    assert (found.flushes_inputs, bool(found.flushes_outputs)) == (unit.flushes, unit.flushes)
    assert found.accumulator_rounding == rounding
    assert judge(found, of, "torch") == ("pass", None)


@pytest.mark.parametrize(("bits", "mode"), [(11, "TF32"), (8, "bf16")])
def test_f32_that_is_silently_narrowed_deviates(bits, mode):
    found = probes.examine(A100_TF32._replace(input_bits=bits).multiplier(F32), F32)
    status, reason = judge(found, F32, "jax")
    assert (found.input_bits, status) == (bits, "deviates")
    assert mode in reason and "JAX_DEFAULT_MATMUL_PRECISION=highest" in reason


def test_probes_that_disagree_are_undetermined():
    def multiply(a, b):
        exact = np.arange(probes.SIZE) % 3 == 0
        return np.where(exact, V100.multiplier(F16)(a, b), ADA_FP8.multiplier(F16)(a, b) * 1.5)

    found = probes.examine(multiply, F16)
    assert (found.accumulator_fraction_bits, found.accumulator_rounding) == (None, "undetermined")


@pytest.mark.parametrize(("wrong", "says"), [(np.nan, "NaN"), (40.0, "error bound")])
def test_one_wrong_element_fails(wrong, says):
    def multiply(a, b):
        product = a @ b
        product[3, 7] += wrong
        return product

    status, reason = judge(probes.examine(multiply, F16), F16, "torch")
    assert (status, says in reason) == ("fail", True)
