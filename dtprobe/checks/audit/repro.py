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
            paths[finding] = folder.write(name, _SCRIPT, data=finding.saved_call)
        except OSError as cause:
            message = f"no script was written for {finding.operation}: {cause.strerror or cause}"
            problems.append(warning("repro-not-written", message))
    return paths, problems
