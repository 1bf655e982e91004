/* The inside of a trace. */
#ifndef TGI_GRAPH_TRACE_H
#define TGI_GRAPH_TRACE_H

#include "base/table.h"
#include "graph/graph.h"

/* A constant larger than this is a binding, and no part of the program. */
enum { TGI_LARGEST_PROGRAM_CONSTANT = 1024 };

typedef struct tgi_record {
    tg_node node;
    const tg_tensor *binding;
    int32_t index;
    int assignment; /* its index plus one, for a state that is assigned */
    bool in_body;   /* a body's graph has taken it over */
    /* For the extraction numbered `visit`: the node's number in the new graph. */
    int visit, number;
    const struct tgi_contents *contents; /* see `evaluated` */
} tgi_record;

typedef struct tgi_ports {
    tg_port *items;
    size_t count, capacity;
    tgi_table names; /* of the first items; it catches up when a name is looked for */
} tgi_ports;

typedef TGI_ARRAY(tg_outlet) tgi_outlets;
typedef TGI_ARRAY(tgi_record *) tgi_records;

/* May answer for a node, whose facts are known, with other Vars. False lets it be added. */
typedef bool tgi_interceptor(void *context, tg_trace *trace, const tg_node *node,
                             const tg_var *inputs, tg_var *outputs);

struct tg_trace {
    tg_error error;
    tg_allocator allocator;
    tgi_pool pool;
    tgi_heap *heap;  /* for constants */
    tg_arena *arena; /* made when first asked for */
    tgi_dims *dims;
    uint64_t dim_failures; /* those that came before this trace */

    tgi_records records;
    tgi_ports inputs, outputs;
    TGI_ARRAY(tgi_assignment) assignments;
    TGI_ARRAY(tgi_guard) guards;
    TGI_ARRAY(tgi_path) paths;
    TGI_ARRAY(tg_graph *) bodies;
    tgi_table guard_table, path_table, tensor_table;

    TGI_ARRAY(const char *) scopes;
    const char *inferring; /* the op whose facts are being inferred */
    const char *building;  /* the op that last checked its operands, which other guards name */
    int body_depth;
    int visits;
    int evaluated;   /* how many records have been looked at for their contents */
    int bound_sizes; /* numbers the symbols that a run binds */

    /* For passes. */
    bool merges_equal_nodes;
    tgi_table node_table;
    tgi_interceptor *intercept;
    void *intercept_context;
};

/* `dims` is NULL for a trace with symbols of its own. */
tg_trace *tgi_trace_new(const tg_allocator *allocator, tgi_dims *dims, tg_error *err);

static inline bool tgi_trace_ok(const tg_trace *trace) {
    return trace && !trace->error.code;
}

const char *tgi_trace_scope(const tg_trace *trace);
/* Says in the trace's error, which was just set, that `op` met it in the current scope. */
tg_var tgi_trace_blame(tg_trace *trace, const char *op);
void tgi_trace_add_guard(tg_trace *trace, tgi_guard guard);
/* As `tgi_guard_equal`, for the dtypes and shapes of two facts. */
bool tgi_guard_same_fact(tg_trace *trace, const tg_fact *a, const tg_fact *b);

/* Checks a fact that comes from outside, and sets its `batched`. */
bool tgi_trace_check_fact(tg_trace *trace, tg_fact *fact);
/* Records a copy of `node` as it is, and gives its first Var. */
tg_var tgi_trace_add(tg_trace *trace, const tg_node *node, const tg_tensor *binding);
tg_var tgi_trace_add_source(tg_trace *trace, const tg_op *op, const char *name, tg_fact fact,
                            const tg_tensor *binding);
/* NULL if no tensor or state has it. */
const tgi_path *tgi_trace_find_path(const tg_trace *trace, const char *path);
void tgi_trace_add_path(tg_trace *trace, const char *path, int32_t node);
/* The Var of a constant tensor that holds its plain bytes. */
tg_var tgi_trace_add_constant(tg_trace *trace, const tg_tensor *tensor);

/* The attributes of `node`, in memory of the trace's, to change. NULL if that has failed. */
tg_attr *tgi_copy_attrs(tg_trace *trace, const tg_node *node);
/* `tg_apply`, with the op of `node` and as many inputs and outputs. */
void tgi_apply_like(tg_trace *trace, const tg_node *node, const tg_attr *attrs,
                    const tg_var *inputs, tg_var *outputs);
/* Writes what outputs hold after an error, if there was one. */
void tgi_fail_outputs(tg_trace *trace, tg_var *outputs, int count);

static inline tgi_record *tgi_var_record(tg_var var) {
    return var.trace->records.items[var.outlet.node];
}
static inline tg_var tgi_var_at(tg_trace *trace, tg_outlet outlet) {
    return (tg_var){.trace = trace, .outlet = outlet};
}

/* Which part of a trace becomes a graph. */
typedef struct tgi_extraction {
    const tg_port *outputs;
    int output_count;
    /* Also takes every input, effect, assignment and guard. */
    bool whole;
    /*
     * For a body: holds its arguments, and gets the outlets made before node `first`, and the
     * sources, that it reads.
     */
    tgi_outlets *captures;
    int first;
} tgi_extraction;

tg_graph *tgi_trace_extract(tg_trace *trace, const tgi_extraction *extraction, tg_error *err);
/* The nodes from `first` on that `roots` need, in the order a graph would have. Free `items`. */
tgi_records tgi_trace_order(tg_trace *trace, const tg_var *roots, int count, int first);

/*
 * Makes the Vars of node `index` from those of its inputs, or returns false to have it copied.
 * Of the sources, it is asked only about states, and only by `tgi_replay`.
 */
typedef bool tgi_rewrite_rule(void *context, tg_trace *trace, int index, const tg_var *inputs,
                              tg_var *outputs);

typedef struct tgi_rewriting {
    tgi_rewrite_rule *rule;     /* optional; sees the old nodes */
    tgi_interceptor *intercept; /* optional; sees every new node */
    void *context;
    bool merges_equal_nodes;
    const tg_port *added_output; /* optional; an outlet of the old graph */
} tgi_rewriting;

/* `tg_trace_finish`, with the unread paths and the metadata of `old`. */
tg_graph *tgi_finish_like(tg_trace *trace, const tg_graph *old, tg_error *err);

/* Traces `graph` again. Every fact is inferred anew, and must agree with the old one. */
tg_graph *tgi_rewrite(const tg_graph *graph, const tgi_rewriting *rewriting, tg_error *err);

/*
 * Adds the nodes and assignments of `graph` to `trace`, on `inputs`, and writes the Vars of its
 * outputs. `rule` is optional.
 */
void tgi_replay(tg_trace *trace, const tg_graph *graph, const tg_var *inputs, tg_var *outputs,
                tgi_rewrite_rule *rule, void *context);

/* Fails the trace unless `var` can stand for an outlet of `node` with `fact`. */
void tgi_check_replacement(tg_trace *trace, const tg_node *node, const tg_fact *fact, tg_var var);

#endif
