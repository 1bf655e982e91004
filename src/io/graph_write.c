/* Saving a graph. Nothing written depends on an address, or on a trace's dead nodes. */
#include "graph/escape.h"
#include "graph/expression.h"
#include "io/graph_format.h"

#include <tgraph/graph_file.h>

#include <stdlib.h>

typedef TGI_ARRAY(char) byte_array;

/* The expressions of one graph and its bodies. */
typedef struct expressions {
    tgi_dims *dims;
    size_t *numbers; /* by `tgi_dim_index`: from 1, once it has been written */
    size_t count;
} expressions;

typedef struct writer {
    byte_array bytes;
    tgi_catalog catalog;
    tgi_ties tensors; /* numbered as the catalog's entries are */
    TGI_ARRAY(const tg_op *) ops;
    expressions *expressions;
    int depth;
    tg_error *err;
} writer;

static const tg_allocator *allocator_of(const writer *w) {
    return &w->catalog.pool.allocator;
}

static void put_bytes(writer *w, const void *bytes, size_t size) {
    if (!size || !TGI_RESERVE(allocator_of(w), &w->bytes, w->bytes.count + size, w->err))
        return;
    memcpy(w->bytes.items + w->bytes.count, bytes, size);
    w->bytes.count += size;
}

static void put_number(writer *w, uint64_t number) {
    uint8_t bytes[10];
    size_t size = 0;
    for (; number > 0x7f; number >>= 7)
        bytes[size++] = (uint8_t)(number | 0x80);
    bytes[size++] = (uint8_t)number;
    put_bytes(w, bytes, size);
}

static void put_count(writer *w, int count) {
    put_number(w, (uint64_t)count);
}

static void put_integer(writer *w, int64_t value) {
    put_number(w, value < 0 ? ~((uint64_t)value << 1) : (uint64_t)value << 1);
}

static void put_string(writer *w, const char *text) {
    put_bytes(w, text, strlen(text) + 1);
}

static void put_outlet(writer *w, tg_outlet outlet) {
    put_count(w, outlet.node);
    put_count(w, outlet.slot);
}

static void put_dim(writer *w, tg_dim dim) {
    static const uint8_t tags[] = {[TGI_SUM] = TGI_DIM_SUM,
                                   [TGI_SYMBOL] = TGI_DIM_SYMBOL,
                                   [TGI_QUOTIENT] = TGI_DIM_QUOTIENT,
                                   [TGI_LEAST] = TGI_DIM_LEAST,
                                   [TGI_GREATEST] = TGI_DIM_GREATEST};
    const tgi_expression *form = dim.form;
    if (!form) {
        put_number(w, TGI_DIM_INTEGER);
        put_integer(w, dim.value);
        return;
    }
    size_t *number = &w->expressions->numbers[form->index];
    put_number(w, *number ? TGI_DIM_EARLIER + *number - 1 : tags[form->kind]);
    if (*number)
        return;
    if (form->kind == TGI_SYMBOL) {
        put_string(w, form->name);
    } else if (form->kind == TGI_SUM) {
        put_count(w, form->term_count);
        for (const tgi_monomial *term = form->terms; term < form->terms + form->term_count;
             term++) {
            put_integer(w, term->coefficient);
            put_count(w, term->count);
            for (int i = 0; i < term->count; i++)
                put_dim(w, (tg_dim){.form = term->atoms[i]});
        }
    } else {
        put_dim(w, form->a);
        put_dim(w, form->b);
    }
    *number = ++w->expressions->count;
}

static void put_shape(writer *w, const tg_shape *shape) {
    put_count(w, shape->rank);
    for (int axis = 0; axis < shape->rank; axis++)
        put_dim(w, shape->dims[axis]);
}

static bool can_name_tensor(const char *path) {
    return *path && tgi_is_utf8(path) && strcmp(path, TGI_METADATA_KEY) != 0 &&
           strncmp(path, TGI_OWN_PREFIX, strlen(TGI_OWN_PREFIX)) != 0;
}

/* A tensor is named when first met. `path` may be "", and `tensor` NULL. */
static void put_tensor(writer *w, const tg_tensor *tensor, const char *path) {
    size_t number = w->catalog.entries.count;
    if (tensor && !tgi_ties_find(&w->tensors, tensor, &number)) {
        const tgi_entry entry = {
            can_name_tensor(path)
                ? path
                : tgi_pool_format(&w->catalog.pool, w->err, TGI_OWN_PREFIX "%zu", number),
            .tensor = (tg_tensor *)tensor};
        if (TGI_PUSH(allocator_of(w), &w->catalog.entries, entry, w->err))
            tgi_ties_add(&w->tensors, allocator_of(w), tensor, w->err);
    }
    put_number(w, tensor ? number + 1 : 0);
}

