"""Write a script that shows one wrong call, and needs only torch."""

from __future__ import annotations

import ast
import string
import textwrap
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dtprobe.checks.ops.calls import Verbatim, argument_list, literal
from dtprobe.checks.ops.diagnosis import WrongRun
from dtprobe.core.text import printable
from dtprobe.shared.type_names import TYPES
from dtprobe.worker import ops
from dtprobe.worker.ops.cases import Input, Row
from dtprobe.worker.ops.runs import GRADIENT_POSITION, gradient_input, input_seed

_FLOAT64 = """
# The same call in float64, on the CPU.
inputs = [x.detach().cpu().contiguous() for x in inputs]
expected = run(*(x.double() if x.is_floating_point() else x for x in inputs))"""
_COMPARE_VALUES = """
print("got", actual, "and expected", expected, "give or take", tolerance)
both_nan = actual != actual and expected != expected
sys.exit(0 if both_nan or actual == expected or abs(actual - expected) <= tolerance else 1)"""
_COMPARE_SHAPES = """
print("got", actual, "and expected", expected)
sys.exit(0 if actual == expected else 1)"""


class ReproScript(NamedTuple):
    """A fact that a check yields, for the parent to write."""

    check: str
    # Its place among the result's faults.
    fault: int
    file_name: str
    code: str


def repro_code(row: Row, wrong: WrongRun, *, device: str, seed: int, summary: str) -> str:
    """`device` is as torch spells it, and `summary` becomes the opening comment."""
    run, outcome = wrong
    case, backend, mismatch = run.case_in(row), run.backend_in(row), outcome.mismatch
    names = string.ascii_lowercase[: len(case.inputs)]
    lines = [f"device = {device!r}"]
    for at, tensor in enumerate(case.inputs):
        values = _values(tensor, literal(tensor.shape), shared=not case.full_precision)
        values += f".to({_dtype(tensor.dtype or run.format)}).to(device)"
        if case.is_repeated(tensor):
            values += f".repeat({literal((case.repeats, *[1] * (len(tensor.shape) - 1)))})"
        lines += [f"torch.manual_seed({input_seed(seed, at)})"]
        lines += [f"{names[at]} = {_laid_out(values, tensor)}"]
    lines += [f"inputs = [{', '.join(names)}]", "", "", *_run_function(row, wrong, seed), "", ""]
    actual = f"actual = run(*inputs{', wrap=compiled' if case.uses_torch_compile else ''})"
    if backend:
        lines += [f"with {_call(*backend.context)}:", f"    {actual}"]
    else:
        lines += [actual]
    if mismatch and not outcome.right_in_float64:
        lines += [f"expected = {literal(mismatch.expected)}  # from the operation's definition"]
    else:
        lines += [_FLOAT64.strip()]
    if mismatch:
        lines += [f"tolerance = {mismatch.allowed:.6g}", _COMPARE_VALUES.strip()]
    else:
        lines += [_COMPARE_SHAPES.strip()]
    body = "\n".join(lines)
    imports = "".join(f"# {line}\n" for line in textwrap.wrap(printable(summary), 96))
    imports += "import sys\n\nimport torch\nimport torch.nn.functional as F"
    return "\n\n\n".join([imports, *_helpers_of(body), body]) + "\n"


def _run_function(row: Row, wrong: WrongRun, seed: int) -> list[str]:
    run, outcome = wrong
    case, mismatch = run.case_in(row), outcome.mismatch
    names = string.ascii_lowercase[: len(case.inputs)]
    function = case.function or row.function
    if not (function.startswith("F.") or function in _helpers()):
        function = f"torch.{function}"
    wraps = case.uses_torch_compile
    arguments = argument_list(
        case, lambda at, _: names[at], lambda each: _dtype(each.name or run.format)
    )
    output = mismatch.output if mismatch else 0
    result = f"{f'wrap({function})' if wraps else function}({arguments})"
    if outcome.several_outputs:
        result += f"[{0 if case.backward else output}]"
    body = [f"result = {result}"]
    if case.backward:
        leaves = [names[at] for at, each in enumerate(case.inputs) if each.has_gradient]
        described = gradient_input(case, (1,))
        values = _values(described, "result.shape", shared=True) + ".to(result)"
        body = [*(f"{leaf}.requires_grad_()" for leaf in leaves), *body]
        body += [
            f"torch.manual_seed({input_seed(seed, GRADIENT_POSITION)})",
            f"gradient = {_laid_out(values, described) if outcome.result_dimensions else values}",
            f"result = torch.autograd.grad(result, [{', '.join(leaves)}], gradient)[{output}]",
        ]
    if mismatch:
        body += [f"return result[{', '.join(map(str, mismatch.index)) or '()'}].item()"]
    else:
        floats = [names[at] for at, each in enumerate(case.inputs) if each.dtype is None]
        keeps_type = f", result.dtype == {floats[0]}.dtype" if floats else ""
        body += [f"return result.shape{keeps_type}"]
    parameters = ", ".join([*names, *(["wrap=lambda function: function"] if wraps else [])])
    return [f"def run({parameters}):", *(f"    {line}" for line in body)]


def _call(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(literal, arguments))})"


def _dtype(name: str) -> str:
    return f"torch.{TYPES.get(name, name)}"


def _values(tensor: Input, shape: str, *, shared: bool) -> str:
    values = _call(tensor.values, Verbatim(shape), *tensor.parameters)
    if tensor.change:
        values = _call(tensor.change[0], Verbatim(values), *tensor.change[1:])
    return f"exact_in_16_bits({values})" if shared and tensor.dtype is None else values


def _laid_out(values: str, tensor: Input) -> str:
    return f"{tensor.layout}({values})" if tensor.layout else values


@cache
def _helpers() -> dict[str, str]:
    """Read the worker's own functions, without their annotations. Importing them needs torch."""
    sources: dict[str, str] = {}
    for file in ("tensors.py", "programs.py"):
        module = ast.parse(Path(ops.__file__).with_name(file).read_text(encoding="utf-8"))
        for node in ast.walk(module):
            if isinstance(node, ast.arg):
                node.annotation = None
            elif isinstance(node, ast.FunctionDef):
                node.returns = None
        functions = (each for each in module.body if isinstance(each, ast.FunctionDef))
        sources |= {each.name: ast.unparse(each) for each in functions}
    return sources


def _helpers_of(code: str) -> list[str]:
    used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    return [source for name, source in _helpers().items() if name in used]
