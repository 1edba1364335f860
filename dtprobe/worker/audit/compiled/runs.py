"""One run of a compiled graph, forward or backward, with what it takes to repeat it eagerly."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Tuple

import torch

from ...judge.reference import tensors_in
from ...judge.verdicts import Judgement, NoReferenceError, Verdict
from ..history import History
from . import comparison
from .arithmetic import AsWritten, Perturbed, Widened
from .comparison import Results
from .draws import Draws
from .graph import Graph
from .inputs import Inputs
from .memory import MemoryBudget
from .own_thread import Result, in_own_thread

# Of a call that is not sampled, this many elements are copied, to explain a NaN that it may give.
_ELEMENTS_ALWAYS_COPIED = 1 << 16
# A judgement needs about this many bytes for each element of the inputs.
_BYTES_PER_ELEMENT = 24

# A position among a graph's outputs and inputs, and whether the base of that view is meant.
Output = Tuple[int, bool]


class Forward:
    """Its results are the graph's outputs, and then its inputs as they are afterwards."""

    def __init__(self, graph: Graph, args: Sequence[Any]) -> None:
        self.graph, self.draws, self.is_sampled = graph, Draws(), False
        self.device = max(
            (each.device for each in tensors_in(args)),
            key=lambda each: each.type != "cpu",
            default=torch.device("cpu"),
        )
        self.random_state: Any = None
        self.has_gradients = torch.is_grad_enabled()
        self.autocast = {
            kind: torch.get_autocast_dtype(kind)
            for kind in {"cpu", self.device.type}
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        }
        # These inputs are changed, and autograd records that.
        self.changed_with_gradient = [at for at in graph.changed if args[at].grad_fn]
        self._inputs: Inputs | str = graph.why_not_repeatable or "its inputs were not kept"

    @property
    def inputs(self) -> Inputs:
        if isinstance(self._inputs, str):
            raise NoReferenceError(self._inputs)
        return self._inputs

    def keep(self, args: Sequence[Any], history: History, *, sampled: bool) -> bool:
        """Keep what the call is about to be given. Return whether to judge it."""
        self.is_sampled = sampled
        if self.graph.why_not_repeatable:
            return sampled
        try:
            inputs = Inputs(args, history)
            if sampled:
                MemoryBudget(self.device).take(_BYTES_PER_ELEMENT * inputs.elements())
                inputs.copy(range(len(args)), up_to=math.inf)
                self.random_state = torch.get_rng_state()
            else:
                # A weight stays as it is until the backward pass. Other inputs may be freed.
                data = (at for at, e in enumerate(args) if type(e) is torch.Tensor)
                wanted = [*self.graph.changed, *(data if self.has_gradients else ())]
                inputs.copy(wanted, up_to=_ELEMENTS_ALWAYS_COPIED)
            self._inputs = inputs
        except NoReferenceError as why:
            self._inputs = str(why)
        return sampled

    def arguments(self, convert: Callable[[Any], Any]) -> tuple[list[Any], list[Any]]:
        """Return new arguments for the graph, and the leaves that stand for them in autograd."""
        args = self.inputs.tensors(convert)
        leaves = [*args]
        for at, view in enumerate(self.inputs.views):
            if at in self.changed_with_gradient and self.has_gradients:
                leaves[at] = args[at].clone().requires_grad_()
                args[at].copy_(leaves[at])
            elif getattr(view, "requires_grad", False):
                args[at].requires_grad_()
        return args, leaves

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self.has_gradients))
            for kind, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(kind, dtype))
            yield


