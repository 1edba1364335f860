"""The ways to divide a model among devices, and whether each gives it enough memory."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from dtprobe.models.checkpoint import Checkpoint
from dtprobe.models.kv_cache import divide_up
from dtprobe.policy.needs import Needs
from dtprobe.policy.shards import Shard
from dtprobe.policy.sizing import Sizing

# Few hosts have more GPUs than this, and `--arch 16xH100` does not say how they are spread.
GPUS_IN_A_HOST = 8


class Capacity(NamedTuple):
    """One shard's memory, and the parts of it that an engine surely takes, and may take."""

    shard: Shard
    memory: int
    reserve: int
    margin: int

    def usable(self, *, safely: bool = False) -> int:
        return self.memory - self.reserve - (self.margin if safely else 0)


class Split(NamedTuple):
    # single: one device holds it all. parallel: tensor and pipeline parallelism, in equal shares.
    # layers: each device takes as many whole layers as it has room for. sharded: FSDP or ZeRO-3.
    kind: Literal["single", "parallel", "layers", "sharded"]
    capacities: Sequence[Capacity]
    tensor_parallel: int = 1
    pipeline_parallel: int = 1

    def holds(self, needs: Needs, *, safely: bool) -> bool:
        """`safely` leaves the margin free."""
        divisible = needs.divisible_bytes(
            self.tensor_parallel, self.pipeline_parallel, safely=safely
        )
        spaces = [each.usable(safely=safely) - needs.activation_bytes for each in self.capacities]
        layers = needs.layers or 1
        if self.kind == "layers":
            return sum(max(space, 0) * layers // (divisible or 1) for space in spaces) >= layers
        if self.kind == "sharded":
            return divide_up(divisible, len(spaces)) <= min(spaces)
        return divisible * divide_up(layers, self.pipeline_parallel) // layers <= min(spaces)


def allowed(
    capacities: Sequence[Capacity], model: Checkpoint, sizing: Sizing, *, training: bool
) -> list[Split]:
    """Return the splits that the model and the engine allow, in the order to prefer them."""
    if training or "layers" not in sizing.splits:
        capacities = _gpus(capacities) or capacities
    if not (capacities := sorted(capacities, key=lambda each: -each.usable())):
        return []
    splits, team = [Split("single", capacities[:1])], _team(capacities, sizing, training=training)
    if training:
        # Each device takes an equal share, so smaller devices may be better left out.
        counts = {each.usable(): at for at, each in enumerate(team, 1)}.values()
        return [*splits, *(Split("sharded", team[:n]) for n in reversed(counts) if n > 1)]
    gpus, sizes = _gpus(team), model.dimensions
    widest = min(GPUS_IN_A_HOST, len(gpus)) if "tensor" in sizing.splits else 0
    widths = [width for width in range(widest, 0, -1) if sizes.allows_tensor_parallel(width)]
    splits += [Split("parallel", gpus[:width], width) for width in widths if width > 1]
    if "stages" in sizing.splits and sizes.allows_pipeline_stages:
        # Stages are slower, so they serve only to use more GPUs.
        splits += [
            Split("parallel", gpus[: width * stages], width, stages)
            for stages in range(2, min(sizes.layers or 1, len(gpus)) + 1)
            for width in widths
            if widths[0] < width * stages <= len(gpus)
        ]
    is_even = len(team) in widths and team[0].memory == team[-1].memory
    if "layers" in sizing.splits and sizes.layers and len(team) > 1 and not is_even:
        splits.append(Split("layers", team[: sizes.layers]))
    return splits


def _gpus(capacities: Sequence[Capacity]) -> list[Capacity]:
    return [each for each in capacities if each.shard.device.kind == "gpu"]


def _team(capacities: list[Capacity], sizing: Sizing, *, training: bool) -> list[Capacity]:
    """Return the largest set of devices that can share a model. Only training spans hosts."""
    teams: dict[object, list[Capacity]] = {}
    for each in capacities:
        host = None if training else each.shard.host_index
        # A build of PyTorch drives one vendor's GPUs.
        vendor = None if sizing.mixes_vendors else each.shard.device.vendor
        teams.setdefault((host, vendor), []).append(each)
    return max(teams.values(), key=lambda team: sum(each.usable() for each in team))


def largest(limit: int, fits: Callable[[int], object]) -> int:
    """Return the largest count up to the limit that fits, or 0 if none does."""
    return bisect_left(range(1, limit + 1), True, key=lambda count: not fits(count))
