"""Train a small model. Its numbers need no generator, so they are alike in every release of torch.

tests/saved/small-model-1.trace is a recording of this program with no arguments.
"""

import os
import signal
import sys

import torch
from torch import nn


def numbers(shape, start):
    count = torch.Size(shape).numel()
    return (torch.arange(start, start + count).square() % 1009 / 1009 - 0.5).view(shape)


torch.set_num_threads(1)
layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
model = nn.Sequential(nn.Linear(8, 16), layer, nn.Tanh(), nn.Linear(16, 4))
for at, weight in enumerate(model.parameters()):
    weight.data = numbers(weight.shape, 100 * at)
rank = int(os.environ.get("RANK", "0"))
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
optimiser = torch.optim.SGD(model.parameters(), 0.01)
for step in range(1, 3):
    if step == 2 and f"epsilon-{rank}" in sys.argv:
        layer.norm2.eps = 0.01
    output = model(numbers((2, 6, 8), 7 * step + rank))
    if step == 2 and "crash" in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)
    optimiser.zero_grad()
    output.square().mean().backward()
    optimiser.step()
