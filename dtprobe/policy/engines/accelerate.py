"""The flags of `accelerate launch`, from its commands/launch.py."""

from dtprobe.policy.engine import LOAD_IN_F32, Engine

_NAMES = {"f32": "no", "f16": "fp16", "bf16": "bf16"}

ENGINE = Engine(
    title="accelerate",
    spell=lambda dtype, *_: f"--mixed_precision {_NAMES[dtype]}",
    add_sizes=lambda setting, sizes: (
        f"{setting} --use_fsdp --num_processes {sizes.devices}" if sizes.devices > 1 else setting
    ),
    mixed_precision="always",
    training_note=LOAD_IN_F32,
)
