"""Look for false alarms: audit PyTorch's own samples in every kind of type, and with infinities.

    PYTHON -m tests.worker.audit.kinds_sweep [--kinds int8,infinite] [--samples 8] [OPERATION ...]

PYTHON needs torch and expecttest. Each line of the output is a wrong kernel that is not a known
fault, or a failure of the audit itself, and exit 1 means that there was one.
"""

import argparse
import collections
import contextlib
import math
import random
import sys
import warnings
from dataclasses import asdict
from unittest import mock

import torch
from torch.testing._internal.common_methods_invocations import op_db

from dtprobe.worker.audit import auditor
from dtprobe.worker.audit.watching import watching
from dtprobe.worker.judge import blocks
from dtprobe.worker.judge.reference import tensors_in
from tests.worker.judge.real_faults import is_known_to_audit

# A type, and the values that replace some of each input's.
KINDS = {
    "bool": (torch.bool, ()),
    "uint8": (torch.uint8, (255, 128)),
    "int8": (torch.int8, (127, -127)),
    "int64": (torch.int64, ()),
    "complex64": (torch.complex64, ()),
    "complex128": (torch.complex128, ()),
    "f32": (torch.float32, ()),
    "ties": (torch.bfloat16, (1.0, 1.0, 0.0, -0.0)),
    "infinite": (torch.float32, (math.inf, -math.inf)),
    "infinite-bf16": (torch.bfloat16, (math.inf,)),
    "infinite-complex": (torch.complex64, (math.inf, complex(1, -math.inf))),
    "nan": (torch.float32, (math.nan,)),
}
# Given a NaN or an infinity, torch's own kernels for these may crash or loop for ever.
NEEDS_FINITE = ("linalg.", "svd", "pca", "pinverse", "matrix_exp", "grid_sample", "fractional")
# Small enough that the samples are cut into parts, and their rows read in blocks.
IN_PARTS, SMALL_BLOCK = 8, 3


def plant(sample, dtype, values, rng):
    for tensor in tensors_in((sample.input, sample.args[:1])):
        if tensor.dtype == dtype and tensor.layout == torch.strided and tensor.numel():
            for value in values * (1 + tensor.numel() // 64):
                tensor[tuple(rng.randrange(size) for size in tensor.shape)] = value


def reports(operation, kind, options):
    dtype, values = KINDS[kind]
    is_finite = all(math.isfinite(abs(each)) for each in values)
    if dtype not in operation.supported_dtypes("cpu"):
        return
    if not is_finite and any(each in operation.name for each in NEEDS_FINITE):
        return
    torch.manual_seed(options.seed)
    rng, samples = random.Random(options.seed), [*operation.sample_inputs("cpu", dtype)]
    settings = auditor.Settings(whole_up_to=IN_PARTS) if options.in_parts else auditor.Settings()
    for sample in rng.sample(samples, min(options.samples, len(samples))):
        watcher = auditor.Auditor(settings)
        with contextlib.suppress(Exception):  # torch refuses the sample
            plant(sample, dtype, values, rng)
            with watching(watcher):
                operation(sample.input, *sample.args, **sample.kwargs)
        yield asdict(watcher.finish())


def sweep(operation, kind, options):
    """Print what is wrong, and return the count of each outcome."""
    counts, lines = collections.Counter(), {}
    for report in reports(operation, kind, options):
        counts["judged"] += sum(each[2] for each in report["judged"])
        counts["not judged"] += len(report["not_judged"])
        lines.update(report["own_errors"])
        for finding in report["findings"]:
            if finding["cause"] != "wrong-kernel":
                continue
            if is_known_to_audit(finding, kind):
                counts["known faults"] += 1
            else:
                lines[finding["operation"]] = f"{finding['inputs']}: {finding['reason']}"
        if options.verbose:
            lines.update(
                {f"{name} (not judged)": why for name, why in report["not_judged"].items()}
            )
    for name, line in lines.items():
        print(f"{operation.name} {kind}: {name}: {line}", flush=True)
    return counts + collections.Counter(wrong=len(lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("operations", nargs="*")
    parser.add_argument("--kinds", default=",".join(KINDS))
    parser.add_argument("--samples", type=int, default=8, help="for each operation and kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--in-parts", action="store_true", help="treat every call as too large")
    parser.add_argument("--verbose", action="store_true", help="list what is not judged")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    with mock.patch.object(blocks, "_BLOCK", SMALL_BLOCK):
        for operation in op_db:
            if not options.operations or operation.name.rpartition(".")[2] in options.operations:
                for kind in options.kinds.split(","):
                    counts += sweep(operation, kind, options)
    print(f"torch {torch.__version__}:", ", ".join(f"{n} {word}" for word, n in counts.items()))
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
