/* Scaling, cropping and normalising pictures. */
#include "graph/build.h"
#include "nn/common.h"
#include "ops/vision.h"

#include <math.h>

enum { LARGEST_SIDE = 65536 };

/* Leaves it with a batch. */
static tg_var batched(const char *op, tg_var picture) {
    const int rank = tgi_trace_of(op, &picture, 1) ? tg_var_rank(picture) : 0;
    if (rank != 3 && rank != 4)
        return tgi_fail_shape(op, "a picture must be [height, width, channels], or a batch of them",
                              picture);
    return rank == 3 ? tg_expand_dims(picture, 0) : picture;
}

static tg_var like_picture(tg_var x, tg_var picture) {
    return tg_var_rank(picture) == 3 ? tg_squeeze(x, 0) : x;
}

static tg_dim times(tg_dim dim, int64_t factor) {
    return tg_dim_mul(dim, tg_dim_of(factor));
}

/* `(dim + added) / divisor`, rounded down. */
static tg_dim quotient(tg_dim dim, int64_t added, int64_t divisor) {
    return tg_dim_div(tg_dim_add(dim, tg_dim_of(added)), tg_dim_of(divisor));
}

static tg_dim crop_start(const char *op, tg_trace *trace, tg_dim length,
                         const tg_crop_options *crop, int axis) {
    const tg_dim kept = tg_dim_of(crop->size[axis]);
    tgi_check_operands(trace, op, NULL, 0);
    if (kept.value < 1 || !tgi_guard_at_most(trace, kept, length))
        tg_trace_fail(trace, TG_ERROR_SHAPE, op, "the crop must be 1 or more and fit the picture");
    const tg_dim spare = tg_dim_sub(length, kept);
    return crop->round_down ? quotient(spare, 0, 2)
                            : tg_dim_add(quotient(spare, 1, 4), quotient(spare, 2, 4));
}

tg_var tg_crop(tg_var picture, const tg_crop_options *options) {
    const tg_crop_options crop = options ? *options : (tg_crop_options){0};
    tg_var x = batched("crop", picture);
    for (int axis = 0; axis < 2; axis++)
        x = tg_narrow(x, axis + 1,
                      crop_start("crop", x.trace, tg_var_dim(x, axis + 1), &crop, axis),
                      tg_dim_of(crop.size[axis]));
    return like_picture(x, picture);
}

/* Of an axis that goes from `length` to `scaled` pixels, `count` are made, from `first` on. */
typedef struct scaling {
    tg_resize_filter filter;
    tg_dim length, scaled, first, count;
    tg_dim radius;  /* the filter's in source pixels, times `scaled` */
    tg_dim skipped; /* source pixels that were cut off before `x` */
} scaling;

static tg_var filter_at(tg_resize_filter filter, tg_var distance) {
    const tg_var one = tg_number(1), near = tg_sub(one, distance);
    if (filter == TG_BILINEAR)
        return tg_relu(near);
    /* Keys' cubic with a = -0.5, both of whose pieces have the factor `near`. */
    const tg_var inner = tg_sub(tg_add(distance, one), tgi_scale(tg_square(distance), 1.5));
    const tg_var outer = tgi_scale(tg_square(tg_relu(tg_add(near, one))), 0.5);
    return tg_mul(near, tg_where(tg_less(distance, one), inner, outer));
}

/* Places are counted in steps of 1 / (2 * scaled) source pixels, which makes them whole numbers. */
static tg_var scale_axis(const scaling *self, tg_var x, int axis) {
    tg_trace *trace = x.trace;
    const tg_dim length = self->length, scaled = self->scaled, pixels = tg_var_dim(x, axis);
    const tg_dim reach = times(self->radius, 2);
    const tg_dim taps =
        tg_dim_min(pixels, quotient(tg_dim_div(quotient(reach, -1, 1), scaled), 1, 1));
    const tg_dim shift =
        tg_dim_sub(tg_dim_mul(self->first, length), tg_dim_mul(self->skipped, scaled));
    const tg_dim origin = tg_dim_add(times(shift, 2), tg_dim_sub(length, scaled));
    const tg_var pixel = tg_dim_to_var(trace, times(scaled, 2)), edge = tg_dim_to_var(trace, reach);

    const tg_var centres =
        tg_add(tg_mul(tg_iota(trace, TG_I64, self->count), tg_dim_to_var(trace, times(length, 2))),
               tg_dim_to_var(trace, origin));
    tg_var start = tg_add(tg_floor_div(tg_sub(centres, edge), pixel), tg_number(1));
    start = tg_minimum(tg_relu(start), tg_dim_to_var(trace, tg_dim_sub(pixels, taps)));
    const tg_var steps = tg_expand_dims(tg_iota(trace, TG_I64, taps), 1);
    const tg_var offsets =
        tg_add(tg_sub(tg_mul(start, pixel), centres), tg_mul(tg_cast(steps, TG_F32), pixel));
    const tg_var shares =
        filter_at(self->filter, tgi_scale(tg_div(tg_abs(offsets), edge), 1 + self->filter));
    return tgi_blend(x, tg_add(start, steps), tg_div(shares, tg_sum(shares, TG_AXES(0))), axis);
}

