"""Run one model on its inputs, and compare each run with the first, which is the reference."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import Any

import torch

from ...shared import memory
from ..audit.auditor import Auditor
from ..audit.call_queue import wait_for
from ..audit.observers import BASIC_OBSERVERS
from ..audit.report import Report
from ..audit.settings import Settings
from ..audit.tensors import floats_in
from ..audit.timed_auditor import TimedAuditor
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
        # The type that the model is in, and how it came to that: "load", "cast" or "keep".
        self._state: tuple[str, str] | None = None
        # By type: the run as loaded, if that left nothing to cast.
        self._same_as_cast: dict[str, dict[str, Any]] = {}
        self._reference_type = "f32"
        self._reference_outputs: list[outputs.Rows] = []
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
        self._bring_to(dtype, "load")
        # This also reads every page of memory-mapped weights, which would otherwise be timed.
        oversized, not_finite = scan_weights(self._model)
        missing = self._checkpoint.missing_weights
        self._oversized = {name: size for name, size in oversized.items() if name not in missing}
        peaks = ActivationPeaks(self._model)
        self._reference_type, self._reference_outputs = dtype, []
        self._reference_outputs, measured = self._measure(dtype, "load", peaks)
        return {
            **measured,
            "parameters": sum(weight.numel() for weight in self._model.parameters()),
            "peaks": peaks.outputs,
            "layers": peaks.layers(self._model),
            "oversized_weights": self._oversized,
            "not_finite_weights": not_finite,
            "missing_weights": list(missing),
        }

    def run(self, dtype: str, mode: str, keep: Sequence[str] = ()) -> dict[str, Any]:
        """Run every input. The mode "keep" is f16 with the modules in `keep` in f32."""
        if mode == "cast" and dtype in self._same_as_cast:
            return self._same_as_cast[dtype]
        self._bring_to(dtype, mode, keep)
        return self._measure(dtype, mode)[1]

    def worst_layer(self, dtype: str, mode: str, at: int) -> dict[str, Any]:
        """Record a run on one input, and run the reference against that trace."""
        batch = self._inputs.batches[at]
        with tempfile.TemporaryDirectory() as folder:
            trace = os.path.join(folder, "trace")
            self._follow(batch, dtype, mode, record=trace)
            report = self._follow(batch, self._reference_type, "load", against=trace)
        return {"module": next((each.worst_layer() for each in report.comparisons), None)}

    def _follow(self, batch: dict[str, Any], dtype: str, mode: str, **trace: Any) -> Report:
        self._bring_to(dtype, mode)
        auditor = Auditor(Settings(observers=(), judges_kernels=False, **trace))
        arguments = self._arguments(batch, dtype, mode)
        with self._computing_in(dtype, mode), self._widening(dtype), watching(auditor):
            self._forward(arguments)
        return _checked_report(auditor)

    def _widening(self, dtype: str) -> Any:
        is_emulated = dtype in self._emulated
        return WidenedMatmuls(TYPES[dtype]) if is_emulated else contextlib.nullcontext()

    def _bring_to(self, dtype: str, mode: str, keep: Sequence[str] = ()) -> None:
        if (dtype, mode) == self._state and mode != "keep":
            return
        source = {"autocast": "f32", "keep": self._reference_type}.get(mode, dtype)
        if self._state != (source, "load"):
            # The old copy goes first, so that only one is ever in memory.
            self._model, self._state = None, None
            self._model = self._checkpoint.load(TYPES[source], self._library)
        self._state = (source, "load") if mode == "autocast" else (dtype, mode)
        if mode == "cast":
            self._model.to(TYPES[dtype])
        elif mode == "keep":
            keep_in_f32(self._model, keep)

    def _measure(
        self, dtype: str, mode: str, peaks: ActivationPeaks | None = None
    ) -> tuple[list[outputs.Rows], dict[str, Any]]:
        settings = Settings(
            # The other observers look for faults of training, or for errors that the output shows.
            observers=[*BASIC_OBSERVERS, *([lambda _: peaks] if peaks else [])],
            whole_up_to=_JUDGED_WHOLE_UP_TO,
            judges_repeats=False,
            exact_ranges=True,
        )
        auditor = TimedAuditor(settings)
        widening, references = self._widening(dtype), iter(self._reference_outputs)
        samples, seconds = [], 0.0
        for batch in self._inputs.batches:
            arguments = self._arguments(batch, dtype, mode)
            # The audit is entered last, so that it sees each call before it is widened.
            with self._computing_in(dtype, mode), widening, watching(auditor):
                output, taken = self._forward(arguments)
            report = _checked_report(auditor)
            if peaks:
                peaks.passed_to(None, outputs.tensors(output))
            samples.append(outputs.rows_of(output, next(references, None)))
            seconds += taken
        seconds -= auditor.own_seconds
        if self._library.device.type != "cpu":
            # The audit slows a GPU's launches, and the first pass also loads its kernels.
            with self._computing_in(dtype, mode):
                passes = (self._arguments(each, dtype, mode) for each in self._inputs.batches)
                seconds = sum(self._forward(each)[1] for each in passes)
        measured = {
            **outputs.compare(samples, self._reference_outputs or samples),
            **self._types_of_weights(),
            "findings": [asdict(each) for each in report.findings],
            "widened": getattr(widening, "widened", 0) > 0,
            "seconds": seconds,
        }
        held = floats_in([*self._model.parameters(), *self._model.buffers()])
        if mode == "load" and {each.dtype for each in held} == {TYPES[dtype]}:
            self._same_as_cast[dtype] = measured
        return samples, measured

    def _types_of_weights(self) -> dict[str, list[str]]:
        parameters = dict(self._model.named_parameters())
        held = {**parameters, **dict(self._model.named_buffers())}
        wide = [name for name, weight in parameters.items() if weight.dtype == torch.float32]
        narrow = [name for name, weight in held.items() if weight.dtype == torch.float16]
        return {
            "in_f32": list(dict.fromkeys(name.rpartition(".")[0] or name for name in wide)),
            "infinite_weights": [name for name in narrow if name in self._oversized],
        }

    def _arguments(self, batch: dict[str, Any], dtype: str, mode: str) -> dict[str, Any]:
        """Bring one input to the device, and seed the pass: some models draw noise even here."""
        torch.manual_seed(0)
        device = self._library.device
        floats = torch.float32 if mode == "autocast" else TYPES[dtype]
        return {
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
    report = auditor.finish()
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
