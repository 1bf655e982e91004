/* Random bits, and the distributions that are made of them. */
#include "ops/random.h"
#include "base/system.h"
#include "ops/common.h"

#include <math.h>

static bool infer_random_bits(const tg_inference *inference, tg_error *err) {
    const tg_shape *shape = &inference->attrs[0].dims;
    if (!tgi_guard_fact(inference->trace, inference->inputs[0], TG_U32, TG_SHAPE(2)))
        return tgi_refuse(err, "a key must be u32[2]");
    return tgi_infer_result(inference, TG_U32, shape);
}

static bool random_bits_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    tgi_threefry(call->inputs->data, 0, call->outputs->data, tgi_view_count(call->outputs));
    return true;
}

const tg_op tgi_op_random_bits = {.name = "random_bits",
                                  TGI_ATTRS(tgi_shape_attrs),
                                  TGI_INPUTS(1, 1),
                                  .infer = infer_random_bits,
                                  .kernel = random_bits_kernel};

static bool infer_fresh_key(const tg_inference *inference, tg_error *err) {
    (void)err;
    const tg_shape shape = TG_SHAPE(2);
    return tgi_infer_result(inference, TG_U32, &shape);
}

static bool fresh_key_kernel(const tg_kernel_call *call, tg_error *err) {
    return tgi_entropy(call->outputs->data, 2 * sizeof(uint32_t)) ||
           tg_fail(err, TG_ERROR_IO, "the system gave no random bytes");
}

const tg_op tgi_op_fresh_key = {.name = "fresh_key",
                                .flags = TG_OP_BARRIER,
                                .infer = infer_fresh_key,
                                .kernel = fresh_key_kernel};

tg_var tgi_fresh_key(tg_trace *trace) {
    tg_var key = tgi_failed_var(trace);
    tg_apply(trace, &tgi_op_fresh_key, NULL, NULL, 0, &key, 1);
    return key;
}

tg_var tg_random_key(tg_trace *trace, uint64_t seed) {
    const uint32_t words[] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    return tg_constant(trace, TG_VIEW(words, TG_U32, 2));
}

tg_var tg_random_bits(tg_var key, tg_shape shape) {
    return tg_apply_var(&tgi_op_random_bits, &(tg_attr){.dims = shape}, &key, 1);
}

void tg_random_split(tg_var key, tg_var *keys, int count) {
    if (!keys || count < 1) {
        tg_trace_fail(key.trace, TG_ERROR_ARGUMENT, "random_split",
                      "there must be at least one key");
        return;
    }
    const tg_var words = tg_random_bits(key, TG_SHAPE(count, 2));
    for (int i = 0; i < count; i++)
        keys[i] = tg_index(words, 0, i);
}

static bool check_draw(const char *op, tg_var key, tg_dtype dtype, const tg_shape *shape) {
    if (!tgi_operand(op, key))
        return false;
    bool is_shape = shape->rank >= 0 && shape->rank <= TG_MAX_RANK;
    for (int axis = 0; is_shape && axis < shape->rank; axis++)
        is_shape = tgi_guard_at_most(key.trace, tg_dim_of(0), shape->dims[axis]);
    if (!tg_dtype_is_float(dtype))
        tg_trace_fail(key.trace, TG_ERROR_ARGUMENT, op, "%s is not a float dtype",
                      tg_dtype_name(dtype));
    if (!is_shape)
        tg_trace_fail(key.trace, TG_ERROR_SHAPE, op, "the shape has a bad rank or a negative size");
    return is_shape && tg_dtype_is_float(dtype);
}

tg_var tg_random_uniform(tg_var key, tg_dtype dtype, tg_shape shape) {
    if (!check_draw("random_uniform", key, dtype, &shape))
        return tgi_failed_var(key.trace);
    /* No more bits than the dtype holds exactly, so that nothing rounds up to 1. */
    static const int precisions[] = {[TG_F16] = 11, [TG_BF16] = 8, [TG_F32] = 24, [TG_F64] = 53};
    const int precision = precisions[dtype];
    tg_var bits;
    if (precision <= 32) {
        bits = tg_shift_right(tg_random_bits(key, shape), tg_number(32 - precision));
    } else {
        const tg_var words =
            tg_cast(tg_random_bits(key, TG_SHAPE(tg_shape_count(shape), 2)), TG_U64);
        bits = tg_or(tg_shift_left(tg_index(words, 1, 0), tg_number(32)), tg_index(words, 1, 1));
        bits = tg_reshape(tg_shift_right(bits, tg_number(64 - precision)), shape);
    }
    return tg_mul(tg_cast(bits, dtype), tg_number(ldexp(1, -precision)));
}

/* The Box-Muller transform. */
tg_var tg_random_normal(tg_var key, tg_dtype dtype, tg_shape shape) {
    if (!check_draw("random_normal", key, dtype, &shape))
        return tgi_failed_var(key.trace);
    const tg_var pairs =
        tg_random_uniform(key, tgi_wide(dtype), TG_SHAPE(tg_shape_count(shape), 2));
    const tg_var radius = tg_sqrt(tg_mul(tg_log1p(tg_neg(tg_index(pairs, 1, 0))), tg_number(-2)));
    const tg_var angle = tg_mul(tg_index(pairs, 1, 1), tg_number(2 * M_PI));
    return tg_reshape(tg_cast(tg_mul(radius, tg_cos(angle)), dtype), shape);
}

/* The largest logit once Gumbel noise is added. */
tg_var tg_random_categorical(tg_var key, tg_var logits) {
    const char *op = "random_categorical";
    const tg_var vars[] = {key, logits};
    const tg_fact *fact =
        tgi_trace_of(op, vars, 2) ? tgi_float_operand(op, "logits", logits, 1, TG_MAX_RANK) : NULL;
    if (!fact)
        return tgi_failed_var(tgi_any_trace(vars, 2));
    /* A draw of 0 would give noise of -infinity, which ties with a logit that is ruled out. */
    const tg_var uniform =
        tg_maximum(tg_random_uniform(key, tgi_wide(fact->dtype), fact->shape), tg_number(0x1p-54));
    return tg_argmax(tg_sub(logits, tg_log(tg_neg(tg_log(uniform)))), -1);
}
