"""Run kernels on the CPU: link an object into this process, and call it on the usable cores."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import llvmlite.binding as llvm
import numpy as np

from dtprobe.backends import host_memory
from dtprobe.backends.cpu.target import host_target
from dtprobe.backends.runtime import Array, Buffer, Launch, Launcher, OutOfMemoryError, Runtime
from dtprobe.backends.target import Target
from dtprobe.core.devices import Device
from dtprobe.core.problems import RunError
from dtprobe.system import affinity
from dtprobe.system.hints import THREAD_LIMITS

# There are more chunks of work than threads, so that a slow or busy core delays little.
_CHUNKS_PER_THREAD = 32
# A buffer starts on a cache line, since kernels may load one whole.
_ALIGNMENT = 64


def open(device: Device) -> tuple[Target, Runtime]:
    return host_target(device.features), HostRuntime()


def _names_in(file: llvm.ObjectFileRef) -> list[str]:
    """Return the names in an ELF object's string table. Other formats give none."""
    table = b"".join(each.data() for each in file.sections() if each.name() == b".strtab")
    return [name for name in table.decode().split("\0") if name.isidentifier()]


class HostRuntime:
    version: str | None = None

    def __init__(self) -> None:
        self._cpus = affinity.usable_cpus()
        self.units: int | None = len(self._cpus)
        self.lock = threading.RLock()
        # Each CPU has a thread that is pinned to it, and that starts when it is first needed.
        self._threads = {
            cpu: ThreadPoolExecutor(1, initializer=affinity.pin_this_thread, initargs=(cpu,))
            for cpu in self._cpus
        }

    def load(self, code: bytes) -> Launcher:
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        # LLVM's own memory manager may put code and constants over 2 GB apart, and then aborts.
        # llvmlite's keeps them together.
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
        file = llvm.ObjectFileRef.from_data(code)
        names = _names_in(file)
        engine.add_object_file(file)
        engine.finalize_object()
        # Addresses are looked up now, as that needs llvmlite's lock, which a later compile holds.
        address = cache(engine.get_function_address)
        for name in names:
            address(name)
        return partial(self._launch, address)

    def free_bytes(self) -> int:
        return host_memory.free_bytes()

    def shared_memory_bytes(self) -> int:
        return 0

    def allocate(self, nbytes: int) -> Buffer:
        try:
            # numpy asks Linux for large pages, which are much quicker to fault in.
            spare = np.empty(nbytes + _ALIGNMENT, np.uint8)
        except MemoryError:
            raise OutOfMemoryError(f"the host has no room for {nbytes:,} bytes") from None
        return Buffer(spare[-spare.ctypes.data % _ALIGNMENT :][:nbytes], nbytes)

    def free(self, buffer: Buffer) -> None:
        """The memory goes back to the system with the last reference to the buffer."""

    def upload(self, to: Buffer, source: Array, offset: int = 0) -> None:
        ctypes.memmove(to.handle.ctypes.data + offset, source.ctypes.data, source.nbytes)

    def download(self, to: Array, source: Buffer, offset: int = 0) -> None:
        ctypes.memmove(to.ctypes.data, source.handle.ctypes.data + offset, to.nbytes)

    def copy(self, to: Buffer, source: Buffer) -> None:
        self.upload(to, source.handle)

    def _launch(self, address: Callable[[str], int], launch: Launch) -> float:
        given = (*launch.inputs, *launch.outputs)
        arrays = [each.handle if isinstance(each, Buffer) else each for each in given]
        buffers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
        function = ctypes.CFUNCTYPE(None)(address(launch.kernel))
        step = -(-launch.items // (len(self._cpus) * _CHUNKS_PER_THREAD))
        starts, lock = iter(range(0, launch.items, step)), threading.Lock()

        def run(first: int, count: int) -> None:
            function(*buffers, min(first + count, launch.items), first)

        def run_chunks() -> None:
            while True:
                with lock:
                    first = next(starts, None)
                if first is None:
                    return
                run(first, step)

        with self.lock:
            began = time.perf_counter()
            work: dict[int, Callable[[], None]] = {
                cpu: partial(run, item, 1) for item, cpu in enumerate(launch.units)
            }
            if launch.parallel:
                work = dict.fromkeys(self._cpus, run_chunks)
            if not work:
                run(0, launch.items)
            try:
                for done in [self._threads[cpu].submit(job) for cpu, job in work.items()]:
                    done.result()
            except RuntimeError as cause:
                raise RunError(
                    f"could not run a thread on each CPU: {cause}; see {THREAD_LIMITS}"
                ) from None
            return time.perf_counter() - began

    def close(self) -> None:
        for thread in self._threads.values():
            thread.shutdown()
