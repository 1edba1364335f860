"""What a recurring value is to the program."""

import weakref

import pytest

torch = pytest.importorskip("torch")

from dtprobe.worker.audit.observers.updates.roles import Role, Roles  # noqa: E402
from dtprobe.worker.audit.sites import OPTIMISER, Site  # noqa: E402


class Optimiser:
    def __init__(self, weight):
        self.param_groups = [{"params": [weight]}]


def test_an_optimiser_in_the_memory_of_an_earlier_one_has_its_own_weights():
    roles, weights, addresses = Roles(), [torch.ones(4) for _ in range(20)], set()
    for weight in weights:
        optimiser = Optimiser(weight)
        addresses.add(id(optimiser))
        site = Site(OPTIMISER, step=60, optimiser=weakref.ref(optimiser))
        found = [roles.of(site, each, None) is Role.WEIGHT for each in weights]
        assert found == [each is weight for each in weights]
        del optimiser
    assert len(addresses) < len(weights)
