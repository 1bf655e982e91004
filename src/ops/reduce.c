/* Reductions and running sums. */
#include "ops/rules.h"

#include <math.h>
#include <tgraph/transform.h>

/* The input, as the place of each result and the elements that are reduced from that place. */
typedef struct reduction {
    tg_view places, members;
    int64_t rows, row_length, row_stride;
} reduction;

static reduction reduction_of(const tg_kernel_call *call) {
    reduction r = {.places = *call->inputs, .members = *call->inputs};
    for (int axis = 0; axis < r.places.rank; axis++) {
        const bool is_kept = call->outputs->shape[axis] == r.places.shape[axis];
        (is_kept ? &r.members : &r.places)->shape[axis] = 1;
    }
    tgi_views_simplify(&r.places, 1);
    tgi_views_simplify(&r.members, 1);
    const int last = r.members.rank - 1;
    r.row_length = r.members.shape[last];
    r.row_stride = r.members.strides[last];
    r.rows = r.row_length ? tgi_lane_count(&r.members, last) : 0;
    return r;
}

/* The address of a member of the result numbered `place`. */
static const void *member_at(const reduction *r, int64_t place, int64_t row, int64_t column) {
    return tgi_view_at(&r->places, tgi_view_offset(&r->places, r->places.rank, place) +
                                       tgi_view_offset(&r->members, r->members.rank - 1, row) +
                                       column * r->row_stride);
}

typedef union total {
    double real;
    uint64_t bits;
} total;

static total accumulate(total t, const tgi_chunk *chunk, int64_t count, bool is_real,
                        bool multiplies) {
    if (is_real)
        for (int64_t i = 0; i < count; i++)
            t.real = multiplies ? t.real * chunk->reals[i] : t.real + chunk->reals[i];
    else
        for (int64_t i = 0; i < count; i++)
            t.bits = multiplies ? t.bits * chunk->bits[i] : t.bits + chunk->bits[i];
    return t;
}

static bool total_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const bool multiplies = call->op == &tgi_op_product;
    const reduction r = reduction_of(call);
    const tg_dtype dtype = call->inputs->dtype;
    const tg_dtype exact = tgi_exact(dtype);
    const int64_t places = tgi_view_count(call->outputs);
    tgi_chunk chunk;
    for (int64_t place = 0; place < places; place++) {
        total t = exact == TG_F64 ? (total){.real = multiplies} : (total){.bits = multiplies};
        for (int64_t row = 0; row < r.rows; row++) {
            for (int64_t first = 0; first < r.row_length; first += TGI_CHUNK) {
                const int64_t count = tgi_min(TGI_CHUNK, r.row_length - first);
                tgi_convert(&chunk, exact, 1, member_at(&r, place, row, first), dtype, r.row_stride,
                            count);
                t = accumulate(t, &chunk, count, exact == TG_F64, multiplies);
            }
        }
        tgi_convert(tgi_view_at(call->outputs, place), dtype, 1, &t, exact, 1, 1);
    }
    return true;
}

/* The row-major index, among the members of `place`, of the first NaN or else the first extreme. */
static int64_t find_extreme(const reduction *r, int64_t place, bool smallest) {
    uint64_t best_key = 0;
    int64_t best = 0;
    tgi_chunk keys;
    for (int64_t row = 0; row < r->rows; row++) {
        for (int64_t first = 0; first < r->row_length; first += TGI_CHUNK) {
            const int64_t count = tgi_min(TGI_CHUNK, r->row_length - first);
            tgi_order_keys(&keys, member_at(r, place, row, first), r->places.dtype, r->row_stride,
                           count, smallest, UINT64_MAX);
            for (int64_t i = 0; i < count; i++) {
                if (keys.bits[i] > best_key) {
                    best_key = keys.bits[i];
                    best = row * r->row_length + first + i;
                }
            }
        }
    }
    return best;
}

static bool extreme_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const bool smallest = call->op == &tgi_op_min || call->op == &tgi_op_argmin;
    const bool gives_index = call->op == &tgi_op_argmax || call->op == &tgi_op_argmin;
    const reduction r = reduction_of(call);
    const int64_t places = tgi_view_count(call->outputs);
    for (int64_t place = 0; place < places; place++) {
        const int64_t best = find_extreme(&r, place, smallest);
        memcpy(tgi_view_at(call->outputs, place),
               gives_index ? &best : member_at(&r, place, best / r.row_length, best % r.row_length),
               tg_dtype_size(call->outputs->dtype));
    }
    return true;
}

