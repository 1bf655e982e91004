/* What the writer and the readers of graph files share. docs/files.md has the format. */
#ifndef TGI_IO_GRAPH_FORMAT_H
#define TGI_IO_GRAPH_FORMAT_H

#include "graph/graph.h"
#include "io/safetensors.h"
#include "tree/tree.h"

/* Starts the names of tensors that are not stored under a path. */
#define TGI_OWN_PREFIX "tgraph."
#define TGI_PROGRAM_NAME TGI_OWN_PREFIX "program"

/* A dimension's first number. From TGI_DIM_EARLIER on, it repeats an expression. */
enum {
    TGI_DIM_INTEGER,
    TGI_DIM_SYMBOL,
    TGI_DIM_SUM,
    TGI_DIM_QUOTIENT,
    TGI_DIM_LEAST,
    TGI_DIM_GREATEST,
    TGI_DIM_EARLIER
};

/* The tensors that a graph reads as the codes of quantized weights. */
typedef struct tgi_formats {
    tgi_ties codes;
    TGI_ARRAY(tg_quant) quants;
    const tg_allocator *allocator;
    tg_error *err;
} tgi_formats;

tgi_formats tgi_formats_of(const tg_graph *graph, tg_error *err);
/* Zeroed for any other tensor. */
tg_quant tgi_formats_find(const tgi_formats *formats, const tg_tensor *tensor);
void tgi_formats_free(tgi_formats *formats);

typedef struct tgi_bound {
    const char *path;
    tg_tensor *tensor;
    tg_quant quant; /* resolved, if the tensor holds codes */
} tgi_bound;

tg_tree *tgi_tree_of_bound(tg_arena *arena, const tgi_bound *bound, size_t count, tg_error *err);

/* The weights of a graph file, whose ops need not be known. */
tg_tree *tgi_tree_from_program(tgi_catalog *catalog, tg_error *err);

#endif
