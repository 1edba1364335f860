"""Run a library's matmuls. This runs in the worker, which never sees an expected value."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..shared.matmul_runner import HostMatmul, MatmulRunner


class NumpyMatmul(HostMatmul):
    def __init__(self, library: Any, name: str) -> None:
        self.library, self.name, self.on_cpu = library, name, library.on_cpu
        library.dtype(name)  # This raises if the library has no such type.

    def expand(self, table: Any, places: Any, axis: int) -> Any:
        return self.library.upload(super().expand(table, places, axis), self.name)

    def download(self, values: Any) -> Any:
        return self.library.download(values)

    def multiply(self, a: Any, b: Any) -> Any:
        return np.matmul(a, b)


class TorchMatmul(NumpyMatmul):
    def __init__(self, library: Any, name: str) -> None:
        super().__init__(library, name)
        self.torch = library.module
        self.one = self.torch.ones((), dtype=self.torch.float32, device=library.device)
        narrow = "_scaled_mm" if name.startswith("e") else None
        self.operator = "_int_mm" if name == "int8" else narrow
        if self.operator and not self._has(self.operator):
            raise NotImplementedError(f"it has no {name} matmul for this device")

    def _has(self, operator: str) -> bool:
        if not hasattr(self.torch, operator):
            return False
        keys = (self.library.device.type.upper(), "CompositeImplicitAutograd")
        registered = self.torch._C._dispatch_has_kernel_for_dispatch_key
        return any(registered(f"aten::{operator}", key) for key in keys)

    def nearest_shape(self, m: int, n: int, k: int, linear: bool) -> tuple[int, int, int, bool]:
        if not self.operator:
            return m, n, k, linear
        if self.on_cpu:
            return m, n, k, True
        # cuBLASLt's 8-bit matmuls demand these sizes and this layout.
        return max(m, 17) if self.name == "int8" else m, n + -n % 16, k + -k % 16, True

    # The next two methods work on the GPU: a large matrix takes longer to copy than to multiply.

    def expand(self, table: Any, places: Any, axis: int) -> Any:
        if self.on_cpu:
            return super().expand(table, places, axis)
        return self._take(self.library.upload(table, self.name), places, axis)

    def distinct_results(self, result: Any, rows: Any, columns: Any) -> Any:
        if self.on_cpu:
            return None
        first_rows, first_columns = (np.unique(x, return_index=True)[1] for x in (rows, columns))
        table = self._take(self._take(result, first_rows, 0), first_columns, 1)
        copies = self._take(self._take(table, columns, 1), rows, 0)
        return self.download(table) if self.equal(result, copies) else None

    def _take(self, values: Any, places: Any, axis: int) -> Any:
        bits = values.view(self.library.integer_type(values))
        index = self.torch.from_numpy(places).to(values.device)
        return bits.index_select(axis, index).view(values.dtype)

    def multiply(self, a: Any, b: Any) -> Any:
        if not self.operator:
            return a @ b
        if self.name == "int8":
            return self.torch._int_mm(a, b)
        scales = {"scale_a": self.one, "scale_b": self.one}
        result = self.torch._scaled_mm(a, b, **scales, out_dtype=self.torch.float32)
        return result[0] if isinstance(result, tuple) else result  # a pair before torch 2.5

    def wait(self, values: Any) -> None:
        if not self.on_cpu:
            self.library.backend.synchronize()

    def equal(self, one: Any, other: Any) -> bool:
        return super().equal(one, other) if self.on_cpu else bool(self.torch.equal(one, other))


class JaxMatmul(NumpyMatmul):
    def nearest_shape(self, m: int, n: int, k: int, linear: bool) -> tuple[int, int, int, bool]:
        # jax has no transposed views, and its layers store b as k rows of n.
        return m, n, k, False

    def multiply(self, a: Any, b: Any) -> Any:
        if a.itemsize > 1:
            return self.library.module.matmul(a, b)
        wide = "int32" if self.name == "int8" else "float32"
        return self.library.module.matmul(a, b, preferred_element_type=wide)

    def wait(self, values: Any) -> None:
        values.block_until_ready()

    def equal(self, one: Any, other: Any) -> bool:
        # Comparing on the GPU compiles a kernel for each shape. A small result is quicker to fetch.
        if self.on_cpu or one.size < 2**22:
            return super().equal(one, other)
        return bool(self.library.module.array_equal(one, other))


class MlxMatmul(NumpyMatmul):
    def __init__(self, library: Any, name: str) -> None:
        super().__init__(library, name)
        if name == "int8":
            raise NotImplementedError("its matmul takes only floating-point types")

    def multiply(self, a: Any, b: Any) -> Any:
        result = a @ b
        # MLX computes nothing until it is asked to.
        self.library.module.async_eval(result)
        return result

    def wait(self, values: Any) -> None:
        self.library.module.eval(values)
        self.library.module.synchronize()


@functools.lru_cache(maxsize=1)
def _runner(library: Any, name: str) -> MatmulRunner:
    kinds = {"torch": TorchMatmul, "jax.numpy": JaxMatmul, "mlx.core": MlxMatmul}
    return MatmulRunner(kinds.get(library.module.__name__, NumpyMatmul)(library, name))


def why_unsupported(library: Any, name: str) -> str:
    """Return why the library has no matmul in this format, or an empty string if it has one."""
    try:
        _runner(library, name)
    except NotImplementedError as cause:
        return str(cause)
    return ""


def call_runner(library: Any, *arrays: Any, name: str, method: str, **arguments: Any) -> Any:
    return getattr(_runner(library, name), method)(*arrays, **arguments)
