"""List the logical CPUs that this process may use, and keep a thread on one of them."""

import os
import sys

# Whether this system can keep a thread on one CPU. macOS cannot.
CAN_PIN = sys.platform == "win32" or hasattr(os, "sched_setaffinity")

if sys.platform == "win32":
    from ctypes import c_size_t

    from dtprobe.system.windows import GroupAffinity, kernel32

    def usable_cpus() -> list[int]:
        process, system, thread = c_size_t(), c_size_t(), GroupAffinity()
        kernel32.GetProcessAffinityMask(kernel32.GetCurrentProcess(), process, system)
        # A process whose threads are already in several groups gets zero for both masks.
        if process.value == system.value:
            return list(range(len(_places())))
        # The process was given an affinity, as by `start /affinity`, which is within one group.
        kernel32.GetThreadGroupAffinity(kernel32.GetCurrentThread(), thread)
        return [
            cpu
            for cpu, (group, bit) in enumerate(_places())
            if group == thread.group and process.value >> bit & 1
        ]

    def pin_this_thread(cpu: int) -> None:
        group, bit = _places()[cpu]
        only_this_cpu = GroupAffinity(mask=1 << bit, group=group)
        kernel32.SetThreadGroupAffinity(kernel32.GetCurrentThread(), only_this_cpu, None)

    def _places() -> list[tuple[int, int]]:
        """Return each CPU's processor group, and its bit in that group's mask of at most 64.

        psutil cannot serve here, as it knows only whole processes and one group.
        """
        groups = range(kernel32.GetActiveProcessorGroupCount())
        return [(g, bit) for g in groups for bit in range(kernel32.GetActiveProcessorCount(g))]

else:

    def usable_cpus() -> list[int]:
        return sorted(os.sched_getaffinity(0) if CAN_PIN else range(os.cpu_count() or 1))

    def pin_this_thread(cpu: int) -> None:
        if CAN_PIN:
            os.sched_setaffinity(0, [cpu])  # 0 means the calling thread
