/*
 * Convolution. Its three nodes are the derivatives of one form that is linear in x, in the weight
 * and in y, so the gradients of each are the other two.
 */
#include "ops/convolution.h"

#include "ops/rules.h"

/* No product of two options can overflow. */
enum { LARGEST_OPTION = 1 << 24 };

/* A node takes the two that it does not make, in this order, but for the weight coming second. */
typedef enum role { X, Y, WEIGHT, ROLE_COUNT } role;

static const tg_op *const makers[ROLE_COUNT] = {&tgi_op_convolution_transposed, &tgi_op_convolution,
                                                &tgi_op_convolution_weight_gradient};

static role made_by(const tg_op *op) {
    return op == makers[X] ? X : op == makers[Y] ? Y : WEIGHT;
}

static role role_of_input(role made, int input) {
    if (input)
        return made == WEIGHT ? Y : WEIGHT;
    return made == X ? Y : X;
}

static bool as_small_size(const void *context, tg_dim symbol, tgi_range *range, tg_error *err) {
    (void)context, (void)symbol, (void)err;
    *range = (tgi_range){0, 1};
    return true;
}

/* Kernels multiply these by options and sizes. A symbol is trusted as any size is. */
static bool is_modest(tg_dim dim) {
    tgi_range range;
    return tgi_dim_evaluate(dim, as_small_size, NULL, &range, NULL) && range.low >= -INT32_MAX &&
           range.high <= INT32_MAX;
}

bool tgi_window_check(const tg_inference *inference, tg_error *err) {
    for (int i = 0; i < inference->input_count; i++) {
        const tg_fact *input = inference->inputs[i];
        if (!tgi_check_wide(input, err))
            return false;
        if (input->shape.rank != 4 || input->dtype != inference->inputs[0]->dtype)
            return tgi_refuse(err, "the operands must have rank 4, and one dtype");
    }
    for (int i = 0; i < TGI_WINDOW_GROUPS; i++) {
        const tg_shape *pair = &inference->attrs[i].dims;
        bool fits = pair->rank == 2;
        for (int axis = 0; fits && i < TGI_WINDOW_PADDING && axis < 2; axis++)
            fits = tg_dim_is_known(pair->dims[axis]) && pair->dims[axis].value >= 1 &&
                   pair->dims[axis].value <= LARGEST_OPTION;
        if (!fits)
            return tgi_refuse(err, "an attribute is out of range");
    }
    for (int i = TGI_WINDOW_PADDING; i < TGI_WINDOW_ATTR_COUNT; i++)
        for (int axis = 0; axis < inference->attrs[i].dims.rank; axis++)
            if (!is_modest(inference->attrs[i].dims.dims[axis]))
                return tgi_refuse(err, "an attribute is out of range");
    return true;
}

/* The shape of what is `made` from operands of the sizes `first` and `second`. */
static tg_shape shape_of(role made, const tg_dim *first, const tg_dim *second,
                         const tg_attr *attrs) {
    const tg_dim *size = attrs[TGI_WINDOW_SIZE].dims.dims;
    const tg_dim groups = attrs[TGI_WINDOW_GROUPS].dims.dims[0];
    if (made == WEIGHT)
        return (tg_shape){4, {second[1], tg_dim_div(first[1], groups), size[0], size[1]}};
    return (tg_shape){
        4, {first[0], made == Y ? second[0] : tg_dim_mul(second[1], groups), size[0], size[1]}};
}

/* Why operands of these sizes do not fit, or NULL. Only their first two axes count. */
static const char *misfit(tg_trace *trace, role made, const tg_dim *first, const tg_dim *second,
                          const tg_attr *attrs) {
    const tg_shape *grouping = &attrs[TGI_WINDOW_GROUPS].dims;
    const tg_dim groups = grouping->dims[0];
    if (grouping->rank != 1 || !is_modest(groups) ||
        !tgi_guard_at_most(trace, tg_dim_of(0), groups))
        return "the number of groups is out of range";
    const tg_shape shape = shape_of(made, first, second, attrs);
    const tg_dim *weight = made == WEIGHT ? shape.dims : second;
    if (!tgi_guard_equal(trace, first[1], made == X ? weight[0] : tg_dim_mul(weight[1], groups)))
        return "the channels do not match the weight and the groups";
    if (!tgi_guard_equal(trace, weight[0], tg_dim_mul(tg_dim_div(weight[0], groups), groups)))
        return "the weight's first axis does not divide into the groups";
    return made == WEIGHT && !tgi_guard_equal(trace, first[0], second[0]) ? "the batches differ"
                                                                          : NULL;
}

