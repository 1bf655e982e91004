/* Graphs as text and as DOT. Names come from files, so they are escaped to stay plain text. */
#include "base/signals.h"
#include "graph/escape.h"
#include "graph/graph.h"

#include <inttypes.h>

enum { MAX_SHOWN_VALUES = 6, PIECE_SIZE = 2048 };

typedef struct printer {
    FILE *file;
    bool dot;
    int graphs; /* numbers the graphs, so that DOT's node names differ */
} printer;

static void put_escaped(const printer *out, const char *text) {
    tgi_put_escaped(out->file, text, out->dot ? TGI_IN_DOT : TGI_IN_LISTING);
}

void tgi_write_guard(tgi_writer *writer, const tgi_guard *guard) {
    tgi_write_dim(writer, guard->a);
    tgi_write(writer, guard->is_equality ? " == " : " <= ");
    tgi_write_dim(writer, guard->b);
}

static void write_attr(tgi_writer *writer, tg_attr_type type, const tg_attr *attr) {
    if (type == TG_ATTR_DIMS)
        tgi_write_shape(writer, &attr->dims);
    else if (type == TG_ATTR_FLOAT)
        tgi_write_real(writer, attr->real);
    else if (type == TG_ATTR_STRING)
        tgi_write(writer, "\"%s\"", attr->string);
    else if (type == TG_ATTR_DTYPE)
        tgi_write(writer, "%s", tg_dtype_name((tg_dtype)attr->integer));
    else if (type == TG_ATTR_BOOL)
        tgi_write(writer, "%s", attr->integer ? "true" : "false");
    else
        tgi_write(writer, "%" PRId64, attr->integer);
}

/* Attributes other than graphs, and a constant's first values. */
static void put_details(const printer *out, const tg_node *node) {
    char text[PIECE_SIZE];
    tgi_writer writer = tgi_writer_on(text, sizeof text);
    for (int i = 0; i < node->op->attr_count; i++) {
        if (node->op->attrs[i].type == TG_ATTR_GRAPH)
            continue;
        tgi_write(&writer, " %s=", node->op->attrs[i].name);
        write_attr(&writer, node->op->attrs[i].type, &node->attrs[i]);
    }
    if (node->op == &tgi_op_constant) {
        tg_view values = node->outputs[0].fact.constant->info;
        values.data = node->outputs[0].fact.constant->data;
        const int64_t count = tgi_view_count(&values);
        for (int64_t i = 0; i < count && i < MAX_SHOWN_VALUES; i++) {
            tgi_write(&writer, " ");
            tgi_write_real(&writer, tg_view_get(values, i));
        }
        tgi_write(&writer, "%s", count > MAX_SHOWN_VALUES ? " ..." : "");
    }
    put_escaped(out, text);
}

static void put_fact(const printer *out, const tg_fact *fact) {
    char text[PIECE_SIZE];
    tg_fact_format(fact, text, sizeof text);
    put_escaped(out, text);
}

static void put_outlet(const printer *out, const tgi_program *program, tg_outlet outlet) {
    fprintf(out->file, "%%%d", outlet.node);
    if (program->nodes[outlet.node].output_count > 1)
        fprintf(out->file, ".%d", outlet.slot);
}

static void put_node(const printer *out, const tgi_program *program, int32_t index) {
    const tg_node *node = &program->nodes[index];
    for (int32_t slot = 0; slot < node->output_count; slot++) {
        put_outlet(out, program, (tg_outlet){index, slot});
        fputs(": ", out->file);
        put_fact(out, &node->outputs[slot].fact);
        fputs(slot + 1 < node->output_count ? ", " : " = ", out->file);
    }
    put_escaped(out, node->op->name);
    for (int i = 0; i < node->input_count; i++) {
        fputs(i ? ", " : "(", out->file);
        put_outlet(out, program, node->inputs[i]);
    }
    fputs(node->input_count ? ")" : "", out->file);
    put_details(out, node);
    if (*node->name)
        fputs(tgi_op_is_source(node->op) ? " " : "  # ", out->file);
    put_escaped(out, node->name);
    fputc('\n', out->file);
}

static void put_root(const printer *out, const tgi_program *program, int indent, const char *kind,
                     const char *name, tg_outlet outlet) {
    fprintf(out->file, "%*s%s ", indent, "", kind);
    put_escaped(out, name);
    fputs(" = ", out->file);
    put_outlet(out, program, outlet);
    fputc('\n', out->file);
}

