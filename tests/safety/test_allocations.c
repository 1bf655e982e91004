/* Each allocation of a whole job fails in turn. The failed call is made again, and the job ends
 * well. */
#include "safety/models.h"

#include <string.h>

enum { ROWS = 3 };

typedef struct outcome {
    float y[ROWS][WIDTH];
    tg_text file;
} outcome;

typedef void job(tg_allocator allocator, outcome *result);

static tg_error *failure;
static tg_view x;

static bool has_failed(void) {
    if (!err.code)
        return false;
    assert_ok(failure);
    *failure = err;
    err = (tg_error){0};
    return true;
}

#define RETRIED(...)                                                                               \
    do {                                                                                           \
        __VA_ARGS__;                                                                               \
    } while (has_failed())

static const char *saved(void) {
    return scratch_path("saved");
}

static tg_arena *new_arena(tg_allocator allocator) {
    tg_arena *own = NULL;
    RETRIED(own = tg_arena_new(&(tg_arena_options){.allocator = allocator}, &err));
    return own;
}

/* Frees the graph. */
static tg_runner *runner_of(tg_graph *graph) {
    tg_plan *plan = NULL;
    tg_runner *runner = NULL;
    RETRIED(plan = tg_compile(graph, NULL, &err));
    tg_graph_free(graph);
    RETRIED(runner = tg_runner_new(plan, NULL, &err));
    tg_plan_free(plan);
    return runner;
}

/* With one row and then all, so that the workspace grows. Frees the runner. */
static void run_twice(tg_runner *runner, outcome *result) {
    for (int rows = 1; rows <= ROWS; rows += ROWS - 1) {
        RETRIED(tg_set_input(runner, "x", TG_VIEW(x.data, TG_F32, rows, WIDTH), &err));
        RETRIED(tg_set_output_at(runner, 0, TG_VIEW(result->y, TG_F32, rows, WIDTH), &err));
        RETRIED(tg_run(runner, &err));
    }
    tg_runner_free(runner);
}

/* Puts `call`, which makes a graph of `graph`, in its place. */
#define REPLACE(graph, call)                                                                       \
    do {                                                                                           \
        tg_graph *next = NULL;                                                                     \
        RETRIED(next = (call));                                                                    \
        tg_graph_free(graph);                                                                      \
        (graph) = next;                                                                            \
    } while (0)

static tg_graph *through_a_file(tg_graph *graph, tg_allocator allocator) {
    RETRIED(tg_graph_save(graph, saved(), &err));
    REPLACE(graph, tg_graph_load(saved(), &(tg_graph_load_options){allocator}, &err));
    return graph;
}

static tg_graph *training_step(tg_allocator allocator, const tg_optimizer *optimizer,
                               const tg_tree *model, const tg_tree *moments) {
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, &err);
    tg_use(t, "model", model);
    tg_use(t, "moments", moments);
    const tg_var y = small_forward(tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), WIDTH)), model);
    tg_optimizer_step(t, optimizer, moments, model,
                      tg_grad(tg_mean(tg_mul(y, y), TG_ALL_AXES), model));
    tg_output(t, "y", y);
    return tg_trace_finish(t, &err);
}

static void train(tg_allocator allocator, outcome *result) {
    const tg_optimizer optimizer = {.clip_norm = 1};
    tg_arena *own = new_arena(allocator);
    tg_tree *model = NULL, *moments = NULL;
    tg_graph *graph = NULL;
    RETRIED(model = tg_load(own, scratch_path("weights"), NULL, &err));
    RETRIED(tg_tree_make_mutable(own, model, &err));
    RETRIED(moments = tg_optimizer_init(own, &optimizer, model, &err));
    RETRIED(graph = training_step(allocator, &optimizer, model, moments));
    run_twice(runner_of(graph), result);
    RETRIED(tg_save(model, saved(), &err));
    tg_arena_free(own);
}

static bool relu_to_tanh(void *context, const tg_rewrite_site *site) {
    (void)context;
    if (strcmp(site->node->op->name, "relu") != 0)
        return false;
    site->outputs[0] = tg_tanh(site->inputs[0]);
    return true;
}

static tg_graph *imported(tg_allocator allocator) {
    tg_graph *graph = NULL;
    RETRIED(graph =
                tg_onnx_import(scratch_path("model.onnx"), &(tg_onnx_options){allocator}, &err));
    return graph;
}

static void import_and_operate(tg_allocator allocator, outcome *result) {
    const tg_metadata labels = {"labels", TG_NAMES("cat", "dog"), 2};
    tg_graph *graph = imported(allocator);
    REPLACE(graph, tg_graph_quantize(graph, "model.second", (tg_quant){0}, NULL, &err));
    REPLACE(graph, tg_graph_rewrite(graph, relu_to_tanh, NULL, &err));
    REPLACE(graph, tg_graph_subgraph(graph, NULL, 0, TG_NAMES("y"), 1, &err));
    REPLACE(graph, tg_graph_with_metadata(graph, &labels, 1, &err));
    run_twice(runner_of(through_a_file(graph, allocator)), result);
}

