"""Train and run image classifiers with timm."""

import timm
import torch
from digests import run, show
from timm.data import Mixup
from timm.loss import SoftTargetCrossEntropy
from timm.optim import create_optimizer_v2
from timm.utils import ModelEmaV3

CLASSES = 10


def images():
    return torch.randn(4, 3, 32, 32)


def train_and_infer(model, optimizer, bf16):
    autocast = torch.autocast("cpu", dtype=torch.bfloat16, enabled=bf16)
    mixup = Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, num_classes=CLASSES)
    average = ModelEmaV3(model, decay=0.99)
    for _ in range(3):
        inputs, targets = mixup(images(), torch.randint(CLASSES, (4,)))
        with autocast:
            loss = SoftTargetCrossEntropy()(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        average.update(model)
        show("loss", loss)
    show("weights", *model.state_dict().values())
    show("average", *average.state_dict().values())
    with torch.inference_mode(), autocast:
        show("probabilities", model.eval()(images()).softmax(-1))


def resnet():
    model = timm.create_model(
        "resnet10t", num_classes=CLASSES, channels=(16, 16, 32, 32), drop_rate=0.1
    )
    optimizer = create_optimizer_v2(model, "sgd", lr=0.05, weight_decay=1e-4)
    train_and_infer(model, optimizer, bf16=False)


def efficientnet_in_bf16():
    model = timm.create_model("test_efficientnet", num_classes=CLASSES)
    model = model.to(memory_format=torch.channels_last)
    train_and_infer(model, create_optimizer_v2(model, "rmsproptf", lr=0.01), bf16=True)


def vit_in_bf16():
    model = timm.create_model(
        "vit_tiny_patch16_224",
        num_classes=CLASSES,
        img_size=32,
        patch_size=8,
        embed_dim=48,
        depth=2,
        drop_path_rate=0.1,
    )
    optimizer = create_optimizer_v2(model, "adamw", lr=1e-3, weight_decay=0.05)
    train_and_infer(model, optimizer, bf16=True)


if __name__ == "__main__":
    run(resnet, efficientnet_in_bf16, vit_in_bf16)
