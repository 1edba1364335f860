"""Variables for a shell to export."""

from collections.abc import Sequence

from dtprobe.policy.dtypes import combine
from dtprobe.policy.engine import Engine
from dtprobe.policy.request import Request
from dtprobe.policy.rules import ONEDAL_VARIABLE
from dtprobe.policy.shards import Group


def _exports(dtype: str, groups: Sequence[Group], request: Request) -> str:
    common = combine(groups, request)
    # DTPROBE_DTYPE is left out, because it would force this answer on every later `policy`.
    values = {
        "DTPROBE_WEIGHTS": common.weights,
        "DTPROBE_COMPUTE": common.compute,
        "DTPROBE_ACTIVATIONS": dtype,
        "DTPROBE_FP8": common.fp8 or "",
        ONEDAL_VARIABLE: request.f32_matmul.upper(),
    }
    if request.training:
        values["DTPROBE_LOSS_SCALING"] = "true" if common.loss_scaling else "false"
    return "\n".join(f"export {name}='{value}'" for name, value in values.items())


ENGINE = Engine(title="the shell", spell=_exports, loads_weights=False)
