/* Attention, and the cache that it reads. */
#include "ops/rules.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { QUERIES, KEYS, VALUES, FIRST_OPTIONAL, MAX_INPUTS = FIRST_OPTIONAL + 3 };
enum { BATCH, HEADS, TOKENS, SIZE };

static bool check_heads(const tg_inference *inference, tg_error *err) {
    tg_trace *trace = inference->trace;
    const tg_fact *const *inputs = inference->inputs;
    for (int i = QUERIES; i <= VALUES; i++)
        if (inputs[i]->shape.rank != 4)
            return tgi_refuse(err, "queries, keys and values must have rank 4");
    if (!tg_dtype_is_float(inputs[KEYS]->dtype) || inputs[VALUES]->dtype != inputs[KEYS]->dtype)
        return tgi_refuse(err, "keys and values must have one float dtype");
    const tg_dim *queries = inputs[QUERIES]->shape.dims;
    const tg_dim *keys = inputs[KEYS]->shape.dims;
    if (!tgi_guard_equal(trace, queries[BATCH], keys[BATCH]) ||
        !tgi_guard_equal(trace, queries[SIZE], keys[SIZE]))
        return tgi_refuse(err, "queries and keys differ in batch or in their last axis");
    if (!tgi_guard_shapes(trace, &inputs[KEYS]->shape, &inputs[VALUES]->shape, SIZE))
        return tgi_refuse(err, "keys and values may differ only in their last axis");
    return (tgi_guard_at_most(trace, tg_dim_of(1), keys[HEADS]) &&
            tgi_guard_equal(trace, tg_dim_mul(tg_dim_div(queries[HEADS], keys[HEADS]), keys[HEADS]),
                            queries[HEADS])) ||
           tgi_refuse(err, "the keys' heads must divide the queries'");
}

/* Checks the forward op's inputs, which `others` follow, and gives the shape of its result. */
static bool check_attention(const tg_inference *inference, int others, tg_shape *result,
                            tg_error *err) {
    const tg_fact *queries = inference->inputs[QUERIES];
    const tg_attr *attrs = inference->attrs;
    if (!tgi_check_wide(queries, err) || !check_heads(inference, err))
        return false;
    if (!(fabs(attrs[TGI_ATTENTION_SCALE].real) <= (queries->dtype == TG_F64 ? DBL_MAX : FLT_MAX)))
        return tg_fail(err, TG_ERROR_ARGUMENT, "the scale must be finite");
    const bool has_positions = attrs[TGI_ATTENTION_HAS_POSITIONS].integer;
    const bool has_mask = attrs[TGI_ATTENTION_HAS_MASK].integer;
    const bool has_bias = attrs[TGI_ATTENTION_HAS_BIAS].integer;
    if (inference->input_count != FIRST_OPTIONAL + has_positions + has_mask + has_bias + others)
        return tg_fail(err, TG_ERROR_ARGUMENT, "the inputs are not those that the attributes name");

    tg_trace *trace = inference->trace;
    const tg_fact *const *next = inference->inputs + FIRST_OPTIONAL;
    tg_shape shape = queries->shape;
    if (has_positions &&
        !tgi_guard_fact(trace, *next++, TG_I64, TG_SHAPE(shape.dims[BATCH], shape.dims[TOKENS])))
        return tgi_refuse(err, "the positions must be i64 [batch, tokens]");
    shape.dims[SIZE] = inference->inputs[KEYS]->shape.dims[TOKENS];
    if (has_mask && !tgi_guard_fact(trace, *next++, TG_BOOL, shape))
        return tgi_refuse(err, "the mask must be bool [batch, heads, tokens, keys]");
    if (has_bias && !tgi_guard_fact(trace, *next, queries->dtype, shape))
        return tgi_refuse(err, "the bias must be [batch, heads, tokens, keys] like the queries");
    shape.dims[SIZE] = inference->inputs[VALUES]->shape.dims[SIZE];
    *result = shape;
    return true;
}

static bool infer_attention(const tg_inference *inference, tg_error *err) {
    tg_shape shape;
    return check_attention(inference, 0, &shape, err) &&
           tgi_infer_result(inference, inference->inputs[QUERIES]->dtype, &shape);
}

/* `rows [batch, heads, tokens, k]` as one matrix for each of `kv_heads`. */
static tg_var group_rows(tg_var rows, tg_dim kv_heads) {
    const tg_shape shape = tg_var_shape(rows);
    const tg_dim *dims = shape.dims;
    const tg_dim count = tg_dim_mul(tg_dim_div(dims[HEADS], kv_heads), dims[TOKENS]);
    return tg_reshape(rows, TG_SHAPE(dims[BATCH], kv_heads, count, dims[SIZE]));
}

