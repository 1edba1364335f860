"""The records name real operations, and cover those that models call."""

import pkgutil
from collections import Counter
from importlib import import_module

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from dtprobe.worker.audit.operations import Role, describe  # noqa: E402
from dtprobe.worker.judge import records  # noqa: E402
from dtprobe.worker.judge.definitions import on_arrays  # noqa: E402
from dtprobe.worker.judge.record import DEFAULT, Accuracy  # noqa: E402
from dtprobe.worker.judge.records import RECORDS, operation_name, record_of  # noqa: E402
from dtprobe.worker.ops.table import ROWS  # noqa: E402

# The names of plain forms, and of a forward pass that stands for its backward pass.
NOT_IN_TORCH = {"attention", "convolution_relu", "optimiser_step", "slow_conv2d"}


class Names(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.computed = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        operation = describe(function)
        if operation.role is Role.COMPUTES and operation.judges_floats:
            self.computed.add(operation_name(function))
        return function(*args, **(kwargs or {}))


def common_models():
    """Yield a transformer, a convolutional network and an RNN, each with an input."""
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    tokens = torch.randint(8, (2, 8))
    yield nn.Sequential(nn.Embedding(8, 16), layer, nn.RMSNorm(16), nn.SiLU()), tokens
    norms = (nn.BatchNorm2d(4), nn.ReLU(), nn.GroupNorm(2, 4), nn.Hardswish(), nn.LeakyReLU())
    pools = (nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2))
    yield nn.Sequential(nn.Conv2d(3, 4, 3), *norms, *pools), torch.randn(2, 3, 10, 10)
    yield nn.GRUCell(8, 8), torch.randn(2, 8)


def test_every_common_operation_has_a_record():
    with Names() as names:
        for model, batch in common_models():
            optimiser = torch.optim.AdamW(model.parameters())
            nn.functional.cross_entropy(model(batch).flatten(1), torch.tensor([0, 1])).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            with torch.no_grad():
                scores = model.eval()(batch).flatten(1)
                scores.masked_fill(scores == 0, -1e9).topk(2)[0].softmax(1).multinomial(1)
    assert len(names.computed) > 40
    with_record = {*RECORDS, *(f"{name}_backward" for name in RECORDS)}
    assert names.computed - with_record == set()


def test_an_operation_without_a_record_has_the_default():
    assert record_of("new_kernel") is DEFAULT
    assert record_of("new_kernel_backward").accuracy is Accuracy.GRADIENT


def test_no_operation_has_two_records():
    files = pkgutil.iter_modules(records.__path__, f"{records.__name__}.")
    names = Counter(
        name for each in files for named in import_module(each.name).RECORDS for name in named
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_every_name_is_one_of_torch_s():
    operators = (each.partition("::")[2] for each in torch._C._dispatch_get_all_op_names())
    public = (torch, torch.Tensor, torch.linalg, torch.special, nn.functional)
    known = {*map(operation_name, [*operators, *(name for each in public for name in dir(each))])}
    unknown = {name.removesuffix("_backward") for name in RECORDS.keys() - known} - known
    assert unknown == NOT_IN_TORCH


def test_every_operation_of_ops_has_a_definition():
    assert [name for name in ROWS if not record_of(name).definition] == []


@pytest.mark.filterwarnings("error")
def test_a_definition_does_not_warn_about_an_empty_tensor():
    normalised, *_ = on_arrays(record_of("layer_norm").definition)(torch.ones(3, 0), [0])
    assert normalised.shape == (3, 0)
