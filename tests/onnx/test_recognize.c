/* Each pattern is traced as an exporter spells it, and must give the same results once fused. */
#include "graph/workbench.h"
#include "onnx/recognize.h"
#include "ops/ops.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { BATCH = 2, HEADS = 4, SIZE = 8 };

/* The symbols' sizes in the next comparison. */
static int64_t token_count, past_count;

static tg_dim tokens(void) {
    return tg_symbol(trace, "tokens");
}

static tg_dim keys(void) {
    return tg_dim_add(tg_symbol(trace, "past"), tokens());
}

static tg_var input(const char *name, tg_shape shape) {
    return tg_input(trace, name, TG_F32, shape);
}

static tg_var times(tg_var x, double factor) {
    return tg_mul(x, tg_number(factor));
}

static tg_var plus(tg_var x, double term) {
    return tg_add(x, tg_number(term));
}

static const tg_node *find_op(const tg_graph *graph, const char *name) {
    for (int i = 0; i < tg_graph_node_count(graph); i++)
        if (!strcmp(tg_graph_node_at(graph, i)->op->name, name))
            return tg_graph_node_at(graph, i);
    return NULL;
}

/* Bools are false at the start of the first row, and throughout the second. */
static tg_view values_for(const tg_fact *fact) {
    int64_t shape[TG_MAX_RANK];
    for (int axis = 0; axis < fact->shape.rank; axis++) {
        char name[32];
        tg_dim_format(fact->shape.dims[axis], name, sizeof name);
        shape[axis] = tg_dim_is_known(fact->shape.dims[axis])
                          ? fact->shape.dims[axis].value
                          : (strstr(name, "tokens") ? token_count : 0) +
                                (strstr(name, "past") ? past_count : 0);
    }
    const tg_view values = random_values(tg_view_of(NULL, fact->dtype, fact->shape.rank, shape));
    if (fact->dtype == TG_BOOL && fact->shape.rank == 2) {
        memset(values.data, 0, (size_t)shape[1] * 2 / 3);
        memset((bool *)values.data + shape[1], 0, (size_t)shape[1]);
    }
    return values;
}

static void compare(const tg_graph *graph, const tg_graph *fused) {
    static const int64_t sizes[][2] = {{5, 0}, {1, 7}, {70, 230}};
    tg_runner *runners[] = {runner_for(graph), runner_for(fused)};
    for (size_t size = 0; size < COUNT(sizes); size++) {
        token_count = sizes[size][0];
        past_count = sizes[size][1];
        for (int i = 0; i < tg_graph_input_count(graph); i++) {
            const tg_view values =
                values_for(tg_graph_fact(graph, tg_graph_input_at(graph, i)->outlet));
            tg_set_input_at(runners[0], i, values, &err);
            tg_set_input_at(runners[1], i, values, &err);
        }
        tg_run(runners[0], &err);
        tg_run(runners[1], &err);
        const tg_view expected = output(runners[0], "y");
        assert_close(output(runners[1], "y"), expected, expected.dtype == TG_F16 ? 4e-3 : 2e-5);
    }
}

/* Finishes the trace with `y`, and gives the recognized graph, which computes the same. */
static const tg_graph *recognized(tg_var y) {
    tg_output(trace, "y", y);
    const tg_graph *graph = finish();
    const tg_graph *fused = keep_graph(tgi_onnx_recognize(graph, &err));
    assert_ok(&err);
    compare(graph, fused);
    return fused;
}

/* The graph has nothing but inputs, constants and `op`. */
static void assert_becomes(tg_var y, const char *op) {
    const tg_graph *graph = recognized(y);
    assert_non_null(find_op(graph, op));
    for (int i = 0; i < tg_graph_node_count(graph); i++) {
        const tg_node *node = tg_graph_node_at(graph, i);
        if (node->input_count && node->op != &tgi_op_broadcast && node->op != &tgi_op_reshape)
            assert_string_equal(node->op->name, op);
    }
}

static void assert_lacks(tg_var y, const char *op) {
    assert_null(find_op(recognized(y), op));
}

static tg_var rows(void) {
    return input("x", TG_SHAPE(BATCH, tokens(), SIZE));
}

static tg_var raised_erf(tg_var x, double root) {
    return plus(tg_erf(tg_div(x, tg_number(root))), 1);
}

static void exact_gelu_is_found_in_any_order(void **state) {
    (void)state;
    tg_var x = rows();
    assert_becomes(times(tg_mul(x, raised_erf(x, sqrt(2))), 0.5), "gelu");
    x = rows();
    assert_becomes(tg_mul(times(x, 0.5), raised_erf(x, sqrt(2))), "gelu");
    x = rows();
    assert_becomes(tg_mul(tg_div(plus(tg_erf(times(x, sqrt(0.5))), 1), tg_number(2)), x), "gelu");
}

