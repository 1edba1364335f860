"""Keep a reference from taking memory that the program needs."""

from __future__ import annotations

import os
from typing import Any

import torch

from ....shared.memory import free_on_host
from ...judge.verdicts import NoReferenceError

_SHARE_OF_FREE_MEMORY = 0.5
# Asking what is free takes a millisecond, so that is done only after this many bytes.
_BYTES_BETWEEN_LOOKS = 32 << 20
# What counts as free where the system does not say.
_ASSUMED_FREE = 2 << 30


class MemoryBudget:
    """Half of what is free at first, shared between the ranks if that is the host's memory."""

    def __init__(self, device: Any) -> None:
        self._device, self._uncounted = device, 0
        self._least_free: float | None = None

    def take(self, size: int) -> None:
        """Raise NoReferenceError if there is no room for this many more bytes."""
        self._uncounted += size
        if self._uncounted < _BYTES_BETWEEN_LOOKS:
            return
        self._uncounted, free = 0, self._free()
        if self._least_free is None:
            ranks = os.environ.get("LOCAL_WORLD_SIZE", "") if self._device.type == "cpu" else ""
            share = _SHARE_OF_FREE_MEMORY / (max(int(ranks), 1) if ranks.isdigit() else 1)
            self._least_free = free * (1 - share)
        if free - size < self._least_free:
            raise NoReferenceError("there is too little free memory to run it eagerly")

    def _free(self) -> int:
        if self._device.type != "cuda":
            free = free_on_host(0)
            return _ASSUMED_FREE if free is None else free
        cuda, device = torch.cuda, self._device
        cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return int(cuda.mem_get_info(device)[0] + cached)
