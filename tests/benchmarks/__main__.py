"""Time every command beside its peer: `python -m tests.benchmarks [SECTION ...]`.

Prints a Markdown table. A peer that is not installed is reported as such, never estimated.
"""

import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

SECTIONS = (
    "start",
    "casts",
    "arithmetic",
    "rounding_models",
    "matmul",
    "avx2",
    "ops",
    "audit",
    "audit_programs",
    "ranks",
    "trial",
    "models",
    "doctor",
    "probes",
    "windows",
    "memory",
    "fleets",
    "gpu",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"no section {', '.join(unknown)}; there are: {', '.join(SECTIONS)}")
    # Users' installations have compiled bytecode, as the peers' do.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print("| What | Time | Memory | Peer | Its time | Peer / ours |\n|---|--:|--:|---|--:|--:|")
    for chosen in sys.argv[1:] or SECTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            import_module(f"tests.benchmarks.{chosen}").run(Path(scratch))
