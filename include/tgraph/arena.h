/* The arena: the owner of tensors and trees. */
#ifndef TGRAPH_ARENA_H
#define TGRAPH_ARENA_H

#include "base.h"

TG_BEGIN_DECLS

/** One thread at a time may make things in an arena. Any number may read what it holds. */
typedef struct tg_arena tg_arena;

typedef struct tg_arena_options {
    tg_allocator allocator;
    /**
     * Keeps the arena and all it holds inside `buffer`, which must outlive the arena and every
     * tree, graph, plan and runner that uses its tensors. Compiling packs them there too.
     */
    void *buffer;
    size_t buffer_size;
    void *reserved[4];
} tg_arena_options;

typedef struct tg_arena_usage {
    size_t used; /**< bytes in use, packed weights included */
    size_t peak; /**< the most that `used` has been */
    size_t reserved[2];
} tg_arena_usage;

/** By default the arena grows as needed. */
TG_API tg_arena *tg_arena_new(const tg_arena_options *options, tg_error *err);

/** Drops every tensor and tree. Tensors that a graph, plan or runner uses live on with it. */
TG_API void tg_arena_reset(tg_arena *arena);

/** Resets the arena and frees it. */
TG_API void tg_arena_free(tg_arena *arena);

/** It counts the tensors that live on after a reset too. */
TG_API tg_arena_usage tg_arena_get_usage(const tg_arena *arena);

/** `size` zeroed bytes, aligned for any type, that live until the arena is reset. */
TG_API void *tg_arena_alloc(tg_arena *arena, size_t size, tg_error *err);

/** Calls `cleanup(object)` when the arena is reset, last first, or at once if this call fails. */
TG_API bool tg_arena_defer(tg_arena *arena, void (*cleanup)(void *object), void *object,
                           tg_error *err);

/** The arena's memory, for blocks that the caller frees itself, before the arena is freed. */
TG_API tg_allocator tg_arena_allocator(const tg_arena *arena);

TG_END_DECLS
#endif
