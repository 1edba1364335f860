"""The pattern kernels, judged by the host's own patterns and by the vendors' tools."""

import re

import numpy as np
import pytest

from dtprobe.backends import OpenDevice, compiler, kernel_wrapper
from dtprobe.backends.cpu.runtime import HostRuntime
from dtprobe.backends.cpu.target import cpu_target, host_target
from dtprobe.backends.cuda.target import cuda_target
from dtprobe.backends.hip.target import hip_target
from dtprobe.backends.memory import kernels
from dtprobe.backends.opencl.target import SPIRV
from dtprobe.backends.runtime import Launch
from dtprobe.checks.memory import readings
from dtprobe.checks.memory.patterns import Pattern
from dtprobe.system import rocm
from tests import support
from tests.backends import machine_code
from tests.backends.emulated import Aarch64
from tests.checks.memory import gpus

PATTERN = Pattern(0xFEDCBA9876543210).inverse()
WORDS = 3 * kernels.BLOCK_BYTES // 8


def both(target):
    return [kernels.build(target), kernels.build_shared(target, 64 << 10)]


@pytest.fixture(scope="module")
def host():
    runtime = HostRuntime()
    yield runtime, readings.PatternKernels(OpenDevice(host_target(), runtime, {}))
    runtime.close()


def test_the_kernel_writes_what_the_host_computes_also_past_4_gib(host):
    runtime, loaded = host
    buffer, written = runtime.allocate(8 * WORDS), np.zeros(WORDS, np.uint64)
    loaded.run(buffer, write=PATTERN, offset=5 << 40)
    runtime.download(written, buffer)
    assert (written == PATTERN.from_word(5 << 37).words(WORDS)).all()


@pytest.mark.parametrize("wrong", [[], [0], [WORDS - 1], range(31, 8200, 3), range(WORDS)])
def test_the_kernel_finds_what_the_host_finds(host, wrong):
    runtime, loaded = host
    words, buffer = PATTERN.words(WORDS), runtime.allocate(8 * WORDS)
    words[list(wrong)] ^= np.uint64(1 << 40 | 2)
    runtime.upload(buffer, words)
    found, expected = loaded.run(buffer, check=PATTERN), readings.check_on_host(words, PATTERN)
    assert found.wrong_words == expected.wrong_words
    assert found.wrong_bits == expected.wrong_bits
    assert found.examples[:1] == list(expected.examples[:1])


def test_an_arm_cpu_finds_a_wrong_word_and_writes_the_next_pattern(tmp_path):
    support.program("qemu-aarch64")
    target = cpu_target("aarch64-unknown-linux-gnu", "generic", {"neon": True})
    words, record = PATTERN.words(8192), readings.blank_records(1)
    words[777] = 1
    settings = np.array([*PATTERN, *Pattern(9)], np.uint64)
    launch = Aarch64(tmp_path).load(kernels.build(target))
    launch(Launch(kernels.CHECK_AND_WRITE, 1, [settings], [record, words]))
    assert readings.read_record(record[0], PATTERN).examples == [(6216, PATTERN.word(777), 1)]
    assert (words == Pattern(9).words(8192)).all()


@pytest.mark.parametrize("arch", ["sm_52", "sm_75", "sm_90", "sm_120"])
def test_nvidias_assembler_takes_them(arch):
    for ptx in both(cuda_target(arch)):
        assert machine_code.assemble(ptx, arch).startswith(b"\x7fELF")


def test_on_nvidia_the_loads_are_wide_and_shared_memory_is_really_read():
    buffers, shared = (
        machine_code.opcodes(machine_code.assemble(ptx, "sm_90"))
        for ptx in both(cuda_target("sm_90"))
    )
    assert "LDG.E.128" in buffers[kernels.CHECK]
    steps = [code[:3] for code in shared[kernels.SHARED] if code.startswith(("LDS", "STS", "BAR"))]
    assert re.fullmatch("(STS)+BAR(LDS|STS)+BAR(LDS)+", "".join(steps))


@pytest.mark.parametrize("arch", ["gfx803", "gfx90a", "gfx942", "gfx1030", "gfx1201", "gfx1250"])
def test_amds_linker_takes_them(arch):
    linker = rocm.load(rocm.COMGR, str(support.tool("conda/lib/libamd_comgr.so")))
    machine_code.assert_links(linker, arch, both(hip_target(arch)))


@pytest.mark.parametrize("arch", ["gfx942", "gfx1030", "gfx1100", "gfx1201"])
def test_on_amd_the_shared_memory_has_its_size_and_its_barriers(monkeypatch, arch):
    def assembly(target, functions):
        return compiler.emit(target, kernel_wrapper.module(target, functions), text=True)

    monkeypatch.setattr(compiler, "build", assembly)
    text = kernels.build_shared(hip_target(arch), 64 << 10).decode()
    assert ".group_segment_fixed_size: 65536" in text
    # On RDNA, only CU mode keeps a work-group to one unit's half of the memory.
    assert (".amdhsa_workgroup_processor_mode 0" in text) == (arch != "gfx942")
    assert len(re.findall(r"s_barrier(_wait)?\b", text)) == 2


def test_the_spirv_is_valid():
    validate = support.tool("conda/bin/spirv-val")
    for code in both(SPIRV):
        done = support.run([validate, "--target-env", "opencl2.2", "-"], stdin=code)
        assert done.code == 0, done.err


def test_the_oldest_llvm_compiles_them_for_each_gpu(stubs, pocl):
    stubs.env["PYTHONPATH"] = support.tool("llvmlite-0.45")
    del stubs.env["OCL_ICD_VENDORS"]
    for device, checks in [
        ("cuda:0", "copy-host,shared-memory"),
        ("opencl:0", "copy-host,shared-memory,memory"),
    ]:
        run = gpus.nvidia(stubs).dtprobe("verify", "-d", device, "--check", checks)
        assert run.code == 0, run.out
