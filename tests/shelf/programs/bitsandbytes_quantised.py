"""Train and run quantised models with bitsandbytes."""

import bitsandbytes as bnb
import torch
from digests import run, show
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from tiny_llama import batch, llama, load, train, trainable
from transformers import BitsAndBytesConfig


def quantised(dtype, **options):
    config = BitsAndBytesConfig(**options)
    return load(llama(use_cache=False), quantization_config=config, device_map="cpu", dtype=dtype)


def nf4(**options):
    return quantised(
        torch.bfloat16,
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=torch.bfloat16,
        **options,
    )


def infer(model):
    with torch.no_grad():
        show("logits", model(**batch([12, 7])).logits)


def qlora():
    base = prepare_model_for_kbit_training(
        nf4(bnb_4bit_use_double_quant=True),
        activation_checkpointing_kwargs={"use_reentrant": False},
    )
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"))
    show("losses", train(model, torch.optim.AdamW(trainable(model), lr=1e-3)))
    show("adapters", *trainable(model))


def nf4_inference():
    infer(nf4())


def int8_inference():
    # The threshold is low enough that some of this small model's activations count as outliers.
    infer(quantised(torch.float16, load_in_8bit=True, llm_int8_threshold=3.0))


def adam_8bit():
    model = llama()
    show("losses", train(model, bnb.optim.AdamW8bit(model.parameters(), lr=1e-3)))
    show("weights", *model.parameters())


if __name__ == "__main__":
    run(qlora, nf4_inference, int8_inference, adam_8bit)
