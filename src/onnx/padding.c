/* Padding and cropping. */
#include "onnx/importer.h"
#include "onnx/movement.h"

typedef enum pad_mode { CONSTANT, REFLECT, EDGE, WRAP } pad_mode;

static tg_dim positive_part(tg_dim size) {
    return tg_dim_max(size, tg_dim_of(0));
}

static tg_dim negative_part(tg_dim size) {
    return positive_part(tg_dim_sub(tg_dim_of(0), size));
}

/* Symbols are never negative, so a width that only a run can tell takes two. */
static tg_dim width_at(const tgi_onnx_call *call, tg_var pads, int index) {
    const tg_var width = tg_cast(tg_index(pads, 0, index), TG_I64);
    tg_dim told;
    if (tgi_onnx_tell(width, &told))
        return told;
    const tg_dim added = tgi_onnx_size(call, tg_maximum(width, tg_number(0)));
    return tg_dim_sub(added, tgi_onnx_size(call, tg_maximum(tg_neg(width), tg_number(0))));
}

/* Cropping comes last, so that the size is the plain sum whatever the signs turn out to be. */
static tg_var pad_with_value(tg_var x, int axis, tg_dim before, tg_dim after, tg_var value) {
    const tg_dim size = tg_dim_add(tg_var_dim(x, axis), tg_dim_add(before, after));
    x = tg_pad(x, axis, positive_part(before), positive_part(after), value);
    return tg_narrow(x, axis, negative_part(before), size);
}

/* The `length` elements from `start`, where `x` is continued past its ends. */
static tg_var margin(tg_var x, int axis, tg_dim start, tg_dim length, pad_mode mode) {
    /* Cutting out the elements that are read lets the padding stream. */
    const tg_dim whole = tg_var_dim(x, axis);
    const tg_dim size = mode == WRAP ? whole : tg_dim_min(whole, tg_dim_add(length, tg_dim_of(1)));
    const tg_dim skipped = tg_dim_equal(start, whole) ? tg_dim_sub(whole, size) : tg_dim_of(0);
    x = tg_narrow(x, axis, skipped, size);
    const tg_dim last = tg_dim_sub(size, tg_dim_of(1));
    tg_var places = tgi_count_from(x.trace, tg_dim_sub(start, skipped), length);
    if (mode == EDGE) {
        places = tg_clip(places, tg_number(0), tg_dim_value(x.trace, last));
    } else if (mode == WRAP) {
        places = tg_mod(places, tg_dim_value(x.trace, size));
    } else {
        const tg_var period = tg_dim_value(x.trace, tg_dim_add(last, last));
        places = tg_mod(places, period);
        places = tg_minimum(places, tg_sub(period, places));
    }
    return tg_take(x, places, axis);
}

static tg_var pad_with_itself(tg_var x, int axis, tg_dim before, tg_dim after, pad_mode mode) {
    const tg_dim whole = tg_var_dim(x, axis);
    const tg_dim kept = tg_dim_sub(whole, tg_dim_add(negative_part(before), negative_part(after)));
    x = tg_narrow(x, axis, negative_part(before), kept);
    tg_var parts[3];
    int count = 0;
    if (!tgi_dim_is(positive_part(before), 0))
        parts[count++] = margin(x, axis, tg_dim_sub(tg_dim_of(0), positive_part(before)),
                                positive_part(before), mode);
    parts[count++] = x;
    if (!tgi_dim_is(positive_part(after), 0))
        parts[count++] = margin(x, axis, kept, positive_part(after), mode);
    return tg_narrow(tg_concat(parts, count, axis), axis, tg_dim_of(0),
                     tg_dim_add(whole, tg_dim_add(before, after)));
}

/* In the order given. An absent list names them all. */
static tg_axes listed_axes(const tgi_onnx_call *call, tgi_onnx_integers list) {
    const int rank = tg_var_rank(call->inputs[0]);
    tg_axes axes = {0};
    unsigned seen = 0;
    for (int i = 0; i < (list.items ? list.count : rank) && tgi_onnx_ok(call); i++) {
        const int axis = list.items ? tgi_onnx_axis(call, list.items[i], rank) : i;
        if (seen >> axis & 1)
            tgi_onnx_fail(call, "axis %d is named twice", axis);
        else
            axes.axes[axes.count++] = axis;
        seen |= 1U << axis;
    }
    return axes;
}

static tg_var pad_value(const tgi_onnx_call *call) {
    const tg_var given = tgi_onnx_input(call, 2);
    if (tg_is_none(given) || (tg_var_rank(given) && tgi_dim_is(tg_var_dim(given, 0), 0)))
        return tg_number(tgi_onnx_real(call, "value", 0));
    return tg_reshape(given, TG_SCALAR);
}

static void lower_pad(const tgi_onnx_call *call) {
    static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};
    const pad_mode mode = (pad_mode)tgi_onnx_choice(call, "mode", modes);
    const tg_axes axes = listed_axes(call, tgi_onnx_known_integers(call, tgi_onnx_input(call, 3)));
    const tg_var pads = tgi_onnx_list_operand(call, "pads", 1);
    if (!tgi_onnx_check_list(call, "pads", pads, 2 * axes.count))
        return;
    tg_var x = call->inputs[0];
    for (int i = axes.count - 1; i >= 0; i--) {
        const tg_dim before = width_at(call, pads, i);
        const tg_dim after = width_at(call, pads, axes.count + i);
        if (tgi_dim_is(before, 0) && tgi_dim_is(after, 0))
            continue;
        x = mode == CONSTANT ? pad_with_value(x, axes.axes[i], before, after, pad_value(call))
                             : pad_with_itself(x, axes.axes[i], before, after, mode);
    }
    call->outputs[0] = x;
}

static void lower_center_crop_pad(const tgi_onnx_call *call) {
    const tg_axes axes = listed_axes(call, tgi_onnx_integer_list(call, "axes"));
    if (!tgi_onnx_check_list(call, "shape", call->inputs[1], axes.count))
        return;
    tg_var x = call->inputs[0];
    for (int i = 0; i < axes.count; i++) {
        const tg_dim size = tgi_onnx_size_at(call, call->inputs[1], i);
        const tg_dim growth = tg_dim_sub(size, tg_var_dim(x, axes.axes[i]));
        const tg_dim before = tg_dim_div(positive_part(growth), tg_dim_of(2));
        x = tg_pad(x, axes.axes[i], before, tg_dim_sub(positive_part(growth), before),
                   tg_number(0));
        x = tg_narrow(x, axes.axes[i], tg_dim_div(negative_part(growth), tg_dim_of(2)), size);
    }
    call->outputs[0] = x;
}

TGI_ONNX_FAMILY(tgi_onnx_padding) = {
    {"CenterCropPad", lower_center_crop_pad, 2},
    {"Pad", lower_pad, 1},
    {0},
};
