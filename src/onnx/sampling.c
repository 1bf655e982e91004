/* The operators that read images at positions which are met at run time. */
#include "onnx/interpolation.h"
#include "onnx/window.h"

#include <math.h>
#include <tgraph/loop.h>

enum { MOST_TAPS = 2 * TGI_ONNX_CUBIC, LARGEST_SETTING = 1 << 24 };

typedef enum border { ZEROS, REPEAT, REFLECT } border;

typedef struct sampler {
    tg_var pixels;  /* [images * area + 1, channels], of which the last row is zeros */
    tg_shape sizes; /* of the spatial axes */
    tgi_onnx_filter filter;
    border border;
    bool aligns_corners;                   /* mirrors stand on the outer elements, not past them */
    tg_var (*combine)(tg_var a, tg_var b); /* the weighted elements */
} sampler;

typedef struct tap {
    tg_var index, weight;
    tg_var is_inside;
} tap;

/* Of `x [images, channels, spatial axes...]`; linear, with zeros around it. */
static bool begin_sampler(sampler *self, const tgi_onnx_call *call, tg_var x) {
    *self = (sampler){.sizes = tg_var_shape(x), .filter = TGI_ONNX_LINEAR, .combine = tg_add};
    if (self->sizes.rank < 3)
        tgi_onnx_fail(call, "the input needs a batch, channels and a spatial axis");
    if (self->sizes.rank > 2 + TGI_ONNX_MAX_SPATIAL)
        tgi_onnx_refuse(call, "more than %d spatial axes", TGI_ONNX_MAX_SPATIAL);
    if (!tgi_onnx_ok(call))
        return false;
    tgi_shape_remove(&self->sizes, 0);
    tgi_shape_remove(&self->sizes, 0);
    x = tg_swap_axes(tg_flatten(tg_cast(x, tgi_wide(tg_var_dtype(x))), 2, -1), 1, 2);
    self->pixels = tg_pad(tg_flatten(x, 0, 1), 0, tg_dim_of(0), tg_dim_of(1), tg_number(0));
    return tgi_onnx_ok(call);
}

static tg_var real_size(const sampler *self, tg_dim size) {
    return tgi_onnx_real_size(self->pixels.trace, size, tg_var_dtype(self->pixels));
}

static tg_var reflect(const sampler *self, tg_var place, tg_var size) {
    const tg_var margin = tg_number(self->aligns_corners ? 0 : 0.5);
    const tg_var span = tg_sub(size, tg_number(self->aligns_corners));
    const tg_var phase = tg_mod(tg_add(place, margin), tg_add(span, span));
    return tg_sub(tg_sub(span, tg_abs(tg_sub(phase, span))), margin);
}

static int tap_count(const sampler *self) {
    return self->filter ? 2 * (int)self->filter : 1;
}

static void find_taps(const sampler *self, int axis, tg_var position, tap *taps) {
    const tg_var size = real_size(self, self->sizes.dims[axis]);
    /* Further out nothing changes, and an infinity would have no fraction. */
    if (self->border != REFLECT)
        position = tg_clip(position, tg_number(-MOST_TAPS), tg_add(size, tg_number(MOST_TAPS)));
    for (int i = 0; i < tap_count(self); i++) {
        const tg_var place = self->filter
                                 ? tg_add(tg_floor(position), tg_number(i + 1 - (int)self->filter))
                                 : tg_round(position);
        taps[i] = (tap){
            tgi_onnx_clamped_index(self->border == REFLECT ? reflect(self, place, size) : place,
                                   self->sizes.dims[axis]),
            tgi_onnx_filter_weight(self->filter, tg_sub(place, position), -0.75),
            tg_and(tg_greater_equal(place, tg_number(0)), tg_less(place, size))};
    }
}

