"""Print the trace of `--debug`. Importing `logging` would add a tenth to a `policy` run."""

import sys

from dtprobe.core.text import printable

enabled = False


def trace(message: str) -> None:
    if enabled:
        for line in message.splitlines():
            print(f"debug: {printable(line)}", file=sys.stderr, flush=True)


def trace_exception() -> None:
    if enabled:
        import traceback

        trace(traceback.format_exc())
