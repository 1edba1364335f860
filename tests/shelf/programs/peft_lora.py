"""Fine-tune adapters with peft, and merge them."""

import torch
from digests import run, show
from peft import LoraConfig, get_peft_model
from tiny_llama import batch, llama, load, train, trainable


def fine_tune(base, **options):
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=4,
        lora_alpha=8,
        lora_dropout=0.1,
        target_modules=["q_proj", "v_proj", "down_proj"],
        **options,
    )
    model = get_peft_model(base, config)
    show("losses", train(model, torch.optim.AdamW(trainable(model), lr=1e-3)))
    show("adapters", *trainable(model))
    return model.eval()


def lora_then_merge():
    merged = fine_tune(llama()).merge_and_unload()
    with torch.no_grad():
        show("logits", merged(**batch([8, 8])).logits)


def lora_on_bf16():
    """peft keeps the adapters in f32."""
    fine_tune(load(llama(), dtype=torch.bfloat16))


def dora():
    fine_tune(llama(), use_dora=True)


if __name__ == "__main__":
    run(lora_then_merge, lora_on_bf16, dora)
