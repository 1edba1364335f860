"""--for adds the flags for the split and the length: with --context, or if a server needs them."""

import re
import subprocess

import pytest

from dtprobe import choose_policy
from tests.models.files import gguf
from tests.policy.helpers import codes, said
from tests.policy.sized import LLAMA_8B, LLAMA_70B
from tests.support import dtprobe, tool


@pytest.mark.parametrize(
    ("engine", "arch", "more", "text"),
    [
        ("vllm", "H100", {}, "--dtype bfloat16 --max-model-len 8192"),
        ("vllm", "4xL4", {"batch": 2},
         "--dtype bfloat16 --tensor-parallel-size 4 --max-model-len 8192 --max-num-seqs 2"),
        ("vllm", "3xL4", {}, "--dtype bfloat16 --pipeline-parallel-size 3 --max-model-len 8192"),
        ("sglang", "2xL40S", {"batch": 2},
         "--dtype bfloat16 --tp-size 2 --context-length 8192 --max-running-requests 2"),
        ("transformers", "H100", {}, "dtype=torch.bfloat16"),
        ("transformers", "2xL40S", {}, 'dtype=torch.bfloat16, device_map="auto"'),
        ("transformers", "16xH100", {"training": True}, "bf16=True, fsdp=True"),
        ("accelerate", "16xH100", {}, "--mixed_precision bf16 --use_fsdp --num_processes 16"),
    ],
)  # fmt: skip
def test_the_flags_for_a_context(sized, engine, arch, more, text):
    policy = sized(LLAMA_70B, 50, arch, for_=engine, context=8192, **more)
    assert policy.engine.text == text
    assert codes(policy) == []


@pytest.mark.parametrize(
    ("engine", "arch", "why"),
    [
        ("transformers", "2xT4", "does not split"),
        ("deepspeed", "8xH100", "does not split"),
        ("torch", "2xT4", "does not split"),
    ],
)
def test_without_a_context_the_line_is_unchanged_and_a_warning_says_why(sized, engine, arch, why):
    policy = sized(LLAMA_8B, 15, arch, for_=engine, batch=2)
    assert policy.engine.text == choose_policy(arch=arch, for_=engine).engine.text
    assert "needs-sizing" in codes(policy)
    assert why in said(policy)


@pytest.mark.parametrize(
    ("engine", "arch"), [("vllm", "H100"), ("transformers", "L4"), ("sglang", "L40S")]
)
def test_a_model_that_runs_with_the_defaults_gets_no_warning(sized, engine, arch):
    assert codes(sized(LLAMA_8B, 15, arch, for_=engine)) == []


@pytest.mark.parametrize(
    ("engine", "config", "gib", "arch", "sizes"),
    [
        ("vllm", LLAMA_8B, 15, "L4", "--max-model-len {longest}"),
        ("vllm", LLAMA_8B, 15, "2xA2", "--tensor-parallel-size 2 --max-model-len {longest}"),
        ("vllm", LLAMA_70B, 131.4, "8xH100", "--tensor-parallel-size 8"),
        ("vllm", LLAMA_70B, 131.4, "2xH100", "--tensor-parallel-size 2 --max-model-len 4096"),
        ("vllm", LLAMA_8B | {"model_type": "new"}, 15, "L4", "--max-model-len auto"),
        ("sglang", LLAMA_70B, 131.4, "4xH100", "--tp-size 4"),
        ("sglang", LLAMA_8B, 15, "2xA2", "--tp-size 2 --context-length {longest}"),
    ],
)
def test_a_server_gets_the_sizes_that_it_needs_to_start(sized, engine, config, gib, arch, sizes):
    policy = sized(config, gib, arch, for_=engine)
    assert policy.engine.text == "--dtype bfloat16 " + sizes.format(
        longest=policy.model.max_context
    )
    assert codes(policy) == (["fit-tight"] if arch == "2xH100" else [])
    assert policy.exit_code == 0