static bool infer(const tg_inference *inference, tg_error *err) {
    if (!tgi_window_check(inference, err))
        return false;
    const role made = made_by(inference->op);
    const tg_dim *first = inference->inputs[0]->shape.dims;
    const tg_dim *second = inference->inputs[1]->shape.dims;
    const char *cause = misfit(inference->trace, made, first, second, inference->attrs);
    if (cause)
        return tgi_refuse(err, cause);
    const tg_shape shape = shape_of(made, first, second, inference->attrs);
    return tgi_infer_result(inference, inference->inputs[0]->dtype, &shape);
}

/* Decomposition. */

/*
 * For each tap and place, its index in a flattened image of `size`. Padding is one more element
 * there, which -1 stands for.
 */
static tg_var patch_indices(tg_trace *trace, const tg_attr *attrs, const tg_dim *taps,
                            const tg_dim *places, const tg_dim *size) {
    tg_var along[2], is_inside[2];
    for (int axis = 0; axis < 2; axis++) {
        const tg_var starts =
            tg_sub(tgi_multiples(trace, places[axis], attrs[TGI_WINDOW_STRIDE].dims.dims[axis]),
                   tg_dim_to_var(trace, attrs[TGI_WINDOW_PADDING].dims.dims[axis]));
        const tg_var offsets =
            tgi_multiples(trace, taps[axis], attrs[TGI_WINDOW_DILATION].dims.dims[axis]);
        tg_shape shape = {4, {{1}, {1}, {1}, {1}}};
        shape.dims[axis] = taps[axis];
        shape.dims[2 + axis] = places[axis];
        along[axis] = tg_reshape(tg_add(tg_expand_dims(offsets, 1), starts), shape);
        is_inside[axis] = tg_and(tg_greater(along[axis], tg_number(-1)),
                                 tg_less(along[axis], tg_dim_to_var(trace, size[axis])));
    }
    const tg_var flat = tg_add(tg_mul(along[0], tg_dim_to_var(trace, size[1])), along[1]);
    return tg_flatten(tg_where(tg_and(is_inside[0], is_inside[1]), flat, tg_number(-1)), 0, 3);
}

tg_var tgi_window_patches(tg_var x, const tg_attr *attrs, const tg_dim *taps, const tg_dim *places,
                          double fill) {
    tg_shape shape = tg_var_shape(x);
    x = tg_take(tg_pad(tg_flatten(x, 2, 3), 2, tg_dim_of(0), tg_dim_of(1), tg_number(fill)),
                patch_indices(x.trace, attrs, taps, places, shape.dims + 2), 2);
    shape.dims[2] = tg_dim_mul(taps[0], taps[1]);
    shape.dims[3] = tg_dim_mul(places[0], places[1]);
    return tg_reshape(x, shape);
}

tg_var tgi_window_sum_patches(tg_var patches, const tg_attr *attrs, const tg_dim *taps,
                              const tg_dim *places, const tg_shape *shape) {
    const tg_dim *size = shape->dims + 2, area = tg_dim_mul(size[0], size[1]);
    const tg_var indices = patch_indices(patches.trace, attrs, taps, places, size);
    const tg_shape flat = {3, {shape->dims[0], shape->dims[1], tg_var_dim(indices, 0)}};
    const tg_var x =
        tgi_take_transposed(tg_reshape(patches, flat), indices, 2, tg_dim_add(area, tg_dim_of(1)));
    return tg_reshape(tgi_slice(x, 2, tg_dim_of(0), area, 1), *shape);
}

