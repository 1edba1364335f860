"""Check conversions through a library's casts, as `--via` asks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from dtprobe.catalog import behaviours
from dtprobe.checks.conversions import check, names
from dtprobe.checks.conversions.converter import Converter, FormOutputs, IntervalResults
from dtprobe.checks.conversions.prefetch import Prefetcher
from dtprobe.checks.verify.options import Options
from dtprobe.core.devices import Device
from dtprobe.core.formats import F32, TF32, Format
from dtprobe.core.operations import Conversion
from dtprobe.core.problems import RunError
from dtprobe.core.text import listing, plural
from dtprobe.documents.verify import CheckResult
from dtprobe.reference import cases
from dtprobe.reference.rounding import Codes, code_type, stored
from dtprobe.runner import Check, NotApplicableError, Plan
from dtprobe.runner.session import CPU_ONLY, Session, let_idle_threads_sleep, skip_or_error
from dtprobe.shared.cast_layouts import LARGE, TORCH_VIEWS, VIEWS, WIDTH

# The short arrays, as slices of one aligned row. They have every length that a loop of 64 elements
# can leave over, one that fills a GPU's block of threads, every offset up to 16, and a stride.
_PARTS = (
    *(range(length) for length in (*range(1, 129), 255, 256, 257, 4099)),
    *(range(offset, offset + length) for offset in range(1, 17) for length in (3, WIDTH)),
    *(range(0, 2 * length, 2) for length in (2, 7, 31, WIDTH)),
)
# jax compiles a kernel for each shape, which takes 30 ms.
_FEW_PARTS = (range(1), range(127))
# DTPROBE_MAX_ALLOC_SIZE must allow this much for the large array, and for the 2-D and short ones.
_BYTES_FOR_LARGE, _BYTES_FOR_SHAPES = 12 * LARGE, 2 << 20


def plan(device: Device, options: Options, cleanup: ExitStack) -> Plan:
    # No library has a type for tf32.
    candidates = names.planned(options.conversions, lambda each: TF32 not in _formats(each))
    if options.via in CPU_ONLY and device.id != "cpu":
        reason = f"{options.via} runs only on the CPU"
        expected = names.expected(options.conversions)
        return Plan([Check.skipped(name, reason) for name in expected], {})
    # These are made while the library is imported.
    references = Prefetcher(cases.near_ties, candidates)
    references.start()
    if not options.exhaustive:  # a sweep's calls follow each other too closely for that
        let_idle_threads_sleep()
    session = Session(options.via, options.python, device)
    cleanup.callback(session.close)

    def missing_types(conversion: Conversion) -> list[str]:
        return [of.name for of in _formats(conversion) if of.name not in session.types]

    def run(conversion: Conversion) -> list[CheckResult]:
        if missing_types(conversion):
            # Every such skip has the same reason, so that they are shown as one.
            missing = list(dict.fromkeys(name for each in planned for name in missing_types(each)))
            raise NotApplicableError(f"{session.title} cannot cast {listing(missing, 16)}")
        converter = _Casts(session, conversion, device=device, options=options).converter()
        return [check.run(device.id, converter, options, near_ties=references.take(conversion))]

    def by_default(conversion: Conversion) -> bool:
        # A type that the library lacks is reported by its two checks with f32.
        return conversion in candidates and (
            F32 in _formats(conversion) or not missing_types(conversion)
        )

    planned = names.planned(options.conversions, by_default)
    checks = [Check(each.name, partial(run, each)) for each in planned]
    return Plan(checks, {options.via: session.version})


def _formats(conversion: Conversion) -> tuple[Format, Format]:
    return conversion.source, conversion.target


class _Casts:
    """One conversion in a library, which picks its kernel by the array's shape and strides."""

    def __init__(
        self, session: Session, conversion: Conversion, *, device: Device, options: Options
    ) -> None:
        self._session, self._conversion = session, conversion
        self._device, self._options = device, options
        self._has_cast = False
        # The widest input has 8 bytes, and an array with gaps needs a little over twice that.
        self._batch = options.buffer_bytes // 32
        few = options.via == "jax" and not options.exhaustive
        self._views = list(VIEWS)[:2] if few else list(VIEWS)
        self._parts: Sequence[range] = _FEW_PARTS if few else _PARTS
        if few and F32 not in _formats(conversion):
            # The large array has a remainder too, and XLA has other kernels only for a transpose.
            self._views, self._parts = ["transposed"], ()
        if options.buffer_bytes < _BYTES_FOR_SHAPES:
            self._views, self._parts = ["strided"], ()
        self._torch_views = list(TORCH_VIEWS) if options.via == "torch" and self._parts else []
        self._large = options.buffer_bytes >= _BYTES_FOR_LARGE

    def converter(self) -> Converter:
        conversion, release = self._conversion, self._session.release
        forms = ["contiguous", *self._views, *self._torch_views]
        if self._parts:
            forms.append("short")
        if self._large:
            forms.append("large")
        return Converter(
            conversion=conversion,
            route="library",
            instruction=None,
            known=behaviours.known(
                self._options.via, conversion.name, release=release, kind=self._device.kind
            )
            + behaviours.known(self._device.runtime, conversion.name),
            forms=tuple(forms),
            convert=self._cast,
            in_every_form=self._in_every_form,
            sweeps={"sweep": self._sweep} if check.sweeps(conversion, self._options) else {},
        )

    def _call(self, function: str, *arrays: Codes, **more: object) -> Any:
        types = {"source": self._conversion.source.name, "target": self._conversion.target.name}
        try:
            result = self._session.call(f"casts.{function}", *arrays, **types, **more)
        except NotApplicableError as refusal:
            # fp6 is named first, since a library with those types seldom has kernels for them.
            both = sorted(_formats(self._conversion), key=lambda of: of.bits != 6)
            names = [of.name for of in both]
            raise skip_or_error(
                refusal, self._device, names, only_converts=True, has_worked=self._has_cast
            ) from None
        self._has_cast = True
        return result

    def _batches(self, count: int) -> list[slice]:
        return [slice(at, at + self._batch) for at in range(0, count, self._batch)]

    def _cast(self, inputs: Codes) -> Codes:
        bits = stored(self._conversion.source, inputs)
        parts = [self._call("cast", bits[part]) for part in self._batches(len(bits))]
        outputs: Codes = np.concatenate(parts, dtype=code_type(self._conversion.target))
        if outputs.shape != inputs.shape:
            title = self._session.title
            raise RunError(f"{title} gave {outputs.size:,} outputs for {inputs.size:,} inputs")
        return outputs

    def _in_every_form(self, inputs: Codes) -> Iterator[FormOutputs]:
        first = self._cast(inputs)
        yield FormOutputs("contiguous", first)
        bits = stored(self._conversion.source, inputs)
        plain = stored(self._conversion.target, first)
        sensitive = np.searchsorted(inputs, cases.sensitive(self._conversion))

        def differing(form: str, wrong: Codes) -> Iterator[FormOutputs]:
            if wrong.size:
                places = np.searchsorted(inputs, wrong[0].astype(inputs.dtype))
                yield FormOutputs(form, wrong[1].astype(first.dtype), places)

        if self._parts:
            parts = [(part.start, part.stop, part.step) for part in self._parts]
            wrong = self._call("in_parts", bits[sensitive], plain[sensitive], parts=parts)
            for index in sorted(set(wrong[2].tolist())):
                yield from differing(_describe(self._parts[index]), wrong[:, wrong[2] == index])
        for form in self._views:
            for part in self._batches(len(bits)):
                yield from differing(
                    form, self._call("in_view", bits[part], plain[part], form=form)
                )
        for form in self._torch_views:
            wrong = self._call("in_torch_view", bits[sensitive], plain[sensitive], form=form)
            yield from differing(form, wrong)
        if self._large:
            wrong = self._call("in_large", bits, plain, sensitive)
            yield from differing("an array of over 2^20 elements", wrong)

    def _sweep(self, first: Codes, last: Codes) -> IntervalResults:
        anded, ored, done = self._call("sweep", first, last, most=2 * self._batch)
        return IntervalResults(anded, ored, done, seconds=None)


def _describe(part: range) -> str:
    words = f"an array of {plural(len(part), 'element')}"
    if part.start:
        words += f" at offset {part.start}"
    return f"{words}, strided" if part.step > 1 else words
