"""GPU architecture names, as people and drivers spell them."""

from __future__ import annotations

import re

from dtprobe.core.problems import InputError


def parse(spelling: str) -> str:
    """`SM_90a`, `9.0` and `compute_90` are sm_90; `gfx90a:sramecc+:xnack-` is gfx90a."""
    text = spelling.strip().lower()
    nvidia = r"(?:sm|compute|cc)?[_ -]?([1-9][0-9]?)[._]?([0-9])[af]?(?:\+ptx|-real|-virtual)?"
    if match := re.fullmatch(nvidia, text):
        return sm_name(int(match[1]), int(match[2]))
    amd = r"(?:amdgcn-amd-amdhsa--)?(gfx(?:[6-9]|1[0-9])[0-9a-f]{2})(?::(?:sramecc|xnack)[+-])*"
    if match := re.fullmatch(amd, text):
        return match[1]
    hint = "Write it like sm_75, 7.5 or gfx90a."
    if text == "gfx9010":
        hint = "Some tools print this for gfx90a."
    raise InputError(f"{spelling!r} is not a GPU architecture", hint)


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


def vendor(arch: str) -> str:
    return "NVIDIA" if sm_number(arch) else "AMD"
