/* The inside of a graph. */
#ifndef TGI_GRAPH_GRAPH_H
#define TGI_GRAPH_GRAPH_H

#include "graph/build.h"
#include "tensor/tensor.h"

#include <tgraph/graph.h>

enum { TGI_MAX_NESTING = 32 };

/* `a == b` or `a <= b`, which tracing could not settle. */
typedef struct tgi_guard {
    tg_dim a, b;
    bool is_equality;
    const char *origin; /* the op and its scope */
    int turn;           /* in the order of tracing: the first that fails is the cause of the rest */
    /* Only bodies asked for it. If branches need it, it is checked only when one is taken. */
    bool is_of_body;
} tgi_guard;

/* Such as "tokens <= capacity". */
void tgi_write_guard(tgi_writer *writer, const tgi_guard *guard);

typedef struct tgi_assignment {
    const char *name; /* the state's */
    int32_t state;    /* a node */
    tg_outlet value;
    int turn; /* in the order of tracing, which is all that tells states without names apart */
} tgi_assignment;

/* A bound tensor has one for each place in a tree; a state has one. */
typedef struct tgi_path {
    const char *path;
    int32_t node;
} tgi_path;

typedef struct tgi_program {
    atomic_int references;
    tgi_pool pool;
    tgi_dims *dims;
    tg_node *nodes;
    tg_port *inputs, *outputs;
    tgi_assignment *assignments;
    tgi_guard *guards;
    tgi_path *paths;
    const char **unread_paths; /* of used trees' tensors that no node reads */
    int node_count, input_count, output_count, assignment_count, guard_count, path_count;
    int unread_count;
    int nesting; /* 0 without subgraphs */
    bool has_effects;
    uint64_t fingerprint;
} tgi_program;

/* Graphs share it. */
typedef struct tgi_metadata tgi_metadata;
tgi_metadata *tgi_metadata_retain(tgi_metadata *metadata);
void tgi_metadata_release(tgi_metadata *metadata);

struct tg_graph {
    atomic_int references;
    tgi_program *program;
    tgi_metadata *metadata;      /* or NULL */
    const tg_tensor *bindings[]; /* by node */
};

/* A graph with no bindings yet. It takes over one reference to `program`, even if it fails. */
tg_graph *tgi_graph_new(tgi_program *program, tg_error *err);
/* Another graph of the same program, bindings and metadata, for its maker to change. */
tg_graph *tgi_graph_copy(const tg_graph *graph, tg_error *err);

static inline const tg_allocator *tgi_graph_allocator(const tg_graph *graph) {
    return &graph->program->pool.allocator;
}

static inline bool tgi_outlet_equal(tg_outlet a, tg_outlet b) {
    return a.node == b.node && a.slot == b.slot;
}

bool tgi_op_is_source(const tg_op *op);
/* Whether no attribute is symbolic. */
bool tgi_attrs_are_known(const tg_node *node);
/* Whether the op, or one in a subgraph, is an effect. */
bool tgi_node_is_effect(const tg_node *node);
/* Keeps, or lets go of, the node's constant and subgraphs. */
void tgi_node_retain(const tg_node *node);
void tgi_node_release(const tg_node *node);
/* Copies what `node` points to into `pool`, but for its inputs and its outputs' successors. */
bool tgi_node_copy(tgi_pool *pool, const tg_node *node, tg_node *copy, tg_error *err);

/* These look at the op, the attributes, the inputs, the facts, and a source's name or value. */
uint64_t tgi_node_hash(const tg_node *node);
bool tgi_node_equal(const tg_node *a, const tg_node *b);
/* Whether the subgraphs of two equal nodes are bound to the same tensors too. */
bool tgi_node_same_bindings(const tg_node *a, const tg_node *b);
uint64_t tgi_guard_hash(const tgi_guard *guard);
/* The order of a program's guards, for `qsort` and `bsearch`. */
int tgi_guard_compare(const void *a, const void *b);
uint64_t tgi_program_fingerprint(const tgi_program *program);

/* Whether a node, an output or an assignment reads that output of `node`. */
bool tgi_outlet_is_used(const tgi_program *program, const tg_node *node, int slot);

/* The index of the port called `name`; -1 with an error that lists the names. */
int tgi_port_find(const tg_port *ports, int count, const char *kind, const char *name,
                  tg_error *err);

/* The rest of `path` below `name`; NULL if it lies elsewhere. */
const char *tgi_path_below(const char *path, const char *name);

/*
 * Fills `tensors`, which is indexed by node and starts as NULL, from the leaves of `tree` at the
 * paths under `name` that `wanted` accepts. Checks dtypes, known sizes and ties.
 */
bool tgi_graph_match_tree(const tg_graph *graph, const char *name, const tg_tree *tree,
                          bool (*wanted)(const tg_graph *graph, int node),
                          const tg_tensor **tensors, tg_error *err);

/* The dtype, the rank and every known size agree. */
bool tgi_fact_admits(const tg_fact *fact, const tg_view *view);
tg_fact tgi_fact_of(const tg_view *view);
/* False if a size is symbolic. */
bool tgi_fact_view(const tg_fact *fact, tg_view *view);

/* A `tgi_symbol_lookup` over a list of `tg_symbol_size`. */
bool tgi_lookup_size(const void *sizes, tg_dim symbol, tgi_range *range, tg_error *err);

#endif
