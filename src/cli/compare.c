/*
 * The graph runs as it is on both sides. If the results part, the nodes become outputs, a window at
 * a time. Bisection would not do, since a difference can vanish again or lie on a side branch.
 */
#include "engine.h"
#include "text.h"
#include "values.h"

#include <inttypes.h>
#include <string.h>

/* A window's values are all in memory at once, and each window costs a compile for each side. */
enum { SMALLEST_WINDOW = 64, MOST_WINDOWS = 16 };

typedef struct finding {
    const char *kind, *name;
    tg_outlet outlet;
    const char *shape;
    distance gap;
    const char *baseline, *other; /* the values at `gap.index`, or else the shapes */
} finding;

typedef struct comparison {
    request *job;
    feed given;
    engine sides[2];
    tg_arena *scratch;     /* holds the runners of one trial */
    tg_view *start_values; /* by node, for each mutable binding */
    finding *results;      /* the outputs, and then the states */
    int result_count, compiles;
    finding first; /* without a kind if every node agrees on its own */
} comparison;

static void free_arena(void *arena) {
    tg_arena_free(arena);
}

static tg_view copy_of(request *job, tg_arena *arena, const tg_tensor *tensor) {
    const tg_view values = tg_tensor_view(tensor, job->err);
    return tg_tensor_view(tg_tensor_constant(arena, values, job->err), job->err);
}

/* A training step changes its own weights, and each trial has to start from the same ones. */
static void remember_weights(comparison *c) {
    request *job = c->job;
    const int count = tg_graph_node_count(c->given.graph);
    c->start_values = tg_arena_alloc(job->arena, (size_t)count * sizeof(tg_view), job->err);
    for (int i = 0; i < count && !job->err->code; i++)
        if (tg_tensor_is_mutable(tg_graph_binding(c->given.graph, i)))
            c->start_values[i] = copy_of(job, job->arena, tg_graph_binding(c->given.graph, i));
}

/* If `written` is not NULL, it gets what the run left in each mutable tensor, by node. */
static tg_runner *run_side(comparison *c, int side, const tg_graph *graph, tg_view *written) {
    request *job = c->job;
    const int count = tg_graph_node_count(c->given.graph);
    tg_tensor **tensors = tg_arena_alloc(c->scratch, (size_t)count * sizeof *tensors, job->err);
    for (int i = 0; i < count && !job->err->code; i++) {
        if (!c->start_values[i].dtype)
            continue;
        tensors[i] = (tg_tensor *)tg_graph_binding(c->given.graph, i);
        tg_tensor_write(tensors[i], c->start_values[i], job->err);
    }
    tg_runner *runner = start_runner(job, c->scratch, &c->sides[side], graph, &c->given, tensors);
    tg_run(runner, job->err);
    c->compiles++;
    for (int i = 0; written && i < count && !job->err->code; i++)
        if (tensors[i])
            written[i] = copy_of(job, c->scratch, tensors[i]);
    return runner;
}

static finding judge(request *job, const char *kind, const char *name, tg_outlet outlet,
                     tg_view baseline, tg_view other) {
    finding found = {kind, name, outlet, view_text(job, baseline)};
    if (job->err->code)
        return found;
    found.gap = distance_between(baseline, other);
    const int64_t index = found.gap.index;
    if (found.gap.largest > 0) {
        found.baseline = index < 0 ? found.shape : element_text(job, baseline, index);
        found.other = index < 0 ? view_text(job, other) : element_text(job, other, index);
    }
    return found;
}

static bool parts(const request *job, const finding *found) {
    return found->gap.largest > job->tolerance;
}

static void compare_results(comparison *c) {
    request *job = c->job;
    const tg_graph *graph = c->given.graph;
    const size_t node_count = (size_t)tg_graph_node_count(graph);
    const size_t most = node_count + (size_t)tg_graph_output_count(graph);
    c->results = tg_arena_alloc(job->arena, most * sizeof *c->results, job->err);
    tg_view *written[2];
    tg_runner *runners[2];
    for (int side = 0; side < 2; side++) {
        written[side] = tg_arena_alloc(c->scratch, node_count * sizeof(tg_view), job->err);
        runners[side] = run_side(c, side, graph, written[side]);
    }
    for (int i = 0; i < tg_graph_output_count(graph) && !job->err->code; i++) {
        const tg_port *port = tg_graph_output_at(graph, i);
        c->results[c->result_count++] = judge(job, "output", port->name, port->outlet,
                                              tg_get_output_at(runners[0], i, job->err),
                                              tg_get_output_at(runners[1], i, job->err));
    }
    for (int i = 0; i < (int)node_count && !job->err->code; i++)
        if (written[0][i].dtype)
            c->results[c->result_count++] = judge(job, "state", tg_graph_node_at(graph, i)->name,
                                                  (tg_outlet){i, 0}, written[0][i], written[1][i]);
    for (int i = 0; i < c->result_count; i++)
        job->differs |= parts(job, &c->results[i]);
    tg_arena_reset(c->scratch);
}

