/* The attributes that convolution and pooling share, and the geometry that follows from them. */
#include "onnx/window.h"

#include "ops/convolution.h"

enum { LARGEST_SETTING = 1 << 24 };

typedef enum padding_rule { EXPLICIT, SAME_UPPER, SAME_LOWER, VALID } padding_rule;

typedef struct setting {
    tg_dim values[2 * TGI_ONNX_MAX_SPATIAL];
    bool is_given;
} setting;

/* `count` values of at least `least`, which is also their default. */
static setting read_setting(const tgi_onnx_call *call, const char *name, int count, int least) {
    const tgi_onnx_integers list = tgi_onnx_integer_list(call, name);
    /* Some exporters give an output_shape its batch and channels. */
    const int skipped = list.count == count + 2 && !strcmp(name, "output_shape") ? 2 : 0;
    setting read = {.is_given = list.count - skipped == count};
    if (list.count && !read.is_given)
        tgi_onnx_fail(call, "%s has %d values, and not %d", name, list.count, count);
    for (int i = 0; i < count; i++) {
        const int64_t value = read.is_given ? list.items[skipped + i] : least;
        if (value < least || value > LARGEST_SETTING)
            tgi_onnx_fail(call, "%s must be from %d to %d", name, least, LARGEST_SETTING);
        read.values[i] = tg_dim_of(value);
    }
    return read;
}

static tg_dim plus(tg_dim dim, int64_t added) {
    return tg_dim_add(dim, tg_dim_of(added));
}

static tg_dim divide_up(tg_dim dim, tg_dim divisor) {
    return tg_dim_div(plus(dim, divisor.value - 1), divisor);
}

static tg_dim span_of(const tgi_onnx_slide *slide) {
    return plus(tg_dim_mul(plus(slide->taps, -1), slide->dilation), 1);
}

/* From the first tap of the first place to the last tap of the last. */
static tg_dim covered_by(const tgi_onnx_slide *slide) {
    return tg_dim_add(tg_dim_mul(plus(slide->places, -1), slide->stride), span_of(slide));
}

static void share_padding(tgi_onnx_slide *slide, tg_dim covered, padding_rule rule) {
    const tg_dim total = tg_dim_max(tg_dim_sub(covered, slide->size), tg_dim_of(0));
    slide->before = tg_dim_div(plus(total, rule != SAME_UPPER), tg_dim_of(2));
    slide->after = tg_dim_sub(total, slide->before);
}

static void count_places(tgi_onnx_slide *slide, padding_rule rule, bool rounds_up) {
    if (rule == SAME_UPPER || rule == SAME_LOWER) {
        slide->places = divide_up(slide->size, slide->stride);
        share_padding(slide, covered_by(slide), rule);
        return;
    }
    const tg_dim end = tg_dim_add(slide->size, slide->before);
    tg_dim spare = tg_dim_sub(slide->after, span_of(slide));
    /* Rounding up never starts a window in the far padding. */
    if (rounds_up)
        spare = tg_dim_min(plus(spare, slide->stride.value - 1), tg_dim_of(-1));
    slide->places = plus(tg_dim_div(tg_dim_add(end, spare), slide->stride), 1);
}

static void spread_places(tgi_onnx_slide *slide, padding_rule rule, tg_dim added,
                          const tg_dim *wanted) {
    const tg_dim covered = tg_dim_add(covered_by(slide), added);
    if (!wanted && rule != SAME_UPPER && rule != SAME_LOWER) {
        slide->size = tg_dim_sub(covered, tg_dim_add(slide->before, slide->after));
        return;
    }
    slide->size = wanted ? *wanted : tg_dim_mul(slide->places, slide->stride);
    share_padding(slide, covered, rule);
}

