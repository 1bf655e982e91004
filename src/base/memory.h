/* Allocation through the user's allocator. A call given an error that is set allocates nothing. */
#ifndef TGI_BASE_MEMORY_H
#define TGI_BASE_MEMORY_H

#include "base/error.h"

#include <stdarg.h>
#include <stdatomic.h>

#define TGI_ALIGNMENT 64

/* `count * size` zeroed bytes; never NULL on success, even for none. */
void *tgi_alloc(const tg_allocator *allocator, size_t count, size_t size, tg_error *err);
/* As `realloc`: the new bytes are not zeroed, and on failure `block` is left as it was. */
void *tgi_realloc(const tg_allocator *allocator, void *block, size_t size, tg_error *err);
void tgi_free(const tg_allocator *allocator, void *block);
bool tgi_out_of_memory(size_t size, tg_error *err);

/* Uninitialised bytes aligned to TGI_ALIGNMENT. Large blocks ask the system for huge pages. */
void *tgi_alloc_aligned(const tg_allocator *allocator, size_t size, tg_error *err);
void tgi_free_aligned(const tg_allocator *allocator, void *block);

/* A growing array. Start it zeroed, and free `items`. */
#define TGI_ARRAY(type)                                                                            \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

bool tgi_array_grow(const tg_allocator *allocator, void *items_pointer, size_t *capacity,
                    size_t needed, size_t item_size, tg_error *err);

/* Makes room for `needed` items in all. */
#define TGI_RESERVE(allocator, array, needed, err)                                                 \
    ((needed) <= (array)->capacity ||                                                              \
     tgi_array_grow(allocator, &(array)->items, &(array)->capacity, needed,                        \
                    sizeof((array)->items[0]), err))

#define TGI_PUSH(allocator, array, item, err)                                                      \
    (TGI_RESERVE(allocator, array, (array)->count + 1, err)                                        \
         ? ((array)->items[(array)->count] = (item), (array)->count++, true)                       \
         : tgi_false())

/* Many small objects that are freed together. Start it as `{.allocator = ...}`. */
typedef struct tgi_pool {
    tg_allocator allocator;
    struct tgi_pool_chunk *chunks;
    char *next;
    size_t left;
    size_t total;
} tgi_pool;

/* Zeroed, and aligned for any type. */
void *tgi_pool_alloc(tgi_pool *pool, size_t count, size_t size, tg_error *err);
void *tgi_pool_copy(tgi_pool *pool, const void *items, size_t count, size_t size, tg_error *err);
char *tgi_pool_string(tgi_pool *pool, const char *text, tg_error *err);
char *tgi_pool_format(tgi_pool *pool, tg_error *err, const char *format, ...) TG_PRINTF(3, 4);
char *tgi_pool_format_list(tgi_pool *pool, tg_error *err, const char *format, va_list arguments)
    TG_PRINTF(3, 0);
/* Frees everything; the pool can be used again. */
void tgi_pool_clear(tgi_pool *pool);

/* Reference counts. `tgi_unref` is true for the caller that must destroy the object. */
static inline void tgi_ref(atomic_int *references) {
    atomic_fetch_add_explicit(references, 1, memory_order_relaxed);
}
static inline bool tgi_unref(atomic_int *references) {
    return atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}

#endif
