"""A model whose norm has the epsilon that the command line gives."""

import sys

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential()
model.up = nn.Linear(64, 64)
model.norm = nn.LayerNorm(64, eps=float(sys.argv[1]))
model.down = nn.Linear(64, 8)
model(torch.randn(4, 64))
