#include "safety/scale.h"

#include "onnx/builder.h"
#include "safety/small_stack.h"

#include <math.h>
#include <string.h>

static void end_phase(scale_job *job, const char *phase) {
    double seconds = (double)(clock() - job->start) / CLOCKS_PER_SEC;
    if (job->report && phase && job->err.code == TG_ERROR_LIMIT && !strcmp(phase, "save")) {
        job->err = (tg_error){0};
        seconds = NAN;
    }
    if (job->report && phase && !job->err.code)
        job->report(phase, seconds);
    job->start = clock();
}

static void expect(scale_job *job, const char *what, double actual, double expected) {
    if (actual != expected)
        tg_fail(&job->err, TG_ERROR_SHAPE, "%s is %g, not %g", what, actual, expected);
}

typedef struct name {
    char text[48];
} name;

static name numbered(const char *prefix, int64_t number) {
    name result;
    snprintf(result.text, sizeof result.text, "%s%lld", prefix, (long long)number);
    return result;
}

static void *items(scale_job *job, size_t size) {
    void *block = tg_arena_alloc(job->arena, ((size_t)job->size + 2) * size, &job->err);
    assert_non_null(block);
    return block;
}

static tg_tensor *constant_one(scale_job *job) {
    return tg_tensor_constant(job->arena, TG_VIEW(&(float){1}, TG_F32, 1, 1), &job->err);
}

/* Trees of `size` leaves. */

static tg_visit_action count_leaf(void *count, const char *path, const tg_leaf *leaf) {
    (void)path, (void)leaf;
    ++*(int *)count;
    return TG_CONTINUE;
}

static void expect_leaves(scale_job *job, const tg_tree *tree) {
    int count = 0;
    tg_visit(tree, &(tg_visitor){.leaf = count_leaf, .context = &count}, &job->err);
    expect(job, "the number of leaves", count, job->size);
}

static tg_leaf second_leaf(void *context, const char *path, const tg_leaf *leaves, tg_error *err) {
    (void)context, (void)path, (void)err;
    return leaves[1];
}

static void use_tree(scale_job *job, tg_tree *tree, name (*path_of)(int leaf)) {
    tg_error *err = &job->err;
    for (int i = 0; i < job->size; i++)
        tg_tree_set(tree, path_of(i).text, tg_parameter(job->arena, constant_one(job), err), err);
    end_phase(job, "build");
    expect_leaves(job, tree);
    end_phase(job, "visit");
    const tg_tree *mapped =
        tg_tree_map(job->arena, (const tg_tree *[]){tree, tree}, 2, second_leaf, NULL, err);
    end_phase(job, "map");
    const char *path = scratch_path("tree.safetensors");
    const bool saved = tg_save(mapped, path, err);
    end_phase(job, "save");
    if (!saved)
        return;
    const tg_tree *loaded = tg_load(job->arena, path, NULL, err);
    end_phase(job, "load");
    expect(job, "the same structure", tg_tree_same_structure(tree, loaded, err), true);
}

static name layer_path(int leaf) {
    name path;
    snprintf(path.text, sizeof path.text, "layers.%d.part%d.%s", leaf / 10, leaf / 2 % 5,
             leaf % 2 ? "bias" : "weight");
    return path;
}

static void tree_of_layers(scale_job *job) {
    tg_tree *tree = tg_record(job->arena, &job->err);
    tg_tree_set(tree, "layers", tg_list(job->arena, &job->err), &job->err);
    use_tree(job, tree, layer_path);
}

static name scattered_key(int leaf) {
    return numbered("k", (int64_t)leaf * 2654435761 % 4294967296);
}

static void flat_map(scale_job *job) {
    use_tree(job, tg_sorted_map(job->arena, &job->err), scattered_key);
}

/* Graphs of `size` repeated parts. With every input 1, the output "y" is `size` + 1. */

static void run_graph(scale_job *job, const tg_graph *graph, bool has_state, double slope) {
    tg_error *err = &job->err;
    tg_plan *plan = tg_compile(graph, NULL, err);
    end_phase(job, "compile");
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    if (has_state)
        tg_set_state(runner, "state", tg_graph_make_state(job->arena, graph, "state", NULL, err),
                     err);
    const float one = 1;
    for (int i = 0; i < tg_graph_input_count(graph); i++)
        tg_set_input(runner, tg_graph_input_at(graph, i)->name, TG_VIEW(&one, TG_F32, 1), err);
    const int buffers = tg_graph_output_count(graph) - 2;
    float *results = items(job, sizeof *results);
    for (int i = 0; i < buffers; i++)
        tg_set_output(runner, tg_graph_output_at(graph, i)->name,
                      TG_VIEW(&results[buffers - 1 - i], TG_F32, 1), err);
    tg_run(runner, err);
    end_phase(job, "run");
    expect(job, "y", tg_view_get(tg_get_output(runner, "y", err), 0), job->size + 1);
    if (slope > 0)
        expect(job, "the slope", tg_view_get(tg_get_output(runner, "slope", err), 0), slope);
    tg_runner_free(runner);
    tg_plan_free(plan);
}

