/* Ops of the user's own. */
#include "graph/workbench.h"

#include <string.h>

static char calls[16];

/* Notes its label, and copies its input to each output by way of the scratch. */
static bool note(const tg_kernel_call *call, tg_error *error) {
    const char label = call->attrs[0].string[0];
    if (label == '!')
        return tg_fail(error, TG_ERROR_UNSUPPORTED, "it was told to fail");
    calls[strlen(calls) % (sizeof calls - 1)] = label;
    tg_view scratch = call->inputs[0];
    scratch.data = call->scratch;
    tg_view_copy(scratch, call->inputs[0], error);
    for (int i = 0; i < call->output_count; i++)
        tg_view_copy(call->outputs[i], scratch, error);
    return !error->code;
}

static size_t note_scratch(const tg_kernel_call *call) {
    return (size_t)tg_view_count(call->inputs[0]) * sizeof(float);
}

static const tg_attr_spec label_spec[] = {{"label", TG_ATTR_STRING}};
#define NOTE(text, bits)                                                                           \
    {                                                                                              \
        .name = (text), .attrs = label_spec, .attr_count = 1, .min_inputs = 1, .max_inputs = 1,    \
        .flags = (bits), .infer = infer_like_input, .kernel = note, .scratch_size = note_scratch   \
    }
static const tg_op pure = NOTE("pure", 0);
static const tg_op effect = NOTE("effect", TG_OP_EFFECT);
static const tg_op barrier = NOTE("barrier", TG_OP_BARRIER);

static tg_var noted(const tg_op *op, const char *label, tg_var x) {
    tg_apply(trace, op, &(tg_attr){.string = label}, &x, 1, &x, 1);
    return x;
}

static void sink(const char *label, tg_var x) {
    tg_apply(trace, &effect, &(tg_attr){.string = label}, &x, 1, NULL, 0);
}

static tg_var input(void) {
    memset(calls, 0, sizeof calls);
    return tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace)));
}

static void a_kernel_runs_and_equal_nodes_merge(void **state) {
    (void)state;
    const tg_var x = tg_flip(input(), 0);
    const tg_var folded = noted(&pure, "f", tg_scalar(trace, TG_F32, 10));
    noted(&pure, "d", x);
    tg_output(trace, "y", tg_add(tg_add(noted(&pure, "a", x), noted(&pure, "a", x)), folded));
    tg_runner *runner = runner_for(finish());
    assert_string_equal(calls, "f");
    assert_values(run_on(runner, FLOATS(1, 2)), 0, 14, 12);
    assert_string_equal(calls, "fa");
}

static void barriers_are_not_merged_or_folded(void **state) {
    (void)state;
    const tg_var x = input();
    const tg_var one = tg_scalar(trace, TG_F32, 1);
    tg_output(trace, "y", tg_add(x, tg_add(noted(&barrier, "b", one), noted(&barrier, "b", one))));
    tg_runner *runner = runner_for(finish());
    assert_string_equal(calls, "");
    assert_values(run_on(runner, FLOATS(1)), 0, 3);
    assert_string_equal(calls, "bb");
}

static void sink_true(tg_trace *t, void *x, tg_var *results) {
    (void)t, (void)results;
    sink("t", *(tg_var *)x);
}

static void sink_false(tg_trace *t, void *x, tg_var *results) {
    (void)t, (void)results;
    sink("f", *(tg_var *)x);
}

static void effects_run_in_the_order_of_tracing(void **state) {
    (void)state;
    tg_var x = input();
    const tg_var first = noted(&effect, "1", x);
    sink("2", tg_scalar(trace, TG_F32, 0));
    const tg_var any = tg_any(tg_greater(x, tg_number(0)), TG_ALL_AXES);
    tg_cond(any, sink_true, sink_false, &x, NULL, 0);
    tg_cond(any, sink_true, sink_false, &x, NULL, 0);
    tg_output(trace, "y", tg_add(noted(&effect, "3", x), first));
    tg_runner *runner = runner_for(finish());
    assert_values(run_on(runner, FLOATS(1)), 0, 2);
    run_on(runner, TG_VIEW(NULL, TG_F32, 0));
    assert_string_equal(calls, "12tt312ff3");
}

