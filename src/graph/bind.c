/* Matching trees to a graph's paths: new bindings, input defaults and fresh state. */
#include "base/table.h"
#include "graph/paths.h"

#include <tgraph/visit.h>

const char *tgi_path_below(const char *path, const char *name) {
    const size_t length = strlen(name);
    if (!length)
        return path;
    if (strncmp(path, name, length) != 0 || (path[length] && path[length] != '.'))
        return NULL;
    return path + length + (path[length] == '.');
}

const char *tgi_path_filled(tgi_pool *pool, const char *path, tg_error *err) {
    if (*path && *path != '.' && path[strlen(path) - 1] != '.' && !strstr(path, ".."))
        return path;
    char *filled = tgi_pool_alloc(pool, strlen(path) + 1, 2, err);
    for (char *to = filled, previous = '.'; to && previous; previous = *path++) {
        if (previous == '.' && (*path == '.' || !*path))
            *to++ = TGI_FILLER[0];
        *to++ = *path;
    }
    return filled;
}

const char *tgi_path_in_tree(tgi_pool *pool, const tg_tree *tree, const char *path, tg_error *err) {
    if (tg_tree_kind(tree, path) >= TG_ARRAY)
        return path;
    const char *filled = tgi_path_filled(pool, path, err);
    while (filled && tg_tree_kind(tree, filled) == TG_RECORD)
        filled = tgi_pool_format(pool, err, "%s." TGI_FILLER, filled);
    return filled && tg_tree_kind(tree, filled) >= TG_ARRAY ? filled : path;
}

bool tgi_graph_add_unread(tg_graph *graph, const char *const *paths, int count, tg_error *err) {
    tgi_program *program = graph->program;
    const size_t old = (size_t)program->unread_count;
    const char **all = tgi_pool_alloc(&program->pool, old + (size_t)count, sizeof *all, err);
    for (size_t i = 0; all && i < old + (size_t)count; i++)
        all[i] = i < old ? program->unread_paths[i]
                         : tgi_pool_string(&program->pool, paths[i - old], err);
    if (err->code)
        return false;
    program->unread_paths = all;
    program->unread_count += count;
    return true;
}

static bool check_admits(const tg_node *node, const char *name, const tg_tensor *tensor,
                         tg_error *err) {
    return tgi_fact_admits(&node->outputs[0].fact, &tensor->info) ||
           tg_fail(err, TG_ERROR_SHAPE, "%s must be %s, not %s", name,
                   tgi_fact_name(&node->outputs[0].fact).text, tgi_view_name(&tensor->info).text);
}

bool tgi_graph_match_tree(const tg_graph *graph, const char *name, const tg_tree *tree,
                          bool (*wanted)(const tg_graph *graph, int node),
                          const tg_tensor **tensors, tg_error *err) {
    const tgi_program *program = graph->program;
    bool found = false;
    for (const tgi_path *entry = program->paths; entry < program->paths + program->path_count;
         entry++) {
        const char *below = tgi_path_below(entry->path, name);
        if (!below || !wanted(graph, entry->node))
            continue;
        found = true;
        const tg_node *node = &program->nodes[entry->node];
        tgi_pool pool = {.allocator = *tgi_graph_allocator(graph)};
        const tg_tensor *tensor = tg_tree_tensor(tree, below, NULL);
        if (!tensor)
            tensor = tg_tree_tensor(tree, tgi_path_in_tree(&pool, tree, below, err), err);
        tgi_pool_clear(&pool);
        if (!tensor)
            return tgi_error_prefix(err, "%s", entry->path);
        if (!check_admits(node, entry->path, tensor, err))
            return false;
        if (tensors[entry->node] && tensors[entry->node] != tensor)
            return tg_fail(err, TG_ERROR_ARGUMENT,
                           "%s is tied to %s in the graph, but not in the tree", entry->path,
                           node->name);
        tensors[entry->node] = tensor;
    }
    return found ||
           tg_fail(err, TG_ERROR_NOT_FOUND, "the graph has no such tensors under \"%s\"", name);
}

static tg_graph *unbound_copy(const tg_graph *graph, tg_error *err) {
    tgi_ref(&graph->program->references);
    tg_graph *copy = tgi_graph_new(graph->program, err);
    if (copy)
        copy->metadata = tgi_metadata_retain(graph->metadata);
    return copy;
}

/* Keeps the bindings that `copy` was given, and takes the others from `graph`. */
static void complete_bindings(tg_graph *copy, const tg_graph *graph, int cleared_node) {
    for (int i = 0; i < graph->program->node_count; i++)
        copy->bindings[i] = tgi_tensor_retain(
            copy->bindings[i] || i == cleared_node ? copy->bindings[i] : graph->bindings[i]);
}

tg_graph *tgi_graph_copy(const tg_graph *graph, tg_error *err) {
    tg_graph *copy = unbound_copy(graph, err);
    if (copy)
        complete_bindings(copy, graph, -1);
    return copy;
}

static bool is_param(const tg_graph *graph, int node) {
    return graph->program->nodes[node].op == &tgi_op_param;
}

typedef struct traced_paths {
    const char *name;
    const char **paths; /* as the tree has them: those that are read, then those that are not */
    tgi_table table;
    tg_error *err;
} traced_paths;

static tg_visit_action check_traced(void *context, const char *path, const tg_leaf *leaf) {
    const traced_paths *traced = context;
    const uint64_t hash = tgi_hash_string(0, path);
    for (size_t probe = 0, i = 0; tgi_table_next(&traced->table, hash, &probe, &i);)
        if (!strcmp(traced->paths[i], path))
            return TG_CONTINUE;
    if (leaf->tensor)
        tg_fail(traced->err, TG_ERROR_NOT_FOUND,
                "%s%s%s was not in the tree that was traced (tg_tree_without can leave it out)",
                traced->name, *traced->name ? "." : "", path);
    return TG_CONTINUE;
}

