"""The checks of memory and of copies, by the names that options and reports give them."""

from __future__ import annotations

MEMORY, SHARED_MEMORY, COPY_HOST, COPY_PEER = CHECKS = (
    "memory",
    "shared-memory",
    "copy-host",
    "copy-peer",
)
# These need only small buffers, so every GPU gets them by default. A CPU has nothing like them.
ON_GPUS = frozenset({SHARED_MEMORY, COPY_HOST, COPY_PEER})
# Seconds after which a copy of a few megabytes is taken to hang.
COPY_TIMEOUT = 30
# The `behaviour` of a check that the driver ended with an uncorrectable ECC error.
ECC_ERROR = "ecc-error"
