"""What the audited programs are built from. The device is the first word of the command line."""

import contextlib
import sys

import numpy as np
import torch
from torch import nn

DEVICE = sys.argv[1]
PROGRAMS = {}


def program(function=None, *, planted=contextlib.nullcontext, name=None):
    if function is None:
        return lambda function: program(function, planted=planted)
    PROGRAMS[name or function.__name__] = function, planted
    return function


def randn(*shape, dtype=torch.float32, grad=False):
    return torch.randn(*shape).to(DEVICE, dtype).requires_grad_(grad)


def loaded_with_a_nan(*shape):
    values = np.ones(shape, np.float32)
    values[3, 4] = np.nan
    return torch.from_numpy(values)


def mlp(dtype=torch.float32):
    layers = {"up": nn.Linear(16, 32), "act": nn.GELU(), "down": nn.Linear(32, 16)}
    model = nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    return model.to(DEVICE, dtype)


def train(model, loss_of, scaler=None, steps=3, **options):
    optimiser = torch.optim.Adam(model.parameters(), **options)
    scaler = scaler or torch.amp.GradScaler(DEVICE, enabled=False)
    for _ in range(steps):
        scaler.scale(loss_of()).backward()
        scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(model.parameters(), 1e9).item()
        scaler.step(optimiser)  # in train
        scaler.update()
        optimiser.zero_grad()
