import signal

import pytest

from dtprobe.system.processes import exit_reason


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (-signal.SIGSEGV, "crashed with SIGSEGV"),
        (3221226505, "crashed with a fatal error (0xC0000409)"),
        (0xE06D7363, "crashed with an exception (0xE06D7363)"),
        (7, "ended early with status 7"),
    ],
)
def test_an_ending_is_put_in_words(status, reason):
    assert exit_reason(status) == reason