static void put_listing(const printer *out, const tgi_program *program, int indent) {
    for (int i = 0; i < program->guard_count; i++) {
        char text[PIECE_SIZE];
        tgi_writer writer = tgi_writer_on(text, sizeof text);
        tgi_write_guard(&writer, &program->guards[i]);
        fprintf(out->file, "%*srequire ", indent, "");
        put_escaped(out, text);
        fputc('\n', out->file);
    }
    for (int32_t index = 0; index < program->node_count; index++) {
        const tg_node *node = &program->nodes[index];
        fprintf(out->file, "%*s", indent, "");
        put_node(out, program, index);
        for (int i = 0; i < node->op->attr_count; i++) {
            if (node->op->attrs[i].type != TG_ATTR_GRAPH)
                continue;
            fprintf(out->file, "%*s%s:\n", indent + 2, "", node->op->attrs[i].name);
            put_listing(out, node->attrs[i].graph->program, indent + 4);
        }
    }
    for (int i = 0; i < program->assignment_count; i++) {
        const tgi_assignment *assignment = &program->assignments[i];
        char number[16];
        snprintf(number, sizeof number, "%%%d", assignment->state);
        put_root(out, program, indent, "assign", *assignment->name ? assignment->name : number,
                 assignment->value);
    }
    for (int i = 0; i < program->output_count; i++)
        put_root(out, program, indent, "output", program->outputs[i].name,
                 program->outputs[i].outlet);
}

static void put_dot_edge(const printer *out, int id, const tg_graph *graph, tg_outlet from,
                         char kind, int to) {
    fprintf(out->file, "  g%dn%d -> g%d%c%d [label=\"", id, from.node, id, kind, to);
    put_fact(out, tg_graph_fact(graph, from));
    fputs("\"];\n", out->file);
}

static void put_dot_graph(printer *out, const tg_graph *graph) {
    const tgi_program *program = graph->program;
    const int id = out->graphs++;
    for (int index = 0; index < program->node_count; index++) {
        const tg_node *node = &program->nodes[index];
        fprintf(out->file, "  g%dn%d [shape=%s, label=\"", id, index,
                tgi_op_is_source(node->op) ? "ellipse" : "box");
        put_escaped(out, node->op->name);
        put_details(out, node);
        fputs(*node->name ? "\\n" : "", out->file);
        put_escaped(out, node->name);
        fputs("\"];\n", out->file);
        for (int i = 0; i < node->input_count; i++)
            put_dot_edge(out, id, graph, node->inputs[i], 'n', index);
        for (int i = 0; i < node->op->attr_count; i++) {
            if (node->op->attrs[i].type != TG_ATTR_GRAPH)
                continue;
            fprintf(out->file, "  subgraph cluster_%d {\n  label=\"", out->graphs);
            put_escaped(out, node->op->attrs[i].name);
            fprintf(out->file, " of node %d\";\n", index);
            put_dot_graph(out, node->attrs[i].graph);
            fputs("  }\n", out->file);
        }
    }
    for (int i = 0; i < program->assignment_count; i++)
        fprintf(out->file, "  g%dn%d -> g%dn%d [style=dashed, constraint=false];\n", id,
                program->assignments[i].value.node, id, program->assignments[i].state);
    for (int i = 0; i < program->output_count; i++) {
        fprintf(out->file, "  g%do%d [shape=plaintext, label=\"", id, i);
        put_escaped(out, program->outputs[i].name);
        fputs("\"];\n", out->file);
        put_dot_edge(out, id, graph, program->outputs[i].outlet, 'o', i);
    }
}

static bool print(const tg_graph *graph, FILE *file, bool dot, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(graph, err) || !TGI_REQUIRE(file, err))
        return false;
    printer out = {.file = file, .dot = dot};
    const unsigned held = tgi_hold_write_signals();
    if (dot) {
        fputs("digraph {\n", file);
        put_dot_graph(&out, graph);
        fputs("}\n", file);
    } else {
        put_listing(&out, graph->program, 0);
    }
    const bool failed = fflush(file) || ferror(file);
    tgi_release_write_signals(held, failed);
    return !failed || tg_fail(err, TG_ERROR_IO, "cannot write the graph");
}

bool tg_graph_print(const tg_graph *graph, FILE *file, tg_error *err) {
    return print(graph, file, false, err);
}

bool tg_graph_print_dot(const tg_graph *graph, FILE *file, tg_error *err) {
    return print(graph, file, true, err);
}
