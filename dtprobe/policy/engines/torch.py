"""A `torch.dtype`, for a program of the user's own."""

from dtprobe.policy.engine import TORCH_NAMES, Engine
from dtprobe.policy.sizing import PYTORCH_SIZING

ENGINE = Engine(
    title="torch",
    spell=lambda dtype, *_: f"torch.{TORCH_NAMES[dtype]}",
    sizing=PYTORCH_SIZING,
    training_note="keep the weights in f32, and pass this type only to torch.autocast",
)
