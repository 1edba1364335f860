"""Show that watching changes nothing: run PyTorch's own samples with and without an audit.

    python -m tests.worker.audit.unchanged_sweep [--part 0/4] [--samples N] [PATTERN ...]

It runs the operations, modules and optimisers that PyTorch tests itself with, and needs torch,
numpy and expecttest. Each line of the output is a difference, and exit 1 means that there was one.
The counts for each subject go to stderr.
"""

import argparse
import collections
import contextlib
import copy
import fnmatch
import functools
import sys
import warnings

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from dtprobe.worker.audit.auditor import Auditor, Settings
from dtprobe.worker.audit.watching import watching
from tests.worker.audit.unchanged_cases import subjects, versions

CONTEXTS = {
    "backward": torch.enable_grad,
    "tangents": forward_ad.dual_level,
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
}
# "strided" leaves gaps between the elements, "mixed" makes only the first argument bf16, and
# "twice" takes the gradients of the gradients.
_EVERY_TYPE = ("backward", "backward strided", "no_grad", "inference strided")
_MIXED_TYPES = ("backward autocast", "backward mixed", "inference autocast")
WAYS = {
    "float32": (*_EVERY_TYPE, *_MIXED_TYPES, "inference", "backward twice", "tangents"),
    "bfloat16": _EVERY_TYPE,
    "complex64": (*_EVERY_TYPE, "tangents"),
    "int64": ("no_grad", "inference strided"),
}


