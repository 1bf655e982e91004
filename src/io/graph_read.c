/* Loading a graph. The program is traced again, so it meets every check of the builder. */
#include "graph/paths.h"
#include "graph/trace.h"
#include "io/graph_format.h"
#include "io/source.h"
#include "tensor/format.h"
#include "transform/surgery.h"

#include <tgraph/graph_file.h>

/* No expression that can be interned is deeper. */
enum { MAX_EXPRESSION_DEPTH = 200 };

typedef TGI_ARRAY(tg_dim) dim_array;

typedef struct reader {
    tgi_catalog *catalog;
    const tg_graph_load_options *options; /* NULL where only the weights are wanted */
    const char *next, *end;
    tgi_bound *tensors; /* without paths */
    int tensor_count;
    TGI_ARRAY(const tg_op *) ops;
    dim_array *expressions;
    tg_trace *trace;
    int depth;
    tg_error *err; /* the trace's, while there is one */
} reader;

/* After an error, whatever is read is 0 or empty. */
static bool expect(reader *r, bool holds, const char *problem) {
    return (holds || tg_fail(r->err, TG_ERROR_FORMAT, "%s", problem)) && !r->err->code;
}

static void *allocate(reader *r, int count, size_t size) {
    return tgi_pool_alloc(r->trace ? &r->trace->pool : &r->catalog->pool, (size_t)count, size,
                          r->err);
}

static bool take_bytes(reader *r, void *to, size_t size) {
    if (!expect(r, size <= (size_t)(r->end - r->next), "it ends too soon"))
        return false;
    memcpy(to, r->next, size);
    r->next += size;
    return true;
}

static uint64_t take_number(reader *r) {
    uint64_t number = 0;
    uint8_t byte = 0x80;
    for (int shift = 0; byte > 0x7f; shift += 7) {
        if (!take_bytes(r, &byte, 1) || !expect(r, shift < 63 || byte < 2, "a number is too long"))
            return 0;
        number |= (uint64_t)(byte & 0x7f) << shift;
    }
    return number;
}

static int take_at_most(reader *r, int64_t most) {
    const uint64_t number = take_number(r);
    return expect(r, most >= 0 && number <= (uint64_t)tgi_min(most, INT32_MAX),
                  "a number is out of range")
               ? (int)number
               : 0;
}

/* Each item of a list takes a byte at least, so memory stays in proportion to the file. */
static int take_count(reader *r) {
    return take_at_most(r, r->end - r->next);
}

static int64_t take_integer(reader *r) {
    const uint64_t number = take_number(r);
    return (int64_t)(number & 1 ? ~(number >> 1) : number >> 1);
}

static const char *take_string(reader *r) {
    const char *text = r->next;
    const char *last = r->err->code ? NULL : memchr(text, 0, (size_t)(r->end - text));
    if (!expect(r, last, "a string has no end") || !last)
        return "";
    r->next = last + 1;
    return text;
}

static const char **take_strings(reader *r, int *count) {
    *count = take_count(r);
    const char **strings = allocate(r, *count, sizeof *strings);
    for (int i = 0; strings && i < *count; i++)
        strings[i] = take_string(r);
    return strings;
}

static tgi_bound take_tensor(reader *r) {
    const int number = take_at_most(r, r->tensor_count);
    return number ? r->tensors[number - 1] : (tgi_bound){0};
}

static tg_tensor *mutable_copy(reader *r, const tg_tensor *stored) {
    tg_arena *arena = r->catalog->arena;
    tg_tensor *copy = tgi_tensor_new(tgi_arena_heap(arena), &stored->info, true, r->err);
    if (copy)
        tgi_tensor_read_bytes(stored, 0, copy->data, tg_tensor_bytes(stored), r->err);
    return tgi_arena_adopt(arena, copy, r->err);
}

static void take_tensor_list(reader *r, const tgi_table *names) {
    const int count = take_at_most(r, (int64_t)r->catalog->entries.count);
    r->tensors = allocate(r, count, sizeof *r->tensors);
    while (r->tensors && r->tensor_count < count && !r->err->code) {
        const char *name = take_string(r);
        tgi_entry *entry = tgi_catalog_find(r->catalog, names, name);
        if (!entry || !entry->tensor) {
            tg_fail(r->err, TG_ERROR_FORMAT, "tensor %s is missing, or is listed twice", name);
            return;
        }
        tgi_bound *bound = &r->tensors[r->tensor_count++];
        const bool is_mutable = take_at_most(r, 1);
        bound->tensor = is_mutable && r->options ? mutable_copy(r, entry->tensor) : entry->tensor;
        entry->tensor = NULL;
        bound->quant.mode = (tg_quant_mode)take_at_most(r, INT32_MAX);
        bound->quant.bits = take_at_most(r, INT32_MAX);
        bound->quant.group_size = take_at_most(r, INT32_MAX);
        if (bound->quant.bits)
            tgi_quant_resolve(&bound->quant, r->err);
    }
}