static void write_graph(scale_job *job, const tg_graph *graph) {
    tg_error *err = &job->err;
    const char *path = scratch_path("graph");
    FILE *file = fopen(path, "wb");
    end_phase(job, NULL);
    tg_graph_print(graph, file, err);
    end_phase(job, "print");
    if (file)
        fclose(file);
    const bool saved = tg_graph_save(graph, path, err);
    end_phase(job, "save");
    if (!saved)
        return;
    tg_graph *loaded = tg_graph_load(path, NULL, err);
    end_phase(job, "load");
    expect(job, "the same graph", tg_graph_equal(graph, loaded), true);
    tg_graph_free(loaded);
}

static tg_var begin(scale_job *job) {
    return tg_input(tg_trace_new(&job->err), "x", TG_F32, TG_SHAPE(1));
}

/* `slope` is that of `y` by `x`, or else none is taken: 0 for a graph with state, or -1. */
static void use_graph(scale_job *job, tg_var x, tg_var y, double slope) {
    tg_output(x.trace, "y", y);
    end_phase(job, "trace");
    tg_output(x.trace, "slope", slope > 0 ? tg_grad_var(tg_sum(y, TG_ALL_AXES), x) : x);
    end_phase(job, "grad");
    tg_graph *graph = tg_trace_finish(x.trace, &job->err);
    end_phase(job, "finish");
    if (graph) {
        run_graph(job, graph, !slope, slope);
        write_graph(job, graph);
    }
    tg_graph_free(graph);
}

static void chain(scale_job *job) {
    const tg_var x = begin(job);
    tg_var y = x;
    for (int i = 0; i < job->size; i++)
        y = tg_add(y, x);
    use_graph(job, x, y, job->size + 1);
}

/* No two parts are equal, and all are live at once. */
static void fan(scale_job *job) {
    const tg_var x = begin(job);
    tg_var *parts = items(job, sizeof *parts);
    for (int i = 0; i <= job->size; i++)
        parts[i] = tg_maximum(x, tg_number(-i));
    use_graph(job, x, tg_sum(tg_concat(parts, job->size + 1, 0), TG_ALL_AXES), job->size + 1);
}

static void ports(scale_job *job) {
    const tg_var x = begin(job);
    tg_var y = x;
    for (int i = 0; i < job->size; i++) {
        y = tg_add(y, tg_input(x.trace, numbered("in", i).text, TG_F32, TG_SHAPE(1)));
        tg_output(x.trace, numbered("out", i).text, y);
    }
    use_graph(job, x, y, 1);
}

/* Each input has a symbol of its own, and a guard on it. */
static void guards(scale_job *job) {
    const tg_var x = begin(job);
    tg_var y = x;
    for (int i = 0; i < job->size; i++) {
        const tg_dim size = tg_symbol(x.trace, numbered("size", i).text);
        const tg_var input = tg_input(x.trace, numbered("in", i).text, TG_F32, TG_SHAPE(size));
        tg_require_at_most(x.trace, size, TG_DIM(i + 1));
        y = tg_add(y, tg_sum(input, TG_ALL_AXES));
    }
    use_graph(job, x, y, 1);
}

static void bound_sizes(scale_job *job) {
    const tg_var x = begin(job);
    tg_var y = x;
    for (int i = 0; i < job->size; i++) {
        const tg_dim one = tg_dim_from_var(tg_cast(tg_greater(y, tg_number(0)), TG_I64));
        y = tg_add(y, tg_sum(tg_broadcast(x, TG_SHAPE(one)), TG_ALL_AXES));
    }
    use_graph(job, x, y, job->size + 1);
}

static void training(scale_job *job) {
    const tg_optimizer optimizer = {.clip_norm = 1};
    const tg_var x = begin(job);
    tg_error *err = &job->err;
    tg_tree *model = tg_list(job->arena, err);
    for (int i = 0; i < job->size; i++)
        tg_tree_append(model, tg_parameter(job->arena, constant_one(job), err), err);
    tg_tree_make_mutable(job->arena, model, err);
    const tg_tree *moments = tg_optimizer_init(job->arena, &optimizer, model, err);
    tg_use(x.trace, "model", model);
    tg_use(x.trace, "moments", moments);
    tg_var y = x;
    for (int i = 0; i < job->size; i++)
        y = tg_add(y, tg_mul(x, tg_param_at(x.trace, model, "%d", i)));
    tg_optimizer_step(x.trace, &optimizer, moments, model, tg_grad(tg_sum(y, TG_ALL_AXES), model));
    use_graph(job, x, y, -1);
}

static void weights(scale_job *job) {
    const tg_var x = begin(job);
    tg_tree *model = tg_list(job->arena, &job->err);
    for (int i = 0; i < job->size; i++)
        tg_tree_append(model, tg_parameter(job->arena, constant_one(job), &job->err), &job->err);
    tg_use(x.trace, "model", model);
    tg_var y = x;
    for (int i = 0; i < job->size; i++)
        y = tg_add(y, tg_project(x, (tg_weight){tg_param_at(x.trace, model, "%d", i)}));
    use_graph(job, x, y, job->size + 1);
}

