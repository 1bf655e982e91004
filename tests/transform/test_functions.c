/* Loops, checkpoints and calls. */
#include "runtime/runtime.h"

#include "ops/harness.h"

#include <pthread.h>

static void add_up(tg_trace *t, void *context, const tg_var *in, tg_var *out) {
    (void)t, (void)context;
    out[0] = out[1] = tg_add(in[0], in[1]);
}

static tg_var running_sums(tg_var first, tg_var sequence, bool reverse, tg_var *last) {
    tg_var out[2];
    tg_scan(add_up, NULL, (tg_var[]){first, sequence}, 2, out, 2, &(tg_scan_options){1, reverse});
    *last = out[0];
    return out[1];
}

static void scans_run_both_ways_and_may_be_empty(void) {
    tg_var last;
    const tg_var ten = given("i32[] 10");
    expect(running_sums(ten, given("i32[3] 1 2 3"), false, &last), "i32[3] 11 13 16");
    expect(running_sums(ten, given("i32[3] 1 2 3"), true, &last), "i32[3] 16 15 13");
    expect(last, "i32[] 16");
    expect(running_sums(ten, given("i32[0]"), false, &last), "i32[0]");
    expect(last, "i32[] 10");
    const tg_var columns = tg_transpose(given("f32[2,3] 1 2 3 4 5 6"), TG_ALL_AXES);
    expect(running_sums(given("f32[2] 0 0"), columns, false, &last), "f32[3,2] 1 4 3 9 6 15");
}

/* Its outer value lies in the workspace, and must last through every turn of both loops. */
static void add_row(tg_trace *t, void *outer, const tg_var *in, tg_var *out) {
    (void)t;
    const tg_var scaled = tg_cumsum(tg_mul(in[1], *(const tg_var *)outer), 0);
    out[1] = tg_neg(tg_flip(running_sums(in[0], scaled, false, &out[0]), 0));
}

static void scans_nest(void) {
    tg_var outer = tg_cumsum(given("f32[2] 1 1"), 0);
    const tg_var in[] = {given("f32[] 0"), given("f32[3,2] 1 1 2 0 0 3")};
    tg_var out[2];
    tg_scan(add_row, &outer, in, 2, out, 2, &(tg_scan_options){.carries = 1});
    expect(out[0], "f32[] 14");
    expect(out[1], "f32[3,2] -4 -1 -8 -6 -14 -8");
}

static void is_not_zero(tg_trace *t, void *context, const tg_var *in, tg_var *out) {
    (void)t, (void)context;
    out[0] = tg_not_equal(in[1], tg_number(0));
}

static void euclid(tg_trace *t, void *context, const tg_var *in, tg_var *out) {
    (void)t, (void)context;
    out[0] = in[1];
    out[1] = tg_mod(in[0], in[1]);
}

static tg_var common_divisor(tg_var a, tg_var b) {
    tg_var values[] = {a, b};
    tg_while(is_not_zero, euclid, NULL, values, 2);
    return values[0];
}

static void a_while_ends_on_its_condition(void) {
    expect(common_divisor(given("i64[] 1071"), given("i64[] 462")), "i64[] 21");
    expect(common_divisor(given("i64[] 5"), given("i64[] 0")), "i64[] 5");
}

static void stay(tg_trace *t, void *context, const tg_var *in, tg_var *out) {
    (void)t, (void)context;
    out[0] = in[0];
    out[1] = in[1];
}

static void *cancel(void *runner) {
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    tg_runner_cancel(runner);
    return NULL;
}

static void an_endless_loop_can_be_cancelled(void **state) {
    (void)state;
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    tg_var values[] = {tg_scalar(t, TG_I32, 1), tg_scalar(t, TG_I32, 1)};
    tg_while(is_not_zero, stay, NULL, values, 2);
    tg_output(t, "never", values[0]);
    tg_graph *graph = tg_trace_finish(t, &err);
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, cancel, runner), 0);
    tg_run(runner, &err);
    pthread_join(thread, NULL);
    assert_error(&err, TG_ERROR_CANCELLED, "");
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
}