/* The program would ignore a further bias or layer, and so give another model's results. */
static void refuse_new_paths(const tg_graph *graph, const char *name, const tg_tree *tree,
                             tg_error *err) {
    const tgi_program *program = graph->program;
    const size_t read = (size_t)program->path_count;
    const size_t count = read + (size_t)program->unread_count;
    tgi_pool pool = {.allocator = *tgi_graph_allocator(graph)};
    traced_paths traced = {name, tgi_pool_alloc(&pool, count, sizeof(char *), err), .err = err};
    for (size_t i = 0; traced.paths && i < count; i++) {
        const char *path = tgi_path_below(
            i < read ? program->paths[i].path : program->unread_paths[i - read], name);
        if (!path)
            continue;
        traced.paths[i] = tgi_path_in_tree(&pool, tree, path, err);
        tgi_table_add(&traced.table, &pool.allocator, tgi_hash_string(0, traced.paths[i]), i, err);
    }
    tg_visit(tree, &(tg_visitor){.leaf = check_traced, .context = &traced}, err);
    tgi_table_free(&traced.table, &pool.allocator);
    tgi_pool_clear(&pool);
}

tg_graph *tg_graph_rebind(const tg_graph *graph, const char *name, const tg_tree *tree,
                          tg_error *err) {
    TGI_ENTER(err, NULL);
    tg_graph *copy = TGI_REQUIRE(graph, err) && TGI_REQUIRE(name, err) && TGI_REQUIRE(tree, err)
                         ? unbound_copy(graph, err)
                         : NULL;
    if (!copy)
        return NULL;
    tgi_graph_match_tree(graph, name, tree, is_param, copy->bindings, err);
    complete_bindings(copy, graph, -1);
    refuse_new_paths(graph, name, tree, err);
    for (int i = 0; i < graph->program->assignment_count; i++) {
        const tgi_assignment *assignment = &graph->program->assignments[i];
        const tg_tensor *tensor = copy->bindings[assignment->state];
        if (tensor && !tensor->is_mutable)
            tg_fail(err, TG_ERROR_ARGUMENT, "the graph assigns %s, so it must be a mutable tensor",
                    assignment->name);
    }
    if (!err->code)
        return copy;
    tg_graph_free(copy);
    return NULL;
}

tg_graph *tg_graph_with_default(const tg_graph *graph, const char *input, const tg_tensor *value,
                                tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(graph, err))
        return NULL;
    const tgi_program *program = graph->program;
    const int port = tgi_port_find(program->inputs, program->input_count, "input", input, err);
    if (port < 0)
        return NULL;
    const int node = program->inputs[port].outlet.node;
    tg_graph *copy = !value || check_admits(&program->nodes[node], input, value, err)
                         ? unbound_copy(graph, err)
                         : NULL;
    if (copy) {
        copy->bindings[node] = value;
        complete_bindings(copy, graph, node);
    }
    return copy;
}

bool tgi_lookup_size(const void *sizes, tg_dim symbol, tgi_range *range, tg_error *err) {
    const char *name = tgi_dim_symbol_name(symbol);
    for (const tg_symbol_size *size = sizes; size && size->symbol; size++) {
        if (strcmp(size->symbol, name) != 0)
            continue;
        *range = (tgi_range){size->value, size->value};
        return size->value >= 0 || tg_fail(err, TG_ERROR_ARGUMENT, "the size %s is negative", name);
    }
    return tg_fail(err, TG_ERROR_NOT_FOUND, "no size is given for the symbol %s", name);
}

static tg_tree *zeroed_leaf(tg_arena *arena, const tg_fact *fact, const tg_symbol_size *sizes,
                            tg_error *err) {
    int64_t shape[TG_MAX_RANK] = {0};
    for (int axis = 0; axis < fact->shape.rank; axis++) {
        tgi_range range;
        if (!tgi_dim_evaluate(fact->shape.dims[axis], tgi_lookup_size, sizes, &range, err))
            return NULL;
        shape[axis] = range.low;
    }
    const tg_view zeros = tg_view_of(NULL, fact->dtype, fact->shape.rank, shape);
    return tg_buffer(arena, tg_tensor_mutable(arena, zeros, err), err);
}

tg_tree *tg_graph_make_state(tg_arena *arena, const tg_graph *graph, const char *name,
                             const tg_symbol_size *sizes, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(graph, err) || !TGI_REQUIRE(name, err))
        return NULL;
    const tgi_program *program = graph->program;
    tg_tree *state = NULL;
    for (const tgi_path *entry = program->paths; entry < program->paths + program->path_count;
         entry++) {
        const char *below = tgi_path_below(entry->path, name);
        const tg_node *node = &program->nodes[entry->node];
        if (!below || node->op != &tgi_op_state)
            continue;
        tg_tree *leaf = zeroed_leaf(arena, &node->outputs[0].fact, sizes, err);
        if (!state)
            state = *below ? tg_record(arena, err) : leaf;
        if (state != leaf)
            tg_tree_set(state, below, leaf, err);
        if (err->code) {
            tgi_error_prefix(err, "state %s", entry->path);
            return NULL;
        }
    }
    if (!state)
        tg_fail(err, TG_ERROR_NOT_FOUND, "the graph declares no state under \"%s\"", name);
    return state;
}
