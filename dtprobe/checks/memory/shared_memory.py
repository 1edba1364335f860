"""`shared-memory`: test the shared memory of every SM or compute unit, and name a faulty one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtprobe.backends import OpenDevice
from dtprobe.backends.memory import kernels
from dtprobe.backends.memory.kernels import NO_UNIT, SHARED_ROW_BYTES, WORD_BYTES, Field
from dtprobe.backends.runtime import Launch
from dtprobe.catalog.gpus import WORK_GROUP
from dtprobe.checks.memory import names, patterns, readings
from dtprobe.checks.memory.evidence import MemoryEvidence
from dtprobe.checks.memory.patterns import Pattern
from dtprobe.checks.memory.readings import Records
from dtprobe.checks.verify.options import Options
from dtprobe.documents.verify import CheckResult
from dtprobe.runner import NotApplicableError

# No GPU has more for one work-group, but an OpenCL driver for a CPU may offer far more.
_MOST_BYTES = 320 << 10
_GROUPS_PER_UNIT = 4
# More than any GPU has, for when the number is not known.
_ASSUMED_UNITS = 512
# Two launches tell a stuck bit from one that flipped. The GPU's scheduler decides where work goes,
# so there are more launches while some unit has had none.
_FEWEST_LAUNCHES, _MOST_LAUNCHES = 2, 16
_FORMS = ("pattern", "inverse")


def run(device: str, opened: OpenDevice, options: Options) -> CheckResult:
    target, runtime = opened.target, opened.runtime
    nbytes = min(runtime.shared_memory_bytes(), _MOST_BYTES)
    nbytes -= nbytes % SHARED_ROW_BYTES
    if not (nbytes and target.gpu):
        raise NotApplicableError(f"{device} has no shared memory like a GPU's")
    # The largest buffer is the one with a 32-bit unit for each thread.
    fitting = readings.whole_blocks(options.buffer_bytes) // (4 * WORK_GROUP)
    groups = min(_GROUPS_PER_UNIT * (opened.units or _ASSUMED_UNITS), fitting)
    launch = runtime.load(kernels.build_shared(target, nbytes))
    evidence = MemoryEvidence(nbytes)
    sequence = patterns.sequence(options.seed, names.SHARED_MEMORY)
    reached: set[int] = set()
    faulty: set[int] = set()
    for launches in range(1, _MOST_LAUNCHES + 1):
        first, second = next(sequence), next(sequence)
        records = readings.blank_records(2 * groups)
        units = np.full((groups, WORK_GROUP), NO_UNIT, np.uint32)
        evidence.seconds += launch(
            Launch(
                kernel=kernels.SHARED,
                items=groups,
                inputs=[np.array([*first, *second, nbytes // SHARED_ROW_BYTES], np.uint64)],
                outputs=[records, units],
                team=WORK_GROUP,
                shared_bytes=nbytes if target.gpu.sizes_shared_memory_at_launch else 0,
            )
        )
        faulty |= _judge(evidence, records, units, written=(first, second))
        # A work-group has the memory of one unit at most, even if its threads ran on several.
        reached |= _distinct(units.min(axis=1))
        everywhere = not target.unit_reader or len(reached) >= (opened.units or 0)
        if launches >= _FEWEST_LAUNCHES and everywhere:
            break
    return replace(
        evidence.result(device=device, check=names.SHARED_MEMORY, forms=_FORMS),
        units=len(reached) if target.unit_reader else None,
        units_total=opened.units,
        faulty_units=tuple(sorted(faulty)),
        repeat=options.command(device, names.SHARED_MEMORY),
    )


def _judge(
    evidence: MemoryEvidence, records: Records, units: Records, *, written: Sequence[Pattern]
) -> set[int]:
    """Add one launch to the evidence, and return the units on which a word was wrong."""
    words, faulty = evidence.nbytes // WORD_BYTES, set[int]()
    readings.require_finished(records, words)
    wrong = np.flatnonzero(records[:, Field.WRONG_WORDS]).tolist()
    evidence.words_checked += words * (len(records) - len(wrong))
    for at in wrong:
        group, which = divmod(at, 2)
        own_units = _distinct(units[group])
        own_patterns = [pattern.from_word(group * words) for pattern in written]
        evidence.note_written(*own_patterns)
        reading = readings.read_record(records[at], own_patterns[which])
        evidence.add(reading, _FORMS[which], min(own_units, default=None))
        faulty |= own_units
    return faulty


def _distinct(units: Records) -> set[int]:
    return set(units.ravel().tolist()) - {NO_UNIT}
