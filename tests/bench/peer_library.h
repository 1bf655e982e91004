/* A peer's shared library, opened by path so that building needs nothing of the peer's. */
#ifndef BENCH_PEER_LIBRARY_H
#define BENCH_PEER_LIBRARY_H

#include "common/options.h"

#include <dlfcn.h>

/* Both exit if there is no such thing. */

static inline void *peer_open(const command *program, const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        usage_error(program, "%s", dlerror());
    return library;
}

static inline void *peer_function(const command *program, void *library, const char *name) {
    void *function = dlsym(library, name);
    if (!function)
        usage_error(program, "%s", dlerror());
    return function;
}

#endif
