#include "ops/rules.h"

enum { MAX_AXIS_OP_ATTRS = 3 };

tg_var tgi_zeros_like(tg_var x) {
    return tg_full(x.trace, tg_var_dtype(x), tg_var_shape(x), 0);
}

tg_var tgi_move_axis(tg_var x, int from, int to) {
    tg_axes order = {.count = tg_var_rank(x)};
    for (int axis = 0, next = 0; axis < order.count; axis++) {
        next += next == from;
        order.axes[axis] = axis == to ? from : next++;
    }
    return tg_transpose(x, order);
}

tg_var tgi_stacked(tg_var x, bool mapped, tg_dim size) {
    if (mapped)
        return x;
    x = tg_expand_dims(x, 0);
    tg_shape shape = tg_var_shape(x);
    shape.dims[0] = size;
    return tg_broadcast(x, shape);
}

tg_var tgi_raise_examples(tg_var x, int rank) {
    for (int missing = rank + 1 - tg_var_rank(x); missing > 0; missing--)
        x = tg_expand_dims(x, 1);
    return x;
}

bool tgi_pass_gradient(const tg_backward *backward) {
    backward->gradients[0] = backward->cotangents[0];
    return true;
}

static bool apply_to(const tg_batching *batching, const tg_attr *attrs, const tg_var *inputs) {
    tg_apply(batching->inputs[0].trace, batching->op, attrs, inputs, batching->input_count,
             batching->outputs, batching->output_count);
    return true;
}

bool tgi_batch_elementwise(const tg_batching *batching) {
    tg_var inputs[3];
    int rank = 0;
    for (int i = 0; i < batching->input_count; i++)
        rank = (int)tgi_max(rank, tg_var_rank(batching->inputs[i]) - batching->mapped[i]);
    for (int i = 0; i < batching->input_count; i++)
        inputs[i] = batching->mapped[i] ? tgi_raise_examples(batching->inputs[i], rank)
                                        : batching->inputs[i];
    return apply_to(batching, batching->attrs, inputs);
}

bool tgi_batch_first_input(const tg_batching *batching) {
    for (int i = 1; i < batching->input_count; i++)
        if (batching->mapped[i])
            return false;
    return apply_to(batching, batching->attrs, batching->inputs);
}

static tg_var *stacked_inputs(const tg_batching *batching) {
    tg_var *inputs =
        tgi_trace_alloc(batching->inputs[0].trace, (size_t)batching->input_count, sizeof *inputs);
    for (int i = 0; inputs && i < batching->input_count; i++)
        inputs[i] = tgi_stacked(batching->inputs[i], batching->mapped[i], batching->size);
    return inputs;
}

bool tgi_batch_along_axis(const tg_batching *batching) {
    tg_attr attrs[MAX_AXIS_OP_ATTRS] = {{.integer = batching->attrs[0].integer + 1}};
    for (int i = 1; i < batching->op->attr_count; i++)
        attrs[i] = batching->attrs[i];
    return apply_to(batching, attrs, stacked_inputs(batching));
}

bool tgi_batch_into_batch(const tg_batching *batching) {
    tg_var *inputs = stacked_inputs(batching);
    if (!inputs)
        return true;
    const tg_dim batch = tg_var_dim(inputs[0], 1);
    for (int i = 0; i < batching->input_count; i++)
        inputs[i] = tg_flatten(inputs[i], 0, 1);
    apply_to(batching, batching->attrs, inputs);
    for (int i = 0; i < batching->output_count; i++) {
        const tg_var output = tg_expand_dims(batching->outputs[i], 0);
        tg_shape shape = tg_var_shape(output);
        shape.dims[0] = batching->size;
        shape.dims[1] = batch;
        batching->outputs[i] = tg_reshape(output, shape);
    }
    return true;
}
