"""Snapshots and reports of made-up hosts, as `--json` would save them."""

import json
from pathlib import Path

from dtprobe.catalog import completed
from dtprobe.core.devices import Device, Machine
from dtprobe.documents.base import now
from dtprobe.documents.snapshot import Snapshot

_CAPTURED = Path(__file__).parent.parent / "saved/captured-h100-report-0.1.0.json"
NAMES = {"sm_90": "NVIDIA H100 80GB HBM3", "sm_75": "Tesla T4"}
CPU_DETAILS = {"backend": "host", "platform": "Linux", "sockets": 2, "cores": 96, "threads": 192}
GPU_DETAILS = {
    "backend": "nvml",
    "driver_version": "570.86.10",
    "cuda_version": "12.8",
    "ecc": True,
}


def host(name, *archs, problems=(), serial=0):
    memory = (1 << 40) - 4096 * (serial % 97)
    features = ("avx", "avx2", "sse2")
    devices = [Device("cpu", "cpu", "AMD", "AMD EPYC 7643", "x86_64", memory_bytes=memory,
                      features=features, details=CPU_DETAILS)]  # fmt: skip
    for at, arch in enumerate(archs):
        uuid, address = f"GPU-{serial:08x}-0000-0000-0000-{at:012x}", f"0000:{at + 16:02x}:00.0"
        facts = ("NVIDIA", NAMES.get(arch), arch, uuid, address, 80 << 30)
        devices.append(Device(f"cuda:{at}", "gpu", *facts, details=GPU_DETAILS))
    return Snapshot.of(Machine(name, tuple(map(completed, devices)), tuple(problems))).to_dict()


def report(name, gpus=1, *, serial=0, created=None):
    """What 0.1.0's `verify` saved on an H100, as if from a host with this name and more GPUs."""
    saved = json.loads(_CAPTURED.read_text())
    snapshot = saved["snapshot"]
    cpu, gpu = snapshot["devices"]
    ids = [f"cuda:{at}" for at in range(gpus)]
    own = (gpu | {"id": each, "uuid": f"GPU-{serial:08x}-{each[5:]}"} for each in ids)
    snapshot |= {"host": name, "devices": [cpu, *own]}
    saved["versions"] |= dict.fromkeys(ids, saved["versions"].pop("cuda:0"))
    saved["results"] = [
        result | {"device": each, "seconds": result["seconds"] + serial / 1e6}
        for each in ("cpu", *ids)
        for result in saved["results"]
        if (result["device"] == "cpu") == (each == "cpu")
    ]
    return json.loads(json.dumps(saved | {"created": created or now()}))
