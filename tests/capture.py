"""Run everything that needs a GPU, and save what it gave: `python -m tests.capture FOLDER`.

The folder gets the snapshot, the reports, the tests' log and the benchmark's figures. They are
real output, with only the host's name replaced, and can be kept under tests/saved/ as they are.
"""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from tests.support import ROOT, command

DOCUMENTS = {
    "snapshot": "list",
    "report": "verify",
    "report-all": "verify -d gpu -f all --exhaustive --strict",
    "report-duration": "verify --duration 10",
    "matmul": "matmul",
    "report-torch": "verify -d gpu --via torch",
    "matmul-torch": "matmul -d gpu --via torch",
}


def output(words):
    done = subprocess.run(words, stdout=subprocess.PIPE, text=True, cwd=ROOT)
    return done.returncode, done.stdout


def without_host(value):
    return {**value, "host": "captured"} if value.get("host") else value


def capture(folder):
    """The exit code of each step."""
    codes = {}
    for name, words in DOCUMENTS.items():
        if "torch" not in words or find_spec("torch"):
            codes[words], text = output(command(*words.split(), "--json"))
            document = json.loads(text, object_hook=without_host)
            (folder / f"captured-{name}.json").write_text(json.dumps(document) + "\n")
    for name, words in {
        "tests.txt": "pytest -m gpu -q --no-header -p no:cacheprovider tests/test_real_gpus.py",
        "figures.md": "tests.benchmarks gpu",
    }.items():
        codes[words], text = output([sys.executable, "-m", *words.split()])
        (folder / f"captured-{name}").write_text(text)
    return codes


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if output(command("list", "-d", "gpu"))[0]:
        sys.exit("error: there is no GPU to capture")
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    endings = capture(Path(sys.argv[1]))
    for step, code in endings.items():
        print(f"exit {code}: {step}")
    sys.exit(any(endings.values()))
