"""`audit` starts, watches and ends a program's children on Windows."""

from tests.support import time_limits, write

PROGRAM = """
import os, subprocess, sys, time
child = "import os, sys, time; print('dtprobe_worker' in sys.modules, os.getpid()); time.sleep(600)"
subprocess.Popen([sys.executable, "-uc", child], env=dict(os.environ))
time.sleep(600)
"""
CALLER = """
import dtprobe, psutil, sys
with open("out", "w") as out:
    audit = dtprobe.audit_program("train.py", stdout=out, timeout=int(sys.argv[1]))
print(audit.problems[0].message)
hooked, child = open("out").read().split()
print(hooked, psutil.pid_exists(int(child)))
"""


def test_a_child_has_the_hook_and_ends_when_the_time_runs_out(windows):
    write(windows.folder, {"train.py": PROGRAM})
    for seconds in time_limits(5):
        done = windows.python("-c", CALLER, str(seconds))
        if (windows.folder / "out").read_text():
            break
    assert done.out == "the program was stopped when --timeout ran out\nTrue False\n", done.err