@pytest.mark.parametrize(
    ("engine", "config", "gib", "arch", "more"),
    [
        ("vllm", LLAMA_70B, 131.4, "H100", []),
        ("vllm", LLAMA_8B, 15, "L4", ["--context=131072"]),
        ("sglang", LLAMA_70B, 131.4, "2xH100", []),
        ("sglang", LLAMA_8B | {"model_type": "gemma2", "head_dim": 128}, 17.2, "3x4070", []),
    ],
)
def test_a_server_that_cannot_start_gets_nothing(sized, tmp_path, engine, config, gib, arch, more):
    assert sized(config, gib, arch, for_=engine).model.weight_bytes
    done = dtprobe("policy", "--model", tmp_path / "model", "--arch", arch, "--for", engine, *more)
    assert (done.code, done.out) == (1, "")
    assert ("cannot start" in done.err) == (arch != "3x4070")
    assert re.search("What (would|else might) fit", done.err)


@pytest.mark.parametrize(
    ("engine", "arch", "context", "starts"),
    [
        # The L4's log in startup_logs.csv has 38,944 tokens at a share of 0.92.
        ("vllm", "L4", 36_000, True),
        ("vllm", "L4", 48_000, False),
        # SGLang keeps 7.3 GiB of each, and the driver takes some of the rest.
        ("sglang", "4090", 4096, True),
        ("sglang", "L4", None, False),
    ],
)
def test_a_tight_fit_is_printed_only_if_it_starts(sized, engine, arch, context, starts):
    policy = sized(LLAMA_8B, 14.96, arch, for_=engine, context=context)
    assert (policy.model.tight, codes(policy)) == (True, ["fit-tight"])
    assert (bool(policy.engine.text), policy.exit_code) == (starts, 0 if starts else 1)
    assert ("To try it anyway: --dtype bfloat16 --" in said(policy)) != starts


def test_a_split_that_is_not_sized_is_not_called_impossible(sized):
    policy = sized(LLAMA_70B, 600, "16xH100", for_="sglang")
    assert (policy.model.fits, policy.engine.text) == (None, None)
    assert "cannot start" not in said(policy)
    assert "a split of your own" in said(policy)


def test_a_batch_that_does_not_fit_is_not_said_to_stop_the_start(sized):
    policy = sized(LLAMA_8B, 15, "L4", for_="vllm", context=8192, batch=32)
    assert "cannot hold 32 sequences: it needs" in said(policy)


def test_the_memory_for_training_does_not_stop_a_server(sized):
    policy = sized(LLAMA_8B, 15, "4090", for_="vllm", training=True)
    assert (policy.engine.text, policy.exit_code) == ("--dtype bfloat16", 0)


def test_a_warning_says_that_a_context_with_an_unknown_cache_may_not_start(sized):
    new = LLAMA_8B | {"model_type": "new"}
    assert codes(sized(new, 15, "L4", for_="vllm", context=100_000)) == ["fit-unknown"]


def test_sglangs_cache_is_unknown_for_sliding_windows(sized):
    config = LLAMA_8B | {"model_type": "mistral", "sliding_window": 4096}
    model = sized(config, 15, "H100", for_="sglang").model
    assert (model.fits, model.cache_bytes, model.max_context) == (None, None, None)


def test_a_longrope_model_needs_no_length_since_vllm_takes_its_short_context(sized):
    phi = {"rope_scaling": {"type": "longrope"}, "original_max_position_embeddings": 4096}
    assert sized(LLAMA_8B | phi, 15, "A10G", for_="vllm").engine.text == "--dtype bfloat16"


def test_the_length_is_never_one_that_the_engine_refuses(sized):
    policy = sized(LLAMA_8B, 15, "H200", for_="vllm", context=200_000)
    assert policy.engine.text.endswith("--max-model-len 131072")


def test_a_warning_names_the_gpus_if_they_are_not_the_first(sized):
    policy = sized(LLAMA_70B, 50, "L4,H100", for_="vllm", context=4096)
    assert "the sizes are for H100" in said(policy)


def test_a_warning_says_when_the_split_is_unknown(ask):
    assert codes(ask(LLAMA_70B, "8xH100", for_="vllm", context=4096)) == ["fit-unknown"]


def test_a_note_says_that_a_configuration_alone_may_not_start(ask):
    setting = ask(LLAMA_8B, "L4", for_="vllm").engine
    assert setting.text == "--dtype bfloat16 --max-model-len auto"
    assert "size is not known" in setting.note
    assert ask(LLAMA_8B, "H100", for_="vllm").engine.text == "--dtype bfloat16"


