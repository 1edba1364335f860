"""Reading the snapshots and reports of many hosts, which all differ in names and UUIDs."""

import json

from tests.benchmarks.timing import dtprobe, in_turn, python, row
from tests.policy.hosts import host, report

# Reads each line and keeps none, with the collector off: the least that parsing can take.
PARSE = """import gc, json, sys
gc.disable()
for line in open(sys.argv[1], "rb"): json.loads(line)"""


def snapshot(at):
    return host(f"node{at}", *["sm_75" if at % 500 == 7 else "sm_90"] * 8, serial=at)


def run(folder):
    for make, commands in (
        (snapshot, ["policy", "policy --json", "list", "show"]),
        (lambda at: report(f"node{at}", serial=at), ["verify", "verify --json"]),
    ):
        for count in (1_000, 10_000):
            path = folder / "hosts.jsonl"
            with path.open("w") as file:
                file.writelines(json.dumps(make(at)) + "\n" for at in range(count))
            ours = [dtprobe(f"{words} --from", path) for words in commands]
            *timings, parsing = in_turn(3, *ours, python("-c", PARSE, path))
            for words, timing in zip(commands, timings, strict=True):
                row(f"`{words} --from`, {count:,} hosts", timing, "`json.loads` alone", parsing)
