"""Look for false alarms: run the judge over the samples that PyTorch tests itself with.

    PYTHON opinfo_sweep.py [--device cuda] [--strict] [--part 0/4] [OPERATION ...]

PYTHON needs torch, numpy and expecttest, and need not have dtprobe. Each line of the output is an
operation with a result that the judge calls wrong and that is not a known fault, and exit 1 means
that there was one. A forward pass is judged whole, and a backward pass call by call.
"""

import argparse
import collections
import contextlib
import re
import sys
import types
import warnings
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode

# As in the worker, so that a Python too old for dtprobe can import the judge.
sys.modules["dtprobe"] = types.ModuleType("dtprobe")
sys.modules["dtprobe"].__path__ = [str(Path(__file__).parents[3] / "dtprobe")]

from real_faults import is_real_fault  # noqa: E402

from dtprobe.worker.judge.compare import judge  # noqa: E402
from dtprobe.worker.judge.plain import plain_call  # noqa: E402
from dtprobe.worker.judge.records import record_of  # noqa: E402
from dtprobe.worker.judge.reference import Reference, map_leaves, outputs_of, tensors_in  # noqa: E402
from dtprobe.worker.judge.verdicts import NoReferenceError  # noqa: E402

DTYPES = (torch.bfloat16, torch.float16, torch.float32)
# These calls of a backward pass write no values, or have more than one right answer.
NOT_JUDGED = re.compile("empty|_like|^new_|svd|eig|qr|lu_|ldl|lstsq|rnn|unsafe_view|^set")


class BackwardCalls(TorchDispatchMode):
    """Keeps each call of a backward pass, in the plain form in which the audit judges it."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        before = map_leaves(copied, args) if function._schema.is_mutable else args
        result = function(*args, **(kwargs or {}))
        floats = any(each.is_floating_point() for each in tensors_in(result))
        if floats and not function.is_view and not NOT_JUDGED.search(function.__name__):
            with contextlib.suppress(NoReferenceError):
                call = plain_call(function, before, kwargs or {}, map_leaves(copied, result))
                self.calls.append((reference_of(*call[:4]), call.result))
        return result


def copied(value):
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


def reference_of(name, function, args, kwargs):
    reference = Reference(function, args, kwargs, record=record_of(name))
    reference.name = name
    return reference


def forward_calls(operation, sample):
    args, name = (sample.input, *sample.args), operation.name.rpartition(".")[2]
    if name == "histc":
        raise NoReferenceError("only its plain form allows for values at the edges of bins")
    reference = reference_of(name, operation, args, sample.kwargs)
    return [(reference, operation(*args, **sample.kwargs))]


def backward_calls(operation, sample):
    result = outputs_of(operation(sample.input, *sample.args, **sample.kwargs))[0]
    if result is None or not result.requires_grad:
        return []
    gradient = torch.randn_like(result)
    with BackwardCalls() as mode:
        result.backward(gradient)
    return mode.calls


def judgements(operation, dtype, options, *, backward):
    """Yield each call's reference with its judgement, or None for a call that has none."""
    torch.manual_seed(0)
    for sample in operation.sample_inputs(options.device, dtype, requires_grad=backward):
        try:
            calls = (backward_calls if backward else forward_calls)(operation, sample)
        except Exception:  # torch refuses the sample, or it has no reference
            yield None, None
            continue
        for reference, result in calls:
            try:
                yield reference, judge(reference, result, lenient=not options.strict)
            except NoReferenceError:
                yield reference, None


def sweep(operation, dtype, options, *, backward):
    """Print what is wrong, and return the count of each verdict."""
    counts, flags = collections.Counter(), []
    for reference, judgement in judgements(operation, dtype, options, backward=backward):
        if judgement is None:
            counts["not judged"] += 1
        elif judgement.verdict != "wrong":
            counts[judgement.verdict.value] += 1
        elif options.device == "cpu" and is_real_fault(reference, dtype, judgement.mismatch):
            counts[f"known fault of {reference.name}"] += 1
        else:
            counts["wrong"] += 1
            flags.append((reference, judgement))
    if flags:
        reference, worst = max(flags, key=lambda each: each[1].error)
        phase = "backward" if backward else "forward"
        title = f"{operation.name} {operation.variant_test_name} {str(dtype)[6:]} {phase}"
        call = f"{reference.name}{[list(each.shape) for each in reference.inputs]}"
        print(f"{title}: {len(flags)} wrong: {call}: {worst.describe()}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("operations", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--strict", action="store_true", help="use the tolerances of `ops`")
    parser.add_argument("--part", default="0/1", help="I/N: sweep every Nth operation, from I")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    first, step = map(int, options.part.split("/"))
    counts = collections.Counter()
    for operation in op_db[first::step]:
        if options.operations and operation.name.rpartition(".")[2] not in options.operations:
            continue
        for dtype in DTYPES:
            if dtype in operation.supported_dtypes(options.device):
                counts += sweep(operation, dtype, options, backward=False)
            # The plain forms are for the releases that the audit runs on.
            has_gradient = dtype in operation.supported_backward_dtypes(options.device)
            if has_gradient and torch.__version__ >= "2.2":
                counts += sweep(operation, dtype, options, backward=True)
    print(f"torch {torch.__version__}:", ", ".join(f"{n} {word}" for word, n in counts.items()))
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
