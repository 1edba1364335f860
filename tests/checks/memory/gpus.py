"""Hosts with several stub GPUs."""

from tests.stubs import H100, MI210
from tests.support import tool


def nvidia(stubs, count=1):
    gpus = [H100.at(bus) for bus in range(1, count + 1)]
    return stubs.nvml(*gpus).cuda(*gpus)


def amd(stubs, count=1):
    gpus = [MI210.at(bus) for bus in range(1, count + 1)]
    stubs.env["ROCM_PATH"] = tool("conda/lib/libamd_comgr.so").parent.parent
    return stubs.kfd(*gpus).hip(*gpus)


def statuses(run):
    return {result["device"]: result["status"] for result in run.json["results"]}


def text(run):
    """The output, with its wrapped lines joined."""
    return " ".join(run.out.split())


def running_at(speeds):
    """A prelude that times each stub GPU's arithmetic by its work, whatever the host's load."""
    return f"""
from dtprobe.checks.arithmetic.kernels import LoadedInstruction
start, launch = LoadedInstruction.__init__, LoadedInstruction._run_items
def __init__(self, opened, instruction):
    self.rate = 1e6 * {speeds}[opened.runtime._index]
    start(self, opened, instruction)
def _run_items(self, *given, **named):
    results = launch(self, *given, **named)
    return results._replace(seconds=results.operations / self.rate)
LoadedInstruction.__init__, LoadedInstruction._run_items = __init__, _run_items
"""
