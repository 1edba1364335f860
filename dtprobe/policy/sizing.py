"""How an engine uses memory. The tests hold these rules to its own code or its real logs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from dtprobe.catalog import memory
from dtprobe.catalog.memory import GIB
from dtprobe.core.devices import Device

if TYPE_CHECKING:
    from dtprobe.models.checkpoint import Checkpoint


def server_batch(device: Device, size: int) -> tuple[int, int]:
    """Return vLLM's default number of sequences and of tokens in a batch (engine/arg_utils.py)."""
    if size >= 160 * GIB:
        return 1024, 16384
    is_fast = "A100" not in (device.name or "") and device.arch != "sm_121"
    return (1024, 8192) if size >= 70 * GIB and is_fast else (256, 2048)


def server_margin(device: Device, size: int, model: Checkpoint) -> int:
    """Return the most that vLLM's start-up logs show it to take, beyond the reserve.

    Older releases leave a tenth of the memory unused, and graphs and communication take 3%. Its
    sampler keeps up to ten f32 copies of a batch's logits. MXFP4 experts are padded when loaded.
    """
    vocabulary = (model.dimensions.vocabulary or 0) if model.generates else 0
    sampler = 40 * server_batch(device, size)[0] * vocabulary
    padding = min(model.stored_bytes or 0, size) * 9 // 100 if "mxfp4" in model.quantized else 0
    return max(size * 13 // 100 + sampler - GIB, small_margin(device, size, model)) + padding


def small_margin(device: Device, size: int, model: Checkpoint) -> int:
    """A round figure for larger buffers than usual, and for an allocator's gaps."""
    return size // 20


class Sizing(NamedTuple):
    """The defaults are for an engine that is not known."""

    # Each takes a GPU and its memory in bytes. The engine surely takes the reserve, and may take
    # the margin as well.
    reserve: Callable[[Device, int], int] = memory.reserve
    margin: Callable[[Device, int, Checkpoint], int] = server_margin
    # A server does not start unless the model fits, so its setting has the sizes or is refused.
    # This is the part of the margin that its named release needs, on each of so many GPUs.
    start_margin: Callable[[Device, int, Checkpoint, int], int] | None = None
    # How it splits a model for inference: by "tensor" parallelism, into pipeline "stages" of equal
    # size, or by placing whole "layers" where there is room.
    splits: tuple[str, ...] = ("tensor", "stages", "layers")
    mixes_vendors: bool = True
    # The cache's default type, if the setting is for the cache alone and not for the activations.
    cache_dtype: str | None = None
    # Takes the largest device, its memory and the batch. Returns the tokens that each sequence
    # keeps beyond a sliding window, or None if it keeps the whole context.
    beyond_window: Callable[[Device, int, int], int | None] = lambda *_: 0
    # Whether it is known how it allocates the cache of a model with sliding windows.
    sizes_windows: bool = True
    # The cache is allocated in multiples of this many tokens.
    token_step: int = 1
    # It reads a prompt in one pass.
    reads_whole_prompt: bool = False
    # By default, it does not start unless one sequence of the model's whole context fits.
    needs_whole_context: bool = False
    # It splits the model, shortens the context and moves layers to the CPU by itself.
    fits_itself: bool = False


UNKNOWN_SIZING = Sizing()
PYTORCH_SIZING = Sizing(
    margin=small_margin,
    splits=("layers",),
    mixes_vendors=False,
    beyond_window=lambda *_: None,
    reads_whole_prompt=True,
)


class Sizes(NamedTuple):
    """What a setting may say about the model's size and split. None leaves a flag out."""

    # "auto" has the engine take the longest that fits.
    context: int | str | None
    batch: int | None
    training: bool
    devices: int
    tensor_parallel: int | None
    pipeline_parallel: int | None
    fits_on_gpus: bool
