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

/* Cropping comes last, so that the size is the plain sum whatever the signs turn out to be. */
static tg_var pad_with_value(tg_var x, int axis, tg_dim before, tg_dim after, tg_var value) {
    const tg_dim size = tg_dim_add(tg_var_dim(x, axis), tg_dim_add(before, after));
    x = tg_pad(x, axis, positive_part(before), positive_part(after), value);
    return tg_narrow(x, axis, negative_part(before), size);
}

/* Which of `size` elements stand at `places` when they are continued past their ends. */
static tg_var fold_places(tg_var places, tg_var size, pad_mode mode) {
    const tg_var last = tg_sub(size, tg_number(1));
    if (mode != REFLECT)
        return mode == EDGE ? tg_clip(places, tg_number(0), last) : tg_mod(places, size);
    const tg_var period = tg_add(last, last);
    places = tg_mod(places, period);
    return tg_minimum(places, tg_sub(period, places));
}

/* The `length` elements from `start`, where `x` is continued past its ends. */
static tg_var margin(tg_var x, int axis, tg_dim start, tg_dim length, pad_mode mode) {
    /* Cutting out the elements that are read lets the padding stream. */
    const tg_dim whole = tg_var_dim(x, axis);
    const tg_dim size = mode == WRAP ? whole : tg_dim_min(whole, tg_dim_add(length, tg_dim_of(1)));
    const bool is_after = tg_dim_equal(start, whole);
    const tg_dim skipped = is_after ? tg_dim_sub(whole, size) : tg_dim_of(0);
    x = tg_narrow(x, axis, skipped, size);
    if (mode != WRAP && tg_dim_is_known(whole) && tg_dim_is_known(length) &&
        length.value < whole.value) {
        const tg_var edge = tg_narrow(x, axis, is_after ? length : tg_dim_of(0), tg_dim_of(1));
        const tg_var rest = tg_narrow(x, axis, tg_dim_of(!is_after), length);
        return mode == EDGE ? tg_broadcast(edge, tg_var_shape(rest)) : tg_flip(rest, axis);
    }
    const tg_var places = tgi_count_from(x.trace, tg_dim_sub(start, skipped), length);
    return tg_take(x, fold_places(places, tg_dim_to_var(x.trace, size), mode), axis);
}

typedef struct padding {
    const tgi_onnx_call *call;
    pad_mode mode;
    tg_axes axes;
    tg_var widths; /* before each axis, and then after each */
} padding;

static tg_var pad_from(const padding *job, tg_var x, int first);

/* Each part is padded along the axes from `next` on, so that no element is copied twice. */
static tg_var pad_with_itself(const padding *job, tg_var x, int axis, tg_dim before, tg_dim after,
                              int next) {
    const tg_dim whole = tg_var_dim(x, axis);
    const tg_dim kept = tg_dim_sub(whole, tg_dim_add(negative_part(before), negative_part(after)));
    x = tg_narrow(x, axis, negative_part(before), kept);
    tg_var parts[3];
    int count = 0;
    if (!tgi_dim_is(positive_part(before), 0))
        parts[count++] = margin(x, axis, tg_dim_sub(tg_dim_of(0), positive_part(before)),
                                positive_part(before), job->mode);
    parts[count++] = x;
    if (!tgi_dim_is(positive_part(after), 0))
        parts[count++] = margin(x, axis, kept, positive_part(after), job->mode);
    for (int i = 0; i < count; i++)
        parts[i] = pad_from(job, parts[i], next);
    return tg_narrow(tg_concat(parts, count, axis), axis, tg_dim_of(0),
                     tg_dim_add(whole, tg_dim_add(before, after)));
}

static tg_var pad_value(const tgi_onnx_call *call) {
    const tg_var given = tgi_onnx_input(call, 2);
    if (tg_is_none(given) || (tg_var_rank(given) && tgi_dim_is(tg_var_dim(given, 0), 0)))
        return tg_number(tgi_onnx_real(call, "value", 0));
    return tg_reshape(given, TG_SCALAR);
}

/* For widths that only a run can tell, and whose signs no symbol could carry. */
static tg_var pad_by_lookup(const tgi_onnx_call *call, tg_var x, int axis, tg_var before,
                            tg_var after, pad_mode mode) {
    const tg_var whole = tg_dim_to_var(x.trace, tg_var_dim(x, axis));
    const tg_dim size = tgi_onnx_size(call, tg_add(whole, tg_add(before, after)));
    const tg_var places = tg_sub(tg_iota(x.trace, TG_I64, size), before);
    if (mode == CONSTANT)
        return tg_take(tg_pad(x, axis, tg_dim_of(0), tg_dim_of(1), pad_value(call)),
                       tg_clip(places, tg_number(-1), whole), axis);
    const tg_var first = tg_maximum(tg_neg(before), tg_number(0));
    const tg_var kept = tg_sub(tg_add(whole, tg_minimum(after, tg_number(0))), first);
    return tg_take(x, tg_add(fold_places(tg_sub(places, first), kept, mode), first), axis);
}

/* Pads the listed axes from `first` on. */
static tg_var pad_from(const padding *job, tg_var x, int first) {
    if (first == job->axes.count)
        return x;
    const int axis = job->axes.axes[first];
    const tg_var before = tg_index(job->widths, 0, first);
    const tg_var after = tg_index(job->widths, 0, job->axes.count + first);
    tg_dim widths[2];
    if (!tgi_onnx_tell(before, &widths[0]) || !tgi_onnx_tell(after, &widths[1]))
        return pad_by_lookup(job->call, pad_from(job, x, first + 1), axis, before, after,
                             job->mode);
    if (tgi_dim_is(widths[0], 0) && tgi_dim_is(widths[1], 0))
        return pad_from(job, x, first + 1);
    if (job->mode == CONSTANT)
        return pad_with_value(pad_from(job, x, first + 1), axis, widths[0], widths[1],
                              pad_value(job->call));
    /* The parts treble with each axis, so only the last two are padded in one go. */
    const int next = first + 2 < job->axes.count ? job->axes.count : first + 1;
    return pad_with_itself(job, next == first + 1 ? x : pad_from(job, x, first + 1), axis,
                           widths[0], widths[1], next);
}

static void lower_pad(const tgi_onnx_call *call) {
    static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};
    const pad_mode mode = (pad_mode)tgi_onnx_choice(call, "mode", modes);
    const tg_axes axes =
        tgi_onnx_listed_axes(call, tgi_onnx_known_integers(call, tgi_onnx_input(call, 3)));
    const tg_var pads = tgi_onnx_list_operand(call, "pads", 1);
    if (tgi_onnx_check_list(call, "pads", pads, 2 * axes.count))
        call->outputs[0] = pad_from(&(padding){call, mode, axes, pads}, call->inputs[0], 0);
}

static void lower_center_crop_pad(const tgi_onnx_call *call) {
    const tg_axes axes = tgi_onnx_listed_axes(call, tgi_onnx_integer_list(call, "axes"));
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
