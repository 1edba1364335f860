"""Fine-tune a small bf16 checkpoint on the CPU in each of the ways that `policy` prints.

This runs as a script. It reads {name: [kind, text, arguments of from_pretrained]} from standard
input. For each it writes how far the movement of the weights is from that of training in f32, as a
share of that movement.
"""

import json
import sys
import tempfile

import torch
from accelerate import Accelerator
from accelerate.commands.launch import launch_command_parser
from accelerate.state import AcceleratorState
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
RATE, STEPS = 1e-5, 10
IN_F32 = """
model.float()
for batch in batches:
    optimizer.zero_grad()
    model(**batch).loss.backward()
    optimizer.step()
"""


def with_own_loop(text, model, optimizer, batch):
    exec(text, {"torch": torch, "model": model, "optimizer": optimizer, "batches": [batch] * STEPS})


def with_trainer(text, model, optimizer, batch):
    rows = [{key: values[at] for key, values in batch.items()} for at in range(8)]
    settings = {"max_steps": STEPS, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    settings |= eval(f"dict({text})") | {"save_strategy": "no", "disable_tqdm": True}
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(folder, **settings)
        Trainer(model, arguments, train_dataset=rows, optimizers=(optimizer, None)).train()


def with_accelerate(text, model, optimizer, batch):
    given = launch_command_parser().parse_args([*text.split(), "train.py"])
    accelerator = Accelerator(mixed_precision=given.mixed_precision, cpu=True)
    model, optimizer = accelerator.prepare(model, optimizer)
    for _ in range(STEPS):
        optimizer.zero_grad()
        accelerator.backward(model(**batch).loss)
        optimizer.step()


def movement(folder, train, text, loading):
    AcceleratorState._reset_state(reset_partial_state=True)
    model = AutoModelForCausalLM.from_pretrained(folder, **eval(f"dict({loading})")).train()
    before = torch.nn.utils.parameters_to_vector(model.parameters()).float()
    tokens = torch.randint(64, (8, 16), generator=torch.Generator().manual_seed(1))
    optimizer = torch.optim.Adam(model.parameters(), lr=RATE)
    train(text, model, optimizer, {"input_ids": tokens, "labels": tokens})
    return torch.nn.utils.parameters_to_vector(model.parameters()).float() - before


def main():
    kinds = {"loop": with_own_loop, "transformers": with_trainer, "accelerate": with_accelerate}
    torch.manual_seed(0)
    config = LlamaConfig(num_hidden_layers=1, vocab_size=64, **SIZES)
    with tempfile.TemporaryDirectory() as folder:
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        meant = movement(folder, with_own_loop, IN_F32, "")
        errors = {
            name: (movement(folder, kinds[kind], text, loading) - meant).norm() / meant.norm()
            for name, (kind, text, loading) in json.load(sys.stdin).items()
        }
    print(json.dumps({name: error.item() for name, error in errors.items()}))


if __name__ == "__main__":
    main()
