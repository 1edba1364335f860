"""Compare runs of real models: `python -m tests.worker.audit.two_runs.sweep [MODEL ...]`.

Sound pairs must not differ, and a change that is planted in a random module must be placed there.
It downloads the models, and exits with 1 if one of them misses its target.
"""

import argparse
import contextlib
import copy
import gc
import os
import random
import subprocess
import sys
import tempfile

import torch
import transformers
import transformers.modeling_utils
from torch.nn import functional as F

import dtprobe
from tests.worker.audit.two_runs.pairs import without_sampled_kernels

MODELS = {
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM"),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    "resnet": ("microsoft/resnet-50", "AutoModelForImageClassification"),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"),
}
TEXTS = [
    "The committee met on Tuesday, and agreed to repair the old bridge before winter.",
    "Nobody expected the letter to arrive so late, least of all the woman who had written it "
    "forty years earlier in a small town by the sea.",
]
F32, BF16, F16 = torch.float32, torch.bfloat16, torch.float16
# The share of planted changes that must be placed, by the type of the run that has them.
TARGETS = {F32: 19 / 20, BF16: 18 / 20}


class Subject:
    def __init__(self, name):
        self.name, (self._path, self._loader) = name, MODELS[name]
        self.is_text = name != "resnet"

    def load(self, dtype=F32, attention=None):
        options = {"attn_implementation": attention} if attention else {}
        if self.name == "minilm":  # its pooler reads the first position, even if that is padding
            options["add_pooling_layer"] = False
        loader = getattr(transformers, self._loader)
        return loader.from_pretrained(self._path, dtype=dtype, **options).eval()

    def inputs(self, dtype=F32, padding=None):
        """With `padding`, the first input comes in a batch."""
        if not self.is_text:
            noise = torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(0))
            images = F.interpolate(noise, size=96, mode="bicubic")
            return {"pixel_values": images[: 2 if padding else 1].to(dtype).clone()}
        tokenizer = transformers.AutoTokenizer.from_pretrained(self._path)
        tokenizer.padding_side = padding or "right"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        given = dict(tokenizer(TEXTS[: 2 if padding else 1], padding=True, return_tensors="pt"))
        return {**given, "position_ids": (given["attention_mask"].cumsum(1) - 1).clamp(min=0)}

    def run(self, dtype=F32, attention=None, padding=None, *, steps=0, within=None, compiled=False):
        """Return a function that runs the model once or, with `steps`, trains it."""
        model, inputs = self.load(dtype, attention), self.inputs(dtype, padding)
        forward = torch.compile(model) if compiled else model
        optimiser = torch.optim.AdamW(model.parameters(), 1e-5)

        def run():
            for _ in range(steps or 1):
                with torch.set_grad_enabled(steps > 0), (within or contextlib.nullcontext)():
                    output = forward(**inputs)[0].float()
                if steps:
                    output.log_softmax(-1)[..., 5].mean().neg().backward()
                    optimiser.step()
                    optimiser.zero_grad()

        return run

    def generate(self, dtype=F32, padding=None):
        model, inputs = self.load(dtype), self.inputs(padding=padding)
        del inputs["position_ids"]
        return lambda: model.generate(**inputs, max_new_tokens=8, do_sample=False, pad_token_id=0)


def audited(run, **trace):
    with without_sampled_kernels(), dtprobe.audit(quiet=True, **trace) as found:
        run()
    return found


def autocast():
    return torch.autocast("cpu", BF16)


def sound_pairs(subject, compiled):
    """Yield a name, and what makes each of the two runs."""
    variants = {"bf16": {"dtype": BF16}, "f16": {"dtype": F16}, "autocast": {"within": autocast}}
    variants["in a batch"] = {"padding": "right"}
    if subject.is_text:
        variants["eager attention"] = {"attention": "eager"}
        variants["eager attention in bf16"] = {"attention": "eager", "dtype": BF16}
        variants["padded left"] = {"padding": "left"}
        variants["padded left in bf16"] = {"padding": "left", "dtype": BF16, "attention": "eager"}
    if compiled:
        variants = {"compiled": {"compiled": True}}
    yield "twice", subject.run, subject.run
    for name, options in variants.items():
        yield name, subject.run, lambda options=options: subject.run(**options)
        if "padding" not in options and name != "f16":
            yield (
                f"{name}, trained",
                lambda: subject.run(steps=2),
                lambda options=options: subject.run(steps=2, **options),
            )
    if "Causal" in MODELS[subject.name][1] and not compiled:
        yield "generating in bf16", subject.generate, lambda: subject.generate(BF16)
        yield "generating in a batch", subject.generate, lambda: subject.generate(padding="left")


def describe(found):
    compared = found.comparison
    if not compared:
        return "nothing was paired"
    text = f"{compared.verdict}, {compared.paired}+{compared.bridged} of {compared.calls} calls"
    if compared.verdict == "differs":
        text += f": {compared.operation} in {compared.module}, {compared.phase} {compared.step}"
        text += f", {compared.difference} > {compared.explained}. {compared.reason}"
    return " ".join([text, compared.stopped or "", *(each.message for each in found.problems)])