static bool reduce_axis(const tg_inference *inference, tg_shape *shape, int64_t axis,
                        tg_error *err) {
    if (!tgi_check_axis(axis, shape->rank, err))
        return false;
    if (inference->op->kernel == extreme_kernel &&
        !tgi_guard_at_most(inference->trace, tg_dim_of(1), shape->dims[axis]))
        return tg_fail(err, TG_ERROR_SHAPE, "axis %d is empty", (int)axis);
    shape->dims[axis] = tg_dim_of(1);
    return true;
}

static bool infer_reduction(const tg_inference *inference, tg_error *err) {
    const tg_shape *axes = &inference->attrs[0].dims;
    tg_shape shape = inference->inputs[0]->shape;
    for (int i = 0; i < axes->rank; i++) {
        if (!tg_dim_is_known(axes->dims[i]) ||
            (i && axes->dims[i].value <= axes->dims[i - 1].value))
            return tg_fail(err, TG_ERROR_ARGUMENT, "the axes must be integers that ascend");
        if (!reduce_axis(inference, &shape, axes->dims[i].value, err))
            return false;
    }
    return tgi_infer_result(inference, inference->inputs[0]->dtype, &shape);
}

static bool infer_arg_extreme(const tg_inference *inference, tg_error *err) {
    tg_shape shape = inference->inputs[0]->shape;
    return reduce_axis(inference, &shape, inference->attrs[0].integer, err) &&
           tgi_infer_result(inference, TG_I64, &shape);
}

static tg_var reduce_like(const tg_backward *backward, const tg_op *op, tg_var x) {
    return tg_apply_var(op, backward->attrs, &x, 1);
}

static tg_var count_like(const tg_backward *backward, tg_var marks) {
    return reduce_like(backward, &tgi_op_sum,
                       tg_cast(marks, tgi_wide(tg_var_dtype(backward->inputs[0]))));
}

/* Equal extremes share the cotangent. */
static bool extreme_gradient(const tg_backward *backward) {
    const tg_var is_extreme = tg_equal(backward->inputs[0], backward->outputs[0]);
    const tg_var share = tg_div(backward->cotangents[0], count_like(backward, is_extreme));
    backward->gradients[0] = tg_where(is_extreme, share, tg_number(0));
    return true;
}

/*
 * The product of the other elements. Zeros cannot be divided out, so their product is kept apart,
 * written so that its own derivative is right too.
 */
static bool product_gradient(const tg_backward *backward) {
    const tg_var x = backward->inputs[0];
    const tg_var zero = tg_number(0);
    const tg_var one = tg_number(1);
    const tg_var is_zero = tg_equal(x, zero);
    const tg_var zeros = count_like(backward, is_zero);
    const tg_var nonzero = tg_where(is_zero, one, x);
    const tg_var other_nonzero = tg_div(reduce_like(backward, &tgi_op_product, nonzero), nonzero);
    const tg_var partner =
        tg_sub(reduce_like(backward, &tgi_op_sum, tg_where(is_zero, x, zero)), x);
    const tg_var beside_zero =
        tg_where(tg_equal(zeros, one), one, tg_where(tg_equal(zeros, tg_number(2)), partner, zero));
    const tg_var other_zeros = tg_where(
        is_zero, beside_zero, reduce_like(backward, &tgi_op_product, tg_where(is_zero, x, one)));
    backward->gradients[0] = tg_mul(backward->cotangents[0], tg_mul(other_nonzero, other_zeros));
    return true;
}

static bool batch_reduction(const tg_batching *batching) {
    tg_attr axes = batching->attrs[0];
    for (int i = 0; i < axes.dims.rank; i++)
        axes.dims.dims[i].value++;
    batching->outputs[0] = tg_apply_var(batching->op, &axes, batching->inputs, 1);
    return true;
}

static const tg_attr_spec axes_attrs[] = {{"axes", TG_ATTR_DIMS}};

#define OVER_AXES                                                                                  \
    TGI_ATTRS(axes_attrs), TGI_INPUTS(1, 1), .infer = infer_reduction, .batch = batch_reduction
#define OVER_AXIS                                                                                  \
    TGI_ATTRS(tgi_axis_attrs), TGI_INPUTS(1, 1), .infer = infer_arg_extreme,                       \
                                                 .batch = tgi_batch_along_axis
const tg_op tgi_op_sum = {
    .name = "sum", OVER_AXES, .kernel = total_kernel, .gradient = tgi_pass_gradient};
const tg_op tgi_op_product = {
    .name = "product", OVER_AXES, .kernel = total_kernel, .gradient = product_gradient};
const tg_op tgi_op_max = {
    .name = "max", OVER_AXES, .kernel = extreme_kernel, .gradient = extreme_gradient};
