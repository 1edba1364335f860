"""The process around the command line: `dtprobe` and `python -m dtprobe`."""

import gc
import io
import os
import sys


def run() -> None:
    # The process is short and makes no cycles to speak of; collecting would double the time
    # that a large fleet takes to read.
    gc.disable()
    # `2>&-` leaves the stream None, and its descriptor free for a pipe to take.
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from dtprobe.cli.main import main
        from dtprobe.system import forking

        forking.allowed = True
        code = main(sys.argv[1:])
    except KeyboardInterrupt:
        code = 130
    # Output is flushed as it is written. An orderly exit would wait for a child that is stuck
    # in a driver and cannot be killed.
    os._exit(code)


if __name__ == "__main__":
    run()
