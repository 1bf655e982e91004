/* Whole runs: state, control flow, failures and threads. */
#include "gpu/harness.h"

#include "gpu/gpu.h"

#include <pthread.h>
#include <stdio.h>

enum { VOCABULARY = 50, WIDTH = 64, HEADS = 4, KEY_HEADS = 2, LAYERS = 3, CAPACITY = 40 };

static tg_var random_weight(tg_trace *trace, tg_arena *arena, uint64_t *seed, tg_view info) {
    const tg_view values = scaled_view(arena, seed, info, info.rank == 1 ? 1 : 0.2);
    return tg_param(trace, tg_tensor_constant(arena, values, NULL));
}

static tg_var linear(tg_var x, tg_arena *arena, uint64_t *seed, int64_t n) {
    const tg_view info = TG_VIEW(NULL, TG_F32, n, tg_var_dim(x, -1).value);
    return tg_project(x, (tg_weight){.values = random_weight(x.trace, arena, seed, info)});
}

static tg_var norm(tg_var x, tg_arena *arena, uint64_t *seed) {
    return tg_normalize_rms(x, random_weight(x.trace, arena, seed, TG_VIEW(NULL, TG_F32, WIDTH)),
                            1e-5);
}

/* A small Llama, which also keeps the sum of the ids that it has been given. */
static tg_graph *trace_model(tg_arena *arena, int layers) {
    tg_error err = {0};
    uint64_t seed = 1;
    tg_trace *trace = tg_trace_new(&err);
    const tg_shape shape = TG_SHAPE(1, tg_symbol(trace, "tokens"));
    const tg_var ids = tg_input(trace, "ids", TG_I64, shape);
    const tg_var positions = tg_input(trace, "positions", TG_I64, shape);
    const tg_view table = TG_VIEW(NULL, TG_F32, VOCABULARY, WIDTH);
    tg_var x = tg_lookup((tg_weight){.values = random_weight(trace, arena, &seed, table)}, ids);
    for (int layer = 0; layer < layers; layer++) {
        tg_var h = norm(x, arena, &seed), parts[3];
        for (int i = 0; i < 3; i++) {
            const int64_t heads = i ? KEY_HEADS : HEADS;
            parts[i] = tg_split_heads(linear(h, arena, &seed, heads * WIDTH / HEADS), heads);
            parts[i] = i < 2 ? tg_rope(parts[i], positions, NULL) : parts[i];
        }
        h = tg_cached_attention(parts[0], parts[1], parts[2], positions, layer, NULL);
        x = tg_add(x, linear(tg_merge_heads(h), arena, &seed, WIDTH));
        h = norm(x, arena, &seed);
        const tg_var gate = tg_silu(linear(h, arena, &seed, 96));
        x = tg_add(x, linear(tg_mul(gate, linear(h, arena, &seed, 96)), arena, &seed, WIDTH));
    }
    tg_output(trace, "logits", linear(norm(x, arena, &seed), arena, &seed, VOCABULARY));
    const tg_var total = tg_state(trace, TG_I64, TG_SHAPE(1), "cache.total");
    tg_assign(total, tg_add(total, tg_sum(ids, TG_AXES(1))));
    tg_graph *graph = graph_of(arena, trace, &err);
    assert_ok(&err);
    return graph;
}

typedef struct session {
    tg_runner *runner;
    tg_tree *cache;
    int64_t ids[CAPACITY], positions[CAPACITY];
} session;

static session session_on(tg_arena *arena, const tg_graph *graph, tg_device *device) {
    tg_error err = {0};
    const session s = {
        runner_on(arena, graph, device, &err),
        tg_graph_make_state(arena, graph, "cache", TG_SIZES({"capacity", CAPACITY}), &err)};
    tg_set_state(s.runner, "cache", s.cache, &err);
    assert_ok(&err);
    return s;
}

