"""Write the script that repeats a wrong kernel's call on the tensors that the program gave it."""

from __future__ import annotations

from collections.abc import Iterable

from dtprobe.core.problems import Problem, warning
from dtprobe.system.repro_folder import ReproFolder
from dtprobe.worker.audit.report import WRONG_KERNEL, Finding, Situation

_SCRIPT = '''\
# It exits with 1 while the fault is there. The call's arguments are in the .pt file beside it.
import operator
import pathlib
import sys

import torch


def unpack(value):
    """Give each tensor the layout and the device that it had in the program."""
    if isinstance(value, (list, tuple)):
        return [unpack(each) for each in value]
    if not isinstance(value, dict):
        return value
    values, stride, offset = value["values"], value["stride"], value["offset"]
    span = sum(size * step for size, step in zip(values.shape, stride))
    memory = torch.zeros(offset + span + 1, dtype=values.dtype, device=value["device"])
    memory.as_strided(values.shape, stride, offset).copy_(values)
    return memory.as_strided(value["shape"], stride, offset)


call = torch.load(pathlib.Path(__file__).with_suffix(".pt"), weights_only=False)
operation = operator.attrgetter(call["operation"])(torch.ops)
args = unpack(call["args"])
kwargs = {name: unpack(value) for name, value in call["kwargs"].items()}
result = operation(*args, **kwargs)
if call["written"]:
    result = [args[position] for position in call["written"]]


def flatten(value):
    if isinstance(value, (list, tuple)):
        return [leaf for each in value for leaf in flatten(each)]
    return [value]


actual, expected = flatten(result)[call["output"]][call["index"]].item(), call["expected"]
print(f"torch {torch.__version__}, {operation}")
print(f"Element {list(call['index'])} is {actual}, and should be {expected}.")
both_nan = actual != actual and expected != expected
sys.exit(0 if actual == expected or both_nan or abs(actual - expected) <= call["allowed"] else 1)
'''

_GRAPH_SCRIPT = '''\
# It exits with 1 while the fault is there. The graph's inputs are in the .pt file beside it.
import contextlib
import math
import operator
import pathlib
import sys
from math import inf, nan

import torch
from torch import device


GRAPH


def run(function):
    """Return the outputs and then the inputs, or for a backward pass the inputs' gradients."""
    memory = [each.clone() for each in call["memory"]]
    args, leaves = list(call["args"]), {}
    for at, view in enumerate(call["args"]):
        if isinstance(view, dict):
            block, layout = memory[view["block"]], (view["offset"], view["shape"], view["stride"])
            args[at] = block.new_empty(0).set_(block.untyped_storage(), *layout)
            if at in call["changed"]:
                leaves[at] = args[at].clone().requires_grad_()
                args[at].copy_(leaves[at])
            elif view["requires_grad"]:
                leaves[at] = args[at].requires_grad_()
    if call["random_state"] is not None:
        torch.set_rng_state(call["random_state"])
    with contextlib.ExitStack() as settings:
        settings.enter_context(torch.set_grad_enabled(call["has_gradients"]))
        for kind, dtype in call["autocast"].items():
            settings.enter_context(torch.autocast(kind, dtype))
        results = [*function(*args), *args]
    if not call["gradients"]:
        return results
    ends = [results[at]._base if is_base else results[at] for at, is_base in call["gradients"]]
    torch.autograd.backward(ends, list(call["gradients"].values()))
    return [leaves[at].grad if at in leaves else None for at in range(len(args))]


call = torch.load(pathlib.Path(__file__).with_suffix(".pt"), weights_only=False)
compiled, wrong = run(torch.compile(graph, **call["options"])), call["mismatch"]
print(f"torch {torch.__version__}")
if not wrong:
    forms = [
        [(each.dtype, each.shape) for each in results if torch.is_tensor(each)]
        for results in (compiled, run(graph))
    ]
    print(f"Compiled: {forms[0]}\\nEager:    {forms[1]}")
    sys.exit(forms[0] != forms[1])
actual = torch.as_tensor(compiled[wrong["output"]])[wrong["index"]].item()
expected, place = wrong["expected"], f"Element {list(wrong['index'])} of result {wrong['output']}"
print(f"{place} is {actual}, and eager code gives {expected}.")
both_nan = actual != actual and expected != expected
sys.exit(0 if actual == expected or both_nan or abs(actual - expected) <= wrong["allowed"] else 1)
'''


def write_scripts(
    findings: Iterable[Finding], folder: ReproFolder
) -> tuple[dict[Finding, str], list[Problem]]:
    """Return the path of each wrong kernel's script, and a warning for each that has none."""
    paths, problems = {}, []
    for finding in findings:
        if finding.cause != WRONG_KERNEL or finding.situation is Situation.RANKS_DIFFER:
            continue
        try:
            if not finding.saved_call:
                raise OSError(finding.not_saved)
            name = f"audit-{finding.operation}-{finding.format}-{finding.device}"
            graph = finding.graph_source
            script = _GRAPH_SCRIPT.replace("GRAPH", graph) if graph else _SCRIPT
            paths[finding] = folder.write(name, script, data=finding.saved_call)
        except OSError as cause:
            message = f"no script was written for {finding.operation}: {cause.strerror or cause}"
            problems.append(warning("repro-not-written", message))
    return paths, problems
