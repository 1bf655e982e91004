/* Shared libraries that are opened at run time. */
#ifndef TGI_BASE_LIBRARY_H
#define TGI_BASE_LIBRARY_H

#include "base/error.h"

typedef struct tgi_library tgi_library;

/* A function, and where its pointer lies in a struct of them. */
typedef struct tgi_import {
    const char *name;
    size_t offset;
} tgi_import;

/*
 * Opens the first of `names`, which end with NULL, that loads, and fills `functions` from it.
 * Failure is a TG_ERROR_DEVICE. The code stays mapped once closed, as drivers leave threads behind.
 */
tgi_library *tgi_library_open(const char *const *names, const tgi_import *imports, size_t count,
                              void *functions, tg_error *err);
void tgi_library_close(tgi_library *library);

#endif
