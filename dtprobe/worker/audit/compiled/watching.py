"""Hook into torch, so that the auditor gets each run of compiled code as one call."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _get_current_dispatch_mode,
    _pop_mode_temporarily,
)

from ..dispatch_keys import outside_dispatch
from ..hooks import after_import, wrapped
from ..interruptions import reraise_interruption
from ..mode import AuditMode, PassiveMode, is_capturing
from ..stepping_aside import has_only_audits
from . import launches
from .backward import edge_of, watch_backward
from .captures import CAPTURE
from .graph import Graph
from .inputs import new_tensors
from .modes import inside_graph, watching_auditor, without_audits
from .reference import GraphReference
from .runs import Forward, Run, as_result

# Earlier releases build a model's weights into its graph.
_JUDGES_GRAPHS: bool = torch.__version__ >= "2.5"
_NOT_JUDGED = (
    "code that was compiled before the audit began, or not by `torch.compile`"
    if _JUDGES_GRAPHS
    else "compiled code, which needs torch 2.5 or later to be judged"
)
# From torch 2.5 to 2.9, Dynamo asks one of these, and compiles nothing under a dispatch mode.
_MODE_TESTS = ("is_in_torch_dispatch_mode", "is_in_any_mode_without_ignore_compile_internals")


@contextlib.contextmanager
def hooks_for_compiled_code() -> Iterator[None]:
    def wrap(module: str, path: str, wrapper: Callable[..., Any]) -> None:
        def install(imported: Any) -> None:
            owner, _, name = path.rpartition(".")
            holder = getattr(imported, owner, None) if owner else imported
            if hasattr(holder, name):
                undo.enter_context(wrapped(holder, name, wrapper))

        undo.callback(after_import(module, install))

    with contextlib.ExitStack() as undo:
        if _JUDGES_GRAPHS:
            # It stands before every back end, also for each part that DDP cuts a graph into.
            wrap("torch._dynamo.repro.after_dynamo", "WrapBackendDebug.__call__", _compile)
        if _JUDGES_GRAPHS and torch.__version__ < "2.10":
            for name in _MODE_TESTS:
                wrap("torch._dynamo.convert_frame", name, _is_under_another_mode)
            wrap("torch._dynamo.guards", "CheckFunctionManager.__init__", _make_guards)
        if not hasattr(TorchDispatchMode, "supports_higher_order_operators"):
            wrap("torch._ops", "HigherOrderOperator.dispatch", _dispatch_higher_order)
        inductor = "output_code" if torch.__version__ >= "2.6" else "codecache"
        wrap(f"torch._inductor.{inductor}", "CompiledFxGraph.__call__", _run_inductors_code)
        wrap("torch.cuda.graphs", "CUDAGraph.capture_end", launches.end_capture)
        wrap("torch.cuda.graphs", "CUDAGraph.replay", launches.replay_cuda_graph)
        wrap("triton.runtime.jit", "JITFunction.run", launches.launch_triton_kernel)
        wrap("triton.runtime.autotuner", "Autotuner.run", launches.launch_triton_kernel)
        wrap("triton.runtime.interpreter", "InterpretedFunction.run", launches.launch_triton_kernel)
        yield


def _is_under_another_mode(is_under_a_mode: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
    """A mode is off while it handles a call. So Dynamo still leaves the audit's own code alone."""
    return not has_only_audits() and is_under_a_mode(*args, **kwargs)


def _make_guards(make: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """A guard holds the dispatch keys. Made with the modes off, it would fail in every call."""
    with AuditMode(None).on_this_thread():
        make(*args, **kwargs)


def _dispatch_higher_order(
    dispatch: Callable[..., Any], operator: Any, key: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Older releases raise an error if `cond` or `flex_attention` meets an unknown mode."""
    mode = _get_current_dispatch_mode()
    if key != torch._C.DispatchKey.Python or not isinstance(mode, PassiveMode):
        return dispatch(operator, key, *args, **kwargs)
    with _pop_mode_temporarily():
        return mode.__torch_dispatch__(operator, (), args, kwargs)


def _compile(call: Callable[..., Any], backend: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
    graph = None
    try:
        # The operations of a graph that stays eager are watched one by one.
        if backend._compiler_name != "eager":
            graph = Graph(module, function=_traced_function(), backend=_backend_options(backend))
    except Exception as failure:  # its code then counts as unseen when it runs
        reraise_interruption(failure)
    with without_audits():
        compiled = call(backend, module, *args, **kwargs)
    if graph is None or not callable(compiled) or getattr(compiled, "__self__", compiled) is module:
        return compiled
    graph.compiled = compiled
    watched = functools.wraps(compiled)(lambda *args: _run_forward(graph, args))
    # Dynamo would follow this attribute, and call the compiled code itself.
    vars(watched).pop("_torchdynamo_orig_callable", None)
    return watched


def _traced_function() -> str:
    translator = getattr(sys.modules["torch._dynamo.symbolic_convert"].tls, "current_tx", None)
    code = translator and translator.f_code
    # One of torch's own modules is called from a wrapper.
    return "forward" if not code or code.co_filename.endswith("external_utils.py") else code.co_name


def _backend_options(backend: Any) -> dict[str, Any]:
    compiler = backend._compiler_name
    options = getattr(backend.__wrapped__, "config", None) if compiler == "inductor" else None
    return {"backend": compiler, **({"options": dict(options)} if options else {})}


def _run_forward(graph: Graph, given: tuple[Any, ...]) -> Any:
    auditor, args = watching_auditor(), (*given, *graph.built_in)
    if auditor is None:
        return graph.compiled(*given)
    if is_capturing():
        with inside_graph(auditor):
            outputs = graph.compiled(*given)
        CAPTURE.add(read=args, written=(outputs, graph.forward.targets(args, {})))
        return outputs
    forward = Forward(graph, args)
    run = Run(forward)

    def launch() -> tuple[Any, Any]:
        edges = [*map(edge_of, args)] if forward.has_gradients else []
        first_node, made = torch._C._autograd._get_sequence_nr(), []
        with inside_graph(auditor, forward):
            outputs = graph.compiled(*given)
        with auditor.guarded(graph.forward.title), outside_dispatch():
            run.actual, made = [*map(as_result, (*outputs, *args))], new_tensors(outputs, args)
            if edges:
                watch_backward(forward, edges, [*outputs, *args], first_node=first_node)
        return outputs, made

    return auditor.run_graph(graph.forward, args, launch, GraphReference(run))


def _run_inductors_code(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """If no graph's call is under way, then the audit did not see this being compiled."""
    auditor = watching_auditor()
    if auditor is None:
        return run(*args, **kwargs)
    auditor.not_seen(_NOT_JUDGED)
    if not is_capturing():
        auditor.read_queue()
    with inside_graph(auditor):
        return run(*args, **kwargs)
