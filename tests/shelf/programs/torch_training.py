"""Training loops in plain PyTorch."""

import torch
from digests import run, show
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

WIDTH = 32
CLASSES = 5


def classifier():
    return nn.Sequential(
        nn.Linear(WIDTH, 64), nn.LayerNorm(64), nn.GELU(), nn.Dropout(0.1), nn.Linear(64, CLASSES)
    )


def f16_with_grad_scaler():
    """The scale starts too high, so the first steps overflow and are skipped."""
    model = classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20)
    for _ in range(10):
        with torch.autocast("cpu", dtype=torch.float16):
            loss = cross_entropy(model(torch.randn(8, WIDTH)), torch.randint(CLASSES, (8,)))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    assert 2.0**10 < scaler.get_scale() < 2.0**20, "some steps are skipped, and some are not"
    show("loss and scale", loss, scaler.get_scale())
    show("weights", *model.parameters())


def gradient_checkpointing():
    """The backward pass runs each layer again, with the same dropout."""
    layers = nn.ModuleList(
        nn.TransformerEncoderLayer(WIDTH, nhead=4, dim_feedforward=64, batch_first=True)
        for _ in range(2)
    )
    embedding, head = nn.Embedding(CLASSES, WIDTH), nn.Linear(WIDTH, CLASSES)
    model = nn.ModuleList([embedding, layers, head])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    causal = nn.Transformer.generate_square_subsequent_mask(10)
    for reentrant in (False, True):
        tokens = torch.randint(CLASSES, (3, 11))
        hidden = embedding(tokens[:, :-1])
        for layer in layers:
            hidden = checkpoint(layer, hidden, causal, use_reentrant=reentrant)
        optimizer.zero_grad()
        cross_entropy(head(hidden).transpose(1, 2), tokens[:, 1:]).backward()
        optimizer.step()
    show("weights", *model.parameters())


class NoisyPoints(Dataset):
    def __init__(self):
        self.points = torch.randn(24, WIDTH)

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        return self.points[index] + 0.1 * torch.randn(WIDTH), index % CLASSES


def data_loader_with_workers():
    model = classifier()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, foreach=True)
    loader = DataLoader(NoisyPoints(), batch_size=8, shuffle=True, num_workers=2)
    for _ in range(2):
        for points, labels in loader:
            optimizer.zero_grad()
            cross_entropy(model(points), labels).backward()
            optimizer.step()
    show("weights", *model.parameters())


if __name__ == "__main__":
    run(f16_with_grad_scaler, gradient_checkpointing, data_loader_with_workers)
