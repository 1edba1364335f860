"""Run one model on its inputs, and compare each run with the first, which is the reference."""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch

from ...shared import memory
from ..audit.auditor import Auditor
from ..audit.call_queue import wait_for
from ..audit.report import Report
from ..audit.settings import Settings
from ..audit.two_runs.outcome import Outcome
from ..audit.watching import watching
from . import inputs, outputs
from .loading import ModelLoader
from .magnitudes import ActivationPeaks, scan_weights
from .widening import WidenedMatmuls

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# A trial makes seven runs, and compares their outputs too, so it judges less of each large call.
_JUDGED_WHOLE_UP_TO = 1 << 17


class ModelRunner:
    def __init__(
        self,
        library: Any,
        *,
        path: str,
        prompts: Sequence[str],
        trusted: bool,
        emulated: Sequence[str],
    ) -> None:
        """`emulated` names the types in which the device's matmuls are too slow to wait for."""
        self._library, self._checkpoint = library, ModelLoader(path, trusted)
        self._inputs = inputs.build(self._checkpoint, prompts)
        self._emulated = emulated
        self._model: Any = None
        # The type that the model was loaded in, and the result of running it before any cast.
        self._loaded_as: str | None = None
        self._run_as_loaded: dict[str, Any] = {}
        self._reference_outputs: list[outputs.OutputSketch] = []
        # The reference's trace on the first input.
        self._trace = b""
        self._oversized: dict[str, float] = {}

    def describe(self) -> dict[str, Any]:
        """Return what can be known without loading a weight."""
        return {
            "architecture": self._checkpoint.architecture,
            "transformers": self._checkpoint.version,
            "parameters": self._checkpoint.parameters,
            "through_host": self._checkpoint.through_host(self._library.device),
            "free_bytes": memory.free_on_device(self._library),
            "free_host_bytes": memory.free_on_host(self._checkpoint.mapped_bytes()),
            "inputs": self._inputs.descriptions,
            "cautions": self._inputs.cautions,
        }

    def reference(self, dtype: str) -> dict[str, Any]:
        self._load(dtype)
        # This also reads every page of memory-mapped weights, which would otherwise be timed.
        oversized, not_finite = scan_weights(self._model)
        missing = self._checkpoint.missing_weights
        self._oversized = {name: size for name, size in oversized.items() if name not in missing}
        peaks = ActivationPeaks(self._model)
        self._reference_outputs = []
        self._reference_outputs, self._run_as_loaded = self._measure(dtype, "load", peaks)
        self._trace, _ = self._traced(dtype, "load", "record")
        return {
            **self._run_as_loaded,
            "parameters": sum(weight.numel() for weight in self._model.parameters()),
            "peaks": peaks.outputs,
            "layers": peaks.layers(self._model),
            "oversized_weights": self._oversized,
            "not_finite_weights": not_finite,
            "missing_weights": list(missing),
        }

    def run(self, dtype: str, mode: str, source: str, keep: Sequence[str] = ()) -> dict[str, Any]:
        """Load the model as `source`, bring it to `dtype` by `mode`, and run every input."""
        self._load(source)
        if mode == "cast":
            held = outputs.tensors([*self._model.parameters(), *self._model.buffers()])
            if self._run_as_loaded and {values.dtype for values in held} == {TYPES[dtype]}:
                return self._run_as_loaded  # there is nothing left to cast
            self._loaded_as = None
            self._model.to(TYPES[dtype])
        elif mode == "keep":
            self._loaded_as = None
            keep_in_f32(self._model, keep)
        _, measured = self._measure(dtype, mode)
        if mode != "keep":
            _, comparisons = self._traced(dtype, mode, "against")
            measured["worst_layer"] = next((each.worst_layer() for each in comparisons), None)
        if mode == "load":
            self._run_as_loaded = measured
        return measured

    def _traced(self, dtype: str, mode: str, option: str) -> tuple[bytes, Sequence[Outcome]]:
        """Run the first input again, with the audit's `record` or `against`."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace")
            path.write_bytes(self._trace)
            options: dict[str, Any] = {option: str(path)}
            auditor = Auditor(Settings(judges_kernels=False, **options))
            arguments = next(self._arguments(dtype, mode))
            with self._computing_in(dtype, mode), self._widening(dtype), watching(auditor):
                self._forward(arguments)
            comparisons = _checked_report(auditor).comparisons
            return path.read_bytes(), comparisons

    def _widening(self, dtype: str) -> Any:
        is_emulated = dtype in self._emulated
        return WidenedMatmuls(TYPES[dtype]) if is_emulated else contextlib.nullcontext()

    def _load(self, dtype: str) -> None:
        if self._loaded_as != dtype:
            # The old copy goes first, so that only one is ever in memory.
            self._model, self._loaded_as, self._run_as_loaded = None, None, {}
            self._model = self._checkpoint.load(TYPES[dtype], self._library)
            self._loaded_as = dtype

    def _measure(
        self, dtype: str, mode: str, peaks: ActivationPeaks | None = None
    ) -> tuple[list[outputs.OutputSketch], dict[str, Any]]:
        observers = [peaks] if peaks else []
        settings = Settings(
            whole_up_to=_JUDGED_WHOLE_UP_TO,
            judges_repeats=False,
            exact_ranges=True,
            more_observers=observers,
        )
        auditor = Auditor(settings)
        widening, references = self._widening(dtype), iter(self._reference_outputs)
        samples, seconds = [], 0.0
        for arguments in self._arguments(dtype, mode):
            # The audit is entered last, so that it sees each call before it is widened.
            with self._computing_in(dtype, mode), widening, watching(auditor):
                output, taken = self._forward(arguments)
            report = _checked_report(auditor)
            if peaks:
                peaks.passed_to(None, [*outputs.tensors(output)])
            samples.append(outputs.sketch(output, next(references, None)))
            seconds += taken
        seconds -= auditor.own_seconds
        if self._library.device.type != "cpu":
            # The audit slows a GPU's launches, and the first pass also loads its kernels.
            with self._computing_in(dtype, mode):
                seconds = sum(self._forward(each)[1] for each in self._arguments(dtype, mode))
        return samples, {
            **outputs.compare(samples, self._reference_outputs or samples),
            **self._types_of_weights(),
            "findings": [asdict(each) for each in report.findings],
            "widened": getattr(widening, "widened", 0) > 0,
            "seconds": seconds,
        }

    def _types_of_weights(self) -> dict[str, list[str]]:
        parameters = dict(self._model.named_parameters())
        held = {**parameters, **dict(self._model.named_buffers())}
        wide = [name for name, weight in parameters.items() if weight.dtype == torch.float32]
        narrow = [name for name, weight in held.items() if weight.dtype == torch.float16]
        return {
            "in_f32": list(dict.fromkeys(name.rpartition(".")[0] or name for name in wide)),
            "infinite_weights": [name for name in narrow if name in self._oversized],
        }

    def _arguments(self, dtype: str, mode: str) -> Iterator[dict[str, Any]]:
        """Yield the model's arguments for each input, on the device."""
        device = self._library.device
        floats = torch.float32 if mode == "autocast" else TYPES[dtype]
        for batch in self._inputs.batches:
            # Some models draw noise or masks even in evaluation.
            torch.manual_seed(0)
            yield {
                name: value.to(device, floats if value.is_floating_point() else value.dtype)
                for name, value in batch.items()
            }

    @contextlib.contextmanager
    def _computing_in(self, dtype: str, mode: str) -> Iterator[None]:
        autocast = _autocast(self._library.device, dtype)
        with torch.no_grad(), autocast if mode == "autocast" else contextlib.nullcontext():
            yield

    def _forward(self, arguments: dict[str, Any]) -> tuple[Any, float]:
        """Return the model's output, and the seconds that it took."""
        wait_for(self._library.device)
        began = time.perf_counter()
        output = self._model(**arguments, **self._inputs.options)
        wait_for(self._library.device)
        return output, time.perf_counter() - began


