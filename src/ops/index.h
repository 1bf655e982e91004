/* What the ops that take run-time indices share. */
#ifndef TGI_OPS_INDEX_H
#define TGI_OPS_INDEX_H

#include "ops/rules.h"

extern const tg_attr_spec tgi_axis_length_attrs[2];

/* Each takes x and then i64 indices, and has the axis as its first attribute. */
bool tgi_check_indexing(const tg_inference *inference, tg_error *err);

/* Of dense indices. After it, `tgi_from_start` gives their places. */
bool tgi_check_indices(const tg_view *indices, int64_t size, tg_error *err);

/* Leaves the part of `view` that begins at the scalar `start` and is as long as `part`. */
bool tgi_narrow_to_window(tg_view *view, int axis, const tg_view *start, const tg_view *part,
                          tg_error *err);

static inline int64_t tgi_from_start(int64_t index, int64_t size) {
    return index < 0 ? index + size : index;
}

#endif
