"""Signals, the terminal and `--timeout` treat an audited program as they would under `python`."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import dtprobe as api
from tests.support import command, package, run, time_limits, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# It prints each signal that it gets. Unlike a handler, `sigwait` never merges two of them.
LISTENER = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(os.getpid(), flush=True)
while True:
    print(signal.sigwait(signal.valid_signals()), flush=True)
"""
SLEEPER = "import os, time\nprint(os.getpid(), flush=True)\ntime.sleep(600)"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def state(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


@pytest.fixture
def start(tmp_path):
    """Start an audit in a session of its own. Its `program` is the first number printed."""
    (tmp_path / "tmp").mkdir()
    with contextlib.ExitStack() as stack:

        def start(text, ignoring=None):
            def set_signals():
                # A shell starts a background job with some ignored, and children inherit that.
                for each in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
                    signal.signal(each, signal.SIG_IGN if each == ignoring else signal.SIG_DFL)

            process = subprocess.Popen(
                command("audit", "--json", write(tmp_path, {"train.py": text}) / "train.py"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, "TMPDIR": str(tmp_path / "tmp")},
                start_new_session=True,
                preexec_fn=set_signals,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            process.program = int(process.stderr.readline())
            return process

        yield start


def test_each_signal_arrives_once_whether_sent_to_dtprobe_or_to_its_group(start):
    process = start(LISTENER)
    names = ("SIGUSR1", "SIGHUP", "SIGTERM", "SIGINT", "SIGQUIT", "SIGTSTP", "SIGCONT", "SIGWINCH")
    for number in (signal.Signals[name] for name in names * 2):
        # In the other order, dtprobe could get both as one, as any process can.
        for send in (os.kill, os.killpg):
            send(process.pid, number)
            assert int(process.stderr.readline()) == number
    # Signals are passed on in order, so any second copy would come before this one.
    process.send_signal(signal.SIGRTMIN)
    assert int(process.stderr.readline()) == signal.SIGRTMIN


def test_an_ignored_signal_stays_ignored_until_the_program_handles_it(start):
    text = """
import os, signal, time
print(signal.getsignal(signal.SIGHUP).value, flush=True)
signal.signal(signal.SIGHUP, lambda *_: os._exit(5))
print(flush=True)
time.sleep(600)
"""
    process = start(text, ignoring=signal.SIGHUP)
    assert process.program == signal.SIG_IGN
    process.stderr.readline()
    process.send_signal(signal.SIGHUP)
    assert json.load(process.stdout)["program_exit_code"] == 5


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigkill_ends_the_program_and_leaves_no_files(start, tmp_path, send):
    process = start(SLEEPER)
    assert list((tmp_path / "tmp").iterdir())
    send(process.pid, signal.SIGKILL)
    eventually(lambda: state(process.program) == "Z" and not list((tmp_path / "tmp").iterdir()))


def test_a_run_that_saves_a_checkpoint_on_sigterm_and_exits_with_0_is_no_pass(start):
    package("torch")
    handler = "import signal, sys, torch\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit(0))"
    process = start(f"{handler}\ntorch.ones(3).exp()\n{SLEEPER}")
    os.killpg(process.pid, signal.SIGTERM)
    document = json.load(process.stdout)
    assert process.wait() == 3
    assert document["program_exit_code"] == 0
    assert [each["message"] for each in document["problems"]] == [
        "the run was cut short by SIGTERM"
    ]


def test_a_sigterm_that_only_the_program_got_counts_too(tmp_path):
    text = """
import signal, sys
def save(*_):
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
assert signal.getsignal(signal.SIGTERM) is save is signal.signal(signal.SIGTERM, save)
signal.raise_signal(signal.SIGTERM)
"""
    audit = api.audit_program(write(tmp_path, {"train.py": text}) / "train.py")
    assert audit.program_exit_code == 0
    assert [each.message for each in audit.problems] == ["the run was cut short by SIGTERM"]


def test_the_terminal_stops_resumes_and_interrupts_the_program_and_gives_it_input(tmp_path):
    import pty

    text = """
import os, signal
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupt\\n"))
print("ready", flush=True)
while True:
    print(input().upper(), flush=True)
"""
    write(tmp_path, {"train.py": text})
    terminal, other_end = pty.openpty()
    seen = b""

    def type_and_wait_for(keys, answer):
        nonlocal seen
        os.write(terminal, keys)
        while answer not in seen:
            if not select.select([terminal], [], [], 120)[0]:
                os.close(terminal)  # this hangs up, which ends the shell
                pytest.fail(f"{answer} did not follow {seen}")
            seen += os.read(terminal, 4096)

    def take_terminal():
        os.close(os.open(os.ttyname(0), os.O_RDWR))
        for each in (signal.SIGINT, signal.SIGTSTP):
            signal.signal(each, signal.SIG_DFL)

    # With `-m`, the shell runs each command as a job, and goes on when the job stops.
    script = '"$@"; echo "stopped $?"; fg; echo "ended $?"'
    with subprocess.Popen(
        ["sh", "-mc", script, "sh", *command("audit", tmp_path / "train.py")],
        **dict.fromkeys(("stdin", "stdout", "stderr"), other_end),
        start_new_session=True,
        preexec_fn=take_terminal,
    ):
        os.close(other_end)
        type_and_wait_for(b"", b"ready")
        type_and_wait_for(b"\x1a", b"stopped 148")
        type_and_wait_for(b"one\n", b"ONE")
        # Python may run the handler only after the next line, if it was just about to read.
        os.write(terminal, b"\x03")
        time.sleep(0.5)  # for a second copy to be passed on
        type_and_wait_for(b"two\n", b"TWO")
        type_and_wait_for(b"\x04", b"ended 130")
    os.close(terminal)
    assert seen.count(b"interrupt\r") == 1


def test_a_timeout_ends_the_programs_children_too(tmp_path):
    text = """
import os, subprocess, time
os.system("sleep 600 & echo $!")
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, flush=True)
if child := os.fork():
    print(child, flush=True)
time.sleep(600)
"""
    for seconds in time_limits(2):
        with open(tmp_path / "out", "w") as out:
            api.audit_program(write(tmp_path, {"t.py": text}) / "t.py", stdout=out, timeout=seconds)
        children = (tmp_path / "out").read_text().split()
        if len(children) == 3:
            break
    assert [state(each) for each in children] == ["Z"] * 3


def test_the_api_leaves_the_callers_handlers_and_ends_the_program_if_one_raises(tmp_path):
    caller = """
import dtprobe, faulthandler, os, signal, threading
from concurrent.futures import ThreadPoolExecutor
def handlers():
    masks = [line for line in open("/proc/self/status") if line[:6] in ("SigBlk", "SigIgn")]
    return masks, [signal.getsignal(each) for each in signal.valid_signals()]
def give_up(*_):
    raise TimeoutError
signal.signal(signal.SIGALRM, give_up)
signal.signal(signal.SIGHUP, signal.SIG_IGN)
faulthandler.register(signal.SIGUSR2)
assert ThreadPoolExecutor().submit(dtprobe.audit_program, "exit.py").result().program_exit_code == 7
before = handlers()
try:
    dtprobe.audit_program("alarm.py")
except TimeoutError:
    assert handlers() == before
    assert not open(f"/proc/self/task/{os.getpid()}/children").read()
    signal.raise_signal(signal.SIGUSR2)
"""
    alarm = "import os, signal, time\nos.kill(os.getppid(), signal.SIGALRM)\ntime.sleep(600)"
    write(tmp_path, {"exit.py": "raise SystemExit(7)", "alarm.py": alarm})
    done = run([sys.executable, "-c", caller], cwd=tmp_path)
    assert done.code == 0, done.err
    assert "most recent call first" in done.err
