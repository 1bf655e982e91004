/* Convolutions, and the operator that sums patches into an image. */
#include "ops/convolution.h"

#include "onnx/quantization.h"
#include "onnx/window.h"

/* For each tap and place along the depth, its plane of x. Padding is one more plane there. */
static tg_var planes_of(tg_trace *trace, const tgi_onnx_slide *depth) {
    return tg_clip(tgi_onnx_slide_elements(trace, depth), tg_number(-1),
                   tg_dim_to_var(trace, depth->size));
}

/* Along the depth, taps join the channels and places join the batch. */
static tg_var slide_in_depth(const tgi_onnx_window *window, const tg_op *op, tg_shape groups,
                             tg_var x, tg_var weight) {
    const tgi_onnx_slide *depth = window->axes;
    const tg_var planes = planes_of(x.trace, depth);
    const tg_dim batch = tg_var_dim(x, 0);
    const tg_dim channels = tg_dim_mul(tg_var_dim(weight, 1), groups.dims[0]);
    if (op == &tgi_op_convolution)
        x = tg_flatten(tg_take(tg_pad(x, 2, tg_dim_of(0), tg_dim_of(1), tg_number(0)), planes, 2),
                       1, 2);
    tg_var y = tgi_onnx_slide_node(op, depth + 1, groups, tg_flatten(tg_swap_axes(x, 1, 2), 0, 1),
                                   tg_flatten(weight, 1, 2));
    const tg_shape flat = tg_var_shape(y);
    y = tg_reshape(y, TG_SHAPE(batch, depth->places, flat.dims[1], flat.dims[2], flat.dims[3]));
    y = tg_swap_axes(y, 1, 2);
    if (op == &tgi_op_convolution)
        return y;
    y = tg_reshape(
        y, TG_SHAPE(batch, channels, depth->taps, depth->places, flat.dims[2], flat.dims[3]));
    y = tgi_take_transposed(y, planes, 2, tg_dim_add(depth->size, tg_dim_of(1)));
    return tg_narrow(y, 2, tg_dim_of(0), depth->size);
}

static tg_var slide(const tgi_onnx_window *window, const tg_op *op, tg_dim group_count, tg_var x,
                    tg_var weight) {
    const tg_shape groups = TG_SHAPE(group_count);
    weight = tg_cast(weight, tg_var_dtype(x));
    if (window->count == 3)
        return slide_in_depth(window, op, groups, x, weight);
    tgi_onnx_slide pair[2];
    tgi_onnx_window_pair(window, pair);
    if (window->count == 2)
        return tgi_onnx_slide_node(op, pair, groups, x, weight);
    return tg_squeeze(
        tgi_onnx_slide_node(op, pair, groups, tg_expand_dims(x, 2), tg_expand_dims(weight, 2)), 2);
}

/* If a Pad put zeros around `x`, gives what it padded, and leaves the zeros to the window. */
static tg_var absorb_padding(tgi_onnx_window *window, tg_var x) {
    const tgi_onnx_call *pad = tgi_onnx_made_by(window->call, x, "Pad");
    if (!pad || strcmp(tgi_onnx_string(pad, "mode", "constant"), "constant") != 0 ||
        !tg_is_none(tgi_onnx_input(pad, 3)))
        return x;
    const tgi_onnx_reals widths = tgi_onnx_constant_reals(tgi_onnx_input(pad, 1));
    const tgi_onnx_reals fill = tgi_onnx_constant_reals(tgi_onnx_input(pad, 2));
    const int rank = 2 + window->count;
    bool fits = pad->opset >= 11 && widths.count == 2 * rank &&
                (tg_is_none(tgi_onnx_input(pad, 2)) || (fill.count == 1 && fill.items[0] == 0));
    for (int i = 0; fits && i < widths.count; i++)
        fits = widths.items[i] >= 0 && widths.items[i] <= (i % rank < 2 ? 0 : INT16_MAX);
    for (int i = 0; fits && i < window->count; i++) {
        tgi_onnx_slide *own = &window->axes[i];
        own->size = tg_var_dim(pad->inputs[0], 2 + i);
        own->before = tg_dim_add(own->before, tg_dim_of((int64_t)widths.items[2 + i]));
    }
    return fits ? pad->inputs[0] : x;
}

static tg_var convolve(const tgi_onnx_call *call, tg_var x, tg_var weight, bool is_transposed) {
    const tg_shape image = tg_var_shape(x), filter = tg_var_shape(weight);
    const int64_t groups = tgi_onnx_integer(call, "group", 1);
    if (image.rank != filter.rank)
        return tgi_onnx_fail(call, "the input has rank %d, and the weight %d", image.rank,
                             filter.rank);
    if (groups < 1)
        return tgi_onnx_fail(call, "group must be 1 or more");
    tgi_onnx_window window;
    if (!tgi_onnx_window_read(&window, call, &image, filter.dims + 2, is_transposed))
        return tgi_failed_var(call->trace);
    if (!is_transposed)
        x = absorb_padding(&window, x);
    return slide(&window, is_transposed ? &tgi_op_convolution_transposed : &tgi_op_convolution,
                 tg_dim_of(groups), x, weight);
}

