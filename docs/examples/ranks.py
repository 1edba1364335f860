"""Training on several ranks, in which rank 1's third batch is all padding."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
optimiser = torch.optim.AdamW(model.parameters())
for step in range(1, 6):
    mask = torch.ones(8, 1) * ((dist.get_rank(), step) != (1, 3))
    loss = (model(torch.randn(8, 16)).square() * mask).sum() / mask.sum()
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
dist.destroy_process_group()
