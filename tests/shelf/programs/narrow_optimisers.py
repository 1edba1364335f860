"""Train bf16 weights at a rate that bf16 would round away, with optimisers that prevent it."""

import copy

import optimi
import torch
from adamw_bf16 import AdamWBF16
from digests import run, show
from torch import nn

RATE, STEPS = 1e-5, 60


def movement(model, make, **options):
    start = nn.utils.parameters_to_vector(model.parameters()).detach().float()
    optimiser = make(model.parameters(), lr=RATE, weight_decay=0, **options)
    inputs = torch.linspace(-1, 1, 8 * 32).view(8, 32).to(model[0].weight.dtype)
    for _ in range(STEPS):
        (model(inputs) - 1).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
    return nn.utils.parameters_to_vector(model.parameters()).detach().float() - start


def train(make, **options):
    model = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 32)).bfloat16()
    meant = movement(copy.deepcopy(model).float(), torch.optim.AdamW)
    moved = movement(model, make, **options)
    assert moved @ meant.sign() > 0.8 * meant.abs().sum(), "they move as they do in f32"
    show("movement", moved)


def kahan():
    train(optimi.AdamW, foreach=False)


def kahan_on_lists():
    train(optimi.AdamW, foreach=True)


def stochastic_rounding():
    train(AdamWBF16)


if __name__ == "__main__":
    run(kahan, kahan_on_lists, stochastic_rounding)
