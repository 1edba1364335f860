"""The faults of torch's CPU kernels that the sweeps find, each as narrow as it is known."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
F16_LARGEST = 65504


class Fault(NamedTuple):
    operations: str
    dtypes: tuple
    # The last release in which it was seen.
    until: str
    # Takes the call's inputs and the judge's mismatch.
    condition: Callable


def gives_no_number(inputs, mismatch):
    return not math.isfinite(mismatch.actual)


def exponential_overflows(inputs, mismatch):
    values, targets = inputs[-2:]
    return gives_no_number(inputs, mismatch) and (-values * targets).max() > math.log(F16_LARGEST)


def normalises_one_element(inputs, mismatch):
    return inputs[0].size == 1


def quotient_overflows(inputs, mismatch):
    largest = float(np.finfo(np.float32).max)
    return math.isnan(mismatch.actual) and (np.abs(inputs[0]) > largest * np.abs(inputs[1])).any()


def is_in_the_negative_tail(inputs, mismatch):
    return inputs[0][mismatch.index] < 0


FAULTS = (
    # It is NaN for every matrix larger than 1x1.
    Fault("matrix_exp linalg_matrix_exp", (BF16, F16), "2.14", gives_no_number),
    # exp(-x * y) is taken in f16, on the way to a small result.
    Fault("soft_margin_loss soft_margin_loss_backward", (F16,), "2.14", exponential_overflows),
    # x * rstd - mean * rstd does not cancel (pytorch/pytorch#188372).
    Fault("native_layer_norm", (BF16, F16), "2.14", normalises_one_element),
    Fault("layer_norm", (F32,), "1.12", normalises_one_element),
    Fault("fmod remainder", (BF16,), "2.10", quotient_overflows),
    # The powers of a norm are added in f16.
    Fault("dist pairwise_distance normalize", (F16,), "1.12", gives_no_number),
    # 1 + erf(x) is taken in bf16.
    Fault("gelu", (BF16,), "1.12", is_in_the_negative_tail),
)


def is_real_fault(reference, dtype, mismatch):
    return mismatch is not None and any(
        reference.name in fault.operations.split()
        and dtype in fault.dtypes
        and release(torch.__version__) <= release(fault.until)
        and fault.condition(reference.inputs, mismatch)
        for fault in FAULTS
    )


def release(version):
    return tuple(map(int, version.split(".")[:2]))


# What `kinds_sweep.py` finds: an operation, its kinds of input, the last release, and the reason.
FOUND_BY_AUDIT = (
    ("linalg_matrix_exp", "ties", "2.14", "is nan and"),
    # pytorch/pytorch#185770.
    ("gelu", "infinite infinite-bf16", "2.14", "is nan and should be inf"),
    # pytorch/pytorch#138385.
    ("softshrink", "nan", "2.5", "is 0 and should be nan"),
    # With fewer keys than a vector holds, a NaN is lost. The math back end keeps it.
    # pytorch/pytorch#141128 had it for any length.
    (
        "_scaled_dot_product_flash_attention_for_cpu",
        "nan infinite infinite-bf16",
        "2.14",
        "is 0 and should be nan",
    ),
)


def is_known_to_audit(finding, kind):
    return any(
        finding["operation"] == operation
        and kind in kinds.split()
        and release(torch.__version__) <= release(until)
        and reason in finding["reason"]
        for operation, kinds, until, reason in FOUND_BY_AUDIT
    )