/* The id at each position is fixed. */
static void set_tokens(session *s, int64_t first, int64_t count, tg_error *err) {
    for (int64_t i = 0; i < count; i++) {
        s->positions[i] = first + i;
        s->ids[i] = (first + i) * 7 % VOCABULARY;
    }
    tg_set_input(s->runner, "ids", TG_VIEW(s->ids, TG_I64, 1, count), err);
    tg_set_input(s->runner, "positions", TG_VIEW(s->positions, TG_I64, 1, count), err);
}

static tg_view feed(session *s, int64_t first, int64_t count, tg_error *err) {
    set_tokens(s, first, count, err);
    tg_run(s->runner, err);
    return tg_get_output(s->runner, "logits", err);
}

#define assert_same_step(...) check_same_step(__VA_ARGS__, HERE)
static void check_same_step(session *actual, session *expected, int64_t first, int64_t count,
                            place where) {
    tg_error err = {0};
    const tg_view logits = feed(actual, first, count, &err);
    const tg_view wanted = feed(expected, first, count, &err);
    check_ok(&err, where);
    check_close(logits, wanted, 2e-5, where);
}

#define assert_same_state(...) check_same_state(__VA_ARGS__, HERE)
static void check_same_state(const tg_tree *actual, const tg_tree *expected, place where) {
    static const char *const paths[] = {"0.keys", "2.values", "total"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        tg_error err = {0};
        const tg_view values = tg_tensor_view(tg_tree_tensor(actual, paths[i], &err), &err);
        const tg_view wanted = tg_tensor_view(tg_tree_tensor(expected, paths[i], &err), &err);
        check_ok(&err, where);
        check_close(values, wanted, 2e-5, where);
    }
}

static void a_prompt_and_its_decoding_match(void **state) {
    const tg_graph *graph = trace_model(*state, LAYERS);
    session own = session_on(*state, graph, gpu), reference = session_on(*state, graph, NULL);
    assert_int_equal(count_host_steps(own.runner), 0);
    assert_same_step(&own, &reference, 0, 19);
    for (int position = 19; position < CAPACITY; position++)
        assert_same_step(&own, &reference, position, 1);
    assert_same_state(own.cache, reference.cache);
    assert_same_step(&own, &reference, 5, 3);
}

static void more_layers_compile_no_more_kernels(void **state) {
    session_on(*state, trace_model(*state, 2), gpu);
    const size_t count = tgi_gpu_of(gpu)->compiled.count;
    session_on(*state, trace_model(*state, 30), gpu);
    assert_int_equal(tgi_gpu_of(gpu)->compiled.count, count);
}

static void the_host_reads_writes_and_saves_state_between_runs(void **state) {
    const tg_graph *graph = trace_model(*state, LAYERS);
    session own = session_on(*state, graph, gpu), reference = session_on(*state, graph, NULL);
    tg_error err = {0};
    for (int position = 0; position < 4; position++)
        assert_same_step(&own, &reference, position, 1);
    tg_save(own.cache, scratch_path("cache.safetensors"), &err);
    const tg_tree *saved = tg_load(*state, scratch_path("cache.safetensors"), NULL, &err);
    assert_ok(&err);
    assert_same_state(saved, reference.cache);

    assert_same_step(&own, &reference, 4, 1);
    for (session *s = &own; s; s = s == &own ? &reference : NULL) {
        tg_tensor *keys = tg_tree_tensor(s->cache, "0.keys", &err);
        tg_tensor_write(keys, random_view(*state, &(uint64_t){2}, tg_tensor_info(keys)), &err);
        *(int64_t *)tg_tensor_view(tg_tree_tensor(s->cache, "total", &err), &err).data += 1000;
    }
    assert_same_step(&own, &reference, 5, 1);
    assert_same_state(own.cache, reference.cache);

    assert_same_step(&own, &reference, 6, 1);
    tg_tree_load_into(*state, own.cache, saved, &err);
    tg_tree_load_into(*state, reference.cache, saved, &err);
    assert_ok(&err);
    assert_same_step(&own, &reference, 4, 1);
    assert_same_state(own.cache, reference.cache);
}

