/* A graph as JSON (docs/tracing.md). */
#include "base/signals.h"
#include "graph/escape.h"
#include "graph/graph.h"

#include <inttypes.h>
#include <math.h>

typedef struct printer {
    FILE *file;
    const tg_allocator *allocator;
    tg_error *err;
} printer;

/* `before`, and then `text` in quotes. */
static void put_string(const printer *out, const char *before, const char *text) {
    fprintf(out->file, "%s\"", before);
    tgi_put_escaped(out->file, text, TGI_IN_JSON);
    fputc('"', out->file);
}

static const char *comma(int64_t index) {
    return index ? "," : "";
}

static void put_real(const printer *out, double value) {
    char text[32];
    tgi_writer writer = tgi_writer_on(text, sizeof text);
    tgi_write_real(&writer, value);
    fprintf(out->file, isfinite(value) ? "%s" : "\"%s\"", isnan(value) ? "nan" : text);
}

static void put_dim(const printer *out, const char *before, tg_dim dim) {
    if (tg_dim_is_known(dim)) {
        fprintf(out->file, "%s%" PRId64, before, dim.value);
        return;
    }
    const size_t size = tg_dim_format(dim, NULL, 0) + 1;
    char *text = tgi_alloc(out->allocator, size, 1, out->err);
    tg_dim_format(dim, text, size);
    put_string(out, before, text ? text : "");
    tgi_free(out->allocator, text);
}

static void put_shape(const printer *out, const tg_shape *shape) {
    fputc('[', out->file);
    for (int axis = 0; axis < shape->rank; axis++)
        put_dim(out, comma(axis), shape->dims[axis]);
    fputc(']', out->file);
}

static void put_graph(const printer *out, const tg_graph *graph);

static void put_attr(const printer *out, tg_attr_type type, const tg_attr *attr) {
    if (type == TG_ATTR_DIMS)
        put_shape(out, &attr->dims);
    else if (type == TG_ATTR_FLOAT)
        put_real(out, attr->real);
    else if (type == TG_ATTR_GRAPH)
        put_graph(out, attr->graph);
    else if (type == TG_ATTR_STRING)
        put_string(out, "", attr->string);
    else if (type == TG_ATTR_DTYPE)
        put_string(out, "", tg_dtype_name((tg_dtype)attr->integer));
    else if (type == TG_ATTR_BOOL)
        fputs(attr->integer ? "true" : "false", out->file);
    else
        fprintf(out->file, "%" PRId64, attr->integer);
}

static void put_values(const printer *out, const tg_tensor *constant) {
    tg_view values = constant->info;
    values.data = constant->data;
    fputs(",\"values\":[", out->file);
    for (int64_t i = 0; i < tgi_view_count(&values); i++) {
        fputs(comma(i), out->file);
        if (values.dtype == TG_I64)
            fprintf(out->file, "%" PRId64, ((const int64_t *)values.data)[i]);
        else if (values.dtype == TG_U64)
            fprintf(out->file, "%" PRIu64, ((const uint64_t *)values.data)[i]);
        else if (tg_dtype_is_float(values.dtype))
            put_real(out, tg_view_get(values, i));
        else
            fprintf(out->file, "%" PRId64, (int64_t)tg_view_get(values, i));
    }
    fputc(']', out->file);
}

static void put_node(const printer *out, const tg_node *node) {
    put_string(out, "\n{\"op\":", node->op->name);
    put_string(out, ",\"name\":", node->name);
    fputs(",\"inputs\":[", out->file);
    for (int i = 0; i < node->input_count; i++)
        fprintf(out->file, "%s[%d,%d]", comma(i), node->inputs[i].node, node->inputs[i].slot);
    fputs("],\"attributes\":{", out->file);
    for (int i = 0; i < node->op->attr_count; i++) {
        put_string(out, comma(i), node->op->attrs[i].name);
        fputc(':', out->file);
        put_attr(out, node->op->attrs[i].type, &node->attrs[i]);
    }
    fputs("},\"outputs\":[", out->file);
    for (int i = 0; i < node->output_count; i++) {
        const tg_fact *fact = &node->outputs[i].fact;
        fprintf(out->file, "%s{\"dtype\":\"%s\",\"shape\":", comma(i), tg_dtype_name(fact->dtype));
        put_shape(out, &fact->shape);
        fputc('}', out->file);
    }
    fputc(']', out->file);
    if (node->op == &tgi_op_constant)
        put_values(out, node->outputs[0].fact.constant);
    fputc('}', out->file);
}

static void put_port(const printer *out, int index, const char *name, tg_outlet outlet) {
    put_string(out, index ? ",{\"name\":" : "{\"name\":", name);
    fprintf(out->file, ",\"outlet\":[%d,%d]}", outlet.node, outlet.slot);
}

static void put_graph(const printer *out, const tg_graph *graph) {
    const tgi_program *program = graph->program;
    fputs("{\"inputs\":[", out->file);
    for (int i = 0; i < program->input_count; i++)
        put_port(out, i, program->inputs[i].name, program->inputs[i].outlet);
    fputs("],\"outputs\":[", out->file);
    for (int i = 0; i < program->output_count; i++)
        put_port(out, i, program->outputs[i].name, program->outputs[i].outlet);
    fputs("],\"paths\":[", out->file);
    for (int i = 0; i < program->path_count; i++)
        put_port(out, i, program->paths[i].path, (tg_outlet){program->paths[i].node, 0});
    fputs("],\"assignments\":[", out->file);
    for (int i = 0; i < program->assignment_count; i++) {
        const tgi_assignment *assignment = &program->assignments[i];
        fprintf(out->file, "%s{\"state\":%d,\"value\":[%d,%d]}", comma(i), assignment->state,
                assignment->value.node, assignment->value.slot);
    }
    fputs("],\"guards\":[", out->file);
    for (int i = 0; i < program->guard_count; i++) {
        const tgi_guard *guard = &program->guards[i];
        put_dim(out, i ? ",[" : "[", guard->a);
        put_dim(out, guard->is_equality ? ",\"==\"," : ",\"<=\",", guard->b);
        fputc(']', out->file);
    }
    fputs("],\"metadata\":{", out->file);
    for (int i = 0; tg_graph_metadata_at(graph, i); i++) {
        const tg_metadata *entry = tg_graph_metadata_at(graph, i);
        put_string(out, comma(i), entry->name);
        fputs(":[", out->file);
        for (int j = 0; j < entry->count; j++)
            put_string(out, comma(j), entry->values[j]);
        fputc(']', out->file);
    }
    fputs("},\"nodes\":[", out->file);
    for (int i = 0; i < program->node_count; i++) {
        fputs(comma(i), out->file);
        put_node(out, &program->nodes[i]);
    }
    fputs("]}", out->file);
}

bool tg_graph_print_json(const tg_graph *graph, FILE *file, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(graph, err) || !TGI_REQUIRE(file, err))
        return false;
    const unsigned held = tgi_hold_write_signals();
    put_graph(&(printer){file, tgi_graph_allocator(graph), err}, graph);
    fputc('\n', file);
    if (fflush(file) || ferror(file))
        tg_fail(err, TG_ERROR_IO, "cannot write the graph");
    tgi_release_write_signals(held, ferror(file));
    return !err->code;
}