static scaling scaling_of(tg_var x, int axis, const tg_resize_options *how, tg_dim shorter) {
    scaling self = {how->filter, tg_var_dim(x, axis + 1)};
    self.count = self.scaled = how->shorter ? tg_dim_div(times(self.length, how->shorter), shorter)
                                            : tg_dim_of(how->size[axis]);
    self.radius = times(tg_dim_max(self.length, self.scaled), 1 + how->filter);
    if (how->crop.size[0] || how->crop.size[1]) {
        self.first = crop_start("resize", x.trace, self.scaled, &how->crop, axis);
        self.count = tg_dim_of(how->crop.size[axis]);
    }
    return self;
}

/* So that rows which the crop drops are not scaled across. */
static tg_var rows_that_count(scaling *down, tg_var x) {
    const tg_dim top = tg_dim_sub(tg_dim_mul(down->first, down->length), down->radius);
    const tg_dim height = tg_dim_add(tg_dim_mul(down->count, down->length), times(down->radius, 2));
    down->skipped = tg_dim_max(tg_dim_div(top, down->scaled), tg_dim_of(0));
    return tg_narrow(x, 1, down->skipped,
                     tg_dim_min(quotient(tg_dim_div(height, down->scaled), 2, 1),
                                tg_dim_sub(down->length, down->skipped)));
}

static bool is_side(int64_t side) {
    return side > 0 && side <= LARGEST_SIDE;
}

tg_var tg_resize(tg_var picture, const tg_resize_options *options) {
    const tg_resize_options how = options ? *options : (tg_resize_options){0};
    tg_var x = batched("resize", picture);
    const tg_dim shorter = tg_dim_min(tg_var_dim(x, 1), tg_var_dim(x, 2));
    if ((tg_var_dtype(x) != TG_U8 && !tg_dtype_is_float(tg_var_dtype(x))) ||
        !tgi_check_operands(x.trace, "resize", &x, 1) ||
        !tgi_guard_at_most(x.trace, tg_dim_of(1), shorter))
        return tgi_fail_shape("resize", "a picture must be u8 or floats, and not empty", picture);
    if ((unsigned)how.filter > TG_BICUBIC ||
        !(how.shorter ? is_side(how.shorter) && !how.size[0] && !how.size[1]
                      : is_side(how.size[0]) && is_side(how.size[1])))
        return tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, "resize",
                             "it needs a filter, and either a size or a shorter side of 1 to %d",
                             LARGEST_SIDE);
    scaling down = scaling_of(x, 0, &how, shorter), across = scaling_of(x, 1, &how, shorter);
    if (how.crop.size[0])
        x = rows_that_count(&down, x);
    x = scale_axis(&across, tg_var_dtype(x) == TG_U8 ? x : tgi_widen(x), 2);
    return like_picture(tg_cast(scale_axis(&down, x, 1), tg_var_dtype(picture)), picture);
}

/* Repeated along a row of `picture`, since the maths is slow on a last axis of few channels. */
static tg_var by_channel(tg_var picture, const double *values, int count) {
    const tg_var each = tg_cast(tg_constant(picture.trace, TG_VIEW(values, TG_F64, count)), TG_F32);
    return tg_flatten(
        tg_broadcast(each, TG_SHAPE(tg_var_dim(picture, -2), tg_var_dim(picture, -1))), 0, 1);
}

tg_var tg_normalize_picture(tg_var picture, const tg_picture_options *options) {
    const tg_picture_options how = options ? *options : (tg_picture_options){0};
    const char *op = "normalize";
    tg_var x = batched(op, picture);
    if ((how.mean || how.deviation) && how.count != 1 &&
        !tgi_guard_equal(x.trace, tg_var_dim(x, 3), tg_dim_of(how.count)))
        return tgi_fail_shape(op, "it needs one mean and deviation, or one for each channel",
                              picture);
    for (int i = 0; how.deviation && i < how.count; i++)
        if (!(how.deviation[i] > 0))
            return tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, op, "a deviation must be above 0");
    const double usual = tg_var_dtype(x) == TG_U8 ? 1.0 / UINT8_MAX : 1;
    const tg_shape shape = tg_var_shape(x);
    x = tgi_scale(tg_cast(tg_flatten(x, 2, 3), TG_F32), how.scale != 0 ? how.scale : usual);
    if (how.mean)
        x = tg_sub(x, by_channel(picture, how.mean, how.count));
    if (how.deviation)
        x = tg_div(x, by_channel(picture, how.deviation, how.count));
    x = tg_reshape(x, shape);
    return how.channels_last ? x : tg_transpose(x, TG_AXES(0, 3, 1, 2));
}
