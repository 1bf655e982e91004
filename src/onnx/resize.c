/*
 * Resize and Upsample, one axis at a time. Scales and positions are f32, as in the frameworks that
 * export them, since their rounding decides sizes and which element is the nearest.
 */
#include "onnx/interpolation.h"
#include "onnx/movement.h"
#include "onnx/window.h"
#include "ops/convolution.h"
#include "ops/vision.h"

#include <math.h>

enum {
    LARGEST_FACTOR = 8,
    LEAST_CHANNELS = 16,
    SIMPLE_FRACTION = 256, /* f32 multiplies a size by so many parts of 1 without rounding */
};

typedef enum mapping {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    HALF_PIXEL_FOR_NEAREST,
    ASYMMETRIC,
    ALIGN_CORNERS,
    CROP,
} mapping;

typedef enum rounding { HALF_DOWN, HALF_UP, DOWN, UP, TOWARDS_DETAIL } rounding;

typedef struct stretch {
    int axis;
    tg_dim from, to;
    tg_var scale;
    bool is_exact;     /* the scale is known to be `to` over `from` */
    tg_var start, end; /* of a crop */
} stretch;

typedef struct resizing {
    const tgi_onnx_call *call;
    tgi_onnx_filter filter;
    mapping mapping;
    rounding rounding;
    int count;
    stretch stretches[TG_MAX_RANK];
} resizing;

static tg_var real(const resizing *job, tg_dim size) {
    return tgi_onnx_real_size(job->call->trace, size, TG_F32);
}

static tg_var less_one(tg_var x) {
    return tg_sub(x, tg_number(1));
}

/* Where in the input each element of the result lies. */
static tg_var positions_of(const resizing *job, const stretch *own) {
    const tg_var places = tg_iota(job->call->trace, TG_F32, own->to), half = tg_number(0.5);
    const tg_var from = real(job, own->from), to = real(job, own->to), last = less_one(from);
    const tg_var centres = tg_div(tg_add(places, half), own->scale);
    const tg_var are_several = tg_greater(to, tg_number(1));
    switch (job->mapping) {
    case HALF_PIXEL:
        return tg_sub(centres, half);
    case HALF_PIXEL_SYMMETRIC:
        return tg_add(tg_mul(tg_sub(from, tg_div(to, own->scale)), half), tg_sub(centres, half));
    case PYTORCH_HALF_PIXEL:
        return tg_where(are_several, tg_sub(centres, half), tg_number(0));
    case HALF_PIXEL_FOR_NEAREST:
        return centres;
    case ASYMMETRIC:
        return tg_div(places, own->scale);
    case ALIGN_CORNERS:
        return tg_div(tg_mul(places, last), tg_maximum(less_one(to), tg_number(1)));
    default:
        break;
    }
    const tg_var within =
        tg_div(tg_mul(tg_mul(places, tg_sub(own->end, own->start)), last), less_one(to));
    return tg_where(are_several, tg_add(tg_mul(own->start, last), within),
                    tg_mul(tg_mul(tg_add(own->start, own->end), half), last));
}

static tg_var round_positions(const resizing *job, const stretch *own, tg_var positions) {
    const tg_var below = tg_floor(positions), above = tg_ceil(positions);
    if (job->rounding == DOWN || job->rounding == UP)
        return job->rounding == DOWN ? below : above;
    if (job->rounding == TOWARDS_DETAIL)
        return tg_where(tg_less(own->scale, tg_number(1)), above, below);
    const tg_var fraction = tg_sub(positions, below);
    return tg_where((job->rounding == HALF_UP ? tg_less : tg_less_equal)(fraction, tg_number(0.5)),
                    below, above);
}

static tg_var is_inside(const resizing *job, const stretch *own, tg_var places) {
    return tg_and(tg_greater_equal(places, tg_number(0)),
                  tg_less_equal(places, less_one(real(job, own->from))));
}

