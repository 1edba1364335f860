"""The program that runs in the user's interpreter, where dtprobe need not be installed.

It needs Python 3.8, numpy and the library. Arrays travel as raw bits, so that no conversion
happens anywhere but in the library's own cast or product, on the device.
"""

from __future__ import annotations

import importlib
import json
import os
import statistics
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import IO, Any

# Starts each message, since an interpreter may print something of its own as it starts.
MARK = b"dtprobe-worker "

TYPES = {
    "f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16",
    "e4m3fn": "float8_e4m3fn", "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz", "e5m2fnuz": "float8_e5m2fnuz",
    "e2m3": "float6_e2m3fn", "e3m2": "float6_e3m2fn", "e2m1": "float4_e2m1fn",
    "i32": "int32", "u32": "uint32", "i64": "int64", "u64": "uint64",
}  # fmt: skip
# How the libraries word "there is no such kernel for this type".
_UNSUPPORTED = (
    "not implemented", "unimplemented", "not support", "unsupported", "only supported",
    "n't support", "not have support", "not_supported", "undefined type",
    "invalid xla primitivetype", "unknown numpy dtype",
)  # fmt: skip

np: Any = None


class UnsupportedError(Exception):
    pass


def send(stream: IO[bytes], header: dict[str, Any], arrays: Sequence[Any] = ()) -> None:
    shapes = [(array.dtype.str, array.shape) for array in arrays]
    stream.write(b"\n" + MARK + json.dumps({**header, "arrays": shapes}).encode() + b"\n")
    for array in arrays:
        stream.write(array.tobytes())
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], list[Any]]:
    line = next((line for line in stream if line.startswith(MARK)), None)
    if line is None:
        raise EOFError
    header, arrays = json.loads(line[len(MARK) :]), []
    for dtype, shape in header.pop("arrays"):
        arrays.append(importlib.import_module("numpy").empty(shape, dtype))
        if stream.readinto(arrays[-1]) != arrays[-1].nbytes:  # type: ignore[attr-defined]
            raise EOFError
    return header, arrays


class Numpy:
    """numpy, with ml_dtypes' types if that is the library. The others override what differs."""

    def __init__(self, module: Any, kind: str, index: int) -> None:
        self.module = module
        self.identity: dict[str, Any] = {}

    def dtype(self, name: str) -> Any:
        spelling = TYPES.get(name, name)
        found = getattr(self.module, spelling, None) or getattr(np, spelling, None)
        if found is None or name not in TYPES:
            raise UnsupportedError(f"it has no {name} type")
        return found

    def upload(self, bits: Any, name: str) -> Any:
        return bits.view(self.dtype(name))

    def download(self, values: Any) -> Any:
        array = np.asarray(values)
        return array.view(f"u{array.itemsize}")

    def cast(self, values: Any, name: str, step: int = 1) -> Any:
        return values[::step].astype(self.dtype(name))

    def multiply(self, a: Any, b: Any) -> Any:
        return a @ b.T

    def wait(self, values: Any) -> None:
        pass


class Torch(Numpy):
    def __init__(self, module: Any, kind: str, index: int) -> None:
        super().__init__(module, kind, index)
        name = {"hip": "cuda", "opencl": "xpu", "metal": "mps"}.get(kind, kind)
        self.backend: Any = getattr(module, name, None)
        built_for = "hip" if module.version.hip else "cuda" if module.version.cuda else "cpu"
        if kind != "cpu":
            right_build = name != "cuda" or kind == built_for
            if not (right_build and self.backend and index < self.backend.device_count()):
                raise RuntimeError(f"it sees no such GPU (this build is for {built_for})")
        self.device = module.device(name, index)
        if name in ("cuda", "xpu"):
            self.backend.set_device(index)
            found = self.backend.get_device_properties(index)
            self.identity = {"name": found.name}
            if kind != "hip" and hasattr(found, "uuid"):
                self.identity["uuid"] = str(found.uuid)
            if hasattr(found, "pci_bus_id"):
                place = (found.pci_domain_id, found.pci_bus_id, found.pci_device_id)
                self.identity["pci_address"] = "{:04x}:{:02x}:{:02x}.0".format(*place)
        self.unit = module.ones((), device=self.device)

    def dtype(self, name: str) -> Any:
        if not hasattr(self.module, TYPES.get(name, "?")):
            raise UnsupportedError(f"it has no {name} type that can be cast")
        return getattr(self.module, TYPES[name])

    def upload(self, bits: Any, name: str) -> Any:
        signed = self.module.from_numpy(bits.view(f"i{bits.itemsize}"))
        return signed.to(self.device).view(self.dtype(name))

    def download(self, values: Any) -> Any:
        signed = getattr(self.module, f"int{8 * values.element_size()}")
        return super().download(values.view(signed).cpu().numpy())

    def cast(self, values: Any, name: str, step: int = 1) -> Any:
        return values[::step].to(self.dtype(name))

    def multiply(self, a: Any, b: Any) -> Any:
        if a.element_size() > 1:
            return a @ b.T
        if not hasattr(self.module, "_scaled_mm"):
            raise UnsupportedError("it has no fp8 product")
        scales = {"scale_a": self.unit, "scale_b": self.unit}
        result = self.module._scaled_mm(a, b.T, **scales, out_dtype=self.module.float32)
        return result[0] if isinstance(result, tuple) else result  # a pair before torch 2.5

    def wait(self, values: Any) -> None:
        if self.device.type != "cpu":
            self.backend.synchronize()