static void wide_block(tg_trace *t, void *weight, const tg_var *in, tg_var *out) {
    (void)t;
    const tg_weight up = {*(const tg_var *)weight};
    out[0] = tg_matmul(tg_gelu(tg_project(in[0], up)), up.values);
}

static size_t workspace_of_gradient(tg_arena *own, bool checkpoints, tg_view gradient) {
    tg_error err = {0};
    uint64_t seed = 1;
    tg_trace *t = tg_trace_new(&err);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(512, 4));
    tg_var weight = tg_mul(tg_constant(t, random_view(own, &seed, TG_VIEW(NULL, TG_F32, 128, 4))),
                           tg_number(0.25));
    tg_var y = x;
    for (int layer = 0; layer < 16; layer++) {
        if (checkpoints)
            tg_checkpoint(wide_block, &weight, &y, 1, &y, 1);
        else
            wide_block(t, &weight, &y, &y);
    }
    tg_output(t, "g", tg_grad_var(tg_sum(y, TG_ALL_AXES), weight));
    tg_graph *graph = tg_trace_finish(t, &err);
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_set_input(runner, "x", random_view(own, &seed, TG_VIEW(NULL, TG_F32, 512, 4)), &err);
    tg_set_output(runner, "g", gradient, &err);
    tg_run(runner, &err);
    assert_ok(&err);
    const size_t size = runner->workspace.size;
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
    return size;
}

static void checkpoints_save_memory(void **state) {
    static float kept[128 * 4];
    static float recomputed[128 * 4];
    const size_t plain = workspace_of_gradient(*state, false, TG_VIEW(kept, TG_F32, 128, 4));
    assert_true(workspace_of_gradient(*state, true, TG_VIEW(recomputed, TG_F32, 128, 4)) <
                plain / 3);
    assert_close(TG_VIEW(recomputed, TG_F32, 128, 4), TG_VIEW(kept, TG_F32, 128, 4), 1e-4);
}

/* The running sums of `x [n]` without its first element, times `scale`, which has a default. */
static tg_graph *callee(tg_arena *own) {
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    const tg_dim n = tg_symbol(t, "n");
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(n));
    const tg_var scale = tg_input(t, "scale", TG_F32, TG_SCALAR);
    const tg_var tail = tg_narrow(x, 0, TG_DIM(1), tg_dim_sub(n, TG_DIM(1)));
    tg_require_at_most(t, n, TG_DIM(8));
    tg_var last;
    running_sums(tg_full(t, TG_F32, TG_SHAPE(n), 0), tg_mul(tail, scale), false, &last);
    tg_output(t, "y", last);
    tg_graph *plain = tg_trace_finish(t, &err);
    const tg_tensor *two = tg_tensor_constant(own, tg_view_of(&(float){2}, TG_F32, 0, NULL), &err);
    tg_graph *graph = tg_graph_with_default(plain, "scale", two, &err);
    tg_graph_free(plain);
    assert_ok(&err);
    return graph;
}

static tg_var call(tg_var x, tg_var scale) {
    tg_graph *graph = callee(arena);
    tg_var y;
    tg_call(trace, graph, (tg_var[]){x, scale}, 2, &y, 1);
    tg_graph_free(graph);
    return y;
}

static void a_graph_can_be_called_at_any_size_and_differentiated(void) {
    const tg_var x = given("f32[3] 1 2 3");
    expect(call(x, tg_none()), "f32[3] 10 10 10");
    expect(call(tg_concat((tg_var[]){x, x}, 2, 0), given("f32[] 1")), "f32[6] 11 11 11 11 11 11");
    expect(tg_grad_var(tg_sum(call(x, tg_none()), TG_ALL_AXES), x), "f32[3] 0 6 6");
}

