"""Give numpy, torch, jax and MLX one interface for casts. This runs in the worker."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..shared.type_names import TYPES


class Numpy:
    """numpy, or ml_dtypes with numpy's arrays. The other libraries override what differs."""

    def __init__(self, module: Any, kind: str, index: int) -> None:
        self.module, self.on_cpu = module, kind == "cpu"
        self.version: str = getattr(module, "__version__", "")
        self.identity: dict[str, Any] = {}

    def find_type(self, name: str) -> Any:
        return getattr(self.module, TYPES[name], None) or getattr(np, TYPES[name], None)

    def dtype(self, name: str) -> Any:
        dtype = self.find_type(name) if name in TYPES else None
        if dtype is None:
            raise NotImplementedError(f"it has no {name} type that can be cast")
        return dtype

    def upload(self, bits: Any, name: str) -> Any:
        return bits.view(self.dtype(name))

    def download(self, values: Any) -> Any:
        array = np.asarray(values)
        return array.view(f"u{array.itemsize}")

    def cast(self, values: Any, name: str, view: Any = None) -> Any:
        """If `view` is given, it picks the part of the values to cast, without a copy."""
        return (view(values) if view else values).astype(self.dtype(name))

    def cast_rows(self, values: Any, name: str, columns: Sequence[slice]) -> Any:
        """Cast each part of each row in a call of its own, and return all the bits in order."""
        casts = (self.cast(row, name) for part in columns for row in values[:, part])
        return np.concatenate([self.download(each) for each in casts])

    def count_up(self, first: Any, width: int, name: str, most: int) -> Any:
        """Return one flat array of `width` consecutive 32-bit patterns from each of `first`.

        No call asks for more than `most` elements, so a library may keep a buffer of that size.
        """
        return self.upload(np.add.outer(first, np.arange(width, dtype=np.uint32)).ravel(), name)

    def fold(self, values: Any, rows: int, width: int) -> tuple[Any, Any, int]:
        """Return the AND of the bits in each row, their OR, and the length of a row."""
        bits = self.download(values)[: rows * width].reshape(rows, -1)
        return np.bitwise_and.reduce(bits, 1), np.bitwise_or.reduce(bits, 1), bits.shape[1]


class Torch(Numpy):
    def __init__(self, module: Any, kind: str, index: int) -> None:
        super().__init__(module, kind, index)
        name = {"hip": "cuda", "opencl": "xpu", "metal": "mps"}.get(kind, kind)
        self._is_mps = name == "mps"
        self.backend: Any = getattr(module, name, None)
        built_for = "hip" if module.version.hip else "cuda" if module.version.cuda else "cpu"
        if kind != "cpu":
            right_build = name != "cuda" or kind == built_for
            if not (right_build and index < self._gpu_count()):
                raise RuntimeError(f"it sees no such GPU (this build is for {built_for})")
        self.device = module.device(name, index)
        if self.backend and name in ("cuda", "xpu"):
            self.backend.set_device(index)
            properties = self.backend.get_device_properties(index)
            self.identity = {"name": properties.name}
            if kind != "hip" and hasattr(properties, "uuid"):
                self.identity["uuid"] = str(properties.uuid)
            if hasattr(properties, "pci_bus_id"):
                place = (properties.pci_domain_id, properties.pci_bus_id, properties.pci_device_id)
                self.identity["pci_address"] = "{:04x}:{:02x}:{:02x}.0".format(*place)
        # `count_up` allocates these two when it is first called.
        self.ramp: Any = ()
        self.scratch: Any = ()

    def _gpu_count(self) -> int:
        if not self.backend:
            return 0
        if self._is_mps:  # Older releases have no torch.mps.device_count.
            return int(self.module.backends.mps.is_available())
        return int(self.backend.device_count())

    def find_type(self, name: str) -> Any:
        dtype = getattr(self.module, TYPES[name], None)
        if dtype is not None and self._is_mps and name not in ("f32", "f16"):
            # MPS has no float64, and its other types depend on the releases of torch and macOS.
            try:
                self.module.zeros(1, device=self.device).to(dtype)
            except (RuntimeError, TypeError):
                return None
        return dtype

    def upload(self, bits: Any, name: str) -> Any:
        signed = self.module.from_numpy(bits.view(f"i{bits.itemsize}"))
        return signed.to(self.device).view(self.dtype(name))

    def download(self, values: Any) -> Any:
        return super().download(values.view(self.integer_type(values)).cpu().numpy())

    def integer_type(self, values: Any) -> Any:
        return getattr(self.module, f"int{8 * values.element_size()}")

    def cast(self, values: Any, name: str, view: Any = None) -> Any:
        return (view(values) if view else values).to(self.dtype(name))

    def cast_rows(self, values: Any, name: str, columns: Sequence[slice]) -> Any:
        dtype = self.dtype(name)
        # Without autograd's records, each of these thousands of calls is much quicker.
        with self.module.inference_mode():
            rows = values.clone()
            casts = [row.to(dtype=dtype) for part in columns for row in rows[:, part].unbind()]
            if casts[0].element_size() == 1 and not self.on_cpu:
                # Older releases cannot join fp8 tensors on a GPU.
                casts = [each.view(self.module.int8) for each in casts]
            return self.download(self.module.cat(casts))

    def count_up(self, first: Any, width: int, name: str, most: int) -> Any:
        if len(self.scratch) < most:
            self.ramp = self.module.arange(most, dtype=self.module.int32, device=self.device)
            self.scratch = self.module.empty_like(self.ramp)
        inputs = self.scratch[: len(first) * width]
        starts = self.upload(first[:, None], "i32")
        self.module.add(starts, self.ramp[:width], out=inputs.view(-1, width))
        return inputs.view(self.dtype(name))

    def fold(self, values: Any, rows: int, width: int) -> tuple[Any, Any, int]:
        # torch cannot reduce by AND or OR. But if a row's minimum equals its maximum, that one
        # value is both the AND and the OR.
        bits = values.view(self.integer_type(values)).view(rows, -1)
        least = bits.amin(1)
        if not least.equal(bits.amax(1)):
            return super().fold(values, rows, width)
        outputs = self.download(least)
        return outputs, outputs, bits.shape[1]


