"""Read the faults that NVIDIA's driver has recorded. This runs in a child process."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import pynvml as nvml

from dtprobe.core.devices import Details
from dtprobe.probe.vendor_query import FieldReader

# NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, which older bindings do not name.
_RECOVERY_FIELD = 230
# nvmlDeviceGpuRecoveryAction_t, from 1 up.
_RECOVERY_ACTIONS = {
    1: "reset the GPU",
    2: "reboot the node",
    3: "drain its peer-to-peer traffic",
    4: "drain and reset the GPU",
    5: "recover the IMEX domain",
    6: "reset the bus",
    7: "reboot the system",
}
# The member of nvmlValue_t for each nvmlValueType_t.
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_RETIREMENT_CAUSES = (
    nvml.NVML_PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS,
    nvml.NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR,
)
_UNREPAIRABLE_V1 = 0x1000008


def read(handle: Any, lost: tuple[type[Exception], ...]) -> Details:
    """A fact is None where the GPU, the driver or the binding lacks it. `lost` errors pass on."""
    fields = FieldReader(nvml.NVMLError, AttributeError, fatal=lost)

    def ask(function: Callable[..., Any], *arguments: Any) -> Any:
        return fields.read(None, function, handle, *arguments)

    uncorrected = partial(
        ask, nvml.nvmlDeviceGetTotalEccErrors, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    )
    # Two counts of rows, whether a remap is pending, and whether one has ever failed.
    rows = ask(nvml.nvmlDeviceGetRemappedRows)
    pages = [ask(nvml.nvmlDeviceGetRetiredPages, cause) for cause in _RETIREMENT_CAUSES]
    known_pages = [len(each) for each in pages if each is not None]
    pending = ask(nvml.nvmlDeviceGetRetiredPagesPendingStatus)
    return {
        "uncorrected_ecc_errors": uncorrected(nvml.NVML_VOLATILE_ECC),
        "lifetime_ecc_errors": uncorrected(nvml.NVML_AGGREGATE_ECC),
        "retired_pages": sum(known_pages) if known_pages else None,
        "page_retirement_pending": None if pending is None else bool(pending),
        "uncorrectable_rows": rows and rows[1],
        "row_remap_pending": rows and bool(rows[2]),
        "row_remap_failed": rows and bool(rows[3]),
        "unrepairable_memory": ask(_has_unrepairable_memory),
        "recovery_action": ask(_recovery_action),
        "inforom_corrupt": ask(_has_corrupt_inforom),
        "sram_threshold_exceeded": ask(_exceeds_sram_threshold),
    }


def _recovery_action(handle: Any) -> str | None:
    [field] = nvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_FIELD])
    if field.nvmlReturn != nvml.NVML_SUCCESS:
        raise nvml.NVMLError(field.nvmlReturn)
    action = int(getattr(field.value, _VALUE_MEMBERS[field.valueType]))
    return _RECOVERY_ACTIONS.get(action, f"NVML's action {action}") if action else None


def _has_unrepairable_memory(handle: Any) -> bool:
    """NVIDIA publishes two layouts of this answer, and the binding would miss the flag in one.

    pynvml and DCGM have a version and then the flag. CUDA 13's nvml.h has only the flag.
    """
    words = (ctypes.c_uint * 2)(_UNREPAIRABLE_V1, 0)
    function = nvml._nvmlGetFunctionPointer("nvmlDeviceGetUnrepairableMemoryFlag_v1")
    if status := function(handle, words):
        raise nvml.NVMLError(status)
    return bool(words[1] or words[0] == 1)


def _has_corrupt_inforom(handle: Any) -> bool:
    try:
        nvml.nvmlDeviceValidateInforom(handle)
    except nvml.NVMLError_CorruptedInforom:
        return True
    return False


def _exceeds_sram_threshold(handle: Any) -> bool:
    status = nvml.c_nvmlEccSramErrorStatus_v1_t()
    nvml.nvmlDeviceGetSramEccErrorStatus(handle, ctypes.byref(status))
    return bool(status.bThresholdExceeded)
