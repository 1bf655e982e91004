/* What the families of ops share. */
#ifndef TGI_OPS_COMMON_H
#define TGI_OPS_COMMON_H

#include "graph/build.h"
#include "ops/backward.h"

/* The primitives that no pass or back end needs to recognise. */
extern const tg_op tgi_op_product;
extern const tg_op tgi_op_cumsum;
extern const tg_op tgi_op_sort;
extern const tg_op tgi_op_gather;
extern const tg_op tgi_op_scatter;
extern const tg_op tgi_op_scatter_add;
extern const tg_op tgi_op_dynamic_slice;
extern const tg_op tgi_op_dynamic_update;
extern const tg_op tgi_op_iota;
extern const tg_op tgi_op_random_bits;
extern const tg_op tgi_op_identity;
extern const tg_op tgi_op_stop_gradient;

/* Members of a `tg_op`. */
#define TGI_ATTRS(specs) .attrs = (specs), .attr_count = TGI_COUNT(specs)
#define TGI_INPUTS(least, most) .min_inputs = (least), .max_inputs = (most)

extern const tg_attr_spec tgi_axis_attrs[1];
extern const tg_attr_spec tgi_shape_attrs[1];

/* Dtypes. */

tg_dtype tgi_promote(tg_dtype a, tg_dtype b);
/* The float dtype that maths on `dtype` is done in: f32 or f64. */
static inline tg_dtype tgi_wide(tg_dtype dtype) {
    return dtype == TG_F64 ? TG_F64 : TG_F32;
}
/* The dtype of a fraction made from `dtype`. */
static inline tg_dtype tgi_fractional(tg_dtype dtype) {
    return tg_dtype_is_float(dtype) ? dtype : TG_F32;
}
/* The dtype of a sum of `dtype`. */
static inline tg_dtype tgi_summed(tg_dtype dtype) {
    return tg_dtype_is_float(dtype) ? dtype : tgi_dtype_is_unsigned(dtype) ? TG_U64 : TG_I64;
}

/* Builders. Those that take `op` fail the trace in that name, and do nothing once it has failed. */

/* The fact of `x`, or NULL if nothing can be built on it. */
const tg_fact *tgi_operand(const char *op, tg_var x);
/* As `tgi_operand`, and makes `*axis`, which may count from the end, an axis of `x`. */
const tg_fact *tgi_operand_axis(const char *op, tg_var x, int *axis);
/* As `tgi_operand`, for floats of rank `least` to `most`. `role` names `x` in an error. */
const tg_fact *tgi_float_operand(const char *op, const char *role, tg_var x, int least, int most);
/* Fails with `cause` and the facts of two outlets. */
tg_var tgi_fail_pair(const char *op, const char *cause, tg_var a, tg_var b);

/* A scalar that holds `value`. An integer or bool dtype must hold it exactly. */
tg_var tgi_literal(const char *op, tg_trace *trace, tg_dtype dtype, double value);
/* `value`, a Var of `trace` or a number, in `dtype`. */
tg_var tgi_as_dtype(const char *op, tg_trace *trace, tg_var value, tg_dtype dtype);
/* Integers, or a number, as i64. What is too large for that stays out of every range. */
tg_var tgi_as_index(const char *op, tg_trace *trace, tg_var indices);
/* `tg_broadcast`, with an error that names the `role` of `x`. */
tg_var tgi_fit(const char *op, const char *role, tg_var x, tg_shape shape);
/* `positions` as [batch, tokens] for `x [batch, heads, tokens, size]`. Only the batch broadcasts.
 */
tg_var tgi_own_positions(const char *op, tg_var x, tg_var positions);