static void state_moves_between_the_cpu_and_the_gpu(void **state) {
    const tg_graph *graph = trace_model(*state, LAYERS);
    tg_error err = {0};
    tg_device *cpu = tg_device_new(NULL, &err);
    session sides[] = {session_on(*state, graph, gpu), session_on(*state, graph, cpu)};
    session reference = session_on(*state, graph, NULL);
    tg_device_free(cpu);
    tg_set_state(sides[1].runner, "cache", sides[0].cache, &err);
    assert_ok(&err);
    for (int position = 0; position < 15; position++)
        assert_same_step(&sides[position % 5 == 3], &reference, position, 1);
    assert_same_state(sides[0].cache, reference.cache);
}

static void a_failed_or_cancelled_run_loses_nothing(void **state) {
    const tg_graph *graph = trace_model(*state, LAYERS);
    session own = session_on(*state, graph, gpu), reference = session_on(*state, graph, NULL);
    static const struct {
        int64_t id, position;
        const char *text;
    } failures[] = {{VOCABULARY, 0, "index 50 is out of range for an axis of size 50"},
                    {INT64_MIN, 0, "is out of range"},
                    {1, CAPACITY, "position 40 is outside a cache of capacity 40"},
                    {1, INT64_MAX, "is outside a cache"},
                    {1, -1, "position -1 is outside a cache"}};
    tg_error err = {0};
    for (int turn = 0; turn < (int)COUNT(failures); turn++) {
        set_tokens(&own, turn, 1, &err);
        own.ids[0] = failures[turn].id;
        own.positions[0] = failures[turn].position ? failures[turn].position : turn;
        tg_run(own.runner, &err);
        assert_error(&err, TG_ERROR_INDEX, failures[turn].text);
        tg_runner_cancel(own.runner);
        feed(&own, turn, 1, &err);
        assert_error(&err, TG_ERROR_CANCELLED, "cancelled");
        assert_same_step(&own, &reference, turn, 1);
        assert_same_state(own.cache, reference.cache);
    }
}

static void a_bad_index_names_its_node(void **state) {
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_symbol(trace, "n")));
    const tg_var index = tg_input(trace, "index", TG_I64, TG_SHAPE(2));
    tg_scope_begin(trace, "picker");
    tg_output(trace, "y", tg_take(x, index, 0));
    tg_scope_end(trace);
    tg_runner *runner = runner_on(*state, graph_of(*state, trace, &err), gpu, &err);
    static const float values[] = {1, 2, 3};
    static const int64_t indices[] = {-3, 2, INT64_C(1) << 50};
    for (int64_t n = 0; n <= 3; n += 3) {
        tg_set_input(runner, "x", TG_VIEW(values, TG_F32, n), &err);
        tg_set_input(runner, "index", TG_VIEW(indices + 1, TG_I64, 2), &err);
        tg_run(runner, &err);
        assert_error(&err, TG_ERROR_INDEX, "picker");
    }
    tg_set_input(runner, "index", TG_VIEW(indices, TG_I64, 2), &err);
    tg_run(runner, &err);
    assert_ok(&err);
    assert_values(tg_get_output(runner, "y", NULL), 0, 1, 3);
}

typedef struct worker {
    session own;
    tg_view logits;
    int cancellations;
    tg_error err;
} worker;

static void *decode(void *context) {
    worker *self = context;
    for (int position = 0; position < CAPACITY;) {
        self->logits = feed(&self->own, position, 1, &self->err);
        if (self->err.code != TG_ERROR_CANCELLED) {
            position++;
            continue;
        }
        self->err = (tg_error){0};
        self->cancellations++;
    }
    return NULL;
}

