"""The options of `verify`, in the form in which its checks use them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from dtprobe.checks.arithmetic.names import format_of
from dtprobe.checks.memory.names import MEMORY
from dtprobe.core import formats
from dtprobe.core.operations import Conversion
from dtprobe.core.problems import InputError
from dtprobe.runner.repeat import repeat_command

# One item of the widest conversion kernel has 32 lanes of 8 bytes.
_SMALLEST_BUFFER = 256
_LARGEST_BUFFER = 16 << 20
# The memory kernels work in blocks of this size.
_BLOCK_BYTES = 64 << 10
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}) ?(?:([kmgt])i?)?b?")


class MemoryOptions(NamedTuple):
    """What the `memory` check may take."""

    # The size to test on each device, or None for all that is free.
    nbytes: int | None
    # The most that each device whose memory is the host's may take.
    host_share: int
    # No device takes more once the host has less than this free, whoever has taken the rest.
    host_floor: int


class Options(NamedTuple):
    # None stands for the default, which depends on what the device or library has.
    conversions: tuple[Conversion, ...] | None = None
    # The arithmetic checks that were named.
    arithmetic: frozenset[str] = frozenset()
    # The formats whose arithmetic is checked wherever a device has an instruction for it.
    arithmetic_formats: frozenset[str] = frozenset(formats.NAMES)
    # By device id, the checks of memory and of copies that run in the device's own process.
    memory_checks: Mapping[str, frozenset[str]] = {}
    memory: MemoryOptions | None = None
    # The seconds that a burn-in should take.
    duration: float | None = None
    seed: int = 0
    exhaustive: bool = False
    via: str = "native"
    python: str | None = None
    strict: bool = False
    # The largest buffer that any check but `memory` may take.
    buffer_bytes: int = _LARGEST_BUFFER

    def wants(self, check: str, *, present: bool) -> bool:
        """Return whether to run an arithmetic check. `present` says that the device has it."""
        by_format = present and format_of(check) in self.arithmetic_formats
        return self.via == "native" and (by_format or check in self.arithmetic)

    def command(self, device: str, check: str, more: Mapping[str, object] | None = None) -> str:
        """Return the command that repeats one check. `more` has options of that check's own."""
        options = {
            "-d": device,
            "--check": check,
            "--memory": _spell(self.memory.nbytes) if check == MEMORY and self.memory else None,
            **(more or {}),
            "--via": None if self.via == "native" else self.via,
            "--python": self.python,
            "--exhaustive": self.exhaustive,
            "--strict": self.strict,
        }
        return repeat_command("verify", options)


def parse_memory(given: int | str) -> int | None:
    """Return the bytes of `--memory`, rounded up to whole blocks, or None for "all".

    K, M, G and T are powers of 1,024 however they are spelled, as they are for memory in Slurm
    and Docker, and on a graphics card's box.
    """
    text = str(given).strip().lower()
    if text == "all":
        return None
    hint = "Give a size with its unit, such as 512M or 8G, or give all."
    if not (match := _SIZE.fullmatch(text)):
        raise InputError(f"--memory cannot be {given!r}", hint)
    nbytes = float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")
    if nbytes < _BLOCK_BYTES:
        raise InputError(f"--memory {given} is less than the smallest test, of 64 KiB", hint)
    return -int(-nbytes // _BLOCK_BYTES) * _BLOCK_BYTES


def _spell(nbytes: int | None) -> str:
    if nbytes is None:
        return "all"
    unit, shift = next(
        each for each in zip("GMK", (30, 20, 10), strict=True) if nbytes % (1 << each[1]) == 0
    )
    return f"{nbytes >> shift}{unit}"


def buffer_bytes() -> int:
    """Return the size of the largest small buffer, which DTPROBE_MAX_ALLOC_SIZE may lower."""
    from dtprobe.probe.environment import max_allocation

    limit = min(max_allocation() or _LARGEST_BUFFER, _LARGEST_BUFFER)
    if limit < _SMALLEST_BUFFER:
        raise InputError(
            f"DTPROBE_MAX_ALLOC_SIZE is {limit}, and verify needs {_SMALLEST_BUFFER} bytes",
            "Raise it, or unset it.",
        )
    return limit
