#include "compile/layout.h"

#include "graph/dim.h"

void tgi_value_lay_out(tgi_value *value, const tg_shape *order) {
    tg_dim stride = tg_dim_of(1);
    for (int place = value->shape.rank - 1; place >= 0; place--) {
        const int axis = order ? (int)order->dims[place].value : place;
        value->strides[axis] = stride;
        stride = tg_dim_mul(stride, value->shape.dims[axis]);
    }
}

tg_dim tgi_value_bytes(const tgi_value *value) {
    return tg_dim_mul(tgi_shape_product(&value->shape, 0, value->shape.rank),
                      tg_dim_of((int64_t)tg_dtype_size(value->dtype)));
}

bool tgi_value_has_layout(const tgi_value *value, tgi_layout layout) {
    const int checked = layout == TGI_DENSE ? value->shape.rank : layout == TGI_ROWS;
    tg_dim stride = tg_dim_of(1);
    for (int axis = value->shape.rank - 1; axis >= 0 && axis >= value->shape.rank - checked;
         axis--) {
        if (!tgi_dim_is(value->shape.dims[axis], 1) && !tg_dim_equal(value->strides[axis], stride))
            return false;
        stride = tg_dim_mul(stride, value->shape.dims[axis]);
    }
    return true;
}

void tgi_value_transpose(tgi_value *value, const tg_shape *order) {
    const tgi_value old = *value;
    for (int axis = 0; axis < order->rank; axis++) {
        value->shape.dims[axis] = old.shape.dims[order->dims[axis].value];
        value->strides[axis] = old.strides[order->dims[axis].value];
    }
}

void tgi_value_broadcast(tgi_value *value, const tg_shape *shape) {
    const tgi_value old = *value;
    value->shape = *shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        const int own = axis - (shape->rank - old.shape.rank);
        value->strides[axis] =
            own < 0 || tgi_dim_is(old.shape.dims[own], 1) ? tg_dim_of(0) : old.strides[own];
    }
}

void tgi_value_slice(tgi_value *value, int axis, tg_dim start, tg_dim length, int64_t step) {
    tg_dim stride = tg_dim_of(step);
    /* Nothing is read past the axis, and a step or an empty slice's start out there may overflow.
     */
    if (step > INT16_MAX || step < -INT16_MAX) {
        const tg_dim high = value->shape.dims[axis], low = tg_dim_sub(tg_dim_of(0), high);
        stride = step > 0 ? tg_dim_min(stride, high) : tg_dim_max(stride, low);
        start = step > 0 ? tg_dim_min(start, high) : tg_dim_max(start, low);
    }
    value->offset = tg_dim_add(value->offset, tg_dim_mul(start, value->strides[axis]));
    value->strides[axis] = tg_dim_mul(value->strides[axis], stride);
    value->shape.dims[axis] = length;
}

/* Takes the next run of old axes, going outwards from `*axis`, that lie as one in memory. */
static void take_run(const tgi_value *value, int *axis, tg_dim *size, tg_dim *stride) {
    *size = *stride = tg_dim_of(1);
    for (bool first = true; *axis >= 0; --*axis) {
        if (tgi_dim_is(value->shape.dims[*axis], 1))
            continue;
        if (first)
            *stride = value->strides[*axis];
        else if (!tg_dim_equal(value->strides[*axis], tg_dim_mul(*size, *stride)))
            return;
        *size = tg_dim_mul(*size, value->shape.dims[*axis]);
        first = false;
    }
}

bool tgi_value_reshape(tgi_value *value, const tg_shape *shape) {
    tgi_value view = *value;
    view.shape = *shape;
    int old_axis = value->shape.rank - 1;
    int axis = shape->rank - 1;
    do {
        tg_dim size;
        tg_dim stride;
        take_run(value, &old_axis, &size, &stride);
        /* The outermost run takes all the axes that are left: the counts are known to agree. */
        tg_dim covered = tg_dim_of(1);
        for (; axis >= 0 && (old_axis < 0 || !tg_dim_equal(covered, size)); axis--) {
            view.strides[axis] = tg_dim_mul(covered, stride);
            covered = tg_dim_mul(covered, shape->dims[axis]);
        }
        if (old_axis >= 0 && !tg_dim_equal(covered, size))
            return false;
    } while (old_axis >= 0);
    *value = view;
    return true;
}
