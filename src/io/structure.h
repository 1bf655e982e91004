/* A tree's whole structure, as the JSON that `tg_save` keeps in the metadata (docs/files.md). */
#ifndef TGI_IO_STRUCTURE_H
#define TGI_IO_STRUCTURE_H

#include "base/json.h"
#include "io/safetensors.h"

#include <tgraph/tree.h>

/* Appends the structure of `tree` to `text`, and adds each distinct tensor to `catalog`. */
bool tgi_structure_write(const tg_tree *tree, tgi_json_text *text, tgi_catalog *catalog,
                         tg_error *err);

/* The tree that `catalog->structure` describes, which must use every tensor of the catalog. */
tg_tree *tgi_tree_from_structure(tgi_catalog *catalog, tg_error *err);

#endif
