"""Read a CPU out of the text of Linux's /proc/cpuinfo or of macOS's `sysctl`."""

import re
from typing import NamedTuple

from dtprobe.catalog.cpus import NE_CONVERT_MODELS
from dtprobe.probe.system import number

Fields = dict[str, list[str]]


class Cpu(NamedTuple):
    arch: str | None
    vendor: str | None
    name: str | None
    flags: set[str]
    sockets: int | None = None
    cores: int | None = None
    threads: int | None = None
    memory_bytes: int | None = None
    clock_mhz: int | None = None
    cache_bytes: int | None = None
    cache_line_bytes: int | None = None
    macos: bool = False


X86_VENDORS = {"GenuineIntel": "Intel", "AuthenticAMD": "AMD", "HygonGenuine": "Hygon"}

# Linux's arch/arm64/include/asm/cputype.h.
_ARM_VENDORS = {
    "0x41": "Arm",
    "0x43": "Cavium",
    "0x46": "Fujitsu",
    "0x48": "HiSilicon",
    "0x4e": "NVIDIA",
    "0x51": "Qualcomm",
    "0x61": "Apple",
    "0x6d": "Microsoft",
    "0xc0": "Ampere",
}
_ARM_PARTS = {
    "0x41 0xd03": "Cortex-A53",
    "0x41 0xd05": "Cortex-A55",
    "0x41 0xd07": "Cortex-A57",
    "0x41 0xd08": "Cortex-A72",
    "0x41 0xd0b": "Cortex-A76",
    "0x41 0xd0c": "Neoverse N1",
    "0x41 0xd40": "Neoverse V1",
    "0x41 0xd42": "Cortex-A78AE",
    "0x41 0xd49": "Neoverse N2",
    "0x41 0xd4f": "Neoverse V2",
    "0x41 0xd84": "Neoverse V3",
    "0x41 0xd85": "Cortex-X925",
    "0x41 0xd87": "Cortex-A725",
    "0x41 0xd8e": "Neoverse N3",
    "0x46 0x001": "A64FX",
    "0x48 0xd01": "TSV110",
    "0x61 0x022": "M1 Icestorm",
    "0x61 0x023": "M1 Firestorm",
    "0x61 0x032": "M2 Blizzard",
    "0x61 0x033": "M2 Avalanche",
    "0x6d 0xd49": "Azure Cobalt 100",
    "0xc0 0xac3": "AmpereOne",
}

# Linux's flag for each key under hw.optional. macOS 11 has only the older keys.
_MACOS_FLAGS = {
    "neon_fp16": "asimdhp",
    "arm.FEAT_FP16": "asimdhp",
    "arm.FEAT_BF16": "bf16",
    "arm.FEAT_I8MM": "i8mm",
    "arm.FEAT_SME": "sme",
    "arm.FEAT_SME_F64F64": "smef64f64",
}


def parse(text: str) -> Cpu:
    fields: Fields = {}
    for line in text.splitlines():
        key, colon, value = line.partition(":")
        if colon:
            fields.setdefault(key.strip(), []).append(value.strip())
    if "machdep.cpu.brand_string" in fields:
        return _macos(fields)
    if "flags" in fields:
        cpu = _x86(fields)
    elif "CPU implementer" in fields:
        cpu = _arm(fields)
    else:
        cpu = _other(fields)
    return cpu._replace(threads=cpu.threads or len(fields.get("processor", ())) or None)


def _first(fields: Fields, *keys: str) -> str | None:
    return next((fields[key][0] for key in keys if key in fields and fields[key][0]), None)


def _common(flag_sets: list[set[str]]) -> set[str]:
    return set.intersection(*flag_sets) if flag_sets else set()


def _flags(fields: Fields, key: str) -> set[str]:
    return _common([set(line.split()) for line in set(fields.get(key, ()))])


def _leading_number(text: str | None) -> int | None:
    """Return 2400 for '2400.000', and 512 for '512 KB'."""
    return number((text or "").partition(".")[0].partition(" ")[0])


