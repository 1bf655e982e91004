/*
 * Blocks are cut first-fit from regions. A fixed buffer is one region. A growing heap adds regions
 * for middling blocks, because weights smaller than a huge page only get one by sharing it.
 */
#include "base/heap.h"

#include "base/system.h"

#include <string.h>

enum {
    SMALLEST_SHARED = 16 << 10,
    LARGEST_SHARED = 16 << 20,
    SMALLEST_REGION = 4 << 20,
    LARGEST_REGION = 64 << 20,
};

typedef struct gap {
    size_t size;
    struct gap *next; /* by address */
} gap;

typedef struct region {
    _Alignas(TGI_ALIGNMENT) struct region *next;
    size_t size;
    gap *gaps;
} region;

typedef struct header {
    _Alignas(TGI_ALIGNMENT) tgi_heap *heap;
    region *home; /* NULL for a block straight from the allocator */
    size_t size;  /* with this header */
} header;

struct tgi_heap {
    _Alignas(TGI_ALIGNMENT) tgi_mutex lock;
    tg_allocator allocator;
    bool fixed;
    size_t references;
    region *regions;
    tg_arena_usage usage;
};

static void add_region(tgi_heap *heap, void *memory, size_t size) {
    region *added = memory;
    *added = (region){.size = size - sizeof *added, .gaps = (gap *)(added + 1)};
    *added->gaps = (gap){added->size, NULL};
    region **last = &heap->regions;
    while (*last)
        last = &(*last)->next;
    *last = added;
}

tgi_heap *tgi_heap_new(const tg_arena_options *options, tg_error *err) {
    tgi_heap *heap = NULL;
    size_t size = 0;
    if (options->buffer) {
        const size_t skipped = -(uintptr_t)options->buffer % TGI_ALIGNMENT;
        if (options->buffer_size < skipped + sizeof *heap + sizeof(region) + sizeof(header)) {
            tg_fail(err, TG_ERROR_MEMORY,
                    "out of memory: a buffer of %zu bytes cannot hold an arena",
                    options->buffer_size);
            return NULL;
        }
        heap = (tgi_heap *)((char *)options->buffer + skipped);
        size = (options->buffer_size - skipped - sizeof *heap) / TGI_ALIGNMENT * TGI_ALIGNMENT;
    } else {
        heap = tgi_alloc_aligned(&options->allocator, sizeof *heap, err);
        if (!heap)
            return NULL;
    }
    *heap = (tgi_heap){.allocator = options->allocator, .fixed = size > 0, .references = 1};
    tgi_mutex_init(&heap->lock);
    if (heap->fixed)
        add_region(heap, heap + 1, size);
    return heap;
}

static void unlock_and_release(tgi_heap *heap) {
    const bool last = --heap->references == 0;
    tgi_unlock(&heap->lock);
    if (!last)
        return;
    tgi_mutex_destroy(&heap->lock);
    const tg_allocator allocator = heap->allocator;
    if (!heap->fixed)
        tgi_free_aligned(&allocator, heap);
}

void tgi_heap_release(tgi_heap *heap) {
    tgi_lock(&heap->lock);
    unlock_and_release(heap);
}

static header *cut_from_regions(tgi_heap *heap, size_t size) {
    for (region *home = heap->regions; home; home = home->next) {
        for (gap **link = &home->gaps; *link; link = &(*link)->next) {
            const gap found = **link;
            if (found.size < size)
                continue;
            header *block = (header *)*link;
            *link = found.next;
            if (found.size > size) {
                *link = (gap *)((char *)block + size);
                **link = (gap){found.size - size, found.next};
            }
            block->home = home;
            return block;
        }
    }
    return NULL;
}

static header *find_room(tgi_heap *heap, size_t size, tg_error *err) {
    const bool shared = heap->fixed || (size >= SMALLEST_SHARED && size <= LARGEST_SHARED &&
                                        heap->usage.used >= SMALLEST_REGION / 2);
    if (!shared) {
        header *block = tgi_alloc_aligned(&heap->allocator, size, err);
        if (block)
            block->home = NULL;
        return block;
    }
    header *block = cut_from_regions(heap, size);
    if (block)
        return block;
    if (heap->fixed) {
        tg_fail(
            err, TG_ERROR_MEMORY,
            "out of memory: the arena's buffer has no room for %zu bytes (%zu of %zu are in use)",
            size, heap->usage.used, heap->regions->size);
        return NULL;
    }
    const int64_t wanted = tgi_max((int64_t)(size + sizeof(region)),
                                   tgi_min((int64_t)heap->usage.used, LARGEST_REGION));
    const size_t region_size = (size_t)tgi_round_up(wanted, SMALLEST_REGION);
    void *memory = tgi_alloc_aligned(&heap->allocator, region_size, err);
    if (!memory)
        return NULL;
    add_region(heap, memory, region_size);
    return cut_from_regions(heap, size);
}

void *tgi_heap_alloc(tgi_heap *heap, size_t size, tg_error *err) {
    if (err->code)
        return NULL;
    if (size > SIZE_MAX / 4) {
        tgi_out_of_memory(size, err);
        return NULL;
    }
    size = sizeof(header) + (size_t)tgi_round_up((int64_t)size, TGI_ALIGNMENT);
    tgi_lock(&heap->lock);
    header *block = find_room(heap, size, err);
    if (block) {
        block->heap = heap;
        block->size = size;
        heap->references++;
        heap->usage.used += size;
        if (heap->usage.used > heap->usage.peak)
            heap->usage.peak = heap->usage.used;
    }
    tgi_unlock(&heap->lock);
    return block ? block + 1 : NULL;
}

static void merge_with_next(gap *first) {
    if (first && (char *)first + first->size == (char *)first->next)
        *first = (gap){first->size + first->next->size, first->next->next};
}

static void return_to_region(tgi_heap *heap, region *home, gap *freed, size_t size) {
    gap *before = NULL;
    gap **link = &home->gaps;
    for (; *link && *link < freed; link = &before->next)
        before = *link;
    *freed = (gap){size, *link};
    *link = freed;
    merge_with_next(freed);
    merge_with_next(before);
    if (heap->fixed || home->gaps->size < home->size)
        return;
    region **entry = &heap->regions;
    while (*entry != home)
        entry = &(*entry)->next;
    *entry = home->next;
    tgi_free_aligned(&heap->allocator, home);
}

void tgi_heap_free(void *block) {
    if (!block)
        return;
    header *start = (header *)block - 1;
    const header freed = *start;
    tgi_lock(&freed.heap->lock);
    freed.heap->usage.used -= freed.size;
    if (freed.home)
        return_to_region(freed.heap, freed.home, (gap *)start, freed.size);
    else
        tgi_free_aligned(&freed.heap->allocator, start);
    unlock_and_release(freed.heap);
}

static void *reallocate(void *heap, void *block, size_t size) {
    tg_error discarded;
    discarded.code = TG_OK;
    void *moved = size ? tgi_heap_alloc(heap, size, &discarded) : NULL;
    if (moved && block) {
        const size_t old_size = ((header *)block - 1)->size - sizeof(header);
        memcpy(moved, block, old_size < size ? old_size : size);
    }
    if (moved || !size)
        tgi_heap_free(block);
    return moved;
}

tg_allocator tgi_heap_allocator(tgi_heap *heap) {
    return (tg_allocator){reallocate, heap};
}

tg_arena_usage tgi_heap_usage(tgi_heap *heap) {
    tgi_lock(&heap->lock);
    const tg_arena_usage usage = heap->usage;
    tgi_unlock(&heap->lock);
    return usage;
}
