/*
 * The memory behind an arena. Every block keeps the heap alive, so tensors outlive their arena.
 * Any thread may use it.
 */
#ifndef TGI_BASE_HEAP_H
#define TGI_BASE_HEAP_H

#include "base/memory.h"

#include <tgraph/arena.h>

typedef struct tgi_heap tgi_heap;

tgi_heap *tgi_heap_new(const tg_arena_options *options, tg_error *err);
/* Drops the maker's reference. */
void tgi_heap_release(tgi_heap *heap);

/* Uninitialised bytes aligned to TGI_ALIGNMENT. Once a heap is large they lie in huge pages. */
void *tgi_heap_alloc(tgi_heap *heap, size_t size, tg_error *err);
void tgi_heap_free(void *block);

tg_allocator tgi_heap_allocator(tgi_heap *heap);
tg_arena_usage tgi_heap_usage(tgi_heap *heap);

tgi_heap *tgi_arena_heap(const tg_arena *arena);
/* The pool behind `tg_arena_alloc`. */
tgi_pool *tgi_arena_pool(tg_arena *arena);

#endif
