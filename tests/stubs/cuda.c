/* A CUDA driver that runs PTX, which ptx.py translates for the host. cuda.h's macros give each
 * function its versioned symbol. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include "stub.h"
#include "memory.h"

/* So that an index which is passed in place of a handle shows. */
#define AT(handle) ((handle) - 40)
#define CONTEXT(device) ((CUcontext)(0x1234567800 + (device)))
#define DEVICE_OF(context) ((int)((intptr_t)(context) - 0x1234567800))
#define opened DEVICE_OF(current)
#define IN_CONTEXT(detail) ENTER_WITH(opened, detail); if (!current) return CUDA_ERROR_INVALID_CONTEXT
enum { PLAIN_SHARED_BYTES = 48 << 10, MOST_SHARED_BYTES = 227 << 10 };
static __thread CUcontext current;
/* The last kernel that was allowed more than the plain amount of shared memory, and how much. */
static CUfunction allowed_kernel;
static unsigned allowed_bytes;

CUresult cuGetErrorName(CUresult status, const char **out) {
    *out = status == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_STUB";
    return 0;
}
CUresult cuInit(unsigned flags) { ENTER(0); return number("cuda_count", 0) ? 0 : CUDA_ERROR_NO_DEVICE; }
CUresult cuDriverGetVersion(int *out) { ENTER(0); *out = atoi(setting("cuda_version", 0, "12080")); return 0; }
CUresult cuDeviceGetCount(int *out) { ENTER(0); *out = number("cuda_count", 0); return 0; }
CUresult cuDeviceGet(CUdevice *out, int index) {
    ENTER(index);
    *out = index + 40;
    return index < number("cuda_count", 0) ? 0 : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char *out, int size, CUdevice gpu) {
    ENTER(AT(gpu)); snprintf(out, size, "%s", setting("cuda_name", AT(gpu), "")); return 0;
}
CUresult cuDeviceGetUuid_v2(CUuuid *out, CUdevice gpu) {
    ENTER(AT(gpu));
    for (int at = 0; at < 16; at++)
        sscanf(setting("cuda_uuid", AT(gpu), "") + 2 * at, "%2hhx", (unsigned char *)out->bytes + at);
    return 0;
}
CUresult cuDeviceGetPCIBusId(char *out, int size, CUdevice gpu) {
    ENTER(AT(gpu)); snprintf(out, size, "0000:%02lX:00.0", number("cuda_bus", AT(gpu))); return 0;
}
CUresult cuDeviceTotalMem(size_t *out, CUdevice gpu) {
    ENTER(AT(gpu)); *out = number("cuda_gib", AT(gpu)) << 30; return 0;
}
CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute which, CUdevice gpu) {
    ENTER(AT(gpu));
    switch (which) {
#define GIVE(name, value) case CU_DEVICE_ATTRIBUTE_##name: *out = value; return 0;
        GIVE(COMPUTE_CAPABILITY_MAJOR, number("cuda_sm", AT(gpu)) / 10)
        GIVE(COMPUTE_CAPABILITY_MINOR, number("cuda_sm", AT(gpu)) % 10)
        GIVE(MAX_THREADS_PER_BLOCK, 1024) GIVE(MAX_SHARED_MEMORY_PER_BLOCK, PLAIN_SHARED_BYTES)
        GIVE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, number("cuda_sm", AT(gpu)) >= 70 ? MOST_SHARED_BYTES : 0)
        GIVE(WARP_SIZE, 32) GIVE(CLOCK_RATE, 1980000)
        GIVE(MULTIPROCESSOR_COUNT, atoi(setting("cuda_sms", AT(gpu), SMS)))
        GIVE(ECC_ENABLED, !number("ecc_off", AT(gpu))) GIVE(L2_CACHE_SIZE, CACHE_BYTES)
        GIVE(INTEGRATED, number("integrated", AT(gpu)))
        GIVE(COMPUTE_MODE, number("prohibited", AT(gpu)) ? CU_COMPUTEMODE_PROHIBITED : 0)
        default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice gpu) {
    ENTER(AT(gpu)); *out = CONTEXT(AT(gpu)); return 0;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice gpu) { ENTER(AT(gpu)); current = NULL; return 0; }
