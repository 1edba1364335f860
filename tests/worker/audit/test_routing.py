"""Which calls reach an observer, and the ranges that they are measured to have."""

import contextlib
import math

import pytest

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402

from dtprobe.worker.audit.auditor import Auditor  # noqa: E402
from dtprobe.worker.audit.observer import Observer  # noqa: E402
from dtprobe.worker.audit.observers import OBSERVERS  # noqa: E402
from dtprobe.worker.audit.settings import Settings  # noqa: E402
from dtprobe.worker.audit.tensors import REAL_TYPES, is_finite, quick_range_of  # noqa: E402
from dtprobe.worker.audit.watching import watching  # noqa: E402


class Listener(Observer):
    def __init__(self):
        self.titles, self.needed = [], set()

    def attach(self, context):
        self.context = context
        return self

    def needs(self, operation, phase, types):
        return operation.title in self.needed

    def observe(self, call):
        self.titles.append(call.operation.title)


@contextlib.contextmanager
def listening(*others):
    listener = Listener()
    auditor = Auditor(Settings(observers=[listener.attach, *others], judges_repeats=False))
    with watching(auditor):
        yield listener
    assert not auditor.finish().own_errors


def test_a_repeated_call_reaches_only_an_observer_that_needs_it():
    values = torch.ones(4)
    with listening(*OBSERVERS) as listener:
        for _ in range(3):
            values * 2
        assert listener.titles == ["mul"]
        listener.needed.add("mul")
        listener.context.ask_again()
        values * 2
    assert listener.titles == ["mul", "mul"]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_every_observer_gets_a_result_that_is_not_finite(value):
    sound, unsound = torch.tensor(1.0), torch.tensor(value)
    with listening() as listener:
        for _ in range(2):
            sound.item()
            sound * 2
        listener.titles.clear()
        unsound.item()
        unsound * 2
    assert listener.titles == ["_local_scalar_dense", "mul"]


@pytest.mark.parametrize("dtype", REAL_TYPES)
@pytest.mark.parametrize("rows", [1, 100, 500, 1100])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_last_element_of_a_result_of_any_size_is_read(dtype, rows, is_transposed):
    values = torch.ones(rows, 512, dtype=dtype)
    values = values.t() if is_transposed else values
    values[0, 0] = -3
    assert quick_range_of(values) == (-3, 1)
    for value in math.nan, math.inf, -math.inf:
        values[-1, -1] = value
        assert not is_finite(quick_range_of(values))


class Copying(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs or {}))
        return function(*args, **kwargs)


def test_a_result_is_measured_through_a_mode_that_copies_every_argument():
    with Copying():
        assert quick_range_of(torch.arange(4.0)) == (0, 3)
