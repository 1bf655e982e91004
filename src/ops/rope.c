/* Rotary position embedding. */
#include "ops/rules.h"

#include <math.h>

static bool infer_rope(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    const tg_shape *angles = &inference->inputs[1]->shape;
    if (!tgi_check_wide(x, err))
        return false;
    if (x->shape.rank != 4 || angles->rank != 3)
        return tgi_refuse(err, "needs x of rank 4, and cosines and sines of rank 3");
    const tg_dim *dims = x->shape.dims;
    const tg_dim pairs = angles->dims[2];
    for (int i = 1; i < 3; i++)
        if (!tgi_guard_fact(inference->trace, inference->inputs[i], x->dtype,
                            TG_SHAPE(dims[0], dims[2], pairs)))
            return tgi_refuse(err, "cosines and sines must be [batch, tokens, pairs] like x");
    if (!tgi_guard_at_most(inference->trace, tg_dim_add(pairs, pairs), dims[3]))
        return tgi_refuse(err, "more features turn than x has");
    return tgi_infer_result(inference, x->dtype, &x->shape);
}

static void decompose_rope(const tg_var *inputs, int input_count, const tg_attr *attrs,
                           tg_var *outputs) {
    (void)input_count;
    const tg_var x = inputs[0];
    const tg_var cosines = tg_expand_dims(inputs[1], 1);
    const tg_var sines = tg_expand_dims(inputs[2], 1);
    const bool interleaved = attrs[0].integer;
    const tg_dim pairs = tg_var_dim(cosines, 3);
    const int64_t step = interleaved ? 2 : 1;
    const tg_var first = tgi_slice(x, 3, tg_dim_of(0), pairs, step);
    const tg_var second = tgi_slice(x, 3, interleaved ? tg_dim_of(1) : pairs, pairs, step);
    const tg_var halves[] = {tg_sub(tg_mul(first, cosines), tg_mul(second, sines)),
                             tg_add(tg_mul(second, cosines), tg_mul(first, sines))};
    const tg_dim turned = tg_dim_add(pairs, pairs);
    const tg_dim still = tg_dim_sub(tg_var_dim(x, 3), turned);
    const tg_var parts[] = {tg_flatten(tg_stack(halves, 2, interleaved ? 4 : 3), 3, 4),
                            tgi_slice(x, 3, turned, still, 1)};
    outputs[0] = tg_concat(parts, tgi_dim_is(still, 0) ? 1 : 2, 3);
}

static const tg_attr_spec rope_attrs[] = {{"interleaved", TG_ATTR_BOOL}};

/* Turning back. The angles, which seldom need a gradient, get theirs from the decomposition. */
static bool rope_gradient(const tg_backward *backward) {
    if (backward->wanted[1] || backward->wanted[2])
        return false;
    const tg_var inputs[] = {backward->cotangents[0], backward->inputs[1],
                             tg_neg(backward->inputs[2])};
    backward->gradients[0] = tg_apply_var(backward->op, backward->attrs, inputs, 3);
    return true;
}

const tg_op tgi_op_rope = {.name = "rope",
                           TGI_ATTRS(rope_attrs),
                           TGI_INPUTS(3, 3),
                           .infer = infer_rope,
                           .decompose = decompose_rope,
                           .gradient = rope_gradient,
                           .batch = tgi_batch_into_batch};

/* Each step rounds to f32, as it did when the models were trained. */
static tg_var geometric_frequencies(tg_trace *trace, double base, int64_t dims) {
    if (!(base > 0 && isfinite(base)))
        return tg_trace_fail(trace, TG_ERROR_ARGUMENT, "rope", "the base must be above 0");
    float *values = tgi_trace_alloc(trace, (size_t)(dims / 2), sizeof *values);
    if (!values)
        return tgi_failed_var(trace);
    for (int64_t i = 0; i < dims / 2; i++) {
        const double exponent = (float)(2 * i) / (float)dims;
        values[i] = 1 / (float)pow((double)(float)base, exponent);
    }
    return tg_constant(trace, TG_VIEW(values, TG_F32, dims / 2));
}

static tg_var frequencies_for(tg_trace *trace, const tg_fact *x, const tg_rope_options *options) {
    const tg_dim size = x->shape.dims[3];
    const tg_dim dims = options->dims ? tg_dim_of(options->dims) : size;
    if (!tg_dim_is_known(dims) || dims.value <= 0 || dims.value % 2 ||
        !tgi_guard_at_most(trace, dims, size))
        return tg_trace_fail(trace, TG_ERROR_SHAPE, "rope",
                             "the features that turn must be a known, even number of those in %s",
                             tgi_fact_name(x).text);
    if (tg_is_none(options->frequencies))
        return geometric_frequencies(trace, options->base != 0 ? options->base : 10000, dims.value);
    const tg_var given = tgi_as_dtype("rope", trace, options->frequencies, TG_F32);
    const tg_fact *fact = tgi_operand("rope", given);
    if (fact && !tgi_guard_fact(trace, fact, TG_F32, TG_SHAPE(dims.value / 2)))
        return tg_trace_fail(trace, TG_ERROR_SHAPE, "rope", "needs %lld frequencies: %s",
                             (long long)(dims.value / 2), tgi_fact_name(fact).text);
    return given;
}

tg_var tg_rope(tg_var x, tg_var positions, const tg_rope_options *options) {
    const tg_rope_options defaults = {0};
    options = options ? options : &defaults;
    const tg_fact *fact = tgi_float_operand("rope", "x", x, 4, 4);
    if (!fact)
        return tgi_failed_var(x.trace);
    const tg_dtype wide = tgi_wide(fact->dtype);
    const tg_var frequencies = frequencies_for(x.trace, fact, options);
    positions = tgi_own_positions("rope", x, tgi_as_dtype("rope", x.trace, positions, TG_F32));
    const tg_var angles = tg_cast(tg_mul(tg_expand_dims(positions, 2), frequencies), wide);
    const tg_var inputs[] = {tg_cast(x, wide), tg_cos(angles), tg_sin(angles)};
    const tg_attr interleaved = {.integer = options->interleaved};
    return tg_cast(tg_apply_var(&tgi_op_rope, &interleaved, inputs, 3), fact->dtype);
}
