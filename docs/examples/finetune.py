"""A fine-tune whose updates are too small for its bf16 weights."""

import torch

torch.manual_seed(0)
model = torch.nn.Linear(64, 64).bfloat16()
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5)
batch = torch.randn(32, 64).bfloat16()
for _ in range(1000):
    model(batch).float().square().mean().backward()
    optimiser.step()
    optimiser.zero_grad()
