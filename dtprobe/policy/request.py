"""What the user asks of a policy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dtprobe.models.checkpoint import Checkpoint
    from dtprobe.policy.decision import F16Verdict

# Where shards differ, the first of these that any of them has is the common type.
DTYPES = ("f32", "f16", "bf16")


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    """What the user asked of the policy, apart from which devices it is for."""

    # The activation type that the user set, and the option or variable that set it.
    forced: str | None = None
    forced_by: str = "--dtype"
    needs_range: bool = False
    f32_matmul: str = "strict"
    model: Checkpoint | None = None
    # What the user called the model, for the commands that the answer suggests.
    model_name: str = "MODEL"
    # Formats that every shard must have natively. "fp8" means either kind of e4m3.
    required: tuple[str, ...] = ()
    training: bool = False
    # The tokens of each sequence, and the number of sequences. None if the user gave none.
    context: int | None = None
    batch: int | None = None
    # The cache's type, if it is not the engine's default.
    cache_dtype: str | None = None

    @cached_property
    def f16(self) -> F16Verdict | None:
        if self.model is None:
            return None
        from dtprobe.policy.f16 import judge

        return judge(self.model, training=self.training)

    @property
    def overflows(self) -> bool:
        """Whether the model's family is known to overflow f16 in this use."""
        return self.f16 is not None and self.f16.status == "overflows"

    @property
    def is_unproven(self) -> bool:
        """Whether nothing shows the model to run in f16, or to overflow it."""
        return self.f16 is not None and self.f16.status == "unproven"

    @property
    def unproven_reason(self) -> str | None:
        """Why the model, or else one part of its pipeline, has not earned f16."""
        parts = self.model.parts.values() if self.model else ()
        verdicts = [self.f16, *(replace(self, model=part).f16 for part in parts)]
        return next((each.reason for each in verdicts if each and each.status == "unproven"), None)

    @property
    def range_matters(self) -> bool:
        return self.needs_range or self.overflows

    @property
    def overflow_reason(self) -> str:
        return self.f16.reason if self.f16 and self.overflows else "the model overflows f16"

    @property
    def cost_of_f32(self) -> str:
        """A clause to end a reason with. Trained or quantised weights keep their size."""
        if self.training or (self.model and self.model.is_frozen):
            return ""
        return "; f32 doubles the memory of 16-bit weights"

    def weights_for(self, compute: str) -> str:
        """An optimiser needs f32 weights: in 16 bits its small updates are rounded away."""
        return "f32" if self.training else compute

    def scales_loss(self, activations: str) -> bool:
        """Small gradients underflow in f16, unless the loss is scaled up."""
        return self.training and activations == "f16"
