"""Generate text with transformers."""

import torch
from digests import run, show
from tiny_llama import batch, llama, load


def generate(model, inputs, **options):
    output = model.eval().generate(
        **inputs, max_new_tokens=8, return_dict_in_generate=True, output_logits=True, **options
    )
    show("tokens", output.sequences)
    show("logits", *output.logits)


def greedy():
    generate(llama(), batch([6]))


def top_p():
    generate(
        llama(), batch([6, 6]), do_sample=True, temperature=0.7, top_p=0.9, repetition_penalty=1.2
    )


def beams():
    generate(llama(), batch([6]), num_beams=3, min_new_tokens=4, no_repeat_ngram_size=2)


def left_padded():
    for attention in ("sdpa", "eager"):
        generate(llama(attn_implementation=attention), batch([9, 3, 6], pad_left=True))


def left_padded_in_16_bits():
    for dtype in (torch.bfloat16, torch.float16):
        model = load(llama(), dtype=dtype)
        generate(model, batch([9, 3, 6], pad_left=True), do_sample=True, top_k=20, top_p=0.9)


if __name__ == "__main__":
    run(greedy, top_p, beams, left_padded, left_padded_in_16_bits)
