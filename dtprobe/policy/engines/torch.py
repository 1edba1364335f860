"""A `torch.dtype`, for a program of the user's own."""

from dtprobe.policy.engine import PYTORCH_SIZING, TORCH_NAMES, Engine

ENGINE = Engine(
    title="torch",
    spell=lambda dtype, *_: f"torch.{TORCH_NAMES[dtype]}",
    sizing=PYTORCH_SIZING,
    training_note="keep the weights in f32, and pass this type only to torch.autocast",
)
