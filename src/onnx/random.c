/* Operators that draw random numbers. */
#include "ops/random.h"
#include "onnx/maths.h"

/*
 * A seed gives the same numbers in every run. Without one the key comes from the system, and not
 * from state, which a loop could not assign and two runners could not write at once.
 */
static tg_var key_of(const tgi_onnx_call *call) {
    const tgi_onnx_attribute *seed = tgi_onnx_attribute_of(call, "seed");
    if (!seed)
        return tgi_fresh_key(call->trace);
    if (seed->integers)
        return tg_random_key(call->trace, (uint64_t)tgi_onnx_integer(call, "seed", 0));
    const double real = tgi_onnx_real(call, "seed", 0);
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    return tg_random_key(call->trace, bits);
}

static tg_shape shape_attribute(const tgi_onnx_call *call) {
    const tgi_onnx_integers sizes = tgi_onnx_integer_list(call, "shape");
    tg_shape shape = {0};
    if (!tgi_onnx_attribute_of(call, "shape"))
        tgi_onnx_fail(call, "the attribute shape is missing");
    else if (sizes.count > TG_MAX_RANK)
        tgi_onnx_refuse(call, "a rank of more than %d", TG_MAX_RANK);
    else
        for (; shape.rank < sizes.count; shape.rank++)
            shape.dims[shape.rank] = tg_dim_of(sizes.items[shape.rank]);
    return shape;
}

enum { UNIFORM = 0, NORMAL = 1, LIKE = 2 };

static void lower_draw(const tgi_onnx_call *call) {
    const bool is_like = call->variant & LIKE;
    const tg_shape shape = is_like ? tg_var_shape(call->inputs[0]) : shape_attribute(call);
    const tg_dtype dtype =
        tgi_onnx_dtype_attribute(call, "dtype", is_like ? tg_var_dtype(call->inputs[0]) : TG_F32);
    const bool is_normal = call->variant & NORMAL;
    const double start = tgi_onnx_real(call, is_normal ? "mean" : "low", 0);
    const double scale =
        is_normal ? tgi_onnx_real(call, "scale", 1) : tgi_onnx_real(call, "high", 1) - start;
    const tg_var unit =
        (is_normal ? tg_random_normal : tg_random_uniform)(key_of(call), dtype, shape);
    call->outputs[0] =
        tg_cast(tg_add(tgi_onnx_scaled(tgi_onnx_widen(unit), scale), tg_number(start)), dtype);
}

static tg_var chances_like(const tgi_onnx_call *call, tg_var x) {
    return tg_random_uniform(key_of(call), tgi_wide(tg_var_dtype(x)), tg_var_shape(x));
}

static void lower_bernoulli(const tgi_onnx_call *call) {
    const tg_var p = call->inputs[0];
    call->outputs[0] = tg_cast(tg_less(chances_like(call, p), p),
                               tgi_onnx_dtype_attribute(call, "dtype", tg_var_dtype(p)));
}

static void lower_multinomial(const tgi_onnx_call *call) {
    const tg_var logits = call->inputs[0];
    if (!tgi_onnx_check_rank(call, "the input", logits, 2, 2))
        return;
    const tg_shape shape = TG_SHAPE(tg_var_dim(logits, 0), tgi_onnx_integer(call, "sample_size", 1),
                                    tg_var_dim(logits, 1));
    const tg_var classes =
        tg_random_categorical(key_of(call), tg_broadcast(tg_expand_dims(logits, 1), shape));
    call->outputs[0] = tg_cast(classes, tgi_onnx_dtype_attribute(call, "dtype", TG_I32));
}

static bool is_absent_or_zero(tg_var operand) {
    if (tg_is_none(operand))
        return true;
    const tgi_onnx_reals constant = tgi_onnx_constant_reals(operand);
    return constant.count == 1 && constant.items[0] == 0;
}

static void lower_dropout(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    const tg_var given = tgi_onnx_input(call, 1);
    const tg_var is_training = tgi_onnx_input(call, 2);
    if (is_absent_or_zero(is_training)) {
        call->outputs[0] = x;
        call->outputs[1] =
            tg_full(call->trace, call->opset < 10 ? tg_var_dtype(x) : TG_BOOL, tg_var_shape(x), 1);
        return;
    }
    const tg_var ratio =
        tg_where(tg_reshape(is_training, TG_SCALAR),
                 tg_is_none(given) ? tg_number(0.5) : tgi_onnx_widen(tg_reshape(given, TG_SCALAR)),
                 tg_number(0));
    const tg_var kept = tg_greater_equal(chances_like(call, x), ratio);
    tgi_onnx_give(call, tg_where(kept, tg_div(x, tg_sub(tg_number(1), ratio)), tg_number(0)));
    call->outputs[1] = kept;
}

TGI_ONNX_FAMILY(tgi_onnx_random) = {
    {"Bernoulli", lower_bernoulli, 1, 0},
    {"Dropout", lower_dropout, 1, 0},
    {"Multinomial", lower_multinomial, 1, 0},
    {"RandomNormal", lower_draw, 0, NORMAL},
    {"RandomNormalLike", lower_draw, 1, NORMAL | LIKE},
    {"RandomUniform", lower_draw, 0, UNIFORM},
    {"RandomUniformLike", lower_draw, 1, UNIFORM | LIKE},
    {0},
};
