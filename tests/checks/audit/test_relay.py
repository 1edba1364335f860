"""The process that passes dtprobe's signals on to the program."""

import signal
import subprocess
import sys

import pytest

from dtprobe.checks.audit import guard, signals

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs job control")

PROGRAM = """
import signal
wanted = {signal.SIGTSTP, signal.SIGCONT, signal.SIGUSR1, signal.SIGWINCH}
print(signal.Signals(signal.sigwait(wanted)).name, flush=True)
"""


def test_a_stop_of_the_group_that_sigcont_discarded_is_not_sent_again():
    """A quick Ctrl-Z and `fg` would otherwise leave the program stopped for ever."""
    numbers = signal.SIGTSTP, signal.SIGCONT
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with signals.all_blocked():
        program = subprocess.Popen([sys.executable, "-c", PROGRAM], **pipes)
        relay = subprocess.Popen([sys.executable, "-I", "-S", guard.__file__, "relay"], **pipes)
    # The relay reads no signal before it knows the program, so both are pending at once.
    for number in numbers:
        relay.send_signal(number)
    relay.communicate("".join(f"{each:d}\n" for each in (program.pid, *numbers)))
    # Of pending signals, the lowest number comes first, and this one is higher than the stop.
    program.send_signal(signal.SIGWINCH)
    assert program.communicate()[0] == "SIGWINCH\n"


def test_a_stop_that_dtprobe_never_got_does_not_swallow_a_later_one():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with signals.all_blocked():
        program = subprocess.Popen([sys.executable, "-c", PROGRAM * 3], **pipes)
        relay = subprocess.Popen([sys.executable, "-I", "-S", guard.__file__, "relay"], **pipes)
    relay.send_signal(signal.SIGTSTP)
    print(program.pid, file=relay.stdin)
    # The relay waits for each of these in vain, so the first stop is old by the last.
    for each in (signal.SIGCONT, signal.SIGUSR1):
        print(each.value, file=relay.stdin)
        assert program.stdout.readline() == f"{each.name}\n"
    relay.communicate(f"{signal.SIGTSTP:d}\n")
    program.send_signal(signal.SIGWINCH)
    assert program.communicate()[0] == "SIGTSTP\n"
