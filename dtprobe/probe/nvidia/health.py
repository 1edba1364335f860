"""Warn of states of an NVIDIA GPU that matter to its user, but do not stop the probe."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dtprobe.core.devices import Device
from dtprobe.core.fallback import PROHIBITED
from dtprobe.core.health import memory_faults
from dtprobe.core.problems import Problem, warning

# nvmlComputeMode_t and CUcomputemode agree.
COMPUTE_MODES = {0: "default", 2: PROHIBITED, 3: "exclusive-process"}


def warnings(gpus: Iterable[Device]) -> Iterator[Problem]:
    for gpu in gpus:
        yield from memory_faults(gpu)
        if gpu.details.get("compute_mode") == PROHIBITED:
            message = f"{gpu.id}: its compute mode is prohibited, so no program can use it"
            hint = "An administrator can change that with `nvidia-smi -c DEFAULT`."
            yield warning("compute-prohibited", message, hint, gpu.id)
