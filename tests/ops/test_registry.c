/* What holds for all ops. */
#include "ops/harness.h"

static void every_op_is_listed_once_and_complete(void **state) {
    (void)state;
    int without_meaning = 0;
    for (int i = 0; tg_op_at(i); i++) {
        const tg_op *op = tg_op_at(i);
        assert_ptr_equal(tg_op_find(op->name), op);
        assert_false(op->kernel && op->decompose);
        assert_true(op->infer || !(op->kernel || op->decompose));
        without_meaning += !op->kernel && !op->decompose;
        for (int attr = 0; attr < op->attr_count; attr++)
            assert_true(op->attrs[attr].name && op->attrs[attr].type);
    }
    assert_int_equal(without_meaning, 8); /* the four sources, cond, scan, while and bind_size */
    assert_non_null(tg_op_find("attention"));
    assert_null(tg_op_find("einsum"));
    assert_null(tg_op_find(NULL));
    assert_null(tg_op_at(-1));
}

static tg_attr random_attr(uint64_t *seed, tg_attr_type type) {
    tg_attr attr = {.dims = {0}};
    if (type == TG_ATTR_DIMS) {
        attr.dims.rank = (int)random_between(seed, 0, 2);
        for (int i = 0; i < attr.dims.rank; i++)
            attr.dims.dims[i] = tg_dim_of(random_between(seed, -1, 2));
    } else if (type == TG_ATTR_FLOAT) {
        attr.real = 0.5;
    } else if (type == TG_ATTR_STRING) {
        attr.string = "text";
    } else if (type == TG_ATTR_GRAPH) {
        attr.graph = NULL;
    } else if (type == TG_ATTR_DTYPE) {
        attr.integer = random_between(seed, 0, TG_F64 + 1);
    } else if (random_bits(seed) % 2) {
        attr.integer = random_between(seed, type == TG_ATTR_BOOL ? 0 : -1, 1);
    }
    return attr;
}

/* Often like the last operand, or else few nodes would be accepted. */
static tg_var random_operand(uint64_t *seed, tg_view *last) {
    static const tg_dtype dtypes[] = {TG_F32, TG_F32, TG_F32, TG_I64, TG_I64, TG_BOOL, TG_U32};
    if (!last->dtype || random_bits(seed) % 2)
        last->dtype = dtypes[random_bits(seed) % COUNT(dtypes)];
    if (random_bits(seed) % 2)
        last->rank = (int)random_between(seed, 0, 4);
    for (int axis = 0; axis < last->rank; axis++)
        if (random_bits(seed) % 4 == 0)
            last->shape[axis] = random_between(seed, 0, 3);
    const tg_view values = random_view(arena, seed, *last);
    for (int64_t i = 0; values.dtype == TG_I64 && i < tg_view_count(values); i++)
        ((int64_t *)values.data)[i] = random_between(seed, -1, 2);
    return tg_constant(trace, values);
}

/* Returns whether the node was accepted. If it was, only an index or a check fails its run. */
static bool try_random_node(const tg_op *op, uint64_t *seed) {
    begin_trace();
    tg_attr attrs[8];
    for (int i = 0; i < op->attr_count; i++)
        attrs[i] = random_attr(seed, op->attrs[i].type);
    tg_var inputs[8];
    tg_view last = {.rank = 2, .shape = {2, 2, 2, 2}};
    const int count =
        (int)random_between(seed, op->min_inputs, op->max_inputs < 0 ? 3 : op->max_inputs);
    for (int i = 0; i < count; i++)
        inputs[i] = random_operand(seed, &last);
    tg_var outputs[2];
    tg_apply(trace, op, attrs, inputs, count, outputs, random_bits(seed) % 4 ? 1 : 2);
    const bool accepted = !tg_trace_error(trace)->code;
    tg_error err = {0};
    if (accepted && !tg_eval(arena, outputs[0], &err))
        assert_error(&err, op == tg_op_find("stream_end") ? TG_ERROR_SHAPE : TG_ERROR_INDEX, "");
    end_trace();
    return accepted;
}

static void any_node_is_refused_or_runs(void **state) {
    (void)state;
    uint64_t seed = 1;
    int accepted = 0;
    for (int i = 0; tg_op_at(i); i++) {
        const tg_op *op = tg_op_at(i);
        int runs = 0;
        for (int attempt = 0; (op->kernel || op->decompose) && attempt < 3000 && runs < 20;
             attempt++)
            runs += try_random_node(op, &seed);
        accepted += runs;
    }
    assert_true(accepted > 1200);
}

