"""The memory that a model needs for one use, apart from each device's reserve."""

from __future__ import annotations

from typing import NamedTuple

from dtprobe.catalog import memory
from dtprobe.catalog.model_names import DENOISERS
from dtprobe.models.checkpoint import Checkpoint, bytes_per_value, total
from dtprobe.models.dimensions import Dimensions
from dtprobe.models.kv_cache import Allocation, Cache, divide_up
from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.engine import Sizing
from dtprobe.policy.parts import choose_parts

DEFAULT_CONTEXT = 4096


class Needs(NamedTuple):
    """A part that is None is unknown. The sums leave it out, and so are lower bounds."""

    weights: int | None
    # The size of the parts that were read. It is used where the whole size is unknown.
    least_weights: int
    # Gradients, the optimiser's state and f32 copies of the weights. It is 0 for inference.
    training: int | None
    cache: Cache | None
    allocation: Allocation
    activations_per_token: int | None
    # Whether a whole prompt's keys and values are kept until the first token is generated.
    keeps_prompt: bool
    dimensions: Dimensions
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

    def activation_bytes(self) -> int:
        """Return what each device needs while it works on a batch, however the model is split."""
        count = self.batch * self.context * (self.activations_per_token or 0)
        if self.keeps_prompt:
            whole = self._replace(allocation=self.allocation._replace(beyond_window=None))
            count += whole.cache_bytes() - self.cache_bytes()
        return count

    def divisible_bytes(self, tensor_parallel: int = 1) -> int:
        """Return the bytes that a split shares out, on each GPU of a tensor-parallel split."""
        parameters = (self.weights or self.least_weights) + (self.training or 0)
        return divide_up(parameters, tensor_parallel) + self.cache_bytes(tensor_parallel)


def weight_sizes(model: Checkpoint, dtypes: Dtypes) -> list[int | None]:
    """Return the bytes of each part of a pipeline once it is loaded, or else of the whole model."""
    parts = [(dict(model.parts)[part.name], part.dtype) for part in choose_parts(model, dtypes)]
    return [
        each.weights.size(dtype, expanded=dtypes.expands) if each.weights else None
        for each, dtype in parts or [(model, dtypes.loaded_as)]
    ]


def estimate(model: Checkpoint, dtypes: Dtypes, sizing: Sizing, *, largest_memory: int) -> Needs:
    assert dtypes.common
    request, dimensions, batch = dtypes.request, model.dimensions, dtypes.request.batch or 1
    weights = total(weight_sizes(model, dtypes))
    cache_dtype = request.forced or sizing.cache_dtype or dtypes.activations
    width = bytes_per_value(cache_dtype or dtypes.common.activations)
    cache = Cache() if model.diffusion or (model.convolutional and not model.cache) else model.cache
    generates = cache != Cache()
    per_token: int | None = 0
    if request.training:
        per_token = _training_activations(dimensions)
        # The size of an image or a sound is not known, so the reserve must cover it.
        per_token = per_token if generates else per_token or 0
    elif sizing.reads_whole_prompt and generates:
        per_token = _prompt_activations(dimensions, width)
    return Needs(
        weights=weights,
        least_weights=_least_weights(model),
        training=_training_bytes(model, weights) if request.training else 0,
        cache=Cache() if request.training else cache,
        allocation=Allocation(
            width, sizing.beyond_window(largest_memory, batch), sizing.token_step
        ),
        activations_per_token=per_token,
        keeps_prompt=sizing.reads_whole_prompt,
        dimensions=dimensions,
        context=request.context
        or min(DEFAULT_CONTEXT, dimensions.context_limit or DEFAULT_CONTEXT),
        batch=batch,
    )


def _least_weights(model: Checkpoint) -> int:
    """Return the size in 16 bits of those of a model's parts whose headers were read."""
    parts = [part for _, part in model.parts] or [model]
    return sum(part.weights.size("f16") or 0 for part in parts if part.weights)


def _training_bytes(model: Checkpoint, weights: int | None) -> int | None:
    if model.is_frozen:
        return 0
    if weights is None or not (everything := model.parameters):
        return None
    # Of a pipeline, only the denoiser is trained.
    parts = dict(model.parts)
    trained = next((parts[role].parameters for role in DENOISERS if role in parts), None)
    trained = trained or everything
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
