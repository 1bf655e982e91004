#include "base/mapping.h"

#include <sys/mman.h>

const char *tgi_file_map(const tgi_file *file, tg_error *err) {
    const void *bytes = mmap(NULL, (size_t)file->size, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (bytes != MAP_FAILED) // NOLINT(performance-no-int-to-ptr)
        return bytes;
    tgi_fail_errno("map", file->path, err);
    return NULL;
}

void tgi_file_unmap(const tgi_file *file, const char *bytes) {
    if (bytes)
        munmap((void *)bytes, (size_t)file->size);
}