static void butterfly_meaning(const tg_var *in, int count, const tg_attr *attrs, tg_var *out) {
    (void)count, (void)attrs;
    out[0] = tg_add(in[0], in[1]);
    out[1] = tg_sub(in[0], in[1]);
}

#define PAIR(meaning)                                                                              \
    {                                                                                              \
        .name = "pair", .min_inputs = 2, .max_inputs = 2, .infer = infer_like_input,               \
        .decompose = (meaning)                                                                     \
    }
static const tg_op butterfly = PAIR(butterfly_meaning);

static void twice_in_one_array(const tg_var *in, int count, const tg_attr *attrs, tg_var *out) {
    tg_apply(in->trace, &butterfly, attrs, in, count, out, 2);
    tg_apply(in->trace, &butterfly, attrs, out, count, out, 2);
}

static tg_graph *graph_of_pair(const tg_op *op) {
    tg_var pair[] = {input(), tg_none()};
    pair[1] = tg_square(pair[0]);
    tg_apply(trace, op, NULL, pair, 2, pair, 2);
    tg_output(trace, "y", tg_concat(pair, 2, 0));
    return finish();
}

static void a_decomposition_gives_the_meaning(void **state) {
    (void)state;
    static const tg_op twice = PAIR(twice_in_one_array);
    assert_values(run_on(runner_for(graph_of_pair(&butterfly)), FLOATS(3)), 0, 12, -6);
    assert_values(run_on(runner_for(graph_of_pair(&twice)), FLOATS(3)), 0, 6, 18);
}

static void forgets(const tg_var *in, int count, const tg_attr *attrs, tg_var *out) {
    (void)count, (void)attrs;
    out[0] = in[0];
}

static void misfits(const tg_var *in, int count, const tg_attr *attrs, tg_var *out) {
    (void)count, (void)attrs;
    out[0] = out[1] = tg_cast(in[0], TG_I32);
}

static void recurs(const tg_var *in, int count, const tg_attr *attrs, tg_var *out) {
    static const tg_op itself = PAIR(recurs);
    tg_apply(in->trace, &itself, attrs, in, count, out, 2);
}

static void a_faulty_op_is_an_error(void **state) {
    (void)state;
    static const tg_op ops[] = {PAIR(forgets), PAIR(misfits), PAIR(recurs), PAIR(NULL)};
    assert_null(tg_compile(graph_of_pair(&ops[0]), NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "pair: an output was left unwritten");
    assert_null(tg_compile(graph_of_pair(&ops[1]), NULL, &err));
    assert_error(&err, TG_ERROR_SHAPE, "gives f32[batch] but was rewritten to i32[batch]");
    assert_null(tg_compile(graph_of_pair(&ops[2]), NULL, &err));
    assert_error(&err, TG_ERROR_LIMIT, "nest more than 32 deep");
    assert_null(graph_of_pair(&ops[3]));
    assert_error(&err, TG_ERROR_ARGUMENT, "needs `infer`, and `kernel` or `decompose`");
    tg_op vanishing = butterfly;
    vanishing.flags = TG_OP_BARRIER;
    assert_null(graph_of_pair(&vanishing));
    assert_error(&err, TG_ERROR_ARGUMENT, "a barrier needs `kernel`");
    assert_null(graph_of_pair(&pure));
    assert_error(&err, TG_ERROR_ARGUMENT, "cannot take 2 inputs");

    tg_scope_begin(trace, "here");
    tg_output(trace, "y", noted(&pure, "!", tg_scalar(trace, TG_F32, 0)));
    tg_run(runner_for(finish()), &err);
    assert_error(&err, TG_ERROR_UNSUPPORTED, "pure in here: it was told to fail");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(a_kernel_runs_and_equal_nodes_merge),
        workbench_test(barriers_are_not_merged_or_folded),
        workbench_test(effects_run_in_the_order_of_tracing),
        workbench_test(a_decomposition_gives_the_meaning),
        workbench_test(a_faulty_op_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