/* For each image and group, y is the weight's matrix times that of the patches of x. */
static void decompose(role made, const tg_var *inputs, const tg_attr *attrs, tg_var *output) {
    const tg_shape given[] = {tg_var_shape(inputs[0]), tg_var_shape(inputs[1])};
    const tg_shape result = shape_of(made, given[0].dims, given[1].dims, attrs);
    const tg_dim *weight = made == WEIGHT ? result.dims : given[1].dims, *taps = weight + 2;
    const tg_dim *places = (made == Y ? result.dims : given[made == WEIGHT].dims) + 2;
    const tg_dim groups = attrs[TGI_WINDOW_GROUPS].dims.dims[0];
    const tg_dim m = tg_dim_div(weight[0], groups), n = tg_dim_mul(places[0], places[1]);
    const tg_dim k = tg_dim_mul(weight[1], tg_dim_mul(taps[0], taps[1]));
    tg_var matrices[] = {
        made == X ? inputs[0] : tgi_window_patches(inputs[0], attrs, taps, places, 0), inputs[1]};
    for (int i = 0; i < 2; i++) {
        const role own = role_of_input(made, i);
        const tg_shape stack = {4,
                                {own == WEIGHT ? (tg_dim){1} : given[0].dims[0], groups,
                                 own == X ? k : m, own == WEIGHT ? k : n}};
        matrices[i] = tg_reshape(matrices[i], stack);
    }
    if (made != Y)
        matrices[made == X] = tg_swap_axes(matrices[made == X], 2, 3);
    *output = tg_matmul(matrices[1], matrices[0]);
    if (made == WEIGHT)
        *output = tg_sum(*output, (tg_axes){1, {0}});
    *output = made == X ? tgi_window_sum_patches(*output, attrs, taps, places, &result)
                        : tg_reshape(*output, result);
}

static void decompose_x(const tg_var *inputs, int count, const tg_attr *attrs, tg_var *outputs) {
    (void)count;
    decompose(X, inputs, attrs, outputs);
}

static void decompose_y(const tg_var *inputs, int count, const tg_attr *attrs, tg_var *outputs) {
    (void)count;
    decompose(Y, inputs, attrs, outputs);
}

static void decompose_weight(const tg_var *inputs, int count, const tg_attr *attrs,
                             tg_var *outputs) {
    (void)count;
    decompose(WEIGHT, inputs, attrs, outputs);
}

/* Transforms. */

static bool differentiate(const tg_backward *backward) {
    const role made = made_by(backward->op);
    tg_var parts[ROLE_COUNT];
    parts[made] = backward->cotangents[0];
    for (int i = 0; i < 2; i++)
        parts[role_of_input(made, i)] = backward->inputs[i];
    tg_attr attrs[TGI_WINDOW_ATTR_COUNT];
    memcpy(attrs, backward->attrs, sizeof attrs);
    for (int i = 0; i < 2; i++) {
        const role own = role_of_input(made, i);
        const tg_var inputs[] = {parts[role_of_input(own, 0)], parts[role_of_input(own, 1)]};
        for (int axis = 0; axis < 2; axis++)
            attrs[TGI_WINDOW_SIZE].dims.dims[axis] = tg_var_dim(parts[own], 2 + axis);
        if (backward->wanted[i])
            backward->gradients[i] = tg_apply_var(makers[own], attrs, inputs, 2);
    }
    return true;
}

/* Examples that share a weight join the batch. Otherwise each has groups of its own. */
static bool map_examples(const tg_batching *batching) {
    const role made = made_by(batching->op);
    const bool shares_weight = made != WEIGHT && !batching->mapped[1];
    tg_attr attrs[TGI_WINDOW_ATTR_COUNT];
    memcpy(attrs, batching->attrs, sizeof attrs);
    tg_dim *groups = attrs[TGI_WINDOW_GROUPS].dims.dims;
    tg_var inputs[] = {batching->inputs[0], batching->inputs[1]};
    /* The result's size, for one example, along the axis that the examples join. */
    tg_dim each =
        shares_weight ? tg_var_dim(inputs[0], 1) : tg_var_dim(inputs[1], made == Y ? -4 : -3);
    if (!shares_weight && made == X)
        each = tg_dim_mul(each, *groups);
    for (int i = 0; i < 2 - shares_weight; i++) {
        const int axis = !shares_weight && role_of_input(made, i) != WEIGHT;
        const tg_var stack = tgi_stacked(inputs[i], batching->mapped[i], batching->size);
        inputs[i] = tg_flatten(tgi_move_axis(stack, 0, axis), axis, axis + 1);
    }
    if (!shares_weight)
        *groups = tg_dim_mul(*groups, batching->size);
    const int axis = !shares_weight && made != WEIGHT;
    const tg_var joined = tg_expand_dims(tg_apply_var(batching->op, attrs, inputs, 2), axis);
    tg_shape shape = tg_var_shape(joined);
    shape.dims[axis] = batching->size;
    shape.dims[axis + 1] = each;
    batching->outputs[0] = tgi_move_axis(tg_reshape(joined, shape), axis, 0);
    return true;
}