/* No axis is this long, and sums of a few such numbers cannot overflow. */
#define TGI_FAR (INT64_MAX / 8)
/* A step that slices alike, and is no longer than that. */
static inline int64_t tgi_clamped_step(int64_t step) {
    return tgi_max(-TGI_FAR, tgi_min(step, TGI_FAR));
}
/* Element i along `axis` is x[start + i * step]. */
tg_var tgi_slice(tg_var x, int axis, tg_dim start, tg_dim length, int64_t step);
/* The node of that name. */
tg_var tgi_take_transposed(tg_var values, tg_var indices, int axis, tg_dim size);
/* `x` with `count` more axes, of size 1, at its end. */
tg_var tgi_append_axes(tg_var x, int count);
/* `rows [batch, heads, tokens, k]` times the `matrices [batch, kv_heads, k, n]` that they share. */
tg_var tgi_multiply_grouped(tg_var rows, tg_var matrices);
/* 0, `step`, 2 * `step` and so on, as i64. */
tg_var tgi_multiples(tg_trace *trace, tg_dim count, tg_dim step);
/* `length` i64 values that count up from `start`. */
tg_var tgi_count_from(tg_trace *trace, tg_dim start, tg_dim length);
/*
 * The largest of floats along `axes`, which are kept; -infinity where there are none. It is a shift
 * for `exp` that cancels, so it has no gradient.
 */
tg_var tgi_peak(tg_var x, tg_axes axes);

/* Whether `x` is a constant with one element, which is then `*value`. */
bool tgi_is_single_value(tg_var x, double *value);

/* The derivative of `tg_gelu`. Builders of elementwise ops are generated, so it has their prefix.
 */
tg_var tg_gelu_slope(tg_var x);

/* Inference. */

bool tgi_refuse(tg_error *err, const char *cause);
/* Sets the one output, and returns true. `tg_apply` checks it, and that no more are wanted. */
bool tgi_infer_result(const tg_inference *inference, tg_dtype dtype, const tg_shape *shape);
bool tgi_check_axis(int64_t axis, int rank, tg_error *err);
bool tgi_check_wide(const tg_fact *fact, tg_error *err);

/* Guards `*size == other`, and keeps in `*size` whichever is simpler. */
bool tgi_unify(tg_trace *trace, tg_dim *size, tg_dim other);
/* As `tgi_unify`, but a known 1 gives way. */
bool tgi_broadcast_size(tg_trace *trace, tg_dim *size, tg_dim other);
/* Grows `shape` to what it and `other` broadcast to. */
bool tgi_broadcast_shapes(tg_trace *trace, tg_shape *shape, const tg_shape *other);
/* Whether `fact` has `dtype` and, with guards, `shape`. */
bool tgi_guard_fact(tg_trace *trace, const tg_fact *fact, tg_dtype dtype, tg_shape shape);

/* Shapes. */

/* The shape of that rank which has `length` along `axis`, and 1 elsewhere. */
tg_shape tgi_shape_along(int rank, int axis, tg_dim length);
void tgi_shape_insert(tg_shape *shape, int axis, tg_dim size);
void tgi_shape_remove(tg_shape *shape, int axis);

/* Kernels. */

enum { TGI_CHUNK = 128 };

/* Elements in the type that reference kernels compute in: `tgi_exact` of their dtype. */
typedef union tgi_chunk {
    double reals[TGI_CHUNK];
    int64_t integers[TGI_CHUNK];
    uint64_t bits[TGI_CHUNK];
} tgi_chunk;

static inline tg_dtype tgi_exact(tg_dtype dtype) {
    return tg_dtype_is_float(dtype) ? TG_F64 : tgi_dtype_is_signed(dtype) ? TG_I64 : TG_U64;
}

/* A lane is the elements along one axis. Their stride is `view->strides[axis]`. */
int64_t tgi_lane_count(const tg_view *view, int axis);
void *tgi_lane(const tg_view *view, int axis, int64_t lane);

/* The part of `view` from `start` along `axis`. */
tg_view tgi_view_narrow(const tg_view *view, int axis, int64_t start, int64_t length);

/*
 * Keys whose unsigned order is that of the values, or its reverse. In `chunk->bits`. Both zeros
 * have one key, and NaN has `nan_key`.
 */
void tgi_order_keys(tgi_chunk *chunk, const void *values, tg_dtype dtype, int64_t stride,
                    int64_t count, bool reversed, uint64_t nan_key);

#endif