static void a_called_graph_brings_its_state(void **state) {
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    const tg_var total = tg_state(t, TG_F32, TG_SHAPE(tg_batch(t)), "sums.total");
    tg_assign(total, tg_add(total, tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t)))));
    tg_graph *inner = tg_trace_finish(t, &err);
    t = tg_trace_new(&err);
    tg_call(t, inner, (tg_var[]){tg_iota(t, TG_F32, TG_DIM(3))}, 1, NULL, 0);
    tg_graph *graph = tg_trace_finish(t, &err);
    const tg_tree *sums = tg_graph_make_state(*state, graph, "sums", NULL, &err);
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_set_state(runner, "sums", sums, &err);
    tg_run(runner, &err);
    tg_run(runner, &err);
    assert_values(tg_tensor_view(tg_tree_tensor(sums, "total", &err), &err), 0, 0, 2, 4);
    assert_ok(&err);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
    tg_graph_free(inner);
}

/* The roots have an infinite slope at 0. One is of a result, and one is an input that is not used.
 */
static void doubled_and_root(tg_trace *t, void *context, const tg_var *in, tg_var *out) {
    (void)t, (void)context;
    out[0] = tg_mul(in[2], tg_where(tg_less(in[3], tg_number(1)), tg_number(2), tg_floor(in[3])));
    out[0] = tg_add(in[0], out[0]);
    out[1] = out[2] = tg_sqrt(tg_add(in[1], in[2]));
}

static void doubling_branch(tg_trace *t, void *in, tg_var *out) {
    doubled_and_root(t, NULL, in, out);
}

static void doubling_checkpoint(tg_trace *t, void *context, const tg_var *in, tg_var *out) {
    (void)t;
    tg_checkpoint(doubled_and_root, context, in, 4, out, 3);
}

static void what_a_function_leaves_unused_spoils_no_gradient(void) {
    const tg_var x = given("f32[2] 0 0"), zero = given("f32[] 0");
    tg_var in[] = {zero, zero, x, tg_sqrt(x)};
    tg_var out[5][3];
    doubling_checkpoint(trace, NULL, in, out[0]);
    tg_cond(given("bool[] 1"), doubling_branch, doubling_branch, in, out[1], 3);
    tg_scan(doubled_and_root, NULL, in, 4, out[2], 3, &(tg_scan_options){.carries = 2});
    tg_vmap(doubled_and_root, NULL, in, 4, out[3], 3,
            &(tg_vmap_options){(const int[]){TG_UNMAPPED, TG_UNMAPPED, 0, 0}});
    tg_scan(doubling_checkpoint, NULL, in, 4, out[4], 3, &(tg_scan_options){.carries = 2});
    for (size_t i = 0; i < COUNT(out); i++)
        expect(tg_grad_var(tg_sum(out[i][0], TG_ALL_AXES), x), "f32[2] 2 2");
}

/* An element reaches the first carry after three turns. The last carry has no gradient. */
static void shift_along(tg_trace *t, void *context, const tg_var *in, tg_var *out) {
    (void)context;
    out[0] = tg_add(in[0], tg_mul(in[1], in[3]));
    out[1] = in[2];
    out[2] = in[4];
    out[3] = common_divisor(in[3], tg_scalar(t, TG_F32, 4));
}

static void a_gradient_follows_only_the_carries_on_its_way(void) {
    const tg_var x = given("f32[4] 1 2 3 4"), zero = given("f32[] 0");
    tg_var out[4];
    tg_scan(shift_along, NULL, (tg_var[]){zero, zero, zero, given("f32[] 6"), x}, 5, out, 4,
            &(tg_scan_options){.carries = 4});
    expect(tg_grad_var(out[0], x), "f32[4] 2 2 0 0");
}

static void project_carry(tg_trace *t, void *layer, const tg_var *in, tg_var *out) {
    out[0] = tg_tanh(tg_add(tg_project(in[0], tg_weight_at(t, layer, NULL)), in[1]));
}

