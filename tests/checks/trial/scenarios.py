"""Run the command on many tiny models in one process, and print what each run gave.

Importing torch and transformers takes longer than all of these together, so the worker's code is
called directly here. `test_command.py` covers the way through a real worker.
"""

import contextlib
import gc
import io
import json
import sys
import types
import wave
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from PIL import Image

from dtprobe.checks.trial import suite
from dtprobe.cli.main import main
from dtprobe.core.problems import RunError
from dtprobe.shared import memory
from dtprobe.system import isolation
from dtprobe.worker import trial
from dtprobe.worker.trial import loading, widening
from tests.checks.trial import tiny
from tests.checks.trial.tiny import PICTURE, TEXT, build, save
from tests.worker.audit.planting import WrongKernel

RUNS = {}


class DirectSession:
    """Calls the worker's code in this process."""

    version = torch.__version__
    title = f"torch {version}"

    def __init__(self, *_):
        self.library = types.SimpleNamespace(device=torch.device("cpu"), backend=torch.cpu)

    def call(self, _operation, **arguments):
        try:
            answer = trial.ask(self.library, **arguments)
        except RuntimeError as cause:
            raise RunError(str(cause)) from None
        return json.loads(json.dumps(answer, allow_nan=False))

    def close(self):
        pass


def in_this_process(jobs, *_, **__):
    for name, job in jobs.items():
        try:
            yield from ((name, item) for item in job())
        except RunError as cause:
            yield name, isolation.Failure("refused", str(cause))


def record(name, model, *options, text=False):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(["trial", str(model), "-d", "cpu", *map(str, options), *["--json"][text:]])
    RUNS[name] = {"code": code, "out": out.getvalue(), "err": err.getvalue()}


def texts(root):
    sound = save(root / "sound", tiny.llama())
    record("sound", sound)
    record("one file", sound / "model.safetensors", "--dtype", "bf16")
    record("prompts", sound, "--prompt", "a, b", "--prompt", "long " * 40, "--dtype", "f16")
    planted = save(root / "planted", tiny.overflowing())
    record("planted", planted)
    record("planted as text", planted, "--dtype", "f16", text=True)
    record("planted in bf16", planted, "--dtype", "bf16")
    record("clamped", save(root / "clamped", tiny.t5(3e4)))

    model = tiny.llama()
    model.model.embed_tokens.weight[0, 0] = 1e5  # of a token that no input has
    record("unused weight", save(root / "weight", model), "--prompt", "a", "--dtype", "f16")
    model = tiny.llama()
    model.model.layers[2].mlp.gate_proj.weight *= 3e3
    model.model.layers[2].mlp.up_proj.weight *= 3e3
    model.model.layers[2].mlp.down_proj.weight /= 100
    record("product", save(root / "product", model), "--dtype", "f16")
    model.lm_head.weight[0, 0] = torch.nan
    record("NaN weight", save(root / "broken", model), text=True)
    model = tiny.llama()
    model.model.embed_tokens.weight[0, 0] = torch.nan
    record("unused NaN", save(root / "unused", model), "--prompt", "a", "--dtype", "bf16")

    model = build("MixtralForCausalLM", **TEXT, num_key_value_heads=2, num_local_experts=2)
    for weight in model.model.layers[1].mlp.experts.parameters():
        weight *= 1e3
    record("experts", save(root / "experts", model), "--dtype", "f16", "--prompt", "abc")
    choices = save(root / "choices", build("BertForMultipleChoice", **TEXT))
    record("choices", choices, "--dtype", "bf16", "--prompt", "abc")
    few = build("LlamaForCausalLM", **TEXT | {"vocab_size": 9})
    record("another tokenizer", save(root / "few", few))

    encoder = build("RobertaForMaskedLM", **TEXT, max_position_embeddings=34)
    record("encoder", save(root / "encoder", encoder))
    sizes = {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "ffn_dim")}
    bart = build("BartForSequenceClassification", **sizes, d_model=32, vocab_size=len(tiny.LETTERS))
    record("classifier", save(root / "bart", bart), "--prompt", "ab1")  # "1" is its last token
    tiny.llama().save_pretrained(root / "bare")
    record("no tokenizer", root / "bare", "--dtype", "bf16")
    record("no tokenizer for a prompt", root / "bare", "--prompt", "a")
    (root / "bare/model.safetensors").unlink()
    record("no weights", root / "bare")
    for name, saved in (("new head", "BertModel"), ("other weights", "GPT2Model")):
        save(root / name, build(saved, **TEXT))
        config = transformers.BertConfig(**TEXT, architectures=["BertForSequenceClassification"])
        config.save_pretrained(root / name)
        record(name, root / name)


def wrong_kernels(root):
    faults = {
        "wrong bf16 kernel": half_too_large_in(torch.bfloat16),
        "kernel wrong in every type": lambda result: result.mul_(1.5),
        "kernel that gives NaN": lambda result: result.fill_(torch.nan),
    }
    for name, spoil in faults.items():
        with WrongKernel("silu", spoil):
            record(name, root / "sound", "--dtype", "bf16", "--prompt", "abc")