static tg_var tanh_gelu(tg_var x, double cubic) {
    const tg_var inner = tg_add(x, times(tg_mul(tg_square(x), x), cubic));
    return tg_mul(times(x, 0.5), plus(tg_tanh(times(inner, 0.7978845608)), 1));
}

static void tanh_gelu_and_silu_are_found(void **state) {
    (void)state;
    assert_becomes(tanh_gelu(rows(), 0.044715), "gelu_tanh");
    tg_var x = rows();
    const tg_var factored = tg_mul(times(x, 0.7978845608), plus(tg_mul(times(x, 0.044715), x), 1));
    assert_becomes(tg_mul(times(x, 0.5), plus(tg_tanh(factored), 1)), "gelu_tanh");
    x = rows();
    assert_becomes(tg_mul(tg_sigmoid(x), x), "silu");
}

static void other_activations_are_left(void **state) {
    (void)state;
    tg_var x = rows();
    assert_lacks(times(tg_mul(x, raised_erf(x, 1.4142)), 0.5), "gelu");
    x = rows();
    assert_lacks(times(tg_mul(x, raised_erf(x, sqrt(2))), 0.6), "gelu");
    x = rows();
    assert_lacks(times(tg_mul(x, raised_erf(tg_neg(x), sqrt(2))), 0.5), "gelu");
    assert_lacks(tanh_gelu(rows(), 0.0447), "gelu_tanh");
    x = rows();
    assert_lacks(tg_mul(x, tg_sigmoid(times(x, 1.702))), "silu");
    x = rows();
    assert_lacks(tg_div(x, tg_sigmoid(x)), "silu");
    x = rows();
    const tg_var gate = tg_sigmoid(x);
    assert_lacks(tg_add(tg_mul(x, gate), gate), "silu");
    x = rows();
    const tg_var halves = tg_full(trace, TG_F32, TG_SHAPE(3, 1, 1, 1), 0.5);
    assert_lacks(tg_mul(tg_mul(x, raised_erf(x, sqrt(2))), halves), "gelu");
}

static tg_var centre(tg_var x, int axis) {
    return tg_sub(x, tg_mean(x, TG_KEEP_AXES(axis)));
}

static tg_var mean_square(tg_var x, int axis) {
    return plus(tg_mean(tg_mul(x, x), TG_KEEP_AXES(axis)), 1e-2);
}

static tg_var standardize(tg_var x, int axis) {
    x = centre(x, axis);
    return tg_div(x, tg_sqrt(mean_square(x, axis)));
}

static tg_var affine(tg_var x, tg_shape shape) {
    x = tg_mul(x, input("weight", shape));
    return tg_add(input("bias", shape), x);
}

static void norms_are_found(void **state) {
    (void)state;
    assert_becomes(affine(standardize(rows(), -1), TG_SHAPE(SIZE)), "layer_norm");
    assert_becomes(affine(standardize(rows(), -1), TG_SHAPE(1, 1, SIZE)), "layer_norm");
    assert_becomes(standardize(rows(), -1), "layer_norm");
    tg_var x = rows();
    assert_becomes(tg_mul(centre(x, -1), tg_rsqrt(mean_square(centre(x, -1), -1))), "layer_norm");
    x = rows();
    x = tg_mul(x, tg_div(tg_number(1), tg_sqrt(mean_square(x, -1))));
    assert_becomes(tg_mul(input("weight", TG_SHAPE(SIZE)), x), "rms_norm");
    x = rows();
    assert_becomes(tg_mul(x, tg_pow(mean_square(x, -1), tg_number(-0.5))), "rms_norm");
}

static void other_norms_are_left(void **state) {
    (void)state;
    assert_lacks(standardize(input("x", TG_SHAPE(SIZE, SIZE)), 0), "layer_norm");
    tg_var x = rows();
    assert_lacks(tg_mul(x, tg_sqrt(mean_square(x, -1))), "rms_norm");
    x = rows();
    assert_lacks(tg_div(x, tg_sqrt(tg_sum(tg_square(x), TG_KEEP_AXES(-1)))), "rms_norm");
    x = rows();
    assert_lacks(tg_div(x, tg_sqrt(mean_square(centre(x, -1), -1))), "layer_norm");
    x = input("x", TG_SHAPE(SIZE, SIZE));
    assert_lacks(tg_div(x, tg_sqrt(tg_mean(tg_square(x), TG_AXES(-1)))), "rms_norm");
    /* A weight for each row, and not each column, stays outside. */
    x = affine(standardize(input("x", TG_SHAPE(SIZE, SIZE)), -1), TG_SHAPE(SIZE, 1));
    assert_non_null(find_op(recognized(x), "mul"));
}

