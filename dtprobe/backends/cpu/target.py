"""CPUs as targets of the compiler: x86-64, AArch64, and any other that LLVM knows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import llvmlite.binding as llvm

from dtprobe.backends.arithmetic.instructions import MultiplyAddInstruction
from dtprobe.backends.compiler import HOST_TRIPLE
from dtprobe.backends.conversions.instructions import ConversionInstruction
from dtprobe.backends.cpu import arithmetic_arm, arithmetic_x86, conversions
from dtprobe.backends.target import Target
from dtprobe.core.devices import Device

# Without these attributes, LLVM uses only 256 bits of the registers of Intel's AVX-512 CPUs.
_WIDE_VECTORS = '"prefer-vector-width"="512" "min-legal-vector-width"="512"'


class CpuTarget(Target):
    @property
    def vector_bits(self) -> int:
        return 512 if self.has("avx512bw") else 256 if self.has("avx2") else 128


class X86Target(CpuTarget):
    def conversions(self) -> Iterable[ConversionInstruction]:
        return conversions.x86(self)

    def multiply_adds(self, device: Device) -> Iterable[MultiplyAddInstruction]:
        return arithmetic_x86.table(self, device.features)


class ArmTarget(CpuTarget):
    def conversions(self) -> Iterable[ConversionInstruction]:
        return conversions.aarch64(self)

    def multiply_adds(self, device: Device) -> Iterable[MultiplyAddInstruction]:
        return arithmetic_arm.table(self, device.features)


def cpu_target(triple: str, processor: str, features: Mapping[str, bool]) -> Target:
    """`features` has LLVM's names. An intrinsic that the CPU lacks would abort the process."""
    flags = ",".join(("+" if on else "-") + name for name, on in sorted(features.items()))
    if triple.startswith("x86_64"):
        return X86Target(
            triple=triple, processor=processor, features=flags, attributes=_WIDE_VECTORS
        )
    kind = ArmTarget if triple.startswith(("aarch64", "arm64")) else CpuTarget
    return kind(triple=triple, processor=processor, features=flags)


def host_target(probed_features: Collection[str] = ()) -> Target:
    """The CPU that this process runs on."""
    # On x86, LLVM reads CPUID, which is right under an emulator too.
    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot read the features on some systems.
        features = {}
    # On Arm, LLVM never reports bf16 (TargetParser/Host.cpp), so it is taken from the probe.
    if "bf16" in probed_features:
        features["bf16"] = True
    return cpu_target(HOST_TRIPLE, llvm.get_host_cpu_name(), features)
