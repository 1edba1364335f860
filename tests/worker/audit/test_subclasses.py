"""A tensor subclass with its own dispatch is watched through the calls that it makes."""

import json
import sys

import pytest

from tests.support import package, run, write

PROGRAM = """
import contextlib, json, torch, dtprobe
import torch.distributed as dist
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_map_only

class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, function, types, args, kwargs=None):
        result = function(*tree_map_only(cls, lambda each: each.inner, args), **kwargs or {})
        return tree_map_only(torch.Tensor, cls, result)

class Hiding(Wrapper):
    @classmethod
    def __torch_dispatch__(cls, *call):
        with torch.utils._python_dispatch._disable_current_modes():
            return super().__torch_dispatch__(*call)

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
mesh = init_device_mesh("cpu", (1,))
KINDS = {
    "DTensor": (lambda x: distribute_tensor(x, mesh, [Shard(0)]), lambda x: x.full_tensor()),
    "TwoTensor": (lambda x: TwoTensor(x, x.clone()), lambda x: x.a),
    "Wrapper": (Wrapper, lambda x: x.inner),
    "Hiding": (Hiding, lambda x: x.inner),
}

def bits(wrap, unwrap):
    torch.manual_seed(0)
    x, weight = wrap(torch.randn(8, 8)), wrap(torch.randn(8, 8)).requires_grad_()
    with torch.autocast("cpu"):
        y = torch.nn.functional.gelu(torch.nn.functional.linear(x, weight)).softmax(-1)
    y.float().square().sum().backward()
    with torch.inference_mode():
        z = wrap(torch.randn(8, 8))
        z = torch.nn.functional.linear(z, z)
    return [(str(each.dtype), unwrap(each).tolist()) for each in (y, weight.grad, z)]

answers = {}
for name, (wrap, unwrap) in KINDS.items():
    with dtprobe.audit(quiet=True) as faulty:
        x = wrap(torch.full((4, 4), 300.0).half())
        unwrap(x @ x).tolist()
    with dtprobe.audit(quiet=True) as sound:
        watched = bits(wrap, unwrap)
    answers[name] = {
        "findings": [[each.operation, each.cause] for each in faulty.results if each.cause],
        "not_seen": faulty.not_seen,
        "sound": [sound.exit_code, watched == bits(wrap, unwrap)],
    }
print(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    package("torch")
    script = write(tmp_path_factory.mktemp("subclasses"), {"program.py": PROGRAM}) / "program.py"
    done = run([sys.executable, script], env={"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo"})
    assert done.code == 0, done.err
    return json.loads(done.out)


@pytest.mark.parametrize("kind", ["DTensor", "TwoTensor", "Wrapper"])
def test_its_overflow_is_found_and_its_sound_results_keep_their_bits(answers, kind):
    assert answers[kind] == {"findings": [["mm", "overflow"]], "not_seen": [], "sound": [0, True]}


def test_one_that_hides_its_calls_is_unseen_work(answers):
    assert answers["Hiding"]["not_seen"] == ["the operations on a Hiding"]