tg_var tgi_multiply_grouped(tg_var rows, tg_var matrices) {
    tg_shape shape = tg_var_shape(rows);
    shape.dims[SIZE] = tg_var_dim(matrices, SIZE);
    return tg_reshape(tg_matmul(group_rows(rows, tg_var_dim(matrices, HEADS)), matrices), shape);
}

static tg_var finite_part(tg_var x) {
    return tg_where(tg_or(tg_is_nan(x), tg_is_inf(x)), tg_number(0), x);
}

/*
 * A weight of 0 times NaN or infinity is NaN. So the product takes only finite values, and each
 * infinity is then added to the queries that see one. A NaN counts as both infinities.
 */
static tg_var mix_seen_values(tg_var weights, tg_var values, tg_var seen) {
    const tg_dtype dtype = tg_var_dtype(weights);
    const tg_var is_nan = tg_is_nan(values);

    const tg_var sight = tg_broadcast(tg_cast(seen, dtype), tg_var_shape(weights));
    tg_var mixed = tgi_multiply_grouped(weights, finite_part(values));
    for (int sign = -1; sign <= 1; sign += 2) {
        const tg_var infinity = tg_number(copysign(INFINITY, sign));
        const tg_var marked = tg_cast(tg_or(is_nan, tg_equal(values, infinity)), dtype);
        const tg_var sees_one = tg_greater(tgi_multiply_grouped(sight, marked), tg_number(0));
        mixed = tg_where(sees_one, tg_add(mixed, infinity), mixed);
    }
    return mixed;
}

/* The weight of each key for each query. `*sight` tells which keys are seen, or is none if all. */
static tg_var weigh_keys(const tg_var *inputs, const tg_attr *attrs, tg_var *sight) {
    const tg_var queries = inputs[QUERIES];
    const tg_var keys = tg_cast(inputs[KEYS], tg_var_dtype(queries));
    const tg_var *next = inputs + FIRST_OPTIONAL;
    tg_var seen = tg_none();
    if (attrs[TGI_ATTENTION_HAS_POSITIONS].integer)
        seen = tg_less_equal(tg_iota(queries.trace, TG_I64, tg_var_dim(keys, TOKENS)),
                             tg_expand_dims(tg_expand_dims(*next++, 1), 3));
    if (attrs[TGI_ATTENTION_HAS_MASK].integer) {
        seen = tg_is_none(seen) ? *next : tg_and(seen, *next);
        next++;
    }

    tg_var scores = tg_mul(tgi_multiply_grouped(queries, tg_swap_axes(keys, TOKENS, SIZE)),
                           tg_number(attrs[TGI_ATTENTION_SCALE].real));
    if (attrs[TGI_ATTENTION_HAS_BIAS].integer)
        scores = tg_add(scores, *next);
    if (!tg_is_none(seen))
        scores = tg_where(seen, scores, tg_number(-INFINITY));
    /* A softmax, but a row of -infinity gives zeros. */
    const tg_var peak = tgi_peak(scores, TG_AXES(-1));
    const tg_var is_blind = tg_equal(peak, tg_number(-INFINITY));
    const tg_var weights = tg_exp(tg_sub(scores, tg_where(is_blind, tg_number(0), peak)));
    *sight = seen;
    return tg_div(weights, tg_where(is_blind, tg_number(1), tg_sum(weights, TG_KEEP_AXES(-1))));
}

static void decompose_attention(const tg_var *inputs, int input_count, const tg_attr *attrs,
                                tg_var *outputs) {
    (void)input_count;
    tg_var seen;
    const tg_var weights = weigh_keys(inputs, attrs, &seen);
    const tg_var values = tg_cast(inputs[VALUES], tg_var_dtype(weights));
    outputs[0] = tg_is_none(seen) ? tgi_multiply_grouped(weights, values)
                                  : mix_seen_values(weights, values, seen);
}

static const tg_attr_spec attention_attrs[] = {
    [TGI_ATTENTION_SCALE] = {"scale", TG_ATTR_FLOAT},
    [TGI_ATTENTION_HAS_POSITIONS] = {"has_positions", TG_ATTR_BOOL},
    [TGI_ATTENTION_HAS_MASK] = {"has_mask", TG_ATTR_BOOL},
    [TGI_ATTENTION_HAS_BIAS] = {"has_bias", TG_ATTR_BOOL},
    [TGI_ATTENTION_OF_BIAS] = {"of_bias", TG_ATTR_BOOL}, /* only for the backward op */
};

