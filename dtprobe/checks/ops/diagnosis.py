"""Vary a wrong call, to learn from which size it is wrong and what avoids the fault."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from dtprobe.catalog.kernel_faults import KnownBug, WrongCall, matching_bug
from dtprobe.checks.ops.calls import conditions_of, describe_call, fault_of
from dtprobe.checks.ops.pool import WorkerPool
from dtprobe.checks.ops.worker import torch_device
from dtprobe.core.text import listing
from dtprobe.documents.ops import KernelFault
from dtprobe.worker.judge.verdicts import Mismatch
from dtprobe.worker.ops.cases import Row
from dtprobe.worker.ops.runs import Outcome, Run

_MOST_EXPLAINED = 4
_WIDEST_TILE = 64
# A fault begins at a size if its error there is this many times that of the size before.
_SUDDEN = 4
# A coarser format might pass only because its tolerance is wider.
_FINER = {"bf16": ("f16", "f32"), "f16": ("f32",)}


class WrongRun(NamedTuple):
    run: Run
    outcome: Outcome

    @property
    def error(self) -> float:
        """The error in epsilons, which is infinite where it cannot be measured in them."""
        mismatch = self.outcome.mismatch
        if mismatch and mismatch.allowed and math.isfinite(mismatch.actual - mismatch.expected):
            return self.outcome.error
        return math.inf

    @property
    def is_gross(self) -> bool:
        """Whether it needs no expert to see that the result is wrong."""
        mismatch = self.outcome.mismatch
        if not mismatch:
            return True
        slight = max(abs(mismatch.expected) / 4, mismatch.allowed * 8)
        return not abs(mismatch.actual - mismatch.expected) <= slight


class Diagnosis:
    def __init__(self, pool: WorkerPool, row: Row) -> None:
        self._pool, self._row = pool, row
        self._device = torch_device(pool.device)

    def faults(self, wrong: Sequence[WrongRun]) -> dict[Run, KernelFault]:
        """Explain one run of each group of wrong runs that seem to have a cause of their own."""
        groups: dict[object, list[WrongRun]] = {}
        for each in wrong:
            case = self._row.cases[each.run.case]
            groups.setdefault(self._known(each) or (case.note, case.backward), []).append(each)
        candidates = [min(group, key=self._rank) for group in groups.values()]
        chosen = sorted(candidates, key=self._rank)[:_MOST_EXPLAINED]
        explained = {each.run: self._explain(each) for each in chosen}
        faults = list(explained.values())
        return {
            run: fault
            for at, (run, fault) in enumerate(explained.items())
            if not any(_is_same_fault(earlier, fault) for earlier in faults[:at])
        }

    def known_bugs(self, wrong: Sequence[WrongRun]) -> tuple[str, ...]:
        """Return the names of this release's known bugs, if they explain every wrong run."""
        bugs = [bug for bug in map(self._known, wrong) if bug and bug.is_in(self._pool.release)]
        return tuple(dict.fromkeys(bug.name for bug in bugs)) if len(bugs) == len(wrong) else ()

    def unexplained_calls(self, wrong: Sequence[WrongRun]) -> str:
        """Count and hash the wrong calls that look like no known bug, for a baseline to compare.

        The others are left out, since a kernel that reads the wrong memory is right now and then.
        """
        runs = (each.run for each in wrong if not self._known(each))
        calls = [describe_call(fault_of(self._row, run)) for run in runs]
        digest = hashlib.sha256("\n".join(sorted(calls)).encode()).hexdigest()
        return f"{len(calls)} (hash {digest[:8]})" if calls else "0"

    def _rank(self, wrong: WrongRun) -> tuple[bool, ...]:
        """Put first the runs that no known bug explains, and that show a fault most plainly."""
        case = self._row.cases[wrong.run.case]
        unusual = wrong.run.backend is not None, case.backward, bool(case.note)
        return bool(self._known(wrong)), not wrong.is_gross, *unusual

    def _explain(self, wrong: WrongRun) -> KernelFault:
        run, outcome = wrong
        case, known = run.case_in(self._row), self._known(wrong)
        finding = outcome.text[0].upper() + outcome.text[1:]
        if case.backward and outcome.mismatch:
            tensor = self._wrong_gradient(run, outcome.mismatch)
            finding = f"In the gradient of tensor {tensor}, {outcome.text}"
        also = " The same call is wrong in float64." if outcome.right_in_float64 is False else ""
        wrong_from, sizes = self._sizes(wrong)
        if case.more_than:
            ways = ["when the input is split into smaller parts"] if sizes else []
        else:
            ways = list(self._ways_around(run))
        return replace(
            fault_of(self._row, run),
            finding=f"{finding}.{also}",
            sizes=sizes,
            wrong_from=wrong_from,
            workaround=f"It is right {listing(ways, last='or')}." if ways else None,
            known=known.sentence(self._pool.release) if known else None,
        )

    def _wrong_gradient(self, run: Run, mismatch: Mismatch) -> int | None:
        """Return which tensor's gradient is wrong, counted from 1."""
        case = run.case_in(self._row)
        positions = [at for at, each in enumerate(case.inputs, 1) if each.has_gradient]
        return positions[mismatch.output] if case.backward else None

    def _known(self, wrong: WrongRun) -> KnownBug | None:
        """Return the bug that explains every wrong output of the run."""
        mismatches = wrong.outcome.mismatch, *wrong.outcome.other_mismatches
        bugs = {self._bug_in_output(wrong.run, each) for each in mismatches}
        return bugs.pop() if len(bugs) == 1 else None

    def _bug_in_output(self, run: Run, mismatch: Mismatch | None) -> KnownBug | None:
        case, backend = run.case_in(self._row), run.backend_in(self._row)
        # Every known bug gives wrong values in an eager kernel, and none gives a wrong shape.
        if case.compiled or not mismatch:
            return None
        call = WrongCall(
            operation=self._row.name,
            format=run.format,
            device=self._device,
            features=self._pool.device.features,
            backend=backend.title if backend else None,
            shape=case.shape_of(case.inputs[0]),
            conditions=conditions_of(case),
            gradient=self._wrong_gradient(run, mismatch),
            actual=mismatch.actual,
            expected=mismatch.expected,
            allowed=mismatch.allowed,
            wrong_elements=mismatch.count,
            elements=mismatch.total,
        )
        return matching_bug(call, self._pool.release)

    def _outcome(self, run: Run) -> Outcome:
        return self._pool.run(self._row, [run])[0]

    def _status(self, run: Run) -> str:
        return self._outcome(run).status

    def _ways_around(self, run: Run) -> Iterator[str]:
        """Yield only what was tried, on this very call, and found right."""
        case = run.case_in(self._row)
        variants = {}
        if case.uses_torch_compile:
            variants["without torch.compile"] = run._replace(eager=True)
        for at, backend in enumerate(() if case.compiled else self._row.backends):
            if at != run.backend and backend.serves(self._device, run.format):
                variants[f"with {backend.title}"] = run._replace(backend=at)
        if run.backend is not None:
            variants["with torch's default back end"] = run._replace(backend=None)
        if case.without_views() != case:
            variants["on contiguous copies"] = run._replace(without_views=True)
        if self._row.format_is_a_choice:
            for name in _FINER.get(run.format, ()):
                variants[f"in {name}"] = run._replace(format=name)
        yield from (way for way, variant in variants.items() if self._status(variant) == "pass")

    def _sizes(self, wrong: WrongRun) -> tuple[int | None, str | None]:
        """Return the size at which the fault begins, if it has one, and a sentence about it."""
        case = wrong.run.case_in(self._row)
        if case.more_than and self._status(wrong.run._replace(below_limit=True)) == "pass":
            limit = f"2^{case.more_than.bit_length() - 1}"
            return None, f"It is right just below {limit} elements, and wrong just above."
        if case.is_slow or any(each.values == "every_value" for each in case.inputs):
            return None, None
        for size in case.sizes:
            if (start := self._along(wrong, size)) != (None, None):
                return start
        return None, None

    def _along(self, wrong: WrongRun, size: int) -> tuple[int | None, str | None]:
        @cache
        def at(new: int) -> Outcome:
            return self._outcome(wrong.run._replace(resized=(size, new)))

        first = _first_wrong(size, lambda new: at(new).status)
        if first is None:
            return None, None
        start = f"With other sizes in the place of {size:,},"
        error = WrongRun(wrong.run, at(first)).error
        if error < _SUDDEN * at(first - 1).error:
            # The error only crept over the tolerance, so chance picked this size.
            grows = wrong.error > 2 * error
            return None, f"{start} the error grows with the size." if grows else None
        aligned = (size // _WIDEST_TILE + 1) * _WIDEST_TILE
        if larger := next((new for new in (aligned, size + 1) if at(new).status == "pass"), None):
            right = f"{first - 1:,} and {larger:,}"
            return first, f"{start} it is wrong at {first:,}, and right at {right}."
        return first, f"{start} it is wrong from {first:,}, and right at {first - 1:,}."


def _is_same_fault(earlier: KernelFault, later: KernelFault) -> bool:
    """Calls that the same things cure have one fault, unless a known bug tells them apart."""
    if earlier.known or later.known:
        return False
    return (earlier.phase, earlier.workaround) == (later.phase, later.workaround)


def _first_wrong(size: int, status: Callable[[int], str]) -> int | None:
    """Bisect between a small size that is right and `size`. Return None if there is none."""
    right = next((new for new in (2, 8, 16, 32) if new < size and status(new) == "pass"), None)
    if right is None:
        return None
    wrong = size
    while wrong - right > 1:
        middle = (right + wrong) // 2
        if (verdict := status(middle)) not in ("pass", "fail"):
            return None
        right, wrong = (middle, wrong) if verdict == "pass" else (right, middle)
    return wrong