/* Reads as far as the graph. */
static void open_program(reader *r) {
    tgi_catalog *catalog = r->catalog;
    tgi_table names = {0};
    for (size_t i = 0; i < catalog->entries.count && !r->err->code; i++)
        tgi_table_add(&names, &catalog->pool.allocator,
                      tgi_hash_string(0, catalog->entries.items[i].name), i, r->err);
    const tgi_entry *entry = tgi_catalog_find(catalog, &names, TGI_PROGRAM_NAME);
    if (expect(r, entry, "the tensor " TGI_PROGRAM_NAME " is missing") && entry) {
        const size_t size = tg_tensor_bytes(entry->tensor);
        char *bytes = tgi_pool_alloc(&catalog->pool, size, 1, r->err);
        if (tgi_tensor_read_bytes(entry->tensor, 0, bytes, size, r->err)) {
            r->next = bytes;
            r->end = bytes + size;
            take_tensor_list(r, &names);
        }
    }
    tgi_table_free(&names, &catalog->pool.allocator);
}

/* What the builder refuses is a fault of the file. */
static void blame_file(tg_error *err) {
    if (err->code == TG_ERROR_ARGUMENT || err->code == TG_ERROR_SHAPE)
        err->code = TG_ERROR_FORMAT;
    if (err->code == TG_ERROR_FORMAT)
        tgi_error_prefix(err, "the saved program is broken");
}

typedef struct path_list {
    tgi_bound *bound;
    int *nodes;
    int count;
} path_list;

static path_list take_paths(reader *r) {
    const int count = take_count(r);
    path_list paths = {0};
    paths.bound = allocate(r, count, sizeof *paths.bound);
    paths.nodes = allocate(r, count, sizeof *paths.nodes);
    for (; paths.bound && paths.nodes && paths.count < count; paths.count++) {
        const char *path = take_string(r);
        paths.bound[paths.count] = take_tensor(r);
        paths.bound[paths.count].path = path;
        paths.nodes[paths.count] = take_at_most(r, INT32_MAX);
    }
    return paths;
}

tg_tree *tgi_tree_from_program(tgi_catalog *catalog, tg_error *err) {
    reader r = {catalog, .err = err};
    open_program(&r);
    const path_list paths = take_paths(&r);
    blame_file(err);
    size_t count = 0;
    for (int i = 0; i < paths.count; i++)
        if (paths.bound[i].tensor)
            paths.bound[count++] = paths.bound[i];
    return tgi_tree_of_bound(catalog->arena, paths.bound, count, err);
}

static tg_dim take_dim(reader *r, int depth);

static tg_dim take_sum(reader *r, int depth) {
    tg_dim sum = tg_dim_of(0);
    for (int terms = take_count(r); terms && !r->err->code; terms--) {
        tg_dim product = tg_dim_of(take_integer(r));
        for (int factors = take_count(r); factors && !r->err->code; factors--)
            product = tg_dim_mul(product, take_dim(r, depth));
        sum = tg_dim_add(sum, product);
    }
    return sum;
}

static tg_dim take_dim(reader *r, int depth) {
    dim_array *known = r->expressions;
    expect(r, depth <= MAX_EXPRESSION_DEPTH, "a dimension nests too deeply");
    const int tag = take_at_most(r, TGI_DIM_EARLIER - 1 + (int64_t)known->count);
    if (tag == TGI_DIM_INTEGER)
        return tg_dim_of(take_integer(r));
    if (tag >= TGI_DIM_EARLIER)
        return known->items[tag - TGI_DIM_EARLIER];
    tg_dim dim;
    if (tag == TGI_DIM_SYMBOL) {
        dim = tgi_dim_symbol(r->trace->dims, take_string(r));
    } else if (tag == TGI_DIM_SUM) {
        dim = take_sum(r, depth + 1);
    } else {
        const tg_dim a = take_dim(r, depth + 1);
        const tg_dim b = take_dim(r, depth + 1);
        dim = tag == TGI_DIM_QUOTIENT ? tg_dim_div(a, b)
              : tag == TGI_DIM_LEAST  ? tg_dim_min(a, b)
                                      : tg_dim_max(a, b);
    }
    (void)TGI_PUSH(&r->catalog->pool.allocator, known, dim, r->err);
    return dim;
}

