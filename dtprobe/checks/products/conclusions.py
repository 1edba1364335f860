"""Whether the measurements bear out the policy."""

from __future__ import annotations

from dtprobe.core.devices import Device
from dtprobe.core.verdicts import Status
from dtprobe.documents.matmul import Conclusion, ProductResult
from dtprobe.policy.rules import Request, choose

# Timings this close are a draw.
_SLOWER = 0.8


def conclude(device: Device, results: list[ProductResult]) -> Conclusion:
    dtype = choose(device, Request()).activations
    own = next((r for r in results if r.format == dtype and r.gflops), None)
    speeds = [
        f"{r.format} is {ratio(r.speedup_over_f32)} f32 here"
        for r in results
        if r.speedup_over_f32 and r.format in ("f16", "bf16")
    ]
    if own is None:
        return Conclusion(device.id, dtype, None, f"{dtype} could not be measured")
    if own.status is Status.FAIL:
        return Conclusion(device.id, dtype, False, f"{dtype} products are wrong here")
    if own.status is Status.DEVIATES:
        reason = f"{dtype} products keep only {own.input_bits} bits here"
        return Conclusion(device.id, dtype, False, "; ".join([reason, *speeds]))
    if own.speedup_over_f32 is None:
        return Conclusion(device.id, dtype, None, "f32 could not be measured to compare with")
    fast_enough = own.speedup_over_f32 >= _SLOWER
    reason = "; ".join(speeds) or "f32 is right, and nothing else was measured"
    return Conclusion(device.id, dtype, fast_enough, reason)


def ratio(speedup: float) -> str:
    return f"{speedup:.0f}x" if speedup >= 10 else f"{speedup:.2g}x"
