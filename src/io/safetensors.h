/* The safetensors header: checking one, and listing its tensors. */
#ifndef TGI_IO_SAFETENSORS_H
#define TGI_IO_SAFETENSORS_H

#include "base/table.h"
#include "tensor/tensor.h"

enum { TGI_MAX_HEADER_BYTES = 100000000 };

#define TGI_METADATA_KEY "__metadata__"
#define TGI_VERSION_KEY "tgraph.version"
#define TGI_STRUCTURE_KEY "tgraph.tree"
#define TGI_FILE_VERSION "1"

typedef struct tgi_entry {
    const char *name;
    const char *file; /* for messages */
    tg_tensor *tensor;
} tgi_entry;

/* The tensors of one or more files. Start it with `tgi_catalog_in`. */
typedef struct tgi_catalog {
    tg_arena *arena; /* owns the tensors */
    tgi_pool pool;   /* owns the strings */
    TGI_ARRAY(tgi_entry) entries;
    const char *structure; /* the JSON that `tg_save` wrote, if any */
} tgi_catalog;

tgi_catalog tgi_catalog_in(tg_arena *arena);
void tgi_catalog_free(tgi_catalog *catalog);

/*
 * Adds the tensors in the `size` bytes of `source`. They read from it when needed, or at once if
 * `copy` is set. `file` names it, and must outlive the catalog.
 */
bool tgi_catalog_add(tgi_catalog *catalog, tgi_source *source, uint64_t size, const char *file,
                     bool copy, tg_error *err);

/* The entry called `name`, among those whose indices `names` holds by `tgi_hash_string(0, ...)`. */
tgi_entry *tgi_catalog_find(const tgi_catalog *catalog, const tgi_table *names, const char *name);

/* "F32", "BOOL" and so on. */
const char *tgi_safetensors_dtype_name(tg_dtype dtype);

#endif