static void a_loop_can_hold_a_quantized_weight(void) {
    const tg_tensor *dense = tg_tensor_constant(arena, array("f32[64,64]"), NULL);
    tg_tree *layer = tg_quantize_tensor(arena, dense, (tg_quant){0}, NULL);
    const tg_var in[] = {fixed("f32[3,64]"), fixed("f32[2,3,64]")};
    tg_var looped, unrolled = in[0];
    precision = TG_PRECISION_EXACT;
    tg_scan(project_carry, layer, in, 2, &looped, 1, &(tg_scan_options){.carries = 1});
    for (int i = 0; i < 2; i++)
        project_carry(trace, layer, (tg_var[]){unrolled, tg_index(in[1], 0, i)}, &unrolled);
    expect_alike(tg_grad_var(tg_sum(looped, TG_ALL_AXES), in[0]),
                 tg_grad_var(tg_sum(unrolled, TG_ALL_AXES), in[0]), 1e-4);
}

static void *differentiate_long_chains(void *slopes) {
    enum { LENGTH = 100000 };
    tg_arena *own = tg_arena_new(NULL, NULL);
    tg_trace *t = tg_trace_new(NULL);
    const tg_var x = tg_scalar(t, TG_F32, 1);
    tg_var y[2] = {x};
    for (int i = 1; i < LENGTH; i++)
        y[0] = tg_add(y[0], x);
    running_sums(tg_scalar(t, TG_F32, 0), tg_broadcast(x, TG_SHAPE(LENGTH)), false, &y[1]);
    for (int i = 0; i < 2; i++)
        ((double *)slopes)[i] =
            tg_view_get(tg_tensor_view(tg_eval(own, tg_grad_var(y[i], x), NULL), NULL), 0);
    tg_trace_free(t);
    tg_arena_free(own);
    return NULL;
}

static void long_chains_and_scans_need_little_stack(void **state) {
    (void)state;
    double slopes[2];
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    assert_int_equal(pthread_attr_setstacksize(&small, 256 << 10), 0);
    assert_int_equal(pthread_create(&thread, &small, differentiate_long_chains, slopes), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&small);
    assert_values(TG_VIEW(slopes, TG_F64, 2), 0, 100000, 100000);
}

static void calls_that_assign_a_tensor_run_in_turn(void **state) {
    tg_error err = {0};
    const tg_tensor *count = tg_tensor_mutable(*state, TG_VIEW(NULL, TG_I32, 1), &err);
    tg_trace *t = tg_trace_new(&err);
    tg_assign(tg_param(t, count), tg_add(tg_param(t, count), tg_number(1)));
    tg_graph *inner = tg_trace_finish(t, &err);
    t = tg_trace_new(&err);
    for (int i = 0; i < 3; i++)
        tg_call(t, inner, NULL, 0, NULL, 0);
    tg_graph *graph = tg_trace_finish(t, &err);
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_run(runner, &err);
    assert_values(tg_tensor_view(count, &err), 0, 3);
    assert_ok(&err);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
    tg_graph_free(inner);
}

static void leak(tg_trace *t, void *leaked, const tg_var *in, tg_var *out) {
    (void)t;
    *(tg_var *)leaked = out[0] = tg_neg(in[0]);
}

static bool ignore(const tg_kernel_call *node, tg_error *err) {
    (void)node;
    return !err->code;
}

static bool infer_nothing(const tg_inference *node, tg_error *err) {
    (void)node;
    return !err->code;
}

static void with_effect(tg_trace *t, void *context, const tg_var *in, tg_var *out) {
    (void)context;
    static const tg_op sink = {"sink",       .min_inputs = 1,        .max_inputs = 1,
                               TG_OP_EFFECT, .infer = infer_nothing, .kernel = ignore};
    tg_apply(t, &sink, NULL, in, 1, NULL, 0);
    out[0] = tg_neg(in[0]);
}