static bool infer_attention_backward(const tg_inference *inference, tg_error *err) {
    const tg_fact *const *inputs = inference->inputs;
    const int count = inference->input_count;
    const tg_dtype dtype = inputs[QUERIES]->dtype;
    tg_shape shape = {0};
    if (!check_attention(inference, 2, &shape, err))
        return false;
    if (!tgi_guard_fact(inference->trace, inputs[count - 2], dtype, shape) ||
        !tgi_guard_fact(inference->trace, inputs[count - 1], dtype, shape))
        return tgi_refuse(err, "the last two inputs must be like attention's result");
    const bool of_bias = inference->output_count == FIRST_OPTIONAL + 1 &&
                         inference->attrs[TGI_ATTENTION_HAS_BIAS].integer;
    if (inference->output_count != FIRST_OPTIONAL + of_bias ||
        inference->attrs[TGI_ATTENTION_OF_BIAS].integer != of_bias)
        return tg_fail(err, TG_ERROR_ARGUMENT,
                       "the outputs are not those that the attributes name");
    for (int i = 0; i < inference->output_count; i++)
        inference->outputs[i] = (tg_fact){dtype, inputs[i < FIRST_OPTIONAL ? i : count - 3]->shape};
    return true;
}

/* The transpose of `a` times `b`, summed over the query heads that share each of `kv_heads`. */
static tg_var multiply_across_queries(tg_var a, tg_var b, tg_dim kv_heads) {
    return tg_matmul(tg_swap_axes(group_rows(a, kv_heads), TOKENS, SIZE), group_rows(b, kv_heads));
}

static void decompose_attention_backward(const tg_var *inputs, int input_count,
                                         const tg_attr *attrs, tg_var *outputs) {
    const tg_var result = inputs[input_count - 2];
    const tg_var g = inputs[input_count - 1];
    const tg_dim kv_heads = tg_var_dim(inputs[KEYS], HEADS);
    const tg_var scale = tg_number(attrs[TGI_ATTENTION_SCALE].real);
    tg_var seen;
    const tg_var weights = weigh_keys(inputs, attrs, &seen);
    tg_var keys = tg_cast(inputs[KEYS], tg_var_dtype(g));
    tg_var values = tg_cast(inputs[VALUES], tg_var_dtype(g));
    if (!tg_is_none(seen)) {
        /* What is seen and not finite still spreads, through the weights or the result. */
        keys = finite_part(keys);
        values = finite_part(values);
    }
    const tg_var of_weights = tgi_multiply_grouped(g, tg_swap_axes(values, TOKENS, SIZE));
    tg_var of_scores =
        tg_mul(weights, tg_sub(of_weights, tg_sum(tg_mul(g, result), TG_KEEP_AXES(-1))));
    if (!tg_is_none(seen))
        of_scores = tg_where(seen, of_scores, tg_number(0));
    outputs[QUERIES] = tg_mul(tgi_multiply_grouped(of_scores, keys), scale);
    outputs[KEYS] = tg_mul(multiply_across_queries(of_scores, inputs[QUERIES], kv_heads), scale);
    outputs[VALUES] = multiply_across_queries(weights, g, kv_heads);
    if (attrs[TGI_ATTENTION_OF_BIAS].integer)
        outputs[FIRST_OPTIONAL] = of_scores;
}

const tg_op tgi_op_attention_backward = {.name = "attention_backward",
                                         TGI_ATTRS(attention_attrs),
                                         TGI_INPUTS(FIRST_OPTIONAL + 2, MAX_INPUTS + 2),
                                         .infer = infer_attention_backward,
                                         .decompose = decompose_attention_backward,
                                         .batch = tgi_batch_into_batch};

static bool attention_gradient(const tg_backward *backward) {
    const int count = backward->input_count;
    const bool of_bias =
        backward->attrs[TGI_ATTENTION_HAS_BIAS].integer && backward->wanted[count - 1];
    tg_attr attrs[TGI_COUNT(attention_attrs)] = {[TGI_ATTENTION_OF_BIAS] = {.integer = of_bias}};
    memcpy(attrs, backward->attrs, TGI_ATTENTION_OF_BIAS * sizeof *attrs);
    tg_var inputs[MAX_INPUTS + 2];
    memcpy(inputs, backward->inputs, (size_t)count * sizeof *inputs);
    inputs[count] = backward->outputs[0];
    inputs[count + 1] = backward->cotangents[0];
    tg_var gradients[FIRST_OPTIONAL + 1];
    tg_apply(inputs[0].trace, &tgi_op_attention_backward, attrs, inputs, count + 2, gradients,
             FIRST_OPTIONAL + of_bias);
    for (int i = 0; i < FIRST_OPTIONAL + of_bias; i++)
        backward->gradients[i < FIRST_OPTIONAL ? i : count - 1] = gradients[i];
    return true;
}

