#include "tensor/view.h"

#include <inttypes.h>
#include <math.h>

static bool has_valid_rank(const tg_view *view) {
    return view->rank >= 0 && view->rank <= TG_MAX_RANK;
}

void tgi_view_make_dense(tg_view *view) {
    uint64_t stride = 1; /* unsigned, since the shape may not have been checked yet */
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        view->strides[axis] = (int64_t)stride;
        stride *= (uint64_t)view->shape[axis];
    }
}

tg_view tg_view_of(const void *data, tg_dtype dtype, int rank, const int64_t *shape) {
    /* Each field is written once: clearing and copying a view would show in a small model's run. */
    tg_view view;
    view.data = (void *)data;
    view.dtype = dtype;
    view.rank = rank && !shape ? -1 : rank;
    const int known = view.rank <= TG_MAX_RANK ? view.rank : 0;
    uint64_t stride = 1;
    for (int axis = TG_MAX_RANK - 1; axis >= 0; axis--) {
        view.shape[axis] = axis < known ? shape[axis] : 0;
        view.strides[axis] = axis < known ? (int64_t)stride : 0;
        stride *= axis < known ? (uint64_t)shape[axis] : 1;
    }
    return view;
}

tgi_name tgi_view_name(const tg_view *view) {
    tgi_name name;
    tgi_writer writer = tgi_writer_on(name.text, sizeof name.text);
    tgi_write(&writer, "%s[", tg_dtype_name(view->dtype));
    for (int axis = 0; axis < view->rank && axis < TG_MAX_RANK; axis++)
        tgi_write(&writer, "%s%" PRId64, axis ? "," : "", view->shape[axis]);
    tgi_write(&writer, "]");
    return name;
}

bool tgi_view_check(const tg_view *view, tg_error *err) {
    if (!tgi_dtype_is_valid(view->dtype))
        return tg_fail(err, TG_ERROR_ARGUMENT, "%d is not a dtype", (int)view->dtype);
    if (!has_valid_rank(view))
        return tg_fail(err, TG_ERROR_LIMIT, "rank %d is not from 0 to %d", view->rank, TG_MAX_RANK);
    const size_t size = tg_dtype_size(view->dtype);
    int64_t bytes = (int64_t)size;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] < 0)
            return tg_fail(err, TG_ERROR_SHAPE, "%s has a negative size", tgi_view_name(view).text);
        /* Empty axes count as 1, so that strides cannot overflow either. */
        if (!tgi_mul(bytes, tgi_max(view->shape[axis], 1), &bytes))
            return tg_fail(err, TG_ERROR_LIMIT, "%s is too large", tgi_view_name(view).text);
    }
    if ((uintptr_t)view->data & (size - 1))
        return tg_fail(err, TG_ERROR_ARGUMENT, "the data of %s is not aligned to %zu bytes",
                       tgi_view_name(view).text, size);
    return true;
}

bool tgi_view_check_data(const tg_view *view, tg_error *err) {
    return tgi_view_check(view, err) &&
           (view->data || !tgi_view_count(view) ||
            tg_fail(err, TG_ERROR_ARGUMENT, "the data of %s is NULL", tgi_view_name(view).text));
}

int64_t tgi_view_count(const tg_view *view) {
    int64_t count = 1;
    for (int axis = 0; axis < view->rank; axis++)
        count *= view->shape[axis];
    return count;
}

int64_t tg_view_count(tg_view view) {
    return tgi_view_check(&view, NULL) ? tgi_view_count(&view) : 0;
}

size_t tgi_view_bytes(const tg_view *view) {
    return (size_t)tgi_view_count(view) * tg_dtype_size(view->dtype);
}

bool tgi_view_is_dense(const tg_view *view) {
    int64_t stride = 1;
    bool dense = true;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        dense = dense && (view->shape[axis] == 1 || view->strides[axis] == stride);
        stride *= view->shape[axis];
    }
    return dense || stride == 0;
}

bool tgi_view_same_shape(const tg_view *a, const tg_view *b) {
    bool same = a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = a->shape[axis] == b->shape[axis];
    return same;
}

tg_view tgi_view_broadcast(const tg_view *view, const tg_view *like) {
    tg_view repeated = {.data = view->data, .dtype = view->dtype, .rank = like->rank};
    for (int axis = 0; axis < like->rank; axis++) {
        const int own = axis - (like->rank - view->rank);
        repeated.shape[axis] = like->shape[axis];
        repeated.strides[axis] = own >= 0 && view->shape[own] != 1 ? view->strides[own] : 0;
    }
    return repeated;
}

int64_t tgi_view_offset(const tg_view *view, int rank, int64_t index) {
    int64_t offset = 0;
    for (int axis = rank - 1; axis >= 0 && index; axis--) {
        offset += index % view->shape[axis] * view->strides[axis];
        index /= view->shape[axis];
    }
    return offset;
}

double tg_view_get(tg_view view, int64_t index) {
    double value = NAN;
    if (view.data && index >= 0 && index < tg_view_count(view))
        tgi_convert(&value, TG_F64, 1, tgi_view_at(&view, tgi_view_offset(&view, view.rank, index)),
                    view.dtype, 1, 1);
    return value;
}

void tgi_views_simplify(tg_view *views, int count) {
    int rank = 0;
    for (int axis = 0; axis < views[0].rank; axis++) {
        const int64_t size = views[0].shape[axis];
        if (size == 1)
            continue;
        bool merges = rank > 0;
        for (int i = 0; merges && i < count; i++)
            merges = views[i].strides[rank - 1] == size * views[i].strides[axis];
        rank += !merges;
        for (int i = 0; i < count; i++) {
            views[i].shape[rank - 1] = merges ? views[i].shape[rank - 1] * size : size;
            views[i].strides[rank - 1] = views[i].strides[axis];
        }
    }
    for (int i = 0; i < count; i++) {
        if (!rank)
            views[i].shape[0] = views[i].strides[0] = 1;
        views[i].rank = rank ? rank : 1;
    }
}

void tgi_view_copy(const tg_view *destination, const tg_view *source) {
    const int64_t count = tgi_view_count(source);
    if (!count)
        return;
    tg_view pair[] = {*destination, *source};
    tgi_views_simplify(pair, 2);
    const int last = pair[0].rank - 1;
    const int64_t length = pair[0].shape[last];
    for (int64_t row = 0; row < count / length; row++)
        tgi_convert(tgi_view_at(&pair[0], tgi_view_offset(&pair[0], last, row)), pair[0].dtype,
                    pair[0].strides[last],
                    tgi_view_at(&pair[1], tgi_view_offset(&pair[1], last, row)), pair[1].dtype,
                    pair[1].strides[last], length);
}

bool tg_view_copy(tg_view destination, tg_view source, tg_error *err) {
    TGI_ENTER(err, false);
    if (!tgi_view_check_data(&destination, err) || !tgi_view_check_data(&source, err))
        return tgi_error_prefix(err, "tg_view_copy");
    if (!tgi_view_same_shape(&destination, &source))
        return tg_fail(err, TG_ERROR_SHAPE, "tg_view_copy: cannot copy %s to %s",
                       tgi_view_name(&source).text, tgi_view_name(&destination).text);
    tgi_view_copy(&destination, &source);
    return true;
}
