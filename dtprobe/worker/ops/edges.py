"""Vary a plain case in the ways that show most faults: sizes, views, values and gradients."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

from .cases import Case, Input

# On and around the widths of vectors, warps and tiles.
ODD_SIZES = (1, 2, 7, 16, 31, 64, 100, 129, 255, 1027)
# Both sides of the limits of 16-bit indices, and of a GPU's grid.
LONG_SIZES = (2**15 - 1, 2**15 + 1, 2**16 - 1, 2**16 + 1)
SPECIAL_VALUES = (math.nan, math.inf, -math.inf)

LAYOUT_NOTES = {
    "transposed": "a transposed view",
    "heads_last": "dimensions 1 and 2 swapped in memory",
    "channels_last": "the channels-last layout",
    "every_other": "a view of every other element",
    "sliced": "a slice of longer rows",
    "start_of_rows": "the start of longer rows",
    "unaligned": "memory that is not aligned",
    "expanded": "a stride of zero",
    "expanded_last": "a stride of zero",
}
_USUAL_LAYOUTS = tuple(each for each in LAYOUT_NOTES if each != "start_of_rows")
_FEWEST_DIMENSIONS = {
    "transposed": 2, "sliced": 2, "expanded_last": 2, "channels_last": 3, "heads_last": 4,
}  # fmt: skip


def both_ways(*cases: Case) -> Iterator[Case]:
    for case in cases:
        yield case
        yield case.but(backward=True)


def plain(case: Case, *, backward: bool = True) -> Iterator[Case]:
    """Yield the case on inputs that use every bit of each format, and its gradients."""
    yield case.but(full_precision=True)
    if backward:
        yield case.but(backward=True, differences=True)
        yield case.but(backward=True, full_precision=True)
        for layout, note in (
            ("expanded_last", "a gradient that has a stride of zero"),
            ("every_other", "a gradient that is not contiguous"),
        ):
            yield case.but(backward=True, gradient_layout=layout, note=note)


def odd_sizes(case: Case, *sizes: int, least: int = 1, backward: bool = True) -> Iterator[Case]:
    """Yield the case with each of `sizes` changed in turn, and then with all of them even."""
    for size in sizes:
        for new in ODD_SIZES:
            if new >= least:
                yield case.resized({size: new})
        if backward:
            yield case.resized({size: 129}).but(backward=True)
    even = case.resized(dict.fromkeys(sizes, 32))
    yield from both_ways(even) if backward else [even]


def long_sizes(case: Case, size: int, *, backward: bool = True) -> Iterator[Case]:
    """Yield the case with `size` made long. Its other sizes should be small."""
    for new in (4099, *LONG_SIZES, 2**16):
        yield case.resized({size: new})
    if backward:
        yield case.resized({size: LONG_SIZES[-1]}).but(backward=True)


def long_sums(case: Case, size: int, *, height: float = 0.0) -> Iterator[Case]:
    """Yield the case with `size`, along which it adds, made long, and a few terms made large."""
    dim = case.inputs[0].shape.index(size)
    for new in (1027, *LONG_SIZES):
        change = ("with_spikes", dim, height or float(math.isqrt(new)))
        yield case.resized({size: new}).with_input(0, change=change)


def views(
    case: Case, layouts: Iterable[str] = _USUAL_LAYOUTS, *, backward: bool = True
) -> Iterator[Case]:
    """Yield the case with its first input in each layout, and then with the others so."""
    for layout in layouts:
        note = LAYOUT_NOTES[layout]
        for positions in (range(1), range(1, len(case.inputs))):
            viewed = with_layout(case, layout, positions)
            if viewed != case:
                yield viewed.but(note=note)
                if backward and layout in ("transposed", "channels_last", "expanded"):
                    yield viewed.but(note=note, backward=True)


def with_layout(case: Case, layout: str, positions: Container[int]) -> Case:
    def laid_out(at: int, tensor: Input) -> Input:
        applies = at in positions and _can_have(tensor, layout)
        return replace(tensor, layout=layout) if applies else tensor

    return case.with_inputs(laid_out)


def _can_have(tensor: Input, layout: str) -> bool:
    if layout.startswith("expanded") and tensor.values == "permutations":
        return False
    return len(tensor.shape) >= _FEWEST_DIMENSIONS.get(layout, 1)


def special_values(case: Case, values: Sequence[float] = SPECIAL_VALUES) -> Iterator[Case]:
    for value in values:
        yield case.with_input(0, f"{value} in the input", change=("with_special", value))


def magnitudes(case: Case) -> Iterator[Case]:
    """Yield the case with a first input whose squares f16 cannot hold, or that is nearly flat."""
    for note, mean, scale in (
        ("a large mean", 100.0, 2.0),
        ("large values", 0.0, 300.0),
        ("small values", 0.0, 2.0**-10),
        ("only negative values", -8.0, 1.0),
    ):
        yield case.with_input(0, note, values="normal", parameters=(mean, scale))


def very_large_mean(case: Case) -> Case:
    """In f32, a variance taken as the mean square less the squared mean loses every digit here."""
    flat = case.with_input(0, "a very large mean", parameters=(4096.0, 1.0))
    return flat.but(formats=("f32",), full_precision=True)


def without_ties(cases: Iterable[Case]) -> Iterator[Case]:
    """Give the backward cases distinct values, since any of several maxima may get the gradient."""
    for case in cases:
        yield case.with_input(0, values="distinct", parameters=()) if case.backward else case


def common_edges(case: Case, *sizes: int, least: int = 1, backward: bool = True) -> Iterator[Case]:
    """Yield what nearly every row needs. `sizes` are the extents of `case` that may vary."""
    yield from plain(case, backward=backward)
    yield from odd_sizes(case, *sizes, least=least, backward=backward)
    yield from views(case, backward=backward)


def large(case: Case, *, workspace: int = 0) -> Iterator[Case]:
    """Yield the case for `--large`. Its first extent should be a prime, so that an index which
    wraps around at a power of two lands on other values.
    """
    for limit in (2**31, 2**32):
        note = f"more than 2^{limit.bit_length() - 1} elements"
        yield case.but(more_than=limit, workspace=workspace, note=note)


def compiled(*cases: Case) -> Iterator[Case]:
    for case in cases:
        yield case.but(compiled=True)
