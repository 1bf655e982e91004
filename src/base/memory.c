#include "base/memory.h"

#include "base/os.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HUGE_PAGE = 2 << 20, FIRST_CHUNK = 1 << 10, LARGEST_CHUNK = 256 << 10 };

/* No request may be so large that adding a header to it wraps. */
#define LARGEST_BLOCK (SIZE_MAX / 4)

bool tgi_out_of_memory(size_t size, tg_error *err) {
    return tg_fail(err, TG_ERROR_MEMORY, "out of memory: could not allocate %zu bytes", size);
}

static size_t saturated_product(size_t count, size_t size) {
    size_t bytes = 0;
    return __builtin_mul_overflow(count, size, &bytes) || bytes > LARGEST_BLOCK ? LARGEST_BLOCK + 1
                                                                                : bytes;
}

void *tgi_realloc(const tg_allocator *allocator, void *block, size_t size, tg_error *err) {
    if (err->code)
        return NULL;
    void *moved = NULL;
    size = size ? size : 1;
    if (size <= LARGEST_BLOCK)
        moved = allocator->reallocate ? allocator->reallocate(allocator->context, block, size)
                                      : realloc(block, size);
    if (!moved)
        tgi_out_of_memory(size, err);
    return moved;
}

void *tgi_alloc(const tg_allocator *allocator, size_t count, size_t size, tg_error *err) {
    const size_t bytes = saturated_product(count, size);
    void *block = tgi_realloc(allocator, NULL, bytes, err);
    return block ? memset(block, 0, bytes) : NULL;
}

void tgi_free(const tg_allocator *allocator, void *block) {
    if (!allocator->reallocate)
        free(block);
    else if (block)
        allocator->reallocate(allocator->context, block, 0);
}

void *tgi_alloc_aligned(const tg_allocator *allocator, size_t size, tg_error *err) {
    const size_t alignment = size >= (size_t)2 * HUGE_PAGE ? HUGE_PAGE : TGI_ALIGNMENT;
    const size_t padded = saturated_product(size, 1) + alignment + sizeof(void *);
    char *raw = tgi_realloc(allocator, NULL, padded, err);
    if (!raw)
        return NULL;
    char *block = raw + sizeof raw;
    block += (alignment - (uintptr_t)block % alignment) % alignment;
    memcpy(block - sizeof raw, &raw, sizeof raw);
    if (alignment == HUGE_PAGE)
        tgi_os_prefer_huge_pages(block, size - size % HUGE_PAGE);
    return block;
}

void tgi_free_aligned(const tg_allocator *allocator, void *block) {
    if (block)
        tgi_free(allocator, ((void **)block)[-1]);
}

bool tgi_array_grow(const tg_allocator *allocator, void *items_pointer, size_t *capacity,
                    size_t needed, size_t item_size, tg_error *err) {
    size_t grown = *capacity ? *capacity * 2 : 8;
    grown = grown < needed ? needed : grown;
    void *items = NULL;
    memcpy(&items, items_pointer, sizeof items);
    items = tgi_realloc(allocator, items, saturated_product(grown, item_size), err);
    if (!items)
        return false;
    memcpy(items_pointer, &items, sizeof items);
    *capacity = grown;
    return true;
}

typedef struct tgi_pool_chunk {
    struct tgi_pool_chunk *next;
    max_align_t data[];
} tgi_pool_chunk;

static void *add_chunk(tgi_pool *pool, size_t size, tg_error *err) {
    tgi_pool_chunk *chunk = tgi_realloc(&pool->allocator, NULL, sizeof *chunk + size, err);
    if (!chunk)
        return NULL;
    chunk->next = pool->chunks;
    pool->chunks = chunk;
    pool->total += size;
    return chunk->data;
}

void *tgi_pool_alloc(tgi_pool *pool, size_t count, size_t size, tg_error *err) {
    if (err->code)
        return NULL;
    const size_t unit = _Alignof(max_align_t);
    const size_t bytes = (saturated_product(count, size) + unit - 1) / unit * unit;
    if (bytes > pool->left || !pool->next) {
        size_t chunk_size = FIRST_CHUNK + pool->total / 2 / unit * unit;
        chunk_size = chunk_size < LARGEST_CHUNK ? chunk_size : LARGEST_CHUNK;
        /* A large object gets its own chunk, so that the rest of the current one is not wasted. */
        const bool alone = bytes > chunk_size / 2;
        char *data = add_chunk(pool, alone ? bytes : chunk_size, err);
        if (!data)
            return NULL;
        if (alone)
            return memset(data, 0, bytes);
        pool->next = data;
        pool->left = chunk_size;
    }
    void *object = pool->next;
    pool->next += bytes;
    pool->left -= bytes;
    return memset(object, 0, bytes);
}

void *tgi_pool_copy(tgi_pool *pool, const void *items, size_t count, size_t size, tg_error *err) {
    void *copy = tgi_pool_alloc(pool, count, size, err);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

char *tgi_pool_string(tgi_pool *pool, const char *text, tg_error *err) {
    return tgi_pool_copy(pool, text, strlen(text) + 1, 1, err);
}

char *tgi_pool_format_list(tgi_pool *pool, tg_error *err, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    const int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    const size_t size = length > 0 ? (size_t)length + 1 : 1;
    char *text = tgi_pool_alloc(pool, size, 1, err);
    if (text)
        vsnprintf(text, size, format, arguments);
    return text;
}

char *tgi_pool_format(tgi_pool *pool, tg_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = tgi_pool_format_list(pool, err, format, arguments);
    va_end(arguments);
    return text;
}

void tgi_pool_clear(tgi_pool *pool) {
    /* The pool itself may live in one of its chunks. */
    const tgi_pool old = *pool;
    *pool = (tgi_pool){.allocator = old.allocator};
    for (tgi_pool_chunk *chunk = old.chunks, *next = NULL; chunk; chunk = next) {
        next = chunk->next;
        tgi_free(&old.allocator, chunk);
    }
}
