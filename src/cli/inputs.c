#include "inputs.h"

#include "text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct size_table {
    request *job;
    const tg_graph *graph;
    tg_symbol_size *symbols; /* ends with a zeroed entry; a size that is not known yet is -1 */
    const char **origins;    /* what gave each size */
    const tg_graph *fixed;   /* `graph` at those sizes, once an expression has needed it */
} size_table;

bool is_state(const tg_node *node) {
    return !strcmp(node->op->name, "state");
}

static bool binds_symbols(const tg_node *node) {
    return is_state(node) || !strcmp(node->op->name, "input");
}

static int find_symbol(const size_table *table, const char *name) {
    for (int i = 0; table->symbols[i].symbol; i++)
        if (!strcmp(table->symbols[i].symbol, name))
            return i;
    return -1;
}

/* "n+1" may be an expression, or what an exporter has called a symbol. */
static bool is_symbol(const tg_graph *graph, const char *text) {
    if (!strpbrk(text, "+-*("))
        return true;
    tg_error err = {0};
    tg_graph_free(tg_graph_fix_symbols(graph, TG_SIZES({text, 1}), &err));
    return err.code != TG_ERROR_NOT_FOUND;
}

static size_table list_symbols(request *job, const tg_graph *graph) {
    size_t most = 1;
    for (int i = 0; i < tg_graph_node_count(graph); i++)
        most += binds_symbols(tg_graph_node_at(graph, i)) ? TG_MAX_RANK : 0;
    size_table table = {job, graph};
    table.symbols = tg_arena_alloc(job->arena, most * sizeof *table.symbols, job->err);
    table.origins = tg_arena_alloc(job->arena, most * sizeof *table.origins, job->err);
    for (int i = 0, count = 0; i < tg_graph_node_count(graph) && !job->err->code; i++) {
        const tg_node *node = tg_graph_node_at(graph, i);
        for (int axis = 0; binds_symbols(node) && axis < node->outputs->fact.shape.rank; axis++) {
            const tg_dim dim = node->outputs->fact.shape.dims[axis];
            const char *name = tg_dim_is_known(dim) ? NULL : dim_text(job, dim);
            if (name && find_symbol(&table, name) < 0 && is_symbol(graph, name))
                table.symbols[count++] = (tg_symbol_size){name, -1};
        }
    }
    return table;
}

static void take_size_options(size_table *table) {
    request *job = table->job;
    for (const tg_symbol_size *size = job->sizes; size->symbol && !job->err->code; size++) {
        const int found = find_symbol(table, size->symbol);
        if (found >= 0) {
            table->symbols[found].value = size->value;
            table->origins[found] = "--size";
            continue;
        }
        const char *names = "";
        for (const tg_symbol_size *known = table->symbols; known->symbol; known++)
            names = list_with(job, names, known->symbol);
        tg_fail(job->err, TG_ERROR_SHAPE, "the graph has no symbol \"%.300s\"; it has %s",
                size->symbol, *names ? names : "none");
    }
}

static const char *port_text(request *job, const tg_graph *graph, const tg_port *port) {
    return text_of(job, "\"%s\" %s", port->name,
                   fact_text(job, tg_graph_fact(graph, port->outlet)));
}

static int find_input(request *job, const tg_graph *graph, const char *name) {
    for (int i = 0; i < tg_graph_input_count(graph); i++)
        if (!strcmp(tg_graph_input_at(graph, i)->name, name))
            return i;
    const char *names = "";
    for (int i = 0; i < tg_graph_input_count(graph); i++)
        names = list_with(job, names, port_text(job, graph, tg_graph_input_at(graph, i)));
    tg_fail(job->err, TG_ERROR_SHAPE, "the graph has no input \"%.300s\"; it has %s", name,
            *names ? names : "none");
    return -1;
}

void check_names(request *job, const model *opened) {
    for (int i = 0; i < job->inputs.count && !job->err->code; i++)
        find_input(job, opened->graph, job->inputs.items[i].name);
    size_table table = list_symbols(job, opened->graph);
    take_size_options(&table);
}

