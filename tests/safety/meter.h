/* An allocator for one thread that counts bytes, and refuses to hold more than `cap`. */
#ifndef TESTS_SAFETY_METER_H
#define TESTS_SAFETY_METER_H

#include <stdlib.h>
#include <tgraph/base.h>

typedef struct meter {
    size_t cap; /* 0 for none */
    size_t used, peak;
} meter;

static inline void *reallocate_metered(void *context, void *block, size_t size) {
    typedef union header {
        size_t size;
        max_align_t alignment;
    } header;
    meter *self = context;
    header *start = block ? (header *)block - 1 : NULL;
    const size_t used = self->used - (start ? start->size : 0) + size;
    if (!size) {
        self->used = used;
        free(start);
        return NULL;
    }
    start = self->cap && used > self->cap ? NULL : realloc(start, sizeof *start + size);
    if (!start)
        return NULL;
    start->size = size;
    self->used = used;
    self->peak = used > self->peak ? used : self->peak;
    return start + 1;
}

static inline tg_allocator metered(meter *self) {
    return (tg_allocator){reallocate_metered, self};
}

#endif
