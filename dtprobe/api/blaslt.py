"""`choose_blaslt`, the function behind `dtprobe blaslt`."""

from dtprobe.api.arguments import Words
from dtprobe.api.policy import asked_dtype, find_shards
from dtprobe.api.sources import DeviceSelection
from dtprobe.core.problems import InputError
from dtprobe.core.text import listing
from dtprobe.documents.base import now
from dtprobe.documents.blaslt import Blaslt
from dtprobe.policy.blaslt import BlasltNames, epilogue_for, names_for, warnings_about
from dtprobe.policy.decide import decide
from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.request import Request

__all__ = ["Blaslt", "choose_blaslt"]


def choose_blaslt(
    *,
    device: Words = None,
    arch: Words = None,
    dtype: str | None = None,
    activation: str = "none",
    bias: bool = False,
    lower_clip: float | None = None,
    upper_clip: float | None = None,
    slope: float | None = None,
    beta: float | None = None,
) -> Blaslt:
    """Name the hipBLASLt or cuBLASLt types and epilogue. The default dtype is the policy's."""
    selection = DeviceSelection.of(device, arch)
    clips = lower_clip, upper_clip
    epilogue = epilogue_for(activation, bias=bias, clips=clips, slope=slope, beta=beta)
    asked, origin, ignored = asked_dtype(None) if dtype is None else (None, "--dtype", [])
    request = Request(asked, origin)
    shards, problems = find_shards(selection, request)
    decision = decide(shards, request, [*ignored, *problems])
    names, devices = BlasltNames(), Dtypes(shards, request).devices
    if decision.common:
        dtype = decision.common.activations if dtype is None else dtype
        names, *others = {names_for(device, dtype, epilogue) for device in devices}
        if others:
            differing = listing([f"{device.id} ({device.arch})" for device in devices])
            raise InputError(f"the names differ between {differing}", "Choose one of them.")
    return Blaslt(
        created=now(),
        problems=(*decision.problems, *warnings_about(names)),
        archs=tuple(sorted({device.arch for device in devices if device.arch})),
        **vars(names),
    )