class Jax(Numpy):
    def __init__(self, module: Any, kind: str, index: int) -> None:
        super().__init__(module.numpy, kind, index)
        self.jax, platform = module, {"hip": "rocm"}.get(kind, kind)
        module.config.update("jax_enable_x64", True)
        module.config.update("jax_platforms", platform)
        if kind in ("cuda", "hip"):
            module.config.update(f"jax_{platform}_visible_devices", str(index))
        try:
            devices = module.devices()
        except Exception as cause:  # RuntimeError or AssertionError, by version
            raise RuntimeError(f"it sees no such GPU ({cause})") from None
        self.device = devices[0]
        if kind != "cpu":
            if self.device.platform == "cpu" or self.device.local_hardware_id != index:
                raise RuntimeError(f"it opened {self.device} instead")
            self.identity = {"name": self.device.device_kind}
        self.compiled_cast = module.jit(super().cast, static_argnums=(1, 2))
        self.compiled_multiply = module.jit(self._product)

    def upload(self, bits: Any, name: str) -> Any:
        return self.jax.device_put(super().upload(bits, name), self.device)

    def cast(self, values: Any, name: str, step: int = 1) -> Any:
        return self.compiled_cast(values, name, step)

    def _product(self, a: Any, b: Any) -> Any:
        result = "float32" if a.itemsize == 1 else a.dtype
        return self.module.matmul(a, b.T, preferred_element_type=result)

    def multiply(self, a: Any, b: Any) -> Any:
        return self.compiled_multiply(a, b)

    def wait(self, values: Any) -> None:
        values.block_until_ready()


def cast(library: Numpy, bits: Any, source: str, target: str, step: int = 1) -> Any:
    """With a step, the inputs lie that far apart in the device's memory."""
    values = library.upload(bits.repeat(step) if step > 1 else bits, source)
    return library.download(library.cast(values, target, step))


def sweep(library: Numpy, first: Any, last: Any, source: str, target: str, most: int) -> Any:
    """For each interval of inputs: the AND of its outputs, their OR, and their count.

    No more than `most` inputs are on the device at once.
    """
    lengths = (last - first + 1).astype(np.int64)
    ends = np.cumsum(lengths)
    # One size for every cast, since jax compiles anew for each.
    ramp = np.arange(1 << 19, dtype=np.uint32)
    inputs, results, start = ramp.copy(), np.zeros((3, len(first)), np.uint32), 0
    while start < len(first):
        before = ends[start] - lengths[start]
        part = slice(start, int(np.searchsorted(ends, before + len(ramp), side="right")))
        heads, count = ends[part] - lengths[part] - before, ends[part.stop - 1] - before
        shifts = first[part] - heads.astype(np.uint32)
        unbroken = (shifts == shifts[0]).all()
        np.add(
            ramp[:count], shifts[0] if unbroken else shifts.repeat(lengths[part]), inputs[:count]
        )
        batches = (inputs[at : at + most] for at in range(0, count, most))
        outputs = np.concatenate([cast(library, each, source, target) for each in batches])[:count]
        results[0, part] = np.bitwise_and.reduceat(outputs, heads)
        results[1, part] = np.bitwise_or.reduceat(outputs, heads)
        results[2, part] = np.diff(heads, append=len(outputs))
        start = part.stop
    return results


def multiply(library: Numpy, a: Any, b: Any, name: str) -> Any:
    """`a` times `b` transposed: the layout of a linear layer, and the one that fp8 demands."""
    return library.download(library.multiply(library.upload(a, name), library.upload(b, name)))


def timing(library: Numpy, name: str, size: int, seconds: float) -> Any:
    """The median time of a square product of random values, after a warm-up."""
    normal = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    a, b = (library.cast(library.upload(part.view(np.uint32), "f32"), name) for part in normal)

    def once(repeats: int) -> float:
        began = time.perf_counter()
        for _ in range(repeats):
            result = library.multiply(a, b)
        library.wait(result)
        return (time.perf_counter() - began) / repeats

    once(1)
    samples, deadline = [once(1)], time.perf_counter() + seconds
    # Queue enough work to hide the cost of launching it and waiting for it.
    repeats = min(int(0.002 / samples[0]) + 1, 8)
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(once(repeats))
    return np.array([statistics.median(samples)])


def _open(name: str, kind: str, index: int) -> Numpy:
    global np
    # Or jax takes three quarters of the GPU's memory from whatever job is running.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    module = importlib.import_module(name)
    np = importlib.import_module("numpy")
    np.seterr(all="ignore")
    library = {"torch": Torch, "jax": Jax}.get(name, Numpy)(module, kind, index)
    try:
        cast(library, np.zeros(8, np.uint32), "f32", "f16")
    except Exception as cause:
        raise RuntimeError(f"it has no working kernels for this device ({cause})") from None
    library.identity["version"] = module.__version__
    return library


def _failure(cause: Exception) -> dict[str, Any]:
    traceback.print_exc()
    message = " ".join(str(cause).split())[:400] or type(cause).__name__
    lacking = any(words in message.lower() for words in _UNSUPPORTED)
    lacking |= isinstance(cause, (UnsupportedError, NotImplementedError))
    missing = cause.name if isinstance(cause, ModuleNotFoundError) else None
    return {"error": message, "unsupported": lacking, "missing": missing}


def main() -> None:
    # Libraries print; keep the real stdout for messages.
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    operations: dict[str, Callable[..., Any]] = {
        function.__name__: function for function in (cast, sweep, multiply, timing)
    }
    try:
        library = _open(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    except Exception as cause:
        send(out, _failure(cause))
        return
    send(out, library.identity)
    while True:
        header, arrays = receive(sys.stdin.buffer)
        try:
            result = operations[header.pop("operation")](library, *arrays, **header)
        except Exception as cause:
            send(out, _failure(cause))
        else:
            send(out, {}, [result])


if __name__ == "__main__":
    main()
