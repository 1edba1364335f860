"""What the compiler and the author of a kernel need to know about a kind of device."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from dtprobe.backends.ir import Builder, Value
from dtprobe.catalog.gpus import WORK_GROUP
from dtprobe.core.devices import Device, Support

if TYPE_CHECKING:
    from dtprobe.backends.arithmetic.instructions import MultiplyAddInstruction
    from dtprobe.backends.conversions.instructions import ConversionInstruction

# Emits code that gives the number of the SM or compute unit that the thread is on, as an i32.
UnitReader = Callable[[Builder], Value]


class Dialect(NamedTuple):
    """How a kernel is written in one GPU's LLVM IR."""

    convention: str
    # Emits code that gives the index of this thread in the whole launch, as an i32.
    thread_index: Callable[[Builder], Value]
    # LLVM's name for the synchronisation scope of all threads on the device.
    scope: str
    # Emits code that waits for the work-group's threads, and for their writes to shared memory.
    barrier: Callable[[Builder], None]
    module_flags: str = ""
    # Whether a launch gives the size of the shared memory. If not, the kernel's code does.
    sizes_shared_memory_at_launch: bool = False


@dataclass(frozen=True, kw_only=True)
class Target:
    """Each back end has a subclass. One that lists no instructions runs the portable routines."""

    # These four are spelled as LLVM spells them.
    triple: str
    processor: str = ""
    features: str = ""
    attributes: str = ""
    # A GPU's physical architecture, which decides what instructions it has.
    arch: str = ""
    # None on a CPU.
    gpu: Dialect | None = None

    # Whether the runtime loads assembly text, and not an object file.
    loads_assembly: ClassVar[bool] = False
    # Whether each module must be compiled in a new process. That process is a fork, so the
    # compiler must then be called from the main thread.
    compiles_in_fork: ClassVar[bool] = False

    def on_one_unit(self) -> Target:
        """Return a target whose work-groups each use one unit, and only its shared memory."""
        return self

    def conversions(self) -> Iterable[ConversionInstruction]:
        """List the conversion instructions. For each conversion, the one most used comes first."""
        return ()

    def multiply_adds(self, device: Device) -> Iterable[MultiplyAddInstruction]:
        """List the multiply-add instructions. For each format, the fastest comes first."""
        return ()

    def why_untested(self, support: Support) -> str:
        """Explain why `multiply_adds` has nothing for a format that the device supports."""
        return f"dtprobe has no kernel for {support.note}"

    @property
    def unit_reader(self) -> UnitReader | None:
        """None where a kernel cannot find out which unit it runs on."""
        return None

    @property
    def vector_bits(self) -> int:
        """The width of a CPU's integer vector registers."""
        return 128

    def new_in_llvm_22(self) -> str | None:
        """Return the processor or feature of this target that an older LLVM lacks, if any."""
        return None

    def why_unloadable(self, code: bytes, runtime_version: str | None) -> str | None:
        """Explain why a runtime of this version is too old for the code. None if it is not."""
        return None

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def unoptimised(self) -> Target:
        """Return this target for kernels that LLVM should compile quickly, and not well."""
        return replace(self, attributes=f"{self.attributes} noinline optnone")

    def needing(self, features: str, processor: str | None) -> Target:
        """Return this target with the extra features or the processor that an instruction needs."""
        joined = ",".join(filter(None, [self.features, features]))
        return replace(self, features=joined, processor=processor or self.processor)


def thread_index(b: Builder, *, group_id: str, thread_id: str) -> Value:
    """Emit a thread's index in the launch, from its work-group's index and its own in that."""
    group, thread = (b.call(intrinsic, "i32", 1) for intrinsic in (group_id, thread_id))
    return b.op("add", b.op("mul", group, WORK_GROUP), thread)