static void threads_share_a_device_while_another_compiles_and_cancels(void **state) {
    const tg_graph *graph = trace_model(*state, LAYERS);
    worker reference = {session_on(*state, graph, NULL)};
    worker workers[] = {{session_on(*state, graph, gpu)}, {session_on(*state, graph, gpu)}};
    pthread_t threads[COUNT(workers)];
    decode(&reference);
    tg_runner_cancel(workers[0].own.runner);
    for (size_t i = 0; i < COUNT(workers); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, decode, &workers[i]), 0);
    tg_error err = {0};
    for (int turn = 0; turn < 10; turn++) {
        runner_on(*state, graph, gpu, &err);
        tg_runner_cancel(workers[0].own.runner);
    }
    for (size_t i = 0; i < COUNT(workers); i++)
        pthread_join(threads[i], NULL);
    assert_ok(&err);
    assert_true(workers[0].cancellations > 0);
    for (size_t i = 0; i < COUNT(workers); i++) {
        assert_ok(&workers[i].err);
        assert_close(workers[i].logits, reference.logits, 2e-5);
        assert_same_state(workers[i].own.cache, reference.own.cache);
    }
}

static void add_to_itself(tg_trace *trace, void *context, tg_var *results) {
    (void)trace;
    results[0] = tg_add(*(tg_var *)context, tg_flip(*(tg_var *)context, 0));
}

/* No GPU has a kernel for a matmul of integers. */
static void sort(tg_trace *trace, void *context, tg_var *results) {
    static const int64_t triangle[] = {1, 1, 1, 0, 1, 1, 0, 0, 1};
    results[0] = tg_matmul(tg_sort(*(tg_var *)context, 0, false).values,
                           tg_constant(trace, TG_VIEW(triangle, TG_I64, 3, 3)));
}

static void branches_and_host_steps_mix_with_kernels(void **state) {
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    tg_var x = tg_input(trace, "x", TG_I64, TG_SHAPE(3)), y = tg_none();
    tg_cond(tg_less(tg_index(x, 0, 0), tg_index(x, 0, 1)), add_to_itself, sort, &x, &y, 1);
    tg_output(trace, "y", tg_add(y, x));
    tg_runner *runner = runner_on(*state, graph_of(*state, trace, &err), gpu, &err);
    static const int64_t inputs[][3] = {{1, 2, 4}, {5, 2, 3}};
    static const int64_t expected[][3] = {{6, 6, 9}, {7, 7, 13}};
    for (int turn = 0; turn < 6; turn++) {
        tg_set_input(runner, "x", TG_VIEW(inputs[turn % 3 == 2], TG_I64, 3), &err);
        tg_run(runner, &err);
        assert_ok(&err);
        assert_same_bits(tg_get_output(runner, "y", NULL),
                         TG_VIEW(expected[turn % 3 == 2], TG_I64, 3));
    }
    assert_int_equal(count_host_steps(runner), 1);
}

static void too_little_memory_is_an_error(void **state) {
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    const tg_var x = tg_input(trace, "x", TG_I64, TG_SHAPE(tg_symbol(trace, "n")));
    tg_output(trace, "y", tg_sum(tg_add(x, tg_expand_dims(x, 1)), TG_ALL_AXES));
    tg_runner *runner = runner_on(*state, graph_of(*state, trace, &err), gpu, &err);
    tg_runner_reserve(runner, TG_SIZES({"n", 1 << 20}), &err);
    assert_error(&err, TG_ERROR_MEMORY, "memory");
    tg_set_input(runner, "x", TG_VIEW(((int64_t[]){1, 2}), TG_I64, 2), &err);
    tg_run(runner, &err);
    assert_ok(&err);
    assert_values(tg_get_output(runner, "y", NULL), 0, 12);
}

static void a_device_that_is_not_there_is_an_error(void **state) {
    (void)state;
    char name[32];
    snprintf(name, sizeof name, "%.*s:999", (int)strcspn(gpu_name, ":"), gpu_name);
    tg_error err = {0};
    assert_null(tg_device_new(&(tg_device_options){.name = name}, &err));
    assert_error(&err, TG_ERROR_DEVICE, "999");
}

/* Runs `x + x` on a device with fewer abilities than this one has. */
static void add_on_small_device(tg_arena *arena, tg_view x, tg_error *err) {
    tg_device *device = tg_device_new(&(tg_device_options){.name = gpu_name}, err);
    assert_ok(err);
    tgi_gpu_of(device)->has_f64 = false;
    tgi_gpu_of(device)->max_groups = 1;
    tg_trace *trace = tg_trace_new(err);
    const tg_var input = tg_input(trace, "x", x.dtype, TG_SHAPE(x.shape[0]));
    tg_output(trace, "y", tg_add(input, input));
    tg_runner *runner = runner_on(arena, graph_of(arena, trace, err), device, err);
    tg_device_free(device);
    tg_set_input(runner, "x", random_view(arena, &(uint64_t){0}, x), err);
    tg_run(runner, err);
}