def _checked_report(auditor: Auditor) -> Report:
    report = auditor.last_report()
    for operation, cause in report.own_errors.items():
        raise RuntimeError(f"the audit failed on a call of {operation}: {cause}")
    return report


@contextlib.contextmanager
def _autocast(device: Any, dtype: str) -> Iterator[None]:
    # With its cache, autocast would keep a second copy of each weight, for a single use.
    with torch.autocast(device.type, TYPES[dtype], cache_enabled=False):
        one = torch.ones(1, 1, device=device)
        if (one @ one).dtype != TYPES[dtype]:  # torch only warns, and computes in f32
            raise NotImplementedError(f"it has no {dtype} autocast on this device")
        yield


def keep_in_f32(model: Any, keep: Sequence[str]) -> None:
    """The recipe that docs/trial.md gives to users."""
    for name, module in model.named_modules():
        if weights := [*module.parameters(recurse=False)]:
            kept = any(fnmatchcase(name, pattern) for pattern in keep)
            dtype = torch.float32 if kept else torch.float16
            for held in (*weights, *module.buffers(recurse=False)):
                held.data = held.data.to(dtype) if held.is_floating_point() else held.data
            module.register_forward_pre_hook(
                lambda _, args, dtype=dtype: tuple(
                    a.to(dtype) if torch.is_tensor(a) and a.is_floating_point() else a for a in args
                )
            )
