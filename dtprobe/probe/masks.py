"""Read the masks, such as CUDA_VISIBLE_DEVICES, exactly as each runtime reads them.

Each function takes the devices' UUIDs in the runtime's own order, and returns the positions
that stay visible, in their new order.
"""

import re
from collections.abc import Sequence


def cuda_entries(mask: str) -> list[int | str]:
    """Split CUDA_VISIBLE_DEVICES into indices or UUID prefixes, up to its first invalid entry.

    CUDA's Programming Guide documents that much. nvitop's source records two more rules: text
    after an index's digits is ignored, and indices and UUIDs cannot be mixed.
    """
    entries: list[int | str] = []
    for token in map(str.strip, mask.split(",")):
        entry: int | str
        if token.startswith(("GPU-", "MIG-")):
            entry = token
        elif digits := re.match(r"\+?0*([0-9]{1,18})", token):
            entry = int(digits[1])
        else:
            break
        if entries and type(entry) is not type(entries[0]):
            break
        entries.append(entry)
    return entries


def cuda(mask: str | None, names: Sequence[Sequence[str]]) -> list[int]:
    """A device may have several names: a MIG slice has its UUID, and the older form."""
    if mask is None:
        return list(range(len(names)))
    visible: list[int] = []
    for entry in cuda_entries(mask):
        if isinstance(entry, int):
            matches = [entry] if entry < len(names) else []
        else:
            start = entry.lower()
            matches = [
                i for i, its in enumerate(names) if any(_begins(name, start) for name in its)
            ]
        if len(matches) != 1:
            break
        if matches[0] in visible:
            return []  # CUDA refuses the whole list
        visible += matches
    return visible


def _begins(name: str, start: str) -> bool:
    return name.lower() == start if "/" in name else name.lower().startswith(start)


def rocr(mask: str | None, uuids: Sequence[str | None]) -> list[int]:
    """Apply ROCR_VISIBLE_DEVICES, as ROCr's amd_filter_device.cpp does."""
    if mask is None:
        return list(range(len(uuids)))
    visible: dict[int, None] = {}
    for token in map(str.strip, mask.upper().split(",")):
        if token.startswith("GPU-") and 5 <= len(token) <= 20:
            matches = [i for i, uuid in enumerate(uuids) if (uuid or "").upper().startswith(token)]
        else:
            index = _strtol(token)
            matches = [index] if index is not None and 0 <= index < len(uuids) else []
        if len(matches) != 1 or matches[0] in visible:
            break
        visible[matches[0]] = None
    return list(visible)


def _strtol(token: str) -> int | None:
    """C's strtol with base 0, where the whole token must be used."""
    match = re.fullmatch(r"([+-]?)(?:0X([0-9A-F]+)|(0[0-7]*)|([1-9][0-9]{0,17}))", token)
    if match is None:
        return None
    sign, *by_base = match.groups()
    return next(int(sign + d, base) for d, base in zip(by_base, (16, 8, 10), strict=True) if d)


def hip(mask: str | None, uuids: Sequence[str | None]) -> list[int]:
    """Apply HIP_VISIBLE_DEVICES to the GPUs that ROCr shows, as ROCclr's rocdevice.cpp does."""
    if mask is None:
        return list(range(len(uuids)))
    visible: dict[int, None] = {}
    for token in mask.split(","):
        if "GPU-" in token:
            index = next((i for i, uuid in enumerate(uuids) if token in (uuid or "")), None)
        else:
            index = int(token) if re.fullmatch(r"0|[1-9][0-9]{0,17}", token) else None
        if index is None or index >= len(uuids):
            break
        visible[index] = None
    return list(visible)
