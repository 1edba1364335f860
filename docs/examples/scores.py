"""Attention scores that overflow f16."""

import torch

queries = torch.full((4, 512), 20.0).half()
print((queries @ queries.T).softmax(-1)[0])