def emulation(root):
    """The library's own kernels get no work here, since a tiny model would never use that up."""
    for name, native in (("emulated", False), ("native", True)):
        with (
            mock.patch.object(suite, "is_native", return_value=native),
            mock.patch.object(widening, "_OWN_KERNELS_WORK", 0),
        ):
            record(name, root / "sound", "--dtype", "f16")
            record(f"{name} as text", root / "sound", "--dtype", "f16", text=True)
    planted = WrongKernel("mm", half_too_large_in(torch.float16))
    with mock.patch.object(suite, "is_native", return_value=False), planted:
        record("wrong emulated kernel", root / "sound", "--dtype", "f16", "--prompt", "abc")


def half_too_large_in(dtype):
    return lambda result: result.mul_(1.5 if result.dtype == dtype else 1)


def own_code(root):
    marker = root / "ran"
    hidden = tiny.own_code(
        root / "hidden", "x / (1e3 * x).pow(2).mean(-1, True).sqrt() * 1e3", marker
    )
    record("untrusted", hidden)
    RUNS["untrusted"]["ran"] = marker.exists()
    bodies = {
        "masks": "x, torch.full_like(x, -torch.inf), torch.finfo(x.dtype).min - 99 * x.abs()",
        "underflow": "x * 1e-4 * 1e-4 * 1e4 * 1e4",
        "invalid": "(x - 9).log()",
        "too wide": "torch.empty(1 << 60, dtype=torch.int8) if x.dtype == torch.float32 else x",
        "exhausted": "x if x.dtype == torch.float32 else torch.empty(1 << 60, dtype=torch.int8)",
    }
    record("hidden", hidden, "--trust-remote-code")
    for name, body in bodies.items():
        record(name, tiny.own_code(root / name, body), "--trust-remote-code")
    flushed = tiny.own_code(root / "later", "x if x.shape[1] == 1 else x * 1e-4 * 1e-4 * 1e4 * 1e4")
    prompts = ("--prompt", "a", "--prompt", "abc", "--prompt", "b")
    record("later tokens", flushed, "--trust-remote-code", "--dtype", "f16", *prompts)
    coarse = tiny.own_code(root / "coarse", "x + 96 - 96")
    record("coarse", coarse, "--trust-remote-code", "--dtype", "bf16", text=True)

    class Payload:
        def __reduce__(self):
            return Path.touch, (root / "unpickled",)

    for name, extra in (("pickle", {}), ("pickle with code", {"x": Payload()})):
        save(root / name, model := tiny.llama())
        (root / name / "model.safetensors").unlink()
        torch.save({**model.state_dict(), **extra}, root / name / "pytorch_model.bin")
        record(name, root / name, "--dtype", "bf16")
    RUNS["pickle with code"]["ran"] = (root / "unpickled").exists()


def pictures_and_sounds(root):
    square = {"height": 32, "width": 32}
    sees = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=square)
    vit = save(root / "vit", build("ViTForImageClassification", **PICTURE), sees)
    Image.new("P", (50, 40)).save(root / "own.png")
    record("image", vit)
    record("own image", vit, "--prompt", root / "own.png", "--dtype", "bf16")
    record("text for an image", vit, "--prompt", "a cat")

    both = {"text_config": TEXT, "vision_config": PICTURE}
    record("clip", save(root / "clip", build("CLIPModel", **both), sees, tiny.tokenizer()))
    words = tiny.tokenizer(extra_special_tokens={"image_token": "<image>"})
    both["text_config"] = {**TEXT, "vocab_size": len(words)}
    llava = build("LlavaForConditionalGeneration", **both, image_token_index=words.image_token_id)
    processor = transformers.LlavaProcessor(sees, words, patch_size=8)
    record("llava", save(root / "llava", llava, processor), "--dtype", "bf16")

    layers = {"conv_dim": (8, 8), "conv_stride": (20, 16), "conv_kernel": (20, 16)}
    speech = build("Wav2Vec2ForCTC", **TEXT, **layers, num_conv_pos_embeddings=4)
    hears = save(root / "speech", speech, transformers.Wav2Vec2FeatureExtractor())
    record("speech", hears)
    with wave.open(str(root / "own.wav"), "wb") as file:
        file.setparams((2, 2, 44100, 0, "NONE", ""))
        file.writeframes((np.sin(np.arange(88200) / 30) * 9000).astype("<i2").tobytes())
    record("own speech", hears, "--prompt", root / "own.wav", "--dtype", "bf16")


def memory_limits(root):
    weights = tiny.llama().num_parameters()
    load, copies = loading.ModelLoader.load, []

    def counting(*arguments):
        gc.collect()
        kind = transformers.LlamaForCausalLM
        copies.append(sum(type(o) is kind and o.device.type != "meta" for o in gc.get_objects()))
        return load(*arguments)

    for name, each in (("tight", 3), ("full", 1)):
        copies.clear()
        with (
            mock.patch.object(memory, "free_on_host", return_value=each * weights),
            mock.patch.object(loading.ModelLoader, "load", counting),
        ):
            record(name, root / "planted")
            record(f"{name} for f32", root / "planted", "--dtype", "f32", text=True)
        RUNS[name]["copies_at_each_load"] = list(copies)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with (
        mock.patch.object(suite, "Session", DirectSession),
        mock.patch.object(isolation, "run", in_this_process),
    ):
        for group in (
            texts,
            wrong_kernels,
            emulation,
            own_code,
            pictures_and_sounds,
            memory_limits,
        ):
            group(Path(sys.argv[1]))
    print(json.dumps(RUNS))
