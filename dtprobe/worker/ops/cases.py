"""A case describes one call of an operation: its inputs' shapes, values and layouts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..judge.record import Accuracy

FLOATS = ("bf16", "f16", "f32")
# A smaller number in a call is a stride, a dimension or the like, and never counts as a size.
SMALLEST_SIZE = 5


@dataclass(frozen=True)
class Input:
    """A tensor argument. `values`, `change` and `layout` name functions of `tensors.py`."""

    shape: tuple[int, ...]
    values: str = "normal"
    parameters: tuple[Any, ...] = ()
    # A function that alters a few of the values, and its arguments.
    change: tuple[Any, ...] = ()
    layout: str | None = None
    # A format, "bool" or "i64". None stands for the format that is being checked.
    dtype: str | None = None
    differentiable: bool = True

    @property
    def has_gradient(self) -> bool:
        return self.differentiable and self.dtype is None


@dataclass(frozen=True)
class Dtype:
    """A dtype argument. None stands for the format that is being checked."""

    name: str | None = None


@dataclass(frozen=True)
class Case:
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...] = ()
    # What is unusual about it, as a phrase that can follow "with".
    note: str = ""
    # It checks the gradients of the inputs, and not the result.
    backward: bool = False
    # The layout of the gradient that the backward pass starts from.
    gradient_layout: str | None = None
    # The float64 gradients are themselves checked, against finite differences.
    differences: bool = False
    # The inputs use all the bits of each format. Otherwise every format holds them exactly, so one
    # reference serves them all.
    full_precision: bool = False
    formats: tuple[str, ...] = FLOATS
    # It runs on every back end, even those that are normally tried only after a failure.
    every_backend: bool = False
    compiled: bool = False
    # It is compiled as a kernel in Triton, and has no eager form.
    in_triton: bool = False
    # For `--large`: the inputs whose first dimension is the first input's are repeated along it,
    # until the largest has more than this many elements.
    more_than: int = 0
    # The extra memory that the CPU's kernels take, as a multiple of the largest input.
    workspace: int = 0
    # The first release of torch in which the call has this meaning.
    since: tuple[int, ...] = ()
    # The kinds of torch device that it is for. Empty stands for all.
    devices: tuple[str, ...] = ()
    # Why it is skipped on a GPU, if it is.
    gpu_skip: str = ""
    # These replace the row's function, and the definition and accuracy in its record.
    function: str | None = None
    definition: Callable[..., Any] | None = None
    accuracy: Accuracy | None = None

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(each for each in _leaves((self.args, self.kwargs)) if isinstance(each, Input))

    @property
    def sizes(self) -> list[int]:
        """The different extents of its inputs, the largest first."""
        extents = {size for each in self.inputs for size in each.shape if size >= SMALLEST_SIZE}
        return sorted(extents, reverse=True)

    @property
    def is_slow(self) -> bool:
        return self.compiled or self.more_than > 0

    @property
    def uses_torch_compile(self) -> bool:
        return self.compiled and not self.in_triton

    def is_repeated(self, tensor: Input) -> bool:
        return bool(self.more_than) and tensor.shape[:1] == self.inputs[0].shape[:1]

    @property
    def repeats(self) -> int:
        """How many times a large case repeats its inputs. Two whole repeats lie past the limit."""
        return self.more_than // self.block + 3

    @property
    def block(self) -> int:
        """The number of elements in one repeat of a large case's largest input."""
        return max(math.prod(each.shape) for each in self.inputs if self.is_repeated(each))

    def just_below_limit(self) -> Case:
        return self.but(more_than=self.more_than - 3 * self.block - 1)

    def shape_of(self, tensor: Input) -> tuple[int, ...]:
        if self.is_repeated(tensor):
            return (tensor.shape[0] * self.repeats, *tensor.shape[1:])
        return tensor.shape

    def but(self, **changes: Any) -> Case:
        return replace(self, **changes)

    def arguments(self, make: Callable[[int, Input], Any]) -> tuple[Any, dict[str, Any]]:
        """Return the arguments, with `make(position, input)` in the place of each input."""
        positions = iter(range(len(self.inputs)))
        args, kwargs = _map(
            lambda each: make(next(positions), each) if isinstance(each, Input) else each,
            (self.args, self.kwargs),
        )
        return args, dict(kwargs)

    def with_inputs(self, change: Callable[[int, Input], Input], **changes: Any) -> Case:
        args, kwargs = self.arguments(change)
        return replace(self, args=args, kwargs=tuple(kwargs.items()), **changes)

    def with_input(self, position: int, note: str = "", **changes: Any) -> Case:
        return self.with_inputs(
            lambda at, each: replace(each, **changes) if at == position else each,
            note=note or self.note,
        )

    def without_views(self) -> Case:
        return self.with_inputs(lambda _, each: replace(each, layout=None), gradient_layout=None)

    def resized(self, sizes: Mapping[int, int]) -> Case:
        """Return the same call with other sizes, wherever each stands in a shape or an argument."""

        def resize(value: Any) -> Any:
            if isinstance(value, Input):
                shape, parameters = _map(resize, (value.shape, value.parameters))
                return replace(value, shape=shape, parameters=parameters)
            return sizes.get(value, value) if type(value) is int else value

        args, kwargs = _map(resize, (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)


@dataclass(frozen=True)
class Backend:
    """One of the implementations that torch can be made to use."""

    title: str
    # The context manager that selects it, as a function of `programs.py` and its arguments.
    context: tuple[str, ...]
    devices: tuple[str, ...]
    formats: tuple[str, ...] = FLOATS
    # Every case runs on it. Otherwise it is tried only when the default back end fails.
    always: bool = False
    # It takes only some calls, and raises an error for the others.
    may_decline: bool = False

    def serves(self, device: str, format: str) -> bool:
        return device in self.devices and format in self.formats


@dataclass(frozen=True)
class Row:
    """The cases of one operation, which are judged by the definition in its record."""

    # Its path below `torch`, where "F" is `torch.nn.functional`.
    function: str
    make_cases: Callable[[], Iterable[Case]]
    backends: tuple[Backend, ...] = ()
    # A program can work around a fault by making the same call in a finer format.
    format_is_a_choice: bool = True

    @property
    def name(self) -> str:
        return self.function.rpartition(".")[2]

    @cached_property
    def cases(self) -> tuple[Case, ...]:
        return tuple(dict.fromkeys(self.make_cases()))


def call(*args: Any, **kwargs: Any) -> Case:
    return Case(args, tuple(kwargs.items()))


def normal(*shape: int, mean: float = 0.0, scale: float = 1.0) -> Input:
    return Input(shape, parameters=(float(mean), float(scale)))


def uniform(*shape: int, low: float, high: float) -> Input:
    return Input(shape, "uniform", (float(low), float(high)))


def constant(*shape: int, value: float = 1.0) -> Input:
    return Input(shape, "constant", (float(value),))


def indices(*shape: int, below: int) -> Input:
    return Input(shape, "indices", (below,), dtype="i64")


def mask(*shape: int) -> Input:
    return Input(shape, "mask", dtype="bool")


def fixed(tensor: Input) -> Input:
    """Mark an input that has no gradient."""
    return replace(tensor, differentiable=False)


def _map(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_map(change, each) for each in value)
    return change(value)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for each in value:
            yield from _leaves(each)
    else:
        yield value