static tg_var interpolate(const resizing *job, const stretch *own, tg_var x, tg_var positions) {
    const tgi_onnx_call *call = job->call;
    const bool antialiases = tgi_onnx_integer(call, "antialias", 0);
    const bool excludes = tgi_onnx_integer(call, "exclude_outside", 0);
    const tg_var density = antialiases ? tg_minimum(own->scale, tg_number(1)) : tg_number(1);
    const tg_dim reach =
        antialiases
            ? tgi_onnx_size(call, tg_cast(tg_ceil(tg_div(tg_number(job->filter), density)), TG_I64))
            : tg_dim_of(job->filter);
    const tg_var steps =
        tgi_count_from(call->trace, tg_dim_sub(tg_dim_of(1), reach), tg_dim_add(reach, reach));
    const tg_var places = tg_add(tg_expand_dims(steps, 1), tg_floor(positions));
    tg_var weights = tgi_onnx_filter_weight(job->filter, tg_mul(tg_sub(places, positions), density),
                                            tgi_onnx_real(call, "cubic_coeff_a", -0.75));
    if (excludes)
        weights = tg_where(is_inside(job, own, places), weights, tg_number(0));
    if (antialiases || excludes) {
        const tg_var total = tg_sum(weights, TG_AXES(0));
        weights = tg_div(weights, tg_where(tg_equal(total, tg_number(0)), tg_number(1), total));
    }
    /* An element without weight is not read, in case it is NaN. */
    const tg_var read = tg_where(tg_equal(weights, tg_number(0)), tg_floor(positions), places);
    return tgi_blend(x, tgi_onnx_clamped_index(read, own->from), weights, own->axis);
}

static tg_var resize_axis(const resizing *job, const stretch *own, tg_var x) {
    if (own->is_exact && tg_dim_equal(own->from, own->to) && job->mapping != CROP)
        return x;
    const tg_var positions = positions_of(job, own);
    x = job->filter
            ? interpolate(job, own, x, positions)
            : tg_take(x, tgi_onnx_clamped_index(round_positions(job, own, positions), own->from),
                      own->axis);
    if (job->mapping != CROP)
        return x;
    const double outside = tgi_onnx_real(job->call, "extrapolation_value", 0);
    return tg_where(tgi_append_axes(is_inside(job, own, positions), tg_var_rank(x) - 1 - own->axis),
                    x, tgi_rounded_scalar(x.trace, tg_var_dtype(x), outside));
}

/* Linear enlarging by whole factors is one pass: a transposed convolution by a tent. */

static int64_t whole_factor(const stretch *own) {
    for (int64_t factor = 1; factor <= LARGEST_FACTOR; factor++)
        if (tg_dim_equal(own->to, tg_dim_mul(own->from, tg_dim_of(factor))))
            return own->is_exact ? factor : 0;
    return 0;
}

/* Of the height and the width, if nothing else changes, and the channels fill a vector. */
static bool find_factors(const resizing *job, const tg_shape *shape, int64_t *factors) {
    bool fits = job->filter == TGI_ONNX_LINEAR && job->mapping <= PYTORCH_HALF_PIXEL &&
                !tgi_onnx_integer(job->call, "exclude_outside", 0) && shape->rank == 4 &&
                tgi_dim_at_most(tg_dim_of(LEAST_CHANNELS), shape->dims[1]);
    factors[0] = factors[1] = 1;
    for (const stretch *own = job->stretches; fits && own < job->stretches + job->count; own++) {
        const int64_t factor = whole_factor(own);
        fits = factor == 1 || (factor && own->axis >= 2);
        if (own->axis >= 2)
            factors[own->axis - 2] = factor;
    }
    return fits && factors[0] > 1 && factors[1] > 1;
}

static tg_var enlarge(tg_var x, const int64_t *factors) {
    tgi_onnx_slide pair[2];
    tg_var tents[2];
    for (int i = 0; i < 2; i++) {
        const int64_t factor = factors[i], taps = 2 * factor - factor % 2;
        const tg_dim size = tg_var_dim(x, 2 + i), bordered = tg_dim_add(size, tg_dim_of(2));
        x = tg_take(x,
                    tgi_onnx_clamped_index(tgi_count_from(x.trace, tg_dim_of(-1), bordered), size),
                    2 + i);
        pair[i] = (tgi_onnx_slide){.size = tg_dim_mul(size, tg_dim_of(factor)),
                                   .stride = {factor},
                                   .dilation = {1},
                                   .before = {(taps + factor) / 2}};
        const tg_var offsets = tg_sub(tg_iota(x.trace, tg_var_dtype(x), tg_dim_of(taps)),
                                      tg_number((double)(taps - 1) / 2));
        tents[i] =
            tgi_onnx_filter_weight(TGI_ONNX_LINEAR, tg_div(offsets, tg_number((double)factor)), 0);
    }
    const tg_dim channels = tg_var_dim(x, 1);
    const tg_var weight =
        tg_broadcast(tg_mul(tg_expand_dims(tents[0], 1), tents[1]),
                     TG_SHAPE(channels, 1, tg_var_dim(tents[0], 0), tg_var_dim(tents[1], 0)));
    return tgi_onnx_slide_node(&tgi_op_convolution_transposed, pair, TG_SHAPE(channels), x, weight);
}