static void take_shape(reader *r, tg_shape *shape) {
    shape->rank = take_at_most(r, TG_MAX_RANK);
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dims[axis] = take_dim(r, 0);
}

static int take_earlier_node(reader *r) {
    return take_at_most(r, (int64_t)r->trace->records.count - 1);
}

/* Each node of the file makes one record, so they are numbered alike. */
static tg_var take_outlet(reader *r) {
    const int node = take_earlier_node(r);
    const int slots = r->err->code ? 0 : r->trace->records.items[node]->node.output_count;
    return tgi_var_at(r->trace, (tg_outlet){node, take_at_most(r, slots - 1)});
}

static const tg_op *find_op(reader *r, const char *name, bool is_custom) {
    const tg_op *op = is_custom ? NULL : tg_op_find(name);
    for (int i = 0; is_custom && !op && i < r->options->op_count; i++)
        if (!strcmp(r->options->ops[i]->name, name))
            op = r->options->ops[i];
    if (!op && is_custom)
        tg_fail(r->err, TG_ERROR_NOT_FOUND,
                "it uses the custom op %s, which the options do not list", name);
    else if (!op)
        tg_fail(r->err, TG_ERROR_UNSUPPORTED, "it uses the op %s, which libtgraph %s does not have",
                name, tg_version());
    return op;
}

static const tg_op *take_op(reader *r) {
    const size_t number = (size_t)take_at_most(r, (int64_t)r->ops.count);
    if (number < r->ops.count)
        return r->ops.items[number];
    const char *name = take_string(r);
    const tg_op *op = find_op(r, name, take_at_most(r, 1));
    bool agrees = op && take_count(r) == op->attr_count && (op->attrs || !op->attr_count);
    for (int i = 0; agrees && i < op->attr_count; i++)
        agrees = take_number(r) == op->attrs[i].type;
    if (!agrees)
        tg_fail(r->err, TG_ERROR_FORMAT, "the op %s had other attributes when it was saved", name);
    return agrees && TGI_PUSH(&r->catalog->pool.allocator, &r->ops, op, r->err) ? op : NULL;
}

static void take_constant(reader *r, const tg_fact *fact) {
    tg_view info;
    if (!expect(r, tgi_fact_view(fact, &info), "a constant has a symbolic size") ||
        !tgi_view_check(&info, r->err))
        return;
    const size_t size = tgi_view_bytes(&info);
    if (!expect(r, size <= TGI_LARGEST_PROGRAM_CONSTANT, "a constant is too large"))
        return;
    tg_tensor *tensor = tgi_tensor_new(tgi_arena_heap(r->catalog->arena), &info, false, r->err);
    if (tensor && take_bytes(r, tensor->data, size)) {
        for (size_t i = 0; info.dtype == TG_BOOL && i < size; i++)
            expect(r, ((const uint8_t *)tensor->data)[i] < 2, "a bool is neither 0 nor 1");
        tgi_trace_add_constant(r->trace, tensor);
    }
    tgi_tensor_release(tensor);
}

/* A bound tensor or a state gets its name from its first path. */
static void take_source(reader *r, const tg_op *op, bool in_body) {
    tg_fact fact = {(tg_dtype)take_at_most(r, TG_F64)};
    take_shape(r, &fact.shape);
    if (op == &tgi_op_constant) {
        take_constant(r, &fact);
        return;
    }
    const char *name = op == &tgi_op_input ? take_string(r) : "";
    const tg_tensor *tensor = op == &tgi_op_state ? NULL : take_tensor(r).tensor;
    expect(r, !in_body || (op == &tgi_op_input && !tensor), "a body has a tensor or a state");
    if (op == &tgi_op_input)
        tgi_declare_input(r->trace, name, fact, tensor);
    else if (op == &tgi_op_state)
        tgi_trace_add_source(r->trace, op, "", fact, NULL);
    else if (tensor && tgi_fact_admits(&fact, &tensor->info))
        tgi_trace_add_source(r->trace, op, "", tgi_fact_of(&tensor->info), tensor);
    else
        expect(r, false, "a tensor has another dtype or shape than its node");
}

static tg_graph *take_graph(reader *r, bool is_body);

static void take_attr(reader *r, tg_attr_type type, tg_attr *attr) {
    if (type == TG_ATTR_DIMS) {
        take_shape(r, &attr->dims);
    } else if (type == TG_ATTR_STRING) {
        attr->string = take_string(r);
    } else if (type == TG_ATTR_FLOAT) {
        take_bytes(r, &attr->real, sizeof attr->real);
    } else if (type == TG_ATTR_GRAPH) {
        tg_graph *graph = take_graph(r, take_at_most(r, 1));
        if (graph && TGI_PUSH(&r->trace->allocator, &r->trace->bodies, graph, r->err))
            attr->graph = graph;
        else
            tg_graph_free(graph);
    } else {
        attr->integer = take_integer(r);
    }
}

