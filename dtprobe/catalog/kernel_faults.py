"""Bugs that releases of torch have on healthy machines.

`ops` still fails for them, and `doctor` only lists them. So a row must be as narrow as its bug, and
name only the releases in which `ops` has shown it, or that its source names. Its condition says in
which calls the bug shows, in which outputs, and what the error looks like.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

Release = tuple[int, ...]

_16_BITS, _FLOATS = ("bf16", "f16"), ("bf16", "f16", "f32")
_CHANNELS_LAST = "the channels-last layout"
_DEFAULT_OR_CUDNN = (None, "the cuDNN back end")


@dataclass(frozen=True, kw_only=True)
class WrongCall:
    """A call of `ops`, and one of its outputs that has wrong values."""

    operation: str
    format: str
    # The kind of torch device.
    device: str
    # The instruction sets of a CPU, as `show` names them.
    features: Collection[str]
    # The title of the back end that was selected. None if torch chose.
    backend: str | None
    # That of the first tensor.
    shape: tuple[int, ...]
    # What is unusual about the call: its case's note, and its tensors' layouts.
    conditions: tuple[str, ...]
    # The tensor whose gradient is wrong, counted from 1. None for the forward pass.
    gradient: int | None
    # The worst element, and the largest error that would have been sound there.
    actual: float
    expected: float
    allowed: float
    wrong_elements: int
    elements: int

    @property
    def error(self) -> float:
        """Infinite if the element is wrongly NaN."""
        return math.inf if math.isnan(error := abs(self.actual - self.expected)) else error

    def is_forward_with(self, *conditions: str) -> bool:
        """Return whether the forward pass is wrong, under one of these conditions."""
        return self.gradient is None and any(each in self.conditions for each in conditions)


@dataclass(frozen=True, kw_only=True)
class KnownBug:
    name: str
    # A clause that can follow "in which".
    description: str
    operations: tuple[str, ...]
    formats: tuple[str, ...]
    device: str = "cpu"
    backends: tuple[str | None, ...] = (None,)
    condition: Callable[[WrongCall], bool]
    # The first and the last that are known to have it, without their patch numbers.
    releases: tuple[Release, Release]
    # Whether the release after the last is known to be free of it.
    is_fixed: bool = False
    source: str | None = None

    def is_in(self, release: Release) -> bool:
        return self.releases[0] <= release[:2] <= self.releases[1]

    def sentence(self, release: Release) -> str:
        spelled = (".".join(map(str, each)) for each in dict.fromkeys(self.releases))
        verb = "is" if self.is_in(release) else "looks like"
        source = f" ({self.source})" if self.source else ""
        fix = " Later releases fix it." if self.is_fixed else ""
        bug = f"a known bug of torch {' to '.join(spelled)}{source}"
        return f"This {verb} {bug}, in which {self.description}.{fix}"


def _is_wrong_past_2_15_pixels(call: WrongCall) -> bool:
    """Half of these points lie before the limit, and are right."""
    is_large = math.prod(call.shape[2:]) > 2**15
    is_far = call.is_forward_with("points near the far corner of the image")
    return is_large and is_far and call.wrong_elements <= call.elements / 2


def _is_16_bit_sum_over_rows(call: WrongCall) -> bool:
    """Each row adds one rounding to a sum that grows as the root of their number."""
    rows, rounding = math.prod(call.shape[:-1]), 2**-8 if call.format == "bf16" else 2**-11
    # The largest error in 600 seeds was 2.5 times `rows * rounding`.
    return call.gradient in (2, 3) and rows >= 128 and call.error <= 8 * rows * rounding


def _has_lost_its_variance(call: WrongCall) -> bool:
    """A very large mean leaves no digit of it, so the result may then be anything."""
    is_slight = call.error <= 100 * call.allowed
    return _CHANNELS_LAST in call.conditions and (
        call.is_forward_with("a very large mean")
        or (is_slight and call.is_forward_with("a large mean", "only negative values"))
    )


def _has_overflowed_f16(call: WrongCall) -> bool:
    """An infinite variance leaves only the bias, and `rms_norm` has none."""
    is_long = call.gradient is None and max(call.shape) >= 2**15 - 1
    looks_so = call.actual == 0 if call.operation == "rms_norm" else call.error > 16 * call.allowed
    return looks_so and (is_long or call.is_forward_with("large values"))


KNOWN_BUGS = (
    KnownBug(
        name="grid-sample-16-bit-index",
        description="images of more than 32,768 pixels are read at the wrong address",
        operations=("grid_sample",),
        formats=_16_BITS,
        condition=_is_wrong_past_2_15_pixels,
        releases=((2, 6), (2, 14)),
    ),
    KnownBug(
        name="layer-norm-16-bit-gradient",
        description="the gradients of the weight and the bias lose digits over many rows",
        operations=("layer_norm",),
        formats=_16_BITS,
        condition=_is_16_bit_sum_over_rows,
        releases=((1, 12), (2, 14)),
    ),
    KnownBug(
        name="group-norm-large-mean",
        description="a large mean destroys the variance of a channels-last tensor",
        operations=("group_norm",),
        formats=("f32",),
        condition=_has_lost_its_variance,
        releases=((1, 12), (2, 14)),
    ),
    KnownBug(
        name="conv-transpose3d-weight-gradient",
        description="oneDNN's AVX-512 kernel gives a wrong gradient for some shapes of weight",
        operations=("conv_transpose3d",),
        formats=("bf16",),
        condition=lambda call: (
            call.gradient == 2
            and call.shape == (2, 32, 2, 4, 8)
            and "avx512f" in call.features
            and call.wrong_elements <= call.elements * 3 / 4
        ),
        releases=((2, 1), (2, 14)),
    ),
    KnownBug(
        name="gelu-of-infinity",
        description="oneDNN's kernel turns infinity into NaN",
        operations=("gelu",),
        formats=_FLOATS,
        condition=lambda call: (
            call.is_forward_with("inf in the input")
            and call.expected == math.inf
            and math.isnan(call.actual)
            and call.wrong_elements <= 2  # the case has two infinities
        ),
        releases=((2, 1), (2, 14)),
        source="pytorch/pytorch#185770",
    ),
    KnownBug(
        name="int-mm-zero-stride",
        description="oneDNN's AVX-512 VNNI kernel misreads a matrix with a stride of zero",
        operations=("_int_mm",),
        formats=("int8",),
        condition=lambda call: (
            call.is_forward_with("a stride of zero")
            and "avx512_vnni" in call.features
            and call.error > 255
        ),
        releases=((2, 4), (2, 14)),
    ),
    KnownBug(
        name="int-mm-saturates",
        description="the kernel for CPUs without VNNI is wrong for all but small values",
        operations=("_int_mm",),
        formats=("int8",),
        condition=lambda call: (
            "avx2" in call.features and "avx512_vnni" not in call.features and call.error > 16
        ),
        releases=((2, 4), (2, 5)),
        is_fixed=True,
        source="pytorch/pytorch#136746",
    ),
    KnownBug(
        name="norm-f16-overflow",
        description="large values and long rows overflow f16",
        operations=("batch_norm", "instance_norm", "rms_norm"),
        formats=("f16",),
        condition=_has_overflowed_f16,
        releases=((2, 3), (2, 5)),
        is_fixed=True,
    ),
    KnownBug(
        name="rms-norm-f16-small-values",
        description="small values lose digits",
        operations=("rms_norm",),
        formats=("f16",),
        condition=lambda call: (
            call.is_forward_with("small values") and call.error <= 32 * call.allowed
        ),
        releases=((2, 4), (2, 6)),
        is_fixed=True,
    ),
    # These were seen on an H100 or an H200.
    KnownBug(
        name="norm-past-2-32",
        description="every row past 2^32 elements is zero",
        operations=("layer_norm", "rms_norm"),
        formats=("bf16",),
        device="cuda",
        condition=lambda call: call.is_forward_with("more than 2^32 elements"),
        releases=((2, 11), (2, 11)),
        source="pytorch/pytorch#181555",
    ),
    KnownBug(
        name="attention-f32-mask",
        description="cuDNN misreads an f32 mask",
        operations=("scaled_dot_product_attention",),
        formats=_16_BITS,
        device="cuda",
        backends=_DEFAULT_OR_CUDNN,
        condition=lambda call: call.is_forward_with("an f32 mask"),
        releases=((2, 11), (2, 11)),
        source="pytorch/pytorch#191612",
    ),
    KnownBug(
        name="attention-hidden-row",
        description="cuDNN gives no zeros for a row that a boolean mask hides",
        operations=("scaled_dot_product_attention",),
        formats=_16_BITS,
        device="cuda",
        backends=_DEFAULT_OR_CUDNN,
        condition=lambda call: (
            call.is_forward_with("a mask that hides a whole row") and call.expected == 0
        ),
        releases=((2, 11), (2, 11)),
    ),
    KnownBug(
        name="avg-pool-channels-last-gradient",
        description="the gradient of a channels-last tensor is wrong if there is padding",
        operations=("avg_pool1d", "avg_pool2d"),
        formats=_FLOATS,
        device="cuda",
        condition=lambda call: call.gradient == 1 and _CHANNELS_LAST in call.conditions,
        releases=((2, 11), (2, 11)),
    ),
)


def has_known_bug(kernel: str, format: str, *, device: str, release: Release) -> bool:
    """Return whether some calls of a kernel, such as `native_layer_norm`, have a known bug.

    `format` is the result's, which for `_int_mm` is not that of its inputs.
    """
    return any(
        any(each in kernel for each in bug.operations)
        and (format in bug.formats or kernel == "_int_mm")
        for bug in KNOWN_BUGS
        if device == bug.device and bug.is_in(release)
    )


def matching_bug(call: WrongCall, release: Release) -> KnownBug | None:
    """Return the bug that this call looks like, unless the release is known to have fixed it."""
    for bug in KNOWN_BUGS:
        is_same_kernel = call.device == bug.device and call.backend in bug.backends
        is_same_call = call.operation in bug.operations and call.format in bug.formats
        is_fixed = bug.is_fixed and release[:2] > bug.releases[1]
        if is_same_kernel and is_same_call and not is_fixed and bug.condition(call):
            return bug
    return None