static void put_op(writer *w, const tg_op *op) {
    size_t number = 0;
    while (number < w->ops.count && w->ops.items[number] != op)
        number++;
    put_number(w, number);
    if (number < w->ops.count)
        return;
    const bool is_custom = tg_op_find(op->name) != op;
    for (size_t i = 0; is_custom && i < w->ops.count; i++)
        if (!strcmp(w->ops.items[i]->name, op->name) && tg_op_find(op->name) != w->ops.items[i])
            tg_fail(w->err, TG_ERROR_ARGUMENT, "two custom ops are called %s", op->name);
    (void)TGI_PUSH(allocator_of(w), &w->ops, op, w->err);
    put_string(w, op->name);
    put_number(w, is_custom);
    put_count(w, op->attr_count);
    for (int i = 0; i < op->attr_count; i++)
        put_number(w, op->attrs[i].type);
}

static void put_graph(writer *w, const tg_graph *graph);
static void put_whole_graph(writer *w, const tg_graph *graph);

/* A body has the symbols of the graph around it, which also holds its tensors and guards. */
static bool is_body(const writer *w, const tg_graph *graph) {
    const tgi_program *program = graph->program;
    bool is_plain =
        program->dims == w->expressions->dims && !program->guard_count && !program->path_count;
    for (int i = 0; is_plain && i < program->node_count; i++)
        is_plain = !graph->bindings[i];
    return is_plain;
}

static void put_attr(writer *w, tg_attr_type type, const tg_attr *attr) {
    if (type == TG_ATTR_DIMS) {
        put_shape(w, &attr->dims);
    } else if (type == TG_ATTR_STRING) {
        put_string(w, attr->string);
    } else if (type == TG_ATTR_FLOAT) {
        put_bytes(w, &attr->real, sizeof attr->real);
    } else if (type == TG_ATTR_GRAPH) {
        const bool shares_symbols = is_body(w, attr->graph);
        put_number(w, shares_symbols);
        w->depth++;
        (shares_symbols ? put_graph : put_whole_graph)(w, attr->graph);
        w->depth--;
    } else {
        put_integer(w, attr->integer);
    }
}

static void put_node(writer *w, const tg_node *node, const tg_tensor *binding) {
    if (node->op->flags & TG_OP_TRANSIENT)
        tg_fail(w->err, TG_ERROR_UNSUPPORTED,
                "the %s%s%s belongs to this process, and cannot be saved", node->op->name,
                *node->name ? " in " : "", node->name);
    put_op(w, node->op);
    if (tgi_op_is_source(node->op)) {
        const tg_fact *fact = &node->outputs[0].fact;
        put_number(w, fact->dtype);
        put_shape(w, &fact->shape);
        if (node->op == &tgi_op_input)
            put_string(w, node->name);
        if (node->op == &tgi_op_constant)
            put_bytes(w, fact->constant->data, tg_tensor_bytes(fact->constant));
        else if (node->op != &tgi_op_state)
            put_tensor(w, binding, "");
        return;
    }
    put_string(w, node->name);
    put_count(w, node->input_count);
    for (int i = 0; i < node->input_count; i++)
        put_outlet(w, node->inputs[i]);
    for (int i = 0; i < node->op->attr_count; i++)
        put_attr(w, node->op->attrs[i].type, &node->attrs[i]);
    put_count(w, node->output_count);
    for (int i = 0; i < node->output_count; i++)
        put_number(w, node->outputs[i].fact.dtype);
}

static int compare_turns(const void *a, const void *b) {
    const tgi_guard *left = a;
    const tgi_guard *right = b;
    return left->turn != right->turn                      ? left->turn - right->turn
           : tgi_guard_hash(left) < tgi_guard_hash(right) ? -1
                                                          : 1;
}

static void put_guards(writer *w, const tgi_program *program) {
    const size_t count = (size_t)program->guard_count;
    tgi_guard *guards =
        tgi_pool_copy(&w->catalog.pool, program->guards, count, sizeof *guards, w->err);
    put_number(w, count);
    if (!guards)
        return;
    qsort(guards, count, sizeof *guards, compare_turns);
    for (const tgi_guard *guard = guards; guard < guards + count; guard++) {
        put_string(w, guard->origin);
        put_number(w, guard->is_equality + 2 * guard->is_of_body);
        put_dim(w, guard->a);
        put_dim(w, guard->b);
    }
}

