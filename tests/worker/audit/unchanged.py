"""Run as a module, it prints what `test_unchanged.py` reads. One process serves all its tests."""

import collections
import contextlib
import functools
import json
import sys
import threading
import warnings
from dataclasses import asdict
from unittest import mock

import torch
from torch import distributed, nn
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from dtprobe.worker.audit import mode, stepping_aside
from dtprobe.worker.audit.auditor import Auditor, Settings
from dtprobe.worker.audit.watching import watching
from tests.worker.audit.unchanged_cases import subjects
from tests.worker.audit.unchanged_sweep import new_audit, sweep

# With the cases of our own, these reach every call that the audit steps aside for.
QUICK = """
    linalg.pinv linalg.svdvals linalg.eigvalsh linalg.eigvals linalg.eig linalg.eigh
    linalg.householder_product ormqr prod cumprod masked_fill cov chunk nn.functional.bilinear
    nn.functional.batch_norm nn.functional.binary_cross_entropy_with_logits
    nn.functional.group_norm nn.functional.layer_norm _native_batch_norm_legit
    _batch_norm_with_update optim.AdamW _foreach_add _foreach_sqrt _foreach_max _foreach_mm logdet
""".split()  # noqa: SIM905
SCENARIOS = {}


class OnlyCalls:
    """An auditor that looks at nothing, and so leaves the mode's own effects."""

    def run(self, operation, args, kwargs):
        return operation.function._op(*args, **kwargs)

    def allocated(self, tensor):
        pass

    def not_seen(self, what):
        pass


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def audited(function):
    auditor = Auditor(Settings())
    with watching(auditor):
        function()
    return asdict(auditor.finish())


@functools.cache
def quick_subjects():
    return {name: each for name, each in subjects().items() if name in QUICK or "own." in name}


def changes_under(watcher, names=None):
    counts = collections.Counter()
    lines = [
        line
        for name, makers in quick_subjects().items()
        if names is None or name in names
        for line in sweep(name, makers, watcher=watcher, counts=counts, samples=2)
    ]
    return {"lines": lines, "runs": counts["runs"]}


@scenario
def quick_sweep():
    aside = set()

    def noting(name, position):
        original = getattr(stepping_aside, name)

        def noted(*args):
            aside.add(args[position].name().replace("aten::", ""))
            return original(*args)

        return mock.patch.object(stepping_aside, name, noted)

    with noting("_call_unwatched", 0), noting("_step_aside_for", 1):
        changes = changes_under(new_audit)
    listed = {
        name for stage in stepping_aside.Stage for name in stepping_aside._operators_in(stage)
    }
    return {**changes, "never stepped aside": sorted(listed - aside - {"_make_dual"})}


@scenario
def sweep_with_a_remedy_removed():
    """Return the subjects that should then differ, and do not."""
    faults = {
        "stepping aside": mock.patch.object(stepping_aside, "_CAN_STEP_ASIDE", False),
        "lazy tensors": mock.patch.object(mode, "allow_lazy_tensors", lambda: None),
        "caller's keys": mock.patch.object(
            mode, "callers_keys", lambda *_, **__: contextlib.nullcontext()
        ),
        "own kernels": mock.patch.object(mode, "_has_own_kernel", lambda *_: False),
    }
    names = {
        "stepping aside": [
            *("linalg.svdvals", "linalg.eigvalsh", "prod", "cumprod", "nn.functional.bilinear"),
            *("own.quantile out of range", "own.infinite gradient of max", "own.ranks into out"),
            *("own.linear with a wider bias", "own.linear with a larger bias"),
        ],
        "lazy tensors": ["linalg.pinv"],
        "caller's keys": [
            "cov",
            "own.custom operation",
            "own.gradient after a step",
            "_foreach_add",
            "own.custom operation in place",
            "own.gradient through a body",
        ],
        "own kernels": ["own.nested linear"],
    }
    unchanged = {}
    for remedy, fault in faults.items():
        with fault:
            unchanged[remedy] = [
                name
                for name in names[remedy]
                if not changes_under(lambda: mode.AuditMode(OnlyCalls()), [name])["lines"]
            ]
    return unchanged


@scenario
def calls_stepped_aside_for():
    def program():
        torch.linalg.svdvals(torch.randn(6, 6))
        factors = torch.tensor([1e-3, 300.0, 200.0], dtype=torch.float16, requires_grad=True)
        (factors.prod() * 100).backward()
        factors.grad.tolist()
        (torch.full((2, 3, 4), 300.0).half() @ torch.full((1, 4, 2), 300.0).half()).tolist()
        with torch.autocast("cpu"):
            nn.Bilinear(4, 4, 4)(torch.ones(2, 4), torch.ones(2, 4))

    return audited(program)


@scenario
def common_calls():
    def program():
        layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
        values = layer(torch.randn(2, 5, 16))
        (values @ values.mT).sum().backward()

    return audited(program)


@scenario
def after_an_exception_in_a_gradient():
    def program():
        matrix = torch.randn(3, 3, requires_grad=True)
        with contextlib.suppress(RuntimeError):
            torch.linalg.eig(matrix)[1].imag.sum().backward()
            return
        (torch.full((2,), 300.0).half() ** 2).tolist()

    return audited(program)


@scenario
def fake_tensors():
    def program():
        with FakeTensorMode():
            torch.randn(3) + 1

    return audited(program)


