"""Which modules to try keeping in f32, so that the rest can be f16."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from dtprobe.core.formats import F16
from dtprobe.core.grouping import grouped

# In each attempt, a layer stays in f32 if it reads or writes a value beyond this. The last attempt
# allows for a sum of many terms that each fit.
THRESHOLDS = (F16.max / 2, F16.max / 2, F16.max / 16)


class Layer(NamedTuple):
    """A module with weights of its own."""

    name: str
    peak: float
    parameters: int
    # The first of the layers that share its weights.
    owner: str


def candidates(layers: Sequence[Layer], threshold: float, suspects: Collection[str]) -> list[str]:
    """Return the layers to keep. `suspects` are the modules or weights that overflowed."""
    owners = {
        layer.owner
        for layer in layers
        if layer.peak > threshold
        or any(_within(layer.name, each) or _within(each, layer.name) for each in suspects)
    }
    return patterns(layer.name for layer in layers if layer.owner in owners)


def patterns(names: Iterable[str]) -> list[str]:
    """Replace names that differ only in their numbers by one pattern, for every block."""
    groups = grouped((in_every_block(name), name) for name in names)
    return [each for key, group in groups.items() for each in ([key] if group[1:] else group)]


def in_every_block(name: str) -> str:
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", name)


def share(layers: Sequence[Layer], kept: Collection[str], parameters: int) -> float:
    matching = (layer for layer in layers if any(fnmatchcase(layer.name, k) for k in kept))
    return sum({layer.owner: layer.parameters for layer in matching}.values()) / parameters


def _within(inner: str, outer: str) -> bool:
    return fnmatchcase(inner, outer) or fnmatchcase(inner, f"{outer}.*")
