"""Decide whether a model will run in the shards' memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dtprobe.catalog import memory
from dtprobe.core.devices import Device
from dtprobe.models.checkpoint import Checkpoint
from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.needs import Needs, estimate, unquantised_cache
from dtprobe.policy.request import Request
from dtprobe.policy.shards import Shard
from dtprobe.policy.sizing import PYTORCH_SIZING, UNKNOWN_SIZING, Sizing, small_margin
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


class Fit(NamedTuple):
    """A model's needs, set against the memory of the shards."""

    model: Checkpoint
    dtypes: Dtypes
    sizing: Sizing
    needs: Needs
    # The shards whose memory is known, and the others.
    capacities: Sequence[Capacity]
    unknown: Sequence[Shard]
    splits: Sequence[Split]

    @property
    def request(self) -> Request:
        return self.dtypes.request

    def safe_split(self, needs: Needs) -> Split | None:
        """Return the best split that holds these needs and leaves the margin."""
        return next((split for split in self.splits if split.holds(needs, safely=True)), None)

    @property
    def split(self) -> Split | None:
        """The best safe split for all that is known of the needs, or else the largest tight one."""
        tight = (split for split in self.splits if split.holds(self.needs, safely=False))
        safe = self.safe_split(self.needs)
        return safe or max(tight, key=lambda split: len(split.capacities), default=None)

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
    def has_unsized_splits(self) -> bool:
        """Whether the engine may have other ways to split the model, such as across hosts."""
        hosts = {capacity.shard.host_index for capacity in self.capacities}
        has_stages = self.sizing.splits != ("tensor",) and self.model.dimensions.layers
        width = max((split.tensor_parallel for split in self.splits), default=1)
        copies_cache = self.needs.cache_bytes(width) * width > self.needs.cache_bytes()
        return not self.request.training and (len(hosts) > 1 or copies_cache or not has_stages)

    @property
    def searched(self) -> str:
        return "split that dtprobe sizes" if self.has_unsized_splits else "split that it allows"

    @property
    def lacks_memory(self) -> bool:
        if self.split or self.unknown:
            return False
        return self.shortfall > 0 or not self.has_unsized_splits

    @property
    def fits(self) -> bool | None:
        if self.lacks_memory or self.is_past_limit:
            return False
        return True if self.needs.is_known and self.safe_split(self.needs) else None

    @property
    def is_tight(self) -> bool:
        needs_margin = self.known_split and not self.safe_split(self.needs)
        return bool(needs_margin) and not (self.is_past_limit or self.unknown)

    @property
    def starts(self) -> bool:
        """Whether the split leaves what a server's named release needs of the margin."""
        if not ((split := self.split) and (margin := self.sizing.start_margin)):
            return False
        gpus = len(split.capacities)
        capacities = [
            each._replace(margin=margin(each.shard.device, each.memory, self.model, gpus))
            if _has_engines_reserve(each.shard.device)
            else each
            for each in split.capacities
        ]
        return split._replace(capacities=capacities).holds(self.needs, safely=True)

    @property
    def max_context(self) -> int | None:
        if not (self.needs.is_known and self.needs.grows_with_context and self.capacities):
            return None
        limit = self.model.dimensions.context_limit
        longest = largest(
            limit or _LONGEST_CONTEXT, lambda n: self.safe_split(self.needs._replace(context=n))
        )
        # More could fit on a shard whose memory is unknown, and something could in the margin.
        is_certain = longest == limit or not (self.unknown or (not longest and self.fits is None))
        return longest if is_certain and longest != _LONGEST_CONTEXT else None

    @property
    def in_use(self) -> Sequence[Capacity]:
        return split.capacities if (split := self.split) else self.capacities

    @property
    def shards(self) -> list[Shard]:
        return sorted((each.shard for each in self.in_use), key=lambda shard: shard.position)

    @property
    def cache_dtype(self) -> str | None:
        if not (self.needs.cache and self.needs.cache.parts):
            return None
        return self.request.cache_dtype or unquantised_cache(self.dtypes, self.sizing)

    @property
    def usage(self) -> Usage:
        needs, capacities = self.needs, self.in_use
        # Key-value heads are copied where there are fewer of them than GPUs.
        width = split.tensor_parallel if (split := self.split) else 1
        return Usage(
            weights=needs.weights or needs.least_weights,
            training=needs.training or 0,
            cache=needs.cache_bytes(width) * width,
            activations=needs.activation_bytes * max(len(capacities), 1),
            reserve=sum(capacity.reserve for capacity in capacities),
        )

    @property
    def margin(self) -> int:
        return sum(capacity.margin for capacity in self.in_use)

    @property
    def shortfall(self) -> int:
        """The bytes that the model needs beyond the memory of all the shards together."""
        return sum(self.usage) - sum(capacity.memory for capacity in self.capacities)

    def at(self, context: int) -> Fit:
        return self._replace(needs=self.needs._replace(context=context))

    def on(self, capacities: Sequence[Capacity]) -> Fit:
        splits = allowed(capacities, self.model, self.sizing, training=self.request.training)
        return self._replace(capacities=capacities, splits=splits)


def assess(model: Checkpoint, dtypes: Dtypes) -> Fit:
    sizing = _sizing(model, dtypes)
    capacities, unknown = [], []
    for shard in _with_own_memory(dtypes.shards):
        # A GPU that a mask may hide cannot be counted on.
        if shard.device.visible is not None and (size := shard.device.memory_bytes):
            capacities.append(_capacity(shard, size, sizing, model))
        else:
            unknown.append(shard)
    device = max(dtypes.devices, key=lambda each: each.memory_bytes or 0)
    beyond = sizing.beyond_window(device, device.memory_bytes or 0, dtypes.request.batch or 1)
    needs = estimate(model, dtypes, sizing, beyond_window=beyond)
    fit = Fit(model, dtypes, sizing, needs=needs, capacities=(), unknown=unknown, splits=())
    return fit.on(capacities)


def _capacity(shard: Shard, size: int, sizing: Sizing, model: Checkpoint) -> Capacity:
    device = shard.device
    if not _has_engines_reserve(device):
        sizing = Sizing(reserve=memory.reserve, margin=small_margin)
    return Capacity(shard, size, sizing.reserve(device, size), sizing.margin(device, size, model))


def _has_engines_reserve(device: Device) -> bool:
    return device.kind == "gpu" and not (device.arch or "").startswith("apple")


def _sizing(model: Checkpoint, dtypes: Dtypes) -> Sizing:
    """Use the engine's own sizing, or else that of what will most likely run the model."""
    training = dtypes.request.training
    if dtypes.engine and dtypes.engine.sizing is not UNKNOWN_SIZING and not training:
        return dtypes.engine.sizing
    if training or not model.generates:
        return PYTORCH_SIZING
    if model.gguf:
        from dtprobe.policy.engines import llama_cpp

        return llama_cpp.ENGINE.sizing
    return UNKNOWN_SIZING


def _with_own_memory(shards: Sequence[Shard]) -> list[Shard]:
    """Leave out an integrated GPU whose host's CPU is a shard too, since they share one memory."""
    with_cpu = {shard.host_index for shard in shards if shard.device.id == "cpu"}
    return [s for s in shards if not (s.host_index in with_cpu and _shares_host_memory(s.device))]


def _shares_host_memory(device: Device) -> bool:
    return device.id != "cpu" and device.uses_host_memory
