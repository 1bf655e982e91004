/* An op of one's own, with a kernel, two outputs and a gradient: x and y to radius and angle. */
#include <math.h>
#include <stdio.h>
#include <tgraph/tgraph.h>

static bool infer(const tg_inference *node, tg_error *err) {
    const tg_fact *x = node->inputs[0];
    const tg_fact *y = node->inputs[1];
    if (x->dtype != TG_F32 || y->dtype != TG_F32 || x->shape.rank != y->shape.rank ||
        node->output_count != 2)
        return tg_fail(err, TG_ERROR_SHAPE, "it takes f32 of one shape, and has two outputs");
    for (int axis = 0; axis < x->shape.rank; axis++)
        tg_require_equal(node->trace, x->shape.dims[axis], y->shape.dims[axis]);
    node->outputs[0] = node->outputs[1] = *x;
    return true;
}

static bool kernel(const tg_kernel_call *call, tg_error *err) {
    const float *x = call->inputs[0].data;
    const float *y = call->inputs[1].data;
    for (int64_t i = 0, count = tg_view_count(call->inputs[0]); i < count; i++) {
        ((float *)call->outputs[0].data)[i] = hypotf(x[i], y[i]);
        ((float *)call->outputs[1].data)[i] = atan2f(y[i], x[i]);
    }
    return !err->code;
}

/* It is written in ops, so it can be differentiated again. */
static bool gradient(const tg_backward *node) {
    const tg_var *in = node->inputs;
    const tg_var outward = tg_div(node->cotangents[0], node->outputs[0]);
    const tg_var around = tg_div(node->cotangents[1], tg_square(node->outputs[0]));
    node->gradients[0] = tg_sub(tg_mul(outward, in[0]), tg_mul(around, in[1]));
    node->gradients[1] = tg_add(tg_mul(outward, in[1]), tg_mul(around, in[0]));
    return true;
}

static const tg_op polar = {"polar",        .min_inputs = 2,  .max_inputs = 2,
                            .infer = infer, .kernel = kernel, .gradient = gradient};

int main(void) {
    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    tg_trace *t = tg_trace_new(&err);
    const tg_var point[] = {tg_scalar(t, TG_F32, 3), tg_scalar(t, TG_F32, 4)};
    tg_var result[2];
    tg_apply(t, &polar, NULL, point, 2, result, 2);
    const tg_var by_x = tg_grad_var(tg_add(result[0], result[1]), point[0]);
    const double slope = tg_view_get(tg_tensor_view(tg_eval(arena, by_x, &err), &err), 0);
    if (err.code)
        fprintf(stderr, "%s\n", err.message);
    else
        printf("At (3, 4), radius + angle rises with x by %.2f.\n", slope);
    tg_trace_free(t);
    tg_arena_free(arena);
    return err.code != TG_OK;
}
