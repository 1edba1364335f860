"""Every kernel compiles for every GPU, to the instruction that it names."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from dtprobe.catalog.gpus import BY_ARCH
from dtprobe.checks.conversions.kernels import Kernels
from dtprobe.checks.conversions.names import CHECKS
from dtprobe.checks.options import Options
from dtprobe.core.problems import RunError
from dtprobe.execution.native import OpenDevice
from dtprobe.execution.native.kernels import compiler, shell, targets
from dtprobe.execution.native.kernels.conversions import amd, program
from dtprobe.execution.native.runtimes import comgr
from tests import support

SM = [arch for arch in BY_ARCH if arch.startswith("sm_")]
GFX = [arch for arch in BY_ARCH if arch.startswith("gfx") and arch not in targets.NOT_IN_LLVM]


def build(target, check):
    conversion, *_ = program.operations(target, check) or [check]
    return program.build(target, conversion, sweep=check.source.bits == 32)


def programs(target):
    return [build(target, check) for check in CHECKS.values()]


@cache
def ptxas(sm):
    """CUDA 13 dropped the targets below sm_75, and renamed sm_101."""
    release = "cuda_nvcc" if sm < 75 or sm == 101 else "cu13"
    path = support.package("nvidia") / release / "bin/ptxas"
    return support.need(path.exists() and path, f"ptxas in nvidia/{release}")


@pytest.mark.parametrize("arch", SM)
def test_ptx_assembles(arch, tmp_path):
    assembler = ptxas(int(arch[3:]))

    def assemble(built):
        text, path = built.code.decode(), tmp_path / f"{built.conversion.name}.ptx"
        assert (built.instruction or "") in text
        assert not re.search(r"\bcall\b|\.extern", text)
        path.write_text(text)
        # The driver picks the architecture-specific target for PTX that asks for one.
        target = arch + "a" * (f".target {arch}a" in text)
        return support.run([assembler, "-arch", target, path, "-o", path.with_suffix(".cubin")]).err

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(assemble, programs(targets.nvidia(arch)))) == {""}


@pytest.fixture
def assemblies(monkeypatch):
    """The assembly of each program that is built."""
    texts = []

    def compile_both(target, functions, _names):
        ir = shell.module(target, functions)
        texts.append(compiler.emit(target, ir, text=True).decode())
        return compiler.emit(target, ir)

    monkeypatch.setattr(compiler, "build", compile_both)
    return texts


@pytest.mark.parametrize("arch", GFX)
def test_amdgpu_code_compiles_and_links(arch, assemblies, monkeypatch):
    built = programs(targets.amd(arch))
    for each, text in zip(built, assemblies, strict=True):
        assert (each.instruction or "") in text
        assert not re.search(r"s_swap_?pc|s_call", text)
        for line in re.findall(r"v_cvt_scale\w*pk(?:8|16|32)_.*", text):
            ranges = re.findall(r" v\[?(\d+)(?::(\d+))?", line)
            result, *operands = ({*range(int(a), int(b or a) + 1)} for a, b in ranges)
            assert all(result.isdisjoint(operand) for operand in operands), line
    monkeypatch.setenv("ROCM_PATH", str(support.tool("conda/lib/libamd_comgr.so").parent.parent))
    try:
        images = [comgr.link(each.code) for each in built]
    except RunError as cause:
        assert f"does not know {arch}" in str(cause)
        assert arch in ("gfx950", "gfx1153", "gfx1250", "gfx1251")
    else:
        assert {image[16] for image in images} == {3}  # ET_DYN


def test_spirv_is_valid_however_many_modules_come_before(tmp_path):
    validate = support.tool("conda/bin/spirv-val")
    for built in programs(targets.SPIRV):
        done = support.run([validate, "--target-env", "opencl2.2", "-"], stdin=built.code)
        assert done.code == 0, done.err


@pytest.mark.parametrize(
    ("arch", "check", "instruction"),
    [
        ("sm_75", "f32-to-bf16", None), ("sm_80", "f32-to-bf16", "cvt.rn.bf16.f32"),
        ("sm_89", "f64-to-bf16", None), ("sm_90", "f64-to-bf16", "cvt.rn.bf16.f64"),
        ("sm_90", "i64-to-bf16", "cvt.rn.bf16.s64"), ("sm_90", "f16-to-bf16", "cvt.rn.bf16.f16"),
        ("sm_86", "f32-to-e4m3fn", None), ("sm_90", "f32-to-e2m1", None),
        ("sm_121", "f32-to-e2m1", "cvt.rn.satfinite.e2m1x2.f32"),
        ("sm_130", "f32-to-bf16", "cvt.rn.bf16.f32"), ("sm_130", "f32-to-e2m1", None),
        ("gfx942", "f32-to-bf16", None), ("gfx950", "f32-to-bf16", "v_cvt_pk_bf16_f32"),
        ("gfx942", "f32-to-e4m3fn", None), ("gfx942", "f32-to-e4m3fnuz", "v_cvt_pk_fp8_f32"),
        ("gfx950", "f32-to-e4m3fn", "v_cvt_pk_fp8_f32"), ("gfx950", "f32-to-e4m3fnuz", None),
    ],
)  # fmt: skip
def test_each_target_uses_its_own_instructions(arch, check, instruction):
    target = (targets.nvidia if arch.startswith("sm") else targets.amd)(arch)
    assert build(target, CHECKS[check]).instruction == instruction


def test_an_amd_gpu_newer_than_llvm_says_why_it_cannot_run():
    with pytest.raises(RunError, match="cannot compile for gfx1300"):
        targets.amd("gfx1300")


def test_hardware_is_not_claimed_without_the_instruction_in_the_assembly(monkeypatch):
    # For gfx942, LLVM lowers gfx950's conversion to integer code.
    monkeypatch.setattr(program, "instructions", lambda _: list(amd.table(targets.amd("gfx950"))))
    target = targets.amd("gfx942")
    with pytest.raises(RunError, match="did not use v_cvt_pk_bf16_f32"):
        program.build(target, CHECKS["f32-to-bf16"], sweep=False)


def test_launches_stay_short_enough_for_a_watchdog():
    class SlowGpu:
        seconds = []  # noqa: RUF012

        def load(self, _code):
            return self.launch

        def launch(self, launch):
            self.seconds.append(launch.inputs[0][:, 1].sum(dtype=np.int64) / 1e8)
            return self.seconds[-1]

    opened = OpenDevice(targets.nvidia("sm_50"), SlowGpu(), {})
    subject = Kernels(opened, CHECKS["f32-to-bf16"], Options(buffer_bytes=1 << 20)).subject()
    first = np.arange(0, 2**32, 2**16, dtype=np.uint32)
    subject.sweep(first, first + 0xFFFF)
    assert sum(SlowGpu.seconds) == pytest.approx(2**32 / 1e8)
    assert max(SlowGpu.seconds) < 0.2
