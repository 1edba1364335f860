"""Bit-exact models of real GPUs pass, and the probes describe them correctly."""

import numpy as np
import pytest

from dtprobe.catalog import rounding_models
from dtprobe.checks.matmul.bounds import PrecisionSpec, Shape
from dtprobe.checks.matmul.operands import to_codes, to_values
from dtprobe.core.formats import BF16, E2M1, E2M3, E4M3FN, E4M3FNUZ, E5M2, F16, F32, F64, INT8, TF32
from dtprobe.core.operations import MultiplyAdd
from dtprobe.reference.arithmetic import multiply_add
from dtprobe.reference.arithmetic.values import flushed, rounded
from tests.checks.matmul import host_matmuls
from tests.checks.matmul.host_matmuls import (
    LONG,
    ODD,
    ONE_ROW,
    SQUARE,
    check_matmul,
    exact,
    shortened,
)

# Its sums are as long as the largest square's, and it has too many outputs for deep split-K.
WIDE = Shape(258, 258, 4096)


def modelled(model, of, total=F32):
    def matmul(a, b):
        padding = ((0, 0), (0, -a.shape[1] % model.block))
        a, b = (to_codes(of, np.pad(shortened(x, of.precision), padding)) for x in (a, b))
        c = np.zeros((len(a), len(b)), np.uint32)
        found = multiply_add(MultiplyAdd(of, of, total, model.block), model, a[:, None], b[None], c)
        return to_values(total, found.astype(f"u{total.bits // 8}"))

    return host_matmuls.once_for_each(matmul)


@pytest.mark.parametrize(
    ("model", "of", "bits"),
    [
        pytest.param(rounding_models.nvidia(70, F16), F16, 23, id="V100"),
        pytest.param(rounding_models.nvidia(80, BF16), BF16, 24, id="A100"),
        pytest.param(rounding_models.nvidia(89, E4M3FN), E4M3FN, 13, id="Ada-fp8"),
        pytest.param(rounding_models.nvidia(90, F16), F16, 25, id="H100"),
        pytest.param(rounding_models.nvidia(90, E4M3FN, wgmma=True), E4M3FN, 13, id="H100-fp8"),
    ],
)
def test_tensor_cores_pass_and_show_their_width(model, of, bits):
    found = check_matmul(of, modelled(model, of), [ODD, LONG])
    assert found.status == "pass"
    assert found.reason is None
    assert found.input_bits == of.precision
    assert found.accumulator_fraction_bits == bits
    assert found.accumulator_rounding == "toward-zero"
    assert not found.flushes_subnormals


def test_truncation_in_a_long_sum_passes_where_no_16_bit_result_hides_it():
    """This error grows with the number of terms, and not with its square root."""
    spec = PrecisionSpec.summed_in(F16, F32, None)
    tensor_core = modelled(rounding_models.nvidia(70, F16), F16)
    assert check_matmul(F16, tensor_core, [Shape(4, 24, 4096)], spec=spec).status == "pass"


@pytest.mark.parametrize(
    ("arch", "of"), [("gfx90a", F16), ("gfx942", E4M3FNUZ), ("gfx1100", BF16), ("gfx1201", F16)]
)
def test_amds_matrix_instructions_pass(arch, of):
    found = check_matmul(
        of, modelled(rounding_models.amd(arch, of, matrix=True), of), [SQUARE], arch=arch
    )
    assert found.status == "pass"
    assert found.reason is None
    assert found.flushes_subnormals == (arch in ("gfx90a", "gfx1100"))


@pytest.mark.parametrize("sm", [80, 90])
def test_tf32_deviates_and_says_how_to_turn_it_off(sm):
    found = check_matmul(F32, modelled(rounding_models.nvidia(sm, TF32), TF32), [SQUARE, ONE_ROW])
    assert found.status == "deviates"
    assert found.behaviour == "tf32"
    assert found.input_bits == 11
    assert "TF32" in found.reason
    assert "JAX_DEFAULT_MATMUL_PRECISION=highest" in found.reason


def in_three(bits):
    def matmul(a, b):
        high_a, high_b = shortened(a, bits, np.rint), shortened(b, bits, np.rint)
        low_a, low_b = shortened(a - high_a, bits, np.rint), shortened(b - high_b, bits, np.rint)
        return exact(high_a, high_b) + exact(high_a, low_b) + exact(low_a, high_b)

    return matmul


@pytest.mark.parametrize(
    ("behaviour", "matmul"),
    [
        ("bf16", lambda a, b: exact(shortened(a, 8), shortened(b, 8))),
        ("tf32", lambda a, b: exact(rounded(F16, a), rounded(F16, b))),
        (
            "tf32",
            lambda a, b: exact(shortened(a, 11), shortened(b, 11)) if len(a) > 200 else exact(a, b),
        ),
        ("bf16x3", in_three(8)),
        ("tf32x3", in_three(11)),
    ],
    ids=["bf16", "f16", "only-when-large", "bf16x3", "tf32x3"],
)
def test_each_known_mode_deviates(behaviour, matmul):
    found = check_matmul(F32, matmul, [SQUARE, ODD])
    assert found.status == "deviates"
    assert found.behaviour == behaviour


@pytest.mark.parametrize(
    ("of", "parts", "shapes"),
    [(BF16, 2, [ODD]), (BF16, 8, [SQUARE, WIDE]), (F16, 8, [WIDE]), (BF16, 32, [LONG, ONE_ROW])],
)
def test_split_k_passes(of, parts, shapes):
    split = host_matmuls.once_for_each(host_matmuls.in_parts(exact, of, count=parts))
    found = check_matmul(of, lambda a, b: (split if a.shape[1] > 128 else exact)(a, b), shapes)
    assert found.status == "pass"
    assert found.reason is None


def test_split_k_on_a_tensor_core_passes_even_in_the_probes():
    found = check_matmul(
        BF16,
        host_matmuls.in_parts(modelled(rounding_models.nvidia(80, BF16), BF16), BF16, count=4),
        [ONE_ROW],
    )
    assert found.status == "pass"
    assert found.accumulator_fraction_bits == 24


def test_an_instruction_that_sums_in_f16_by_definition_passes():
    spec = PrecisionSpec.summed_in(F16, F16, None)
    found = check_matmul(F16, modelled(rounding_models.FMA, F16, F16), [ODD], spec=spec)
    assert found.status == "pass"
    assert found.accumulator_fraction_bits == 10
    assert found.accumulator_rounding == "nearest"


@pytest.mark.parametrize("of", [F64, TF32, E5M2, E2M3, E2M1, INT8], ids=lambda of: of.name)
def test_an_exact_matmul_passes_in_the_other_formats(of):
    spec = PrecisionSpec.summed_in(of, F32, None) if of == TF32 else None
    found = check_matmul(of, exact, [ODD, ONE_ROW], spec=spec)
    assert found.status == "pass"
    assert found.input_bits == getattr(of, "precision", 8)


def test_flushing_is_reported_and_is_no_fault():
    found = check_matmul(F16, lambda a, b: exact(flushed(F16, a), flushed(F16, b)))
    assert found.status == "pass"
    assert found.flushes_inputs
    assert not found.flushes_outputs