const tg_attr_spec tgi_convolution_attrs[] = {{"stride", TG_ATTR_DIMS},
                                              {"dilation", TG_ATTR_DIMS},
                                              {"padding", TG_ATTR_DIMS},
                                              {"size", TG_ATTR_DIMS},
                                              {"groups", TG_ATTR_DIMS}};

#define CONVOLUTION_OP(own_name, decomposition)                                                    \
    {                                                                                              \
        .name = (own_name), TGI_ATTRS(tgi_convolution_attrs), TGI_INPUTS(2, 2), .infer = infer,    \
        .decompose = (decomposition), .gradient = differentiate, .batch = map_examples             \
    }

const tg_op tgi_op_convolution = CONVOLUTION_OP("convolution", decompose_y);
const tg_op tgi_op_convolution_transposed = CONVOLUTION_OP("convolution_transposed", decompose_x);
const tg_op tgi_op_convolution_weight_gradient =
    CONVOLUTION_OP("convolution_weight_gradient", decompose_weight);

/* Builders. */

tg_shape tgi_window_option(const tgi_window *window, const char *name, const int64_t *values,
                           int64_t usual) {
    tg_shape pair = {2, {{usual}, {usual}}};
    for (int i = 0; i < window->rank - 2; i++) {
        if (values[i] < 0 || values[i] > LARGEST_OPTION)
            tg_trace_fail(window->x.trace, TG_ERROR_ARGUMENT, window->op,
                          "the %s is negative, or over %d", name, LARGEST_OPTION);
        else if (values[i])
            pair.dims[i + 4 - window->rank].value = values[i];
    }
    return pair;
}

bool tgi_window_begin(tgi_window *window, const char *op, tg_var x, const int64_t *stride,
                      const int64_t *dilation, const int64_t *padding) {
    const tg_fact *fact = tgi_float_operand(op, "x", x, 3, 4);
    if (!fact)
        return false;
    x = tg_cast(x, tgi_wide(fact->dtype));
    *window =
        (tgi_window){op, fact, fact->shape.rank, fact->shape.rank == 3 ? tg_expand_dims(x, 2) : x};
    window->attrs[TGI_WINDOW_STRIDE].dims = tgi_window_option(window, "stride", stride, 1);
    window->attrs[TGI_WINDOW_DILATION].dims = tgi_window_option(window, "dilation", dilation, 1);
    window->attrs[TGI_WINDOW_PADDING].dims = tgi_window_option(window, "padding", padding, 0);
    window->attrs[TGI_WINDOW_SIZE].dims.rank = 2;
    return tgi_operand(op, window->x);
}

/* From the first tap to the last. */
static tg_dim reach_of(const tgi_window *window, const tg_dim *taps, int axis) {
    return tg_dim_mul(tg_dim_sub(taps[axis], tg_dim_of(1)),
                      window->attrs[TGI_WINDOW_DILATION].dims.dims[axis]);
}

static void set_size(tgi_window *window, int axis, tg_dim size, const tg_dim *taps) {
    tg_trace *trace = window->x.trace;
    if (tgi_operand(window->op, window->x) &&
        !tgi_guard_at_most(trace, tg_dim_of(1), tg_dim_min(size, taps[axis])))
        tg_trace_fail(trace, TG_ERROR_SHAPE, window->op,
                      "the window is empty, or has no place in %s with this padding",
                      tgi_fact_name(window->given).text);
    window->attrs[TGI_WINDOW_SIZE].dims.dims[axis] = size;
}

