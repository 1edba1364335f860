"""Check one format through a library's matmul, which runs in the worker."""

from __future__ import annotations

import os
from typing import Any

from dtprobe.checks.matmul import measure, shapes
from dtprobe.checks.matmul.bounds import PrecisionSpec
from dtprobe.checks.matmul.checked import CheckedMatmul
from dtprobe.core.devices import Device
from dtprobe.core.formats import Format
from dtprobe.documents.matmul import MatmulResult
from dtprobe.runner import NotApplicableError
from dtprobe.runner.session import Session, let_idle_threads_sleep, skip_or_error

# For each new shape, XLA compiles and times dozens of Triton kernels, which took up to 13 s for
# one fp8 matmul on an H100. With these flags it calls the vendor's BLAS at once.
_UNTUNED = "--xla_gpu_enable_triton_gemm=false --xla_gpu_autotune_level=0"


def start(via: str, python: str | None, device: Device) -> Session:
    # The user's own flags come last, so they win. A variable that names a file is left alone.
    users_flags = os.environ.get("XLA_FLAGS", "").strip()
    if via == "jax" and device.kind == "gpu" and users_flags[:1] in ("", "-"):
        os.environ["XLA_FLAGS"] = f"{_UNTUNED} {users_flags}".strip()
    if device.kind == "cpu":
        let_idle_threads_sleep()
    return Session(via, python, device)


def check(
    session: Session, device: Device, of: Format, blank: MatmulResult, *, in_full: bool
) -> MatmulResult:
    def call_runner(method: str, *arrays: Any, **arguments: Any) -> Any:
        return session.call("matmul.call_runner", *arrays, name=of.name, method=method, **arguments)

    if reason := session.call("matmul.why_unsupported", name=of.name):
        raise NotApplicableError(f"{session.title}: {reason}")
    matmul = CheckedMatmul(call_runner, PrecisionSpec.of_library(of, device.arch))
    plans = shapes.for_library(device, of, in_full=in_full)
    try:
        return measure.measure(matmul, plans, blank)
    except NotApplicableError as refusal:
        raise skip_or_error(refusal, device, [of.name], has_worked=matmul.matmuls > 0) from None