class Run:
    """The `reference` of a graph's call."""

    # What a backward pass is given. None in the forward pass.
    gradients: dict[Output, Any] | None = None

    def __init__(self, forward: Forward) -> None:
        self.forward = forward
        # What the compiled code gave. It is set once that has run.
        self.actual: Results = ()
        # Whether that is far from float64, even if it is sound. `judge` sets this.
        self.strays = False

    def keep(self, args: Sequence[Any], history: History, *, sampled: bool) -> bool:
        return self.forward.keep(args, history, sampled=sampled)

    def names(self) -> list[str]:
        """Return what the program would call each result."""
        inputs = self.forward.graph.input_names
        count = len(self.actual) - len(inputs)
        outputs = ["its result"] if count == 1 else [f"its result {n + 1}" for n in range(count)]
        return [*outputs, *(f"`{name}` after the call" for name in inputs)]

    def results(self, function: Callable[..., Any], convert: Callable[[Any], Any]) -> Results:
        """Run the graph, or something that stands for it, on new tensors."""
        args, _ = self.forward.arguments(convert)
        with self.forward.settings():
            outputs = function(*args)
        return [*map(as_result, (*outputs, *args))]

    def eagerly(self, mode: AsWritten) -> Results:
        def run() -> Results:
            with mode.on():
                results = self.results(self.forward.graph.module.forward, mode.convert)
            mode.draws.check_all_used()
            return results

        return repeated(run)

    def judge(self, actual: Results | None = None) -> Judgement:
        draws, budget = self.forward.draws, MemoryBudget(self.forward.device)

        @functools.lru_cache(maxsize=None)
        def widened() -> Results | None:
            with contextlib.suppress(NoReferenceError):
                return self.eagerly(Widened(draws, budget))
            return None

        as_written = AsWritten(draws, budget)
        judgement = comparison.judge(
            self.actual if actual is None else actual,
            eager=self.eagerly(as_written),
            widened=widened,
            perturbed=lambda seed: self.eagerly(Perturbed(draws, budget, seed=seed)),
            names=self.names(),
        )
        # There the numbers depend on the block size of the kernel that uses them, since torch 2.13.
        if judgement.mismatch and len(draws.seeds) and self.forward.device.type != "cpu":
            raise NoReferenceError("the random numbers of a GPU's kernels could not be repeated")
        if judgement.mismatch and draws.may_be_reordered:
            raise NoReferenceError(
                "it differs from its eager run, maybe only in the order of its random numbers"
            )
        # Compiled and eager code may agree on a result that a narrow type has spoilt.
        self.strays = as_written.met_narrow_type and comparison.strays(self.actual, widened() or ())
        return judgement

    def is_wrong_again(self) -> bool | None:
        """Return None if another call would change the program."""
        forward = self.forward
        may_be_cuda_graph = "torch._inductor.cudagraph_trees" in sys.modules
        # It would draw random numbers, work on the program's tensors, or overwrite earlier results.
        if forward.draws.happened or forward.graph.built_in:
            return None
        if may_be_cuda_graph and forward.device.type == "cuda":
            return None
        try:
            again = repeated(lambda: self.results(self.forward.graph.compiled, torch.clone))
            return self.judge(again).verdict is Verdict.WRONG
        except NoReferenceError:
            return None


class BackwardRun(Run):
    """Its results are the gradients of the inputs. Eagerly, the forward pass is repeated too."""

    # Any other gradients that it is given. Those of results that need none are zero.
    unmatched: Sequence[Any] = ()

    def keep(self, args: Sequence[Any], history: History, *, sampled: bool) -> bool:
        """It is judged with its forward call, whose inputs were copied."""
        return self.forward.is_sampled or sampled

    def names(self) -> list[str]:
        return [f"the gradient of `{name}`" for name in self.forward.graph.input_names]

    def results(self, function: Callable[..., Any], convert: Callable[[Any], Any]) -> Results:
        if self.gradients is None or any(each.any() for each in self.unmatched):
            raise NoReferenceError("its gradients could not be matched with its inputs and results")
        args, leaves = self.forward.arguments(convert)
        with self.forward.settings():
            outputs = [*function(*args), *args]
        ends = [outputs[at]._base if is_base else outputs[at] for at, is_base in self.gradients]
        given = [pair for pair in zip(ends, self.gradients.values()) if pair[0].requires_grad]
        wanted = [at for at, each in enumerate(self.actual) if each is not None]
        gradients = torch.autograd.grad(
            [end for end, _ in given],
            [leaves[at] for at in wanted],
            [convert(gradient) for _, gradient in given],
            allow_unused=True,
            materialize_grads=True,
        )
        return [*map(dict(zip(wanted, map(as_result, gradients))).get, range(len(args)))]


def as_result(value: Any) -> Any:
    if isinstance(value, (bool, int, float)):
        return torch.tensor(value, dtype=torch.float64, device="cpu")
    is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return value.detach() if is_dense else None


def repeated(work: Callable[[], Result]) -> Result:
    """Do work that repeats some of the program's. Raise NoReferenceError if it fails."""

    def attempt() -> Result:
        try:
            return work()
        except Exception as failure:  # no signal handler runs on this thread
            # fx adds the node and a stack trace to any error in a subgraph.
            why = str(failure).strip().partition("\n")[0][:200]
            is_own = isinstance(failure, NoReferenceError)
            raise NoReferenceError(why if is_own else f"it fails when run eagerly: {why}") from None

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return in_own_thread(attempt)
