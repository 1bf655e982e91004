/* What threads may share, used at once. `.ci/run threads` runs this under ThreadSanitizer. */
#include "safety/models.h"
#include "safety/small_stack.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

/* With this many rows, a run wakes the device's workers. */
enum { THREADS = 6, ROWS = 256 };

/* A worker asserts nothing, since cmocka can fail only on its own thread. */
typedef struct worker {
    void (*work)(struct worker *self);
    int number;
    tg_error error;
    float y[ROWS][WIDTH];
} worker;

static struct {
    atomic_int arrived;
    tg_view x, expected;
    tg_arena *arena;
    tg_graph *graph;
    tg_device *device;
    tg_plan *plan;
    tg_runner *runners[2];
    const char *path;
    atomic_bool done;
} shared;

static void *start(void *context) {
    worker *self = context;
    /* Relaxed, so that meeting here orders nothing that the library should. */
    atomic_fetch_add_explicit(&shared.arrived, 1, memory_order_relaxed);
    while (atomic_load_explicit(&shared.arrived, memory_order_relaxed) < THREADS)
        sched_yield();
    self->work(self);
    return NULL;
}

static void on_all_threads(void (*work)(worker *self)) {
    static worker workers[THREADS];
    pthread_t threads[THREADS];
    assert_ok(&err);
    shared.arrived = 0;
    shared.done = false;
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){work, i};
        assert_int_equal(pthread_create(&threads[i], NULL, start, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    for (int i = 0; i < THREADS; i++)
        assert_ok(&workers[i].error);
}

static tg_view first_rows(const void *data, int rows) {
    return TG_VIEW(data, TG_F32, rows, WIDTH);
}

static void check_rows(worker *self, int rows) {
    if (memcmp((void *)self->y, shared.expected.data, (size_t)rows * sizeof self->y[0]) != 0)
        tg_fail(&self->error, TG_ERROR_SHAPE, "thread %d has a wrong result", self->number);
}

static void run_sizes(worker *self, tg_runner *runner) {
    for (int rows = 1 + self->number; rows <= ROWS; rows *= 3) {
        tg_set_input(runner, "x", first_rows(shared.x.data, rows), &self->error);
        tg_set_output(runner, "y", first_rows(self->y, rows), &self->error);
        tg_run(runner, &self->error);
        check_rows(self, rows);
    }
}

/* Takes what is expected from `twin`, so that the shared graph's weights stay unread. */
static void expect_as(tg_graph *twin) {
    shared.x = random_values(first_rows(NULL, ROWS));
    shared.expected = keep_view(run_on(runner_for(keep_graph(twin)), shared.x));
}

static tg_graph *open_quantized(tg_arena *owner, tg_allocator allocator) {
    tg_save(tg_quantize(arena, small_weights(), "first", (tg_quant){0}, NULL, &err),
            scratch_path("weights"), &err);
    return small_graph(tg_load(owner, scratch_path("weights"), NULL, &err), allocator, &err);
}

static void run_the_plan(worker *self) {
    for (int turn = 0; turn < 5; turn++) {
        tg_runner *runner = tg_runner_new(shared.plan, NULL, &self->error);
        run_sizes(self, runner);
        tg_runner_free(runner);
    }
}

static void many_runners_share_a_plan(void **state) {
    (void)state;
    expect_as(open_quantized(arena, (tg_allocator){0}));
    shared.plan = tg_compile(keep_graph(open_quantized(arena, (tg_allocator){0})),
                             &(tg_compile_options){.device = cpu(NULL, 3)}, &err);
    on_all_threads(run_the_plan);
    tg_plan_free(shared.plan);
}

static void compile_and_run(worker *self, const tg_graph *graph) {
    compute(graph, &(tg_compile_options){.device = shared.device}, shared.x, self->y[0],
            &self->error);
    check_rows(self, ROWS);
}

static void read_weights(worker *self) {
    tg_arena *own = tg_arena_new(NULL, &self->error);
    const tg_flat flat =
        tg_tree_flatten(own, tg_graph_tree(own, shared.graph, NULL, &self->error), &self->error);
    for (size_t i = 0; i < flat.count; i++) {
        tg_view into = tg_tensor_info(flat.leaves[i].tensor);
        into.data = self->y;
        tg_tensor_read(flat.leaves[i].tensor, into, &self->error);
    }
    tg_arena_free(own);
}

/* Each reads, packs or drops the same weights, and adds to the same table of dimensions. */
static void use_the_graph(worker *self) {
    tg_error *error = &self->error;
    for (int turn = 0; turn < THREADS; turn++) {
        tg_graph *made = NULL;
        switch ((self->number + turn) % THREADS) {
        case 0:
            made = tg_graph_fix_symbols(shared.graph, TG_SIZES({"batch", ROWS}), error);
            break;
        case 1:
            tg_graph_save(shared.graph, shared.path, error);
            made = tg_graph_load(shared.path, NULL, error);
            break;
        case 2:
            read_weights(self);
            tg_graph_free(tg_stream(shared.graph, "batch", 4, NULL, error));
            break;
        case 3:
            compute(shared.graph, &(tg_compile_options){.reference = true},
                    first_rows(shared.x.data, 1), self->y[0], error);
            break;
        case 4: {
            tg_device *other = tg_device_new(&(tg_device_options){.max_tier = "portable"}, error);
            compute(shared.graph, &(tg_compile_options){.device = other},
                    first_rows(shared.x.data, 1), self->y[0], error);
            tg_device_free(other);
            break;
        }
        default:
            break;
        }
        compile_and_run(self, made ? made : shared.graph);
        tg_graph_free(made);
    }
}

static tg_graph *open_model(int kind) {
    if (kind == 0)
        return open_quantized(arena, (tg_allocator){0});
    return tg_onnx_import(scratch_path("model.onnx"), &(tg_onnx_options){.map = kind == 2}, &err);
}

static void plans_share_a_device_and_unread_weights(void **state) {
    (void)state;
    onnx_save("model.onnx", small_onnx("model.data"));
    shared.device = cpu(NULL, 3);
    for (int kind = 0; kind < 3; kind++) {
        expect_as(open_model(kind));
        shared.graph = keep_graph(open_model(kind));
        shared.path = scratch_path("graph");
        on_all_threads(use_the_graph);
    }
}

static void always(tg_trace *t, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)t, (void)context;
    outputs[0] = tg_greater(tg_sum(inputs[0], TG_ALL_AXES), tg_number(0));
}

