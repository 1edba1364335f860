"""What dtprobe's process asks the worker to run, and the worker's answers."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from ..judge.verdicts import Behaviour, Mismatch
from .cases import Backend, Case, Input, Row, normal

# The gradient that a backward pass starts from is seeded as an input in this position.
GRADIENT_POSITION = 100


class Run(NamedTuple):
    """One case of a row, in one format and through one back end."""

    case: int
    format: str
    # A position in the row's back ends. None leaves the choice to torch.
    backend: int | None = None
    # The other fields vary a case that has failed, to learn what the fault depends on.
    resized: tuple[int, int] | None = None
    without_views: bool = False
    eager: bool = False
    below_limit: bool = False

    def case_in(self, row: Row) -> Case:
        case = row.cases[self.case]
        if self.resized:
            case = case.resized({self.resized[0]: self.resized[1]})
        if self.without_views:
            case = case.without_views()
        if self.below_limit:
            case = case.just_below_limit()
        return case.but(compiled=False) if self.eager else case

    def backend_in(self, row: Row) -> Backend | None:
        return None if self.backend is None else row.backends[self.backend]


class Outcome(NamedTuple):
    # One of dtprobe's statuses.
    status: str
    # What is wrong, or why it did not run.
    text: str = ""
    # In epsilons.
    error: float = 0.0
    behaviour: Behaviour | None = None
    mismatch: Mismatch | None = None
    # Whether torch's own float64 gives the expected value. None where it has no such call.
    right_in_float64: bool | None = None
    # What a script needs to know of the forward pass's result.
    several_outputs: bool = False
    result_dimensions: int = 0
    # The device can no longer be trusted to run anything in this process.
    needs_restart: bool = False
    # The `mismatch` of each other output that is wrong.
    other_mismatches: Sequence[Mismatch | None] = ()


def runs_of(
    row: Row, *, device: str, formats: Container[str], compiled: bool, large: bool
) -> list[Run]:
    """List what is to be run of a row. `device` is "cpu", "cuda", "hip", "xpu" or "mps"."""
    runs = []
    for index, case in enumerate(row.cases):
        for_device = not case.devices or device in case.devices
        if not for_device or case.compiled != compiled or (case.more_than and not large):
            continue
        chosen = [name for name in case.formats if name in formats]
        # A wrong index is wrong in every format, and a large case is slow.
        for name in chosen[:1] if case.more_than else chosen:
            runs.append(Run(index, name))
            for at, backend in enumerate(() if case.is_slow else row.backends):
                if (backend.always or case.every_backend) and backend.serves(device, name):
                    runs.append(Run(index, name, at))
    return runs


def input_seed(seed: int, position: int) -> int:
    # The CPU's generator keeps only 32 bits of a seed.
    return (seed * 101 + position) % 2**32


def gradient_input(case: Case, shape: tuple[int, ...]) -> Input:
    """Describe the gradient that a backward pass starts from."""
    return Input(
        shape, parameters=normal().parameters, layout=case.gradient_layout if shape else None
    )