def is_sound(found):
    """No kernel is sampled here, so the audit may say that it has judged nothing."""
    problems = [each for each in found.problems if each.code != "nothing-ran"]
    return bool(found.comparison) and found.comparison.verdict != "differs" and not problems


def check_sound_pairs(subject, path, options):
    good = True
    for name, *makers in sound_pairs(subject, options.compiled):
        if options.only and name not in options.only:
            continue
        for first, second in (makers, makers[::-1])[: 1 if name == "twice" else 2]:
            audited(first(), record=path)
            found = audited(second(), against=path)
            good &= is_sound(found)
            order = "" if first is makers[0] else ", reversed"
            print(f"{subject.name}, {name}{order}: {describe(found)}", flush=True)
    return good


def check_other_cpu(subject, path):
    """torch reads this variable as it starts, so the recorded run needs a process of its own."""
    run = f"Subject({subject.name!r}).run(steps=2)"
    code = f"from {__spec__.name} import *; audited({run}, record={path!r})"
    limits = {"ATEN_CPU_CAPABILITY": "default", "MKL_ENABLE_INSTRUCTIONS": "SSE4_2"}
    limits["ONEDNN_MAX_CPU_ISA"] = "SSE41"
    subprocess.run([sys.executable, "-c", code], env={**os.environ, **limits}, check=True)
    found = audited(subject.run(steps=2), against=path)
    print(f"{subject.name}, another instruction set: {describe(found)}", flush=True)
    return is_sound(found)


def plant(module, size, rng):
    """Move a module's output by this share of itself. Return a function that undoes that."""
    weights = [*module.parameters(recurse=False)]
    kind = rng.choice(["scale", "noise", "weights"] if weights else ["scale", "noise"])
    if kind == "weights":
        saved = copy.deepcopy(module.state_dict())
        for each in weights:
            each.data = each.data * (1 + size)
        return kind, lambda: module.load_state_dict(saved)

    def move(module, inputs, output):
        if kind == "scale":
            return output * (1 + size)
        noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
        return output * (1 + size * noise).to(output.dtype)

    return kind, module.register_forward_hook(move).remove


def check_planted(subject, path, tries):
    audited(subject.run(), record=path)
    good, rng = True, random.Random(subject.name)
    for dtype, target in TARGETS.items():
        model, inputs, placed = subject.load(dtype), subject.inputs(dtype), 0
        leaves = leaves_that_compute(model, inputs)
        for name, module in rng.choices(leaves, k=tries):
            size = 0.1 if dtype is BF16 else 10 ** rng.uniform(-3, -1)
            kind, undo = plant(module, size, rng)
            found = audited(torch.no_grad()(lambda m=model, i=inputs: m(**i)), against=path)
            undo()
            compared = found.comparison
            if (compared.verdict, compared.module) == ("differs", name):
                placed += 1
            else:
                print(f"  missed {kind} of {size:.2g} in {name}: {describe(found)}")
        print(f"{subject.name}, {dtype}: placed {placed} of {tries}", flush=True)
        good &= placed >= target * tries
    return good


def leaves_that_compute(model, inputs):
    """Leave out the modules that hand their input on, as dropout does in evaluation."""
    leaves, names = {}, {module: name for name, module in model.named_modules()}

    def note(module, given, output):
        if torch.is_tensor(output) and not isinstance(
            module, (torch.nn.Dropout, torch.nn.Identity)
        ):
            leaves[names[module]] = module

    hooks = [each.register_forward_hook(note) for each in names if not [*each.children()]]
    with torch.no_grad():
        model(**inputs)
    for each in hooks:
        each.remove()
    return [each for each in leaves.items() if not isinstance(each[1], torch.nn.Flatten)]


def check_size(path):
    model = Subject("smollm2").load().train()
    text, optimiser = torch.randint(1000, (2, 128)), torch.optim.AdamW(model.parameters())

    def step():
        model(text, labels=text).loss.backward()
        optimiser.step()

    audited(step, record=path)
    size = os.path.getsize(path)
    print(f"A training step of SmolLM2 on {text.numel()} tokens: {size / 1e6:.2f} MB")
    return size <= 2e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*MODELS][:3], help=", ".join(MODELS))
    parser.add_argument("--tries", type=int, default=20, help="changes to plant in each type")
    parser.add_argument("--only", nargs="*", help="the sound pairs to run, by name")
    parser.add_argument("--compiled", action="store_true", help="only eager against compiled")
    parser.add_argument("--size", action="store_true", help="only the trace's size")
    options, good = parser.parse_args(), True
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    gc.freeze()  # each block searches the objects for modules
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "run.trace")
        if options.size:
            return int(not check_size(path))
        for subject in map(Subject, options.models):
            if options.tries and not options.compiled:
                good &= check_planted(subject, path, options.tries)
            good &= check_sound_pairs(subject, path, options)
            if not options.only and not options.compiled:
                good &= check_other_cpu(subject, path)
    return int(not good)


if __name__ == "__main__":
    sys.exit(main())
