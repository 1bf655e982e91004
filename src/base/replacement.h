/* Writing a file so that, whatever happens, its path holds all the old bytes or all the new. */
#ifndef TGI_BASE_REPLACEMENT_H
#define TGI_BASE_REPLACEMENT_H

#include "base/file.h"

typedef struct tgi_replacement {
    const char *path;          /* borrowed, for messages */
    char target[TGI_MAX_PATH]; /* where `path` leads, past any symlinks */
    char temporary[TGI_MAX_PATH];
    int descriptor; /* or -1 */
} tgi_replacement;

/* Whether or not this succeeds, `tgi_replacement_finish` must follow. */
bool tgi_replacement_start(tgi_replacement *file, const char *path, tg_error *err);
bool tgi_replacement_write(tgi_replacement *file, const void *bytes, size_t size, tg_error *err);
/* Puts the new file in place and on disk or, if `err` is set, removes it. */
bool tgi_replacement_finish(tgi_replacement *file, tg_error *err);

#endif
