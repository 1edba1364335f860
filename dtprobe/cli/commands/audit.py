import sys
from typing import Any

import click

from dtprobe.cli import options, running
from dtprobe.core.problems import Exit


@click.command(
    "audit",
    # What follows SCRIPT is the program's, even if it looks like one of these options.
    context_settings={"allow_interspersed_args": False},
    epilog=options.examples(
        "audit train.py --epochs 1",
        "audit torchrun --nproc-per-node 8 train.py",
        "audit --against a100.trace generate.py",
        "audit --python .venv/bin/python --json -m myproject.generate",
    ),
)
@click.argument("script", type=click.Path(readable=False), required=False)
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@click.option("-m", "as_module", is_flag=True, help="SCRIPT names a module, as after `python -m`.")
@running.python_option
@running.repro_option("Write a script for each wrong kernel, with the tensors that it was given.")
@click.option("--fail-fast", is_flag=True, help="Stop the program at the first finding.")
@click.option(
    "--record",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Save a small trace of this run's values.",
)
@click.option(
    "--against",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Say where this run parts from that trace.",
)
@running.strict_option
@click.option("--timeout", metavar="DURATION", help="Stop the program after this long, and report.")
@running.report_options
def command(*, script: str | None, as_module: bool, **values: Any) -> Exit:
    """Run a PyTorch program, and say why its numbers are wrong.

    It compares the program's operations with float64, and follows each NaN, overflow and loss of
    precision to its cause: the library, the dtype, the data or the program. Options go before
    SCRIPT, which may also be a launcher, such as torchrun, or pytest. With --json, the program's
    own output goes to stderr.
    """
    from dtprobe.api.audit import audit_program
    from dtprobe.render.audit import TEXT, show_early

    values["module" if as_module else "script"] = script
    values["stdout"] = sys.stderr if values["as_json"] else None
    values["on_finding"] = show_early
    return running.run(audit_program, TEXT, values)
