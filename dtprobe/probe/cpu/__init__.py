"""Describe the CPU as one device for all sockets, with the features that every core has."""

import os
import re
import sys

from dtprobe.catalog import cpus
from dtprobe.core.devices import Details, Device
from dtprobe.core.problems import Problem, RunError, warning
from dtprobe.probe.cpu import cpuinfo
from dtprobe.probe.cpu.cpuinfo import Cpu
from dtprobe.probe.system import System, number
from dtprobe.system import debug

_PLATFORMS = {"linux": "Linux", "win32": "Windows"}
# The bytes in each feature's vectors, widest first. Aligned loads need this alignment.
_VECTOR_BYTES = (("avx512f", 64), ("avx", 32), ("sse2", 16), ("asimd", 16), ("altivec", 16))
_SYSFS = "sys/devices/system/cpu"
_ENABLE_AMX = "AMX needs Linux 5.16 or Windows 11, and a hypervisor that passes it through."


def probe(system: System) -> tuple[Device, list[Problem]]:
    cpu = _read(system)
    features = cpus.relevant_features(cpu.arch, tuple(cpu.flags))
    problems = []
    if cpus.AMX_DISABLED in features:
        message = "the CPU has AMX, but the operating system has not enabled it"
        problems.append(warning("amx-disabled", message, _ENABLE_AMX, "cpu"))
    if cpu.arch is None:
        source = "" if system.live else f" from {system.path('proc/cpuinfo')}"
        message = f"the CPU could not be identified{source}"
        problems.append(warning("cpu-unknown", message, None, "cpu"))
    if cpu.cores is None:
        cpu = _with_topology(cpu, system)
    live_platform = _PLATFORMS.get(sys.platform) if system.live else None
    details: Details = {
        "backend": "host",
        "platform": "macOS" if cpu.macos else live_platform,
        "sockets": cpu.sockets,
        "cores": cpu.cores,
        "threads": cpu.threads,
        "clock_mhz": cpu.clock_mhz,
        "cache_bytes": cpu.cache_bytes,
        "cache_line_bytes": cpu.cache_line_bytes,
        "compute_units": cpu.threads,
        "base_alignment_bytes": next((n for name, n in _VECTOR_BYTES if name in features), None),
    }
    device = Device(
        "cpu",
        "cpu",
        vendor=cpu.vendor,
        name=cpu.name,
        arch=cpu.arch,
        memory_bytes=cpu.memory_bytes or _linux_memory(system),
        features=features,
        details=details,
    )
    return device, problems


def apple_gpu(cpu: Device) -> list[Device]:
    """Describe Apple silicon's GPU. It shares the CPU's memory, but has its own formats."""
    if cpu.vendor != "Apple" or cpu.details["platform"] != "macOS":
        return []
    chip = re.search(r"\bM[0-9]+\b", cpu.name or "")
    gpu = Device(
        "metal:0",
        "gpu",
        vendor="Apple",
        name=f"{cpu.name} GPU" if chip else "Apple GPU",
        arch=f"apple-{chip[0].lower()}" if chip else "apple",
        memory_bytes=cpu.memory_bytes,
        details={"backend": "metal", "platform": "Metal"},
    )
    return [gpu]


def _read(system: System) -> Cpu:
    if not system.live:
        return cpuinfo.parse(system.read("proc/cpuinfo") or "")
    if sys.platform == "win32":
        from dtprobe.probe.cpu import windows

        return windows.read()
    if sys.platform == "darwin":
        return cpuinfo.parse(_sysctl())
    text = system.read("proc/cpuinfo")
    if not text or sys.platform != "linux":
        return _from_py_cpuinfo()
    debug.trace("cpu: read /proc/cpuinfo")
    cpu, machine = cpuinfo.parse(text), os.uname().machine
    if cpus.rules(cpu.arch) is not cpus.rules(machine):
        # Under a user-mode emulator, the file describes the host and not the emulated CPU.
        return Cpu(machine, None, None, set(), threads=cpu.threads)
    if machine == "x86_64" and sys.maxsize > 2**32:
        from dtprobe.probe.cpu import x86

        cpu = cpu._replace(flags=x86.live_features(cpu.flags) or cpu.flags)
    return cpu._replace(arch=machine)


def _sysctl() -> str:
    from dtprobe.system.programs import output

    try:
        return output("/usr/sbin/sysctl", "hw", "machdep.cpu", timeout=10, check=False)
    except RunError:
        return ""


def _from_py_cpuinfo() -> Cpu:
    debug.trace("cpu: asking py-cpuinfo")
    try:
        from cpuinfo import get_cpu_info

        info = get_cpu_info()
    except Exception as cause:  # it raises a bare Exception on architectures it does not know
        debug.trace(f"cpu: {cause}")
        info = {}
    arch = {"X86_64": "x86_64", "X86_32": "i686", "ARM_8": "aarch64"}.get(info.get("arch"))
    flags = {flag.replace("avx512vnni", "avx512_vnni") for flag in info.get("flags", ())}
    vendor = info.get("vendor_id_raw")
    return Cpu(
        arch or info.get("arch_string_raw"),
        cpuinfo.X86_VENDORS.get(vendor, vendor),
        info.get("brand_raw"),
        # py-cpuinfo does not look for the bf16, FP16 and AMX extensions.
        flags | {cpus.PARTIAL},
        threads=info.get("count"),
    )


def _with_topology(cpu: Cpu, system: System) -> Cpu:
    """Count sockets and cores in sysfs, since /proc/cpuinfo has them only on x86."""
    names = [name for name in system.entries(_SYSFS) if number(name[3:]) is not None]

    def distinct(file: str) -> int | None:
        return len({system.read(f"{_SYSFS}/{n}/topology/{file}") for n in names} - {None}) or None

    sockets = cpu.sockets or distinct("physical_package_id")
    return cpu._replace(sockets=sockets, cores=distinct("thread_siblings_list"))


def _linux_memory(system: System) -> int | None:
    for line in (system.read("proc/meminfo") or "").splitlines():
        if line.startswith("MemTotal:"):
            kib = number(line.removeprefix("MemTotal:").strip().removesuffix("kB"))
            return kib and kib << 10
    return None
