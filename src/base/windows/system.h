/* See base/system.h. It keeps <windows.h>, and its macros, out of the other folders. */
#ifndef TGI_BASE_WINDOWS_SYSTEM_H
#define TGI_BASE_WINDOWS_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

typedef struct tgi_mutex {
    void *slim_lock;
} tgi_mutex;

static inline void tgi_mutex_init(tgi_mutex *mutex) {
    *mutex = (tgi_mutex){0};
}
static inline void tgi_mutex_destroy(tgi_mutex *mutex) {
    (void)mutex;
}
void tgi_lock(tgi_mutex *mutex);
void tgi_unlock(tgi_mutex *mutex);

double tgi_seconds(void);
bool tgi_entropy(void *bytes, size_t size);

#define TGI_SEPARATORS "/\\"

static inline size_t tgi_root_length(const char *path) {
    return *path == '/' || *path == '\\' ? 1 : *path && path[1] == ':' ? 2 : 0;
}

#endif
