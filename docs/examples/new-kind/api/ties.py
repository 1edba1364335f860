"""Pass the common options to `CheckRun`. Without `default_device`, every device is checked.

Give your own options the default `None`, and pass them to `judge_saved`, as in `{"--seed": seed}`,
which refuses them beside `--from`. To make the function public, list it in `dtprobe/__init__.py`.
"""

from typing import Any

from dtprobe.checks.ties import TieSuite
from dtprobe.documents.ties import Ties

from dtprobe.api.check_run import CheckRun


def check_ties(**common: Any) -> Ties:
    run = CheckRun(Ties, **common)
    if run.reads_saved:
        return run.judge_saved({})
    run.probe(default_device="cpu")
    return run.on_devices(TieSuite(), timeout=60)