def _x86(fields: Fields) -> Cpu:
    flags = _flags(fields, "flags")
    vendor = _first(fields, "vendor_id")
    family, model = number(_first(fields, "cpu family")), number(_first(fields, "model"))
    # Linux does not list AVX-NE-CONVERT. The model shows it, unless a hypervisor may hide it.
    bare_intel = vendor == "GenuineIntel" and family == 6 and "hypervisor" not in flags
    if bare_intel and model in NE_CONVERT_MODELS and "avx2" in flags:
        flags.add("avx_ne_convert")

    def sum_over_sockets(key: str) -> int | None:
        per_socket = dict(zip(fields.get("physical id", ()), fields.get(key, ()), strict=False))
        return sum(number(count) or 0 for count in per_socket.values()) or None

    cache_kib = _leading_number(_first(fields, "cache size"))
    return Cpu(
        "x86_64" if "lm" in flags else "i686",
        X86_VENDORS.get(vendor or "", vendor),
        " ".join((_first(fields, "model name") or "").split()) or None,
        flags,
        sockets=len(set(fields.get("physical id", ()))) or None,
        cores=sum_over_sockets("cpu cores"),
        threads=sum_over_sockets("siblings"),
        clock_mhz=_leading_number(_first(fields, "cpu MHz")),
        cache_bytes=cache_kib and cache_kib << 10,
        cache_line_bytes=number(_first(fields, "clflush size")),
    )


def _arm(fields: Fields) -> Cpu:
    flags = _flags(fields, "Features")
    pairs = dict.fromkeys(zip(fields["CPU implementer"], fields.get("CPU part", ()), strict=False))
    vendor = _ARM_VENDORS.get(fields["CPU implementer"][0])
    parts = [_ARM_PARTS.get(f"{maker} {part}", f"part {part}") for maker, part in pairs]
    name = " ".join(filter(None, [vendor, " + ".join(parts)])) or None
    return Cpu("aarch64" if "fp" in flags else "arm", vendor, name, flags)


def _other(fields: Fields) -> Cpu:
    name = _first(fields, "model name", "Model Name", "uarch", "cpu", "cpu model")
    isa = _first(fields, "isa") or ""
    if isa.startswith(("rv32", "rv64")):
        extensions = [line[4:].split("_") for line in set(fields["isa"])]
        flags = _common([{*letters.replace("g", "fd"), *named} for letters, *named in extensions])
        return Cpu(f"riscv{isa[2:4]}", None, name, flags)
    if name and name.startswith("POWER"):
        flags = set(re.findall("altivec", name))
        clock = _leading_number(_first(fields, "clock"))
        return Cpu("ppc64", "IBM", name.partition(",")[0], flags, clock_mhz=clock)
    return Cpu(None, _first(fields, "vendor_id"), name, set())


def _macos(fields: Fields) -> Cpu:
    def count(*keys: str) -> int | None:
        return number(_first(fields, *keys))

    if count("hw.optional.arm64"):
        arch, vendor = "aarch64", "Apple"
        # Every Apple silicon Mac has DotProd (LLVM's apple-m1); macOS 11 has no key for it.
        flags = {"fp", "asimd", "asimddp"}
        flags |= {flag for key, flag in _MACOS_FLAGS.items() if count(f"hw.optional.{key}")}
    else:
        arch, vendor = "x86_64", X86_VENDORS.get(_first(fields, "machdep.cpu.vendor") or "", "")
        lists = (_first(fields, f"machdep.cpu.{key}") for key in ("features", "leaf7_features"))
        words = " ".join(filter(None, lists)).lower()
        flags = set(words.replace("avx1.0", "avx").replace("avx512vnni", "avx512_vnni").split())
    hertz = count("hw.cpufrequency_max")
    return Cpu(
        arch,
        vendor or None,
        _first(fields, "machdep.cpu.brand_string"),
        flags,
        sockets=count("hw.packages"),
        cores=count("hw.physicalcpu", "machdep.cpu.core_count"),
        threads=count("hw.logicalcpu", "machdep.cpu.thread_count"),
        memory_bytes=count("hw.memsize"),
        clock_mhz=hertz and hertz // 1_000_000,
        cache_bytes=count("hw.l3cachesize", "hw.perflevel0.l2cachesize", "hw.l2cachesize"),
        cache_line_bytes=count("hw.cachelinesize"),
        macos=True,
    )
