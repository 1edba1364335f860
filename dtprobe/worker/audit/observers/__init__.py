"""The observers of a program's calls, each in a file or a folder. None imports another."""

from __future__ import annotations

from collections.abc import Callable

from ..observer import Context, Observer
from .kernel_checks import KernelChecks
from .lost_divisors import LostDivisors
from .lost_gradients import LostGradients
from .magnified.magnified_roundings import MagnifiedRoundings
from .not_finite.tracing import Tracer
from .running_statistics import RunningStatistics
from .updates.lost_updates import LostUpdates

# These find NaNs, infinities and wrong kernels. `trial` needs no others.
BASIC_OBSERVERS: list[Callable[[Context], Observer]] = [Tracer, KernelChecks]
OBSERVERS: list[Callable[[Context], Observer]] = [
    *BASIC_OBSERVERS,
    LostGradients,
    LostDivisors,
    MagnifiedRoundings,
    RunningStatistics,
    LostUpdates,
]
