"""Decide whether a model will run in the shards' memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from dtprobe.catalog import memory
from dtprobe.core.devices import Device
from dtprobe.models.checkpoint import Checkpoint
from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.engine import PYTORCH_SIZING, UNKNOWN_SIZING, Sizes, Sizing
from dtprobe.policy.engines import llama_cpp
from dtprobe.policy.needs import Needs, estimate
from dtprobe.policy.request import Request
from dtprobe.policy.shards import Shard
from dtprobe.policy.splits import Capacity, Split, allowed, largest

# A model without a limit of its own is searched up to this context.
_LONGEST_CONTEXT = 1 << 30


class Usage(NamedTuple):
    """The bytes that a model takes on all the devices in use. An unknown part counts as 0."""

    weights: int
    training: int
    cache: int
    activations: int
    reserve: int


@dataclass(frozen=True)
class Fit:
    """A model's needs, set against the memory of the shards."""

    model: Checkpoint
    dtypes: Dtypes
    sizing: Sizing
    needs: Needs
    # The shards whose memory is known, and the others.
    capacities: Sequence[Capacity]
    unknown: Sequence[Shard]

    @property
    def request(self) -> Request:
        return self.dtypes.request

    @cached_property
    def splits(self) -> list[Split]:
        dimensions, training = self.model.dimensions, self.request.training
        return allowed(self.capacities, dimensions, self.sizing, training=training)

    @cached_property
    def split(self) -> Split | None:
        """The best split that holds all that is known of the model's needs."""
        return self.split_for(self.needs)

    @property
    def known_split(self) -> Split | None:
        """The split to report and to use. There is none if the weights' size is unknown."""
        return None if self.needs.weights is None else self.split

    @property
    def is_split(self) -> bool:
        return self.known_split is not None and self.known_split.kind != "single"

    @property
    def accepted_context(self) -> int:
        """The context, cut to the model's limit. Engines refuse a longer one."""
        return min(self.needs.context, self.model.dimensions.context_limit or self.needs.context)

    @property
    def is_past_limit(self) -> bool:
        return self.needs.context > self.accepted_context

    @property
    def lacks_memory(self) -> bool:
        return not self.split and not self.unknown

    @property
    def fits(self) -> bool | None:
        if self.lacks_memory or self.is_past_limit:
            return False
        return True if self.split and self.needs.is_known else None

    @cached_property
    def max_context(self) -> int | None:
        if not (self.needs.is_known and self.needs.grows_with_context and self.capacities):
            return None
        limit = self.model.dimensions.context_limit
        longest = largest(
            limit or _LONGEST_CONTEXT, lambda n: self.split_for(self.needs._replace(context=n))
        )
        # More could fit on a shard whose memory is unknown.
        is_certain = not self.unknown or longest == limit
        return longest if is_certain and longest != _LONGEST_CONTEXT else None

    @property
    def in_use(self) -> Sequence[Capacity]:
        return self.split.capacities if self.split else self.capacities

    @property
    def shards(self) -> list[Shard]:
        return sorted((each.shard for each in self.in_use), key=lambda shard: shard.position)

    @property
    def sizes(self) -> Sizes:
        split = self.known_split
        return Sizes(
            context=self.accepted_context,
            batch=self.request.batch,
            training=self.request.training,
            devices=len(split.capacities) if split else 1,
            tensor_parallel=split.tensor_parallel if split else 1,
            pipeline_parallel=split.pipeline_parallel if split else 1,
            fits_on_gpus=bool(self.fits) and all(s.device.kind == "gpu" for s in self.shards),
        )

    @property
    def usage(self) -> Usage:
        needs, capacities = self.needs, self.in_use
        # Key-value heads are copied where there are fewer of them than GPUs.
        width = self.split.tensor_parallel if self.split else 1
        return Usage(
            weights=needs.weights or needs.least_weights,
            training=needs.training or 0,
            cache=needs.cache_bytes(width) * width,
            activations=needs.activation_bytes() * max(len(capacities), 1),
            reserve=sum(capacity.reserve.bytes for capacity in capacities),
        )

    @property
    def shortfall(self) -> int:
        """The bytes that the model needs beyond the memory of all the shards together."""
        return sum(self.usage) - sum(capacity.memory for capacity in self.capacities)

    def split_for(self, needs: Needs) -> Split | None:
        return next((split for split in self.splits if split.holds(needs)), None)

    def on_copies(self, capacity: Capacity, count: int) -> Fit:
        """Return the fit on this many of one device, all on one host."""
        return replace(self, capacities=[capacity] * count, unknown=())


def assess(model: Checkpoint, dtypes: Dtypes) -> Fit:
    sizing = _sizing(model, dtypes)
    capacities, unknown = [], []
    for shard in _with_own_memory(dtypes.shards):
        # A GPU that a mask may hide cannot be counted on.
        if shard.device.visible is not None and (size := shard.device.memory_bytes):
            reserve = memory.reserve(shard.device, size, sizing.reserve)
            capacities.append(Capacity(shard, size, reserve))
        else:
            unknown.append(shard)
    largest_memory = max((capacity.memory for capacity in capacities), default=0)
    needs = estimate(model, dtypes, sizing, largest_memory=largest_memory)
    return Fit(model, dtypes, sizing, needs=needs, capacities=capacities, unknown=unknown)


def _sizing(model: Checkpoint, dtypes: Dtypes) -> Sizing:
    """Use the engine's own sizing, or else that of what will most likely run the model."""
    if dtypes.engine and dtypes.engine.sizing is not UNKNOWN_SIZING:
        return dtypes.engine.sizing
    if dtypes.request.training:
        return PYTORCH_SIZING
    return llama_cpp.SIZING if model.gguf else UNKNOWN_SIZING


def _with_own_memory(shards: Sequence[Shard]) -> list[Shard]:
    """Leave out an integrated GPU whose host's CPU is a shard too, since they share one memory."""
    with_cpu = {shard.host_index for shard in shards if shard.device.id == "cpu"}
    return [s for s in shards if not (s.host_index in with_cpu and _shares_host_memory(s.device))]


def _shares_host_memory(device: Device) -> bool:
    return device.id != "cpu" and (device.kind == "cpu" or bool(device.integrated))