static void take_operation(reader *r, const tg_op *op) {
    tg_trace *trace = r->trace;
    const char *name = take_string(r);
    const int input_count = take_count(r);
    tg_var *inputs = allocate(r, input_count, sizeof *inputs);
    tg_attr *attrs = allocate(r, op->attr_count, sizeof *attrs);
    if (!inputs || !attrs || !TGI_PUSH(&trace->allocator, &trace->scopes, name, r->err))
        return;
    for (int i = 0; i < input_count && !r->err->code; i++)
        inputs[i] = take_outlet(r);
    for (int i = 0; i < op->attr_count; i++)
        take_attr(r, op->attrs[i].type, &attrs[i]);
    const int output_count = take_count(r);
    tg_var *outputs = allocate(r, output_count, sizeof *outputs);
    tg_apply(trace, op, attrs, inputs, input_count, outputs, output_count);
    for (int i = 0; outputs && i < output_count; i++)
        if (take_number(r) != tg_var_dtype(outputs[i]))
            tg_trace_fail(trace, TG_ERROR_FORMAT, op->name,
                          "it gave another dtype when it was saved");
    trace->scopes.count--;
}

static void take_guards(reader *r, bool in_body) {
    for (int count = in_body ? take_at_most(r, 0) : take_count(r); count && !r->err->code;
         count--) {
        r->trace->building = take_string(r);
        const int kind = take_at_most(r, 3);
        const bool is_equality = kind & 1;
        r->trace->body_depth = kind >> 1;
        const tg_dim a = take_dim(r, 0);
        const tg_dim b = take_dim(r, 0);
        expect(r, (is_equality ? tgi_guard_equal : tgi_guard_at_most)(r->trace, a, b),
               "a guard can never hold");
        r->trace->body_depth = 0;
    }
}

static void add_paths(reader *r, path_list paths) {
    const tgi_records *records = &r->trace->records;
    bool *has_path = allocate(r, (int)records->count, sizeof *has_path);
    for (int i = 0; has_path && i < paths.count; i++) {
        const int node = paths.nodes[i];
        const tgi_record *record = (size_t)node < records->count ? records->items[node] : NULL;
        const bool fits = record && record->binding == paths.bound[i].tensor &&
                          (record->node.op == &tgi_op_param ||
                           (record->node.op == &tgi_op_state && !has_path[node]));
        if (!expect(r, fits, "a path does not fit its node"))
            return;
        has_path[node] = true;
        tgi_trace_add_path(r->trace, paths.bound[i].path, node);
    }
    for (size_t i = 0; has_path && i < records->count; i++)
        expect(r, has_path[i] || records->items[i]->node.op != &tgi_op_state,
               "a state has no path");
}

static void take_trace(reader *r, bool is_body) {
    const path_list paths = take_paths(r);
    take_guards(r, is_body);
    const size_t guard_count = r->trace->guards.count;
    const tgi_guard *saved =
        tgi_pool_copy(&r->trace->pool, r->trace->guards.items, guard_count, sizeof *saved, r->err);
    r->trace->body_depth = is_body;
    for (int count = take_count(r); count && !r->err->code; count--) {
        const tg_op *op = take_op(r);
        if (op && tgi_op_is_source(op))
            take_source(r, op, is_body);
        else if (op)
            take_operation(r, op);
    }
    r->trace->body_depth = 0;
    /* Tracing has marked those that outer nodes need. A compile does that again. */
    for (size_t i = 0; saved && i < guard_count; i++)
        r->trace->guards.items[i] = saved[i];
    add_paths(r, paths);
    for (int count = take_count(r); count && !r->err->code; count--) {
        const tg_var state = take_outlet(r);
        tg_assign(state, take_outlet(r));
    }
    for (int count = take_count(r); count && !r->err->code; count--) {
        const char *name = take_string(r);
        tg_output(r->trace, name, take_outlet(r));
    }
}

/* Takes over `graph`, and gives it its unread paths and its metadata. */
static tg_graph *take_remarks(reader *r, tg_graph *graph) {
    int count = 0;
    const char **unread = take_strings(r, &count);
    if (graph && unread)
        tgi_graph_add_unread(graph, unread, count, r->err);
    count = take_count(r);
    if (!count && !r->err->code)
        return graph;
    tg_metadata *entries = allocate(r, count, sizeof *entries);
    for (int i = 0; entries && i < count; i++) {
        entries[i].name = take_string(r);
        entries[i].values = take_strings(r, &entries[i].count);
    }
    tg_graph *complete = tg_graph_with_metadata(graph, entries, count, r->err);
    tg_graph_free(graph);
    return complete;
}

