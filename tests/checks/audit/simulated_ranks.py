"""Reports like those of a long job's ranks, in any number."""

import json
from dataclasses import asdict, replace

from dtprobe.checks.audit import conclusion
from dtprobe.checks.audit.joining import join_processes
from dtprobe.documents.audit import Audit
from dtprobe.documents.base import now
from dtprobe.worker.audit.process import REPORT_SUFFIX
from dtprobe.worker.audit.report import (
    Checkpoint,
    CollectiveLog,
    Finding,
    JudgedCalls,
    Report,
    Situation,
)

LINES, CHECKPOINTS, STRIDE = 4, 64, 128


def finding(operation, *, rank, step, line, time=0.0):
    return Finding(
        call=step * 1000 + line,
        step=step,
        time=time or step,
        operation=operation,
        device=f"cuda:{rank % 8}",
        format="bf16",
        inputs=("bf16[8, 4096]",),
        phase="forward",
        node=None,
        module=None,
        file="train.py",
        line=line,
        library_file=None,
        library_line=None,
    )


def log(rank, *, line, wrong_from=None, began=1.0, seed=0):
    """Each step has one call. From the step `wrong_from`, the total has a wrong result in it."""
    steps = range(1, CHECKPOINTS * STRIDE, STRIDE)
    checkpoints = tuple(
        Checkpoint(
            step, step * line, seed + step + (step >= (wrong_from or 1e9)), step, step * 1000
        )
        for step in steps
    )
    place = finding("all_reduce", rank=rank, step=1, line=line, time=began)
    return CollectiveLog("0", place, began + 1, checkpoints)


def report(rank, world_size, *, nan_on=None, wrong_on=(), **log_options):
    """The rank `nan_on` makes a NaN in step 7,000, and all the others receive it."""
    findings = sources = ()
    if rank == nan_on:
        made = finding("div", rank=rank, step=7000, line=20).because("invalid", "It divides by 0")
        findings, sources = (made,), (replace(made, sent=True),)
    elif nan_on is not None:
        received = finding("add_", rank=rank, step=7000, line=30)
        findings = (received.because(None, "It came from a collective", Situation.OTHER_RANK),)
    wrong_from = 5000 if rank in wrong_on else None
    logs = [log(rank, line=1, wrong_from=wrong_from, **log_options)]
    logs += [log(rank, line=line, **log_options) for line in range(2, LINES + 1)]
    return Report(
        findings=findings,
        sources=sources,
        judged=tuple(JudgedCalls(f"cuda:{rank % 8}", f"op{at}", 100, 0) for at in range(60)),
        collectives=tuple(logs),
        calls=10**7,
        torch="2.13.0",
        process=f"rank {rank}",
        ranks=(rank,),
        world_size=world_size,
    )


def save(reports, folder):
    for at, each in enumerate(reports):
        (folder / f"{at}{REPORT_SUFFIX}").write_text(json.dumps(asdict(each)))


def node_document(reports):
    """Return the JSON that a node with these ranks saves."""
    fields = conclusion.document_fields(join_processes(reports), {})
    return Audit(created=now(), problems=(), **fields).to_json()
