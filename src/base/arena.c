#include "base/heap.h"

typedef struct deferred {
    struct deferred *next;
    void (*cleanup)(void *object);
    void *object;
} deferred;

struct tg_arena {
    tgi_heap *heap;
    tgi_pool pool;
    deferred *cleanups;
};

tg_arena *tg_arena_new(const tg_arena_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    const tg_arena_options defaults = {0};
    tgi_heap *heap = tgi_heap_new(options ? options : &defaults, err);
    if (!heap)
        return NULL;
    tg_arena *arena = tgi_heap_alloc(heap, sizeof *arena, err);
    if (arena)
        *arena = (tg_arena){.heap = heap, .pool.allocator = tgi_heap_allocator(heap)};
    tgi_heap_release(heap);
    return arena;
}

void tg_arena_reset(tg_arena *arena) {
    if (!arena)
        return;
    while (arena->cleanups) {
        const deferred last = *arena->cleanups;
        arena->cleanups = last.next; /* first, since the cleanup may defer another */
        last.cleanup(last.object);
    }
    tgi_pool_clear(&arena->pool);
}

void tg_arena_free(tg_arena *arena) {
    tg_arena_reset(arena);
    tgi_heap_free(arena);
}

tg_arena_usage tg_arena_get_usage(const tg_arena *arena) {
    return arena ? tgi_heap_usage(arena->heap) : (tg_arena_usage){0};
}

void *tg_arena_alloc(tg_arena *arena, size_t size, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) ? tgi_pool_alloc(&arena->pool, size, 1, err) : NULL;
}

bool tg_arena_defer(tg_arena *arena, void (*cleanup)(void *object), void *object, tg_error *err) {
    if (!cleanup)
        return tg_fail(err, TG_ERROR_ARGUMENT, "tg_arena_defer: cleanup is NULL");
    deferred *entry = tg_arena_alloc(arena, sizeof *entry, err);
    if (!entry) {
        cleanup(object);
        return false;
    }
    *entry = (deferred){arena->cleanups, cleanup, object};
    arena->cleanups = entry;
    return true;
}

tg_allocator tg_arena_allocator(const tg_arena *arena) {
    return arena ? arena->pool.allocator : (tg_allocator){0};
}

tgi_heap *tgi_arena_heap(const tg_arena *arena) {
    return arena->heap;
}

tgi_pool *tgi_arena_pool(tg_arena *arena) {
    return &arena->pool;
}
