"""Which modules to try keeping in f32, so that the rest can be f16."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from dtprobe.core.formats import F16

# For each attempt: a layer is kept if what it reads or writes is beyond this. The last is for
# a sum of many terms that each fit.
THRESHOLDS = (F16.max / 2, F16.max / 2, F16.max / 16)


class Layer(NamedTuple):
    """A module with weights of its own."""

    name: str
    peak: float
    parameters: int
    # The first of the layers that share its weights.
    owner: str


def candidates(layers: Sequence[Layer], threshold: float, suspects: Collection[str]) -> list[str]:
    """`suspects` are modules or weights known to overflow, which may have layers inside."""
    owners = {
        layer.owner
        for layer in layers
        if layer.peak > threshold
        or any(_within(layer.name, each) or _within(each, layer.name) for each in suspects)
    }
    return patterns(layer.name for layer in layers if layer.owner in owners)


def patterns(names: Iterable[str]) -> list[str]:
    """Names that differ only in their numbers stand for that layer of every block."""
    groups = defaultdict(list)
    for name in names:
        groups[in_every_block(name)].append(name)
    return [each for key, group in groups.items() for each in ([key] if group[1:] else group)]


def in_every_block(name: str) -> str:
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", name)


def share(layers: Sequence[Layer], kept: Collection[str], parameters: int) -> float:
    matching = (layer for layer in layers if any(fnmatchcase(layer.name, k) for k in kept))
    return sum({layer.owner: layer.parameters for layer in matching}.values()) / parameters


def _within(inner: str, outer: str) -> bool:
    return fnmatchcase(inner, outer) or fnmatchcase(inner, f"{outer}.*")
