/* Device memory for the CUDA and HIP stubs. A copy outside an allocation is an invalid value. */
static struct { char *start; size_t size; } blocks[8];

static void *allocate(size_t size) {
    int free_slot = 0;
    while (blocks[free_slot].start) free_slot++;
    blocks[free_slot].size = size;
    return blocks[free_slot].start = malloc(size);
}

static int find(void *start, size_t size) {
    for (int at = 0; at < 8; at++)
        if (start && blocks[at].start == start && size <= blocks[at].size) return at;
    return -1;
}

static int copy(void *to, const void *from, size_t size, void *on_device) {
    if (find(on_device, size) < 0) return 1;
    memcpy(to, from, size);
    return 0;
}

static int release(void *start) {
    if (find(start, 0) < 0) return 1;
    blocks[find(start, 0)].start = NULL;
    free(start);
    return 0;
}