void tgi_window_count_places(tgi_window *window, const tg_dim *taps, bool round_up) {
    for (int axis = 0; axis < 2; axis++) {
        const tg_dim stride = window->attrs[TGI_WINDOW_STRIDE].dims.dims[axis];
        const int64_t padding = window->attrs[TGI_WINDOW_PADDING].dims.dims[axis].value;
        /* A stride past the last start, which is never in the far padding when rounding up. */
        const tg_dim end =
            tg_dim_add(tg_var_dim(window->x, 2 + axis), tg_dim_of(padding - 1 + stride.value));
        const tg_dim spare = tg_dim_sub(tg_dim_of(padding + (round_up ? stride.value - 1 : 0)),
                                        reach_of(window, taps, axis));
        const tg_dim last = tg_dim_add(end, round_up ? tg_dim_min(spare, tg_dim_of(0)) : spare);
        set_size(window, axis, tg_dim_div(last, stride), taps);
    }
}

tg_var tgi_window_end(const tgi_window *window, tg_var y) {
    return tg_cast(window->rank == 3 ? tg_squeeze(y, 2) : y, window->given->dtype);
}

static void keep_size(tgi_window *window, const tg_dim *taps, bool transposed) {
    for (int axis = 0; axis < 2; axis++) {
        tg_dim *padding = &window->attrs[TGI_WINDOW_PADDING].dims.dims[axis];
        if (transposed || padding->value ||
            window->attrs[TGI_WINDOW_STRIDE].dims.dims[axis].value > 1)
            tg_trace_fail(window->x.trace, TG_ERROR_ARGUMENT, window->op,
                          "same_size goes with no stride, padding or transposing");
        *padding = tg_dim_div(reach_of(window, taps, axis), tg_dim_of(2));
        set_size(window, axis, tg_var_dim(window->x, 2 + axis), taps);
    }
}

static void spread_places(tgi_window *window, const tg_dim *taps, const tg_dim *added) {
    for (int axis = 0; axis < 2; axis++) {
        const tg_dim stride = window->attrs[TGI_WINDOW_STRIDE].dims.dims[axis];
        const int64_t padding = window->attrs[TGI_WINDOW_PADDING].dims.dims[axis].value;
        const tg_dim covered = tg_dim_add(tg_dim_mul(tg_var_dim(window->x, 2 + axis), stride),
                                          reach_of(window, taps, axis));
        const int64_t rest = 1 - stride.value - 2 * padding + added[axis].value;
        set_size(window, axis, tg_dim_add(covered, tg_dim_of(rest)), taps);
    }
}

tg_var tg_convolve(tg_var x, tg_var weight, const tg_convolution_options *options) {
    const char *op = "convolution";
    const tg_convolution_options chosen = options ? *options : (tg_convolution_options){0};
    tg_var inputs[] = {x, weight};
    tgi_window window;
    if (!tgi_trace_of(op, inputs, 2) ||
        !tgi_window_begin(&window, op, x, chosen.stride, chosen.dilation, chosen.padding) ||
        !tgi_float_operand(op, "the weight", weight, window.rank, window.rank))
        return tgi_failed_var(tgi_any_trace(inputs, 2));
    inputs[0] = window.x;
    inputs[1] = tg_cast(window.rank == 3 ? tg_expand_dims(weight, 2) : weight,
                        tgi_wide(window.given->dtype));
    const tg_dim taps[] = {tg_var_dim(inputs[1], 2), tg_var_dim(inputs[1], 3)};
    const tg_shape added = tgi_window_option(&window, "output padding", chosen.output_padding, 0);
    if (!chosen.transposed && (added.dims[0].value || added.dims[1].value))
        tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, op, "only a transposed one has output padding");
    if (chosen.same_size)
        keep_size(&window, taps, chosen.transposed);
    else if (chosen.transposed)
        spread_places(&window, taps, added.dims);
    else
        tgi_window_count_places(&window, taps, false);
    window.attrs[TGI_WINDOW_GROUPS].dims = (tg_shape){1, {{chosen.groups ? chosen.groups : 1}}};
    /* The node would tell of its own operands, which have two spatial axes. */
    const role made = chosen.transposed ? X : Y;
    const tg_fact *filters = tgi_operand(op, weight);
    const char *cause =
        filters ? misfit(x.trace, made, window.given->shape.dims, filters->shape.dims, window.attrs)
                : NULL;
    if (cause)
        tg_trace_fail(x.trace, TG_ERROR_SHAPE, op, "%s: %s, %s", cause,
                      tgi_fact_name(window.given).text, tgi_fact_name(filters).text);
    return tgi_window_end(&window, tg_apply_var(makers[made], window.attrs, inputs, 2));
}