/* [..., channels], where the indices `images` and each axis's `positions` broadcast to [...]. */
static tg_var sample(const sampler *self, tg_var images, const tg_var *positions) {
    tap taps[TGI_ONNX_MAX_SPATIAL][MOST_TAPS] = {0};
    const int each = tap_count(self);
    int corners = 1;
    for (int axis = 0; axis < self->sizes.rank; axis++, corners *= each)
        find_taps(self, axis, positions[axis], taps[axis]);
    tg_var result = tg_none();
    for (int corner = 0; corner < corners; corner++) {
        tap all = {images};
        for (int axis = 0, rest = corner; axis < self->sizes.rank; axis++, rest /= each) {
            const tap *own = &taps[axis][rest % each];
            all.index = tg_add(
                tg_mul(all.index, tg_dim_to_var(images.trace, self->sizes.dims[axis])), own->index);
            all.weight = axis ? tg_mul(all.weight, own->weight) : own->weight;
            all.is_inside = axis ? tg_and(all.is_inside, own->is_inside) : own->is_inside;
        }
        if (self->border == ZEROS)
            all.index = tg_where(all.is_inside, all.index, tg_number(-1));
        tg_var term = tg_take(self->pixels, all.index, 0);
        if (self->filter)
            term = tg_mul(term, tg_expand_dims(all.weight, -1));
        result = corner ? self->combine(result, term) : term;
    }
    return result;
}

/* Grids. Their coordinates go from -1 to 1, and the last spatial axis has the first. */

static void lower_grid_sample(const tgi_onnx_call *call) {
    static const char *const borders[] = {"zeros", "border", "reflection", NULL};
    const tg_var x = call->inputs[0];
    sampler self;
    if (!begin_sampler(&self, call, x))
        return;
    self.filter = tgi_onnx_filter_of(call, "linear");
    self.border = (border)tgi_onnx_choice(call, "padding_mode", borders);
    self.aligns_corners = tgi_onnx_integer(call, "align_corners", 0);
    const int count = self.sizes.rank;
    tg_shape shape = tg_var_shape(call->inputs[1]);
    if (shape.rank != count + 2 || !tgi_guard_equal(call->trace, shape.dims[0], tg_var_dim(x, 0)) ||
        !tgi_guard_equal(call->trace, shape.dims[count + 1], tg_dim_of(count))) {
        tgi_onnx_fail(call, "the grid must have the input's rank and batch, and %d coordinates",
                      count);
        return;
    }
    const tg_var grid = tg_flatten(tg_cast(call->inputs[1], tg_var_dtype(self.pixels)), 1, -2);
    tg_var positions[TGI_ONNX_MAX_SPATIAL] = {0};
    for (int axis = 0; axis < count; axis++) {
        const tg_var shifted = tg_add(tg_index(grid, 2, count - 1 - axis), tg_number(1));
        const tg_var span =
            tg_sub(real_size(&self, self.sizes.dims[axis]), tg_number(self.aligns_corners));
        positions[axis] =
            tg_mul(tg_sub(tg_mul(shifted, span), tg_number(!self.aligns_corners)), tg_number(0.5));
    }
    const tg_var images = tg_expand_dims(tg_iota(call->trace, TG_I64, shape.dims[0]), 1);
    shape.rank--;
    tgi_shape_insert(&shape, 1, tg_var_dim(x, 1));
    call->outputs[0] = tgi_onnx_pixel(
        tg_reshape(tg_swap_axes(sample(&self, images, positions), 1, 2), shape), tg_var_dtype(x));
}