const tg_op tgi_op_attention = {.name = "attention",
                                .attrs = attention_attrs,
                                .attr_count = TGI_ATTENTION_OF_BIAS,
                                TGI_INPUTS(FIRST_OPTIONAL, MAX_INPUTS),
                                .infer = infer_attention,
                                .decompose = decompose_attention,
                                .gradient = attention_gradient,
                                .batch = tgi_batch_into_batch};

/* One position for several tokens is nearly always a start that was meant to count up. */
tg_var tgi_own_positions(const char *op, tg_var x, tg_var positions) {
    const tg_dim tokens = tg_var_dim(x, TOKENS);
    const tg_fact *fact = tgi_operand(op, positions);
    if (fact && !tgi_guard_equal(x.trace, tokens,
                                 fact->shape.rank ? tg_var_dim(positions, -1) : tg_dim_of(1)))
        return tg_trace_fail(x.trace, TG_ERROR_SHAPE, op,
                             "the positions must have one for each token of %s: %s",
                             tgi_fact_name(tgi_var_fact(x)).text, tgi_fact_name(fact).text);
    return tgi_fit(op, "the positions", positions, TG_SHAPE(tg_var_dim(x, BATCH), tokens));
}

/* A mask or a bias, with one element for each score. Neither may pass for the other. */
static tg_var per_score(tg_var x, tg_var queries, tg_dim keys, bool is_mask) {
    const tg_fact *fact = tgi_var_fact(x);
    if (fact && (is_mask ? fact->dtype != TG_BOOL : !tg_dtype_is_float(fact->dtype)))
        return tg_trace_fail(queries.trace, TG_ERROR_SHAPE, "attention", "%s: %s",
                             is_mask ? "the mask must be bools" : "the bias must be floats",
                             tgi_fact_name(fact).text);
    tg_shape shape = tg_var_shape(queries);
    shape.dims[SIZE] = keys;
    x = tgi_as_dtype("attention", queries.trace, x, is_mask ? TG_BOOL : tg_var_dtype(queries));
    return tgi_fit("attention", is_mask ? "the mask" : "the bias", x, shape);
}

tg_var tg_attention(tg_var queries, tg_var keys, tg_var values,
                    const tg_attention_options *options) {
    const tg_attention_options defaults = {0};
    options = options ? options : &defaults;
    tg_var inputs[MAX_INPUTS] = {queries, keys, values};
    tg_trace *trace = tgi_trace_of("attention", inputs, FIRST_OPTIONAL);
    const tg_fact *fact = tgi_float_operand("attention", "queries", queries, 4, 4);
    if (!trace || !fact || !tgi_float_operand("attention", "keys", keys, 4, 4) ||
        !tgi_float_operand("attention", "values", values, 4, 4))
        return tgi_failed_var(tgi_any_trace(inputs, FIRST_OPTIONAL));
    const tg_dtype stored = tgi_promote(tg_var_dtype(keys), tg_var_dtype(values));
    const tg_dim tokens = fact->shape.dims[TOKENS];
    const tg_dim size = fact->shape.dims[SIZE];
    const tg_dim key_count = tg_var_dim(keys, TOKENS);
    queries = tg_cast(queries, tgi_wide(fact->dtype));
    double scale = options->scale;
    if (scale == 0 && tg_dim_is_known(size)) {
        scale = 1 / sqrt((double)tgi_max(size.value, 1));
    } else if (scale == 0) {
        scale = 1;
        queries =
            tg_mul(queries, tg_rsqrt(tg_cast(tg_dim_to_var(trace, size), tgi_wide(fact->dtype))));
    }
    inputs[QUERIES] = queries;
    inputs[KEYS] = tg_cast(keys, stored);
    inputs[VALUES] = tg_cast(values, stored);

    tg_var positions = options->positions;
    if (options->causal && tg_is_none(positions))
        positions = tgi_count_from(trace, tg_dim_sub(key_count, tokens), tokens);
    const tg_attr attrs[] = {
        [TGI_ATTENTION_SCALE] = {.real = scale},
        [TGI_ATTENTION_HAS_POSITIONS] = {.integer = !tg_is_none(positions)},
        [TGI_ATTENTION_HAS_MASK] = {.integer = !tg_is_none(options->mask)},
        [TGI_ATTENTION_HAS_BIAS] = {.integer = !tg_is_none(options->bias)},
    };
    int count = FIRST_OPTIONAL;
    if (!tg_is_none(positions))
        inputs[count++] =
            tgi_fit("attention", "the positions", tgi_as_index("attention", trace, positions),
                    TG_SHAPE(fact->shape.dims[BATCH], tokens));
    if (!tg_is_none(options->mask))
        inputs[count++] = per_score(options->mask, queries, key_count, true);
    if (!tg_is_none(options->bias))
        inputs[count++] = per_score(options->bias, queries, key_count, false);
    return tg_cast(tg_apply_var(&tgi_op_attention, attrs, inputs, count), fact->dtype);
}