static tg_var rotate(bool repeats_angles, bool negates) {
    const tg_var x = input("x", TG_SHAPE(BATCH, HEADS, tokens(), SIZE));
    const tg_var half = input("angles", TG_SHAPE(1, tokens(), SIZE / 2));
    const tg_var angles = tg_concat((tg_var[]){half, repeats_angles ? half : tg_abs(half)}, 2, -1);
    const tg_var second = tg_slice(x, -1, SIZE / 2, TG_END, 1);
    const tg_var parts[] = {negates ? tg_neg(second) : second, tg_slice(x, -1, 0, SIZE / 2, 1)};
    const tg_var moved = tg_mul(tg_expand_dims(tg_sin(angles), 1), tg_concat(parts, 2, -1));
    return tg_add(tg_mul(x, tg_expand_dims(times(tg_cos(angles), 1.5), 1)), moved);
}

static void rope_needs_equal_halves(void **state) {
    (void)state;
    assert_non_null(find_op(recognized(rotate(true, true)), "rope"));
    assert_lacks(rotate(false, true), "rope");
    assert_lacks(rotate(true, false), "rope");
}

typedef struct heads {
    tg_var q, k, v;
    tg_var padding; /* bools [batch, 1, 1, keys] */
} heads;

static heads heads_of(tg_dtype dtype, int key_heads) {
    heads made = {tg_input(trace, "q", dtype, TG_SHAPE(BATCH, HEADS, tokens(), SIZE))};
    input("past", TG_SHAPE(tg_symbol(trace, "past")));
    made.k = tg_input(trace, "k", dtype, TG_SHAPE(BATCH, key_heads, keys(), SIZE));
    made.v = tg_input(trace, "v", dtype, TG_SHAPE(BATCH, key_heads, keys(), SIZE));
    made.padding = tg_reshape(tg_input(trace, "padding", TG_BOOL, TG_SHAPE(BATCH, keys())),
                              TG_SHAPE(BATCH, 1, 1, keys()));
    return made;
}

static tg_var product(heads in) {
    return tg_matmul(in.q, tg_swap_axes(in.k, -1, -2));
}

static tg_var mix(heads in, tg_var scores, bool guards) {
    const tg_var weights = tg_softmax(scores, -1);
    return tg_matmul(guards ? tg_where(tg_is_nan(weights), tg_number(0), weights) : weights, in.v);
}

/* The queries' positions as a column, moved by `shift`. */
static tg_var places(int shift) {
    const tg_dim first = tg_dim_add(tg_symbol(trace, "past"), tg_dim_of(shift));
    return tg_expand_dims(tg_add(tg_iota(trace, TG_I64, tokens()), tg_dim_to_var(trace, first)), 1);
}

static tg_var key_indices(void) {
    return tg_expand_dims(tg_iota(trace, TG_I64, keys()), 0);
}

static tg_var causal(int shift) {
    return tg_less_equal(key_indices(), places(shift));
}

static tg_var hiding(tg_var shown, double score) {
    return tg_where(shown, tg_number(0), tg_number(score));
}

/* `operands` has the initials of the optional ones: positions, mask and bias. */
static const tg_graph *assert_attention(tg_var y, const char *operands) {
    const tg_graph *graph = recognized(y);
    const tg_node *node = find_op(graph, "attention");
    assert_non_null(node);
    assert_null(find_op(graph, "softmax"));
    char found[4] = "";
    for (int i = 0, count = 0; i < 3; i++)
        if (node->attrs[TGI_ATTENTION_HAS_POSITIONS + i].integer)
            found[count++] = "pmb"[i];
    assert_string_equal(found, operands);
    return graph;
}

static void the_scale_may_be_anywhere(void **state) {
    (void)state;
    heads in = heads_of(TG_F32, HEADS);
    assert_attention(mix(in, tg_div(product(in), tg_number(3)), false), "");
    in = heads_of(TG_F32, HEADS);
    const tg_var flat = tg_swap_axes(tg_flatten(in.k, 0, 1), 1, 2);
    const tg_var turned = tg_reshape(flat, TG_SHAPE(BATCH, HEADS, SIZE, keys()));
    const tg_var scores = tg_matmul(times(in.q, 0.6), times(turned, 0.7));
    const tg_graph *graph = assert_attention(mix(in, scores, true), "");
    assert_null(find_op(graph, "mul"));
    assert_null(find_op(graph, "transpose"));
    in = heads_of(TG_F32, HEADS);
    assert_attention(mix(in, times(tg_add(product(in), tg_cast(in.padding, TG_F32)), 2), false),
                     "mb");
    in = heads_of(TG_F16, HEADS);
    assert_attention(mix(in, times(product(in), 0.3), false), "");
}

