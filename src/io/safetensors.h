/* The safetensors header: checking one, and listing its tensors. */
#ifndef TGI_IO_SAFETENSORS_H
#define TGI_IO_SAFETENSORS_H

#include "base/json.h"
#include "io/catalog.h"

enum { TGI_MAX_HEADER_BYTES = 100000000 };

#define TGI_METADATA_KEY "__metadata__"
#define TGI_VERSION_KEY "tgraph.version"
#define TGI_STRUCTURE_KEY "tgraph.tree"
#define TGI_FILE_VERSION "1"
#define TGI_GRAPH_KEY "tgraph.graph"
#define TGI_GRAPH_VERSION "1"

/*
 * Adds the tensors in the `size` bytes of `source`. They read from it when needed, or at once if
 * `copy` is set. `file` names it, and must outlive the catalog.
 */
bool tgi_safetensors_add(tgi_catalog *catalog, tgi_source *source, uint64_t size, const char *file,
                         bool copy, tg_error *err);

/* Replaces the file at `path`. `metadata` is JSON: the members that it has beside "format". */
void tgi_safetensors_save(tgi_catalog *catalog, const tgi_json_text *metadata, const char *path,
                          tg_error *err);

/* "F32", "BOOL" and so on. */
const char *tgi_safetensors_dtype_name(tg_dtype dtype);

#endif