@scenario
def parameter_subclass():
    class Weight(nn.Parameter):
        pass

    weight = Weight(torch.full((4,), 300.0).half(), requires_grad=False)
    return audited(lambda: weight.mul_(weight).tolist())


@scenario
def calls_seen_by_the_programs_hooks():
    def program():
        seen = []

        class Logged(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                seen.append(str(function))
                with torch._C.DisableTorchFunctionSubclass():
                    return function(*args, **(kwargs or {}))

        class Logging(TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                seen.append(str(function))
                return function(*args, **(kwargs or {}))

        weight, values = torch.randn(4, 4).as_subclass(Logged), torch.randn(4, 4).requires_grad_()
        (values @ weight * weight).prod().backward()
        with Logging():
            # `from_numpy` reaches the audit without passing through the mode.
            torch.linalg.svdvals(torch.from_numpy(weight.numpy()))
        with FlopCounterMode(display=False) as counter:
            torch.randn(2, 3, 4) @ torch.randn(1, 4, 5)
        return [*seen, counter.get_total_flops()]

    with new_audit():
        watched = program()
    with (
        mock.patch.object(stepping_aside, "_MODE_BREAKS_AS_SUBCLASS", True),
        new_audit(),
    ):
        as_on_old_torch = program()
    return {"plain": program(), "watched": watched, "as on an old torch": as_on_old_torch}


@scenario
def state_of_torch():
    def state():
        keys = (
            torch._C._dispatch_tls_local_exclude_set(),
            torch._C._dispatch_tls_local_include_set(),
        )
        tables = [torch._C._dispatch_dump_table(f"aten::{each}") for each in ("matmul", "prod")]
        hooks = *sys.meta_path, torch._dynamo.eval_frame._callback_from_stance
        return [*map(repr, (*keys, *hooks)), *tables, torch._C._len_torch_dispatch_stack()]

    before = state()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        with new_audit(), new_audit():
            during = state()
            product = torch.randn(3, requires_grad=True).prod()
        product.backward()
    return {"before": before, "during": during, "after": state(), "warnings": len(warned)}


@scenario
def another_thread_with_a_mode():
    matrix, results = torch.randn(6, 6), []

    def count():
        with FlopCounterMode(display=False), torch.inference_mode():
            results.append((matrix @ torch.linalg.svdvals(matrix)).tolist())

    count()
    with mode.AuditMode(OnlyCalls()):
        thread = threading.Thread(target=count)
        thread.start()
        thread.join()
    return results


@scenario
def compiled_code():
    graphs, results = [], []

    def record(graph, _inputs):
        graphs.append(graph.code)
        return graph

    def program():
        torch._dynamo.reset()
        torch.manual_seed(0)
        left, right = torch.randn(2, 3, 4, requires_grad=True), torch.randn(1, 4, 5)
        backend = aot_autograd(fw_compiler=record, bw_compiler=record)
        torch.compile(lambda a, b: (a @ b).prod(), backend=backend)(left, right).backward()
        results.append(left.grad.tolist())

    program()
    audited(program)
    return {"graphs": graphs, "results": results}


@scenario
def compiled_code_that_counts_as_unseen():
    """Inductor needs no C++ compiler for a graph that has only matmuls."""
    weight = torch.randn(4, 4, requires_grad=True)
    square = torch.compile(lambda matrix: matrix @ matrix)
    sine = torch.compile(lambda values: values.sin(), backend=lambda graph, _: graph)
    sine(weight)
    square(weight).backward(torch.ones(4, 4))
    product = square(weight)
    programs = {
        "nothing compiled": lambda: torch.optim.SGD([weight], lr=0.0).step(),
        "backward": lambda: product.backward(torch.ones(4, 4)),
        "forward": lambda: square(weight),
        "a back end that calls torch": lambda: sine(weight),
        "compiled in the audit": lambda: torch.compile(lambda x: x @ x.t())(weight),
        "export": lambda: torch.export.export(nn.ReLU(), (torch.ones(2),), strict=True),
        "forced eager": torch.compiler.set_stance("force_eager")(lambda: sine(weight)),
    }
    return [name for name, program in programs.items() if audited(program)["not_seen"]]


@scenario
def collectives():
    """Return the version counters and gradients that each call leaves, unwatched and watched."""

    def after(call, requires_grad):
        weight = torch.ones(4, requires_grad=requires_grad)
        target, source = weight * 2, torch.ones(4)
        try:
            call(target, source)
            if requires_grad:
                target.sum().backward()
        except RuntimeError as error:
            return str(error)[:40]
        return target._version, target.tolist(), str(weight.grad)

    def program():
        calls = (
            lambda target, _: distributed.all_reduce(target),
            lambda target, source: distributed.all_gather([target], source),
            lambda target, source: distributed.gather(source, [target]),
            distributed.all_gather_into_tensor,
            distributed.reduce_scatter_tensor,
        )
        results.append([after(call, needs) for call in calls for needs in (False, True)])

    results = []
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    program()
    audited(program)
    distributed.destroy_process_group()
    return results


@scenario
def calls_in_a_profile():
    def program():
        with torch.profiler.profile() as profile:
            nn.functional.conv2d(torch.ones(1, 2, 8, 8), torch.ones(2, 2, 3, 3)).log()
            torch.linalg.svdvals(torch.ones(3, 3)).exp()
        names.append(sorted({each.name for each in profile.events() if "aten::" in each.name}))

    names = []
    program()
    return {"judged": len(audited(program)["judged"]), "names": names}


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    print(json.dumps({name: function() for name, function in SCENARIOS.items()}))