static void causal_masks_become_positions(void **state) {
    (void)state;
    heads in = heads_of(TG_F32, HEADS);
    assert_attention(mix(in, tg_add(product(in), hiding(causal(0), -FLT_MAX)), false), "p");
    in = heads_of(TG_F32, HEADS);
    const tg_var is_future = tg_greater(key_indices(), places(0));
    assert_attention(mix(in, tg_where(is_future, tg_number(-1e9), product(in)), false), "p");
    in = heads_of(TG_F32, HEADS);
    const tg_var is_below = tg_less(tg_sub(key_indices(), places(0)), tg_number(1));
    const tg_var is_zero = tg_equal(tg_cast(is_below, TG_F32), tg_number(0));
    const tg_var bias = tg_where(is_zero, tg_number(-INFINITY), tg_number(0));
    assert_attention(mix(in, tg_add(bias, product(in)), false), "p");
    in = heads_of(TG_F32, HEADS);
    const tg_var all = tg_full(trace, TG_BOOL, TG_SHAPE(BATCH, 1, tokens(), keys()), true);
    assert_attention(mix(in, tg_add(product(in), hiding(all, -FLT_MAX)), true), "");
    for (int is_whole = 0; is_whole < 2; is_whole++) {
        in = heads_of(TG_F32, HEADS);
        const tg_var last = plus(tg_cast(places(0), TG_F32), is_whole ? 1 : 0.5);
        const tg_var shown = tg_less(tg_cast(key_indices(), TG_F32), last);
        assert_attention(mix(in, tg_add(product(in), hiding(shown, -INFINITY)), true),
                         is_whole ? "p" : "m");
    }
    /* This one hides the past. */
    in = heads_of(TG_F32, HEADS);
    assert_attention(mix(in, tg_add(product(in), hiding(tg_not(causal(0)), -INFINITY)), true), "m");
}

static void blind_rows_keep_their_meaning(void **state) {
    (void)state;
    static const double scores[] = {-FLT_MAX, -1e9, -INFINITY};
    static const char *const operands[][2] = {{"pb", "p"}, {"mb", "m"}, {"pmb", "pm"}};
    for (int form = 0; form < 36; form++) {
        const bool guards = form & 1, replaces = form & 2;
        const double score = scores[form / 4 % 3];
        const int kind = form / 12;
        const heads in = heads_of(TG_F32, HEADS);
        const tg_var shown = kind == 0   ? causal(-2)
                             : kind == 1 ? in.padding
                                         : tg_and(causal(0), in.padding);
        const tg_var masked = replaces ? tg_where(shown, product(in), tg_number(score))
                                       : tg_add(product(in), hiding(shown, score));
        assert_attention(mix(in, masked, guards), operands[kind][guards && isinf(score)]);
    }
    /* The scale makes this score infinite. */
    const heads in = heads_of(TG_F32, HEADS);
    assert_attention(mix(in, times(tg_add(product(in), hiding(in.padding, -FLT_MAX)), 2), true),
                     "m");
}

static void other_changes_become_a_bias(void **state) {
    (void)state;
    heads in = heads_of(TG_F32, HEADS);
    assert_attention(mix(in, tg_add(product(in), hiding(in.padding, -3)), false), "mb");
    in = heads_of(TG_F32, HEADS);
    tg_var scores = tg_add(product(in), input("bias", TG_SHAPE(HEADS, tokens(), keys())));
    assert_attention(mix(in, tg_add(scores, hiding(in.padding, -INFINITY)), false), "b");
    in = heads_of(TG_F32, HEADS);
    scores = tg_where(causal(0), product(in), tg_number(-FLT_MAX));
    assert_attention(mix(in, tg_add(scores, hiding(in.padding, -FLT_MAX)), false), "mb");
}

