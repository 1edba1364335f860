"""Kubernetes node labels, as a feature file for node-feature-discovery."""

import re
from collections.abc import Iterator, Sequence

from dtprobe.catalog import BLOCK_FORMATS
from dtprobe.core import formats
from dtprobe.policy.engine import Engine
from dtprobe.policy.native import fp8_flavour
from dtprobe.policy.request import Request
from dtprobe.policy.shards import Group, lacking

# node-feature-discovery can be set to deny any namespace but this one.
_PREFIX = "feature.node.kubernetes.io/dtprobe"


def _feature_file(dtype: str, groups: Sequence[Group], request: Request) -> str:
    lines = [f"{_PREFIX}.dtype={dtype}"]
    # Each key names the kind, so that a pod that asks for a GPU's bf16 never gets a CPU's.
    for kind in ("gpu", "cpu"):
        if of_kind := [each for each in groups if each.device.kind == kind]:
            lines += [f"{_PREFIX}.{kind}.{key}={value}" for key, value in _features(of_kind)]
    return "\n".join(lines)


def _features(groups: Sequence[Group]) -> Iterator[tuple[str, str]]:
    devices = [each.device for each in groups]
    yield "count", str(sum(len(each.shards) for each in groups))
    for key, values in (("arch", {d.arch for d in devices}), ("name", {d.name for d in devices})):
        if len(values) > 1:
            yield key, "mixed"
        elif value := _label_value(values.pop() or ""):
            yield key, value
    for name in (*formats.NAMES, *BLOCK_FORMATS):
        if not lacking(groups, name):
            yield name, "true"
    if fp8_flavour(devices):
        yield "fp8", "true"


def _label_value(text: str) -> str:
    """A label is up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-_.")[:63].rstrip("-_.")


ENGINE = Engine(title="node-feature-discovery", spell=_feature_file, loads_weights=False)
