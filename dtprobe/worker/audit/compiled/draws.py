"""Give an eager run the random numbers that the compiled code drew, and draw none for it.

Inductor draws one seed for each random operation, all in one call, and its kernels compute the
numbers from these. For the operations that it has no kernel for, it calls torch's.
"""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import torch

from ...judge.plain import named_arguments
from ...judge.reference import outputs_of
from ...judge.verdicts import NoReferenceError
from .own_thread import in_own_thread

_ATEN = torch.ops.aten
_NOT_REPEATABLE = "the random numbers that it drew could not be repeated"
_FEWEST_NUMBERS = 1 << 16


class Draws:
    """What one call of compiled code drew."""

    def __init__(self) -> None:
        self.happened = False
        self.seeds: Any = ()
        self.results: dict[Hashable, list[Any]] = defaultdict(list)

    @property
    def may_be_reordered(self) -> bool:
        """A compiler may swap two calls, and those of one kind cannot be told apart."""
        return any(len(each) > 1 for each in self.results.values())

    def add(self, function: Any, result: Any, *, keeps_results: bool) -> None:
        """Copies are on the host, since a CUDA graph allows no stray tensor in its memory."""
        self.happened = True
        drawn = outputs_of(result)[-1]
        if function is _ATEN.randint.low_out:
            self.seeds = drawn.to("cpu", copy=True, non_blocking=True)
        # Of several results, only a dropout's last one says all that was drawn.
        elif keeps_results and (drawn is result or function is _ATEN.native_dropout.default):
            self.results[_kind(function, drawn)].append(drawn.to("cpu", copy=True))


class RepeatedDraws:
    """Gives one eager run the same draws, in their order."""

    def __init__(self, draws: Draws) -> None:
        self._draws = draws
        self._seeds_used = 0
        self._results_used: Counter[Hashable] = Counter()

    def check_all_used(self) -> None:
        """Otherwise the compiler has added or joined draws, and their order is not known."""
        kept = sum(map(len, self._draws.results.values()))
        if (self._seeds_used, sum(self._results_used.values())) != (len(self._draws.seeds), kept):
            raise NoReferenceError(_NOT_REPEATABLE)

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Return the result of a random operation. The run's mode must be on, for its parts."""
        from torch._inductor.decomposition import select_decomp_table

        given = named_arguments(function, args, kwargs)
        first = args[0] if args and isinstance(args[0], torch.Tensor) else None
        device = kwargs.get("device") or (torch.device("cpu") if first is None else first.device)
        kept = self._kept(function, first, size=getattr(given, "size", None))
        if function is _ATEN.native_dropout.default and kept is not None:
            return given.input * kept.to(device) * (1 / (1 - given.p)), kept.to(device)
        if kept is not None:
            return first.copy_(kept) if function._schema.is_mutable else kept.to(device, copy=True)  # type: ignore[union-attr]
        if function is _ATEN.bernoulli_.float:
            # This is the CPU's dropout, which the compiler traces as `native_dropout`.
            return args[0].copy_(_ATEN.native_dropout(args[0], 1 - given.p, True)[1])
        if function in (_ATEN.rand.default, _ATEN.randn.default):
            numbers = self._from_seed(function.overloadpacket.__name__, given.size, device)
            return numbers.to(given.dtype or torch.get_default_dtype())
        if function is _ATEN.randint.low:
            numbers = self._from_seed((given.low, given.high), given.size, device)
            return numbers.to(kwargs.get("dtype") or torch.int64)
        decomposition = select_decomp_table().get(function)
        result = decomposition(*args, **kwargs) if decomposition else NotImplemented
        if result is NotImplemented:
            raise NoReferenceError(_NOT_REPEATABLE)
        return result

    def _kept(self, function: Any, first: Any, *, size: Any) -> Any:
        """A result whose shape the arguments do not give, as of `randperm`, is known by name."""
        name, shape = _kind(function, first)
        shape = shape if size is None else tuple(size)
        kinds = [kind for kind in self._draws.results if kind[0] == name]  # type: ignore[index]
        if function._schema.is_mutable or len(kinds) != 1 or size is not None:
            kinds = [(name, shape)]
        left = self._draws.results.get(kinds[0], [])[self._results_used[kinds[0]] :]
        self._results_used[kinds[0]] += bool(left)
        return left[0] if left else None

    def _from_seed(self, distribution: Any, size: Any, device: Any) -> Any:
        seed = self._draws.seeds[self._seeds_used : self._seeds_used + 1]
        if not len(seed):
            raise NoReferenceError(_NOT_REPEATABLE)
        self._seeds_used += 1
        count = math.prod(size)
        # A number depends only on the seed and its position, so a few kernels serve every shape.
        length = max(_FEWEST_NUMBERS, 4 ** math.ceil(math.log(max(count, 1), 4)))
        numbers = in_own_thread(
            lambda: _generator(distribution, length, device)(seed.to(device, copy=True))[0]
        )
        return numbers[:count].view(size).clone()


def _kind(function: Any, tensor: Any) -> tuple[str, tuple[int, ...]]:
    """The compiled code may call the functional form of what eager code calls in place.

    The name has its namespace, since `prims.normal` gives only the noise of `aten.normal`.
    """
    name = function.overloadpacket.__name__.replace("_functional", "").rstrip("_")
    return f"{function.namespace}.{name}", () if tensor is None else tuple(tensor.shape)


@functools.lru_cache(maxsize=None)
def _generator(distribution: Any, length: int, device: Any) -> Callable[[Any], Any]:
    """Have Inductor compile its own generator. `distribution` is a name, or `randint`'s bounds."""
    from torch._inductor import compile as compile_graph
    from torch._inductor import inductor_prims
    from torch.fx.experimental.proxy_tensor import make_fx

    def generate(seeds: Any) -> Any:
        seed = inductor_prims.lookup_seed(seeds, 0)
        if isinstance(distribution, str):
            return (inductor_prims.random([length], seed, distribution),)
        return (inductor_prims.randint(*distribution, [length], seed),)

    example = torch.zeros(1, dtype=torch.int64, device=device)
    graph = make_fx(generate, tracing_mode="fake")(example)
    options = {"fallback_random": False, "triton.cudagraphs": False}
    return compile_graph(graph, [example], options)  # type: ignore[no-any-return]
