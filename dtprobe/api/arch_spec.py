"""Turn `--arch` values, such as `8xH100` or `sm_75`, into devices."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from dtprobe.catalog import architectures, gpus
from dtprobe.core.devices import Device, Machine
from dtprobe.core.problems import InputError, Problem, warning
from dtprobe.documents.base import now

MAX_COUNT = 10_000
MAX_LENGTH = 200
_TIMES = " ?[x\u00d7*] ?"
_WITH_COUNT = (
    # `8xH100` and `1000xT4`, but not `7900xtx`, `7900xt20gb` or `4090x2`.
    rf"(?!\d{{4}}(?: ?xt(?:\d\dg|(?!\d))|{_TIMES}\d\d?$))(?P<count>[0-9]+){_TIMES}(?P<name>.+)",
    # `H100x8` and `H100:8`, but not `rtx4090` or `MI300X 192`.
    r"(?P<name>.*[0-9].*?)(?: ?(?<!r)(?<!rt)(?<!gt)x| x | ?[\u00d7*:] ?)(?P<count>[0-9]+)",
)


def machine(spellings: Sequence[str], *, sized: bool = False) -> Machine:
    """Return a machine without a name that has these GPUs.

    `sized` says that the answer depends on their memory, so an unknown size gets a warning.
    """
    seen: Counter[str] = Counter()
    devices, problems = [], []
    # The option was split at commas. Undo that for lspci's "Advanced Micro Devices, Inc.".
    for spelling in re.split(r",(?! ?Inc\.)", ",".join(spellings)) if spellings else ():
        name, count = _split_count(spelling)
        try:
            device, warnings = _device(name)
        except InputError as cause:
            context = "" if repr(spelling) in str(cause) else f"in {spelling!r}, "
            raise InputError(f"{context}{cause}", cause.hint) from None
        problems += warnings if sized else []
        for _ in range(count):
            seen[device.id] += 1
            number = f"#{seen[device.id]}" if seen[device.id] > 1 else ""
            devices.append(replace(device, id=device.id + number))
    return Machine(None, tuple(devices), tuple(dict.fromkeys(problems)), created=now())


def completions(start: str) -> list[str]:
    """Complete the last name in a value. Earlier names and a count in front of it are kept."""
    from dtprobe.catalog.card_names import short_name
    from dtprobe.catalog.cards import CARDS

    rest = re.sub(r"^(.*,)?([0-9]+x)?", "", start)
    names = [*gpus.BY_ARCH, *(short_name(card.name) for card in CARDS)]
    return [start.removesuffix(rest) + n for n in names if n.lower().startswith(rest.lower())]


def _split_count(spelling: str) -> tuple[str, int]:
    """Return the GPU's name, and how many of it are asked for."""
    if len(spelling) > MAX_LENGTH:
        raise InputError(f"--arch {spelling[:20]!r}... is longer than {MAX_LENGTH} characters")
    # Slurm's `gpu:a100:4`, and Lambda's `gpu_8x_h100_sxm5`.
    text = re.sub("^(?:gres/)?gpu[:_]", "", spelling.strip(), flags=re.IGNORECASE)
    for pattern in _WITH_COUNT:
        if match := re.fullmatch(pattern, text, re.IGNORECASE):
            if not 0 < int(match["count"]) <= MAX_COUNT:
                raise InputError(f"{spelling!r}: the count must be from 1 to {MAX_COUNT:,}")
            return match["name"], int(match["count"])
    return text, 1


def _device(spelling: str) -> tuple[Device, list[Problem]]:
    if arch := architectures.parse(spelling):
        return _device_of_arch(arch), []
    if spelling.strip().lower() == "gfx9010":
        raise InputError("'gfx9010' is not a GPU architecture", "Some tools print this for gfx90a.")
    from dtprobe.catalog import card_names

    named = card_names.find(spelling)
    card, short = named.card, card_names.short_name(named.name)
    device = replace(
        _device_of_arch(card.arch),
        id=short,
        name=f"{card.vendor} {named.name}",
        memory_bytes=named.size and card.memory_bytes(named.size),
    )
    if named.size:
        return device, []
    why = "it shares the host's" if device.integrated else "the catalog does not have it"
    if card.sizes:
        why = f"it comes with {card_names.either(card.sizes)} GB"
    hint = f"Add the size, as in {short}-{max(card.sizes, default=32)}GB."
    message = f"the memory of the {card.name} is unknown: {why}"
    return device, [warning("memory-unknown", message, hint, short)]


def _device_of_arch(arch: str) -> Device:
    return Device(
        arch, "gpu", architectures.vendor(arch), arch=arch, integrated=gpus.is_integrated(arch)
    )
