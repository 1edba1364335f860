"""What `dtprobe policy --training` says about mixed precision."""

from collections.abc import Iterator

from dtprobe.documents.policy import Policy
from dtprobe.shared.type_names import TYPES


def headline(policy: Policy) -> str:
    """Return the words that follow "Use bf16"."""
    assert policy.common
    if policy.common.activations == "f32":
        return ""
    scaling = " and loss scaling" if policy.common.loss_scaling else ""
    return f" under autocast, with f32 {_trained(policy)}{scaling}"


def steps(policy: Policy) -> Iterator[tuple[str, list[str]]]:
    """Yield each piece of advice, with the lines of code that follow it."""
    common = policy.common
    if not (policy.training and common and common.activations != "f32"):
        return
    device = _torch_device(policy)
    setup = [] if _trained(policy) == "adapters" else ["model.float()"]
    update = ["loss.backward()", "optimizer.step()"]
    if common.loss_scaling:
        setup.append(f'scaler = torch.amp.GradScaler("{device}")')
        update = ["scaler.scale(loss).backward()", "scaler.step(optimizer)", "scaler.update()"]
    step = [
        "optimizer.zero_grad()",
        f'with torch.autocast("{device}", dtype=torch.{TYPES[common.activations]}):',
        "    loss = model(**batch).loss",
        *update,
    ]
    yield (
        f"Do not cast the model to {common.activations}, which rounds small updates away:",
        [*setup, "for batch in batches:", *(f"    {line}" for line in step)],
    )
    yield (
        "To find lost updates and other rounding in your own program:",
        ["dtprobe audit YOUR_SCRIPT.py"],
    )


def _trained(policy: Policy) -> str:
    return "adapters" if policy.model and policy.model.quantized else "weights"


def _torch_device(policy: Policy) -> str:
    archs = [shard.arch or "" for shard in policy.devices if shard.id != "cpu"]
    if not archs:
        return "cpu"
    return "mps" if archs[0].startswith("apple") else "xpu" if archs[0].startswith("xe") else "cuda"
