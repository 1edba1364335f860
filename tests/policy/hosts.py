"""Snapshots of made-up hosts, as `dtprobe list --json` would save them."""

from dtprobe.catalog import completed
from dtprobe.core.devices import Device, Machine
from dtprobe.documents.snapshot import Snapshot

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