/* Calls each builder that has logic of its own. It works for an f32[2,2,2,2]. */
static tg_var call_builders(tg_trace *t, tg_var x) {
    const tg_var matrix = tg_index(tg_index(x, 0, 0), 0, -1);
    const tg_var indices = tg_argmax(matrix, 0);
    const tg_var start = tg_argmin(indices, 0);
    const tg_var places = tg_sort(x, 1, false).indices;
    const tg_weight weight = {.values = matrix};
    tg_var pair[2];
    tg_split(x, 0, pair, 2);
    x = tg_add(tg_concat(pair, 2, 0), tg_squeeze(tg_stack(&x, 1, 0), 0));
    x = tg_where(tg_greater(x, tg_number(0)), tg_clip(x, tg_number(0), x), tg_exp(x));
    x = tg_slice(tg_pad(tg_flip(x, 0), 1, TG_DIM(1), TG_DIM(0), tg_number(0)), 1, 1, TG_END, 1);
    x = tg_reshape(tg_flatten(tg_transpose(x, TG_ALL_AXES), 0, 1), TG_SHAPE(2, -1, 2, 2));
    x = tg_add(tg_cumsum(x, 0), tg_logsumexp(tg_variance(x, TG_AXES(0)), TG_ALL_AXES));
    x = tg_log_softmax(tg_softmax(tg_top_k(x, 2, 0).values, 0), 1);
    x = tg_scatter(tg_take(x, indices, 0), places, tg_gather(x, places, 1), 1);
    x = tg_dynamic_update(x, 0, start, tg_dynamic_slice(x, 0, start, TG_DIM(1)));
    x = tg_einsum("abcd,dd->abcd", (tg_var[]){tg_matmul(x, x), tg_weight_values(weight)}, 2);
    x = tg_add(tg_project(x, weight), tg_lookup(weight, indices));
    x = tg_normalize_layer(tg_normalize_rms(x, tg_none(), 1), tg_none(), tg_none(), 1);
    x = tg_attention(tg_rope(x, indices, NULL), x, x, &(tg_attention_options){.causal = true});
    tg_random_split(tg_random_key(t, 1), pair, 2);
    x = tg_add(x, tg_random_normal(pair[0], TG_F64, TG_SHAPE(2)));
    x = tg_add(x, tg_add(tg_iota(t, TG_F32, TG_DIM(2)), tg_dim_to_var(t, tg_var_dim(x, 0))));
    return tg_random_categorical(pair[1], x);
}

static void builders_are_harmless_after_an_error(void **state) {
    (void)state;
    const tg_var strays[] = {tg_none(), tg_number(1), tg_neg(tg_none())};
    for (size_t i = 0; i < COUNT(strays); i++) {
        assert_false(tg_is_none(call_builders(NULL, strays[i])));
        assert_false(tg_is_none(tg_cache_append(strays[i], strays[i], strays[i])));
        assert_refused(tg_output(trace, "y", call_builders(trace, strays[i])), TG_ERROR_ARGUMENT,
                       "");
    }
    begin_trace();
    const tg_var x = given("f32[2,2,2,2]");
    tg_trace_fail(trace, TG_ERROR_IO, "first", "cause");
    call_builders(trace, x);
    check_refused(TG_ERROR_IO, "first: cause", HERE);
}

static tg_graph *trace_builders(tg_allocator allocator, bool batched, tg_error *err) {
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, err);
    const tg_shape shape = TG_SHAPE(batched ? tg_batch(t) : tg_dim_of(2), 2, 2, 2);
    tg_output(t, "y", call_builders(t, tg_input(t, "x", TG_F32, shape)));
    return tg_trace_finish(t, err);
}

static void trace_symbolic_sizes(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_graph_free(trace_builders(allocator, true, err));
}

static void trace_and_decompose(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_graph *graph = trace_builders(allocator, false, err);
    tg_plan_free(tg_compile(graph, &(tg_compile_options){.reference = true}, err));
    tg_graph_free(graph);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    assert_true(fail_each_allocation(trace_symbolic_sizes, NULL) > 0);
    assert_true(fail_each_allocation(trace_and_decompose, NULL) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_is_listed_once_and_complete),
        cmocka_unit_test(any_node_is_refused_or_runs),
        cmocka_unit_test(builders_are_harmless_after_an_error),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
