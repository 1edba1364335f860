"""Child processes on Windows: a crash is named, and nothing outlives its parent."""

from tests.support import write

JOBS = """
import ctypes, os, subprocess, sys, time

def crash():
    ctypes.windll.kernel32.ExitProcess(0xC0000005 - 2**32)

def start_a_program_and_hang():
    yield os.getpid(), subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"]).pid
    time.sleep(99)
"""
PARENT = """
import os, jobs
from dtprobe.system import isolation
results = isolation.run({0: jobs.start_a_program_and_hang}, 60)
print(*next(results)[1], flush=True)
"""
SURVIVORS = """
import psutil, subprocess, sys, time
pids = subprocess.check_output([sys.executable, "-c", sys.argv[1]]).split()
deadline = time.monotonic() + 60
while (alive := set(map(int, pids)) & set(psutil.pids())) and time.monotonic() < deadline:
    time.sleep(0.1)
print(len(pids), "started,", len(alive), "alive")
"""


def test_a_crash_is_named(windows):
    write(windows.folder, {"jobs.py": JOBS})
    script = "import jobs; from dtprobe.system import isolation\n"
    script += "print(next(isolation.run({0: jobs.crash}, 60))[1].message)"
    assert windows.python("-c", script).out == "crashed with an access violation (0xC0000005)\n"


def test_a_child_and_its_program_end_when_the_parent_stops_them_or_dies(windows):
    write(windows.folder, {"jobs.py": JOBS})
    for ending in ("results.close()", "os._exit(0)"):
        assert windows.python("-c", SURVIVORS, PARENT + ending).out == "2 started, 0 alive\n"