class EmptyMode(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def new_audit():
    auditor = Auditor(Settings())
    with watching(auditor):
        yield
    auditor.finish()


def tensors_in(values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def copied(value, way):
    """Copy an argument with its strides, or with gaps between its elements."""
    if not isinstance(value, torch.Tensor):
        return value
    tensor = value.detach()
    if tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.clone()
    elif "strided" in way:
        tensor = torch.stack([tensor, tensor], -1)[..., 1]
    else:
        place = tensor.storage_offset(), tensor.shape, tensor.stride()
        tensor = tensor.new_empty(0).set_(tensor.untyped_storage().clone(), *place)
    return tensor.requires_grad_(value.requires_grad and way.startswith(("backward", "tangents")))


@torch.inference_mode()
def described(value, *, with_bits):
    """Return what a program can tell about a value."""
    if not isinstance(value, torch.Tensor):
        return {"value": repr(value)}
    facts = {"type": (value.dtype, value.layout, value.shape)}
    facts["autograd"] = value.requires_grad, value.is_inference()
    if value.layout is torch.strided:
        # The stride of a dimension of one element is never used.
        used = value.numel() > 0
        facts["strides"] = [
            step for step, n in zip(value.stride(), value.shape, strict=True) if used and n > 1
        ]
        facts["lazy"] = value.is_conj(), value.is_neg()
    if with_bits and not value.is_meta:
        dense = value.detach().to_dense().cpu()
        flat = torch.empty(dense.shape, dtype=dense.dtype).copy_(dense).view(-1)
        facts["bits"] = flat.view(torch.uint8).numpy().tobytes()
    return facts


def random_like(tensor):
    return torch.randn(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def gradients(results, inputs, **options):
    results = [each for each in tensors_in(results) if each.requires_grad]
    inputs = [each for each in inputs if each.requires_grad]
    if not results or not inputs:
        return []
    weights = [*map(random_like, results)]
    return torch.autograd.grad(results, inputs, weights, allow_unused=True, **options)


def with_tangent(value):
    if not isinstance(value, torch.Tensor) or not value.requires_grad:
        return value
    return forward_ad.make_dual(value.detach(), random_like(value))


def computed(case, way, *, inputs, device):
    """Yield each thing that the case computes, until it raises an exception."""
    function, args, kwargs = case
    autocast = torch.autocast(device, torch.bfloat16, enabled="autocast" in way)
    with CONTEXTS[way.split()[0]](), autocast:
        if way == "tangents":
            args, kwargs = tree_map(with_tangent, (args, kwargs))
        result = function(*args, **kwargs)
        if way == "tangents":
            result = [tuple(forward_ad.unpack_dual(each)) for each in tensors_in(result)]
    yield "result", result
    if way.startswith("backward"):
        first = gradients(result, inputs, create_graph="twice" in way)
        yield "gradient", first
        if "twice" in way:
            yield "second gradient", gradients(first, inputs)


def outcome(case, way, *, watcher, device, with_bits):
    """Run a case, and return its results, gradients, arguments, complaints and random state."""
    function, args, kwargs = case
    (torch.default_generator if device == "cpu" else torch).manual_seed(0)
    if "mixed" in way and args and getattr(args[0], "dtype", None) is torch.float32:
        args = (args[0].bfloat16(), *args[1:])
    args, kwargs = tree_map(functools.partial(copied, way=way), (args, kwargs))
    inputs, values, facts = tensors_in((args, kwargs)), {}, {}
    if isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function)
        inputs += [*function.parameters(), *function.buffers()]
    with warnings.catch_warnings(record=True) as warned, watcher():
        warnings.simplefilter("always")
        try:
            values.update(computed((function, args, kwargs), way, inputs=inputs, device=device))
        except Exception as error:
            facts["exception"] = type(error), str(error).partition("\n")[0]
    facts["warnings"] = sorted(str(each.message) for each in warned)
    facts["random state bits"] = torch.get_rng_state().numpy().tobytes()
    facts["versions"] = versions(inputs)
    for part, value in {**values, "argument": inputs}.items():
        for number, leaf in enumerate(tree_leaves(value)):
            for name, fact in described(leaf, with_bits=with_bits).items():
                facts[f"{part} {number} {name}"] = fact
    return facts


def differences(first, second):
    return sorted(key for key in {*first, *second} if first.get(key) != second.get(key))


def change(run, watcher, counts):
    """Describe the first thing that watching changes in one run, if there is any."""
    counts["runs"] += 1
    plain, watched = run(watcher=contextlib.nullcontext), run(watcher=watcher)
    if plain == watched:
        return None
    # torch gives some warnings only once, and some results differ from run to run.
    unsteady = differences(plain, run(watcher=contextlib.nullcontext))
    keys = [key for key in differences(plain, watched) if key not in unsteady]
    if not keys:
        counts[f"differ unwatched too in {unsteady[0]}"] += 1
        return None
    counts["changed"] += 1
    key = "exception" if "exception" in keys else keys[0]
    if key.endswith("bits"):
        return key
    return f"{key}: {plain.get(key)!s:.200} became {watched.get(key)!s:.200}"


def spread(cases, most):
    cases = list(cases)
    return cases[:: -(-len(cases) // most)] if most and cases else cases


def has_steady_bits(name, case):
    """The others return uninitialised memory, or read it as `lstsq` does with `gelsy`."""
    uses_gelsy = "lstsq" in name and case[2].get("driver") in (None, "gelsy")
    return not ("empty" in name or name.startswith("resize") or uses_gelsy)


def sweep(name, makers, *, watcher, counts, device="cpu", samples=None):
    """Yield a line for each dtype and way of running in which watching changes a subject."""

    def run(case, way, *, watcher):
        with_bits = has_steady_bits(name, case)
        return outcome(case, way, watcher=watcher, device=device, with_bits=with_bits)

    for dtype, ways in WAYS.items():
        torch.manual_seed(0)
        made = [spread(make(device, getattr(torch, dtype)), samples) for make in makers]
        cases = [case for each in made for case in each]
        counts["samples"] += len(cases)
        for way in ["backward"] if name.startswith("optim.") else ways:
            changes = [change(functools.partial(run, each, way), watcher, counts) for each in cases]
            if numbers := [number for number, each in enumerate(changes) if each]:
                yield f"{name} {dtype}, {way}, samples {numbers[:5]}: {changes[numbers[0]]}"


def in_words(counts):
    return ", ".join(f"{number} {words}" for words, number in counts.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'linalg.*'")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--samples", type=int, help="take at most this many for each dtype")
    parser.add_argument("--part", default="0/1", help="I/N: sweep every Nth subject, from I")
    parser.add_argument("--empty-mode", action="store_true", help="watch with a plain mode instead")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    first, step = map(int, options.part.split("/"))
    total = collections.Counter()
    for name, makers in list(subjects().items())[first::step]:
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in options.patterns):
            watcher = EmptyMode if options.empty_mode else new_audit
            limits = {"device": options.device, "samples": options.samples}
            counts = collections.Counter()
            for line in sweep(name, makers, watcher=watcher, counts=counts, **limits):
                print(line, flush=True)
            print(f"{name}: {in_words(counts)}", file=sys.stderr)
            total += counts
    print(f"torch {torch.__version__}: {in_words(total)}")
    return 1 if total["changed"] else 0


if __name__ == "__main__":
    sys.exit(main())