class Jax(Numpy):
    def __init__(self, module: Any, kind: str, index: int) -> None:
        super().__init__(module.numpy, kind, index)
        self.version = module.__version__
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

    def upload(self, bits: Any, name: str) -> Any:
        return self.jax.device_put(super().upload(bits, name), self.device)

    def cast(self, values: Any, name: str, view: Any = None) -> Any:
        return self.compiled_cast(values, name, view)

    def cast_rows(self, values: Any, name: str, columns: Sequence[slice]) -> Any:
        # jax has no views, so cutting the parts on the host gives the same arrays.
        bits, source = self.download(values), values.dtype
        rows = (row.view(source) for part in columns for row in bits[:, part].copy())
        casts = [self.cast(self.jax.device_put(row, self.device), name) for row in rows]
        return np.concatenate([self.download(each) for each in casts])

    def count_up(self, first: Any, width: int, name: str, most: int) -> Any:
        # Every cast gets the same size, since jax compiles a kernel for each size.
        bits = np.zeros(most, np.uint32)
        rows = bits[: len(first) * width].reshape(-1, width)
        np.add.outer(first, np.arange(width, dtype=np.uint32), out=rows)
        return self.upload(bits, name)


class Mlx(Numpy):
    def __init__(self, module: Any, kind: str, index: int) -> None:
        super().__init__(importlib.import_module("mlx.core"), kind, index)
        mx = self.module
        # MLX has a back end named `metal` and one named `cuda`, as dtprobe's ids do.
        if not (self.on_cpu or (hasattr(mx, kind) and getattr(mx, kind).is_available())):
            raise RuntimeError(f"it sees no such GPU (this build of MLX cannot use {kind})")
        mx.set_default_device(mx.cpu if self.on_cpu else mx.Device(mx.gpu, index))
        if kind == "cuda":
            self.identity = {"name": mx.device_info()["device_name"]}

    def find_type(self, name: str) -> Any:
        # MLX's "Data Types" page: float64 works only on the CPU.
        if name == "f64" and not self.on_cpu:
            return None
        return getattr(self.module, TYPES[name], None)

    def upload(self, bits: Any, name: str) -> Any:
        return self.module.array(bits).view(self.dtype(name))

    def download(self, values: Any) -> Any:
        return np.array(values.view(getattr(self.module, f"uint{8 * values.itemsize}")))

    def cast_rows(self, values: Any, name: str, columns: Sequence[slice]) -> Any:
        # MLX is lazy, so joining the casts first lets it run all of them in one go.
        casts = [self.cast(row, name) for part in columns for row in values[:, part]]
        return self.download(self.module.concatenate(casts))


def open_library(module: Any, kind: str, index: int) -> Numpy:
    np.seterr(all="ignore")
    classes = {"torch": Torch, "jax": Jax, "mlx": Mlx}
    library = classes.get(module.__name__, Numpy)(module, kind, index)
    try:
        library.download(library.cast(library.upload(np.zeros(8, np.uint32), "f32"), "f16"))
    except Exception as cause:
        raise RuntimeError(f"it has no working kernels for this device ({cause})") from None
    library.identity["types"] = [name for name in TYPES if library.find_type(name) is not None]
    library.identity["version"] = library.version
    return library