static void lower_affine_grid(const tgi_onnx_call *call) {
    const tg_shape size = tgi_onnx_shape(call, call->inputs[1]);
    const bool aligns_corners = tgi_onnx_integer(call, "align_corners", 0);
    const int count = size.rank - 2;
    const tg_fact *fact = tgi_float_operand(call->node->op, "theta", call->inputs[0], 3, 3);
    if (!fact)
        return;
    if (count < 2 || count > 3 ||
        !tgi_guard_fact(call->trace, fact, fact->dtype, TG_SHAPE(size.dims[0], count, count + 1))) {
        tgi_onnx_fail(call, "size must have 2 or 3 spatial axes, and theta must suit it");
        return;
    }
    const tg_dtype wide = tgi_wide(fact->dtype);
    tg_var theta = tg_cast(call->inputs[0], wide);
    for (int axis = 0; axis < count; axis++)
        theta = tg_expand_dims(theta, 1);
    tg_var grid = tg_index(theta, -1, count);
    for (int axis = 0; axis < count; axis++) {
        const tg_dim length = size.dims[2 + axis];
        const tg_var span =
            tg_sub(tgi_onnx_real_size(call->trace, length, wide), tg_number(aligns_corners));
        const tg_var doubled = tg_add(tg_mul(tg_iota(call->trace, wide, length), tg_number(2)),
                                      tg_number(!aligns_corners));
        tg_var steps = tg_sub(tg_div(doubled, tg_maximum(span, tg_number(1))), tg_number(1));
        steps = tgi_append_axes(steps, count - axis);
        grid = tg_add(grid, tg_mul(steps, tg_index(theta, -1, count - 1 - axis)));
    }
    call->outputs[0] = tg_cast(grid, fact->dtype);
}

/* Regions. They take turns, since the samples of thousands would not fit in memory. */

typedef struct alignment {
    sampler sampler;
    bool takes_maximum;
    tg_dim bins[2];
    tg_dim samples[2]; /* the most that a bin of any region has */
} alignment;

/* A region's image, and then three pairs, of height and width. */
enum { IMAGE, STARTS, BIN_SIZES, SAMPLE_COUNTS, REGION_FIELD_COUNT };

static void align_region(tg_trace *trace, void *context, const tg_var *region, tg_var *outputs) {
    const alignment *job = context;
    const tg_dtype dtype = tg_var_dtype(job->sampler.pixels);
    /* They broadcast to [samples down, samples across, bins down, bins across]. */
    tg_var positions[TGI_ONNX_MAX_SPATIAL] = {0}, counts[2], exists[2], is_near[2];
    for (int axis = 0; axis < 2; axis++) {
        tg_shape of_samples = TG_SHAPE(1, 1, 1, 1), of_bins = of_samples;
        of_samples.dims[axis] = job->samples[axis];
        of_bins.dims[2 + axis] = job->bins[axis];
        const tg_var steps = tg_reshape(tg_iota(trace, dtype, job->samples[axis]), of_samples);
        const tg_var bins = tg_reshape(tg_iota(trace, dtype, job->bins[axis]), of_bins);
        const tg_var bin_size = tg_index(region[BIN_SIZES], 0, axis);
        const tg_var size = real_size(&job->sampler, job->sampler.sizes.dims[axis]);
        counts[axis] = tg_index(region[SAMPLE_COUNTS], 0, axis);
        const tg_var position =
            tg_add(tg_add(tg_index(region[STARTS], 0, axis), tg_mul(bins, bin_size)),
                   tg_div(tg_mul(tg_add(steps, tg_number(0.5)), bin_size), counts[axis]));
        exists[axis] = tg_less(steps, counts[axis]);
        is_near[axis] =
            tg_and(tg_greater_equal(position, tg_number(-1)), tg_less_equal(position, size));
        positions[axis] = tg_clip(position, tg_number(0), tg_sub(size, tg_number(1)));
    }
    const tg_var counted = tg_expand_dims(tg_and(exists[0], exists[1]), -1);
    const tg_var values =
        tg_where(tg_and(counted, tg_expand_dims(tg_and(is_near[0], is_near[1]), -1)),
                 sample(&job->sampler, region[IMAGE], positions), tg_number(0));
    const tg_var count = tg_mul(counts[0], counts[1]);
    const tg_var pooled =
        job->takes_maximum ? tg_max(tg_where(counted, values, tg_number(-INFINITY)), TG_AXES(0, 1))
                           : tg_div(tg_sum(values, TG_AXES(0, 1)), count);
    outputs[0] = tg_where(tg_equal(count, tg_number(0)), tg_number(0), pooled);
}

