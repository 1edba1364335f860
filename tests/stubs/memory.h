/* Device memory for the CUDA and HIP stubs, and the faults that can be planted in it.
 *
 * Settings of a device:
 *   free_mib        how much memory is free; largest_mib, the largest piece that can be allocated
 *   memory_fault    in its first buffer that reaches past FAULT_OFFSET:
 *                     stuck    bit 5 of the byte there is always 1
 *                     flip     that bit flips once, after launch number flip_after on the buffer
 *                     leak     that bit falls to 0 when the buffer rests for 64 ms
 *                     cached   it is stuck, but shows only once other data has filled the cache
 *                     alias    the page there is the same memory as the buffer's second page
 *                     line     address line 20 is stuck at 0, so each odd MiB is the one before it
 *   upload_fault, download_fault   one bit of each large copy flips: "any", or only "page-locked"
 *                     "tail" loses the last 4 bytes of each large copy, and "drop" the whole of it;
 *                     "drop-all" loses the small copies too
 *   no_peer_access  it cannot reach other GPUs' memory
 *   bad_peer, peer_fault   between it and the GPU with that index:
 *                     drop     the driver's copy does nothing
 *                     flip     the driver's copy flips a bit
 *                     tail     the driver's copy loses its last 4 bytes
 *                     astray   the driver's copy goes to the first GPU's buffer instead
 *                     hang     the driver's copy never ends; crash, it ends the process
 *                     ecc      the driver's copy meets an uncorrectable ECC error
 *                     write    what its kernels write there arrives as zeros
 *                     read     its kernels read zeros from there
 */
#include <pthread.h>
#include <sys/mman.h>
#include <time.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, ECC_UNCORRECTABLE = 214,
       ILLEGAL_ADDRESS = 700, ALREADY_ENABLED = 704 };
enum { BLOCKS = 4096, DEVICES = 16, HOST = -1, PAGE = 4096, MIB = 1 << 20, CACHE_BYTES = 50 << 20 };
enum { FAULT_OFFSET = 0x523456, FAULT_BIT = 1 << 5 };

typedef struct { char *start; size_t size; int device, faulty, launches; double used; } block;
static block blocks[BLOCKS];
static char has_access[DEVICES][DEVICES];
static size_t bytes_since_faulty_block;
static pthread_mutex_t allocating = PTHREAD_MUTEX_INITIALIZER;

static int is(const char *key, int device, const char *value) {
    return !strcmp(setting(key, device, ""), value);
}

static block *find(const void *start, size_t size) {
    for (block *at = blocks; at < blocks + BLOCKS; at++)
        if (at->start && at->start <= (char *)start && (char *)start + size <= at->start + at->size)
            return at;
    return NULL;
}

static size_t free_bytes(int device) {
    size_t left = (size_t)atol(setting("free_mib", device, "1024")) << 20;
    for (block *at = blocks; at < blocks + BLOCKS; at++)
        if (at->start && at->device == device) left -= at->size;
    return left;
}

