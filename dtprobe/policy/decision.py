"""What a policy says. The fields of these records are keys of its JSON."""

from dataclasses import dataclass, field
from typing import Literal

from dtprobe.core.problems import Problem

PARTS_DIFFER, ENGINE_REFUSES = "parts-differ", "engine-refuses"


class _Record:
    """dataclasses would compile these methods for each class below, at each start of `policy`."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


@dataclass(frozen=True, eq=False, repr=False)
class F16Verdict(_Record):
    """What is known about running one checkpoint in f16."""

    status: Literal["earned", "unproven", "overflows"]
    # A clause that gives the reason, such as "gemma3 overflows f16".
    reason: str
    # The report or list that the verdict rests on.
    source: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Quantized(_Record):
    """One format of a checkpoint's quantised weights."""

    format: str
    # Whether every shard can multiply it as stored. None without a common policy.
    native: bool | None


@dataclass(frozen=True, eq=False, repr=False)
class Part(_Record):
    """The type for one model of a pipeline."""

    name: str
    dtype: str
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class SplitFacts(_Record):
    """How the model is divided among the shards."""

    # single, parallel (tensor and pipeline), layers, or sharded (FSDP or ZeRO-3).
    kind: str
    shards: tuple[str, ...]
    tensor_parallel: int
    pipeline_parallel: int


@dataclass(frozen=True, eq=False, repr=False)
class ModelFacts(_Record):
    """What was read of the model, and how it fits."""

    type: str | None
    dtype: str | None
    fp8: str | None
    # The source that rules out f16 for this use.
    overflows_f16: str | None
    fp8_multiply: bool | None
    fp8_reason: str | None
    # When the model, or a part of it, is reported to overflow f16: always, training or sometimes.
    overflow: str | None = None
    quantized: tuple[Quantized, ...] = ()
    stored_bytes: int | None = None
    # Once loaded under this policy.
    weight_bytes: int | None = None
    # Of all the shards together.
    memory_bytes: int | None = None
    fits: bool | None = None
    parts: tuple[Part, ...] = ()
    notes: tuple[str, ...] = ()
    # What the model needs of the shards' memory, in a sentence or two.
    fit: str | None = None
    # Whether the model has earned f16, and why.
    f16: F16Verdict | None = None
    # The command that shows whether it runs in f16, where that could change the answer.
    f16_check: str | None = None
    # What the weights are in once loaded: their quantised formats, or else the policy's type.
    weight_formats: tuple[str, ...] = ()
    # The tokens of each sequence and the number of sequences that the sizes are for.
    context: int | None = None
    batch: int | None = None
    cache_bytes: int | None = None
    cache_dtype: str | None = None
    # Gradients, the optimiser's state and f32 copies of the weights.
    training_bytes: int | None = None
    # On each device. They are counted only for PyTorch, and elsewhere are part of the reserve.
    activation_bytes: int | None = None
    # On all the shards of the split together.
    reserve_bytes: int | None = None
    # What the engine may take as well. `fits` is true only if this is left too.
    margin_bytes: int | None = None
    # Whether `fits` is None only because the model needs some of the margin.
    tight: bool = False
    # The longest context that surely fits at this batch, up to the model's own limit.
    max_context: int | None = None
    split: SplitFacts | None = None


@dataclass(frozen=True, eq=False, repr=False)
class F32Matmul(_Record):
    """The type that f32 matmuls are computed in."""

    requested: str
    effective: str
    min_dimension: int | None


@dataclass(frozen=True, eq=False, repr=False)
class ShardPolicy(_Record):
    """One device's types."""

    id: str
    host: str | None
    name: str | None
    arch: str | None
    weights: str
    compute: str
    activations: str
    loss_scaling: bool = field(default=False, kw_only=True)
    reason: str
    f32_matmul: F32Matmul


@dataclass(frozen=True, eq=False, repr=False)
class CommonPolicy(_Record):
    """The types that all shards can share."""

    weights: str
    compute: str
    activations: str
    # Whether training must scale the loss, as f16 needs.
    loss_scaling: bool = field(default=False, kw_only=True)
    # The kind of e4m3 that every shard multiplies natively, if there is one.
    fp8: str | None
    # Whether the shards' own activation types differ.
    mixed: bool
    # The shards that lowered the activations or, where those agree, the weights.
    limited_by: list[str]
    reason: str
    # Why the type is f16 although the model has not earned it, as in "nothing wider fits".
    only_f16: str | None = None
    # The option that set the activations, if one did.
    forced_by: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Requirement(_Record):
    """The answer for one format that `--require` names."""

    format: str
    # None when the shards that were read have it, but others could not be read.
    met: bool | None
    lacking: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class EngineSetting(_Record):
    """What `--for` prints."""

    name: str
    # None when the engine refuses, or there is no common policy.
    text: str | None
    # The type that the text sets. It differs from the common type if the engine refuses that one.
    dtype: str | None = None
    # What the user must know, and the text cannot say.
    note: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class WithoutLimitingHosts(_Record):
    """What the other hosts would get without the hosts that limit the policy."""

    hosts: list[str]
    activations: str
    weights: str
    fp8: str | None
    shards_left: int


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Decision(_Record):
    """The whole answer."""

    problems: tuple[Problem, ...]
    devices: tuple[ShardPolicy, ...]
    # None when a device that might be a shard could not be read.
    common: CommonPolicy | None
    without_limiting_hosts: WithoutLimitingHosts | None
    requirements: tuple[Requirement, ...]
    model: ModelFacts | None
    engine: EngineSetting | None
    training: bool = False


def format_title(name: str) -> str:
    """Return "fp8 (e4m3fn)" for e4m3fn, since few people know the fp8 formats by name."""
    return f"fp8 ({name})" if name.startswith(("e4m3", "e5m2")) else name