static void mistakes_are_named(void **state) {
    (void)state;
    tg_var x;
    tg_var y[2];
    assert_refused(running_sums(given("f32[]"), given("f32[2,3]"), false, y), TG_ERROR_SHAPE,
                   "scan: value 1 starts as f32[], but the step gives f32[3]");
    assert_refused(running_sums(given("f32[]"), given("f32[]"), false, y), TG_ERROR_SHAPE,
                   "input 2 is a scalar");
    assert_refused(common_divisor(given("i32[2]"), given("i32[2]")), TG_ERROR_SHAPE,
                   "the condition must give one bool, not bool[2]");
    assert_refused(
        tg_vmap(add_up, NULL, (tg_var[]){given("f32[2]"), given("f32[3]")}, 2, y, 2, NULL),
        TG_ERROR_SHAPE, "the mapped axes differ in size: f32[2], f32[3]");
    assert_refused(tg_vmap(NULL, NULL, (tg_var[]){given("f32[2]")}, 1, y, 1, NULL),
                   TG_ERROR_ARGUMENT, "it needs a function");
    assert_refused(call(given("f32[9]"), tg_none()), TG_ERROR_SHAPE, "9 must be at most 8");
    assert_refused(call(given("f64[2]"), tg_none()), TG_ERROR_SHAPE,
                   "\"x\" must be f32[2], not f64[2]");
    assert_refused(call(tg_none(), tg_none()), TG_ERROR_ARGUMENT, "\"x\" is given no Var");
    assert_refused(
        (x = given("f32[]"), tg_checkpoint(with_effect, NULL, &x, 1, y, 1), tg_grad_var(y[0], x)),
        TG_ERROR_UNSUPPORTED, "a gradient would run it again");

    tg_error err = {0};
    begin_trace();
    tg_vmap(leak, &x, (tg_var[]){given("f32[2]")}, 1, y, 1, NULL);
    assert_null(tg_eval(arena, x, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "a Var of the function given to vmap is used outside it");
    end_trace();
}

static void everything(tg_trace *t, void *graph, const tg_var *in, tg_var *out) {
    tg_var y;
    tg_call(t, graph, (tg_var[]){in[0], tg_none()}, 2, &y, 1);
    tg_checkpoint(leak, &(tg_var){0}, &y, 1, &y, 1);
    const tg_var whole = tg_cast(tg_sum(y, TG_ALL_AXES), TG_I32);
    out[0] = tg_mul(tg_grad_var(tg_sum(tg_softmax(y, 0), TG_ALL_AXES), in[0]),
                    common_divisor(whole, whole));
}

static void trace_and_compile(tg_allocator allocator, void *called, tg_error *err) {
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, err);
    tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), 3));
    tg_vmap(everything, called, &x, 1, &x, 1, NULL);
    tg_output(t, "y", x);
    tg_graph *graph = tg_trace_finish(t, err);
    tg_device *device = tg_device_new(&(tg_device_options){.threads = 1}, err);
    tg_plan_free(tg_compile(graph, &(tg_compile_options){device}, err));
    tg_device_free(device);
    tg_graph_free(graph);
}

static void each_allocation_may_fail(void **state) {
    tg_graph *graph = callee(*state);
    assert_true(fail_each_allocation(trace_and_compile, graph) > 0);
    tg_graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        op_test(scans_run_both_ways_and_may_be_empty),
        op_test(scans_nest),
        op_test(a_while_ends_on_its_condition),
        cmocka_unit_test(an_endless_loop_can_be_cancelled),
        arena_test(checkpoints_save_memory),
        op_test(a_graph_can_be_called_at_any_size_and_differentiated),
        arena_test(a_called_graph_brings_its_state),
        op_test(what_a_function_leaves_unused_spoils_no_gradient),
        op_test(a_gradient_follows_only_the_carries_on_its_way),
        op_test(a_loop_can_hold_a_quantized_weight),
        cmocka_unit_test(long_chains_and_scans_need_little_stack),
        arena_test(calls_that_assign_a_tensor_run_in_turn),
        cmocka_unit_test(mistakes_are_named),
        arena_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
