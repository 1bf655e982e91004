/* Repeating, splitting and rearranging blocks of a tensor. */
#include "onnx/movement.h"

/* Repeats the axes from `first` to `end`, by broadcasting along a new axis before each. */
static tg_var repeat(tg_var x, const tg_dim *times, int first, int end) {
    tg_shape result = tg_var_shape(x);
    tg_shape blocks = TG_SHAPE(tgi_shape_product(&result, 0, first)), repeated = blocks;
    for (int axis = first; axis < end; axis++) {
        const tg_dim size =
            tgi_shape_product(&result, axis, axis + 1 < end ? axis + 1 : result.rank);
        blocks.dims[blocks.rank++] = tg_dim_of(1);
        repeated.dims[repeated.rank++] = times[axis];
        blocks.dims[blocks.rank++] = repeated.dims[repeated.rank++] = size;
        result.dims[axis] = tg_dim_mul(result.dims[axis], times[axis]);
    }
    return tg_reshape(tg_broadcast(tg_reshape(x, blocks), repeated), result);
}

/* As many axes go at once as the rank allows. One of size 1 is just broadcast. */
static void lower_tile(const tgi_onnx_call *call) {
    enum { AT_ONCE = (TG_MAX_RANK - 1) / 2 };
    tg_var x = call->inputs[0];
    tg_shape shape = tg_var_shape(x);
    tg_dim times[TG_MAX_RANK] = {0};
    int first = shape.rank, end = 0;
    tgi_onnx_check_list(call, "repeats", call->inputs[1], shape.rank);
    for (int axis = 0; axis < shape.rank && tgi_onnx_ok(call); axis++) {
        times[axis] = tgi_onnx_size_at(call, call->inputs[1], axis);
        if (tg_dim_is_known(times[axis]) && times[axis].value < 0)
            tgi_onnx_fail(call, "a repeat is negative");
        if (tgi_dim_is(shape.dims[axis], 1)) {
            shape.dims[axis] = times[axis];
            times[axis] = tg_dim_of(1);
        } else if (!tgi_dim_is(times[axis], 1)) {
            first = (int)tgi_min(first, axis);
            end = axis + 1;
        }
    }
    x = tg_broadcast(x, shape);
    for (; end > first && tgi_onnx_ok(call); end -= AT_ONCE)
        x = repeat(x, times, (int)tgi_max(end - AT_ONCE, first), end);
    call->outputs[0] = x;
}

static void lower_split(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    const int axis = tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", 0), tg_var_rank(x));
    const int count = call->output_count;
    tg_var sizes = tgi_onnx_list_operand(call, "split", 1);
    if (tg_var_rank(sizes) == 1 && tgi_dim_is(tg_var_dim(sizes, 0), 0))
        sizes = tg_none();
    if (count < 1 || tgi_onnx_integer(call, "num_outputs", count) != count)
        tgi_onnx_fail(call, "num_outputs is not the number of outputs, %d", count);
    else if (!tg_is_none(sizes))
        tgi_onnx_check_list(call, "split", sizes, count);
    else if (call->opset < 18) {
        tg_split(x, axis, call->outputs, count);
        return;
    }
    const tg_dim whole = tg_var_dim(x, axis);
    const tg_dim share = tg_dim_div(tg_dim_add(whole, tg_dim_of(count - 1)), tg_dim_of(count));
    tg_dim start = tg_dim_of(0);
    for (int i = 0; i < count && tgi_onnx_ok(call); i++) {
        const tg_dim size = !tg_is_none(sizes) ? tgi_onnx_size_at(call, sizes, i)
                            : i < count - 1    ? share
                                               : tg_dim_sub(whole, start);
        call->outputs[i] = tg_narrow(x, axis, start, size);
        start = tg_dim_add(start, size);
    }
    if (tgi_onnx_ok(call) && !tgi_guard_equal(call->trace, start, whole))
        tgi_onnx_fail(call, "the parts do not add up to axis %d of %s", axis,
                      tgi_fact_name(tgi_var_fact(x)).text);
}

/* False after an error. */
static bool read_block(const tgi_onnx_call *call, tg_dim *block, bool *has_channels_first) {
    static const char *const modes[] = {"DCR", "CRD", NULL};
    *has_channels_first = tgi_onnx_choice(call, "mode", modes);
    *block = tg_dim_of(tgi_onnx_integer(call, "blocksize", 0));
    if (block->value < 1)
        tgi_onnx_fail(call, "blocksize must be positive");
    return tgi_onnx_check_rank(call, "the input", call->inputs[0], 4, 4);
}

static void lower_depth_to_space(const tgi_onnx_call *call) {
    tg_dim block;
    bool has_channels_first = false;
    if (!read_block(call, &block, &has_channels_first))
        return;
    tg_var x = call->inputs[0];
    const tg_shape shape = tg_var_shape(x);
    const tg_dim *size = shape.dims;
    const tg_dim depth = tg_dim_div(size[1], tg_dim_mul(block, block));
    x = has_channels_first
            ? tg_transpose(tg_reshape(x, TG_SHAPE(size[0], depth, block, block, size[2], size[3])),
                           TG_AXES(0, 1, 4, 2, 5, 3))
            : tg_transpose(tg_reshape(x, TG_SHAPE(size[0], block, block, depth, size[2], size[3])),
                           TG_AXES(0, 3, 4, 1, 5, 2));
    call->outputs[0] = tg_flatten(tg_flatten(x, 4, 5), 2, 3);
}

static void lower_space_to_depth(const tgi_onnx_call *call) {
    tg_dim block;
    bool has_channels_first = false;
    if (!read_block(call, &block, &has_channels_first))
        return;
    const tg_shape shape = tg_var_shape(call->inputs[0]);
    const tg_dim *size = shape.dims;
    const tg_var x =
        tg_reshape(call->inputs[0], TG_SHAPE(size[0], size[1], tg_dim_div(size[2], block), block,
                                             tg_dim_div(size[3], block), block));
    const tg_axes order =
        has_channels_first ? TG_AXES(0, 1, 3, 5, 2, 4) : TG_AXES(0, 3, 5, 1, 2, 4);
    call->outputs[0] = tg_flatten(tg_transpose(x, order), 1, 3);
}

TGI_ONNX_FAMILY(tgi_onnx_blocks) = {
    {"DepthToSpace", lower_depth_to_space, 1},
    {"SpaceToDepth", lower_space_to_depth, 1},
    {"Split", lower_split, 1},
    {"Tile", lower_tile, 2},
    {0},
};
