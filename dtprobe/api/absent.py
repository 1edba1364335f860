"""The GPUs that `--arch` asks about."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from dtprobe.catalog import architectures
from dtprobe.core.devices import Device, Machine
from dtprobe.documents.base import now


def machine(spellings: Sequence[str]) -> Machine:
    """As if they were on a host without a name."""
    seen: Counter[str] = Counter()
    devices = []
    for arch in map(architectures.parse, spellings):
        seen[arch] += 1
        name = arch if seen[arch] == 1 else f"{arch}#{seen[arch]}"
        devices.append(Device(name, "gpu", architectures.vendor(arch), arch=arch))
    return Machine(None, tuple(devices), created=now())
