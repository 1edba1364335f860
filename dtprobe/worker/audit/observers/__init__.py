"""The observers of a program's calls. None imports another. The other files are their parts."""

from __future__ import annotations

from collections.abc import Callable

from ..observer import Context, Observer
from .kernel_checks import KernelChecks
from .lost_divisors import LostDivisors
from .lost_gradients import LostGradients
from .magnified_roundings import MagnifiedRoundings
from .running_statistics import RunningStatistics
from .tracing import Tracer
from .updates.lost_updates import LostUpdates

OBSERVERS: list[Callable[[Context], Observer]] = [
    Tracer,
    KernelChecks,
    LostGradients,
    LostDivisors,
    MagnifiedRoundings,
    RunningStatistics,
    LostUpdates,
]