static tg_dim read_count(const tgi_onnx_call *call, const char *name, int least) {
    const int64_t count = tgi_onnx_integer(call, name, least);
    if (count < least || count > LARGEST_SETTING)
        tgi_onnx_fail(call, "%s must be from %d to %d", name, least, LARGEST_SETTING);
    return tg_dim_of(tgi_onnx_ok(call) ? count : 1);
}

static void describe_regions(const tgi_onnx_call *call, alignment *job, tg_var *regions) {
    static const char *const mappings[] = {"half_pixel", "output_half_pixel", NULL};
    const bool is_centred =
        call->opset >= 16 && !tgi_onnx_choice(call, "coordinate_transformation_mode", mappings);
    const tg_dtype dtype = tg_var_dtype(job->sampler.pixels);
    const tg_dim count = tg_var_dim(call->inputs[1], 0);
    const tg_var boxes = tg_cast(tg_reshape(call->inputs[1], TG_SHAPE(count, 2, 2)), dtype);
    const tg_var corners =
        tg_sub(tg_mul(tg_flip(boxes, 2), tg_number(tgi_onnx_real(call, "spatial_scale", 1))),
               tg_number(is_centred ? 0.5 : 0));
    /* Taking refuses an image that the batch lacks. */
    regions[IMAGE] = tg_take(tg_iota(call->trace, TG_I64, tg_var_dim(call->inputs[0], 0)),
                             tg_reshape(call->inputs[2], TG_SHAPE(count)), 0);
    regions[STARTS] = tg_index(corners, 1, 0);
    const tg_var sizes = tg_sub(tg_index(corners, 1, 1), regions[STARTS]);
    regions[BIN_SIZES] = tg_div(
        is_centred ? sizes : tg_maximum(sizes, tg_number(1)),
        tgi_onnx_shape_value(call->trace, (tg_shape[]){TG_SHAPE(job->bins[0], job->bins[1])}));
    /* PyTorch has -1 for as many samples as a bin has pixels. */
    if (tgi_onnx_integer(call, "sampling_ratio", 0) > 0) {
        job->samples[0] = job->samples[1] = read_count(call, "sampling_ratio", 1);
        regions[SAMPLE_COUNTS] =
            tg_full(call->trace, dtype, TG_SHAPE(count, 2), (double)job->samples[0].value);
        return;
    }
    regions[SAMPLE_COUNTS] = tg_maximum(tg_ceil(regions[BIN_SIZES]), tg_number(0));
    const tg_var most = tg_max(tg_pad(tg_cast(regions[SAMPLE_COUNTS], TG_I64), 0, tg_dim_of(0),
                                      tg_dim_of(1), tg_number(1)),
                               TG_AXES(0));
    for (int axis = 0; axis < 2; axis++)
        job->samples[axis] = tg_dim_max(tgi_onnx_size(call, tg_index(most, 0, axis)), tg_dim_of(1));
}

static void lower_roi_align(const tgi_onnx_call *call) {
    static const char *const modes[] = {"avg", "max", NULL};
    const tg_var x = call->inputs[0];
    alignment job = {
        .takes_maximum = tgi_onnx_choice(call, "mode", modes),
        .bins = {read_count(call, "output_height", 1), read_count(call, "output_width", 1)}};
    if (!tgi_float_operand(call->node->op, "the input", x, 4, 4) ||
        !begin_sampler(&job.sampler, call, x))
        return;
    job.sampler.border = REPEAT;
    job.sampler.combine = job.takes_maximum ? tg_maximum : tg_add;
    tg_var regions[REGION_FIELD_COUNT], pooled;
    describe_regions(call, &job, regions);
    tg_scan(align_region, &job, regions, REGION_FIELD_COUNT, &pooled, 1, NULL);
    call->outputs[0] = tg_cast(tg_transpose(pooled, TG_AXES(0, 3, 1, 2)), tg_var_dtype(x));
}