CUresult cuCtxSetCurrent(CUcontext context) {
    current = context;
    ENTER(opened);
    return opened >= 0 && opened < number("cuda_count", 0) ? 0 : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuCtxSynchronize(void) { IN_CONTEXT(0); return 0; }
CUresult cuMemAlloc(CUdeviceptr *out, size_t size) {
    IN_CONTEXT(size); return allocate((void **)out, size, opened);
}
CUresult cuMemFree(CUdeviceptr at) { IN_CONTEXT(0); return release((void *)at); }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    IN_CONTEXT(size); return copy((void *)to, from, size, opened, "upload_fault");
}
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    IN_CONTEXT(size); return copy(to, (void *)from, size, opened, "download_fault");
}
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
    IN_CONTEXT(size); return copy_peer((void *)to, opened, (void *)from, opened, size);
}
CUresult cuMemGetInfo(size_t *left, size_t *total) {
    IN_CONTEXT(0); *left = free_bytes(opened), *total = number("cuda_gib", opened) << 30; return 0;
}
CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    IN_CONTEXT(size); return allocate(out, size, HOST);
}
CUresult cuMemFreeHost(void *at) { IN_CONTEXT(0); return release(at); }

CUresult cuDeviceCanAccessPeer(int *out, CUdevice gpu, CUdevice peer) {
    ENTER(AT(gpu)); *out = gpu != peer && !number("no_peer_access", AT(gpu)); return 0;
}
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    IN_CONTEXT(DEVICE_OF(peer)); return enable_access(opened, DEVICE_OF(peer));
}
CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext there, CUdeviceptr from, CUcontext here, size_t size) {
    IN_CONTEXT(10 * DEVICE_OF(here) + DEVICE_OF(there));
    return copy_peer((void *)to, DEVICE_OF(there), (void *)from, DEVICE_OF(here), size);
}

CUresult cuModuleLoadData(CUmodule *out, const void *image) {
    static int count;
    char library[512], line[2048];
    IN_CONTEXT(0);
    snprintf(library, sizeof library, "%s.%d.%d.so", getenv("STUB_log"), getpid(), __sync_fetch_and_add(&count, 1));
    snprintf(line, sizeof line, "%s '%s' %d", getenv("STUB_translate"), library, opened);
    FILE *translator = popen(line, "we");
    fputs(image, translator);
    if (pclose(translator)) return CUDA_ERROR_INVALID_PTX;
    *out = dlopen(library, RTLD_NOW);
    int *device = dlsym(*out, "stub_device");
    if (device) *device = opened;
    return 0;
}
/* Only a compilation that has already failed is repeated with options. */
CUresult cuModuleLoadDataEx(CUmodule *out, const void *image, unsigned count, CUjit_option *options,
                            void **values) {
    char *log = NULL;
    size_t size = 0;
    IN_CONTEXT(0);
    for (unsigned at = 0; at < count; at++) {
        if (options[at] == CU_JIT_ERROR_LOG_BUFFER) log = values[at];
        if (options[at] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) size = (size_t)values[at];
    }
    snprintf(log, size, "ptxas line 7; error   : Unknown modifier\nptxas fatal   : aborted");
    return CUDA_ERROR_INVALID_PTX;
}
CUresult cuModuleUnload(CUmodule module) { IN_CONTEXT(0); return dlclose(module); }
CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    IN_CONTEXT(0); return (*out = dlsym(module, name)) ? 0 : CUDA_ERROR_NOT_FOUND;
}
CUresult cuFuncSetAttribute(CUfunction kernel, CUfunction_attribute which, int value) {
    IN_CONTEXT(value);
    allowed_kernel = kernel, allowed_bytes = value;
    int valid = which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= MOST_SHARED_BYTES;
    return valid ? 0 : CUDA_ERROR_INVALID_VALUE;
}

typedef struct { void (*kernel)(unsigned, unsigned, void **); unsigned groups, size; void **arguments; } grid;

static void run_grid(void *launch) {
    grid *all = launch;
    for (unsigned thread = 0; thread < all->groups * all->size; thread++)
        all->kernel(thread / all->size, thread % all->size, all->arguments);
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned groups, unsigned gy, unsigned gz, unsigned size,
                        unsigned sy, unsigned sz, unsigned shared, CUstream stream,
                        void **arguments, void **extra) {
    Dl_info symbol;
    IN_CONTEXT(groups);
    if (gy * gz * sy * sz != 1 || !groups || stream || extra) return CUDA_ERROR_INVALID_VALUE;
    if (shared > (kernel == allowed_kernel ? allowed_bytes : PLAIN_SHARED_BYTES))
        return CUDA_ERROR_INVALID_VALUE;
    dladdr(kernel, &symbol);
    if (shared) *(unsigned *)dlsym(dlopen(symbol.dli_fname, RTLD_NOW), "stub_shared_bytes") = shared;
    return run_kernel(symbol.dli_sname, arguments, opened, run_grid, &(grid){(void *)kernel, groups, size, arguments});
}
