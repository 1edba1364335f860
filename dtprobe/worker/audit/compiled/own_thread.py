"""Run the audit's own work on a new thread, and wait for it.

torch keeps for each thread its modes, autocast, Dynamo's callback, a checkpoint's hooks and the
running backward pass. A new thread has none of the program's, and can change none.
"""

from __future__ import annotations

import _thread
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


def in_own_thread(work: Callable[[], Result]) -> Result:
    # The thread ends a moment after the wait does, and must hold no tensor by then.
    waiting = [work]
    results: list[Any] = []
    failures: list[BaseException] = []
    done = _thread.allocate_lock()
    stream = torch.cuda.current_stream() if torch.cuda._initialized else None

    def run() -> None:
        try:
            torch.init_num_threads()
            if stream:
                torch.cuda.set_stream(stream)
            # Autograd's thread for a GPU may be the one that is waiting for this.
            with torch.autograd.set_multithreading_enabled(False):
                results.append(waiting.pop()())
        except BaseException as failure:
            failures.append(failure)
        finally:
            done.release()

    done.acquire()
    # A `threading.Thread` would be watched, and the program could see it.
    _thread.start_new_thread(run, ())
    done.acquire()
    if failures:
        raise failures.pop()
    return results.pop()  # type: ignore[no-any-return]
