"""GPU architecture names, as people and drivers spell them."""

import re

# Intel's own names (ocloc's), by the architecture and release of a GPU's IP version. From
# platforms.h in intel/compute-runtime.
_INTEL = {
    "xe-lp": (12, (0, 1, 2, 3, 4, 10)),
    "xe-hpg": (12, (55, 56, 57)),
    "xe-hpc": (12, (60,)),
    "xe-hpc-vg": (12, (61,)),
    "xe-lpg": (12, (70, 71)),
    "xe-lpgplus": (12, (74,)),
    "xe2-hpg": (20, (1, 2)),
    "xe2-lpg": (20, (4,)),
    "xe3-lpg": (30, (0, 1, 3, 4, 5)),
}


def parse(spelling: str) -> str | None:
    """`SM_90a`, `9.0` and `compute_90` are sm_90; `gfx90a:sramecc+:xnack-` is gfx90a."""
    text = spelling.strip().lower()
    nvidia = r"(?:sm|compute|cc)?[_ -]?([1-9][0-9]?)[._]?([0-9])[af]?(?:\+ptx|-real|-virtual)?"
    # A bare 580 or 970 is a card.
    if (match := re.fullmatch(nvidia, text)) and not re.fullmatch("[2-9][0-9]{2}", text):
        return sm_name(int(match[1]), int(match[2]))
    amd = r"(?:amdgcn-amd-amdhsa--)?(gfx(?:[6-9]|1[0-9])[0-9a-f]{2})(?::(?:sramecc|xnack)[+-])*"
    if match := re.fullmatch(amd, text):
        return match[1]
    if match := re.fullmatch(r"apple[_ -]?(m[1-9])", text):
        return f"apple-{match[1]}"
    intel = re.sub("[_ ]", "-", text).removeprefix("intel-")
    return intel if intel in _INTEL else None


def sm_name(major: int, minor: int) -> str:
    return f"sm_{major}{minor}"


def sm_number(arch: str | None) -> int | None:
    """75 for sm_75; None for anything that is not NVIDIA's."""
    match = re.fullmatch(r"sm_([0-9]{2,3})", arch or "")
    return int(match[1]) if match else None


def gfx_name(major: int, minor: int, step: int) -> str:
    """The major is decimal, the rest hex: 9.0.10 is gfx90a."""
    return f"gfx{major}{minor:x}{step:x}"


def gfx_version(arch: str | None) -> tuple[int, int, int] | None:
    match = re.fullmatch(r"gfx([6-9]|1[0-9])([0-9a-f])([0-9a-f])", arch or "")
    return (int(match[1]), int(match[2], 16), int(match[3], 16)) if match else None


def intel_name(ip_version: int) -> str | None:
    """From CL_DEVICE_IP_VERSION_INTEL: 10 bits of architecture, then 8 of release."""
    major, release = ip_version >> 22, ip_version >> 14 & 0xFF
    return next(
        (name for name, (m, some) in _INTEL.items() if m == major and release in some), None
    )


def vendor(arch: str) -> str:
    vendors = {"sm_": "NVIDIA", "gfx": "AMD", "xe": "Intel", "apple": "Apple"}
    return next(name for start, name in vendors.items() if arch.startswith(start))
