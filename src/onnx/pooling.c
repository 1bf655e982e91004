/* Pooling over windows and over whole images, and its reverse. */
#include "onnx/window.h"
#include "ops/convolution.h"

typedef enum pooling { MAXIMUM, AVERAGE, NORM } pooling;

/* The maxima, or else the sums, along the last two of four axes. */
static tg_var pool_pair(const tgi_onnx_slide *pair, pooling kind, tg_var x) {
    if (kind == MAXIMUM)
        return tgi_onnx_slide_node(&tgi_op_max_pool, pair, TG_SHAPE(pair[0].taps, pair[1].taps), x,
                                   tg_none());
    const tg_dim channels = tg_var_dim(x, 1);
    const tg_var ones =
        tg_full(x.trace, tg_var_dtype(x), TG_SHAPE(channels, 1, pair[0].taps, pair[1].taps), 1);
    return tgi_onnx_slide_node(&tgi_op_convolution, pair, TG_SHAPE(channels), x, ones);
}

static tg_var pool(const tgi_onnx_window *window, pooling kind, tg_var x) {
    tgi_onnx_slide pair[2];
    tgi_onnx_window_pair(window, pair);
    if (window->count < 3)
        return window->count == 2 ? pool_pair(pair, kind, x)
                                  : tg_squeeze(pool_pair(pair, kind, tg_expand_dims(x, 2)), 2);
    /* Each plane first, and then the depth. */
    const tg_shape shape = tg_var_shape(x);
    const tg_dim area = tg_dim_mul(pair[0].places, pair[1].places);
    x = tg_reshape(pool_pair(pair, kind, tg_flatten(x, 1, 2)),
                   TG_SHAPE(shape.dims[0], shape.dims[1], shape.dims[2], area));
    const tgi_onnx_slide depth[] = {window->axes[0], {area, area, {1}, {1}, {1}}};
    return tg_reshape(pool_pair(depth, kind, x), tgi_onnx_window_shape(window, shape, true));
}

/* Where the elements at the row-major places `flat` would lie if the first axis were fastest. */
static tg_var in_column_order(const tgi_onnx_window *window, tg_var flat) {
    tg_var turned = tg_number(0);
    for (int i = window->count - 1; i >= 0; i--) {
        const tg_var size = tg_dim_to_var(flat.trace, window->axes[i].size);
        turned = tg_add(tg_mul(turned, size), tg_mod(flat, size));
        flat = tg_floor_div(flat, size);
    }
    return turned;
}

/* The index in all of `x` of the first element of each window that is its maximum `y`. */
static tg_var find_maxima(const tgi_onnx_window *window, tg_var x, tg_var y) {
    const tg_var elements = tgi_onnx_window_elements(window), planes = tg_flatten(x, 2, -1);
    const tg_shape shape = tg_var_shape(planes);
    const tg_var area = tg_dim_to_var(x.trace, shape.dims[2]);
    const tg_var patches =
        tg_take(tg_pad(planes, 2, tg_dim_of(0), tg_dim_of(1), tg_number(0)), elements, 2);
    const tg_var wins =
        tg_or(tg_equal(patches, tg_expand_dims(tg_flatten(y, 2, -1), 2)), tg_is_nan(patches));
    tg_var found = tg_min(tg_where(wins, elements, area), TG_AXES(2));
    if (tgi_onnx_integer(window->call, "storage_order", 0))
        found = in_column_order(window, found);
    const tg_var plane = tg_reshape(tg_iota(x.trace, TG_I64, tgi_shape_product(&shape, 0, 2)),
                                    TG_SHAPE(shape.dims[0], shape.dims[1], 1));
    return tg_reshape(tg_add(found, tg_mul(plane, area)), tg_var_shape(y));
}

/* How many taps of each window count for its average. As sums over ones, they can stream. */
static tg_var count_taps(const tgi_onnx_window *window, tg_dtype dtype) {
    tg_trace *trace = window->call->trace;
    const bool counts_padding = tgi_onnx_integer(window->call, "count_include_pad", 0);
    const bool rounds_up = tgi_onnx_integer(window->call, "ceil_mode", 0);
    tg_var counts = tg_scalar(trace, dtype, 1);
    for (int i = 0; i < window->count; i++) {
        tgi_onnx_window line = {window->call, 1, {window->axes[i]}};
        tgi_onnx_slide *slide = line.axes;
        const bool is_padded = !tgi_dim_is(slide->before, 0) || !tgi_dim_is(slide->after, 0);
        tg_var own = tg_dim_to_var(trace, slide->taps);
        if (counts_padding) {
            slide->size = tg_dim_add(slide->size, tg_dim_add(slide->before, slide->after));
            slide->before = slide->after = tg_dim_of(0);
        }
        if (rounds_up || (is_padded && !counts_padding)) {
            const tg_var ones = tg_full(trace, dtype, TG_SHAPE(1, 1, slide->size), 1);
            own = tg_flatten(pool(&line, AVERAGE, ones), 0, 2);
        }
        counts = tg_mul(tg_expand_dims(counts, -1), tg_cast(own, dtype));
    }
    return tg_maximum(counts, tg_number(1));
}