const tg_op tgi_op_min = {
    .name = "min", OVER_AXES, .kernel = extreme_kernel, .gradient = extreme_gradient};
const tg_op tgi_op_argmax = {.name = "argmax", OVER_AXIS, .kernel = extreme_kernel};
const tg_op tgi_op_argmin = {.name = "argmin", OVER_AXIS, .kernel = extreme_kernel};

/* As `tgi_operand`, and spells `*axes` out as ascending axes of `x`. */
static const tg_fact *operand_axes(const char *op, tg_var x, tg_axes *axes) {
    const tg_fact *fact = tgi_operand(op, x);
    if (!fact)
        return NULL;
    unsigned chosen = axes->all ? ~0U : 0;
    bool distinct = axes->count >= 0 && axes->count <= TG_MAX_RANK;
    for (int i = 0; distinct && !axes->all && i < axes->count; i++) {
        if (!tgi_operand_axis(op, x, &axes->axes[i]))
            return NULL;
        distinct = !(chosen >> axes->axes[i] & 1);
        chosen |= 1U << axes->axes[i];
    }
    if (!distinct) {
        tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, op, "the axes must be distinct: %s",
                      tgi_fact_name(fact).text);
        return NULL;
    }
    axes->count = 0;
    axes->all = false;
    for (int axis = 0; axis < fact->shape.rank; axis++)
        if (chosen >> axis & 1)
            axes->axes[axes->count++] = axis;
    return fact;
}

/* The next three take axes that are spelled out. */

static tg_var reduce_keeping(const tg_op *op, tg_var x, const tg_axes *axes) {
    tg_attr attr = {.dims = {.rank = axes->count}};
    for (int i = 0; i < axes->count; i++)
        attr.dims.dims[i] = tg_dim_of(axes->axes[i]);
    return axes->count ? tg_apply_var(op, &attr, &x, 1) : x;
}

/* Removes the reduced axes, unless they are to be kept. */
static tg_var drop_axes(tg_var x, const tg_axes *axes) {
    const tg_fact *fact = tgi_var_fact(x);
    if (!fact || axes->keep)
        return x;
    tg_shape shape = fact->shape;
    for (int i = axes->count - 1; i >= 0; i--)
        tgi_shape_remove(&shape, axes->axes[i]);
    return tg_reshape(x, shape);
}

static tg_var mean_keeping(tg_var x, const tg_axes *axes) {
    tg_dim count = tg_dim_of(1);
    for (int i = 0; i < axes->count; i++)
        count = tg_dim_mul(count, tg_var_dim(x, axes->axes[i]));
    const tg_var sum = reduce_keeping(&tgi_op_sum, x, axes);
    return tg_div(sum, tg_dim_is_known(count) ? tg_number((double)count.value)
                                              : tg_dim_to_var(x.trace, count));
}

static tg_var reduce(const char *name, const tg_op *op, tg_var x, tg_dtype dtype, tg_axes axes) {
    if (!operand_axes(name, x, &axes))
        return tgi_failed_var(x.trace);
    return drop_axes(reduce_keeping(op, tg_cast(x, dtype), &axes), &axes);
}

tg_var tg_sum(tg_var x, tg_axes axes) {
    return reduce("sum", &tgi_op_sum, x, tgi_summed(tg_var_dtype(x)), axes);
}

tg_var tg_product(tg_var x, tg_axes axes) {
    return reduce("product", &tgi_op_product, x, tgi_summed(tg_var_dtype(x)), axes);
}

tg_var tg_max(tg_var x, tg_axes axes) {
    return reduce("max", &tgi_op_max, x, tg_var_dtype(x), axes);
}

tg_var tg_min(tg_var x, tg_axes axes) {
    return reduce("min", &tgi_op_min, x, tg_var_dtype(x), axes);
}

tg_var tg_any(tg_var x, tg_axes axes) {
    return reduce("any", &tgi_op_sum, x, TG_BOOL, axes);
}

tg_var tg_all(tg_var x, tg_axes axes) {
    return reduce("all", &tgi_op_product, x, TG_BOOL, axes);
}

tg_var tg_mean(tg_var x, tg_axes axes) {
    const tg_fact *fact = operand_axes("mean", x, &axes);
    if (!fact)
        return tgi_failed_var(x.trace);
    const tg_var mean = mean_keeping(tg_cast(x, tgi_wide(fact->dtype)), &axes);
    return drop_axes(tg_cast(mean, tgi_fractional(fact->dtype)), &axes);
}

