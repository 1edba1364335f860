"""What a probe finds: raw facts about devices. The catalog turns them into levels."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, TypedDict

from dtprobe.core import bounds
from dtprobe.core.problems import Problem, RunError

# A GPU whose index is not known, or that is hidden, is named after its vendor.
_DRIVER_OF = {"nvidia": "cuda", "amd": "hip"}


class Level(str, Enum):
    """The best thing that hardware does with a format, best first."""

    MATRIX = "matrix"
    DOT = "dot"
    VECTOR = "vector"
    CONVERT = "convert"
    NONE = "none"
    UNKNOWN = "unknown"

    @property
    def native(self) -> bool:
        return self in (Level.MATRIX, Level.DOT, Level.VECTOR)

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Support:
    """What a device does with one format, and the evidence."""

    level: Level
    note: str | None = None


class Details(TypedDict, total=False):
    """Facts about a device that no level depends on. A key that does not apply is absent."""

    backend: str | None
    platform: str | None
    driver_version: str | None
    cuda_version: str | None
    hip_version: str | None
    sockets: bounds.Count | None
    cores: bounds.Count | None
    threads: bounds.Count | None
    compute_units: bounds.Count | None
    clock_mhz: bounds.Count | None
    local_memory_bytes: bounds.Count | None
    cache_bytes: bounds.Count | None
    cache_line_bytes: bounds.Count | None
    max_allocation_bytes: bounds.Count | None
    max_host_allocation_bytes: bounds.Count | None
    base_alignment_bytes: bounds.Count | None
    max_work_group_size: bounds.Count | None
    default_work_group_size: bounds.Count | None
    sub_group_sizes: list[bounds.Count] | None
    ecc: bool | None
    # Memory errors that ECC could not correct, since the driver was loaded.
    uncorrected_ecc_errors: bounds.Count | None
    # The same over an NVIDIA GPU's whole life, and those for which an AMD GPU poisoned the data.
    lifetime_ecc_errors: bounds.Count | None
    deferred_ecc_errors: bounds.Count | None
    # Faulty pages that are no longer used, AMD's limit for them, and whether one is still in use.
    retired_pages: bounds.Count | None
    most_retired_pages: bounds.Count | None
    page_retirement_pending: bool | None
    # The rows of memory that were remapped after errors that ECC could not correct.
    uncorrectable_rows: bounds.Count | None
    # Whether a faulty row of memory waits for a reset to be remapped, or could not be remapped.
    row_remap_pending: bool | None
    row_remap_failed: bool | None
    unrepairable_memory: bool | None
    # What NVIDIA's driver asks for after a fault, such as "reset the GPU". None if nothing.
    recovery_action: str | None
    inforom_corrupt: bool | None
    sram_threshold_exceeded: bool | None
    # Which processes may use an NVIDIA GPU: default, exclusive-process or prohibited.
    compute_mode: str | None
    # Whether MPI can use the device's memory directly, and how that is known.
    mpi_direct: bool | None
    mpi_evidence: str | None
    # A MIG slice's card, and its place on it.
    parent_uuid: str | None
    gpu_instance: bounds.Count | None
    compute_instance: bounds.Count | None
    # An AMD GPU's node, as the kernel and as ROCm count them.
    kfd_node: bounds.Count | None
    runtime_node: bounds.Count | None
    # What HSA_OVERRIDE_GFX_VERSION makes ROCm take the GPU for.
    overridden_arch: str | None
    # The HIP library that runs work on it.
    runtime_library: str | None
    # An OpenCL device's index among those of its vendor, and its floating-point capabilities.
    vendor_index: bounds.Count | None
    half_config: list[str] | None
    single_config: list[str] | None
    double_config: list[str] | None


class WrongDeviceError(RunError):
    def __init__(self, name: str, expected: str | None, opened: str | None) -> None:
        super().__init__(f"{name} should be {expected}, but the device opened is {opened}")


@dataclass(frozen=True)
class Device:
    """A CPU or a GPU, as raw facts."""

    id: str
    kind: Literal["cpu", "gpu"]
    vendor: str | None = None
    name: str | None = None
    # sm_90, gfx942, x86_64, aarch64: always the physical chip's.
    arch: str | None = None
    uuid: str | None = None
    pci_address: str | None = None
    memory_bytes: bounds.Count | None = None
    # None when it cannot be told whether a mask hides the device.
    visible: bool | None = True
    hidden_by: str | None = None
    # Whether it is a GPU inside a processor, with the host's memory. None when nothing says.
    integrated: bool | None = None
    # Sorted.
    features: tuple[str, ...] = ()
    details: Details = field(default_factory=Details)

    @property
    def runtime(self) -> str:
        """The first part of the id, such as `cuda` for cuda:0."""
        return self.id.partition(":")[0]

    @property
    def driver(self) -> str:
        """The driver that runs work on it: `cuda` for both cuda:0 and the hidden nvidia:0."""
        return _DRIVER_OF.get(self.runtime, self.runtime)

    @property
    def index(self) -> int:
        """The number by which its driver opens a visible device."""
        return int(self.id.partition(":")[2].partition(".")[0] or 0)

    @property
    def model(self) -> tuple[str, str | None, str | None, tuple[str, ...]]:
        """The facts that the levels depend on. Devices with equal facts count as alike."""
        return self.kind, self.arch, self.name, self.features

    @property
    def uses_host_memory(self) -> bool:
        return self.kind == "cpu" or bool(self.integrated)

    @property
    def is_minor_gpu(self) -> bool:
        """Whether it is integrated, and so may go unused. A machine is bought for its MI300As."""
        return bool(self.integrated) and self.arch != "gfx942"

    @property
    def is_masked(self) -> bool:
        """Whether a variable such as CUDA_VISIBLE_DEVICES hides it."""
        return (self.hidden_by or "").endswith("_DEVICES")

    def completed_by(self, other: Device) -> Device:
        """Return this device, with its unknown facts filled in from another source."""
        facts = {k: getattr(other, k) if v is None else v for k, v in vars(self).items()}
        known = {key: value for key, value in self.details.items() if value is not None}
        return Device(**{**facts, "details": {**self.details, **other.details, **known}})

    def why_unusable(self) -> str:
        if self.hidden_by:
            return f"{self.id} is hidden by {self.hidden_by}"
        return f"the index of {self.id} is unknown, as its driver could not be asked"

    def confirm(self, *, uuid: str | None = None, pci_address: str | None = None) -> None:
        """Raise an error if the device that a library has opened is not this one."""
        ours, theirs = bare_uuid(self.uuid), bare_uuid(uuid)
        # Some drivers name a MIG slice by its parent.
        if ours and theirs and theirs not in (ours, bare_uuid(self.details.get("parent_uuid"))):
            raise WrongDeviceError(self.id, self.uuid, uuid)
        # A card's partitions differ in the address's last digit, which runtimes leave out.
        here, there = normal_pci(self.pci_address), normal_pci(pci_address)
        if here and there and here[:-1] != there[:-1]:
            raise WrongDeviceError(self.id, f"at {here}", f"at {there}")


@dataclass(frozen=True)
class Machine:
    """One host's devices, as they were probed or saved."""

    host: str | None
    devices: tuple[Device, ...]
    problems: tuple[Problem, ...] = ()
    # The variables set on that host that change precision or visibility.
    environment: Mapping[str, str] = field(default_factory=dict)
    # When it was probed, in RFC 3339.
    created: str | None = None

    @property
    def label(self) -> str:
        return self.host or "unnamed host"


def hip_variable(environment: Mapping[str, str]) -> str:
    """Return the name of the mask that HIP obeys. It reads only one of the two."""
    return "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environment else "CUDA_VISIBLE_DEVICES"


def pci_address(domain: int, bus: int, device: int, function: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function}"


def normal_pci(address: str | None) -> str | None:
    """Return an address as sysfs writes it. NVML gives the domain 8 digits, and lspci none."""
    pattern = r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])"
    match = re.fullmatch(pattern, address.lower()) if address else None
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else None


def bare_uuid(uuid: str | None) -> str | None:
    return uuid and uuid.lower().removeprefix("gpu-").removeprefix("mig-")