static void take_shape(size_table *table, const tg_fact *fact, tg_view values, const char *origin) {
    request *job = table->job;
    for (int axis = 0; axis < values.rank && !job->err->code; axis++) {
        const tg_dim dim = fact->shape.dims[axis];
        const int found = tg_dim_is_known(dim) ? -1 : find_symbol(table, dim_text(job, dim));
        if (found < 0)
            continue;
        tg_symbol_size *size = &table->symbols[found];
        if (size->value >= 0 && size->value != values.shape[axis])
            tg_fail(job->err, TG_ERROR_SHAPE, "%s is %" PRId64 " in %s, but %" PRId64 " in %s",
                    size->symbol, size->value, table->origins[found], values.shape[axis], origin);
        size->value = values.shape[axis];
        table->origins[found] = origin;
    }
}

static bool fits(const tg_fact *fact, tg_view values) {
    bool same = fact->shape.rank == values.rank &&
                tg_dtype_is_float(fact->dtype) == tg_dtype_is_float(values.dtype);
    for (int axis = 0; same && axis < values.rank; axis++)
        same = !tg_dim_is_known(fact->shape.dims[axis]) ||
               fact->shape.dims[axis].value == values.shape[axis];
    return same;
}

/* No value may change, except that f32 stands in for bf16, which NumPy lacks. */
static tg_view converted(request *job, const setting *file, tg_view values, tg_dtype dtype) {
    if (values.dtype == dtype)
        return values;
    const tg_view info = tg_view_of(NULL, dtype, values.rank, values.shape);
    const tg_view result = tg_tensor_view(tg_tensor_mutable(job->arena, info, job->err), job->err);
    tg_view_copy(result, values, job->err);
    const int64_t count = values.dtype == TG_F32 && dtype == TG_BF16 ? 0 : tg_view_count(values);
    for (int64_t i = 0; i < count && !job->err->code; i++) {
        const double value = tg_view_get(values, i);
        if (value != tg_view_get(result, i) && !isnan(value))
            tg_fail(job->err, TG_ERROR_SHAPE,
                    "the input \"%s\" must be %s, but %s is %s, and its value %.17g would change",
                    file->name, tg_dtype_name(dtype), file->value, tg_dtype_name(values.dtype),
                    value);
    }
    return result;
}

static void take_file(size_table *table, feed *given, const setting *file, tg_view values) {
    request *job = table->job;
    const int index = find_input(job, given->graph, file->name);
    if (index < 0)
        return;
    const tg_fact *fact =
        tg_graph_fact(given->graph, tg_graph_input_at(given->graph, index)->outlet);
    if (!fits(fact, values))
        tg_fail(job->err, TG_ERROR_SHAPE, "the input \"%s\" must be %s, but %s is %s", file->name,
                fact_text(job, fact), file->value, view_text(job, values));
    take_shape(table, fact, values, text_of(job, "the input \"%s\"", file->name));
    given->inputs[index] = converted(job, file, values, fact->dtype);
}

static bool is_missing(const feed *given, int index) {
    return !given->inputs[index].dtype &&
           !tg_graph_binding(given->graph, tg_graph_input_at(given->graph, index)->outlet.node);
}

static void take_defaults(size_table *table, const feed *given, bool may_be_missing) {
    request *job = table->job;
    const char *missing = "";
    for (int i = 0; i < tg_graph_input_count(given->graph); i++) {
        const tg_port *port = tg_graph_input_at(given->graph, i);
        if (is_missing(given, i))
            missing = list_with(job, missing, port_text(job, given->graph, port));
        else if (!given->inputs[i].dtype)
            take_shape(table, tg_graph_fact(given->graph, port->outlet),
                       tg_tensor_info(tg_graph_binding(given->graph, port->outlet.node)),
                       text_of(job, "the default of \"%s\"", port->name));
    }
    if (*missing && !may_be_missing)
        tg_fail(job->err, TG_ERROR_SHAPE, "missing input: %s (use --input NAME=FILE.npy)", missing);
}

