/* Sizes and launches kernels/cuda_convolution.cu. */
#include "ops/convolution.h"
#include "gpu/cuda/tiling.h"
#include "gpu/shared.h"

#include <stdio.h>
#include <stdlib.h>

extern const char tgi_source_cuda_convolution[];

enum {
    LEAST_CHANNELS = 8, /* in a group; with fewer, tiles would be mostly empty */
    /* The kernel counts in 32 bits, and adds up to three such numbers. */
    FARTHEST = 1 << 29,
};

typedef struct prepared {
    const tgi_step *fallback;
    tgi_tiling tiling;
} prepared;

static bool is_transposed(const tgi_step *step) {
    return step->op == &tgi_op_convolution_transposed;
}

static bool gives_weight(const tgi_step *step) {
    return step->op == &tgi_op_convolution_weight_gradient;
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    const tg_dim *strides = step->attrs[TGI_WINDOW_STRIDE].dims.dims;
    const tg_dim channels = tg_dim_div(step->results[0]->shape.dims[!gives_weight(step)],
                                       step->attrs[TGI_WINDOW_GROUPS].dims.dims[0]);
    if (preparation->precision == TG_PRECISION_EXACT ||
        !tgi_may_exceed(channels, LEAST_CHANNELS - 1) ||
        tgi_max(strides[0].value, strides[1].value) >= FARTHEST)
        return tgi_cuda_hand_over(preparation, step, &tgi_gpu_convolution, err);
    prepared own = {
        tgi_gpu_prepare_fallback(preparation, step, &tgi_gpu_convolution, err),
        (tgi_tiling){2, 4, TGI_WARP, 3, preparation->precision == TG_PRECISION_FAST ? 2 : 1}};
    own.tiling.transposes_b = !gives_weight(step);
    char text[80];
    snprintf(text, sizeof text, "#define SPREAD_Y %d\n#define SPREAD_X %d\n",
             is_transposed(step) ? (int)strides[0].value : 1,
             is_transposed(step) ? (int)strides[1].value : 1);
    tgi_tiling_compile(preparation, &own.tiling, text, tgi_source_cuda_convolution, "convolve",
                       err);
    step->prepared = tgi_pool_copy(preparation->pool, &own, 1, sizeof own, err);
    return step->prepared;
}

static bool is_near(const tg_view *view) {
    double span = 0;
    for (int axis = 0; axis < view->rank; axis++)
        span += (double)view->shape[axis] * (double)llabs(view->strides[axis]);
    return tgi_view_count(view) && tgi_view_count(view) < FARTHEST && span < FARTHEST;
}

static bool fits_32_bits(const tgi_call *call, const tgi_convolution_arguments *own) {
    for (const tgi_window_axis *axis = own->axes; axis < own->axes + 2; axis++)
        if ((double)axis->places * (double)axis->stride + (double)axis->size +
                (double)axis->taps * (double)axis->dilation + (double)llabs(axis->padding) >=
            FARTHEST)
            return false;
    return is_near(call->operands[0]) && is_near(call->operands[1]) && is_near(call->results[0]);
}

static tgi_digit_args describe_digits(int64_t count, const int64_t *sizes,
                                      const tgi_factor_strides *strides) {
    tgi_digit_args digits = {(int32_t)count};
    for (int i = 0; i < 3; i++) {
        digits.sizes[i] = (int32_t)sizes[i];
        digits.strides[i] = (int32_t)strides->digits[i];
    }
    return digits;
}

static tgi_convolve_args narrow(const tgi_step *step, const tgi_convolution_arguments *own) {
    tgi_convolve_args args = {
        own->chunks > 1 ? own->partials : own->result,
        own->image,
        own->other,
        describe_digits(own->m, own->row_sizes, &own->result_strides),
        describe_digits(own->k, own->term_sizes, &own->other_strides),
        .image_strides = {(int32_t)own->image_strides.token, (int32_t)own->image_strides.feature},
        .n = (int32_t)own->n,
        .other_stride = (int32_t)own->other_strides.column,
        .result_stride = (int32_t)own->result_strides.column,
        .groups = (int32_t)own->groups,
        .image_group_stride = (int32_t)own->image_group_stride,
        .other_group_stride = (int32_t)own->other_strides.group,
        .result_group_stride = (int32_t)own->result_strides.group,
        .chunk_length = (int32_t)own->chunk_length,
        .chunk_stride = (int32_t)own->count};
    tgi_digit_args *places = gives_weight(step) ? &args.terms : &args.rows;
    tgi_digit_args *taps = gives_weight(step) ? &args.rows : &args.terms;
    places->image_stride = (int32_t)own->image_strides.batch;
    taps->image_stride = (int32_t)own->image_strides.head;
    const bool spreads = is_transposed(step);
    for (int i = 0; i < 2; i++) {
        const tgi_window_axis *axis = &own->axes[i];
        places->steps[i] = (int32_t)(spreads ? 1 : axis->stride);
        places->origins[i] = (int32_t)(spreads ? axis->padding : -axis->padding);
        taps->steps[i] = (int32_t)(spreads ? -axis->dilation : axis->dilation);
        args.extents[i] = (int32_t)(spreads ? axis->places * axis->stride : axis->size);
    }
    return args;
}

static size_t scratch_size(const tgi_call *call) {
    return tgi_gpu_convolution.scratch_size(call);
}

static bool run(const tgi_call *call, tg_error *err) {
    const prepared *self = call->step->prepared;
    tgi_convolution_arguments own = tgi_describe_convolution(call);
    if (!fits_32_bits(call, &own))
        return tgi_gpu_run_fallback(self->fallback, call, err);
    const int64_t tiles = own.groups * tgi_tiling_count(&self->tiling, own.n, own.m);
    const int64_t room = (int64_t)tgi_cuda_of(call->device)->multiprocessors * self->tiling.blocks;
    tgi_cut_convolution(&own, room / tiles);
    const tgi_convolve_args args = narrow(call->step, &own);
    return tgi_tiling_launch(call, &self->tiling, tiles * own.chunks, &args, err) &&
           tgi_add_convolution_chunks(call, self->fallback, &own, err);
}

const tgi_kernel *tgi_cuda_offer_convolution(const tg_attr *attrs, const tg_fact *const *inputs) {
    static const tgi_kernel kernel = {.name = "cuda convolution",
                                      .operand_layout = TGI_STRIDED,
                                      .prepare = prepare,
                                      .scratch_size = scratch_size,
                                      .run = run};
    (void)attrs, (void)inputs;
    return &kernel;
}
