"""Check Apple's GPU through MLX or PyTorch, since dtprobe has no kernels for Metal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from dtprobe.core.devices import Device
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Result
from dtprobe.runner import Check, Plan, Suite
from dtprobe.system.interpreters import installed

# In order of preference.
LIBRARIES = ("mlx", "torch")
_NO_LIBRARY = (
    "Apple's GPU is checked through MLX or PyTorch, and neither is installed; install dtprobe "
    "with its `apple` extra, or name an interpreter that has one of them with --python"
)
_NO_KERNELS = "this needs dtprobe's own kernels, and it has none for Apple's GPU"


def with_apple_gpu(
    suite_for: Callable[[str], Suite], devices: Sequence[Device], *, via: str, python: str | None
) -> Suite:
    """Return the suite for `via`, in which a library stands in for dtprobe's kernels on Metal.

    `suite_for` makes a command's suite for one value of `--via`.
    """
    if via != "native" or not gpu_ids(devices):
        return suite_for(via)
    present = installed(python or sys.executable, LIBRARIES)
    # If the interpreter does not answer, the checks that start it will say what is wrong.
    libraries = LIBRARIES if present is None else present
    return _SplitSuite(suite_for(via), suite_for(libraries[0]) if libraries else None)


def gpu_ids(devices: Sequence[Device]) -> frozenset[str]:
    return frozenset(device.id for device in devices if is_gpu_id(device.id))


def is_gpu_id(device_id: str) -> bool:
    return device_id.startswith("metal:")


class _SplitSuite(NamedTuple):
    """Runs `library`'s checks on Apple's GPU, and `native`'s on every other device."""

    native: Suite
    library: Suite | None

    def expected(self, device: Device) -> Sequence[str]:
        return self._suite_of(device).expected(device)

    def plan(self, device: Device, cleanup: ExitStack) -> Plan:
        if not is_gpu_id(device.id):
            return self.native.plan(device, cleanup)
        possible = self.library.expected(device) if self.library else ()
        plan = self.library.plan(device, cleanup) if self.library and possible else Plan([], {})
        reason = _NO_KERNELS if self.library else _NO_LIBRARY
        impossible = (name for name in self.native.expected(device) if name not in possible)
        skips = [Check.skipped(name, reason) for name in impossible]
        return Plan([*plan.checks, *skips], plan.versions)

    def not_run(self, device: Device, name: str, status: Status, reason: str) -> Result:
        return self._suite_of(device).not_run(device, name, status, reason)

    def _suite_of(self, device: Device) -> Suite:
        return self.library if self.library and is_gpu_id(device.id) else self.native
