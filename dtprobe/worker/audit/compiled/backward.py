"""Watch the backward pass of a compiled graph, and match its gradients with the graph's tensors.

AOTAutograd runs it as one node of autograd, whose inputs and outputs are not in the graph's order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ...judge.reference import is_inexact, tensors_in
from ..dispatch_keys import outside_dispatch
from ..mode import is_capturing
from .captures import CAPTURE
from .inputs import new_tensors
from .modes import inside_graph, watching_auditor
from .reference import GraphReference
from .runs import BackwardRun, Forward, Output, as_result


class _Note(NamedTuple):
    """What a node knows of its forward call. None stands for a tensor that has no match."""

    forward: Forward
    # For each gradient that it computes, the position of that input of the graph.
    inputs: list[int | None]
    # By the number of each of its outputs.
    outputs: dict[int, Output]


def edge_of(value: Any) -> tuple[int, int] | None:
    """Identify a tensor as autograd's graph does, without keeping it or its node alive."""
    if not isinstance(value, torch.Tensor) or not value.requires_grad:
        return None
    return (id(value), -1) if value.is_leaf else (value.grad_fn._sequence_nr(), value.output_nr)


def watch_backward(
    forward: Forward, edges: list[Any], results: Sequence[Any], *, first_node: int
) -> None:
    """`edges` are those of the inputs before the call, and `first_node` the next node's number."""
    node = _compiled_node(results, range(first_node, torch._C._autograd._get_sequence_nr()))
    if node is None:
        return
    sources = [
        edge_of(each.variable) if hasattr(each, "variable") else (each._sequence_nr(), number)
        for each, number in node.next_functions
        if each is not None
    ]
    outputs: dict[int, Output] = {}
    # If several results are views of one tensor, the node computes that, and the views follow it.
    for is_base in (False, True):
        for at, result in enumerate(results):
            tensor = getattr(result, "_base", None) if is_base else result
            maker, number = _maker_of(tensor)
            if maker is node:
                outputs.setdefault(number, (at, is_base))
    inputs = [edges.index(each) if each in edges else None for each in sources]
    node.dtprobe_note = _Note(forward, inputs, outputs)
    function = node._forward_cls
    if not hasattr(function, "dtprobe_backward"):
        function.dtprobe_backward = function.backward
        function.backward = staticmethod(torch._dynamo.disable(_run_backward))


def _maker_of(value: Any) -> tuple[Any, int]:
    """An input that the graph changes gets its new values by a copy, which is looked through."""
    node = getattr(value, "grad_fn", None)
    if node is None:
        return None, 0
    is_copy = node.name().endswith("CopyBackwards")
    return node.next_functions[1] if is_copy else (node, value.output_nr)


def _compiled_node(results: Sequence[Any], numbers: range) -> Any:
    """The nodes of views and copies may stand between it and the results."""
    nodes = [each.grad_fn for each in tensors_in(results)]
    while nodes:
        node = nodes.pop()
        if node is not None and node._sequence_nr() in numbers:
            if node.name() == "CompiledFunctionBackward":
                return node
            nodes += [each for each, _ in node.next_functions]
    return None


def _run_backward(node: Any, *given: Any) -> Any:
    backward, auditor = node._forward_cls.dtprobe_backward, watching_auditor()
    if auditor is None or not hasattr(node, "dtprobe_note"):
        return backward(node, *given)
    forward, inputs, outputs = node.dtprobe_note
    # In torch 2.13 they come in a list, which the backward pass empties.
    gradients = tuple(given[0] if given and isinstance(given[0], list) else given)
    run, operation = BackwardRun(forward), forward.graph.backward
    present = [at for at, each in enumerate(gradients) if each is not None and is_inexact(each)]
    if None not in inputs:
        run.gradients = {outputs[at]: gradients[at] for at in present if at in outputs}
        run.unmatched = [gradients[at] for at in present if at not in outputs]

    def launch() -> tuple[Any, Any]:
        with inside_graph(auditor):
            results, made = backward(node, *given), []
        with auditor.guarded(operation.title), outside_dispatch():
            needed = (each for each, is_needed in zip(results, node.needs_input_grad) if is_needed)
            by_input = dict(zip(inputs, map(as_result, needed)))
            run.actual = [*map(by_input.get, range(len(forward.graph.input_names)))]
            made = new_tensors(results, gradients)
        return results, made

    if is_capturing():
        results, made = launch()
        CAPTURE.add(read=gradients, written=made)
        return results
    return auditor.run_graph(operation, gradients, launch, GraphReference(run))
