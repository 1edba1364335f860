"""Damage a real buffer, on any device, between the pass that writes it and the one that reads."""

import numpy as np

from dtprobe import backends
from dtprobe.backends.ir import Builder
from dtprobe.backends.memory import kernels
from dtprobe.checks.memory.readings import PatternKernels


def flip_bit(offset, bit):
    """Flip one bit of the word at this offset of the memory under test, once."""
    open_device, run, runtimes = backends.open, PatternKernels.run, []

    def noting(device):
        opened = open_device(device)
        runtimes.append(opened.runtime)
        return opened

    def flipping(kernels, buffer, **how):
        place = offset - how.get("offset", 0)
        if runtimes and how.get("check") and how.get("write") and 0 <= place < buffer.nbytes:
            runtime, word = runtimes.pop(), np.zeros(1, np.uint64)
            runtime.download(word, buffer, place)
            runtime.upload(buffer, word ^ np.uint64(1 << bit), place)
        return run(kernels, buffer, **how)

    backends.open, PatternKernels.run = noting, flipping


def prelude(offset, bit):
    return f"from tests.checks.memory import faults\nfaults.flip_bit({offset}, {bit})"


def stick_shared_bit(unit):
    """On one SM or compute unit, the lowest bit of each word of shared memory is always 1."""
    build, store = kernels.build_shared, Builder.store

    def building(target, nbytes):
        def sticking(b, buffer, index, value, **how):
            if buffer.element == "ptr addrspace(3)":
                here = b.compare("eq", target.unit_reader(b), unit)
                value = b.op("or", value, b.resize(here, 64))
            store(b, buffer, index, value, **how)

        Builder.store = sticking
        return build(target, nbytes)

    kernels.build_shared = building
