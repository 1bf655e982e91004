/* The tree that a file from elsewhere implies with its dotted names. */
#ifndef TGI_IO_NAMES_H
#define TGI_IO_NAMES_H

#include "io/catalog.h"

#include <tgraph/tree.h>

/* `config_path` is where MLX's config.json would be, or NULL. The catalog's entries are changed. */
tg_tree *tgi_tree_from_names(tgi_catalog *catalog, const char *config_path, tg_error *err);

/* The two parts of a path, around its last dot. With no dot, the parent is the root. */
const char *tgi_last_key(const char *path);
int tgi_parent_length(const char *path);

#endif
