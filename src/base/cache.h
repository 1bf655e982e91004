/* The user's disk cache of what is slow to make. It fails only if memory runs out. */
#ifndef TGI_BASE_CACHE_H
#define TGI_BASE_CACHE_H

#include "base/memory.h"

/* The bytes that were stored under `key`, for the caller to free; NULL if absent or damaged. */
void *tgi_cache_load(const tg_allocator *allocator, const char *kind, const char *key, size_t *size,
                     tg_error *err);
void tgi_cache_store(const char *kind, const char *key, const void *bytes, size_t size);

#endif