static tg_graph *take_graph(reader *r, bool is_body) {
    const tg_allocator *allocator = &r->catalog->pool.allocator;
    tg_trace *outer = r->trace;
    tg_error *outer_error = r->err;
    dim_array *outer_expressions = r->expressions;
    if (r->depth > TGI_MAX_NESTING)
        tg_fail(r->err, TG_ERROR_LIMIT, "graphs nest more than %d deep", TGI_MAX_NESTING);
    tg_trace *trace = tgi_trace_new(allocator, is_body ? outer->dims : NULL, r->err);
    if (!trace)
        return NULL;
    dim_array expressions = {0};
    r->expressions = is_body ? outer_expressions : &expressions;
    r->trace = trace;
    r->err = &trace->error;
    r->depth++;
    take_trace(r, is_body);
    r->depth--;
    r->expressions = outer_expressions;
    r->trace = outer;
    r->err = outer_error;
    tgi_free(allocator, expressions.items);
    /* What a body requires belongs to the graph around it, as if it were traced in line. */
    while (is_body && trace->guards.count) {
        tgi_guard guard = trace->guards.items[--trace->guards.count];
        guard.origin = NULL;
        guard.is_of_body = true;
        tgi_trace_add_guard(outer, guard);
    }
    return take_remarks(r, tg_trace_finish(trace, r->err));
}

static tg_graph *read_graph(tgi_catalog *catalog, const tg_graph_load_options *options,
                            tg_error *err) {
    reader r = {catalog, options, .err = err};
    open_program(&r);
    tg_graph *graph = take_graph(&r, false);
    expect(&r, r.next == r.end, "bytes are left over");
    blame_file(err);
    tgi_free(&catalog->pool.allocator, r.ops.items);
    if (!err->code)
        return graph;
    tg_graph_free(graph);
    return NULL;
}

/* From `path`, or else from `bytes`. */
static tg_graph *load(const char *path, const void *bytes, uint64_t size,
                      const tg_graph_load_options *options, tg_error *err) {
    static const tg_graph_load_options defaults = {0};
    options = options ? options : &defaults;
    for (int i = 0; !err->code && i < options->op_count; i++)
        if (!options->ops || !options->ops[i] || !options->ops[i]->name)
            tg_fail(err, TG_ERROR_ARGUMENT, "custom op %d of the options is missing", i + 1);
    tg_arena *arena = tg_arena_new(&(tg_arena_options){options->allocator}, err);
    if (!arena)
        return NULL;
    const char *what = path ? path : "the buffer";
    tgi_heap *heap = tgi_arena_heap(arena);
    tgi_catalog catalog = tgi_catalog_in(arena);
    tgi_source *source = path ? tgi_source_of_file(heap, path, options->map, &size, err)
                              : tgi_source_of_memory(heap, bytes, err);
    tg_graph *graph = NULL;
    if (tgi_safetensors_add(&catalog, source, size, what, !path && !options->map, err)) {
        if (catalog.is_graph)
            graph = read_graph(&catalog, options, err);
        else
            tg_fail(err, TG_ERROR_FORMAT, "it holds tensors but no graph; tg_load opens it");
        tgi_error_prefix(err, "%s", what);
    }
    tgi_source_release(source);
    tgi_catalog_free(&catalog);
    tg_arena_free(arena);
    return graph;
}

tg_graph *tg_graph_load(const char *path, const tg_graph_load_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(path, err) ? load(path, NULL, 0, options, err) : NULL;
}

tg_graph *tg_graph_load_memory(const void *bytes, size_t size, const tg_graph_load_options *options,
                               tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(bytes, err) ? load(NULL, bytes, size, options, err) : NULL;
}

bool tg_is_graph_file(const char *path) {
    tg_error err = {0};
    tg_arena *arena = path ? tg_arena_new(NULL, &err) : NULL;
    if (!arena)
        return false;
    uint64_t size = 0;
    tgi_catalog catalog = tgi_catalog_in(arena);
    tgi_source *source = tgi_source_of_file(tgi_arena_heap(arena), path, false, &size, &err);
    tgi_safetensors_add(&catalog, source, size, path, false, &err);
    tgi_source_release(source);
    tgi_catalog_free(&catalog);
    tg_arena_free(arena);
    return catalog.is_graph;
}
