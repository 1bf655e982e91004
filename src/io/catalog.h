/* What one or more files hold, by name, before it is made a tree. */
#ifndef TGI_IO_CATALOG_H
#define TGI_IO_CATALOG_H

#include "base/table.h"
#include "tensor/tensor.h"

#include <tgraph/tree.h>

typedef struct tgi_entry {
    const char *name;
    const char *file; /* for messages */
    tg_tensor *tensor;
    tg_tree *node; /* in place of a tensor: static fields */
} tgi_entry;

/* Start it with `tgi_catalog_in`. */
typedef struct tgi_catalog {
    tg_arena *arena; /* owns the tensors and nodes */
    tgi_pool pool;   /* owns the strings */
    TGI_ARRAY(tgi_entry) entries;
    const char *structure; /* the JSON that `tg_save` wrote, if any */
    bool is_graph;         /* a file from `tg_graph_save` is among them */
} tgi_catalog;

tgi_catalog tgi_catalog_in(tg_arena *arena);
void tgi_catalog_free(tgi_catalog *catalog);

/* The entry called `name`, among those whose indices `names` holds by `tgi_hash_string(0, ...)`. */
tgi_entry *tgi_catalog_find(const tgi_catalog *catalog, const tgi_table *names, const char *name);

bool tgi_fail_cut_short(const char *file, uint64_t size, uint64_t needed, tg_error *err);

#endif
