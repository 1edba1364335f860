"""The ways to divide a model among devices, and whether each gives it enough memory."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from dtprobe.catalog.memory import Reserve
from dtprobe.models.dimensions import Dimensions
from dtprobe.models.kv_cache import divide_up
from dtprobe.policy.engine import Sizing
from dtprobe.policy.needs import Needs
from dtprobe.policy.shards import Shard

# single: one device holds it all. parallel: tensor and pipeline parallelism, with equal shares.
# layers: each device takes as many whole layers as it has room for. sharded: FSDP or ZeRO-3.
SplitKind = Literal["single", "parallel", "layers", "sharded"]
# Few hosts have more GPUs than this, and `--arch 16xH100` does not say how they are spread.
_WIDEST_TENSOR_PARALLEL = 8


class Capacity(NamedTuple):
    """One shard's memory, and the part of it that is kept in reserve."""

    shard: Shard
    memory: int
    reserve: Reserve

    @property
    def usable(self) -> int:
        return self.memory - self.reserve.bytes


class Split(NamedTuple):
    kind: SplitKind
    # The shard with the most usable memory comes first.
    capacities: Sequence[Capacity]
    tensor_parallel: int = 1

    @property
    def pipeline_parallel(self) -> int:
        return len(self.capacities) // self.tensor_parallel if self.kind == "parallel" else 1

    def holds(self, needs: Needs) -> bool:
        divisible = needs.divisible_bytes(self.tensor_parallel)
        activations, layers = needs.activation_bytes(), needs.dimensions.layers
        if self.kind == "layers":
            spaces = [max(each.usable - activations, 0) for each in self.capacities]
            if not (layers and divisible):
                return 0 < sum(spaces) >= divisible
            return sum(space * layers // divisible for space in spaces) >= layers
        if self.kind == "sharded":
            divisible = divide_up(divisible, len(self.capacities))
        elif layers:
            divisible = divisible * divide_up(layers, self.pipeline_parallel) // layers
        return divisible + activations <= self.capacities[-1].usable


def allowed(
    capacities: Sequence[Capacity], dimensions: Dimensions, sizing: Sizing, *, training: bool
) -> list[Split]:
    """Return the splits that the model and the engine allow, in the order to prefer them."""
    capacities = sorted(capacities, key=lambda each: -each.usable)
    if training or sizing.splits == "parallel":
        # These do not mix a CPU with GPUs.
        capacities = [each for each in capacities if each.shard.device.kind == "gpu"] or capacities
    if not sizing.mixes_vendors:
        capacities = _of_one_vendor(capacities)
    if len(capacities) < 2:
        return [Split("single", capacities)] if capacities else []
    single = Split("single", capacities[:1])
    if training:
        # Each device takes an equal share, so smaller devices may be better left out.
        counts = {each.usable: at for at, each in enumerate(capacities, 1)}.values()
        return [single, *(Split("sharded", capacities[:n]) for n in reversed(counts) if n > 1)]
    if sizing.splits == "parallel":
        return [single, *_parallel(capacities, dimensions)]
    if sizing.splits == "either":
        by_layers = Split("layers", capacities[: dimensions.layers])
        return [single, *_parallel(capacities, dimensions), by_layers]
    host = max(_by_host(capacities), key=lambda own: sum(each.usable for each in own))
    return [single, Split("layers", host)] if len(host) > 1 else [single]


def _of_one_vendor(capacities: list[Capacity]) -> list[Capacity]:
    """A build of PyTorch drives one vendor's GPUs, so keep those that have the most memory."""
    memory: Counter[str | None] = Counter()
    for each in capacities:
        if each.shard.device.kind == "gpu":
            memory[each.shard.device.vendor] += each.usable
    best = max(memory, key=memory.__getitem__, default=None)
    devices = ((each, each.shard.device) for each in capacities)
    return [each for each, device in devices if device.kind != "gpu" or device.vendor == best]


def _parallel(capacities: Sequence[Capacity], dimensions: Dimensions) -> list[Split]:
    """Prefer the fewest pipeline stages, and then the widest tensor parallelism."""
    hosts = _by_host([each for each in capacities if each.shard.device.kind == "gpu"])
    widest = min(max(map(len, hosts), default=0), _WIDEST_TENSOR_PARALLEL)
    widths = filter(dimensions.allows_tensor_parallel, range(1, widest + 1))
    splits = [split for width in widths for split in _pipelines(hosts, width, dimensions)]
    splits.sort(key=lambda split: (split.pipeline_parallel, -split.tensor_parallel))
    return [split for split in splits if len(split.capacities) > 1]


def _pipelines(hosts: list[list[Capacity]], width: int, dimensions: Dimensions) -> Iterator[Split]:
    """Yield a split for each number of stages. A stage's GPUs are all on one host."""
    stages = [own[at : at + width] for own in hosts for at in range(0, len(own) - width + 1, width)]
    stages.sort(key=lambda stage: -stage[-1].usable)
    capacities: list[Capacity] = []
    most = dimensions.layers if dimensions.allows_pipeline_stages else None
    for stage in stages[: most or 1]:
        capacities = capacities + stage
        yield Split("parallel", capacities, width)


def _by_host(capacities: Sequence[Capacity]) -> list[list[Capacity]]:
    hosts: dict[int, list[Capacity]] = {}
    for each in capacities:
        hosts.setdefault(each.shard.host_index, []).append(each)
    return list(hosts.values())


def largest(limit: int, fits: Callable[[int], Split | None]) -> int:
    """Return the largest count up to the limit that fits, or 0 if none does."""
    return bisect_left(range(1, limit + 1), True, key=lambda count: not fits(count))