static void step(tg_trace *t, void *weights, const tg_var *inputs, tg_var *outputs) {
    (void)t;
    outputs[0] = small_forward(inputs[0], weights);
}

static void run_or_cancel(worker *self) {
    if (self->number) {
        while (!shared.done) {
            tg_runner_cancel(shared.runners[0]);
            sched_yield();
        }
        return;
    }
    for (int turn = 0; turn < 50 && !self->error.code; turn++) {
        tg_error error = {0};
        if (tg_run(shared.runners[0], &error) || error.code != TG_ERROR_CANCELLED)
            tg_fail(&self->error, TG_ERROR_SHAPE, "an endless run gave %d", error.code);
    }
    shared.done = true;
}

static void other_threads_cancel_and_state_is_kept(void **state) {
    (void)state;
    tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(ROWS, WIDTH));
    tg_while(always, step, small_weights(), &x, 1);
    tg_output(trace, "y", x);
    tg_tensor *runs = tg_tensor_mutable(arena, FLOATS(0), &err);
    tg_assign(tg_param(trace, runs), tg_add(tg_param(trace, runs), tg_number(1)));
    tg_runner *runner = runner_with(finish(), (tg_compile_options){.device = cpu(NULL, 3)});
    const tg_view start_value = keep_view(random_values(first_rows(NULL, ROWS)));
    ((float *)start_value.data)[0] = ROWS * WIDTH;
    tg_set_input(runner, "x", start_value, &err);
    shared.runners[0] = runner;
    on_all_threads(run_or_cancel);
    assert_values(tg_tensor_view(runs, &err), 0, 0);

    memset(start_value.data, 0, sizeof(float[ROWS][WIDTH]));
    if (!tg_run(runner, &err)) { /* a cancellation was still due */
        assert_error(&err, TG_ERROR_CANCELLED, "cancelled");
        tg_run(runner, &err);
    }
    assert_values(tg_tensor_view(runs, &err), 0, 1);
}

static void count_a_run(worker *self) {
    tg_runner *runner = tg_runner_new(shared.plan, NULL, &self->error);
    for (int runs = 0; runs < 200 && !self->error.code;) {
        runs += tg_run(runner, &self->error);
        if (self->error.code == TG_ERROR_BUSY) {
            self->error = (tg_error){0};
            sched_yield();
        }
    }
    tg_runner_free(runner);
}