static double order_of(const tgi_onnx_call *call) {
    const int64_t order = tgi_onnx_integer(call, "p", 2);
    if (order < 1)
        tgi_onnx_fail(call, "p must be 1 or more");
    return order < 1 ? 1 : (double)order;
}

static tg_var raise_magnitudes(tg_var x, double order) {
    return order == 2 ? tg_square(x) : tg_pow(tg_abs(x), tg_number(order));
}

static tg_var take_root(tg_var x, double order) {
    return order == 2 ? tg_sqrt(x) : tg_pow(x, tg_number(1 / order));
}

/* f32 holds the bytes whose maximum may also be asked for. */
static tg_var wide_input(const tgi_onnx_call *call) {
    const tg_dtype dtype = tg_var_dtype(call->inputs[0]);
    if (!tg_dtype_is_float(dtype) && (call->variant != MAXIMUM || tg_dtype_size(dtype) > 1))
        return tgi_onnx_fail(call, "the input cannot be %s", tg_dtype_name(dtype));
    return tg_cast(call->inputs[0], tgi_wide(dtype));
}

static void lower_pool(const tgi_onnx_call *call) {
    const tg_var x = wide_input(call);
    const tg_shape image = tg_var_shape(x);
    tgi_onnx_window window;
    if (!tgi_onnx_window_read(&window, call, &image, NULL, false))
        return;
    const pooling kind = (pooling)call->variant;
    tg_var y = pool(&window, kind, kind == NORM ? raise_magnitudes(x, order_of(call)) : x);
    if (kind == NORM)
        y = take_root(y, order_of(call));
    else if (kind == AVERAGE)
        y = tg_div(y, count_taps(&window, tg_var_dtype(y)));
    else if (tgi_onnx_wants(call, 1))
        call->outputs[1] = find_maxima(&window, x, y);
    call->outputs[0] = tg_cast(y, tg_var_dtype(call->inputs[0]));
}

static void lower_global_pool(const tgi_onnx_call *call) {
    const tg_var x = wide_input(call);
    tg_axes axes = {.keep = true};
    for (int axis = 2; axis < tg_var_rank(x); axis++)
        axes.axes[axes.count++] = axis;
    const tg_var y =
        call->variant == NORM
            ? take_root(tg_sum(raise_magnitudes(x, order_of(call)), axes), order_of(call))
            : (call->variant == MAXIMUM ? tg_max : tg_mean)(x, axes);
    call->outputs[0] = tg_cast(y, tg_var_dtype(call->inputs[0]));
}

static void lower_unpool(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0], wanted = tgi_onnx_input(call, 2);
    const tg_shape image = tg_var_shape(x);
    tgi_onnx_window window;
    if (!tgi_onnx_window_read(&window, call, &image, NULL, true))
        return;
    const tg_shape shape = tgi_onnx_window_shape(&window, image, false);
    if (!tg_is_none(wanted)) {
        /* The indices count within the one shape in onnx 1.22, and within the other in 1.24. */
        const tg_shape given = tgi_onnx_shape(call, wanted);
        if (!tgi_guard_shapes(call->trace, &shape, &given, -1))
            tgi_onnx_refuse(call, "an output_shape other than the one that the window gives");
    }
    const tg_var zeros = tg_full(call->trace, tg_var_dtype(x), TG_SHAPE(tg_shape_count(shape)), 0);
    const tg_var indices = tg_flatten(tg_reshape(call->inputs[1], image), 0, -1);
    call->outputs[0] = tg_reshape(tg_scatter(zeros, indices, tg_flatten(x, 0, -1), 0), shape);
}

TGI_ONNX_FAMILY(tgi_onnx_pooling) = {
    {"MaxPool", lower_pool, 1, MAXIMUM},
    {"AveragePool", lower_pool, 1, AVERAGE},
    {"LpPool", lower_pool, 1, NORM},
    {"GlobalMaxPool", lower_global_pool, 1, MAXIMUM},
    {"GlobalAveragePool", lower_global_pool, 1, AVERAGE},
    {"GlobalLpPool", lower_global_pool, 1, NORM},
    {"MaxUnpool", lower_unpool, 2},
    {0},
};
