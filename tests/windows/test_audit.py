"""`audit` starts, watches and ends a program's children on Windows."""

from tests.support import write

PROGRAM = """
import os, subprocess, sys, time
child = "import os, sys, time; print('dtprobe_worker' in sys.modules, os.getpid()); time.sleep(600)"
subprocess.Popen([sys.executable, "-uc", child], env=dict(os.environ))
time.sleep(600)
"""
CALLER = """
import dtprobe, psutil
with open("out", "w") as out:
    print(dtprobe.audit_program("train.py", stdout=out, timeout=5).problems[0].message)
hooked, child = open("out").read().split()
print(hooked, psutil.pid_exists(int(child)))
"""


def test_a_child_has_the_hook_and_ends_when_the_time_runs_out(windows):
    write(windows.folder, {"train.py": PROGRAM})
    done = windows.python("-c", CALLER)
    assert done.out == "the program was stopped when --timeout ran out\nTrue False\n", done.err