tg_var tg_variance(tg_var x, tg_axes axes) {
    const tg_fact *fact = operand_axes("variance", x, &axes);
    if (!fact)
        return tgi_failed_var(x.trace);
    x = tg_cast(x, tgi_wide(fact->dtype));
    const tg_var variance = mean_keeping(tg_square(tg_sub(x, mean_keeping(x, &axes))), &axes);
    return drop_axes(tg_cast(variance, tgi_fractional(fact->dtype)), &axes);
}

tg_var tgi_peak(tg_var x, tg_axes axes) {
    const tg_fact *fact = operand_axes("max", x, &axes);
    if (!fact)
        return tgi_failed_var(x.trace);
    const tg_dim one = tg_dim_of(1);
    for (int i = 0; i < axes.count; i++)
        if (!tgi_dim_at_most(one, fact->shape.dims[axes.axes[i]]))
            x = tg_pad(x, axes.axes[i], tg_dim_of(0), one, tg_number(-INFINITY));
    return tg_stop_gradient(reduce_keeping(&tgi_op_max, x, &axes));
}

tg_var tg_logsumexp(tg_var x, tg_axes axes) {
    const tg_fact *fact = operand_axes("logsumexp", x, &axes);
    if (!fact)
        return tgi_failed_var(x.trace);
    x = tg_cast(x, tgi_wide(fact->dtype));
    tg_var peak = tgi_peak(x, axes);
    peak = tg_where(tg_is_inf(peak), tg_number(0), peak);
    const tg_var sum = reduce_keeping(&tgi_op_sum, tg_exp(tg_sub(x, peak)), &axes);
    return drop_axes(tg_cast(tg_add(tg_log(sum), peak), tgi_fractional(fact->dtype)), &axes);
}

static tg_var arg_extreme(const tg_op *op, tg_var x, int axis) {
    if (!tgi_operand_axis(op->name, x, &axis))
        return tgi_failed_var(x.trace);
    return tg_squeeze(tg_apply_var(op, &(tg_attr){.integer = axis}, &x, 1), axis);
}

tg_var tg_argmax(tg_var x, int axis) {
    return arg_extreme(&tgi_op_argmax, x, axis);
}

tg_var tg_argmin(tg_var x, int axis) {
    return arg_extreme(&tgi_op_argmin, x, axis);
}

static bool infer_cumsum(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    return tgi_check_axis(inference->attrs[0].integer, x->shape.rank, err) &&
           tgi_infer_result(inference, x->dtype, &x->shape);
}

static bool cumsum_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const tg_view *x = call->inputs;
    const int axis = (int)call->attrs[0].integer;
    const int64_t stride = x->strides[axis];
    const int64_t step = stride * (int64_t)tg_dtype_size(x->dtype);
    const tg_dtype exact = tgi_exact(x->dtype);
    const int64_t lanes = x->shape[axis] ? tgi_lane_count(x, axis) : 0;
    tgi_chunk chunk;
    for (int64_t lane = 0; lane < lanes; lane++) {
        const char *from = tgi_lane(x, axis, lane);
        char *to = tgi_lane(call->outputs, axis, lane);
        total t = {0};
        for (int64_t first = 0; first < x->shape[axis]; first += TGI_CHUNK) {
            const int64_t count = tgi_min(TGI_CHUNK, x->shape[axis] - first);
            tgi_convert(&chunk, exact, 1, from + first * step, x->dtype, stride, count);
            for (int64_t i = 0; i < count; i++) {
                if (exact == TG_F64)
                    chunk.reals[i] = t.real += chunk.reals[i];
                else
                    chunk.bits[i] = t.bits += chunk.bits[i];
            }
            tgi_convert(to + first * step, x->dtype, stride, &chunk, exact, 1, count);
        }
    }
    return true;
}

static bool cumsum_gradient(const tg_backward *backward) {
    const int axis = (int)backward->attrs[0].integer;
    backward->gradients[0] = tg_flip(tg_cumsum(tg_flip(backward->cotangents[0], axis), axis), axis);
    return true;
}

const tg_op tgi_op_cumsum = {.name = "cumsum",
                             TGI_ATTRS(tgi_axis_attrs),
                             TGI_INPUTS(1, 1),
                             .infer = infer_cumsum,
                             .kernel = cumsum_kernel,
                             .gradient = cumsum_gradient,
                             .batch = tgi_batch_along_axis};

tg_var tg_cumsum(tg_var x, int axis) {
    const tg_fact *fact = tgi_operand_axis("cumsum", x, &axis);
    if (!fact)
        return tgi_failed_var(x.trace);
    x = tg_cast(x, tgi_summed(fact->dtype));
    return tg_apply_var(&tgi_op_cumsum, &(tg_attr){.integer = axis}, &x, 1);
}
