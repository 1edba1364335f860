"""Try to read a prompt out of its trace, and print what each way finds."""

import contextlib
import json
import os
import tempfile
import zlib
from pathlib import Path
from unittest import mock

import torch

import dtprobe
from dtprobe.worker.audit.two_runs import sketches, trace
from tests.worker.audit.two_runs.pairs import generate, model, without_sampled_kernels

PROMPT = [17, 93, 17, 151, 8, 93, 64, 17]
VOCABULARY = range(200)


def run(made, prompt, **option):
    with without_sampled_kernels(), dtprobe.audit(quiet=True, **option) as found:
        text = generate(made, torch.tensor([prompt]), steps=1)()
    return text[0].tolist(), found.comparison


def readable(data):
    """Return the file, and whatever can be inflated from any place in it."""
    parts = [data]
    for at in (at for at, byte in enumerate(data) if byte == 0x78):
        with contextlib.suppress(zlib.error):
            parts.append(zlib.decompressobj().decompress(data[at:]))
    return b"".join(parts)


def by_hash(data):
    """A chosen token is a tensor of one number, so each can be tried."""
    digests = (sketches.digest_of(sketches.real(torch.tensor([each]))) for each in VOCABULARY)
    return [token for token, digest in enumerate(digests) if trace.DIGEST.pack(digest) in data]


def by_rows(data, made):
    """An embedding's result has sums for each row, which depend only on its token."""
    rows = made.tokens.weight.detach()
    sums = sketches.cut_of(rows, 16, len(rows)).signed_sums(rows)
    return [token for token in VOCABULARY if sums[token].tobytes() in data]


def repeats(data):
    """Without the weights, equal rows are still a substitution cipher."""
    pieces = [data[at : at + 64] for at in range(len(data) - 64)]
    return len(pieces) > len(set(pieces))


def attempts(path, made):
    data = Path(path).read_bytes()
    text = readable(data)
    return {"hash": by_hash(text), "rows": by_rows(text, made), "repeats": repeats(data)}


def opens(path, made, prompt):
    """Whoever can make `--against` decrypt a trace has its key."""
    with mock.patch.object(trace, "_cipher", wraps=trace._cipher) as cipher:
        comparison = run(made, prompt, against=path)[1]
    return [cipher.called, comparison.cause]


def main():
    torch.set_num_threads(1)
    made = model()
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "run.trace")
        with mock.patch.object(trace, "_cipher", lambda data, *_: data):
            text, _ = run(made, PROMPT, record=path)
        found = {"text": text, "unencrypted": attempts(path, made)}
        run(made, PROMPT, record=path)
        found["as written"] = attempts(path, made)
        found["opens"] = {
            "both": opens(path, made, PROMPT),
            "other weights": opens(path, model(seed=1), PROMPT),
            "one wrong token": opens(path, made, [*PROMPT[:4], 9, *PROMPT[5:]]),
            "half of the prompt": opens(path, made, PROMPT[:4]),
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
