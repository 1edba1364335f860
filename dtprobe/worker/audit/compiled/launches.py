"""Give the auditor a CUDA graph's replay, or a Triton kernel's launch, as one call.

They have no reference. But what they write is measured, so a NaN in it is named as theirs.
"""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from ..auditor import Auditor
from ..dispatch_keys import outside_dispatch
from ..mode import is_capturing
from ..operations import Operation, Role
from ..stepping_aside import below_autograd
from ..tensors import floats_in
from .captures import CAPTURE
from .modes import watching_auditor, without_audits

# Its arguments are what launches it, the tensors that it only reads, and those that it changes.
_LAUNCH = Operation(
    function=SimpleNamespace(_op=lambda launch, read, changed: launch()),
    role=Role.COMPUTES,
    no_reference="it does not run through torch's operations",
    written=((2, ""),),
    changes=(2,),
    returns_tensors=True,
)
_REPLAY = replace(_LAUNCH, title="CUDA graph")


def end_capture(end: Callable[[Any], None], graph: Any) -> None:
    graph.dtprobe_capture = CAPTURE.end()
    end(graph)


def replay_cuda_graph(replay: Callable[[Any], None], graph: Any) -> None:
    auditor = watching_auditor()
    if auditor is None or is_capturing():
        return replay(graph)
    auditor.not_seen("the operations in CUDA graphs")
    # It writes over memory that queued calls may still have to be read from.
    auditor.read_queue()
    with outside_dispatch():
        read, changed, made = vars(graph).get("dtprobe_capture", CAPTURE).tensors()

    def launch() -> Any:
        replay(graph)
        return made

    return _run(auditor, _REPLAY, (launch, read, changed))


def launch_triton_kernel(run: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
    auditor = watching_auditor()
    # A warm-up only compiles the kernel.
    if auditor is None or kwargs.get("warmup"):
        return run(kernel, *args, **kwargs)
    function = kernel
    while hasattr(function, "fn"):
        function = function.fn
    operation, stored = _describe_kernel(function)
    given = {**dict(zip(kernel.arg_names, args)), **kwargs}
    changed = floats_in(value for name, value in given.items() if name in stored)
    read = floats_in(value for name, value in given.items() if name not in stored)
    if is_capturing():
        CAPTURE.add(read=read, written=changed)
        return run(kernel, *args, **kwargs)
    results = []
    _run(auditor, operation, (lambda: results.append(run(kernel, *args, **kwargs)), read, changed))
    return results[0]


def _run(auditor: Auditor, operation: Operation, args: tuple[Any, ...]) -> None:
    with without_audits(), below_autograd():
        auditor.run(operation, args, {})


@functools.lru_cache(maxsize=None)
def _describe_kernel(function: Any) -> tuple[Operation, frozenset[str]]:
    operation = replace(_LAUNCH, title=f"Triton kernel {function.__name__}")
    try:
        source = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return operation, frozenset(inspect.signature(function).parameters)
    return operation, _stored_to(source)


def _stored_to(kernel: ast.AST) -> frozenset[str]:
    """Return the variables that go into an address which the kernel may store to."""
    addresses: list[ast.AST] = []
    assignments = []
    for node in ast.walk(kernel):
        if isinstance(node, ast.Assign):
            assignments += [(target, node.value) for target in node.targets]
        elif isinstance(node, (ast.AugAssign, ast.AnnAssign)) and node.value:
            assignments.append((node.target, node.value))
        elif isinstance(node, ast.Call):
            given = [*node.args, *(each.value for each in node.keywords)]
            if isinstance(node.func, ast.Name) and not hasattr(builtins, node.func.id):
                addresses += given  # another kernel may store to any of them
            elif getattr(node.func, "attr", "").startswith(("store", "atomic_")):
                addresses += [node.func, *given[:1]]
    names = {name for each in addresses for name in _variables(each)}
    known = 0
    while known < len(names):
        known = len(names)
        for target, value in assignments:
            if names.intersection(_variables(target)):
                names.update(_variables(value))
    return frozenset(names)


def _variables(node: ast.AST) -> Iterator[str]:
    """What is loaded from an address is not that address."""
    if isinstance(node, ast.Name):
        yield node.id
    elif getattr(getattr(node, "func", None), "attr", None) != "load":
        for child in ast.iter_child_nodes(node):
            yield from _variables(child)
