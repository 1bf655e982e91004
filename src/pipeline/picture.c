/* Scaling, cropping and normalising pictures. */
#include "graph/build.h"
#include "nn/common.h"

#include <math.h>

/* A band is the run of new pixels that one matrix product makes. */
enum { LARGEST_SIDE = 65536, BAND = 16, MOST_INTERLEAVED = 4 };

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

/* `(a * b + c) / d`, rounded down. */
static tg_dim ratio(tg_dim a, tg_dim b, tg_dim c, tg_dim d) {
    return tg_dim_div(tg_dim_add(tg_dim_mul(a, b), c), d);
}

static tg_dim crop_start(const char *op, tg_trace *trace, tg_dim length,
                         const tg_crop_options *crop, int axis) {
    const tg_dim one = tg_dim_of(1), two = tg_dim_of(2), four = tg_dim_of(4);
    const tg_dim kept = tg_dim_of(crop->size[axis]);
    tgi_check_operands(trace, op, NULL, 0);
    if (kept.value < 1 || !tgi_guard_at_most(trace, kept, length))
        tg_trace_fail(trace, TG_ERROR_SHAPE, op, "the crop must be 1 or more and fit the picture");
    const tg_dim spare = tg_dim_sub(length, kept);
    return crop->round_down
               ? tg_dim_div(spare, two)
               : tg_dim_add(ratio(spare, one, one, four), ratio(spare, one, two, four));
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
    tg_filter filter;
    tg_dim length, scaled, first, count;
    tg_var x;    /* [rows, length * depth] or [rows, length, depth] */
    tg_dim span; /* of what one band reads of that second axis */
} scaling;

static tg_var filter_at(tg_filter filter, tg_var distance) {
    const tg_var one = tg_number(1);
    const tg_var near = tg_relu(tg_sub(one, distance));
    if (filter == TG_BILINEAR)
        return near;
    /* Keys' cubic with a = -0.5, in factors. */
    const tg_var far = tg_square(tg_relu(tg_sub(tg_number(2), distance)));
    const tg_var bend = tg_mul(distance, tg_sub(one, tg_mul(distance, tg_number(1.5))));
    return tg_where(tg_less(distance, one), tg_mul(near, tg_add(bend, one)),
                    tg_mul(far, tg_mul(tg_sub(one, distance), tg_number(0.5))));
}

/*
 * Gives each band's first source pixel [bands] and its weights [bands, BAND, span]. Places are
 * counted in steps of 1 / (2 * scaled) source pixels, which makes them whole numbers.
 */
static void weigh_bands(scaling *self, tg_var *starts, tg_var *weights) {
    tg_trace *trace = self->x.trace;
    const tg_dim one = tg_dim_of(1), two = tg_dim_of(2), band = tg_dim_of(BAND);
    const tg_dim unit = tg_dim_mul(two, tg_dim_max(self->length, self->scaled));
    const tg_dim reach = tg_dim_mul(unit, tg_dim_of(1 + self->filter));
    const tg_dim bands = ratio(self->count, one, tg_dim_of(BAND - 1), band);
    self->span = tg_dim_min(self->length, ratio(self->length, tg_dim_of(BAND - 1),
                                                tg_dim_add(reach, self->scaled), self->scaled));
    const tg_var pixel = tg_dim_value(trace, tg_dim_mul(two, self->scaled));
    const tg_var half = tg_dim_value(trace, self->scaled);

    tg_var made =
        tg_reshape(tg_iota(trace, TG_I64, tg_dim_mul(bands, band)), TG_SHAPE(bands, BAND, 1));
    made = tg_minimum(made, tg_dim_value(trace, tg_dim_sub(self->count, one)));
    made = tg_add(made, tg_dim_value(trace, self->first));
    const tg_var centres = tg_sub(
        tg_mul(tg_add(tg_add(made, made), tg_number(1)), tg_dim_value(trace, self->length)), half);
    tg_var start = tg_sub(tg_narrow(centres, 1, tg_dim_of(0), one), tg_dim_value(trace, reach));
    start = tg_clip(tg_add(tg_floor_div(start, pixel), tg_number(1)), tg_number(0),
                    tg_dim_value(trace, tg_dim_sub(self->length, self->span)));
    const tg_var offsets = tg_add(tg_cast(tg_sub(tg_mul(start, pixel), centres), TG_F32),
                                  tg_mul(tg_iota(trace, TG_F32, self->span), pixel));
    const tg_var shares =
        filter_at(self->filter, tg_div(tg_abs(offsets), tg_dim_value(trace, unit)));
    *starts = tg_reshape(start, TG_SHAPE(bands));
    *weights = tg_div(shares, tg_sum(shares, TG_KEEP_AXES(-1)));
}

