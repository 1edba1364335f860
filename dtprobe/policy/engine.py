"""The record of an engine: how it spells a type, what it refuses, and how it uses memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from dtprobe.policy.sizing import UNKNOWN_SIZING, Sizes, Sizing

if TYPE_CHECKING:
    from dtprobe.policy.limits import Limit
    from dtprobe.policy.request import Request
    from dtprobe.policy.shards import Group

TORCH_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
# transformers loads a checkpoint in its stored type, and mixed precision leaves it so.
LOAD_IN_F32 = "load the model with dtype=torch.float32, or its updates are rounded away"


class Engine(NamedTuple):
    # With the release that the limits were read from, if there are any.
    title: str
    # Writes the setting for a type, and for the cache's type if the request has one.
    spell: Callable[[str, Sequence[Group], Request], str]
    # Adds the context, the batch and the split to that setting.
    add_sizes: Callable[[str, Sizes], str] | None = None
    limits: tuple[Limit, ...] = ()
    sizing: Sizing = UNKNOWN_SIZING
    # The types that it can quantise its cache to, and the limits that hold when it does.
    cache_dtypes: tuple[str, ...] = ()
    cache_limits: tuple[Limit, ...] = ()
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


def server_dtypes(*, fp8: str) -> Callable[[str, Sequence[Group], Request], str]:
    """Return `spell` for a server that takes torch's names, and this name for an fp8 cache."""
    names = {**TORCH_NAMES, "fp8": fp8}

    def spell(dtype: str, groups: Sequence[Group], request: Request) -> str:
        cache = f" --kv-cache-dtype {names[request.cache_dtype]}" if request.cache_dtype else ""
        return f"--dtype {names[dtype]}{cache}"

    return spell


def server_flags(**flags: str) -> Callable[[str, Sizes], str]:
    """Return `add_sizes` for a server that has these flags for the fields of `Sizes`."""

    def add_sizes(setting: str, sizes: Sizes) -> str:
        values = ((flag, getattr(sizes, field)) for field, flag in flags.items())
        return " ".join([setting, *(f"{flag} {value}" for flag, value in values if value)])

    return add_sizes
