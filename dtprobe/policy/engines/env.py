"""Variables for a shell to export."""

from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.engine import Engine
from dtprobe.policy.rules import ONEDAL_VARIABLE


def _exports(dtype: str, dtypes: Dtypes) -> str:
    assert dtypes.common
    # DTPROBE_DTYPE is left out, because it would force this answer on every later `policy`.
    values = {
        "DTPROBE_WEIGHTS": dtypes.common.weights,
        "DTPROBE_COMPUTE": dtypes.common.compute,
        "DTPROBE_ACTIVATIONS": dtype,
        "DTPROBE_FP8": dtypes.common.fp8 or "",
        ONEDAL_VARIABLE: dtypes.request.f32_matmul.upper(),
    }
    return "\n".join(f"export {name}='{value}'" for name, value in values.items())


ENGINE = Engine(title="the shell", spell=_exports, loads_weights=False)
