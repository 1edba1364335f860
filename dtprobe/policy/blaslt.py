"""Find the cuBLASLt or hipBLASLt data type, compute type and epilogue for a matmul."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dtprobe.catalog import architectures
from dtprobe.catalog.blaslt import CUBLASLT, DATA_TYPES, HIPBLASLT, HIPBLASLT_ARCHS, BlasLibrary
from dtprobe.core import formats
from dtprobe.core.devices import Device
from dtprobe.core.problems import InputError, Problem, warning
from dtprobe.policy.native import fp8_flavour, is_native, not_native

ACTIVATIONS = ("none", "relu", "gelu-tanh", "swish")
# The plain epilogue and the one with a bias.
_EPILOGUES = {
    "none": ("DEFAULT", "BIAS"),
    "relu": ("RELU", "RELU_BIAS"),
    "gelu-tanh": ("GELU", "GELU_BIAS"),
    "swish": ("SWISH_EXT", "SWISH_BIAS_EXT"),
    "clamp": ("CLAMP_EXT", "CLAMP_BIAS_EXT"),
}
_FNUZ_OF = {"e4m3fn": "e4m3fnuz", "e5m2": "e5m2fnuz"}
_OTHER_FLAVOUR = _FNUZ_OF | {fnuz: ocp for ocp, fnuz in _FNUZ_OF.items()}


@dataclass(frozen=True, kw_only=True)
class BlasltNames:
    """The library's enumerators, each with its numeric value."""

    library: str | None = None
    dtype: str | None = None
    # True for OCP's fp8, False for AMD's FNUZ fp8, and None for other types.
    ocp: bool | None = None
    data_type: str | None = None
    data_type_value: int | None = None
    compute_type: str | None = None
    compute_type_value: int | None = None
    epilogue: str | None = None
    epilogue_value: int | None = None
    # The bounds of a clamp; otherwise empty.
    arguments: tuple[float, ...] | None = None


class Epilogue(NamedTuple):
    # One of ACTIVATIONS, or "clamp".
    kind: str
    bias: bool
    arguments: tuple[float, ...] = ()


def names_for(device: Device, dtype: str, wanted: Epilogue) -> BlasltNames:
    library = _library(device)
    name = _data_type(device, library, dtype)
    kind, bias, arguments = wanted
    epilogue = _EPILOGUES[kind][bias]
    if epilogue not in library.epilogues:
        raise InputError(f"{library.name} has no {kind} epilogue", "Apply it after the matmul.")
    suffix, value = DATA_TYPES[name]
    compute = "32I" if name in ("int8", "i32") else "32F"
    return BlasltNames(
        library=library.name,
        dtype=name,
        ocp=name in _FNUZ_OF if name in _OTHER_FLAVOUR else None,
        data_type=library.data_prefix + suffix,
        data_type_value=value,
        compute_type=library.compute_prefix + compute,
        compute_type_value=library.compute_types[compute],
        epilogue=library.epilogue_prefix + epilogue,
        epilogue_value=library.epilogues[epilogue],
        arguments=arguments,
    )


def warnings_about(names: BlasltNames) -> Iterator[Problem]:
    """Warn of the limits in cublasLtMatmul's documented tables of supported types."""
    if names.library != CUBLASLT.name:
        return
    if names.dtype in ("int8", "i32") and not str(names.epilogue).endswith("DEFAULT"):
        message = "cuBLASLt has no epilogue for an int8 matmul with i32 output"
        yield warning("blaslt-limit", message, "Apply the bias and activation after the matmul.")
    if names.dtype == "e5m2":
        yield warning("blaslt-limit", "cuBLASLt needs the other operand of e5m2 to be e4m3fn")


def _library(device: Device) -> BlasLibrary:
    if architectures.sm_number(device.arch):
        return CUBLASLT
    if not architectures.gfx_version(device.arch):
        raise InputError(
            f"{device.id} is neither an NVIDIA nor an AMD GPU, so it has no BLASLt",
            "Choose a GPU with -d, or ask about one with --arch gfx942.",
        )
    if not str(device.arch).startswith(HIPBLASLT_ARCHS):
        raise InputError(f"hipBLASLt has no kernels for {device.arch}", "Use rocBLAS there.")
    return HIPBLASLT


def _data_type(device: Device, library: BlasLibrary, spelling: str) -> str:
    if formats.means_fp8(spelling):
        if flavour := fp8_flavour([device]):
            return flavour
        raise InputError(f"fp8 is {not_native([device], 'e4m3fn')} on {device.arch}")
    name = formats.parse(spelling, tuple(formats.BY_NAME)).name
    if name not in DATA_TYPES:
        raise InputError(
            f"{name} is not a {library.name} type that dtprobe maps",
            f"Use fp8, or one of: {', '.join(DATA_TYPES)}.",
        )
    # i32 is the type that an int8 matmul accumulates in.
    needed = "int8" if name == "i32" else name
    if is_native(device, needed):
        return name
    hint = None
    if (other := _OTHER_FLAVOUR.get(name)) and is_native(device, other):
        flavour = "OCP" if other in _FNUZ_OF else "FNUZ"
        hint = f"Its fp8 is {flavour}, a different encoding: use --dtype {other}, or --dtype fp8."
    raise InputError(f"{name} is {not_native([device], needed)} on {device.arch}", hint)


def epilogue_for(
    activation: str,
    *,
    bias: bool,
    clips: tuple[float | None, float | None],
    slope: float | None,
    beta: float | None,
) -> Epilogue:
    """Raise InputError if no epilogue does this."""
    kind = activation.lower().replace("_", "-").replace("silu", "swish")
    lower, upper = clips
    if kind not in ACTIVATIONS:
        hint = f"Use one of: {', '.join(ACTIVATIONS)}."
        if kind.startswith("gelu"):
            hint = "The GELU epilogue is the tanh approximation: say gelu-tanh if that will do."
        raise InputError(f"no epilogue computes the activation {activation!r}", hint)
    if slope is not None:
        raise InputError("--slope asks for a leaky ReLU, which no epilogue computes")
    if beta not in (None, 1):
        raise InputError(f"--beta is {beta:g}, but the swish epilogue has a beta of 1")
    if lower is None and upper is None:
        return Epilogue(kind, bias)
    if kind != "relu":
        raise InputError("--lower-clip and --upper-clip apply only to --activation relu")
    if upper is None and lower == 0:
        return Epilogue(kind, bias)
    if lower is None or upper is None:
        raise InputError(
            "no epilogue clips on one side only, except ReLU's lower clip of 0",
            "Give both --lower-clip and --upper-clip.",
        )
    if not (math.isfinite(lower) and math.isfinite(upper) and lower <= upper):
        raise InputError(f"the clips {lower:g} and {upper:g} must be finite and in rising order")
    return Epilogue("clamp", bias, (lower, upper))
