/* No package that CI can install has amdsmi.h, so the layouts are those of the 7.0 binding. */
#include "stub.h"

#define AT(handle) ((long)(intptr_t)(handle) - 1)

typedef struct {
    char market_name[256]; uint32_t vendor_id; char vendor_name[256]; uint32_t subvendor_id;
    uint64_t device_id; uint32_t rev_id; char serial[256]; uint32_t oam_id, compute_units;
    uint64_t graphics_version;
} asic_info;
typedef struct { uint32_t render, card, hsa_id, hip_id; char hip_uuid[256]; } enumeration_info;
typedef struct { uint64_t address, size; uint32_t status; } bad_page;

int amdsmi_init(uint64_t flags) {
    puts("a line that the library prints");
    fflush(stdout);
    ENTER(0);
    return 0;
}
int amdsmi_shut_down(void) { ENTER(0); return 0; }
int amdsmi_get_socket_handles(uint32_t *count, void **out) {
    *count = number("smi_count", 0);
    for (long at = 0; out && at < *count; at++) out[at] = (void *)(at + 1);
    return 0;
}
int amdsmi_get_processor_handles(void *socket, uint32_t *count, void **out) {
    *count = 1;
    if (out) *out = socket;
    return 0;
}
int amdsmi_get_gpu_asic_info(void *gpu, asic_info *out) {
    ENTER(AT(gpu));
    strcpy(out->market_name, setting("smi_name", AT(gpu), ""));
    strcpy(out->serial, "1F");
    out->compute_units = 104;
    out->graphics_version = strtoull(setting("smi_arch", AT(gpu), "gfx0") + 3, NULL, 16);
    return 0;
}
int amdsmi_get_gpu_enumeration_info(void *gpu, enumeration_info *out) {
    ENTER(AT(gpu));
    out->hsa_id = number("smi_node", AT(gpu));
    sprintf(out->hip_uuid, "GPU-%s", setting("smi_uuid", AT(gpu), ""));
    return 0;
}
int amdsmi_get_gpu_device_bdf(void *gpu, uint64_t *out) {
    ENTER(AT(gpu)); *out = number("smi_bus", AT(gpu)) << 8; return 0;
}
int amdsmi_get_gpu_memory_total(void *gpu, int kind, uint64_t *out) {
    ENTER(AT(gpu)); *out = number("smi_gib", AT(gpu)) << 30; return 0;
}
int amdsmi_get_gpu_driver_info(void *gpu, char *out) { ENTER(AT(gpu)); strcpy(out, "6.12.12"); return 0; }
int amdsmi_get_gpu_ecc_enabled(void *gpu, uint64_t *out) { ENTER(AT(gpu)); *out = 1; return 0; }
/* amdsmi_error_count_t starts with the correctable, the uncorrectable and the deferred count. */
int amdsmi_get_gpu_total_ecc_count(void *gpu, uint64_t *out) {
    ENTER(AT(gpu)); out[0] = 1000, out[1] = number("ecc_errors", AT(gpu));
    out[2] = number("deferred_errors", AT(gpu));
    return 0;
}
/* The status of a page is 0 once it is retired, and 1 while it waits. */
int amdsmi_get_gpu_bad_page_info(void *gpu, uint32_t *count, bad_page *out) {
    ENTER(AT(gpu));
    *count = number("retired_pages", AT(gpu)) + number("page_pending", AT(gpu));
    for (uint32_t at = 0; out && at < *count; at++) out[at].status = at >= number("retired_pages", AT(gpu));
    return 0;
}
int amdsmi_get_gpu_bad_page_threshold(void *gpu, uint32_t *out) { ENTER(AT(gpu)); *out = 128; return 0; }
