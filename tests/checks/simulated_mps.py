"""Make PyTorch's `mps` device work without a Mac. Import this before any other use of torch.

Its tensors keep their values on the CPU, but are on a device of their own. As on MPS, that device
has no float64, numpy cannot read it, and a call cannot mix its tensors with the CPU's. The kernels
are the CPU's, so this shows nothing about Metal's.
"""

import sys

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend(rename="simulated")
aten, real_device = torch.ops.aten, torch.device
DEVICE = real_device("simulated", 0)
# A test may add a function here that changes one operation's result.
FAULTS = {}
# These take tensors from both the device and the CPU.
_MIXING = (aten.copy_, aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise TypeError("float64 was put on the simulated MPS device")
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        tensor.held = held
        return tensor

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        on_cpu = [x for x in tensors if not isinstance(x, cls) and x.dim()]
        if on_cpu and operation.overloadpacket not in _MIXING:
            raise RuntimeError(f"{operation} got tensors from both MPS and the CPU")
        stays = kwargs.get("device") is None or kwargs["device"].type == DEVICE.type
        if "device" in kwargs:
            kwargs["device"] = real_device("cpu")
        given = {id(getattr(x, "held", x)): x for x in tensors}
        args, kwargs = tree_map(lambda x: x.held if isinstance(x, cls) else x, (args, kwargs))
        result = FAULTS.get(operation, lambda right: right)(operation(*args, **kwargs))

        def wrap(value):
            if not isinstance(value, torch.Tensor) or not stays:
                return value
            return given[id(value)] if id(value) in given else cls(value)

        return tree_map(wrap, result)


def _on_device(factory):
    return lambda *args, **kwargs: OnDevice(factory(*args, **{**kwargs, "device": "cpu"}))


_library = torch.library.Library("aten", "IMPL")
for _factory in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.start_step,
    aten.arange.default,
):
    _library.impl(_factory, _on_device(_factory), "PrivateUse1")


class _DeviceType(type):
    def __instancecheck__(cls, value):
        return isinstance(value, real_device)

    def __call__(cls, name, *index):
        return DEVICE if name == "mps" else real_device(name, *index)


torch.device = _DeviceType("device", (), {})
torch.backends.mps.is_available = lambda: True
torch.mps.synchronize = lambda: None


def show_to_audit():
    """An audit looks inside tensor subclasses, and real MPS tensors are not one."""
    sys.modules["dtprobe_worker.worker.audit.mode"]._PLAIN_TYPES |= {OnDevice}
    # The audit turns itself off with this, which would turn the simulated device off too.
    torch._C._DisableTorchDispatch = _disable_current_modes
