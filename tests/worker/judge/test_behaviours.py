"""What is excused on a GPU. Each result is made on the CPU, and judged as if a GPU had given it."""

from functools import partial
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from dtprobe.worker.judge import behaviours, compare  # noqa: E402
from dtprobe.worker.judge.records import record_of  # noqa: E402
from dtprobe.worker.judge.reference import Reference, map_leaves  # noqa: E402

aten = torch.ops.aten


@pytest.fixture
def judged_on(monkeypatch):
    def judged(device, function, args, result, **options):
        def excuses(record, tensor, *rest, **more):
            elsewhere = SimpleNamespace(
                device=torch.device(device), dtype=tensor.dtype, element_size=tensor.element_size
            )
            return behaviours.excuses(record, elsewhere, *rest, **more)

        monkeypatch.setattr(compare, "excuses", excuses)
        found = compare.judge(
            Reference(function, args, record=record_of(function)), result, **options
        )
        return found.behaviour.name if found.behaviour else found.verdict.value

    return judged


@pytest.mark.parametrize(
    ("device", "rounding", "verdict"),
    [
        ("cuda", torch.float16, "tf32"),
        ("cuda", torch.bfloat16, "wrong"),
        ("cpu", torch.float16, "wrong"),
    ],
)
def test_an_f32_convolution_may_keep_11_bits_on_a_gpu(judged_on, device, rounding, verdict):
    torch.manual_seed(0)
    x, weight = torch.randn(4, 16, 64), torch.randn(16, 16, 3)
    result = torch.conv1d(x.to(rounding).float(), weight.to(rounding).float())
    assert judged_on(device, torch.conv1d, (x, weight), result) == verdict


def test_tf32_is_no_excuse_for_a_matmul_unless_it_was_asked_for(judged_on):
    torch.manual_seed(0)
    x = torch.randn(64, 64)
    assert judged_on("cuda", torch.mm, (x, x), x.half().float() @ x.half().float()) == "wrong"


@pytest.fixture
def set_precision():
    before = []

    def change(switch, mode):
        before.append((switch, switch.fp32_precision))
        switch.fp32_precision = mode

    yield change
    for switch, mode in before:
        switch.fp32_precision = mode


def encoder_layer():
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64).requires_grad_(False)
    attention = layer.self_attn
    projections = (
        attention.in_proj_weight,
        attention.in_proj_bias,
        *attention.out_proj.parameters(),
    )
    others = (layer.norm1, layer.norm2, layer.linear1, layer.linear2)
    weights = [weight for each in others for weight in each.parameters()]
    return torch.randn(2, 8, 32), 32, 4, *projections, False, False, 1e-5, *weights


def normal(*shapes):
    return tuple(map(torch.randn, shapes))


def multi_head_attention():
    x, width, heads, *weights = encoder_layer()
    return x, x, x, width, heads, *weights[:4]


WITH_MATMULS_INSIDE = {
    aten._transformer_encoder_layer_fwd.default: encoder_layer,
    aten._native_multi_head_attention.default: multi_head_attention,
    aten._addmm_activation.default: partial(normal, (32,), (16, 64), (64, 32)),
    aten.affine_grid_generator.default: lambda: (torch.randn(2, 2, 3), [2, 1, 8, 8], False),
    aten.linalg_matrix_exp.default: partial(normal, (8, 8)),
    aten._euclidean_dist.default: partial(normal, (32, 8), (32, 8)),
}


def on_rounded_inputs(function, args, dtype):
    """f16 has the 11 bits of TF32."""
    return function(*map_leaves(lambda x: x.to(dtype).float() if torch.is_tensor(x) else x, args))


@pytest.mark.parametrize("function", WITH_MATMULS_INSIDE, ids=str)
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_tf32_reaches_the_matmuls_inside_any_operation(judged_on, set_precision, function, device):
    torch.manual_seed(0)
    args = WITH_MATMULS_INSIDE[function]()
    result = on_rounded_inputs(function, args, torch.float16)
    assert judged_on(device, function, args, result, lenient=True) == "wrong"
    back_end = torch.backends.cuda if device == "cuda" else torch.backends.mkldnn
    set_precision(back_end.matmul, "tf32")
    assert judged_on(device, function, args, result, lenient=True) == "tf32"


@pytest.mark.parametrize("function", [torch.sum, torch.log_softmax, torch.cumsum, torch.var])
def test_tf32_is_no_excuse_where_nothing_multiplies_matrices(judged_on, set_precision, function):
    torch.manual_seed(0)
    set_precision(torch.backends.cuda.matmul, "tf32")
    args = (torch.randn(32, 32), 1)
    result = on_rounded_inputs(function, args, torch.float16)
    assert judged_on("cuda", function, args, result) == "wrong"


FAMILIES = {
    "matmul": (torch.mm, (32, 32), (32, 32)),
    "conv": (torch.conv1d, (4, 16, 64), (16, 16, 3)),
    "rnn": (torch.rnn_tanh_cell, (8, 16), (8, 16), (16, 16), (16, 16)),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("mode", "rounding", "verdict"),
    [
        ("tf32", torch.float16, "tf32"),
        ("bf16", torch.bfloat16, "bf16-matmul"),
        ("ieee", torch.float16, "wrong"),
    ],
)
def test_onednn_may_round_f32_when_it_is_told_to(
    judged_on, set_precision, family, mode, rounding, verdict
):
    torch.manual_seed(0)
    function, *shapes = FAMILIES[family]
    args = normal(*shapes)
    result = on_rounded_inputs(function, args, rounding)
    set_precision(getattr(torch.backends.mkldnn, family), mode)
    assert judged_on("cpu", function, args, result) == verdict


def test_onednn_may_be_told_so_by_its_environment(judged_on, monkeypatch):
    args = normal((32, 32), (32, 32))
    result = on_rounded_inputs(torch.mm, args, torch.bfloat16)
    monkeypatch.setenv("ONEDNN_DEFAULT_FPMATH_MODE", "BF16")
    assert judged_on("cpu", torch.mm, args, result) == "bf16-matmul"


@pytest.mark.parametrize(
    ("device", "verdict"), [("cuda", "accumulates-in-16-bits"), ("cpu", "wrong")]
)
def test_a_running_sum_may_stop_at_256_on_a_gpu(judged_on, device, verdict):
    ones = torch.ones(4096, dtype=torch.bfloat16)
    assert judged_on(device, torch.cumsum, (ones, 0), ones.cumsum(0).clamp(max=256)) == verdict


@pytest.mark.parametrize(
    ("device", "compiled", "lost", "verdict"),
    [
        ("cuda", True, 1, "flushes-subnormals"),
        ("mps", False, 1, "flushes-subnormals"),
        ("cuda", False, 1, "wrong"),
        ("cuda", True, 2, "wrong"),
    ],
)
def test_only_subnormals_may_be_flushed(judged_on, device, compiled, lost, verdict):
    x = torch.tensor([1e-39, 1e-30, 1.0])
    result = torch.tanh(x)
    result[:lost] = 0
    assert judged_on(device, torch.tanh, (x,), result, compiled=compiled) == verdict
