/* What the stub libraries share. They are steered by variables named STUB_<key>_<device>, or
 * STUB_<key> for every device. A key that names a function makes that function fail.
 * STUB_after_<key>_<device> takes the key's place once any process has launched a kernel. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int has_launched(void) {
    char line[256];
    int found = 0;
    FILE *log = fopen(getenv("STUB_log"), "r");
    while (log && !found && fgets(line, sizeof line, log)) found = !!strstr(line, "LaunchKernel");
    if (log) fclose(log);
    return found;
}

static const char *setting(const char *key, long device, const char *otherwise) {
    char name[128];
    snprintf(name, sizeof name, "STUB_after_%s_%ld", key, device);
    if (getenv(name) && has_launched()) return getenv(name);
    snprintf(name, sizeof name, "STUB_%s_%ld", key, device);
    if (!getenv(name)) snprintf(name, sizeof name, "STUB_%s", key);
    return getenv(name) ? getenv(name) : otherwise;
}

/* Few, since a kernel runs on each in turn. */
#define SMS "2"

static long long number(const char *key, long device) { return atol(setting(key, device, "0")); }

static int enter(const char *function, long device, long detail) {
    const char *fault = setting(function, device, "0");
    FILE *log = fopen(setting("log", 0, "/dev/null"), "a");
    fprintf(log, "%s %ld\n", function, detail);
    fclose(log);
    if (!strcmp(fault, "crash")) raise(SIGSEGV);
    if (!strcmp(fault, "hang")) sleep(600);
    return atoi(fault);
}

#define ENTER_WITH(device, detail) \
    do { int status = enter(__func__, device, detail); if (status) return status; } while (0)
#define ENTER(device) ENTER_WITH(device, device)
