"""The faults that a GPU's driver records, and which of them its maker's own tool fails it for.

NVIDIA's rules are those of DCGM 4.6: its diagnostic (nvvs/src/Software.cpp) and its health watches
(modules/health/DcgmHealthWatch.cpp). A row fails if either does. AMD's are those of ROCm's RDC
(RdcWatchTableImpl.cc) and of Linux's amdgpu driver.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dtprobe.core.devices import Device
from dtprobe.core.problems import Problem, warning
from dtprobe.core.text import plural


class HealthRule(NamedTuple):
    code: str
    # The key in a device's details. The rule applies if its value is at least `least`.
    fact: str
    # `{}` stands for the value, which is a count of `noun` if that is given.
    message: str
    hint: str
    source: str
    noun: str | None = None
    # A number, or the key of the fact that has the most which is allowed.
    least: int | str = 1
    fails: bool = True


_REPLACE = "Have the GPU replaced."
_RESET = "Reset the GPU with `nvidia-smi -r`, or reboot."
_RESET_OR_REPLACE = "Reset the GPU, and replace it if they come back."
_ECC_ERRORS = HealthRule(
    "ecc-errors",
    "uncorrected_ecc_errors",
    "its memory has had {} since the driver was loaded",
    f"See `nvidia-smi -q -d ECC`. {_RESET_OR_REPLACE}",
    "DcgmHealthWatch::MonitorMemVolatileDbes",
    noun="uncorrected ECC error",
)
# Up to Turing, faulty pages are retired. From Ampere on, faulty rows are remapped to spare ones.
# Both records outlast the driver, while the count of ECC errors needs persistence mode.
_PAGE_PENDING = HealthRule(
    "page-retirement-pending",
    "page_retirement_pending",
    "a faulty page of its memory is waiting to be retired",
    _RESET,
    "Software::checkPageRetirement",
)
_PAGE_LIMIT = HealthRule(
    "retired-pages-limit",
    "retired_pages",
    "its memory has {}, which is too many",
    f"See `nvidia-smi -q -d PAGE_RETIREMENT`. {_REPLACE}",
    "Software::checkPageRetirement, with DCGM_LIMIT_MAX_RETIRED_PAGES",
    noun="retired page",
    least=63,
)
_NVIDIA = (
    _ECC_ERRORS,
    _PAGE_PENDING,
    _PAGE_LIMIT,
    HealthRule(
        "row-remap-failed",
        "row_remap_failed",
        "a faulty row of its memory could not be remapped",
        f"See `nvidia-smi -q -d ROW_REMAPPER`. {_REPLACE}",
        "Software::checkRowRemapping",
    ),
    HealthRule(
        "row-remap-pending",
        "row_remap_pending",
        "a faulty row of its memory is waiting to be remapped",
        _RESET,
        "Software::checkRowRemapping",
    ),
    HealthRule(
        "remapped-rows-limit",
        "uncorrectable_rows",
        "uncorrectable errors have cost its memory {}, which is too many",
        f"See `nvidia-smi -q -d ROW_REMAPPER`. {_REPLACE}",
        "Software::checkRowRemapping, with DCGM_LIMIT_MAX_ROW_REMAP_UNCORRECTABLE",
        noun="remapped row",
        least=512,
    ),
    HealthRule(
        "memory-unrepairable",
        "unrepairable_memory",
        "its memory has a fault that cannot be repaired",
        _REPLACE,
        "Software::checkUnrepairableMemory",
    ),
    HealthRule(
        "recovery-needed",
        "recovery_action",
        "it needs a recovery action after a fault: {}",
        "Stop its jobs, and take that action. `dmesg` shows the Xid error.",
        "Software::checkGpuRecoveryState",
    ),
    HealthRule(
        "inforom-corrupt",
        "inforom_corrupt",
        "its InfoROM, which records its faulty memory, is corrupt",
        "Ask its vendor to flash the InfoROM.",
        "Software::checkInforom",
    ),
    HealthRule(
        "sram-errors",
        "sram_threshold_exceeded",
        "its SRAM has had more uncorrectable errors than NVIDIA's threshold",
        "See `nvidia-smi -q -d ECC`, and ask its vendor to diagnose it.",
        "Software::checkForSramThreshold",
        fails=False,
    ),
)
_RDC = "RdcWatchTableImpl::memory_check"
_AMD = (
    _ECC_ERRORS._replace(hint=f"See `amd-smi metric --ecc`. {_RESET_OR_REPLACE}", source=_RDC),
    HealthRule(
        "memory-poisoned",
        "deferred_ecc_errors",
        "its memory has been poisoned by {}, which ECC could not correct",
        f"See `amd-smi metric --ecc`. {_RESET_OR_REPLACE}",
        "umc_v12_0.c, which leaves these out of the uncorrectable errors and retires their pages",
        noun="deferred error",
    ),
    _PAGE_PENDING._replace(hint="See `amd-smi bad-pages`.", source=_RDC, fails=False),
    _PAGE_LIMIT._replace(
        hint=f"See `amd-smi bad-pages`. {_REPLACE}", source=_RDC, least="most_retired_pages"
    ),
)
# The keys of the details that the rules read.
FACTS = frozenset(rule.fact for rule in (*_NVIDIA, *_AMD))


def warnings(gpu: Device) -> list[Problem]:
    """Return a warning for each rule that applies. A fact that the GPU lacks counts as healthy."""
    return [_warning(gpu, rule) for rule in _applying(gpu)]


def faults(gpu: Device) -> list[Problem]:
    """Return those of the warnings for which `verify` fails the GPU."""
    return [_warning(gpu, rule) for rule in _applying(gpu) if rule.fails]


def is_unread(gpu: Device) -> bool:
    """Return whether it was found without NVML or amdsmi, which alone give these records."""
    return gpu.details.get("backend") in ("cuda", "hip", "kfd")


def _applying(gpu: Device) -> list[HealthRule]:
    rules = _AMD if gpu.vendor == "AMD" else _NVIDIA
    return [rule for rule in rules if gpu.details.get(rule.fact) and _reaches(gpu.details, rule)]


def _reaches(facts: Mapping[str, Any], rule: HealthRule) -> bool:
    value = facts[rule.fact]
    if isinstance(rule.least, str):
        return bool(facts.get(rule.least) and value > facts[rule.least])
    return isinstance(value, str) or value >= rule.least


def _warning(gpu: Device, rule: HealthRule) -> Problem:
    value: Any = gpu.details.get(rule.fact)
    message = rule.message.format(plural(value, rule.noun) if rule.noun else value)
    return warning(rule.code, f"{gpu.id}: {message}", rule.hint, gpu.id)
