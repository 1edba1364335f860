"""The memory that a model needs for one use, apart from each device's reserve."""

from __future__ import annotations

from typing import Any, NamedTuple

from dtprobe.catalog import memory
from dtprobe.models.checkpoint import Checkpoint, bytes_per_value, total
from dtprobe.models.dimensions import Dimensions
from dtprobe.models.kv_cache import Allocation, Cache, divide_up
from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.parts import choose_parts
from dtprobe.policy.sizing import Sizing

DEFAULT_CONTEXT = 4096
# A shorter context than this is of no use to most people.
USEFUL_CONTEXT = 1024


class Needs(NamedTuple):
    """A part that is None is unknown. The sums leave it out, and so are lower bounds."""

    weights: int | None
    # The size in 16 bits of the parts that were read. It is used where the whole size is unknown.
    least_weights: int
    # Gradients, the optimiser's state and f32 copies of the weights. It is 0 for inference.
    training: int | None
    cache: Cache | None
    allocation: Allocation
    activations_per_token: int | None
    layers: int | None
    context: int
    batch: int

    @property
    def is_known(self) -> bool:
        return None not in (self.weights, self.training, self.cache, self.activations_per_token)

    @property
    def grows_with_context(self) -> bool:
        return bool((self.cache and self.cache.parts) or self.activations_per_token)

    def cache_bytes(self, tensor_parallel: int = 1) -> int:
        """Return the cache's size on each GPU of a tensor-parallel split."""
        cache = self.cache or Cache()
        return self.batch * cache.size(
            self.context, self.allocation, tensor_parallel=tensor_parallel
        )

    @property
    def activation_bytes(self) -> int:
        """What each device needs while it works on a batch, however the model is split."""
        return self.batch * self.context * (self.activations_per_token or 0)

    def divisible_bytes(self, tensor_parallel: int, stages: int, *, safely: bool) -> int:
        """Return the bytes that a split shares out, on each GPU of a tensor-parallel split."""
        needs = self
        if safely and stages > 1 and (beyond := self.allocation.beyond_window):
            # Two batches are in flight, and one more for each further stage.
            needs = self.allocated(beyond_window=beyond * (stages + 1) // 2)
        cache = needs.cache_bytes(tensor_parallel)
        if safely and self.cache and len(self.cache.parts) > 1:
            cache += cache // 6  # vLLM pads different kinds of layer to groups of one size
        parameters = (self.weights or self.least_weights) + (self.training or 0)
        return divide_up(parameters, tensor_parallel) + cache

    def allocated(self, **changes: Any) -> Needs:
        return self._replace(allocation=self.allocation._replace(**changes))


def weight_sizes(model: Checkpoint, dtypes: Dtypes) -> list[int | None]:
    """Return the bytes of each part of a pipeline once it is loaded, or else of the whole model."""
    parts = [(model.parts[part.name], part.dtype) for part in choose_parts(model, dtypes)]
    return [
        each.weights.size(dtype, expanded=dtypes.expands) if each.weights else None
        for each, dtype in parts or [(model, dtypes.loaded_as)]
    ]


def unquantised_cache(dtypes: Dtypes, sizing: Sizing) -> str:
    assert dtypes.common
    own = dtypes.request.forced or sizing.cache_dtype
    return own or dtypes.activations or dtypes.common.activations


def estimate(
    model: Checkpoint, dtypes: Dtypes, sizing: Sizing, *, beyond_window: int | None
) -> Needs:
    request, dimensions, batch = dtypes.request, model.dimensions, dtypes.request.batch or 1
    weights = total(weight_sizes(model, dtypes))
    width = bytes_per_value(unquantised_cache(dtypes, sizing))
    quantised_bits = memory.CACHE_BITS.get(request.cache_dtype or "")
    cache = model.cache if model.generates and not request.training else Cache()
    if cache and cache.has_windows and not sizing.sizes_windows:
        cache = None
    per_token: int | None = 0
    if request.training:
        per_token = _training_activations(dimensions)
        # The size of an image or a sound is not known, so the reserve must cover it.
        per_token = per_token if model.generates else per_token or 0
    elif sizing.reads_whole_prompt and model.generates:
        per_token = _prompt_activations(dimensions, width)
    return Needs(
        weights=weights,
        least_weights=sum(each.size("f16") or 0 for each in model.all_weights if each),
        training=_training_bytes(model, weights) if request.training else 0,
        cache=cache,
        allocation=Allocation(width, beyond_window, sizing.token_step, quantised_bits),
        activations_per_token=per_token,
        layers=dimensions.layers,
        context=request.context
        or min(DEFAULT_CONTEXT, dimensions.context_limit or DEFAULT_CONTEXT),
        batch=batch,
    )


def _training_bytes(model: Checkpoint, weights: int | None) -> int | None:
    if model.is_frozen:
        return 0
    if weights is None or not (everything := model.parameters):
        return None
    # Of a pipeline, only the denoiser is trained.
    trained = (model.denoiser or model).parameters or everything
    return trained * memory.TRAINING_BYTES_PER_PARAMETER - weights * trained // everything


def _prompt_activations(dimensions: Dimensions, width: int) -> int | None:
    """Return a token's bytes in the feed-forward layer. transformers reads a prompt in one pass."""
    if not (hidden := dimensions.hidden):
        return None
    return (3 * (dimensions.feed_forward or 4 * hidden) + 4 * hidden) * width


def _training_activations(dimensions: Dimensions) -> int | None:
    """Return a token's bytes with gradient checkpointing.

    These are each layer's f32 input, the 34 bytes for each hidden value of the one layer that is
    being recomputed (Korthikanti et al. 2022, section 4.1), and three f32 copies of the logits.
    """
    layers, hidden, vocabulary = dimensions.layers, dimensions.hidden, dimensions.vocabulary
    if not (layers and hidden and vocabulary):
        return None
    return 4 * hidden * layers + 34 * hidden + 3 * 4 * vocabulary
