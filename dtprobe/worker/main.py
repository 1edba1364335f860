"""The program that runs in the user's interpreter, where dtprobe need not be installed.

It needs Python 3.8, numpy and the library. Arrays travel as raw bits, so that no conversion
happens anywhere but in the library's own cast or matmul, on the device.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import sys
import traceback
import types
import warnings
from collections.abc import Sequence
from typing import IO, Any

# Starts each message, since an interpreter may print something of its own as it starts.
MARK = b"dtprobe-worker "
_PACKAGE = "dtprobe_worker"

# How the libraries word "there is no such kernel for this type".
_UNSUPPORTED = (
    "not implemented", "unimplemented", "not support", "unsupported", "only support",
    "n't support", "not have support", "not_supported", "undefined type",
    "invalid xla primitivetype", "unknown numpy dtype",
)  # fmt: skip


def send(stream: IO[bytes], header: dict[str, Any], arrays: Sequence[Any] = ()) -> None:
    shapes = [(array.dtype.str, array.shape) for array in arrays]
    text = json.dumps({**header, "arrays": shapes}, default=vars)
    stream.write(b"\n" + MARK + text.encode() + b"\n")
    for array in arrays:
        stream.write(array.ravel().data)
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


def _function(name: str) -> Any:
    """`casts.sweep` is the function `sweep` of the file `casts.py` beside this one."""
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(f"{_PACKAGE}.worker.{module}"), function)


def is_unsupported(cause: Exception) -> bool:
    message = " ".join(str(cause).lower().split())
    return isinstance(cause, NotImplementedError) or any(each in message for each in _UNSUPPORTED)


def _failure(cause: Exception) -> dict[str, Any]:
    traceback.print_exc()
    message = " ".join(str(cause).split())[:400] or type(cause).__name__
    missing = cause.name if isinstance(cause, ModuleNotFoundError) else None
    return {"error": message, "unsupported": is_unsupported(cause), "missing": missing}


def main() -> None:
    # Libraries print; keep the real stdout for messages.
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    # Import dtprobe's files under a private name, so that they cannot shadow the user's modules.
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [each for each in sys.path if each != folder]
    sys.modules[_PACKAGE] = package = types.ModuleType(_PACKAGE)
    package.__path__ = [os.path.dirname(folder)]
    # Otherwise jax takes three quarters of the GPU's memory from whatever job is running.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # An import makes many lasting objects. Searching them for garbage adds a third to its time.
    gc.disable()
    try:
        module = importlib.import_module(sys.argv[1])
        library = _function("libraries.open_library")(module, sys.argv[2], int(sys.argv[3]))
    except Exception as cause:
        send(out, _failure(cause))
        return
    gc.freeze()
    gc.enable()
    send(out, library.identity)
    while True:
        header, arrays = receive(sys.stdin.buffer)
        try:
            result = _function(header.pop("operation"))(library, *arrays, **header)
            if isinstance(result, types.GeneratorType):
                for item in result:
                    send(out, {"item": item})
                result = None
        except Exception as cause:
            send(out, _failure(cause))
        else:
            send(out, {}, [result]) if hasattr(result, "dtype") else send(out, {"value": result})


if __name__ == "__main__":
    main()