static void work_past_a_devices_limits_is_refused(void **state) {
    tg_error err = {0};
    add_on_small_device(*state, TG_VIEW(NULL, TG_F32, TGI_GROUP_SIZE), &err);
    assert_ok(&err);
    add_on_small_device(*state, TG_VIEW(NULL, TG_F32, TGI_GROUP_SIZE + 1), &err);
    assert_error(&err, TG_ERROR_LIMIT, "2 groups of threads");
    add_on_small_device(*state, TG_VIEW(NULL, TG_F64, 1), &err);
    assert_error(&err, TG_ERROR_UNSUPPORTED, "has no f64");
}

static void open_compile_and_run(tg_allocator allocator, void *context, tg_error *err) {
    tg_device *device =
        tg_device_new(&(tg_device_options){.name = gpu_name, .allocator = allocator}, err);
    tg_plan *plan = tg_compile(context, &(tg_compile_options){.device = device}, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    tg_set_input(runner, "index", TG_VIEW(&(int64_t){-1}, TG_I64, 1), err);
    if (tg_run(runner, err))
        assert_values(tg_get_output(runner, "y", NULL), 0, -1);
    tg_device_free(device);
    tg_plan_free(plan);
    tg_runner_free(runner);
}

static void any_allocation_of_a_device_can_fail(void **state) {
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    const tg_var x = tg_input(trace, "index", TG_I64, TG_SHAPE(1));
    tg_output(trace, "y", tg_take(x, x, 0));
    tg_graph *graph = graph_of(*state, trace, &err);
    assert_ok(&err);
    assert_true(fail_each_allocation(open_compile_and_run, graph) > 5);
}

static void sizes_come_from_values_on_the_device(void **state) {
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(2));
    const tg_var doubled = tg_mul(x, tg_number(2));
    const tg_dim rows = tg_dim_from_var(tg_cast(tg_sum(doubled, TG_ALL_AXES), TG_I64));
    const tg_var steps = tg_expand_dims(tg_iota(trace, TG_F32, rows), 1);
    tg_output(trace, "y", tg_add(steps, doubled));
    tg_runner *runner = runner_on(*state, graph_of(*state, trace, &err), gpu, &err);
    static const float firsts[] = {1, 1, 1, 5000, 0, 2};
    for (size_t i = 0; i < COUNT(firsts); i++) {
        const float given[] = {firsts[i], 1};
        tg_set_input(runner, "x", TG_VIEW(given, TG_F32, 2), &err);
        tg_run(runner, &err);
        const tg_view y = tg_get_output(runner, "y", &err);
        assert_ok(&err);
        assert_int_equal(y.shape[0], 2 * (int)firsts[i] + 2);
        assert_true(tg_view_get(y, 2 * y.shape[0] - 2) == 4 * firsts[i] + 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(a_prompt_and_its_decoding_match),
        arena_test(more_layers_compile_no_more_kernels),
        arena_test(the_host_reads_writes_and_saves_state_between_runs),
        arena_test(state_moves_between_the_cpu_and_the_gpu),
        arena_test(a_failed_or_cancelled_run_loses_nothing),
        arena_test(a_bad_index_names_its_node),
        arena_test(threads_share_a_device_while_another_compiles_and_cancels),
        arena_test(branches_and_host_steps_mix_with_kernels),
        arena_test(sizes_come_from_values_on_the_device),
        arena_test(too_little_memory_is_an_error),
        arena_test(a_device_that_is_not_there_is_an_error),
        arena_test(work_past_a_devices_limits_is_refused),
        arena_test(any_allocation_of_a_device_can_fail),
    };
    return run_gpu_tests(tests);
}
