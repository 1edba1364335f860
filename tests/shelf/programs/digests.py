"""What the programs share: seeds, and output in which any changed bit shows."""

import hashlib
import os
import random
import sys

import numpy as np
import torch


def digest(*tensors):
    sha = hashlib.sha256()
    for tensor in map(torch.as_tensor, tensors):
        sha.update(f"{tensor.dtype} {list(tensor.shape)}".encode())
        sha.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy())
    return sha.hexdigest()[:16]


def show(name, *tensors):
    """Print a digest of results, which in a healthy program are finite."""
    assert tensors, name
    assert all(torch.as_tensor(tensor).isfinite().all() for tensor in tensors), name
    print(f"  {name}: {digest(*tensors)}")


def _compile_modules(backend):
    """Every module that eager code calls then runs compiled, as after its `compile()`."""
    torch._dynamo.config.cache_size_limit = 64
    compiled = torch.compile(lambda call, *args, **kwargs: call(*args, **kwargs), backend=backend)

    def call(module, *args, **kwargs):
        if torch.compiler.is_compiling() or isinstance(module, torch.fx.GraphModule):
            return module._call_impl(*args, **kwargs)
        return compiled(module._call_impl, *args, **kwargs)

    torch.nn.Module._compiled_call_impl = call


def run(*parts):
    """Run each part from the same seeds. Arguments on the command line choose parts by name."""
    if backend := os.environ.get("SHELF_BACKEND"):
        _compile_modules(backend)
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        print(name)
        by_name[name]()
        _, numpy_key, numpy_position, *_ = np.random.get_state()
        states = (random.getstate()[1], numpy_key, numpy_position, torch.get_rng_state())
        print(f"  random state: {digest(*states)}")
