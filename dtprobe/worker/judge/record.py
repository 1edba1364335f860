"""The record of an operation: all that dtprobe knows of it, besides its schema and tags."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .verdicts import Behaviour


class Accuracy(enum.Enum):
    # It moves or selects values, so the result is the reference rounded to the result's type.
    EXACT = "exact"
    # One arithmetic operation or one function of the C library for each element.
    ROUNDED = "rounded"
    # A formula of several steps for each element.
    FORMULA = "formula"
    # Each result combines many inputs that do not cancel, so small results are accurate too.
    RELATIVE = "relative"
    # Each result combines many inputs.
    SUMMED = "summed"
    # As SUMMED, but it works from rounded results of the forward pass, so a whole row may cancel.
    GRADIENT = "gradient"

    @property
    def cancels(self) -> bool:
        return self in (Accuracy.SUMMED, Accuracy.GRADIENT)


class Products(enum.Enum):
    """How an operation multiplies matrices, which decides the switches that can give it TF32."""

    NONE = enum.auto()
    MATMUL = enum.auto()
    CONVOLUTION = enum.auto()
    RNN = enum.auto()
    # It may have matmuls inside, as attention, a fused layer and most of linear algebra do.
    POSSIBLE = enum.auto()


class Arithmetic(enum.Enum):
    """The part that an operation can have in updating a weight, an average or a total."""

    ADDS = enum.auto()
    # It changes each element in another way, as a product or a clamp does.
    SCALES = enum.auto()
    COPIES = enum.auto()
    # It adds to the elements of its first argument that an index names.
    ADDS_AT_INDICES = enum.auto()
    # It moves running statistics towards those of a batch.
    AVERAGES_BATCHES = enum.auto()
    # It draws uniform random numbers, as stochastic rounding does.
    DRAWS_NOISE = enum.auto()


class Magnifier(enum.Enum):
    """How an operation can turn a small relative error of its input into a large one."""

    # It is periodic, so only the last digits of a large input count.
    ANGLE = enum.auto()
    # It takes an exponential, so an input's absolute error becomes a relative one.
    EXPONENT = enum.auto()
    # It adds or subtracts, so nearly equal terms cancel.
    DIFFERENCE = enum.auto()
    # Near 1 it depends on the distance from 1, as a logarithm or a high power does.
    NEAR_ONE = enum.auto()
    # It subtracts a mean, as a norm or a variance does.
    SPREAD = enum.auto()
    # It gives the distances between points, and may itself expand them as x.x - 2 x.y + y.y.
    DISTANCE = enum.auto()


class Domain(NamedTuple):
    """The inputs for which an operation has no finite result, in any type."""

    # What the operation then does, as a sentence without its full stop.
    mistake: str
    # The position of the argument that `excludes` tests. With None it tests the result, as
    # where the shape is the cause.
    argument: int | None = None
    excludes: Callable[[float], bool] = math.isnan
    # A sentence of advice on how programs usually avoid it.
    way_out: str = ""


class Quirk(NamedTuple):
    """A cited behaviour of one operation, which excuses a result that is outside the tolerance."""

    behaviour: Behaviour
    # The fields of `tolerance.Precision` that it changes.
    allows: dict[str, Any]
    # Takes the result. By default a quirk applies to the 16-bit types.
    applies: Callable[[Any], bool] = lambda result: result.element_size() == 2


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    # The reference.

    # The operation in numpy, with the arguments of torch's public function. `ops` judges by it.
    definition: Callable[..., Any] | None = None
    # The definition takes the arguments of the aten operation too, so `audit` also judges by it.
    defines_aten: bool = False
    # Or else, a `definitions.Rewrite` of an aten call. With neither, `audit` runs the call itself
    # in float64, which does not show a fault that is in every type.
    plain: Callable[..., Any] | None = None
    # Why no call of it can be compared with float64.
    no_reference: str | None = None
    # These take a call's named arguments, and say whether more than one result is right. The
    # second is slow, so it is asked only once a result looks wrong.
    is_ambiguous: Callable[[Any], bool] | None = None
    writes_twice: Callable[[Any], bool] | None = None
    # The `integers.Ties` of its integer results. Without them, indices that come with values are
    # not judged.
    ties: Callable[[Any], Any] | None = None
    # The forward operator that `audit` runs again without dropout, to have something to judge.
    dropout_kernel: str | None = None

    # The tolerance.

    accuracy: Accuracy = Accuracy.SUMMED
    products: Products = Products.POSSIBLE
    # The position of the first of its two factors, if `trial` may multiply them in a wider type.
    first_factor: int | None = None
    quirks: tuple[Quirk, ...] = ()
    # The judge measures how much rounding the inputs changes a result. `sensitivity` replaces that
    # measure unless it returns None, and `least_sensitivity` is a lower bound on it. Both take a
    # `Reference`, an output's position and a `Precision`.
    sensitivity: Callable[..., Any] = lambda *_: None
    least_sensitivity: Callable[..., Any] = lambda *_: 0.0
    # Takes a call's arguments. Returns the terms of a mean that it takes, as a norm does.
    averaged_terms: Callable[[Any], float] = lambda _: 0
    # Takes a `Reference`, and returns an absolute error that is always sound, in epsilons.
    least_error: Callable[[Any], float] = lambda _: 0.0
    # Takes a call's named arguments. Returns the most terms that the kernel adds one after the
    # other, if that is known to be fewer than it has, and else 0.
    running_terms: Callable[[Any], int] | None = None
    # It computes each pixel's position in f32.
    computes_positions: bool = False
    # Its outputs after the first are the gradients of a norm's weight and bias.
    sums_over_batch: bool = False
    # Its gradient jumps at some inputs.
    has_kinks: bool = False
    is_product: bool = False
    is_attention: bool = False

    # The parts of a large call. The functions take a `PlainCall`.

    # It returns `axes.Ways`. An elementwise operation needs none.
    ways_to_cut: Callable[[Any], Any] | None = None
    # A `blocks.InBlocks`, for a call that is still too large once it has been cut.
    in_blocks: Callable[..., Any] | None = None
    # What its reference costs besides its tensors, as a number of elements.
    extra_size: Callable[[Any], int] | None = None
    # None leaves this to torch's `pointwise` tag.
    elementwise: bool | None = None
    on_lists: bool = False

    # What it reads and writes.

    # It only looks at a tensor's shape or memory, or changes those.
    computes_nothing: bool = False
    # It returns uninitialised memory.
    allocates: bool = False
    # It does not read the values of its first argument. `overwrites` says so of the in-place form.
    unread_first: bool = False
    overwrites: bool = False
    # Its outputs after the first are scratch space for the backward pass, and may hold anything.
    has_scratch_outputs: bool = False
    # It draws random numbers only for dropout, and the rest of its work is arithmetic.
    has_dropout: bool = False
    # False if it does no arithmetic worth judging, as when it fills a tensor.
    judges_floats: bool = True
    # It brings in data, as `torch.tensor` and `torch.from_numpy` do.
    brings_data: bool = False
    # It only copies values, or puts them in another order or type.
    moves: bool = False
    casts: bool = False
    # It picks elements of its first argument by their indices, and reads no others.
    gathers: bool = False
    # It returns the indices of the largest or smallest elements along its `dim`.
    picks_by_size: bool = False
    # The position of the argument that it may copy from a GPU to the host.
    copied_argument: int | None = None
    arithmetic: Arithmetic | None = None

    # An `OtherPath`, if watching some of its calls would change their results.
    other_path: Any = None

    # What it does with a rounding error.

    magnifies: Magnifier | None = None
    # A sentence of advice on how to write it so that the rounding of its input does no harm.
    stable_form: str = ""
    # For a fused optimiser: the argument that adds up the squared gradients, by which it divides.
    squared_gradients: str | None = None
    # It rounds to whole numbers, which a program does on purpose.
    quantises: bool = False
    # Its result has only the size of its input, as when a program measures an error.
    drops_sign: bool = False

    # What it does with a NaN or an infinity.

    domain: Domain | None = None
    # It adds its inputs or puts them side by side, so their errors carry over at full size.
    joins: bool = False
    # It multiplies its first argument by its second to this power: 1 for `mul`, and -1 for `div`.
    scales: int = 0
    # It adds up all that it is given, as the last step of a loss does.
    totals: bool = False
    # It can make a NaN of its target alone, so the target is copied before each in-place call.
    needs_its_target: bool = False
    # Given a NaN, it stops a GPU with an assertion, after which nothing can be read from that GPU.
    asserts_on_nan: bool = False
    # From this position on, no argument is a mask.
    first_without_mask: int | None = None
    # Programs build masks with it, from -1e9 or from a type's lowest number.
    builds_masks: bool = False
    # Minus infinity gives it the same result as any number that far below zero.
    exponentiates: bool = False
    # It divides by a row's total, which is zero if a mask hides the whole row.
    normalises_rows: bool = False
    is_loss: bool = False
    averages_over_labels: bool = False
    # It is right after an overflow in these operations: always, or if it caps the value low enough.
    forgives: tuple[str, ...] = ()
    caps: tuple[str, ...] = ()
    # It says which of two values is the larger, and is right about an infinity too.
    orders: bool = False
    # `isfinite` calls it only to compare its result, so it is not a use of the value.
    precedes_comparison: bool = False
    updates_loss_scale: bool = False

    def but(self, **changes: Any) -> Record:
        return Record(**{**vars(self), **changes})

    def named(self, names: str, **changes: Any) -> dict[str, Record]:
        """Give this record, with some changes, to each of the names in a text."""
        return dict.fromkeys(names.split(), self.but(**changes))

    def defined(
        self, names: str, definition: Callable[..., Any], **changes: Any
    ) -> dict[str, Record]:
        """As `named`, with a definition that both `ops` and `audit` judge by."""
        return self.named(names, definition=definition, defines_aten=True, **changes)

    def backward(self) -> Record:
        """Return what follows from this record for the operation's backward pass."""
        return Record(
            accuracy=Accuracy.GRADIENT,
            **{field: getattr(self, field) for field in _SHARED_WITH_BACKWARD.split()},
        )


_SHARED_WITH_BACKWARD = """
    products computes_positions is_product is_attention exponentiates normalises_rows is_loss
"""
# The record of every operation that has none. It has the widest tolerance of a forward pass, and
# TF32 excuses it if that is on. It is its own reference in float64, and is cut only if elementwise.
DEFAULT = Record()
SUMMED = Record(products=Products.NONE)
EXACT = SUMMED.but(accuracy=Accuracy.EXACT)
ROUNDED = SUMMED.but(accuracy=Accuracy.ROUNDED)
FORMULA = SUMMED.but(accuracy=Accuracy.FORMULA)
MOVES = EXACT.but(moves=True, builds_masks=True)