static int allocate(void **out, size_t size, int device) {
    size_t largest = (size_t)atol(setting("largest_mib", device, "65536")) << 20;
    if (device != HOST && (size > free_bytes(device) || size > largest)) return OUT_OF_MEMORY;
    pthread_mutex_lock(&allocating);
    block *new = blocks;
    int faulty = size > FAULT_OFFSET && setting("memory_fault", device, NULL);
    for (block *at = blocks; at < blocks + BLOCKS; at++) faulty &= !(at->start && at->faulty);
    while (new->start) new++;
    *out = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *new = (block){*out, size, device, faulty};
    pthread_mutex_unlock(&allocating);
    if (faulty && is("memory_fault", device, "alias")) {
        int file = memfd_create("page", 0);
        size_t places[] = {PAGE, FAULT_OFFSET / PAGE * PAGE};
        if (ftruncate(file, PAGE)) abort();
        for (int at = 0; at < 2; at++)
            mmap(new->start + places[at], PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
    }
    if (faulty && is("memory_fault", device, "line")) {
        int file = memfd_create("lines", 0);
        if (ftruncate(file, size)) abort();
        for (size_t at = 0; at + MIB <= size; at += MIB)
            mmap(new->start + at, MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, at & ~MIB);
    }
    return 0;
}

static int release(void *start) {
    block *old = find(start, 1);
    if (!old || old->start != start) return INVALID_VALUE;
    old->start = NULL;
    return munmap(start, old->size);
}

/* `fault` names the setting that corrupts it. A copy outside an allocation is an invalid value. */
static int copy(char *to, const char *from, size_t size, int device, const char *fault) {
    int upload = !strcmp(fault, "upload_fault");
    block *on_device = find(upload ? to : from, size), *page_locked = find(upload ? from : to, size);
    if (!on_device || on_device->device != device) return INVALID_VALUE;
    int large = size > 1 << 20;
    if (is(fault, device, "drop-all") || (large && is(fault, device, "drop"))) return 0;
    memcpy(to, from, large && is(fault, device, "tail") ? size - 4 : size);
    if (large && (is(fault, device, "any") || (page_locked && is(fault, device, "page-locked"))))
        to[size - 1] ^= FAULT_BIT;
    return 0;
}

static int peer_fault(int device, int peer, const char *kind) {
    return peer == atoi(setting("bad_peer", device, "-1")) && is("peer_fault", device, kind);
}

static int copy_peer(char *to, int peer, const char *from, int device, size_t size) {
    block *there = find(to, size), *here = find(from, size);
    if (!there || !here || there->device != peer || here->device != device) return INVALID_VALUE;
    if (peer_fault(device, peer, "hang")) sleep(600);
    if (peer_fault(device, peer, "crash")) raise(SIGSEGV);
    if (peer_fault(device, peer, "ecc")) return ECC_UNCORRECTABLE;
    if (peer_fault(device, peer, "tail")) size -= 4;
    for (block *at = blocks; at < blocks + BLOCKS && peer_fault(device, peer, "astray"); at++)
        if (at->start && at->device == 0 && at->size == size) to = at->start;
    if (!peer_fault(device, peer, "drop")) memcpy(to, from, size);
    if (peer_fault(device, peer, "flip")) to[size / 2] ^= FAULT_BIT;
    return 0;
}

static int enable_access(int device, int peer) {
    if (number("no_peer_access", device) || peer == device) return INVALID_VALUE;
    return has_access[device][peer]++ ? ALREADY_ENABLED : 0;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* The buffer that a pattern kernel works on. Other kernels have none. */
static block *tested_block(const char *kernel, void **arguments) {
    int tests = !strcmp(kernel, "write") || !strncmp(kernel, "check", 5);
    return tests ? find(*(void **)arguments[2], 1) : NULL;
}

static int before_kernel(block *data, int device) {
    if (!data) return 0;
    if (data->device != device && !has_access[device][data->device]) return ILLEGAL_ADDRESS;
    if (data->faulty) {
        char *cell = data->start + FAULT_OFFSET;
        int evicted = bytes_since_faulty_block + data->size >= 2 * CACHE_BYTES;
        if (is("memory_fault", device, "stuck")) *cell |= FAULT_BIT;
        if (is("memory_fault", device, "cached") && evicted) *cell |= FAULT_BIT;
        if (is("memory_fault", device, "leak") && now() - data->used > 0.064) *cell &= ~FAULT_BIT;
    }
    bytes_since_faulty_block = data->faulty ? 0 : bytes_since_faulty_block + data->size;
    return 0;
}

static void lose_data(block *data, int device, const char *kind) {
    if (data && peer_fault(device, data->device, kind)) memset(data->start, 0, data->size);
}

static int run_kernel(const char *name, void **arguments, int device, void (*run)(void *), void *launch) {
    block *data = tested_block(name, arguments);
    int status = before_kernel(data, device), writes = !strcmp(name, "write");
    if (status || number("idle", device)) return status;
    if (!writes) lose_data(data, device, "read");
    run(launch);
    if (writes) lose_data(data, device, "write");
    if (data && data->faulty) {
        int due = ++data->launches == atoi(setting("flip_after", device, "1"));
        if (due && is("memory_fault", device, "flip")) data->start[FAULT_OFFSET] ^= FAULT_BIT;
        data->used = now();
    }
    return 0;
}
