"""A language model with random weights, and data for it."""

import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.utils.logging import disable_progress_bar

disable_progress_bar()  # it prints running times

VOCABULARY = 128
PAD = 0


def llama(**options):
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=64,
        pad_token_id=PAD,
        **options,
    )
    return LlamaForCausalLM(config)


def load(model, **options):
    """Save a model and load it, as one loads a published checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return LlamaForCausalLM.from_pretrained(folder, **options)


def batch(lengths, pad_left=False):
    """Random tokens, padded to the longest of `lengths`."""
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    if pad_left:
        mask = mask.flip(1)
    tokens = torch.randint(3, VOCABULARY, mask.shape).masked_fill(~mask, PAD)
    return {"input_ids": tokens, "attention_mask": mask.long()}


def labelled_batch(lengths):
    inputs = batch(lengths)
    labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
    return {**inputs, "labels": labels}


def train(model, optimizer, steps=3):
    """Return each step's loss."""
    model.train()
    losses = []
    for _ in range(steps):
        loss = model(**labelled_batch([16, 11])).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def trainable(model):
    return [weight for weight in model.parameters() if weight.requires_grad]
