"""A graph as Dynamo captured it, kept beside the code that was compiled from it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import fx

from ...judge.reference import tensors_in
from ..operations import Operation, Role

# After a graph break, Dynamo goes on in a function of this name.
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.+?)(?:_at_\d+)+")
_FRAME = re.compile(r'File "(.+)", line (\d+), in ')
# What Dynamo adds to the name of a value: `L['self']._modules['up']` is `up`.
_SOURCE = re.compile(
    r"^getattr\(|[LG]\['(?:self|fn|mod)'\]|\._(?:modules|parameters|buffers)\b|^[LG](?=\[)"
)
# These only run the graphs that they are given. Other higher-order operators may have effects.
_PURE_OPERATORS = re.compile(
    "autograd_function_apply|cond|while_loop|map_impl|(associative_)?scan|invoke_subgraph"
    "|flex_attention|tag_activation_checkpoint|wrap(_activation_checkpoint)?"
)
_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
# The work of running one node as a reference, in the sampler's unit.
_WORK_OF_A_NODE = 5e3


class Place(NamedTuple):
    """Where the program makes one node's call."""

    module: str
    # Files and lines, from the outermost.
    frames: tuple[tuple[str, int], ...]


class Graph:
    """Make it before the back end runs, whose passes rewrite the module."""

    compiled: Callable[..., Any]

    def __init__(self, module: Any, *, function: str, backend: dict[str, Any]) -> None:
        resumed = _RESUMED.fullmatch(function)
        self.function = resumed[1] if resumed else function
        attributes = _tensor_attributes(module)
        # Dynamo builds some tensors into the graph, such as an optimiser's state or a static cache.
        # The copy takes them as its last inputs.
        self.built_in = tuple(getattr(module, name) for name in attributes)
        inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
        inputs += attributes.values()
        examples = [node.meta.get("example_value") for node in inputs]
        self.input_names = [*map(_input_name, inputs)]
        is_dynamic = any(isinstance(each, torch.SymInt) for each in examples)
        # The arguments of `torch.compile` that make this code again.
        self.options = {**backend, "dynamic": is_dynamic}
        self.why_not_repeatable = _why_not_repeatable(module, attributes)
        self.module = _bare_copy(module, attributes)
        # The passes that have been searched for an overflow or a loss that their results hide.
        self.replayed: set[Operation] = set()
        # Tracing has made the same changes to the examples, and counted them.
        self.changed = tuple(at for at, each in enumerate(examples) if _was_changed(each))
        values = [node.meta.get("example_value") for node in module.graph.nodes]
        self.backward = Operation(
            role=Role.COMPUTES,
            title=f"compiled {self.function}",
            no_reference="it is a compiled graph",
            is_graph=True,
            returns_tensors=True,
            inner_elements=sum(map(_elements, tensors_in(values))),
            inner_work=_WORK_OF_A_NODE * len(values),
        )
        written = tuple((at, "") for at in self.changed)
        self.forward = replace(self.backward, written=written, changes=self.changed)

    def source(self) -> str:
        """Return the graph as Python, which defines `graph`."""
        parts = []
        # A subgraph is an attribute of the graph that calls it, so it is defined first.
        modules = [each for _, each in self.module.named_modules()][::-1]
        names = {id(each): f"subgraph_{at}" for at, each in enumerate(modules)}
        names[id(self.module)] = "graph"
        for module in modules:
            code = module.graph.python_code("self").src.strip()
            code = re.sub(r"def forward\(self,? ?", f"def {names[id(module)]}(", code, count=1)
            for name, child in module.named_children():
                code = re.sub(rf"\bself\.{name}\b", names[id(child)], code)
            parts.append(re.sub(r";  (\w+ = )+None$", "", code, flags=re.MULTILINE))
        return "\n\n\n".join(parts)


def _tensor_attributes(module: Any) -> dict[str, Any]:
    """Return a node that reads each, by the attribute's name."""
    nodes = (node for node in module.graph.nodes if node.op == "get_attr")
    return {e.target: e for e in nodes if torch.is_tensor(getattr(module, e.target, None))}


def _bare_copy(module: Any, as_inputs: Collection[str] = ()) -> Any:
    """Copy a graph without its examples, which would keep the compiler's state alive."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    first_step = next(node for node in graph.nodes if node.op != "placeholder")
    with graph.inserting_before(first_step):
        inputs = {name: graph.placeholder(f"built_in_{at}") for at, name in enumerate(as_inputs)}
    for node in [each for each in graph.nodes if each.op == "get_attr" and each.target in inputs]:
        node.replace_all_uses_with(inputs[node.target])
        graph.erase_node(node)
    for node in graph.nodes:
        modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        frames = [(file, int(line)) for file, line in _FRAME.findall(node.stack_trace or "")]
        node.meta = {"place": Place(_plain_name(modules[-1]) if modules else "", tuple(frames))}
        node.type = None
    attributes = {}
    for node in graph.nodes:
        if node.op in ("get_attr", "call_module"):
            held = getattr(module, node.target, None)
            attributes[node.target] = _bare_copy(held) if isinstance(held, fx.GraphModule) else None
    return fx.GraphModule(attributes, graph)


def _why_not_repeatable(module: Any, as_inputs: Collection[str] = ()) -> str | None:
    for node in module.graph.nodes:
        target = node.target
        if node.op in ("get_attr", "call_module") and target not in as_inputs:
            held = getattr(module, target, None)
            if not isinstance(held, fx.GraphModule):
                return "it holds modules or other objects"
            if why := _why_not_repeatable(held):
                return why
        elif isinstance(target, torch._ops.HigherOrderOperator):
            if not _PURE_OPERATORS.fullmatch(target.name()):
                return never_called_again(target.name())
        elif isinstance(target, _OPERATORS) and not is_torchs_own(target):
            return never_called_again(str(target))
    return None


def is_torchs_own(function: Any) -> bool:
    return str(function).startswith(("aten.", "prim.", "prims.", "profiler."))


def never_called_again(name: str) -> str:
    return f"it calls `{name}`, and calling that again could change the program"


def _input_name(node: Any) -> str:
    sources = getattr(node.graph.owning_module, "_param_name_to_source", {})
    source = getattr(node.meta.get("grapharg"), "source", None) or sources.get(node.target)
    name = getattr(source, "name", node.name)
    # An optimiser's state is looked up by its parameter, which takes a long expression.
    return _plain_name(name() if callable(name) else name).partition(".list.")[0]


def _plain_name(source: str) -> str:
    return ".".join(re.findall(r"\w+", _SOURCE.sub("", source)))


def _was_changed(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and not example.is_inference() and example._version > 0


def _elements(example: Any) -> int:
    """A dynamic size counts as it was in the first call. Asking for it would add a guard."""
    elements = 1
    for size in example.shape:
        elements *= size if isinstance(size, int) else size.node.hint or 1
    return elements
