/* Doing with a graph what a user would. */
#include "fuzz.h"
#include "graph/dim.h"
#include "graph/graph.h"
#include "tensor/view.h"

#include <stdlib.h>

/* A step cannot be cancelled, so a graph with larger tensors is only compiled and laid out. */
enum { MAX_ELEMENTS = 1 << 17, MAX_SYMBOLS = 64, MAX_PRINTED_NODES = 64 };

typedef struct trial {
    const tg_graph *graph;
    uint64_t seed;
    bool has_random_sizes;
    tg_symbol_size sizes[MAX_SYMBOLS + 1];
} trial;

/* Seeds end a symbol's name with a size that fits. */
static int64_t choose_size(trial *self, const char *name) {
    const int64_t hint = strtoll(name + strcspn(name, "0123456789"), NULL, 10);
    if (self->has_random_sizes)
        return random_between(&self->seed, 0, 5);
    return hint > 0 && hint < 1024 ? hint : 2;
}

static bool find_size(const void *context, tg_dim symbol, tgi_range *range, tg_error *err) {
    trial *self = (trial *)context;
    const char *name = tgi_dim_symbol_name(symbol);
    int i = 0;
    while (self->sizes[i].symbol && strcmp(self->sizes[i].symbol, name) != 0)
        i++;
    if (i == MAX_SYMBOLS)
        return tg_fail(err, TG_ERROR_LIMIT, "too many symbols");
    if (!self->sizes[i].symbol)
        self->sizes[i] = (tg_symbol_size){name, choose_size(self, name)};
    *range = (tgi_range){self->sizes[i].value, self->sizes[i].value};
    return true;
}

/* Zeroed if it is too large. */
static tg_view small_view(trial *self, const tg_fact *fact) {
    tg_error err = {0};
    int64_t shape[TG_MAX_RANK] = {0};
    for (int axis = 0; axis < fact->shape.rank; axis++) {
        tgi_range range = {0};
        tgi_dim_evaluate(fact->shape.dims[axis], find_size, self, &range, &err);
        shape[axis] = range.low;
    }
    tg_view view = {NULL, fact->dtype, fact->shape.rank};
    memcpy(view.shape, shape, sizeof shape);
    if (err.code || !tgi_view_check(&view, &err) || tgi_view_count(&view) > MAX_ELEMENTS)
        return (tg_view){0};
    return tg_view_of(NULL, view.dtype, view.rank, shape);
}

static bool is_small(trial *self, const tg_graph *graph) {
    bool small = true;
    for (int i = 0; i < tg_graph_node_count(graph); i++) {
        const tg_node *node = tg_graph_node_at(graph, i);
        for (int j = 0; j < node->output_count; j++)
            small &= small_view(self, &node->outputs[j].fact).dtype != TG_NO_DTYPE;
        for (int j = 0; j < node->op->attr_count; j++)
            if (node->op->attrs[j].type == TG_ATTR_GRAPH)
                small &= is_small(self, node->attrs[j].graph);
    }
    return small;
}

/* Mostly numbers that serve as indices, and with random sizes a few that break things. */
static void fill(trial *self, tg_view view) {
    const int64_t count = tgi_view_count(&view);
    buffer chance = {.seed = random_bits(&self->seed)};
    for (int64_t i = 0; i < count; i++) {
        const bool is_odd = self->has_random_sizes && !pick(&chance, 8);
        const int64_t integer = is_odd ? pick_number(&chance, 0) : (int64_t)pick(&chance, 2);
        const double real = is_odd ? pick_real(&chance) : (double)pick(&chance, 16) / 8 - 0.5;
        if (tg_dtype_is_float(view.dtype))
            tgi_convert(tgi_view_at(&view, i), view.dtype, 1, &real, TG_F64, 1, 1);
        else
            tgi_convert(tgi_view_at(&view, i), view.dtype, 1, &integer, TG_I64, 1, 1);
    }
}

