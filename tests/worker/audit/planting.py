"""Plant faults in kernels, below the audit. This needs torch."""

import math

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dtprobe.worker.judge.reference import tensors_in


def last_value_off(tensor):
    """Spoil the far corner, which is where faults of size show."""
    tensor[(-1,) * tensor.ndim] += 3 * (1 + tensor.abs().max())


class WrongKernel(TorchDispatchMode):
    """Spoils the first result of the operation `name`, unless that is in float64."""

    def __init__(self, name, spoil=last_value_off, *, from_call=1, calls=math.inf, output=0):
        super().__init__()
        self.name, self.spoil, self.output, self.wait = name, spoil, output, from_call
        self.calls = calls

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function.overloadpacket.__name__ == self.name:
            tensor = [*tensors_in(args[0] if result is None else result)][self.output]
            if tensor.dtype != torch.float64:
                self.wait -= 1
                if -self.calls < self.wait <= 0:
                    self.spoil(tensor)
        return result