/* Sizes and scales. */

static void choose_axes(resizing *job, const tg_shape *shape) {
    const tgi_onnx_integers list = tgi_onnx_integer_list(job->call, "axes");
    const tg_axes axes =
        tgi_onnx_listed_axes(job->call, list.count ? list : (tgi_onnx_integers){0});
    for (job->count = 0; job->count < axes.count; job->count++)
        job->stretches[job->count] =
            (stretch){axes.axes[job->count], shape->dims[axes.axes[job->count]]};
}

static bool has_length(const resizing *job, const char *name, tg_var operand, int length) {
    if (tg_is_none(operand) || tg_var_rank(operand) != 1 ||
        !tgi_guard_equal(job->call->trace, tg_var_dim(operand, 0), tg_dim_of(length)))
        tgi_onnx_fail(job->call, "%s must be a vector of %d values", name, length);
    return tgi_onnx_ok(job->call);
}

static tg_dim size_from(const resizing *job, tg_var size) {
    return tgi_onnx_size(job->call, tg_cast(size, TG_I64));
}

static void scale_by_constant(const resizing *job, stretch *own, float scale) {
    const double size = (double)own->from.value * scale, parts = (double)scale * SIMPLE_FRACTION;
    if (!(scale > 0 && scale < 0x1p24 && size < 0x1p62)) {
        tgi_onnx_fail(job->call, "a scale is out of range");
        return;
    }
    own->is_exact = scale == floorf(scale);
    if (parts == floor(parts))
        own->to = tg_dim_div(tg_dim_mul(own->from, tg_dim_of((int64_t)parts)),
                             tg_dim_of(SIMPLE_FRACTION));
    else if (tg_dim_is_known(own->from))
        own->to = tg_dim_of((int64_t)(float)size);
    else
        own->to = size_from(job, tg_mul(real(job, own->from), own->scale));
    /* The corners of such a result lie elsewhere in onnx 1.22 than in 1.24. */
    if (job->mapping == ALIGN_CORNERS && tg_dim_is_known(own->from) &&
        (float)size != floorf((float)size))
        tgi_onnx_refuse(job->call, "align_corners with a scale that gives a fractional size");
}

static void take_scales(resizing *job, tg_var scales) {
    if (!has_length(job, "scales", scales, job->count))
        return;
    const tgi_onnx_reals known = job->mapping == ALIGN_CORNERS || tgi_onnx_stored(job->call, scales)
                                     ? tgi_onnx_known_reals(job->call, scales)
                                     : tgi_onnx_constant_reals(scales);
    /* Stored ones are no weight. */
    if (known.items)
        scales = tg_constant(job->call->trace, TG_VIEW(known.items, TG_F64, known.count));
    for (int i = 0; i < job->count; i++) {
        stretch *own = &job->stretches[i];
        own->scale = tg_cast(tg_index(scales, 0, i), TG_F32);
        if (known.items && known.count == job->count)
            scale_by_constant(job, own, (float)known.items[i]);
        else
            own->to = size_from(job, tg_mul(real(job, own->from), own->scale));
    }
}

static void take_sizes(resizing *job, tg_var operand) {
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    if (!has_length(job, "sizes", operand, job->count))
        return;
    const tg_shape sizes = tgi_onnx_shape(job->call, operand);
    const int policy = tgi_onnx_choice(job->call, "keep_aspect_ratio_policy", policies);
    tg_var shared = tg_none();
    for (int i = 0; i < job->count; i++) {
        stretch *own = &job->stretches[i];
        own->to = sizes.dims[i];
        own->scale = tg_div(real(job, own->to), real(job, own->from));
        own->is_exact = !policy;
        shared = !i ? own->scale : (policy == 1 ? tg_minimum : tg_maximum)(shared, own->scale);
    }
    for (int i = 0; policy && i < job->count; i++) {
        stretch *own = &job->stretches[i];
        own->scale = shared;
        own->to = size_from(job, tg_add(tg_mul(shared, real(job, own->from)), tg_number(0.5)));
    }
}

