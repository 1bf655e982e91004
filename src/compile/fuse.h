/* Finds the nodes that can run as one step. */
#ifndef TGI_COMPILE_FUSE_H
#define TGI_COMPILE_FUSE_H

#include "compile/passes.h"

/*
 * Elementwise nodes of one shape, and the projections of one x that feed only them. Only the
 * root's result is used outside.
 */
typedef struct tgi_group {
    int root;
    int members[TGI_MAX_FORMULA_TERMS]; /* the elementwise nodes, last first */
    int member_count;
    tg_outlet inputs[TGI_MAX_FORMULA_INPUTS]; /* the products, then what else the members read */
    int input_count;
    int product_count;
    const tgi_kernel *project_kernel;
} tgi_group;

/* For each node its group, or NULL. */
tgi_group **tgi_find_groups(const tg_graph *graph, const tgi_target *target, const bool *exported,
                            tgi_pool *pool, tg_error *err);

void tgi_group_formula(const tg_graph *graph, const tgi_group *group, tgi_formula *formula);

/* `tgi_choose_kernel` for a node of `graph`. */
const tgi_kernel *tgi_graph_kernel(const tg_graph *graph, const tgi_target *target,
                                   const tg_node *node);

#endif