tg_var tgi_onnx_convolve(const tgi_onnx_call *call, tg_var x, tg_var weight) {
    return convolve(call, x, weight, false);
}

static tg_var add_bias(tg_var y, tg_var bias) {
    return tg_is_none(bias) ? y
                            : tg_add(y, tg_cast(tgi_onnx_per_channel(bias, y), tg_var_dtype(y)));
}

static tg_var wide_image(const tgi_onnx_call *call) {
    const tg_fact *x = tgi_float_operand(call->node->op, "the input", call->inputs[0], 3, 8);
    return x ? tg_cast(call->inputs[0], tgi_wide(x->dtype)) : tgi_failed_var(call->trace);
}

static void lower_convolution(const tgi_onnx_call *call) {
    const tg_var y = convolve(call, wide_image(call), call->inputs[1], call->variant);
    call->outputs[0] = tg_cast(add_bias(y, tgi_onnx_input(call, 2)), tg_var_dtype(call->inputs[0]));
}

static void lower_causal_convolution(const tgi_onnx_call *call) {
    static const char *const activations[] = {"none", "silu", "swish", NULL};
    const tg_var x = call->inputs[0], weight = call->inputs[1], past = tgi_onnx_input(call, 3);
    const tg_dim dilation = tg_dim_of(tgi_onnx_integer(call, "dilation", 1));
    if (!tgi_float_operand(call->node->op, "the input", x, 3, 3) ||
        !tgi_float_operand(call->node->op, "the weight", weight, 3, 3))
        return;
    const tg_dim length = tg_var_dim(x, 2), taps = tg_var_dim(weight, 2);
    const tg_dim kept = tg_dim_mul(tg_dim_sub(taps, tg_dim_of(1)), dilation);
    if (!tg_is_none(past))
        tg_require_equal(call->trace, tg_var_dim(past, 2), kept);
    const tg_var whole = tg_is_none(past) ? tg_pad(x, 2, kept, tg_dim_of(0), tg_number(0))
                                          : tg_concat((const tg_var[]){past, x}, 2, 2);
    const tgi_onnx_window window = {
        call, 1, {{tg_dim_add(kept, length), length, taps, {1}, dilation}}};
    const tg_dtype dtype = tg_var_dtype(x);
    tg_var y = slide(&window, &tgi_op_convolution, tg_var_dim(x, 1),
                     tg_cast(whole, tgi_wide(dtype)), weight);
    y = add_bias(y, tgi_onnx_input(call, 2));
    call->outputs[0] =
        tg_cast(tgi_onnx_choice(call, "activation", activations) ? tg_silu(y) : y, dtype);
    call->outputs[1] = tg_narrow(whole, 2, length, kept);
}

static void lower_columns_to_image(const tgi_onnx_call *call) {
    const tg_var columns = call->inputs[0];
    const tg_shape sizes = tgi_onnx_shape(call, call->inputs[1]);
    const tg_shape taps = tgi_onnx_shape(call, call->inputs[2]);
    if (tg_var_rank(columns) != 3 || sizes.rank != taps.rank || sizes.rank > TG_MAX_RANK - 2) {
        tgi_onnx_fail(call, "the input must have rank 3, and both shapes one length");
        return;
    }
    const tg_dim tap_count = tg_shape_count(taps), count = tg_shape_count(sizes);
    tg_shape image = sizes;
    tgi_shape_insert(&image, 0, tg_dim_div(tg_var_dim(columns, 1), tap_count));
    tgi_shape_insert(&image, 0, tg_var_dim(columns, 0));
    tgi_onnx_window window;
    if (!tgi_onnx_window_read(&window, call, &image, taps.dims, false))
        return;
    const tg_var elements = tgi_onnx_window_elements(&window);
    const tg_var patches = tg_reshape(
        columns, TG_SHAPE(image.dims[0], image.dims[1], tap_count, tg_var_dim(elements, 1)));
    const tg_dtype dtype = tg_var_dtype(columns);
    const tg_var sums =
        tgi_take_transposed(tg_dtype_is_float(dtype) ? tg_cast(patches, tgi_wide(dtype)) : patches,
                            elements, 2, tg_dim_add(count, tg_dim_of(1)));
    call->outputs[0] = tg_cast(tg_reshape(tg_narrow(sums, 2, tg_dim_of(0), count), image), dtype);
}

TGI_ONNX_FAMILY(tgi_onnx_convolutions) = {
    {"Conv", lower_convolution, 2, false},
    {"ConvTranspose", lower_convolution, 2, true},
    {"CausalConvWithState", lower_causal_convolution, 2},
    {"Col2Im", lower_columns_to_image, 3},
    {0},
};
