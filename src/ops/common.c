#include "ops/common.h"

#include <inttypes.h>
#include <math.h>

const tg_attr_spec tgi_axis_attrs[1] = {{"axis", TG_ATTR_INT}};
const tg_attr_spec tgi_shape_attrs[1] = {{"shape", TG_ATTR_DIMS}};

tg_dtype tgi_promote(tg_dtype a, tg_dtype b) {
    const tg_dtype low = a < b ? a : b;
    const tg_dtype high = a < b ? b : a;
    if (low == TG_F16 && high == TG_BF16)
        return TG_F32;
    if (!tgi_dtype_is_signed(low) || !tgi_dtype_is_unsigned(high))
        return high;
    if (high == TG_U64)
        return TG_F64;
    const tg_dtype holds_high = (tg_dtype)(TG_I16 + (high - TG_U8));
    return low > holds_high ? low : holds_high;
}

const tg_fact *tgi_operand(const char *op, tg_var x) {
    return tgi_trace_of(op, &x, 1) ? tgi_var_fact(x) : NULL;
}

const tg_fact *tgi_operand_axis(const char *op, tg_var x, int *axis) {
    const tg_fact *fact = tgi_operand(op, x);
    if (!fact)
        return NULL;
    if (*axis < -fact->shape.rank || *axis >= fact->shape.rank) {
        tg_trace_fail(x.trace, TG_ERROR_SHAPE, op, "there is no axis %d: %s", *axis,
                      tgi_fact_name(fact).text);
        return NULL;
    }
    *axis += *axis < 0 ? fact->shape.rank : 0;
    return fact;
}

const tg_fact *tgi_float_operand(const char *op, const char *role, tg_var x, int least, int most) {
    const tg_fact *fact = tgi_operand(op, x);
    if (!fact ||
        (tg_dtype_is_float(fact->dtype) && fact->shape.rank >= least && fact->shape.rank <= most))
        return fact;
    tg_trace_fail(x.trace, TG_ERROR_SHAPE, op, "%s must be floats of rank %d%s: %s", role, least,
                  most > least ? " or more" : "", tgi_fact_name(fact).text);
    return NULL;
}

tg_var tgi_fail_pair(const char *op, const char *cause, tg_var a, tg_var b) {
    const tg_fact *first = tgi_var_fact(a);
    const tg_fact *second = tgi_var_fact(b);
    if (!first || !second)
        return tgi_failed_var(a.trace);
    return tg_trace_fail(a.trace, TG_ERROR_SHAPE, op, "%s: %s, %s", cause,
                         tgi_fact_name(first).text, tgi_fact_name(second).text);
}

static bool holds_exactly(tg_dtype dtype, double value) {
    const bool is_signed = tgi_dtype_is_signed(dtype);
    const int bits = dtype == TG_BOOL ? 1 : 8 * (int)tg_dtype_size(dtype) - is_signed;
    const double limit = ldexp(1, bits);
    return value == floor(value) && value < limit && value >= (is_signed ? -limit : 0);
}

tg_var tgi_literal(const char *op, tg_trace *trace, tg_dtype dtype, double value) {
    if (!tgi_dtype_is_valid(dtype))
        return tg_trace_fail(trace, TG_ERROR_ARGUMENT, op, "%d is not a dtype", (int)dtype);
    if (tg_dtype_is_float(dtype) || holds_exactly(dtype, value))
        return tgi_rounded_scalar(trace, dtype, value);
    char number[40];
    tgi_writer writer = tgi_writer_on(number, sizeof number);
    tgi_write_real(&writer, value);
    return tg_trace_fail(trace, TG_ERROR_SHAPE, op, "%s cannot hold the number %s",
                         tg_dtype_name(dtype), number);
}

/* Fails `trace` unless `var` is one of its outlets. */
static const tg_fact *operand_of(const char *op, tg_trace *trace, tg_var var) {
    if (var.trace == trace)
        return tgi_operand(op, var);
    const char *problem =
        tg_is_none(var) ? "an operand is none" : "an operand is of another trace, or of none";
    tg_trace_fail(trace, TG_ERROR_ARGUMENT, op, "%s", problem);
    tg_trace_fail(var.trace, TG_ERROR_ARGUMENT, op, "%s", problem);
    return NULL;
}

tg_var tgi_as_dtype(const char *op, tg_trace *trace, tg_var value, tg_dtype dtype) {
    if (tgi_is_number(value))
        return tgi_literal(op, trace, dtype, tgi_number_value(value));
    return operand_of(op, trace, value) ? tg_cast(value, dtype) : tgi_failed_var(trace);
}

