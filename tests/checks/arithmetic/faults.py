"""Faults in multiply-add instructions, planted in the kernels and compiled with them."""

import os
from dataclasses import replace

from dtprobe.backends.arithmetic import program
from dtprobe.backends.arithmetic.instructions import Registers
from dtprobe.backends.cpu.target import ArmTarget, host_target
from dtprobe.backends.ir import Builder, Value, constant
from tests.checks import libc

CPUS = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
# Even the narrowest vector, which holds two f64, has a lane 1.
BAD_CPU, BAD_LANE = CPUS[-1:] or [0], 1
ONCE_IN = 10**9


def on_bad_cpu(b):
    """Ask the system which CPU this is, and do not trust the code under test."""
    return b.compare("eq", libc.call(b, "sched_getcpu"), BAD_CPU[0])


class Faulty(Registers):
    def __init__(self, correct):
        self.correct = correct

    def begin(self, b):
        self.here = on_bad_cpu(b)

    def step(self, b, pairs, sums):
        return self.correct.step(b, pairs, sums)

    def flip(self, b, total, when, lanes, bit=0):
        mask = (f"{total.element} {(at in lanes) << bit}" for at in range(total.lanes))
        return b.op("xor", total, b.select(when, total._replace(ref=f"<{', '.join(mask)}>"), 0))


class AlwaysWrong(Faulty):
    def read(self, b, total, slot):
        return self.flip(b, total, self.here, range(total.lanes))


class OneLane(Faulty):
    def read(self, b, total, slot):
        return self.flip(b, total, self.here, [BAD_LANE])


class RareFlip(Faulty):
    """Flip one bit of one intermediate result, once in 10^9 operations of one core."""

    def step(self, b, pairs, sums):
        first, *rest = super().step(b, pairs, sums)
        b.declarations.add("@done = internal global [2 x [64 x i32]] zeroinitializer")
        place = b.select(self.here, constant(64, "i32"), 0)
        done = b.load(Value("@done", "ptr"), place, element="i32")
        done = b.op("add", done, 2 * len(pairs) * first.lanes)
        due = b.compare("uge", done, ONCE_IN)
        b.store(Value("@done", "ptr"), place, b.select(due, 0, done))
        return [self.flip(b, first, b.op("and", due, self.here), [BAD_LANE], 9), *rest]


class Illegal(Faulty):
    def begin(self, b):
        b.lines += [f"br {on_bad_cpu(b)}, label %illegal, label %legal", "illegal:"]
        b.call_for_effect("llvm.trap")
        b.lines += ["unreachable", "legal:"]


class OtherOrder(Faulty):
    """Each pair of 16-bit terms is added the other way round."""

    def step(self, b, pairs, sums):
        def swap(words):
            return b.op("or", b.op("shl", words, 16), b.op("lshr", words, 16))

        return super().step(b, [(swap(x), swap(y), at) for x, y, at in pairs], sums)


class OtherRounding(Faulty):
    """A fused multiply-add becomes a multiply and an add, or the other way round."""

    def step(self, b, pairs, sums):
        def apply(b, *words):
            x, y, z = (b.view(each, "float") for each in words)
            if host_target().has("fma") or isinstance(host_target(), ArmTarget):
                return b.op("fadd", b.op("fmul", x, y), z)
            # Without FMA, f64 holds the exact product, and so comes close enough to fusing.
            x, y, z = (b.cast("fpext", each, "double") for each in (x, y, z))
            return b.cast("fptrunc", b.op("fadd", b.op("fmul", x, y), z), "float")

        return Registers(apply).step(b, pairs, sums)


class SkipsProducts(Faulty):
    def step(self, b, pairs, sums):
        return super().step(b, pairs[:-1] or pairs, sums)


class NoFault(Faulty):
    pass


def prelude(name, **changes):
    return f"from tests.checks.arithmetic import faults\nfaults.plant({name!r}, **{changes!r})"


def plant(name, model="defined", skip_repeats=False, only=None):
    """`model` says how the instruction's model is known: "defined", "fitted" or None.

    With `only`, the other checks have no fault, and all share one mnemonic, as Arm's `fmla` do.
    """
    table, build = program.instructions, program.compiler.build

    def faulty(instruction):
        known = model and replace(instruction.model, defined=model == "defined")
        fault = globals()[name] if only in (None, instruction.check) else NoFault
        mnemonic = "fmla" if only else instruction.name
        return replace(
            instruction, name=mnemonic, model=known, registers=fault(instruction.registers)
        )

    program.instructions = lambda *where: [faulty(each) for each in table(*where)]
    program.compiler.build = lambda target, kernels, *_, **__: build(target, kernels)
    if skip_repeats:
        load = Builder.load

        def halving(b, buffer, index, **how):
            found = load(b, buffer, index, **how)
            if buffer.ref != "%buffer0":
                return found
            return b.op("lshr", found, found._replace(ref="<i32 0, i32 0, i32 1, i32 0>"))

        Builder.load = halving


def plant_on_gpu(unit):
    """Flip one bit of each thread's first result, on one SM or compute unit."""
    table = program.instructions

    def faulty(target, instruction):
        correct, reader = instruction.registers.read, target.unit_reader

        def read(b, total, slot):
            here = b.compare("eq", reader(b), unit)
            first = b.select(here, constant(1, total.element), 0)
            return b.op("xor", correct(b, total, slot), b.pick(first, range(total.lanes)))

        instruction.registers.read = read if reader else correct
        return instruction

    program.instructions = lambda target, device: [faulty(target, i) for i in table(target, device)]
