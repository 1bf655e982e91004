/* An entry is a file named after its key's hash. It holds the bytes, then a checksum. */
#include "base/cache.h"

#include "base/replacement.h"
#include "base/table.h"
#include "base/writer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGEST_ENTRY = 64 << 20 };

/* A privileged program must not run code from where its caller's environment says. */
static const char *setting(const char *name) {
    return getuid() == geteuid() && getgid() == getegid() ? getenv(name) : NULL;
}

static bool find_entry(char path[TGI_MAX_PATH], const char *kind, const char *key) {
    const char *own = setting("TGRAPH_KERNEL_CACHE");
    const char *caches = setting("XDG_CACHE_HOME");
    const char *home = setting("HOME");
    tgi_writer writer = tgi_writer_on(path, TGI_MAX_PATH);
    if (own)
        tgi_write(&writer, "%s", own);
    else if (caches && *caches == '/')
        tgi_write(&writer, "%s/tgraph/kernels", caches);
    else if (home && *home == '/')
        tgi_write(&writer, "%s/.cache/tgraph/kernels", home);
    if (!writer.length)
        return false;
    tgi_write(&writer, "/%016" PRIx64 ".%s", tgi_hash_string(0, key), kind);
    return writer.length < TGI_MAX_PATH;
}

/* It covers the key too, so that two keys with one file name cannot pass for each other. */
static uint64_t checksum(const char *key, const void *bytes, size_t size) {
    return tgi_hash_bytes(tgi_hash_string(1, key), bytes, size);
}

void *tgi_cache_load(const tg_allocator *allocator, const char *kind, const char *key, size_t *size,
                     tg_error *err) {
    char path[TGI_MAX_PATH];
    tg_error ignored = {0};
    char *bytes = find_entry(path, kind, key)
                      ? tgi_file_read_all(allocator, path, LARGEST_ENTRY, size, &ignored)
                      : NULL;
    if (ignored.code == TG_ERROR_MEMORY)
        tgi_out_of_memory(*size, err);
    uint64_t stored = 0;
    if (bytes && *size > sizeof stored) {
        *size -= sizeof stored;
        memcpy(&stored, bytes + *size, sizeof stored);
        if (stored == checksum(key, bytes, *size))
            return bytes;
    }
    tgi_free(allocator, bytes);
    return NULL;
}

void tgi_cache_store(const char *kind, const char *key, const void *bytes, size_t size) {
    char path[TGI_MAX_PATH];
    if (!find_entry(path, kind, key))
        return;
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    const uint64_t sum = checksum(key, bytes, size);
    tg_error ignored = {0};
    tgi_replacement file;
    tgi_replacement_start(&file, path, &ignored);
    tgi_replacement_write(&file, bytes, size, &ignored);
    tgi_replacement_write(&file, &sum, sizeof sum, &ignored);
    tgi_replacement_finish(&file, &ignored);
}
