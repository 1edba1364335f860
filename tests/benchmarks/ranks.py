"""Joining the audits of 1,024 simulated ranks. One made a NaN, and one has a faulty link."""

import time

from dtprobe.checks.audit.report_files import ReportFiles
from tests.benchmarks.timing import dtprobe, once, python, row
from tests.checks.audit.simulated_ranks import node_document, report, save

RANKS, ON_A_NODE = 1024, 8
PARSE = """import json, pathlib, sys
for each in pathlib.Path(sys.argv[1]).iterdir(): json.load(each.open())"""


def run(folder):
    reports = [report(rank, RANKS, nan_on=777, wrong_on=[333]) for rank in range(RANKS)]
    (ranks := folder / "ranks").mkdir()
    save(reports, ranks)
    began = time.perf_counter()
    joined = ReportFiles(str(ranks)).joined()
    seconds = time.perf_counter() - began
    assert [each.rank for each in joined.findings] == [333, 777]
    parsing = once(python("-c", PARSE, ranks), {})
    row(f"`audit`: joining {RANKS:,} ranks' own reports", seconds, "`json.load` alone", parsing)

    (nodes := folder / "nodes").mkdir()
    for first in range(0, RANKS, ON_A_NODE):
        (nodes / f"{first}.json").write_text(node_document(reports[first : first + ON_A_NODE]))
    ours = min(once(dtprobe("audit --from", nodes), {}, exits=(1,)) for _ in range(3))
    parsing = min(once(python("-c", PARSE, nodes), {}) for _ in range(3))
    what = f"`audit --from`, {RANKS:,} ranks on {RANKS // ON_A_NODE} nodes"
    row(what, ours[0], "`json.load` alone", parsing)