static void wire_a_pipeline(tg_allocator allocator, outcome *result) {
    const tg_stage stages[] = {
        {"unit", "l2_normalize", TG_NAMES("net")},
        {"y", "sink", TG_NAMES("unit"), TG_OPTIONS({"labels", .text = "names"})}};
    tg_pipeline *pipeline = NULL;
    tg_graph *graph = NULL;
    RETRIED(pipeline = tg_pipeline_load(scratch_path("pipeline.json"),
                                        &(tg_pipeline_options){allocator}, &err));
    for (size_t i = 0; i < COUNT(stages); i++)
        RETRIED(tg_pipeline_add_stage(pipeline, &stages[i], &err));
    RETRIED(tg_pipeline_set_resource(
        pipeline, &(tg_resource){"names", .labels = TG_NAMES("cat", "dog")}, &err));
    RETRIED(graph = tg_pipeline_graph(pipeline, &err));
    RETRIED(tg_pipeline_save(pipeline, saved(), &err));
    tg_pipeline_free(pipeline);
    run_twice(runner_of(graph), result);
}

static tg_graph *running_sum(tg_allocator allocator) {
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, &err);
    const tg_var rows = tg_input(t, "x", TG_F32, TG_SHAPE(tg_symbol(t, "time"), WIDTH));
    tg_output(t, "y", tg_cumsum(tg_tanh(rows), 0));
    return tg_trace_finish(t, &err);
}

static void stream(tg_allocator allocator, outcome *result) {
    tg_arena *own = new_arena(allocator);
    tg_graph *graph = NULL;
    tg_tree *past = NULL;
    RETRIED(graph = running_sum(allocator));
    REPLACE(graph, tg_stream(graph, "time", 1, NULL, &err));
    graph = through_a_file(graph, allocator);
    RETRIED(past = tg_graph_make_state(own, graph, "stream", NULL, &err));
    tg_runner *runner = runner_of(graph);
    RETRIED(tg_set_state(runner, "stream", past, &err));
    for (int64_t row = 0; row < ROWS; row++) {
        RETRIED(tg_set_input(runner, "x", TG_VIEW((float *)x.data + row * WIDTH, TG_F32, 1, WIDTH),
                             &err));
        RETRIED(tg_run(runner, &err));
        tg_view_copy(TG_VIEW(result->y[row], TG_F32, 1, WIDTH), tg_stream_output(runner, "y", &err),
                     &err);
    }
    tg_runner_free(runner);
    tg_arena_free(own);
}

/* More ports than a plan compares by name, and a size that the run binds. */
static tg_graph *many_outputs(tg_allocator allocator) {
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, &err);
    const tg_var rows = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), WIDTH));
    const tg_dim positive =
        tg_dim_from_var(tg_sum(tg_cast(tg_greater(rows, tg_number(0)), TG_I64), TG_ALL_AXES));
    const tg_var y = tg_add(rows, tg_sum(tg_iota(t, TG_F32, positive), TG_ALL_AXES));
    for (char name[] = "a"; *name <= 't'; ++*name)
        tg_output(t, name, y);
    return tg_trace_finish(t, &err);
}

static void bind_a_size(tg_allocator allocator, outcome *result) {
    tg_graph *graph = NULL;
    RETRIED(graph = many_outputs(allocator));
    run_twice(runner_of(through_a_file(graph, allocator)), result);
}

typedef struct trial {
    job *work;
    outcome expected;
} trial;

static outcome outcome_of(job *work, tg_allocator allocator, tg_error *error) {
    outcome result = {0};
    failure = error;
    work(allocator, &result);
    assert_ok(&err);
    result.file = contents_of(saved());
    assert_int_equal(remove(saved()), 0);
    return result;
}

static void try_job(tg_allocator allocator, void *context, tg_error *error) {
    const trial *self = context;
    const outcome result = outcome_of(self->work, allocator, error);
    assert_memory_equal(result.y, self->expected.y, sizeof result.y);
    assert_true(same_text(result.file, self->expected.file));
}

static void check(job *work) {
    static const char pipeline[] =
        "{\"resources\": {\"file\": \"model.onnx\"}, \"stages\": ["
        "{\"name\": \"x\", \"type\": \"source\", \"outputs\": \"f32[batch,64]\"},"
        "{\"name\": \"net\", \"type\": \"model\", \"inputs\": \"x\", \"graph\": \"file\"}]}";
    write_text(scratch_path("pipeline.json"), pipeline);
    onnx_save("model.onnx", small_onnx("model.data"));
    tg_save(small_weights(), scratch_path("weights"), &err);
    x = random_values(TG_VIEW(NULL, TG_F32, ROWS, WIDTH));
    tg_error error = {0};
    trial self = {work, outcome_of(work, (tg_allocator){0}, &error)};
    assert_ok(&error);
    assert_true(self.expected.y[ROWS - 1][0] != 0);
    assert_true(fail_each_allocation(try_job, &self) > 50);
}

static void training(void **state) {
    (void)state;
    check(train);
}

static void importing_and_surgery(void **state) {
    (void)state;
    check(import_and_operate);
}

static void pipelines(void **state) {
    (void)state;
    check(wire_a_pipeline);
}

static void streams(void **state) {
    (void)state;
    check(stream);
}

static void bound_sizes(void **state) {
    (void)state;
    check(bind_a_size);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(training), workbench_test(importing_and_surgery), workbench_test(pipelines),
        workbench_test(streams),  workbench_test(bound_sizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