static void caches(scale_job *job) {
    const tg_var x = begin(job), entry = tg_reshape(x, TG_SHAPE(1, 1, 1, 1));
    const tg_var position = tg_full(x.trace, TG_I64, TG_SHAPE(1, 1), 0);
    tg_var y = x;
    for (int i = 0; i < job->size; i++) {
        const tg_var cache = tg_state(x.trace, TG_F32, TG_SHAPE(1, 1, 1, 1), "state.%d", i);
        y = tg_add(y, tg_cache_append(cache,
                                      tg_mul(entry, tg_input(x.trace, numbered("in", i).text,
                                                             TG_F32, TG_SHAPE(1))),
                                      position));
    }
    use_graph(job, x, y, 0);
}

static void increment(tg_trace *trace, void *y, tg_var *results) {
    (void)trace;
    results[0] = tg_add(*(tg_var *)y, tg_number(1));
}

static void branches(scale_job *job) {
    const tg_var x = begin(job);
    tg_var y = x;
    for (int i = 0; i < job->size; i++)
        tg_cond(tg_greater(y, tg_number(0)), increment, increment, &y, &y, 1);
    use_graph(job, x, y, 1);
}

static void guarded_increment(tg_trace *trace, void *context, const tg_var *inputs,
                              tg_var *outputs) {
    tg_require_at_most(trace, tg_batch(trace), TG_DIM(*(const int *)context + 1));
    outputs[0] = tg_add(inputs[0], inputs[1]);
}

static void loops(scale_job *job) {
    const tg_var x = begin(job);
    const tg_var steps = tg_input(x.trace, "steps", TG_F32, TG_SHAPE(tg_batch(x.trace)));
    tg_var y = x;
    for (int i = 0; i < job->size; i++)
        tg_scan(guarded_increment, &i, (tg_var[]){y, steps}, 2, &y, 1,
                &(tg_scan_options){.carries = 1});
    use_graph(job, x, y, 1);
}

/* ONNX models of `size` additions, whose second operands `operand` declares. */

static void use_model(scale_job *job, proto (*operand)(const char *name, int index)) {
    proto *fields = items(job, sizeof *fields);
    for (int i = 0; i < job->size; i++) {
        const name second = operand ? numbered("w", i) : numbered("v", 0);
        char inputs[sizeof(name) * 2];
        snprintf(inputs, sizeof inputs, "v%d,%s", i, second.text);
        fields[i] =
            onnx_node("Add", inputs, i + 1 < job->size ? numbered("v", i + 1).text : "y", NOTHING);
        if (operand)
            fields[i] = JOIN(fields[i], operand(second.text, i));
    }
    fields[job->size] = JOIN(onnx_input("v0", TG_F32, "1"), onnx_output("y", TG_F32, NULL));
    const char *path = onnx_save("model.onnx", onnx_model(17, proto_join(fields, job->size + 1)));
    end_phase(job, NULL);
    tg_graph *graph = tg_onnx_import(path, NULL, &job->err);
    end_phase(job, "import");
    if (graph)
        run_graph(job, graph, false, 0);
    tg_graph_free(graph);
}

static void onnx_chain(scale_job *job) {
    use_model(job, NULL);
}

static proto initializer(const char *operand, int index) {
    (void)index;
    return onnx_initializer(operand, ONNX_F32S(1));
}

static void onnx_weights(scale_job *job) {
    use_model(job, initializer);
}

static proto input_and_output(const char *operand, int index) {
    return JOIN(onnx_input(operand, TG_F32, "1"),
                onnx_output(numbered("v", index).text, TG_F32, NULL));
}

static void onnx_ports(scale_job *job) {
    use_model(job, input_and_output);
}

const scale_case scale_cases[] = {
    {"layers", tree_of_layers, 1},
    {"map", flat_map, 1},
    {"chain", chain, 2},
    {"fan", fan, 11},
    {"ports", ports, 2},
    {"guards", guards, 4},
    {"bound_sizes", bound_sizes, 14},
    {"weights", weights, 5},
    {"training", training, 33},
    {"caches", caches, 5},
    {"branches", branches, 15},
    {"loops", loops, 15},
    {"onnx_chain", onnx_chain, 1},
    {"onnx_weights", onnx_weights, 2},
    {"onnx_ports", onnx_ports, 2},
    {0},
};

typedef struct call {
    const scale_case *which;
    scale_job *job;
} call;

static void *make_call(void *context) {
    const call *self = context;
    self->which->run(self->job);
    return NULL;
}

void run_scale_case(const scale_case *which, int size, scale_job *job) {
    job->size = (size + which->part_size - 1) / which->part_size;
    job->arena = tg_arena_new(NULL, &job->err);
    job->start = clock();
    on_small_stack(make_call, &(call){which, job});
    tg_arena_free(job->arena);
}
