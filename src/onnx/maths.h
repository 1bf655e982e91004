/* What the families of arithmetic operators share. */
#ifndef TGI_ONNX_MATHS_H
#define TGI_ONNX_MATHS_H

#include "onnx/operator.h"

/* `x` in f32 or f64. Half-precision steps would each round, and f32 does not hold an i32. */
static inline tg_var tgi_onnx_widen(tg_var x) {
    const tg_dtype dtype = tg_var_dtype(x);
    return tg_cast(x, tg_dtype_is_float(dtype) ? tgi_wide(dtype) : TG_F64);
}

/* Sets the first output, in the dtype of the first input. */
static inline void tgi_onnx_give(const tgi_onnx_call *call, tg_var result) {
    call->outputs[0] = tg_cast(result, tg_var_dtype(call->inputs[0]));
}

/* These leave out a step that changes nothing. */
static inline tg_var tgi_onnx_scaled(tg_var x, double factor) {
    return factor == 1 ? x : tg_mul(x, tg_number(factor));
}
static inline tg_var tgi_onnx_plus(tg_var x, tg_var optional) {
    return tg_is_none(optional) ? x : tg_add(x, optional);
}

/* Whether `x` has a rank from `least` to `most`. If not, the node fails. */
bool tgi_onnx_check_rank(const tgi_onnx_call *call, const char *role, tg_var x, int least,
                         int most);

/* The axes of `x` that `list` names, each once. An empty list names them all. */
tg_axes tgi_onnx_reduced_axes(const tgi_onnx_call *call, tg_var x, tgi_onnx_integers list,
                              bool keep);

/* Floats to a power, by products and roots where those serve. */
tg_var tgi_onnx_power(tg_var x, double exponent);

/* A function of wide floats with up to two parameters. */
typedef struct tgi_onnx_activation {
    const char *name;
    tg_var (*apply)(tg_var x, const double *parameters);
    const char *parameter_names[2];
    double parameters[2];
} tgi_onnx_activation;

/* The one of that name in any case, with its default parameters; else NULL. */
const tgi_onnx_activation *tgi_onnx_find_activation(const char *name);

#endif
