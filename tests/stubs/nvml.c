#include <nvml.h>
#include "stub.h"

/* A handle is its index plus 1. The slices of GPU n have the indices from 100 * (n + 1). */
#define AT(handle) ((long)(intptr_t)(handle) - 1)
#define HANDLE(index) ((nvmlDevice_t)(intptr_t)((index) + 1))
#define TEXT(function, key) \
    nvmlReturn_t function(nvmlDevice_t gpu, char *out, unsigned size) { \
        ENTER(AT(gpu)); snprintf(out, size, "%s", setting(key, AT(gpu), "")); return 0; }
#define VALUE(function, value) \
    nvmlReturn_t function(nvmlDevice_t gpu, unsigned *out) { ENTER(AT(gpu)); *out = value; return 0; }

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { ENTER(0); return 0; }
nvmlReturn_t nvmlShutdown(void) { ENTER(0); return 0; }
const char *nvmlErrorString(nvmlReturn_t status) { return "Stub Error"; }
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *out) { ENTER(0); *out = 12080; return 0; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned size) {
    ENTER(0); snprintf(out, size, "570.86.10"); return 0;
}
nvmlReturn_t nvmlDeviceGetCount(unsigned *out) { ENTER(0); *out = number("nvml_count", 0); return 0; }
nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *out) {
    ENTER(index); *out = HANDLE(index); return 0;
}
TEXT(nvmlDeviceGetName, "nvml_name")
TEXT(nvmlDeviceGetUUID, "nvml_uuid")
VALUE(nvmlDeviceGetIndex, AT(gpu))
VALUE(nvmlDeviceGetMaxMigDeviceCount, 7)
VALUE(nvmlDeviceGetGpuInstanceId, AT(gpu) % 100 + 1)
VALUE(nvmlDeviceGetComputeInstanceId, 0)

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t gpu, int *major, int *minor) {
    ENTER(AT(gpu));
    *major = number("nvml_sm", AT(gpu)) / 10, *minor = number("nvml_sm", AT(gpu)) % 10;
    return 0;
}
nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t gpu, nvmlPciInfo_t *out) {
    ENTER(AT(gpu));
    snprintf(out->busId, sizeof out->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0,
             (unsigned)number("nvml_bus", AT(gpu)), 0);
    return 0;
}
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t gpu, nvmlMemory_t *out) {
    ENTER(AT(gpu)); out->total = out->free = number("nvml_gib", AT(gpu)) << 30; return 0;
}
nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t gpu, nvmlClockType_t kind, unsigned *out) {
    ENTER(AT(gpu)); *out = kind == NVML_CLOCK_SM ? 1980 : 1; return 0;
}
nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t gpu, nvmlEnableState_t *now, nvmlEnableState_t *next) {
    ENTER(AT(gpu)); *now = !number("ecc_off", AT(gpu)), *next = NVML_FEATURE_DISABLED; return 0;
}
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t gpu, nvmlMemoryErrorType_t kind,
                                         nvmlEccCounterType_t counter, unsigned long long *out) {
    ENTER(AT(gpu));
    int wanted = kind == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC;
    static int corrected;
    if (kind == NVML_MEMORY_ERROR_TYPE_CORRECTED && counter == NVML_VOLATILE_ECC)
        corrected += number("correcting", AT(gpu));
    *out = wanted ? number("ecc_errors", AT(gpu)) : 1000 + corrected;
    if (kind == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_AGGREGATE_ECC)
        *out = number("lifetime_ecc_errors", AT(gpu));
    return 0;
}
/* Older GPUs retire pages instead. */
#define REMAPS_ROWS(gpu) (number("nvml_sm", AT(gpu)) >= 80)
nvmlReturn_t nvmlDeviceGetRetiredPages(nvmlDevice_t gpu, nvmlPageRetirementCause_t cause,
                                       unsigned *count, unsigned long long *addresses) {
    ENTER(AT(gpu));
    if (REMAPS_ROWS(gpu)) return NVML_ERROR_NOT_SUPPORTED;
    int double_bit = cause == NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR;
    unsigned room = *count;
    *count = number(double_bit ? "double_bit_pages" : "single_bit_pages", AT(gpu));
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : 0;
}
nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t gpu, nvmlEnableState_t *out) {
    ENTER(AT(gpu));
    *out = number("page_pending", AT(gpu));
    return REMAPS_ROWS(gpu) ? NVML_ERROR_NOT_SUPPORTED : 0;
}
/* A field that fails has an undefined value, and so have the bytes beyond its type. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t gpu, int count, nvmlFieldValue_t *fields) {
    ENTER(AT(gpu));
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        int known = field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION && REMAPS_ROWS(gpu);
        field->nvmlReturn = known ? 0 : NVML_ERROR_NOT_SUPPORTED;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT, field->value.ullVal = -1;
        if (known) field->value.uiVal = number("recovery_action", AT(gpu));
    }
    return 0;
}
/* This header's layout has only the flag. With `versioned`, the layout is that of DCGM's header. */
nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t gpu, nvmlUnrepairableMemoryStatus_v1_t *out) {
    unsigned *words = (unsigned *)out;
    ENTER(AT(gpu));
    if (!number("versioned", AT(gpu))) out->bUnrepairableMemory = number("unrepairable", AT(gpu));
    else if (words[0] == (8 | 1 << 24)) words[1] = number("unrepairable", AT(gpu));
    else return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    return 0;
}
nvmlReturn_t nvmlDeviceValidateInforom(nvmlDevice_t gpu) {
    ENTER(AT(gpu)); return number("inforom_corrupt", AT(gpu)) ? NVML_ERROR_CORRUPTED_INFOROM : 0;
}
nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t gpu, nvmlEccSramErrorStatus_t *out) {
    ENTER(AT(gpu));
    out->bThresholdExceeded = number("sram_exceeded", AT(gpu));
    return out->version == nvmlEccSramErrorStatus_v1 ? 0 : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}
nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t gpu, unsigned *corrected, unsigned *uncorrected,
                                       unsigned *pending, unsigned *failed) {
    ENTER(AT(gpu));
    if (!REMAPS_ROWS(gpu)) return NVML_ERROR_NOT_SUPPORTED;
    *corrected = 600, *uncorrected = atoi(setting("uncorrectable_rows", AT(gpu), "2"));
    *pending = number("remap_pending", AT(gpu)), *failed = number("remap_failed", AT(gpu));
    return 0;
}
nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t gpu, nvmlComputeMode_t *out) {
    ENTER(AT(gpu));
    *out = number("prohibited", AT(gpu)) ? NVML_COMPUTEMODE_PROHIBITED : NVML_COMPUTEMODE_DEFAULT;
    return 0;
}
/* nvml_slots has a bit for each slot that holds a slice. */
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t gpu, unsigned *now, unsigned *next) {
    ENTER(AT(gpu));
    *now = *next = NVML_DEVICE_MIG_ENABLE;
    return setting("nvml_slots", AT(gpu), NULL) ? 0 : NVML_ERROR_NOT_SUPPORTED;
}
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t gpu, unsigned slot, nvmlDevice_t *out) {
    ENTER(AT(gpu));
    *out = HANDLE(100 * (AT(gpu) + 1) + slot);
    if (number("nvml_slots", AT(gpu)) >> slot & 1) return 0;
    return number("empty_is_invalid", 0) ? NVML_ERROR_INVALID_ARGUMENT : NVML_ERROR_NOT_FOUND;
}
nvmlReturn_t nvmlDeviceGetAttributes(nvmlDevice_t gpu, nvmlDeviceAttributes_t *out) {
    ENTER(AT(gpu)); out->multiprocessorCount = 16; return 0;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *out) {
    for (long at = 0; at < 1000; at++)
        if (!strcmp(uuid, setting("nvml_uuid", at, "none"))) return *out = HANDLE(at), 0;
    return NVML_ERROR_NOT_FOUND;
}
VALUE(nvmlDeviceGetPowerUsage, 612500)
VALUE(nvmlDeviceGetEnforcedPowerLimit, 700000)
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t gpu, nvmlTemperatureSensors_t sensor, unsigned *out) {
    ENTER(AT(gpu)); *out = sensor == NVML_TEMPERATURE_GPU ? atoi(setting("celsius", AT(gpu), "64")) : 0; return 0;
}
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t gpu, nvmlClockType_t kind, unsigned *out) {
    ENTER(AT(gpu)); *out = kind == NVML_CLOCK_SM ? 1755 : 1; return 0;
}
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t gpu, unsigned long long *out) {
    const char *wanted = setting("throttle", AT(gpu), "");
    ENTER(AT(gpu));
    *out = nvmlClocksThrottleReasonGpuIdle;
#define REASON(name) if (strstr(wanted, #name)) *out |= nvmlClocksThrottleReason##name;
    REASON(ApplicationsClocksSetting) REASON(SwPowerCap) REASON(HwSlowdown) REASON(SyncBoost)
    REASON(SwThermalSlowdown) REASON(HwThermalSlowdown) REASON(HwPowerBrakeSlowdown)
    REASON(DisplayClockSetting)
    return 0;
}
/* dtprobe's own process is listed after the first query, which it makes before it opens the GPU.
 * other_jobs are there all along, and late_jobs come with dtprobe's. */
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t gpu, unsigned *count, nvmlProcessInfo_t *out) {
    static int answered;
    unsigned running = number("other_jobs", AT(gpu)) + (answered ? 1 + number("late_jobs", AT(gpu)) : 0);
    int fits = running <= *count;
    ENTER(AT(gpu));
    *count = running, answered |= fits;
    return fits ? 0 : NVML_ERROR_INSUFFICIENT_SIZE;
}
