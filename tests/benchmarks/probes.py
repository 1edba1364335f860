"""Finding GPUs through stub drivers, which compares the tools' own time and not a driver's."""

import os

from tests.benchmarks.timing import BIN, dtprobe, in_turn, installed, row
from tests.stubs import H100, MI210, Stubs


def run(folder):
    stubs = Stubs(folder, folder / "built").nvml(*(H100.at(bus) for bus in range(8)))
    env = {**stubs.env, "STUB_log": os.devnull}
    if installed("gpustat"):
        ours, theirs = in_turn(20, dtprobe("list --json"), [BIN / "gpustat", "--json"], env=env)
        row("`list --json`, 8 stub GPUs", ours, "`gpustat --json`", theirs)
    for count in (64, 640):
        root = Stubs(folder / str(count), None).kfd(*(MI210.at(n) for n in range(count))).root
        for words in ("list --json", "list", "policy --json"):
            timings = in_turn(5, dtprobe(words), env={"DTPROBE_SYSROOT": root})
            row(f"`{words}`, {count} KFD nodes", *timings)
