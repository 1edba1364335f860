"""The record of an engine: how it spells a type, what it refuses, and how it uses memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from dtprobe.catalog import memory
from dtprobe.core.devices import Device
from dtprobe.policy.limits import Limit
from dtprobe.policy.request import Request
from dtprobe.policy.shards import Group

TORCH_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
# transformers loads a checkpoint in its stored type, and mixed precision leaves it so.
LOAD_IN_F32 = "load the model with dtype=torch.float32, or its updates are rounded away"


class Sizing(NamedTuple):
    """How an engine uses memory. The defaults are for an engine that is not known."""

    # Takes a GPU and its memory in bytes. Returns the part that weights and cache cannot use.
    reserve: Callable[[Device, int], memory.Reserve] = memory.usual_reserve
    # How it splits a model for inference. parallel: by tensor and pipeline parallelism, on GPUs
    # alone. layers: by whole layers, on one host. either: in both ways, and across hosts.
    splits: Literal["parallel", "layers", "either"] = "either"
    mixes_vendors: bool = True
    # The cache's default type, if the setting is for the cache alone and not for the activations.
    cache_dtype: str | None = None
    # Takes the largest device's memory and the batch. Returns the tokens that each sequence keeps
    # beyond a sliding window, or None if it keeps the whole context.
    beyond_window: Callable[[int, int], int | None] = lambda memory, batch: 0
    # The cache is allocated in multiples of this many tokens.
    token_step: int = 1
    # It reads a prompt in one pass, and keeps all its keys and values until the first new token.
    reads_whole_prompt: bool = False
    # By default, it does not start unless one sequence of the model's whole context fits.
    needs_whole_context: bool = False
    # It splits the model, shortens the context and moves layers to the CPU by itself.
    fits_itself: bool = False
    max_batch: int | None = None


UNKNOWN_SIZING = Sizing()
PYTORCH_SIZING = Sizing(
    reserve=memory.small_reserve, splits="layers", mixes_vendors=False, reads_whole_prompt=True
)


class Sizes(NamedTuple):
    """What a setting may say about the model's size, and about its split among devices."""

    context: int
    # None if the user gave none.
    batch: int | None
    training: bool
    devices: int
    tensor_parallel: int
    pipeline_parallel: int
    fits_on_gpus: bool


class Engine(NamedTuple):
    # With the release that the limits were read from, if there are any.
    title: str
    # Writes the setting for a type.
    spell: Callable[[str, Sequence[Group], Request], str]
    # Adds the context, the batch and the split to that setting. It is called only with --context.
    add_sizes: Callable[[str, Sizes], str] | None = None
    limits: tuple[Limit, ...] = ()
    sizing: Sizing = UNKNOWN_SIZING
    # When the setting is for mixed-precision training, which does not convert the weights.
    # "always" implies --training.
    mixed_precision: Literal["never", "for training", "always"] = "never"
    # What the user must do as well, when training in 16 bits.
    training_note: str | None = None
    # Whether the weights are otherwise loaded in the setting's type.
    loads_weights: bool = True
    # Whether that also holds for a bitsandbytes checkpoint, which usually keeps its saved type.
    converts_bitsandbytes: bool = False
    # Whether to suggest it when another engine refuses a model.
    is_alternative: bool = False
    # What --for takes. `engines.load` fills it in from the name of the record's file.
    name: str = ""


def server_flags(
    *, tensor_parallel: str, pipeline_parallel: str, context: str, batch: str
) -> Callable[[str, Sizes], str]:
    """Return `add_sizes` for a server whose flags have these names."""

    def add_sizes(setting: str, sizes: Sizes) -> str:
        if sizes.tensor_parallel > 1:
            setting += f" {tensor_parallel} {sizes.tensor_parallel}"
        if sizes.pipeline_parallel > 1:
            setting += f" {pipeline_parallel} {sizes.pipeline_parallel}"
        setting += f" {context} {sizes.context}"
        return f"{setting} {batch} {sizes.batch}" if sizes.batch else setting

    return add_sizes
