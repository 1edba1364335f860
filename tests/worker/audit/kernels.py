"""Audit real calls of the kernels that have a plain definition, or a rule for cutting them up.

Each is audited whole and in parts, as it is and with a fault planted in it. Run as a module with a
device's name, it prints what was found.
"""

import contextlib
import importlib
import json
import sys
from dataclasses import asdict

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from dtprobe.worker.audit import auditor
from dtprobe.worker.audit.watching import watching
from tests.worker.audit.planting import WrongKernel

DEVICE = sys.argv[1]
aten = torch.ops.aten
WHOLE, IN_PARTS = 1 << 22, 1 << 9


def randn(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape).to(DEVICE, dtype).requires_grad_()


def indices(high, *shape):
    return torch.randint(high, shape).to(DEVICE)


def attention(backend, *, queries=40, groups=1, mask=None, dtype=torch.bfloat16, **options):
    def call():
        query = randn(2, 4, queries, 16, dtype=dtype)
        key, value = (randn(2, 4 // groups, 40, 16, dtype=dtype) for _ in range(2))
        masks = {
            "bool": indices(4, 2, 1, queries, 40) > 0,
            "float": randn(queries, 40, dtype=dtype),
        }
        given = masks[mask].detach() if mask else None
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(
                query, key, value, given, enable_gqa=groups > 1, **options
            )

    return call


def packed_attention():
    ends = torch.tensor([0, 7, 30, 48], dtype=torch.int32, device=DEVICE)
    query, key, value = (randn(48, 4, 16) for _ in range(3))
    window = {"window_size_left": 5, "window_size_right": 0}
    arguments = (query, key, value, ends, ends, 23, 23, 0.0, True, False)
    return aten._flash_attention_forward(*arguments, **window)[0]


def optimiser(kind, **options):
    def call():
        weights = [randn(30, 40, dtype=torch.float32) for _ in range(3)]
        stepper = kind(weights, lr=0.1, **options)
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            stepper.step()

    return call


def scaled_mm(*, by_row):
    def call():
        left, right = (randn(32, 64).detach().to(torch.float8_e4m3fn) for _ in range(2))
        shapes = ((32, 1), (1, 32)) if by_row else ((), ())
        scales = (torch.rand(shape, device=DEVICE) + 1 for shape in shapes)
        torch._scaled_mm(left, right.t(), *scales, out_dtype=torch.bfloat16)

    return call


def grouped_mm():
    ends = torch.tensor([16, 16, 40], dtype=torch.int32, device=DEVICE)
    aten._grouped_mm(randn(40, 32).detach(), randn(3, 32, 16).detach(), ends)


def batch_norm(*, training):
    layer = nn.BatchNorm2d(8).to(DEVICE).train(training)
    return layer(randn(4, 8, 6, 6, dtype=torch.float32))


def int_mm():
    torch._int_mm(indices(127, 32, 64).to(torch.int8), indices(127, 64, 32).to(torch.int8))


ADAM = {"fused": True, "weight_decay": 0.1}
# The operation, its backward operation, and a function that calls it.
ON_ANY_DEVICE = [
    ("mm", None, lambda: randn(40, 30) @ randn(30, 50)),
    ("addmm", None, lambda: F.linear(randn(40, 30), randn(50, 30), randn(50))),
    ("baddbmm", None, lambda: torch.baddbmm(randn(3, 1, 20), randn(3, 20, 8), randn(3, 8, 20))),
    ("_int_mm", None, int_mm),
    ("_scaled_mm", None, scaled_mm(by_row=False)),
    ("_grouped_mm", None, grouped_mm),
    ("add", None, lambda: randn(8, 1, 30) + randn(20, 1)),
    ("gelu", "gelu_backward", lambda: F.gelu(randn(40, 30), approximate="tanh")),
    ("silu", "silu_backward", lambda: F.silu(randn(40, 30))),
    ("_softmax", "_softmax_backward_data", lambda: randn(8, 30, 20).softmax(1)),
    ("_log_softmax", "nll_loss_backward", lambda: F.cross_entropy(randn(40, 30), indices(30, 40))),
    (
        "nll_loss_forward",
        None,
        lambda: F.nll_loss(
            randn(40, 30), indices(30, 40), randn(30).detach().abs(), ignore_index=3
        ),
    ),
    ("log_sigmoid_forward", "log_sigmoid_backward", lambda: F.logsigmoid(randn(40, 30))),
    (
        "native_dropout",
        "native_dropout_backward",
        lambda: torch.native_dropout(randn(40, 30), 0.2, True)[0],
    ),
    ("sum", None, lambda: randn(8, 30, 20).sum(1)),
    ("cat", None, lambda: torch.cat([randn(30, 20), randn(30, 9)], 1)),
    ("gather", None, lambda: randn(40, 30).gather(1, indices(30, 40, 25))),
    ("index_select", None, lambda: randn(40, 30).index_select(1, indices(30, 25))),
    ("embedding", "embedding_dense_backward", lambda: F.embedding(indices(40, 9), randn(40, 30))),
    (
        "native_layer_norm",
        "native_layer_norm_backward",
        lambda: F.layer_norm(randn(8, 9, 32), [32], randn(32), randn(32)),
    ),
    *(
        (
            "native_group_norm",
            "native_group_norm_backward",
            lambda groups=groups: F.group_norm(randn(3, 12, 5, 5), groups, randn(12), randn(12)),
        )
        for groups in (1, 4)
    ),
    (
        "convolution",
        "convolution_backward",
        lambda: F.conv2d(randn(2, 4, 19, 9), randn(6, 4, 3, 3), randn(6), 2, 3, 2),
    ),
    (
        "convolution",
        "convolution_backward",
        lambda: F.conv_transpose1d(randn(3, 8, 30), randn(8, 6, 3), randn(6), 2),
    ),
    (
        "convolution",
        "convolution_backward",
        lambda: F.conv2d(randn(3, 4, 9, 9), randn(4, 1, 3, 3), padding=1, groups=4),
    ),
    ("avg_pool2d", "avg_pool2d_backward", lambda: F.avg_pool2d(randn(8, 12, 12), 2)),
    ("upsample_nearest2d", None, lambda: F.interpolate(randn(2, 8, 6, 6), scale_factor=2)),
    ("_foreach_addcdiv_", None, optimiser(torch.optim.Adam, foreach=True)),
    ("_fused_adam_", None, optimiser(torch.optim.Adam, **ADAM, amsgrad=True, maximize=True)),
    ("_fused_adamw_", None, optimiser(torch.optim.AdamW, **ADAM)),
    ("_fused_sgd_", None, optimiser(torch.optim.SGD, fused=True, momentum=0.9, nesterov=True)),
    ("_fused_sgd_", None, optimiser(torch.optim.SGD, fused=True, weight_decay=0.1)),
]
VARIANTS = [{}, {"is_causal": True, "scale": 0.5}, {"queries": 1}]
MASKED = [{"mask": "bool"}, {"mask": "float"}, {"queries": 24, "is_causal": True}]


def attention_rows(name, backend, variants):
    if DEVICE != "cpu":
        variants = [*variants, {"dropout_p": 0.1}]
    return [(name, f"{name}_backward", attention(backend, **options)) for options in variants]


def called_directly(name, *args, backward=True, **kwargs):
    """A row for a GPU's operation. A tuple among its arguments is the shape of a tensor."""

    def call():
        dtype = torch.float32 if "batch_norm" in name else torch.bfloat16
        given = [randn(*each, dtype=dtype) if isinstance(each, tuple) else each for each in args]
        result = getattr(aten, name)(*given, **kwargs)
        return result[0] if backward else None

    return name, f"{name}_backward" if backward else None, call


torch.manual_seed(0)
HEADS, BIAS = [(2, 4, 24, 16)] * 3, torch.randn(2, 4, 24, 24).bfloat16()
IMAGES = [(3, 4, 9, 9), (4, 4, 3, 3)]
# Padding, stride, dilation and groups, and then two switches.
FILTER = [[1, 0], [2, 1], [1, 2], 1, False, False]
TRANSPOSED_FILTER = [[1, 0], [1, 0], *FILTER[1:]]
ON_A_CPU = [
    called_directly("cudnn_convolution", *IMAGES, *FILTER, False, backward=False),
    called_directly("miopen_convolution", *IMAGES, (4,), *FILTER, backward=False),
    called_directly(
        "cudnn_convolution_transpose", *IMAGES, *TRANSPOSED_FILTER, False, backward=False
    ),
    called_directly(
        "miopen_convolution_transpose", *IMAGES, (4,), *TRANSPOSED_FILTER, backward=False
    ),
    called_directly("miopen_batch_norm", IMAGES[0], (4,), (4,), None, None, True, 0.1, 1e-5),
    *(
        row
        for dropout in (0.0, 0.5)
        for row in (
            called_directly("_scaled_dot_product_flash_attention", *HEADS, dropout, True),
            called_directly("_scaled_dot_product_cudnn_attention", *HEADS, BIAS, True, dropout),
            called_directly(
                "_scaled_dot_product_efficient_attention", *HEADS, None, True, dropout, scale=0.5
            ),
        )
    ),
    ("native_batch_norm", "native_batch_norm_backward", lambda: batch_norm(training=True)),
    ("native_batch_norm", None, lambda: batch_norm(training=False)),
    ("_fused_adagrad_", None, optimiser(torch.optim.Adagrad, fused=True, lr_decay=0.1)),
    *attention_rows(
        "_scaled_dot_product_flash_attention_for_cpu",
        SDPBackend.FLASH_ATTENTION,
        [*VARIANTS, *MASKED, {"groups": 2}],
    ),
]
ON_A_GPU = [
    ("cudnn_batch_norm", "cudnn_batch_norm_backward", lambda: batch_norm(training=True)),
    ("cudnn_batch_norm", None, lambda: batch_norm(training=False)),
    ("_scaled_mm", None, scaled_mm(by_row=True)),
    ("_fused_rms_norm", "_fused_rms_norm_backward", lambda: F.rms_norm(randn(40, 32), [32])),
    ("_thnn_fused_lstm_cell", None, lambda: nn.LSTMCell(8, 8).cuda()(randn(4, 8).float())[0]),
    ("_thnn_fused_gru_cell", None, lambda: nn.GRUCell(8, 8).cuda()(randn(4, 8).float())),
    ("_flash_attention_forward", "_flash_attention_backward", packed_attention),
    *attention_rows(
        "_scaled_dot_product_flash_attention",
        SDPBackend.FLASH_ATTENTION,
        [*VARIANTS, {"groups": 2}, {"dtype": torch.float16}],
    ),
    *attention_rows(
        "_scaled_dot_product_efficient_attention",
        SDPBackend.EFFICIENT_ATTENTION,
        [*VARIANTS, *MASKED, {"dtype": torch.float32}],
    ),
    *attention_rows(
        "_scaled_dot_product_cudnn_attention",
        SDPBackend.CUDNN_ATTENTION,
        [*VARIANTS, *MASKED, {"groups": 2}],
    ),
]


def with_parameters(norm, shape, *parameters):
    return lambda: norm(randn(4, 6, 32), shape, *(randn(*each) for each in parameters))


# A backward operation, how many parameters it gives gradients to, and a function that calls it.
NORMS = [
    ("native_layer_norm_backward", 2, with_parameters(F.layer_norm, [32], [32], [32])),
    ("native_layer_norm_backward", 1, with_parameters(F.layer_norm, [6, 32], [6, 32])),
    ("native_group_norm_backward", 2, with_parameters(F.group_norm, 2, [6], [6])),
]
if DEVICE != "cpu":
    NORMS.append(("_fused_rms_norm_backward", 1, with_parameters(F.rms_norm, [32], [32])))


def audit(call, limit, planted, output=0):
    torch.manual_seed(0)
    watcher = auditor.Auditor(auditor.Settings(whole_up_to=limit, judges_repeats=False))
    fault = WrongKernel(planted, output=output) if planted else contextlib.nullcontext()
    with fault, watching(watcher):
        result = call()
        if result is not None:
            result.backward(torch.randn_like(result))
    report = asdict(watcher.finish())
    return {
        "wrong": {f["operation"]: f["reason"] for f in report["findings"] if f["status"] == "fail"},
        "not_judged": report["not_judged"] | report["own_errors"],
        "in_part": [name for _, name, _, in_part in report["judged"] if in_part],
    }


def main():
    torch.set_num_threads(1)
    if DEVICE == "cpu":
        importlib.import_module("tests.worker.audit.gpu_kernels_on_cpu")
    found = []
    for forward, backward, call in ON_ANY_DEVICE + (ON_A_CPU if DEVICE == "cpu" else ON_A_GPU):
        for limit in (WHOLE, IN_PARTS):
            for planted in dict.fromkeys([None, forward, backward]):
                row = {"operation": forward, "planted": planted, "whole": limit == WHOLE}
                try:
                    found.append(row | audit(call, limit, planted))
                except RuntimeError as cause:  # this release or this GPU lacks the kernel
                    found.append(row | {"refused": str(cause)[:200]})
    for backward, parameters, call in NORMS:
        for output in range(parameters + 1):
            planted = backward if output else None
            row = {"operation": backward, "planted": planted, "whole": False, "output": output}
            found.append(row | audit(call, IN_PARTS, planted, output))
    print(json.dumps(found))


if __name__ == "__main__":
    main()
