/* Checking, describing and walking views. */
#ifndef TGI_TENSOR_VIEW_H
#define TGI_TENSOR_VIEW_H

#include "base/writer.h"
#include "tensor/dtype.h"

/* Refuses a bad dtype, rank or size, a byte count that overflows, and misaligned data. */
bool tgi_view_check(const tg_view *view, tg_error *err);
/* As `tgi_view_check`, and also refuses NULL data unless the view is empty. */
bool tgi_view_check_data(const tg_view *view, tg_error *err);

int64_t tgi_view_count(const tg_view *view);
static inline int64_t tgi_view_count_after(const tg_view *view, int axis) {
    int64_t count = 1;
    while (++axis < view->rank)
        count *= view->shape[axis];
    return count;
}
size_t tgi_view_bytes(const tg_view *view);
bool tgi_view_is_dense(const tg_view *view);
bool tgi_view_same_shape(const tg_view *a, const tg_view *b);
/* Gives `view` the strides of row-major order. */
void tgi_view_make_dense(tg_view *view);
/* `view` repeated, by NumPy's rules, to the shape of `like`. It must broadcast to that. */
tg_view tgi_view_broadcast(const tg_view *view, const tg_view *like);

/* The offset, in elements, of the row-major `index` over the first `rank` axes. */
int64_t tgi_view_offset(const tg_view *view, int rank, int64_t index);
static inline void *tgi_view_at(const tg_view *view, int64_t offset) {
    return (char *)view->data + offset * (int64_t)tg_dtype_size(view->dtype);
}

/* Merges and drops axes where all `count` views, of one shape, allow it. Leaves rank 1 or more. */
void tgi_views_simplify(tg_view *views, int count);

/* `tg_view_copy` without its checks. */
void tgi_view_copy(const tg_view *destination, const tg_view *source);

/* Text such as "f32[2,3]", for use within one expression: `tgi_view_name(&view).text`. */
typedef struct tgi_name {
    char text[200];
} tgi_name;
tgi_name tgi_view_name(const tg_view *view);

#endif