def test_a_note_says_that_an_architecture_alone_may_not_start(sized):
    assert "memory is not known" in sized(LLAMA_70B, 131.4, "sm_89", for_="vllm").engine.note


def tiny_llama(path, *, padding_gib=0, heads=2):
    """A model that llama.cpp can run. Its weights are zeros."""
    sizes = {"block_count": 2, "context_length": 8192, "embedding_length": 128, "vocab_size": 32}
    sizes |= {"feed_forward_length": 32, "attention.head_count": heads}
    keys = {f"llama.{key}": value for key, value in sizes.items()}
    keys |= {"llama.attention.layer_norm_rms_epsilon": 1e-5, "tokenizer.ggml.model": "none"}
    shapes = {"attn_norm": [128], "ffn_norm": [128], "ffn_down": [32, 128]}
    shapes |= {f"attn_{name}": [128, 128] for name in ("q", "k", "v", "output")}
    shapes |= {"ffn_gate": [128, 32], "ffn_up": [128, 32]}
    shapes = {f"blk.{at}.{name}": shape for name, shape in shapes.items() for at in (0, 1)}
    shapes |= {"token_embd": [128, 32], "output_norm": [128]}
    shapes |= {"padding": [padding_gib << 28]} if padding_gib else {}
    return gguf(path, {f"{n}.weight": ("f32", *shape) for n, shape in shapes.items()}, keys=keys)


def server_log(model, flags, socket):
    """Start llama-server, and return what it prints until it is ready or has ended."""
    words = [tool("llama.cpp/bin/llama-server"), "--model", model, "--host", socket, "--verbose"]
    words += ["--offline", "--threads", "1", *flags.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, text=True, errors="replace", **pipes) as server:
        log = ""
        while "is listening" not in log and (line := server.stdout.readline()):
            log += line
        server.kill()
    return log


@pytest.mark.parametrize(
    ("arch", "gib", "asked"),
    [
        ("L4", 0, {"context": 1000}),
        ("L4", 0, {"context": 1100, "batch": 3, "dtype": "bf16"}),
        ("L4", 0, {"context": 8192, "cache_dtype": "q8_0"}),
        ("L4", 0, {"context": 8192, "batch": 2, "cache_dtype": "q4_0"}),
        ("2xL4", 30, {"context": 2048, "force_f32": True}),
    ],
)
def test_llama_cpp_takes_its_flags_and_allocates_the_cache_that_was_counted(
    tmp_path, monkeypatch, arch, gib, asked
):
    as_asked = tiny_llama(tmp_path / "large.gguf", padding_gib=gib)
    policy = choose_policy(model=as_asked, arch=arch, for_="llama.cpp", **asked)
    assert ("--split-mode" in policy.engine.text) == (arch == "2xL4")
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    log = server_log(tiny_llama(tmp_path / "tiny.gguf"), policy.engine.text, "server.sock")
    assert "is listening" in log, log[-2000:]
    slots = re.findall(r"new slot, n_ctx = (\d+)", log)
    assert len(slots) == asked.get("batch", 1)
    assert 0 <= int(slots[0]) - asked["context"] < 256
    mebibytes = float(re.findall(r"KV buffer size = +([0-9.]+) MiB", log)[-1])
    assert policy.model.cache_bytes == pytest.approx(mebibytes * 2**20, rel=0.02)


@pytest.mark.parametrize(
    ("heads", "asked", "flags"),
    [
        (8, {"cache_dtype": "q8_0"}, "--cache-type-k q8_0 --cache-type-v q8_0 --flash-attn on"),
        (2, {"context": 256, "batch": 257}, "--ctx-size 65792 --parallel 257"),
    ],
)
def test_llama_cpp_does_not_start_with_what_is_refused(tmp_path, monkeypatch, heads, asked, flags):
    path = tiny_llama(tmp_path / "tiny.gguf", heads=heads)
    assert choose_policy(model=path, arch="L4", for_="llama.cpp", **asked).exit_code == 1
    monkeypatch.chdir(tmp_path)
    assert "is listening" in server_log(path, "", "usual.sock")
    # It may crash before its log has the reason.
    assert "is listening" not in server_log(path, flags, "refused.sock")