static void take_crop(resizing *job, tg_var region) {
    if (!has_length(job, "roi", region, 2 * job->count))
        return;
    for (int i = 0; i < job->count; i++) {
        job->stretches[i].start = tg_cast(tg_index(region, 0, i), TG_F32);
        job->stretches[i].end = tg_cast(tg_index(region, 0, job->count + i), TG_F32);
    }
}

/* Opset 11 has an empty operand stand for none. */
static tg_var unless_empty(tg_var operand) {
    if (tg_is_none(operand))
        return operand;
    const tg_shape shape = tg_var_shape(operand);
    return tgi_dim_is(tg_shape_count(shape), 0) ? tg_none() : operand;
}

static void read_modern(resizing *job) {
    static const char *const mappings[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
        "asymmetric", "align_corners",        "tf_crop_and_resize", NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", NULL};
    const tgi_onnx_call *call = job->call;
    job->mapping = (mapping)tgi_onnx_choice(call, "coordinate_transformation_mode", mappings);
    job->rounding = (rounding)tgi_onnx_choice(call, "nearest_mode", roundings);
    const tg_var scales = unless_empty(tgi_onnx_input(call, 2));
    const tg_var sizes = unless_empty(tgi_onnx_input(call, 3));
    if (tg_is_none(scales) == tg_is_none(sizes))
        tgi_onnx_fail(call, "it takes either scales or sizes");
    else if (tg_is_none(sizes))
        take_scales(job, scales);
    else
        take_sizes(job, sizes);
    if (job->mapping == CROP)
        take_crop(job, tgi_onnx_input(call, 1));
}

/* Upsample, and the Resize of opset 10. */
static void read_early(resizing *job) {
    const tgi_onnx_reals listed = tgi_onnx_real_list(job->call, "scales");
    job->mapping = ASYMMETRIC;
    job->rounding = TOWARDS_DETAIL;
    take_scales(job, listed.items ? tg_constant(job->call->trace,
                                                TG_VIEW(listed.items, TG_F64, listed.count))
                                  : tgi_onnx_input(job->call, 1));
}

/* Images of any size that go to one size are mostly photographs for a network. */
static bool seems_to_shrink(const stretch *own) {
    return (tg_dim_is_known(own->to) && !tg_dim_is_known(own->from)) ||
           tgi_dim_at_most(own->to, own->from);
}

/* Inner axes cost the most for each element, so they go while the image is smallest. */
static tg_var resize_axes(const resizing *job, tg_var x) {
    for (int i = 0; i < job->count && tgi_onnx_ok(job->call); i++)
        if (seems_to_shrink(&job->stretches[i]))
            x = resize_axis(job, &job->stretches[i], x);
    for (int i = job->count - 1; i >= 0 && tgi_onnx_ok(job->call); i--)
        if (!seems_to_shrink(&job->stretches[i]))
            x = resize_axis(job, &job->stretches[i], x);
    return x;
}

static void lower_resize(const tgi_onnx_call *call) {
    tg_var x = call->inputs[0];
    const tg_shape shape = tg_var_shape(x);
    const tg_dtype dtype = tg_var_dtype(x);
    resizing job = {call, tgi_onnx_filter_of(call, "nearest")};
    choose_axes(&job, &shape);
    (call->variant && call->opset > 10 ? read_modern : read_early)(&job);
    if (job.filter)
        x = tg_cast(x, tgi_wide(dtype));
    int64_t factors[2];
    x = tgi_onnx_ok(call) && find_factors(&job, &shape, factors) ? enlarge(x, factors)
                                                                 : resize_axes(&job, x);
    call->outputs[0] = job.filter ? tgi_onnx_pixel(x, dtype) : x;
}

TGI_ONNX_FAMILY(tgi_onnx_resizing) = {
    {"Resize", lower_resize, 1, true},
    {"Upsample", lower_resize, 1, false},
    {0},
};
