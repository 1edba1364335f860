"""The CPU: link an object into this process and call it on every core that it may use."""

from __future__ import annotations

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llvmlite.binding as llvm
from numpy.typing import NDArray

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32)
# More shares than threads, so that a slow or busy core holds up little.
_SHARES_PER_THREAD = 8


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Host:
    version: str | None = None

    def __init__(self) -> None:
        self._threads = usable_cores()
        self._pool = ThreadPoolExecutor(self._threads)
        self._engine: Any = None

    def load(self, code: bytes) -> None:
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def launch(self, kernel: str, source: NDArray[Any], result: NDArray[Any], team: int) -> float:
        function = _KERNEL(self._engine.get_function_address(kernel))
        # Work that a GPU would give to single threads is too brief to be worth sharing out.
        shares = self._threads * _SHARES_PER_THREAD if team > 1 else 1
        step = -(-len(source) // shares)

        def run(start: int) -> None:
            rows = source[start : start + step]
            function(rows.ctypes.data, result[start:].ctypes.data, len(rows))

        began = time.perf_counter()
        list((self._pool.map if shares > 1 else map)(run, range(0, len(source), step)))
        return time.perf_counter() - began

    def close(self) -> None:
        self._pool.shutdown()
