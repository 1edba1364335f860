"""The process around the command line: `dtprobe` and `python -m dtprobe`."""

import gc
import io
import os
import sys


def run() -> None:
    # The process is short and makes no cycles to speak of; collecting would double the time
    # that a large fleet takes to read.
    gc.disable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from dtprobe.cli.main import main

        code = main()
    except KeyboardInterrupt:
        code = 130
    # Output is flushed as it is written. An orderly exit would wait for a child that is stuck
    # in a driver and cannot be killed.
    os._exit(code)


if __name__ == "__main__":
    run()