static void make_band(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)trace;
    const scaling *self = context;
    const tg_dtype dtype = tg_var_dtype(self->x);
    tg_var x = tgi_widen(tg_dynamic_slice(self->x, 1, inputs[0], self->span));
    x = tg_var_rank(x) == 2 ? tg_matmul(x, inputs[1]) : tg_matmul(inputs[1], x);
    *outputs = tg_cast(dtype == TG_U8 ? tg_add(x, tg_number(0.5)) : x, dtype);
}

/* A loop over bands widens a little of the picture at a time, and multiplies few zeros. */
static tg_var scale_axis(scaling *self, tg_var x, int axis) {
    tg_shape shape = tg_var_shape(x);
    const tg_dim rows = axis == 1 ? shape.dims[0] : tg_dim_mul(shape.dims[0], shape.dims[1]);
    const tg_dim depth = axis == 1 ? tg_dim_mul(shape.dims[2], shape.dims[3]) : shape.dims[3];
    self->x = tg_reshape(x, TG_SHAPE(rows, self->length, depth));
    tg_var inputs[2];
    weigh_bands(self, &inputs[0], &inputs[1]);
    const tg_dim bands = tg_var_dim(inputs[0], 0);
    if (tg_dim_is_known(depth) && depth.value <= MOST_INTERLEAVED) {
        /* Weights that skip the other channels cost less than taking the channels apart. */
        const tg_var channels = tg_iota(x.trace, TG_F32, depth);
        const tg_var same = tg_equal(tg_reshape(channels, TG_SHAPE(depth, 1, 1)), channels);
        const tg_var weights =
            tg_reshape(tg_swap_axes(inputs[1], 1, 2), TG_SHAPE(bands, self->span, 1, BAND, 1));
        self->span = tg_dim_mul(self->span, depth);
        self->x = tg_flatten(self->x, 1, 2);
        inputs[0] = tg_mul(inputs[0], tg_number((double)depth.value));
        inputs[1] = tg_reshape(tg_where(same, weights, tg_number(0)),
                               TG_SHAPE(bands, self->span, BAND * depth.value));
    }
    tg_scan(make_band, self, inputs, 2, &x, 1, NULL);
    shape.dims[axis] = tg_dim_mul(bands, tg_dim_of(BAND));
    return tg_narrow(tg_reshape(tg_swap_axes(x, 0, 1), shape), axis, tg_dim_of(0), self->count);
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
    for (int axis = 1; axis >= 0; axis--) {
        scaling self = {how.filter, tg_var_dim(x, axis + 1), tg_dim_of(how.size[axis])};
        if (how.shorter)
            self.scaled = ratio(self.length, tg_dim_of(how.shorter), tg_dim_of(0), shorter);
        self.count = self.scaled;
        if (how.crop.size[0] || how.crop.size[1]) {
            self.first = crop_start("resize", x.trace, self.scaled, &how.crop, axis);
            self.count = tg_dim_of(how.crop.size[axis]);
        }
        x = scale_axis(&self, x, axis + 1);
    }
    return like_picture(x, picture);
}

static tg_var by_channel(tg_trace *trace, const double *values, int count) {
    return tg_cast(tg_constant(trace, TG_VIEW(values, TG_F64, count)), TG_F32);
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
    x = tgi_scale(tg_cast(x, TG_F32), how.scale != 0 ? how.scale : usual);
    if (how.mean)
        x = tg_sub(x, by_channel(x.trace, how.mean, how.count));
    if (how.deviation)
        x = tg_div(x, by_channel(x.trace, how.deviation, how.count));
    return how.channels_last ? x : tg_transpose(x, TG_AXES(0, 3, 1, 2));
}