static void put_strings(writer *w, const char *const *strings, int count) {
    put_count(w, count);
    for (int i = 0; i < count; i++)
        put_string(w, strings[i]);
}

static void put_graph(writer *w, const tg_graph *graph) {
    const tgi_program *program = graph->program;
    put_count(w, program->path_count);
    for (int i = 0; i < program->path_count; i++) {
        const tgi_path *entry = &program->paths[i];
        put_string(w, entry->path);
        put_tensor(w, graph->bindings[entry->node], w->depth ? "" : entry->path);
        put_count(w, entry->node);
    }
    put_guards(w, program);
    put_count(w, program->node_count);
    for (int i = 0; i < program->node_count && !w->err->code; i++)
        put_node(w, &program->nodes[i], graph->bindings[i]);
    put_count(w, program->assignment_count);
    for (int i = 0; i < program->assignment_count; i++) {
        put_outlet(w, (tg_outlet){program->assignments[i].state, 0});
        put_outlet(w, program->assignments[i].value);
    }
    put_count(w, program->output_count);
    for (int i = 0; i < program->output_count; i++) {
        put_string(w, program->outputs[i].name);
        put_outlet(w, program->outputs[i].outlet);
    }
    put_strings(w, program->unread_paths, program->unread_count);
    const int count = tg_graph_metadata_count(graph);
    put_count(w, count);
    for (int i = 0; i < count; i++) {
        const tg_metadata *entry = tg_graph_metadata_at(graph, i);
        put_string(w, entry->name);
        put_strings(w, entry->values, entry->count);
    }
}

static void put_whole_graph(writer *w, const tg_graph *graph) {
    expressions *outer = w->expressions;
    expressions own = {graph->program->dims};
    own.numbers = tgi_alloc(allocator_of(w), tgi_dims_count(own.dims), sizeof(size_t), w->err);
    w->expressions = &own;
    if (own.numbers)
        put_graph(w, graph);
    w->expressions = outer;
    tgi_free(allocator_of(w), own.numbers);
}

static void put_tensor_list(writer *w, const tg_graph *graph) {
    tgi_formats formats = tgi_formats_of(graph, w->err);
    put_number(w, w->catalog.entries.count);
    for (size_t i = 0; i < w->catalog.entries.count && !w->err->code; i++) {
        const tgi_entry *entry = &w->catalog.entries.items[i];
        const tg_quant quant = tgi_formats_find(&formats, entry->tensor);
        put_string(w, entry->name);
        put_number(w, entry->tensor->is_mutable);
        put_number(w, quant.mode);
        put_count(w, quant.bits);
        put_count(w, quant.group_size);
    }
    tgi_formats_free(&formats);
}

static void save(writer *w, const tg_graph *graph, const char *path) {
    /* The tensors come first, but are found by writing the graph. */
    put_whole_graph(w, graph);
    const byte_array written = w->bytes;
    w->bytes = (byte_array){0};
    put_tensor_list(w, graph);
    put_bytes(w, written.items, written.count);
    tgi_free(allocator_of(w), written.items);

    const tg_view bytes = TG_VIEW(w->bytes.items, TG_U8, (int64_t)w->bytes.count);
    const tgi_entry program = {TGI_PROGRAM_NAME,
                               .tensor = tg_tensor_borrow(w->catalog.arena, bytes, w->err)};
    (void)TGI_PUSH(allocator_of(w), &w->catalog.entries, program, w->err);
    tgi_json_text metadata = {*allocator_of(w)};
    tgi_json_append(&metadata, w->err, "\"" TGI_GRAPH_KEY "\":\"" TGI_GRAPH_VERSION "\"");
    tgi_safetensors_save(&w->catalog, &metadata, path, w->err);
    tgi_free(allocator_of(w), metadata.bytes.items);
}

bool tg_graph_save(const tg_graph *graph, const char *path, tg_error *err) {
    TGI_ENTER(err, false);
    tg_arena *scratch = TGI_REQUIRE(graph, err) && TGI_REQUIRE(path, err)
                            ? tg_arena_new(&(tg_arena_options){*tgi_graph_allocator(graph)}, err)
                            : NULL;
    if (!scratch)
        return false;
    writer w = {.catalog = tgi_catalog_in(scratch), .err = err};
    save(&w, graph, path);
    tgi_free(allocator_of(&w), w.bytes.items);
    tgi_free(allocator_of(&w), w.ops.items);
    tgi_ties_free(&w.tensors, allocator_of(&w));
    tgi_catalog_free(&w.catalog);
    tg_arena_free(scratch);
    return !err->code;
}