bool tgi_fail_position(int64_t position, int64_t capacity, tg_error *err) {
    return tg_fail(err, TG_ERROR_INDEX,
                   "position %" PRId64 " is outside a cache of capacity %" PRId64, position,
                   capacity);
}

static bool infer_cache_append(const tg_inference *inference, tg_error *err) {
    const tg_fact *cache = inference->inputs[0];
    const tg_fact *entries = inference->inputs[1];
    if (cache->shape.rank != 4 || entries->dtype != cache->dtype ||
        !tgi_guard_shapes(inference->trace, &cache->shape, &entries->shape, TOKENS))
        return tgi_refuse(err, "the entries must be [batch, heads, tokens, size] like the cache");
    const tg_dim *dims = entries->shape.dims;
    if (!tgi_guard_fact(inference->trace, inference->inputs[2], TG_I64,
                        TG_SHAPE(dims[BATCH], dims[TOKENS])))
        return tgi_refuse(err, "the positions must be i64 [batch, tokens]");
    return tgi_infer_result(inference, cache->dtype, &cache->shape);
}

static bool cache_append_kernel(const tg_kernel_call *call, tg_error *err) {
    const tg_view *cache = call->outputs;
    const tg_view *entries = &call->inputs[1];
    const int64_t *positions = call->inputs[2].data;
    const int64_t count = tgi_view_count(&call->inputs[2]);
    const int64_t tokens = entries->shape[TOKENS];
    for (int64_t i = 0; i < count; i++)
        if (positions[i] < 0 || positions[i] >= cache->shape[TOKENS])
            return tgi_fail_position(positions[i], cache->shape[TOKENS], err);
    tgi_view_copy(cache, &call->inputs[0]);
    for (int64_t i = 0; i < count; i++) {
        const tg_view cache_row = tgi_view_narrow(cache, BATCH, i / tokens, 1);
        const tg_view entry_row = tgi_view_narrow(entries, BATCH, i / tokens, 1);
        const tg_view slot = tgi_view_narrow(&cache_row, TOKENS, positions[i], 1);
        const tg_view entry = tgi_view_narrow(&entry_row, TOKENS, i % tokens, 1);
        tgi_view_copy(&slot, &entry);
    }
    return true;
}

static bool cache_append_gradient(const tg_backward *backward) {
    const tg_var places = tg_expand_dims(tg_expand_dims(backward->inputs[2], HEADS), SIZE);
    tgi_overwrite_gradients(backward->cotangents[0], places, TOKENS, &backward->gradients[0],
                            &backward->gradients[1]);
    return true;
}

const tg_op tgi_op_cache_append = {.name = "cache_append",
                                   TGI_INPUTS(3, 3),
                                   .infer = infer_cache_append,
                                   .kernel = cache_append_kernel,
                                   .gradient = cache_append_gradient,
                                   .batch = tgi_batch_into_batch};

tg_var tg_cache_append(tg_var cache, tg_var entries, tg_var positions) {
    const char *op = tgi_op_cache_append.name;
    tg_var inputs[] = {cache, entries, positions};
    if (!tgi_trace_of(op, inputs, 2) || !tgi_float_operand(op, "the cache", cache, 4, 4) ||
        !tgi_float_operand(op, "entries", entries, 4, 4))
        return tgi_failed_var(tgi_any_trace(inputs, 3));
    inputs[1] = tg_cast(entries, tg_var_dtype(cache));
    inputs[2] = tgi_own_positions(op, entries, tgi_as_index(op, entries.trace, positions));
    const tg_var updated = tg_apply_var(&tgi_op_cache_append, NULL, inputs, 3);
    tg_assign(cache, updated);
    return updated;
}