tg_var tgi_as_index(const char *op, tg_trace *trace, tg_var indices) {
    if (tgi_is_number(indices))
        return tgi_literal(op, trace, TG_I64, tgi_number_value(indices));
    const tg_fact *fact = operand_of(op, trace, indices);
    if (!fact)
        return tgi_failed_var(trace);
    if (!tgi_dtype_is_integer(fact->dtype))
        return tg_trace_fail(trace, TG_ERROR_SHAPE, op, "indices must be integers: %s",
                             tgi_fact_name(fact).text);
    if (fact->dtype == TG_U64) {
        const uint64_t largest = INT64_MAX;
        indices = tg_minimum(indices, tg_constant(trace, tg_view_of(&largest, TG_U64, 0, NULL)));
    }
    return tg_cast(indices, TG_I64);
}

bool tgi_refuse(tg_error *err, const char *cause) {
    return tg_fail(err, TG_ERROR_SHAPE, "%s", cause);
}

bool tgi_infer_result(const tg_inference *inference, tg_dtype dtype, const tg_shape *shape) {
    inference->outputs[0].dtype = dtype;
    inference->outputs[0].shape = *shape;
    return true;
}

bool tgi_check_axis(int64_t axis, int rank, tg_error *err) {
    return (axis >= 0 && axis < rank) ||
           tg_fail(err, TG_ERROR_SHAPE, "there is no axis %" PRId64, axis);
}

bool tgi_check_wide(const tg_fact *fact, tg_error *err) {
    return fact->dtype == tgi_wide(fact->dtype) ||
           tgi_refuse(err, "the first operand must be f32 or f64");
}

bool tgi_unify(tg_trace *trace, tg_dim *size, tg_dim other) {
    if (!tgi_guard_equal(trace, *size, other))
        return false;
    if (tgi_dim_is_simpler(other, *size))
        *size = other;
    return true;
}

bool tgi_broadcast_size(tg_trace *trace, tg_dim *size, tg_dim other) {
    if (tgi_dim_is(*size, 1))
        *size = other;
    return tgi_dim_is(other, 1) || tgi_unify(trace, size, other);
}

bool tgi_broadcast_shapes(tg_trace *trace, tg_shape *shape, const tg_shape *other) {
    while (shape->rank < other->rank)
        tgi_shape_insert(shape, 0, tg_dim_of(1));
    tg_dim *aligned = shape->dims + (shape->rank - other->rank);
    for (int axis = 0; axis < other->rank; axis++)
        if (!tgi_broadcast_size(trace, &aligned[axis], other->dims[axis]))
            return false;
    return true;
}

bool tgi_guard_fact(tg_trace *trace, const tg_fact *fact, tg_dtype dtype, tg_shape shape) {
    return fact->dtype == dtype && tgi_guard_shapes(trace, &fact->shape, &shape, -1);
}

tg_shape tgi_shape_along(int rank, int axis, tg_dim length) {
    tg_shape shape = {.rank = rank};
    for (int other = 0; other < rank; other++)
        shape.dims[other] = other == axis ? length : tg_dim_of(1);
    return shape;
}

void tgi_shape_insert(tg_shape *shape, int axis, tg_dim size) {
    for (int i = shape->rank++; i > axis; i--)
        shape->dims[i] = shape->dims[i - 1];
    shape->dims[axis] = size;
}

void tgi_shape_remove(tg_shape *shape, int axis) {
    for (int i = axis + 1; i < shape->rank; i++)
        shape->dims[i - 1] = shape->dims[i];
    shape->dims[--shape->rank] = (tg_dim){0};
}

int64_t tgi_lane_count(const tg_view *view, int axis) {
    int64_t count = 1;
    for (int other = 0; other < view->rank; other++)
        count *= other == axis ? 1 : view->shape[other];
    return count;
}

void *tgi_lane(const tg_view *view, int axis, int64_t lane) {
    if (!view->shape[axis])
        return view->data;
    int64_t offset = 0;
    for (int other = view->rank - 1; other >= 0 && lane; other--) {
        if (other == axis)
            continue;
        offset += lane % view->shape[other] * view->strides[other];
        lane /= view->shape[other];
    }
    return tgi_view_at(view, offset);
}

tg_view tgi_view_narrow(const tg_view *view, int axis, int64_t start, int64_t length) {
    tg_view part = *view;
    part.shape[axis] = length;
    if (tgi_view_count(&part))
        part.data = tgi_view_at(view, start * view->strides[axis]);
    return part;
}

void tgi_order_keys(tgi_chunk *chunk, const void *values, tg_dtype dtype, int64_t stride,
                    int64_t count, bool reversed, uint64_t nan_key) {
    const uint64_t sign = (uint64_t)1 << 63;
    const uint64_t flip = reversed ? UINT64_MAX : 0;
    const tg_dtype exact = tgi_exact(dtype);
    tgi_convert(chunk, exact, 1, values, dtype, stride, count);
    if (exact != TG_F64) {
        for (int64_t i = 0; i < count; i++)
            chunk->bits[i] ^= (exact == TG_I64 ? sign : 0) ^ flip;
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        const uint64_t magnitude = chunk->bits[i] & ~sign;
        const uint64_t key = chunk->bits[i] & sign ? sign - magnitude : sign + magnitude;
        chunk->bits[i] = isnan(chunk->reals[i]) ? nan_key : key ^ flip;
    }
}
