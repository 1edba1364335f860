import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from dtprobe import __version__
from dtprobe.cli.main import command_names
from dtprobe.render.terminal import Screen
from tests import support
from tests.checks.conversions import faults
from tests.support import dtprobe

TABLES = ["list", "show cpu", "policy --arch 7.5,gfx942", "blaslt --arch gfx942 --bias"]


def in_a_terminal(*arguments, **env):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", **env}
    with subprocess.Popen(
        support.command(*arguments), stdout=theirs, stderr=theirs, env=environment
    ):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", 0) as screen, pytest.raises(OSError):
            while chunk := screen.read(1 << 16):
                shown += chunk
    return shown.decode()


@pytest.mark.parametrize("name", ["", *command_names()])
def test_help_has_examples(name):
    run = dtprobe(*name.split(), "-h")
    assert run.code == 0
    assert f"dtprobe {name}" in run.out.partition("Examples:")[2]
    assert max(map(len, run.out.splitlines())) <= 80
    assert not re.search(r"\w\.\.\.$", run.out, re.MULTILINE)


def test_a_burn_in_shows_the_time_left():
    words = "verify", "-d", "cpu", "--check", "fma-f32", "--duration"
    runs = (in_a_terminal(*words, f"{seconds}s") for seconds in support.time_limits(2))
    assert any("0:00:02 left" in shown and "0:00:01 left" in shown for shown in runs)


def test_bare_help_and_version():
    assert dtprobe().code == 0
    assert dtprobe().out == dtprobe("--help").out
    assert support.run(["dtprobe", "--version"]).out == f"dtprobe {__version__}\n"


def test_bad_usage_is_exit_2():
    assert dtprobe("lsit").refused("lsit")
    assert dtprobe("policy", "--jsno").refused("--json")
    assert dtprobe("policy", "--value", "--json").refused("--value")


@pytest.mark.parametrize("words", TABLES)
def test_a_narrow_terminal_loses_nothing(words):
    wide, narrow = (dtprobe(*words.split(), env={"COLUMNS": n}).out for n in (80, 30))
    assert max(map(len, wide.splitlines())) <= 80
    assert max(map(len, narrow.splitlines())) <= 30
    squeezed = re.sub(r"\s", "", narrow)
    assert [word for word in wide.split() if not word.isdigit() and word not in squeezed] == []


def test_colour_is_only_for_terminals_that_want_it():
    colour = re.compile(r"\x1b\[[0-9;]*3[0-9]m")
    assert colour.search(in_a_terminal("list"))
    assert not colour.search(in_a_terminal("list", NO_COLOR="1"))
    assert "\x1b" not in dtprobe("list").out


def test_progress_shows_only_in_a_terminal():
    words = ("verify", "-d", "cpu", "--check", "f32-to-bf16")
    assert "0/1" in in_a_terminal(*words)
    assert dtprobe(*words).err == ""


@pytest.mark.parametrize("words", ["list", "list --json", "policy --value", "-h"])
def test_a_closed_pipe_is_quiet(words):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(support.command(*words.split()), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.returncode == 141
    assert done.stderr == b""


def test_the_c_locale_prints_any_name(tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_bytes("model name : 龙芯\nflags : lm\n".encode())
    env = {"DTPROBE_SYSROOT": tmp_path, "LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    run = dtprobe("list", env=env)
    assert run.code == 0
    assert run.err == ""


def running(marker):
    """The live processes that have this in their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path.parent.name] * (marker.encode() in path.read_bytes())
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)]
)
@pytest.mark.parametrize("via", ["native", "ml_dtypes"])
def test_an_interrupt_leaves_no_process(tmp_path, via, sent, code):
    support.need(Path("/proc/self/environ").exists(), "/proc")
    stuck = support.interpreter(tmp_path, "import time\ntime.sleep(600)")
    options = ["--via", via, "--python", stuck] if via != "native" else []
    words = support.command("verify", "-d", "cpu", *options, prelude=faults.prelude("hangs"))
    marker = f"marker:{tmp_path}"
    with subprocess.Popen(
        words,
        env={**os.environ, "MARK": marker},
        stderr=subprocess.PIPE,
        # A shell's background job ignores the signal, and its children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: len(running(marker)) >= (3 if options else 2))
        process.send_signal(sent)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == code
    wait_until(lambda: not running(marker))


def test_debug_shows_probes_and_tracebacks():
    assert "debug: cpu:" in dtprobe("list", "--debug").err
    prelude = "from dtprobe import probe\nprobe.machine = lambda *_, **__: 1 / 0"
    plain, debugged = (dtprobe("list", *flag, prelude=prelude) for flag in ([], ["--debug"]))
    assert plain.code == 3
    assert "Traceback" not in plain.err
    assert "Traceback" in debugged.err
    assert dtprobe("list", "--json", prelude=prelude).problems == [("error", "unexpected")]


@pytest.mark.parametrize("closing", [">&-", "2>&-"])
def test_a_closed_stream_is_not_a_failed_check(closing):
    line = f"dtprobe verify -d cpu --check bf16-to-f32 --json {closing}"
    assert support.run(["sh", "-c", line]).code == 0


def test_a_process_that_cannot_start_is_an_error_in_the_report():
    prelude = "import os\ndef fork(): raise OSError(11, 'no processes left')\nos.fork = fork"
    run = dtprobe("verify", "-d", "cpu", "--check", "bf16-to-f32", "--json", prelude=prelude)
    assert run.code == 3
    assert "no processes left" in run.results["bf16-to-f32"]["reason"]


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL])
def test_a_worker_that_hangs_behind_a_wrapper_is_no_orphan(tmp_path, sent):
    support.need(Path("/proc/self/environ").exists(), "/proc")
    wrapper = support.write(tmp_path, {"python": "#!/bin/sh\nsleep 600\ntrue\n"}) / "python"
    wrapper.chmod(0o755)
    marker, words = f"marker:{tmp_path}", ("verify", "--via", "ml_dtypes", "--python", wrapper)
    with subprocess.Popen(support.command(*words), env={**os.environ, "MARK": marker}) as process:
        wait_until(lambda: len(running(marker)) >= 4)
        process.send_signal(sent)
    wait_until(lambda: not running(marker))


@pytest.mark.parametrize("limit", [5, 8, 11])
def test_a_low_limit_on_open_files_is_named_or_does_no_harm(limit):
    run = support.run(["sh", "-c", f"ulimit -n {limit}; dtprobe verify -d cpu --check fma-f32"])
    said = " ".join((run.out + run.err).split())
    assert run.code == 0 or (run.code == 3 and "Too many open files" in said), said


@pytest.mark.parametrize("width", [40, 50, 60, 70])
def test_short_code_is_never_wrapped(width, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    advice = "If the value is meant, end the line with `# dtprobe: intended` and run it again."
    screen = Screen()
    screen.line(advice)
    screen.details({"What to do": advice}, script=None, indent=2)
    printed = capsys.readouterr().out
    assert printed.count("`# dtprobe: intended`") == 2
    assert max(map(len, printed.splitlines())) <= width