static void leading_axes_may_be_merged(void **state) {
    (void)state;
    for (int masks = 0; masks < 3; masks++) {
        heads in = heads_of(TG_F32, HEADS);
        in.q = tg_flatten(in.q, 0, 1);
        in.k = tg_flatten(in.k, 0, 1);
        in.v = tg_flatten(in.v, 0, 1);
        const tg_shape shape = TG_SHAPE(BATCH, HEADS, tokens(), keys());
        const tg_var bias = hiding(in.padding, -FLT_MAX);
        tg_var scores = product(in);
        if (masks == 1)
            scores = tg_flatten(tg_add(tg_reshape(scores, shape), bias), 0, 1);
        if (masks == 2)
            scores = tg_add(scores, tg_flatten(tg_broadcast(bias, shape), 0, 1));
        assert_attention(mix(in, scores, false), (const char *[]){"", "mb", "b"}[masks]);
    }
    const tg_var x = rows();
    assert_attention(mix((heads){x, x, x}, product((heads){x, x, x}), false), "");
}

static tg_var repeat_heads(tg_var x, int axis) {
    x = tg_broadcast(tg_expand_dims(x, axis), TG_SHAPE(BATCH, 2, 2, keys(), SIZE));
    return tg_flatten(x, 1, 2);
}

static void repeated_heads_are_read_once(void **state) {
    (void)state;
    /* On axis 1 the whole list of heads repeats, which is no grouping. */
    for (int axis = 1; axis <= 2; axis++) {
        heads in = heads_of(TG_F32, 2);
        in.k = repeat_heads(in.k, axis);
        in.v = repeat_heads(in.v, axis);
        const tg_graph *graph = assert_attention(mix(in, product(in), false), "");
        assert_int_equal(find_op(graph, "broadcast") != NULL, axis == 1);
    }
    const heads in = heads_of(TG_F32, 1);
    assert_null(find_op(assert_attention(mix(in, product(in), false), ""), "broadcast"));
}

static void other_products_are_left(void **state) {
    (void)state;
    heads in = heads_of(TG_F32, HEADS);
    const tg_var weights = tg_softmax(product(in), -1);
    tg_output(trace, "weights", weights);
    assert_lacks(tg_matmul(weights, in.v), "attention");
    in = heads_of(TG_F32, HEADS);
    assert_lacks(tg_matmul(tg_softmax(product(in), -2), in.v), "attention");
    in = heads_of(TG_F32, HEADS);
    assert_lacks(mix(in, tg_where(in.padding, product(in), tg_number(-2)), false), "attention");
    in = heads_of(TG_F32, HEADS);
    assert_lacks(mix(in, tg_tanh(product(in)), false), "attention");
    in = heads_of(TG_F32, HEADS);
    const tg_var wider = input("bias", TG_SHAPE(3, 1, 1, 1, keys()));
    assert_lacks(mix(in, tg_add(product(in), wider), false), "attention");
}

static void silu_branch(tg_trace *body, void *x, tg_var *results) {
    (void)body;
    results[0] = tg_mul(*(tg_var *)x, tg_sigmoid(*(tg_var *)x));
}

static void branches_are_searched(void **state) {
    (void)state;
    tg_var x = rows(), y;
    tg_cond(tg_input(trace, "choice", TG_BOOL, TG_SCALAR), silu_branch, silu_branch, &x, &y, 1);
    const tg_node *node = find_op(recognized(y), "cond");
    assert_non_null(find_op(node->attrs[0].graph, "silu"));
}

static void recognize_with(tg_allocator allocator, void *context, tg_error *error) {
    (void)context;
    tg_trace *outer = trace;
    trace = tg_trace_new_with(&(tg_trace_options){.allocator = allocator}, error);
    heads in = heads_of(TG_F32, HEADS);
    in.q = tanh_gelu(standardize(in.q, -1), 0.044715);
    const tg_var bias = hiding(tg_and(causal(0), in.padding), -FLT_MAX);
    tg_output(trace, "y", mix(in, tg_add(product(in), bias), true));
    tg_graph *graph = tg_trace_finish(trace, error);
    tg_graph_free(tgi_onnx_recognize(graph, error));
    tg_graph_free(graph);
    trace = outer;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    assert_true(fail_each_allocation(recognize_with, NULL) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(exact_gelu_is_found_in_any_order),
        workbench_test(tanh_gelu_and_silu_are_found),
        workbench_test(other_activations_are_left),
        workbench_test(norms_are_found),
        workbench_test(other_norms_are_left),
        workbench_test(rope_needs_equal_halves),
        workbench_test(the_scale_may_be_anywhere),
        workbench_test(causal_masks_become_positions),
        workbench_test(blind_rows_keep_their_meaning),
        workbench_test(other_changes_become_a_bias),
        workbench_test(leading_axes_may_be_merged),
        workbench_test(repeated_heads_are_read_once),
        workbench_test(other_products_are_left),
        workbench_test(branches_are_searched),
        workbench_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