/* The outlets that a run computes. The rest are sources, or are folded from constants. */
static tg_outlet *list_probes(request *job, const tg_graph *graph, int *count) {
    const int node_count = tg_graph_node_count(graph);
    size_t most = 0;
    for (int i = 0; i < node_count; i++)
        most += (size_t)tg_graph_node_at(graph, i)->output_count;
    bool *varies = tg_arena_alloc(job->arena, (size_t)node_count, job->err);
    tg_outlet *probes = tg_arena_alloc(job->arena, most * sizeof *probes, job->err);
    *count = 0;
    for (int i = 0; i < node_count && !job->err->code; i++) {
        const tg_node *node = tg_graph_node_at(graph, i);
        for (int slot = 0; slot < node->input_count; slot++)
            varies[i] |= varies[node->inputs[slot].node];
        for (int slot = 0; varies[i] && slot < node->output_count; slot++)
            probes[(*count)++] = (tg_outlet){i, slot};
        varies[i] |= is_state(node) || !strcmp(node->op->name, "input") ||
                     tg_tensor_is_mutable(tg_graph_binding(graph, i));
    }
    return probes;
}

static void search_window(comparison *c, const tg_outlet *probes, int count) {
    request *job = c->job;
    const tg_graph *graph = c->given.graph;
    const char **names = tg_arena_alloc(c->scratch, (size_t)count * sizeof *names, job->err);
    for (int i = 0; names && i < count; i++)
        names[i] = text_of(job, "%%%d.%d", probes[i].node, probes[i].slot);
    tg_graph *window = tg_graph_subgraph(graph, NULL, 0, names, count, job->err);
    tg_runner *baseline = run_side(c, 0, window, NULL);
    tg_runner *other = run_side(c, 1, window, NULL);
    tg_graph_free(window);
    for (int i = 0; i < count && !c->first.kind && !job->err->code; i++) {
        const tg_node *node = tg_graph_node_at(graph, probes[i].node);
        const finding found =
            judge(job, node->op->name, node->name, probes[i],
                  tg_get_output_at(baseline, i, job->err), tg_get_output_at(other, i, job->err));
        if (parts(job, &found))
            c->first = found;
    }
    tg_arena_reset(c->scratch);
}

static void search(comparison *c) {
    int count = 0;
    const tg_outlet *probes = list_probes(c->job, c->given.graph, &count);
    int window = (count + MOST_WINDOWS - 1) / MOST_WINDOWS;
    window = window > SMALLEST_WINDOW ? window : SMALLEST_WINDOW;
    for (int done = 0; done < count && !c->first.kind && !c->job->err->code; done += window)
        search_window(c, probes + done, count - done < window ? count - done : window);
}

static const char *gap_text(request *job, const finding *found) {
    if (!parts(job, found))
        return text_of(job, "%s, difference %.3g", found->shape, found->gap.largest);
    if (found->gap.index < 0)
        return text_of(job, "%s against %s", found->baseline, found->other);
    return text_of(job, "%s, difference %.3g (element %" PRId64 ": %s against %s)", found->shape,
                   found->gap.largest, found->gap.index, found->baseline, found->other);
}

static void print_comparison(request *job, const comparison *c) {
    for (int side = 0; side < 2; side++)
        print_line(job, "%-9s %s, precision %s", side ? "against" : "baseline",
                   c->sides[side].device, c->sides[side].precision);
    print_line(job, "tolerance %g of the largest value", job->tolerance);
    for (const finding *own = c->results; own < c->results + c->result_count; own++)
        print_line(job, "%-9s %s: %s", own->kind, own->name, gap_text(job, own));
    if (!job->differs)
        print_line(job, "they agree");
    else if (c->first.kind)
        print_line(job, "they part at node %%%d, %s%s%s: %s", c->first.outlet.node, c->first.kind,
                   *c->first.name ? " in " : "", c->first.name, gap_text(job, &c->first));
    else
        print_line(job, "they part, but at no node when each is run apart: the cause is in steps "
                        "that are fused or folded");
}

static json_t *finding_json(request *job, const finding *found, const char *kind_key) {
    return json_pack("{so so si si so sb}", kind_key, text_json(found->kind), "name",
                     text_json(found->name), "node", found->outlet.node, "slot", found->outlet.slot,
                     "difference", real_json(found->gap.largest), "agrees", !parts(job, found));
}

static json_t *comparison_json(request *job, const comparison *c) {
    json_t *sides = json_array(), *results = json_array();
    for (int side = 0; side < 2; side++)
        append_json(job, sides,
                    json_pack("{so ss}", "device", text_json(c->sides[side].device), "precision",
                              c->sides[side].precision));
    for (int i = 0; i < c->result_count; i++)
        append_json(job, results, finding_json(job, &c->results[i], "kind"));
    return json_pack("{so sf sb so so si}", "sides", sides, "tolerance", job->tolerance, "agree",
                     !job->differs, "results", results, "first",
                     c->first.kind ? finding_json(job, &c->first, "op") : json_null(), "compiles",
                     c->compiles);
}

void compare_command(request *job) {
    const model opened = open_graph(job);
    comparison c = {job, make_feed(job, &opened, true)};
    if (!job->baseline.precision)
        job->baseline.precision = precision_names[TG_PRECISION_EXACT];
    c.sides[0] = open_engine(job, job->baseline);
    c.sides[1] = open_engine(job, job->target);
    c.scratch = tg_arena_new(NULL, job->err);
    if (!tg_arena_defer(job->arena, free_arena, c.scratch, job->err))
        return;
    remember_weights(&c);
    compare_results(&c);
    if (job->differs)
        search(&c);
    if (job->err->code)
        return;
    if (job->json)
        print_json(job, comparison_json(job, &c));
    else
        print_comparison(job, &c);
}