/* Deformable convolution. */

/* [taps, places]: where along `axis` each would read without its offset. */
static tg_var regular_positions(const tgi_onnx_window *window, int axis) {
    tg_shape all = {.rank = 2 * window->count}, own = all;
    for (int i = 0; i < window->count; i++) {
        all.dims[i] = window->axes[i].taps;
        all.dims[window->count + i] = window->axes[i].places;
    }
    for (int i = 0; i < all.rank; i++)
        own.dims[i] = i % window->count == axis ? all.dims[i] : tg_dim_of(1);
    const tg_var elements = tgi_onnx_slide_elements(window->call->trace, &window->axes[axis]);
    return tg_flatten(tg_flatten(tg_broadcast(tg_reshape(elements, own), all), window->count, -1),
                      0, -2);
}

static void lower_deformable_convolution(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0], bias = tgi_onnx_input(call, 3),
                 mask = tgi_onnx_input(call, 4);
    const tg_shape image = tg_var_shape(x), filter = tg_var_shape(call->inputs[1]);
    const tg_dim groups = read_count(call, "group", 1), parts = read_count(call, "offset_group", 1);
    tgi_onnx_window window;
    if (!tgi_float_operand(call->node->op, "the weight", call->inputs[1], image.rank, image.rank) ||
        !tgi_onnx_window_read(&window, call, &image, filter.dims + 2, false))
        return;
    tg_shape split = image, result = tgi_onnx_window_shape(&window, image, true);
    const tg_dim images = split.dims[0] = tg_dim_mul(image.dims[0], parts);
    split.dims[1] = tg_dim_div(image.dims[1], parts);
    result.dims[1] = filter.dims[0];
    sampler self;
    if (!begin_sampler(&self, call, tg_reshape(x, split)))
        return;
    const tg_dtype dtype = tg_var_dtype(self.pixels);
    const tg_dim taps = tgi_shape_product(&filter, 2, filter.rank);
    const tg_dim places = tgi_shape_product(&result, 2, result.rank);
    const tg_var offsets =
        tg_reshape(tg_cast(call->inputs[2], dtype), TG_SHAPE(images, taps, window.count, places));
    tg_var positions[TGI_ONNX_MAX_SPATIAL] = {0};
    for (int axis = 0; axis < window.count; axis++)
        positions[axis] = tg_add(tg_index(offsets, 2, axis), regular_positions(&window, axis));
    tg_var patches = sample(
        &self, tg_reshape(tg_iota(call->trace, TG_I64, images), TG_SHAPE(images, 1, 1)), positions);
    if (!tg_is_none(mask))
        patches = tg_mul(patches, tg_reshape(mask, TG_SHAPE(images, taps, places, 1)));
    const tg_dim k = tg_dim_mul(filter.dims[1], taps);
    patches = tg_reshape(tg_transpose(patches, TG_AXES(0, 3, 1, 2)),
                         TG_SHAPE(image.dims[0], groups, k, places));
    const tg_var weight = tg_reshape(tg_cast(call->inputs[1], dtype),
                                     TG_SHAPE(groups, tg_dim_div(filter.dims[0], groups), k));
    const tg_var y = tg_reshape(tg_matmul(weight, patches), result);
    call->outputs[0] =
        tg_cast(tg_is_none(bias) ? y : tg_add(y, tgi_onnx_per_channel(bias, y)), tg_var_dtype(x));
}

TGI_ONNX_FAMILY(tgi_onnx_sampling) = {
    {"GridSample", lower_grid_sample, 2},
    {"AffineGrid", lower_affine_grid, 2},
    {"RoiAlign", lower_roi_align, 3},
    {"DeformConv", lower_deformable_convolution, 3},
    {0},
};