static bool sizes_an_input(const size_table *table, const char *symbol) {
    for (int i = 0; i < tg_graph_input_count(table->graph); i++) {
        const tg_fact *fact =
            tg_graph_fact(table->graph, tg_graph_input_at(table->graph, i)->outlet);
        for (int axis = 0; axis < fact->shape.rank; axis++)
            if (!strcmp(dim_text(table->job, fact->shape.dims[axis]), symbol))
                return true;
    }
    return false;
}

/*
 * An input's axis becomes 1, and a state's the largest size, so that a cache holds the run.
 * Exported decoders give their mask a symbol of its own, which at 1 fits only an empty past.
 */
static void assume_sizes(const size_table *table) {
    int64_t largest = 1;
    for (const tg_symbol_size *size = table->symbols; size->symbol; size++)
        largest = size->value > largest ? size->value : largest;
    const char *assumed = "";
    for (tg_symbol_size *size = table->symbols; size->symbol; size++) {
        if (size->value >= 0)
            continue;
        const bool is_past = !strncmp(size->symbol, "past", 4) && !strchr(size->symbol, '+');
        size->value = sizes_an_input(table, size->symbol) ? !is_past : largest;
        assumed = list_with(table->job, assumed,
                            text_of(table->job, "%s=%" PRId64, size->symbol, size->value));
    }
    if (*assumed)
        say("assuming %s (--size SYMBOL=N sets a size)", assumed);
}

/* The dtype and shape of an input or a state. */
static tg_view evaluate(size_table *table, const tg_node *node) {
    request *job = table->job;
    const tg_fact *fact = &node->outputs->fact;
    int64_t shape[TG_MAX_RANK] = {0};
    for (int axis = 0; axis < fact->shape.rank && !job->err->code; axis++) {
        const tg_dim dim = fact->shape.dims[axis];
        const int found = tg_dim_is_known(dim) ? -1 : find_symbol(table, dim_text(job, dim));
        shape[axis] = found < 0 ? dim.value : table->symbols[found].value;
        if (tg_dim_is_known(dim) || found >= 0)
            continue;
        if (!table->fixed)
            table->fixed =
                keep_graph(job, tg_graph_fix_symbols(table->graph, table->symbols, job->err));
        tg_outlet outlet = {0};
        if (tg_graph_find(table->fixed, node->name, &outlet, job->err))
            shape[axis] = tg_graph_fact(table->fixed, outlet)->shape.dims[axis].value;
    }
    return tg_view_of(NULL, fact->dtype, fact->shape.rank, shape);
}

feed make_feed(request *job, const model *opened, bool generates) {
    const tg_graph *graph = opened->graph;
    feed given = {graph};
    const size_t input_count = (size_t)tg_graph_input_count(graph);
    const size_t node_count = (size_t)tg_graph_node_count(graph);
    given.inputs = tg_arena_alloc(job->arena, input_count * sizeof(tg_view), job->err);
    given.states = tg_arena_alloc(job->arena, node_count * sizeof(tg_view), job->err);
    size_table table = list_symbols(job, graph);
    take_size_options(&table);
    for (int i = 0; i < job->inputs.count && !job->err->code; i++)
        take_file(&table, &given, &job->inputs.items[i], opened->samples[i].values);
    if (!job->err->code)
        take_defaults(&table, &given, generates);
    if (!job->err->code)
        assume_sizes(&table);
    for (int i = 0; i < (int)node_count && !job->err->code; i++)
        if (is_state(tg_graph_node_at(graph, i)))
            given.states[i] = evaluate(&table, tg_graph_node_at(graph, i));
    for (int i = 0; i < (int)input_count && !job->err->code; i++) {
        const int node = tg_graph_input_at(graph, i)->outlet.node;
        if (is_missing(&given, i))
            given.inputs[i] =
                generate_input(job, &given, node, evaluate(&table, tg_graph_node_at(graph, node)));
    }
    return given;
}