static void set_inputs(trial *self, tg_arena *arena, tg_runner *runner, tg_error *err) {
    for (int i = 0; i < tg_graph_input_count(self->graph); i++) {
        const tg_outlet outlet = tg_graph_input_at(self->graph, i)->outlet;
        const tg_view info = small_view(self, tg_graph_fact(self->graph, outlet));
        if (tg_graph_binding(self->graph, outlet.node) && !self->has_random_sizes)
            continue;
        const tg_view values = tg_tensor_view(tg_tensor_mutable(arena, info, err), err);
        if (values.data)
            fill(self, values);
        tg_set_input_at(runner, i, values, err);
    }
}

static void run_trial(trial *self, tg_runner *runner) {
    tg_error err = {0};
    tg_arena *arena = tg_arena_new(&(tg_arena_options){capped}, &err);
    if (!is_small(self, self->graph))
        tg_runner_cancel(runner);
    else
        tg_set_state(runner, "", tg_graph_make_state(arena, self->graph, "", self->sizes, NULL),
                     NULL);
    set_inputs(self, arena, runner, &err);
    limit_runs(runner);
    const bool has_run = tg_run(runner, &err);
    limit_runs(NULL);
    succeeded(&err);
    for (int i = 0; has_run && i < tg_graph_output_count(self->graph); i++) {
        const tg_view output = tg_get_output_at(runner, i, &err);
        const tg_outlet outlet = tg_graph_output_at(self->graph, i)->outlet;
        if (!must_succeed("an output", &err))
            break;
        if (!tgi_fact_admits(tg_graph_fact(self->graph, outlet), &output))
            report_fault("an output differs from its fact", tgi_view_name(&output).text);
        tg_view_get(output, tg_view_count(output) - 1);
    }
    tg_arena_free(arena);
}

static void compile_and_run(const tg_graph *graph, tg_device *device, bool by_reference) {
    tg_error err = {0};
    tg_plan *plan =
        tg_compile(graph, &(tg_compile_options){device, .reference = by_reference}, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    for (int i = 0; runner && i < 2; i++)
        run_trial(&(trial){graph, tg_graph_fingerprint(graph), i}, runner);
    succeeded(&err);
    tg_runner_free(runner);
    tg_plan_free(plan);
}

static void print(const tg_graph *graph) {
    FILE *nowhere = fopen("/dev/null", "w");
    tg_error err = {0};
    tg_graph_print(graph, nowhere, &err);
    tg_graph_print_dot(graph, nowhere, &err);
    tg_graph_print_json(graph, nowhere, &err);
    must_succeed("printing", &err);
    fclose(nowhere);
}

static void save_and_load(const tg_graph *graph) {
    tg_error err = {0};
    const char *path = scratch_path("saved.tgraph");
    if (!tg_graph_save(graph, path, NULL))
        return;
    tg_graph *loaded = tg_graph_load(path, &(tg_graph_load_options){capped}, &err);
    if (must_succeed("loading a saved graph", &err) && !tg_graph_equal(graph, loaded))
        report_fault("loading a saved graph", "it differs");
    tg_graph_free(loaded);
    /* Replacing a file makes some file systems write it out. */
    remove(path);
}

void use_graph(tg_arena *arena, tg_graph *graph) {
    finish_loading();
    if (!graph)
        return;
    /* Each input takes some of the ways, so that more inputs are tried. */
    const uint64_t way = tg_graph_fingerprint(graph);
    if (way % 8 == 0 && tg_graph_node_count(graph) < MAX_PRINTED_NODES) {
        print(graph);
        tg_graph_tree(arena, graph, NULL, NULL);
    }
    if (way % 2)
        save_and_load(graph);
    const tg_device_options options = {.threads = 1, .allocator = capped};
    tg_device *device = tg_device_new(&options, NULL);
    if (device)
        compile_and_run(graph, device, way % 8 == 2);
    tg_device_free(device);
    tg_graph_free(graph);
}
