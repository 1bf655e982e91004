/* The values of static fields. */
#ifndef TGI_TREE_STATIC_H
#define TGI_TREE_STATIC_H

#include "base/memory.h"
#include "base/writer.h"

#include <tgraph/tree.h>

static inline bool tgi_static_is_array(tg_static_type type) {
    return type >= TG_STATIC_INTS && type <= TG_STATIC_STRINGS;
}

/* Checks `value`, fills its defaults, and copies what it points to into `pool`. */
bool tgi_static_keep(tgi_pool *pool, tg_static *value, tg_error *err);

/* All NaNs are equal, and the two zeros differ. */
bool tgi_static_equal(const tg_static *a, const tg_static *b);
uint64_t tgi_static_hash(uint64_t hash, const tg_static *value);

/* Of a long array, it writes the first items and the count. */
void tgi_static_write(tgi_writer *writer, const tg_static *value);

#endif
