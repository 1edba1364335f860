"""Look for what an audit might do to a program apart from its results, and print what happened."""

import contextlib
import ctypes
import gc
import json
import os
import re
import signal
import tempfile
import threading
import time
import weakref
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from dtprobe.worker.audit import auditor, call_queue
from dtprobe.worker.audit.sites import Names
from dtprobe.worker.audit.watching import watching
from dtprobe.worker.judge import reference
from tests.worker.audit.planting import WrongKernel

CUSTOM_CALLS = []


@torch.library.custom_op("side_effects::jitter", mutates_args=())
def jitter(x: torch.Tensor) -> torch.Tensor:
    CUSTOM_CALLS.append(x.dtype)
    return x + np.random.rand()


@contextlib.contextmanager
def audited(**settings):
    watcher, report = auditor.Auditor(auditor.Settings(**settings)), {}
    with watching(watcher):
        yield report
    report.update(asdict(watcher.finish()))


def calls_of_a_custom_operation():
    with audited():
        jitter(torch.ones(2))
    return len(CUSTOM_CALLS)


def _peak_kib():
    """`getrusage` would also count the parent's memory before this process began."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_memory_growth():
    """In units of one tensor, of which the program needs two at a time."""
    size = 1 << 24
    with audited():
        torch.ones(8).exp_().sum()
        before = _peak_kib()
        for _ in range(6):
            (torch.ones(size) * 2).exp_().sum()
    return (_peak_kib() - before) * 1024 / (4 * size)


def tensors_that_outlive_their_use():
    gc.disable()
    with audited():
        array = np.ones(4, np.float32)
        values = torch.from_numpy(array)
        scaled = values * 2
        broken = (scaled - 2).log()
        Names().of_weight([values.untyped_storage()])  # as for a finding, among all objects
        alive = [weakref.ref(each) for each in (array, values, scaled, broken)]
        del array, values, scaled, broken
        count = sum(each() is not None for each in alive)
    gc.enable()
    return count


class DeadlineError(Exception):
    pass


def _raises(kind):
    def handler(number, frame):
        del number, frame
        raise kind

    return handler


def _removes_itself(number, _frame):
    signal.signal(number, signal.SIG_DFL)
    raise ValueError


def _by_signal(handler):
    signal.signal(signal.SIGUSR1, handler)
    signal.raise_signal(signal.SIGUSR1)


def _from_another_thread():
    target = ctypes.c_ulong(threading.get_ident())
    ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(DeadlineError))
    time.sleep(0)


def exceptions_that_arrive():
    """Interrupt the audit before a call, after it and inside the judge, each in several ways."""
    ways = [
        (RuntimeError, lambda: _by_signal(_raises(RuntimeError))),
        (TimeoutError, lambda: _by_signal(_raises(TimeoutError))),
        (ValueError, lambda: _by_signal(_removes_itself)),
        (DeadlineError, _from_another_thread),
    ]
    places = [(auditor.SiteFinder, "current"), (auditor.Router, "deliver"), (reference, "to_array")]
    values, arrived = torch.ones(4), []
    for owner, name in places:
        for kind, interrupt in ways:
            with (
                audited() as report,
                mock.patch.object(owner, name, lambda *_, f=interrupt, **__: f()),
            ):
                try:
                    values * 2
                except kind:
                    arrived.append(kind.__name__)
            assert not report["own_errors"], report
    return arrived


def own_failure():
    with audited() as report, mock.patch.object(auditor.Router, "deliver", side_effect=MemoryError):
        result = (torch.ones(1) * 2).tolist()
    return result, report["own_errors"]


def methods_left_on_tensor():
    before = dict(vars(torch.Tensor))
    with audited():
        torch.zeros(1).log()
        replaced = dict(vars(torch.Tensor)) != before
    return replaced, dict(vars(torch.Tensor)) != before


def _as_if_on_a_gpu():
    stack = contextlib.ExitStack()
    stack.enter_context(mock.patch.object(auditor, "is_on_cpu", lambda _: False))
    stack.enter_context(mock.patch.object(auditor.Sampler, "is_due", lambda *_: False))
    return stack


def kept_on_a_gpu(*, compiled):
    graph = torch.compile(lambda x: x + 1, backend="aot_eager") if compiled else torch.sin
    with _as_if_on_a_gpu(), audited():
        queued = weakref.ref(torch.ones(4) * 2)
        graph(torch.ones(4))
        return queued() is not None


def waits_on_a_gpu():
    """Read a queue whose stream is no longer the current one, and note what is waited for."""
    waits, stream = [], mock.Mock()
    stream.synchronize = lambda: waits.append("stream")
    backend = mock.Mock(current_stream=lambda _: stream, memory_allocated=lambda _: 0)
    backend.synchronize = lambda *_: waits.append("device")
    backend.stream = lambda chosen: waits.append(chosen is stream) or contextlib.nullcontext()
    device, numbers = torch.device("cuda", 1), {1: (7, 1, 1)}
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(torch, "cuda", backend))
        stack.enter_context(
            mock.patch.object(torch._C, "_cuda_getCurrentStream", numbers.get, create=True)
        )
        queue = call_queue.CallQueue(device)
        assert queue.is_current(device) and not queue.is_current(torch.device("cuda", 0))
        numbers[1] = (8, 1, 1)
        assert not queue.is_current(device)
        with queue.on_its_stream():
            queue.read()
        call_queue.wait_for(device)
    return waits


def saved_values(name, call):
    """Return the distinct numbers in the file of a wrong kernel, whose data set counts from 1."""
    data = torch.arange(1.0, 5001).repeat_interleave(4).view(5000, 4)
    with tempfile.TemporaryDirectory() as folder:
        with WrongKernel(name), audited(saved_calls=folder) as report:
            call(data)
        (finding,) = report["findings"]
        saved = torch.load(finding["saved_call"], weights_only=False)["args"][0]
    storage = torch.tensor([]).set_(saved["values"].untyped_storage())
    return sorted(set(storage.tolist()) - {0}), saved["stride"]


def repro_on_a_full_disk():
    with tempfile.TemporaryDirectory() as folder:
        values = torch.randn(1 << 16)
        Path(folder, f"{os.getpid()}-1.pt").symlink_to("/dev/full")
        with WrongKernel("tanh"), audited(saved_calls=folder) as report:
            values.tanh()
        return report["findings"], report["own_errors"], [*map(str, Path(folder).iterdir())]


def nan_from_before_a_block():
    values = torch.zeros(4) / 0
    with audited(from_start=False) as report:
        (values * 2).sum().item()
    return [each["cause"] for each in report["findings"]]


def judged_calls(pause):
    with audited() as report:
        for step in range(2000):
            torch.ones(1 << 16) * 2
            time.sleep(pause if step == 1000 else 0)
    return report["judged"]


def main():
    torch.set_num_threads(1)
    observed = {
        "memory": peak_memory_growth(),
        "custom calls": calls_of_a_custom_operation(),
        "outliving": tensors_that_outlive_their_use(),
        "exceptions": exceptions_that_arrive(),
        "own failure": own_failure(),
        "methods": methods_left_on_tensor(),
        "kept": [kept_on_a_gpu(compiled=False), kept_on_a_gpu(compiled=True)],
        "waits": waits_on_a_gpu(),
        "saved slice": saved_values("tanh", lambda data: data[10:13:2].tanh()),
        "saved index": saved_values("index", lambda data: data[torch.tensor([10, 12])]),
        "full disk": repro_on_a_full_disk(),
        "before": nan_from_before_a_block(),
        "judged": [judged_calls(0), judged_calls(0.5)],
    }
    print(json.dumps(observed))


if __name__ == "__main__":
    main()