static void writers_of_one_state_take_turns_or_are_refused(void **state) {
    (void)state;
    tg_tensor *runs = tg_tensor_mutable(arena, FLOATS(0), &err);
    tg_assign(tg_param(trace, runs), tg_add(tg_param(trace, runs), tg_number(1)));
    shared.plan = tg_compile(finish(), NULL, &err);
    on_all_threads(count_a_run);
    tg_plan_free(shared.plan);
    assert_values(tg_tensor_view(runs, &err), 0, 200 * THREADS);
}

static void free_one(worker *self) {
    tg_arena_free(self->number == 0 ? shared.arena : NULL);
    tg_device_free(self->number == 1 ? shared.device : NULL);
    tg_plan_free(self->number == 2 ? shared.plan : NULL);
    if (self->number == 3) {
        tg_plan_free(
            tg_compile(shared.graph, &(tg_compile_options){.reference = true}, &self->error));
        tg_graph_free(shared.graph);
    }
    if (self->number >= 4) {
        run_sizes(self, shared.runners[self->number - 4]);
        tg_runner_free(shared.runners[self->number - 4]);
    }
}

static void each_object_is_freed_by_another_thread(void **state) {
    (void)state;
    expect_as(open_quantized(arena, (tg_allocator){0}));
    for (int turn = 0; turn < 20; turn++) {
        counting_allocator counter = {0};
        /* The counter's atomics order the threads, so only every other turn has it. */
        const tg_allocator allocator = turn % 2 ? allocator_of(&counter) : (tg_allocator){0};
        shared.arena = tg_arena_new(&(tg_arena_options){allocator}, &err);
        shared.graph = open_quantized(shared.arena, allocator);
        shared.device =
            tg_device_new(&(tg_device_options){.threads = 3, .allocator = allocator}, &err);
        shared.plan =
            tg_compile(shared.graph, &(tg_compile_options){.device = shared.device}, &err);
        for (int i = 0; i < 2; i++)
            shared.runners[i] = tg_runner_new(shared.plan, NULL, &err);
        on_all_threads(free_one);
        assert_int_equal(counter.live, 0);
    }
}

/* A convolution, attention and a projection, each large enough to share out, and their gradient. */
static tg_graph *heavy_graph(void) {
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(ROWS, WIDTH));
    const tg_var filters =
        tg_param(trace, random_tensor(TG_VIEW(NULL, TG_F32, WIDTH, WIDTH, 3, 3)));
    tg_var y = tg_convolve(tg_reshape(x, TG_SHAPE(1, WIDTH, 16, 16)), filters,
                           &(tg_convolution_options){.same_size = true});
    y = tg_reshape(tg_normalize_rms(tg_tanh(y), tg_none(), 1e-5), TG_SHAPE(1, 2, ROWS, WIDTH / 2));
    y = tg_reshape(tg_attention(y, y, y, NULL), TG_SHAPE(ROWS, WIDTH));
    y = small_forward(y, tg_quantize(arena, small_weights(), "first", (tg_quant){0}, NULL, &err));
    tg_output(trace, "y", tg_grad_var(tg_sum(tg_mul(y, y), TG_ALL_AXES), x));
    return finish();
}

static void *compile_and_run_alone(void *self) {
    compile_and_run(self, shared.graph);
    return NULL;
}

static void kernels_share_out_their_work_and_need_little_stack(void **state) {
    (void)state;
    static worker caller;
    shared.graph = heavy_graph();
    shared.x = random_values(first_rows(NULL, ROWS));
    for (size_t i = 0; i < COUNT(tiers); i++) {
        const tg_compile_options alone = {.device = cpu(tiers[i], 1)};
        shared.expected = run_on(runner_with(shared.graph, alone), shared.x);
        shared.device = cpu(tiers[i], 3);
        on_small_stack(compile_and_run_alone, &caller);
        assert_ok(&caller.error);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(many_runners_share_a_plan),
        workbench_test(plans_share_a_device_and_unread_weights),
        workbench_test(other_threads_cancel_and_state_is_kept),
        workbench_test(writers_of_one_state_take_turns_or_are_refused),
        workbench_test(each_object_is_freed_by_another_thread),
        workbench_test(kernels_share_out_their_work_and_need_little_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
