"""Move patterns from one open GPU to the others, in every way that is offered."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from dtprobe import backends
from dtprobe.backends.runtime import Buffer, DirectCopies
from dtprobe.checks.memory import names, patterns
from dtprobe.checks.memory.evidence import MemoryEvidence
from dtprobe.checks.memory.patterns import Pattern
from dtprobe.checks.memory.readings import PatternKernels, Reading, whole_blocks
from dtprobe.checks.verify.options import Options
from dtprobe.core.devices import Device
from dtprobe.documents.verify import CheckResult

_BYTES = 4 << 20


class OpenGpu(NamedTuple):
    id: str
    runtime: DirectCopies
    kernels: PatternKernels
    buffer: Buffer


def open_gpu(device: Device, options: Options) -> OpenGpu:
    opened = backends.open(device)
    buffer = opened.runtime.allocate(whole_blocks(min(_BYTES, options.buffer_bytes)))
    assert isinstance(opened.runtime, DirectCopies)
    return OpenGpu(device.id, opened.runtime, PatternKernels(opened), buffer)


def send_to_each(
    own: OpenGpu, peers: Sequence[OpenGpu], options: Options
) -> Iterator[tuple[str, str] | CheckResult]:
    """Yield a description and the peer before each step, and the result so far after each peer."""
    began, evidence = time.perf_counter(), MemoryEvidence(own.buffer.nbytes)
    sequence = patterns.sequence(options.seed, f"{names.COPY_PEER} {own.id}")
    forms: list[str] = []
    faulty: list[str] = []
    for done, peer in enumerate(peers, 1):
        yield f"giving {own.id} access to {peer.id}", peer.id
        wrong_before = evidence.wrong_words
        for form, transfer in _transfers(own, peer).items():
            yield form, peer.id
            forms.append(form)
            for pattern in (next(sequence), next(sequence)):
                evidence.note_written(pattern)
                evidence.add(transfer(pattern), form)
        if evidence.wrong_words > wrong_before:
            faulty.append(peer.id)
        tested = [each.id for each in peers[:done]]
        yield replace(
            evidence.transfer_result(device=own.id, check=names.COPY_PEER, forms=forms),
            peers=tuple(tested),
            faulty_peers=tuple(faulty),
            seconds=time.perf_counter() - began,
            repeat=options.command(",".join([own.id, *(faulty or tested)]), names.COPY_PEER),
        )


def _transfers(own: OpenGpu, peer: OpenGpu) -> dict[str, Callable[[Pattern], Reading]]:
    """Return each way in which `own` can move a pattern. The GPU that receives it checks it."""

    def by_the_driver(pattern: Pattern) -> Reading:
        own.kernels.run(own.buffer, write=pattern)
        own.runtime.copy_to_peer(peer.buffer, peer.runtime, own.buffer)
        return peer.kernels.run(peer.buffer, check=pattern)

    def by_writing(pattern: Pattern) -> Reading:
        own.kernels.run(peer.buffer, write=pattern)
        return peer.kernels.run(peer.buffer, check=pattern)

    def by_reading(pattern: Pattern) -> Reading:
        peer.kernels.run(peer.buffer, write=pattern)
        return own.kernels.run(peer.buffer, check=pattern)

    transfers: dict[str, Callable[[Pattern], Reading]] = {}
    transfers[f"the driver's copy from {own.id} to {peer.id}"] = by_the_driver
    # With access, the driver's copy goes directly too, and not through the host. Frameworks enable
    # access wherever it is offered, and that path is the one which has corrupted users' data.
    if own.runtime.enable_access(peer.runtime):
        transfers[f"direct writes by {own.id} to {peer.id}"] = by_writing
        transfers[f"direct reads by {own.id} from {peer.id}"] = by_reading
    return transfers
