"""Which formats a device computes in natively, and which type its architecture usually gets."""

from collections.abc import Iterable, Sequence

from dtprobe.catalog import BLOCK_FORMATS, architectures, block_level, gpus, levels
from dtprobe.core.devices import Device, Level
from dtprobe.policy.request import DTYPES


def table_type(device: Device) -> str:
    """Return the activation type that an architecture gets when nothing else is asked for."""
    if device.kind == "cpu":
        return "f32"
    if sm := architectures.sm_number(device.arch):
        if sm >= 80:
            return "bf16"
        return "f16" if sm >= 70 or sm == 60 else "f32"
    if (device.arch or "").startswith(("apple", "xe")):
        native = (name for name in ("bf16", "f16") if levels(device)[name].level.native)
        return next(native, "f32")
    major, minor, step = architectures.gfx_version(device.arch) or (0, 0, 0)
    is_cdna2_or_later = major == 9 and (minor in (4, 5) or (minor, step) == (0, 10))
    if major in (11, 12) or is_cdna2_or_later:
        return "bf16"
    return "f16" if major in (9, 10) else "f32"


def _level(device: Device, name: str) -> Level:
    return block_level(device, name) if name in BLOCK_FORMATS else levels(device)[name].level


def is_native(device: Device, name: str) -> bool:
    level = _level(device, name)
    if level is Level.UNKNOWN:
        # A GPU that is newer than the catalog has at least the types of its generation.
        return name in DTYPES and DTYPES.index(table_type(device)) >= DTYPES.index(name)
    return level.native


def is_undocumented(devices: Iterable[Device], name: str) -> bool:
    """Whether the catalog does not know if one of these devices has the format."""
    return any(_level(device, name) is Level.UNKNOWN for device in devices)


def not_native(devices: Iterable[Device], name: str) -> str:
    """Return the words for a format that these devices lack, or are not known to have."""
    return "not known to be native" if is_undocumented(devices, name) else "not native"


def fp8_flavour(devices: Iterable[Device]) -> str | None:
    """Return the kind of e4m3 that all these devices multiply: OCP's, or AMD's older FNUZ."""
    flavours = ["e4m3fn", "e4m3fnuz"]
    for device in devices:
        flavours = [name for name in flavours if is_native(device, name)]
    return flavours[0] if flavours else None


def native_halves(devices: Sequence[Device]) -> list[str]:
    """Return the 16-bit types that all these devices multiply, bf16 first."""
    return [name for name in ("bf16", "f16") if all(is_native(each, name) for each in devices)]


def is_in_catalog(device: Device) -> bool:
    return device.kind == "cpu" or gpus.row(device.arch) is not None