bool tgi_onnx_window_read(tgi_onnx_window *window, const tgi_onnx_call *call, const tg_shape *image,
                          const tg_dim *taps, bool is_transposed) {
    static const char *const rules[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};
    const int count = image->rank - 2;
    if (count < 1)
        tgi_onnx_fail(call, "the input needs a batch, channels and a spatial axis");
    if (count > TGI_ONNX_MAX_SPATIAL)
        tgi_onnx_refuse(call, "more than %d spatial axes", TGI_ONNX_MAX_SPATIAL);
    if (!tgi_onnx_ok(call))
        return false;
    *window = (tgi_onnx_window){call, count};
    const padding_rule rule = *tgi_onnx_string(call, "auto_pad", "")
                                  ? (padding_rule)tgi_onnx_choice(call, "auto_pad", rules)
                                  : EXPLICIT;
    const setting kernel = read_setting(call, "kernel_shape", count, 1);
    const setting strides = read_setting(call, "strides", count, 1);
    const setting dilations = read_setting(call, "dilations", count, 1);
    const setting pads = read_setting(call, "pads", 2 * count, 0);
    const setting added = read_setting(call, "output_padding", count, 0);
    const setting wanted = read_setting(call, "output_shape", count, 1);
    const bool rounds_up = tgi_onnx_integer(call, "ceil_mode", 0);
    if (!taps && !kernel.is_given)
        tgi_onnx_fail(call, "kernel_shape is missing");
    for (int i = 0; i < count && tgi_onnx_ok(call); i++) {
        tgi_onnx_slide *slide = &window->axes[i];
        *slide = (tgi_onnx_slide){image->dims[2 + i], image->dims[2 + i],
                                  kernel.is_given || !taps ? kernel.values[i] : taps[i],
                                  strides.values[i], dilations.values[i]};
        if (rule == EXPLICIT) {
            slide->before = pads.values[i];
            slide->after = pads.values[count + i];
        }
        if (is_transposed)
            spread_places(slide, rule, added.values[i], wanted.is_given ? &wanted.values[i] : NULL);
        else
            count_places(slide, rule, rounds_up);
        if (taps && !tgi_guard_equal(call->trace, slide->taps, taps[i]))
            tgi_onnx_fail(call, "kernel_shape differs from the weight's");
        if (!tgi_guard_at_most(call->trace, tg_dim_of(1), slide->taps) ||
            !tgi_guard_at_most(call->trace, tg_dim_of(0),
                               is_transposed ? slide->size : slide->places))
            tgi_onnx_fail(call, "the window is empty, or has no place along axis %d", 2 + i);
    }
    return tgi_onnx_ok(call);
}

tg_shape tgi_onnx_window_shape(const tgi_onnx_window *window, tg_shape shape, bool of_y) {
    shape.rank = 2 + window->count;
    for (int i = 0; i < window->count; i++)
        shape.dims[2 + i] = of_y ? window->axes[i].places : window->axes[i].size;
    return shape;
}

tg_var tgi_onnx_slide_elements(tg_trace *trace, const tgi_onnx_slide *slide) {
    return tg_add(tg_expand_dims(tgi_multiples(trace, slide->taps, slide->dilation), 1),
                  tg_sub(tgi_multiples(trace, slide->places, slide->stride),
                         tg_dim_to_var(trace, slide->before)));
}

tg_var tgi_onnx_window_elements(const tgi_onnx_window *window) {
    tg_trace *trace = window->call->trace;
    tg_var flat = tg_full(trace, TG_I64, TG_SHAPE(1, 1), 0);
    tg_dim count = tg_dim_of(1);
    for (int i = 0; i < window->count; i++) {
        const tg_var size = tg_dim_to_var(trace, window->axes[i].size);
        const tg_var own = tg_expand_dims(tgi_onnx_slide_elements(trace, &window->axes[i]), 1);
        const tg_var outer = tg_expand_dims(tg_expand_dims(tg_mul(flat, size), 1), 3);
        count = tg_dim_mul(count, window->axes[i].size);
        const tg_var end = tg_dim_to_var(trace, count);
        flat = tg_where(tg_and(tg_greater_equal(own, tg_number(0)), tg_less(own, size)),
                        tg_minimum(tg_add(outer, own), end), end);
        flat = tg_flatten(tg_flatten(flat, 2, 3), 0, 1);
    }
    return flat;
}

void tgi_onnx_window_pair(const tgi_onnx_window *window, tgi_onnx_slide *pair) {
    pair[0] = window->count > 1 ? window->axes[window->count - 2]
                                : (tgi_onnx_slide){{1}, {1}, {1}, {1}, {1}};
    pair[1] = window->axes[window->count - 1];
}

tg_var tgi_onnx_slide_node(const tg_op *op, const tgi_onnx_slide *pair, tg_shape last, tg_var x,
                           tg_var weight) {
    const tg_attr attrs[TGI_WINDOW_ATTR_COUNT] = {
        [TGI_WINDOW_STRIDE] = {.dims = TG_SHAPE(pair[0].stride, pair[1].stride)},
        [TGI_WINDOW_DILATION] = {.dims = TG_SHAPE(pair[0].dilation, pair[1].dilation)},
        [TGI_WINDOW_PADDING] = {.dims = TG_SHAPE(pair[0].before, pair[1].before)},
        [TGI_WINDOW_SIZE] = {.dims = op == &tgi_op_convolution_transposed
                                         ? TG_SHAPE(pair[0].size, pair[1].size)
                                         : TG_SHAPE(pair[0].places, pair[1].places)},
        [TGI_WINDOW_GROUPS] = {.dims = last},
    };
    return tg_apply_var(op, attrs, (const tg_var[]){x, weight}, op == &tgi_op_max_pool ? 1 : 2);
}

tg_var tgi_onnx_per_channel(tg_var values, tg_var x) {
    if (tgi_dim_is(tg_shape_count(tg_var_shape(values)), 1))
        return tg_reshape(values, TG_SCALAR);
    return tgi_append_axes(tg_reshape(values, TG_SHAPE(tg_var_dim(x, 1))), tg_var_rank(x) - 2);
}
