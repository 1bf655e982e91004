/* Convolution and pooling, with their gradients. */
#include "gpu/shared.h"

#include "ops/convolution.h"

#include <stdio.h>

enum {
    FEW_CHANNELS = 4, /* in a group; tiles would be mostly empty */
    WANTED_GROUPS = 1024,
    SHORTEST_CHUNK = 128,
    MOST_CHUNKS = 256,
    MAX_PARTIALS = 1 << 22,
};

extern const char tgi_source_convolution[], tgi_source_pooling[], tgi_source_tile[],
    tgi_source_window[];

static void describe_axes(const tg_attr *attrs, const tg_view *x, const tg_view *y,
                          const int64_t *taps, tgi_window_axis *axes) {
    for (int i = 0; i < 2; i++)
        axes[i] = (tgi_window_axis){.stride = attrs[TGI_WINDOW_STRIDE].dims.dims[i].value,
                                    .dilation = attrs[TGI_WINDOW_DILATION].dims.dims[i].value,
                                    .padding = attrs[TGI_WINDOW_PADDING].dims.dims[i].value,
                                    .taps = taps[i],
                                    .size = x->shape[2 + i],
                                    .places = y->shape[2 + i]};
}

typedef struct convolvers {
    tgi_gpu_function *directly, *by_tiles, *add_chunks;
} convolvers;

static bool prepare_convolution(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    char text[64];
    snprintf(text, sizeof text, "#define IS_TRANSPOSED %d\n#define GIVES_WEIGHT %d\n",
             step->op == &tgi_op_convolution_transposed,
             step->op == &tgi_op_convolution_weight_gradient);
    const char *helpers =
        tgi_pool_format(preparation->pool, err, "%s%s", tgi_source_tile, tgi_source_window);
    const char *source = tgi_source_convolution;
    if (!helpers)
        return false;
    const convolvers own = {
        tgi_gpu_compile_shared(preparation, text, helpers, source, "convolve_directly", err),
        tgi_gpu_compile_shared(preparation, text, helpers, source, "convolve_tiles", err),
        tgi_gpu_compile_shared(preparation, text, helpers, source, "add_chunks", err)};
    step->prepared = tgi_pool_copy(preparation->pool, &own, 1, sizeof own, err);
    return step->prepared;
}

/*
 * Describes a factor or the result whose axis `across` holds the product's columns, and gives the
 * count of its other digits. An image's channels are cut into groups, and a weight's outputs.
 */
static int64_t describe_factor(const tg_view *view, int across, int grouped, int64_t groups,
                               tgi_factor_strides *strides, int64_t *sizes) {
    int64_t shape[] = {view->shape[0], view->shape[1], view->shape[2], view->shape[3]};
    shape[grouped] /= groups;
    *strides = (tgi_factor_strides){{view->strides[!across], view->strides[2], view->strides[3]},
                                    view->strides[across],
                                    view->strides[grouped] * shape[grouped]};
    sizes[0] = shape[!across];
    sizes[1] = tgi_max(shape[2], 1);
    sizes[2] = tgi_max(shape[3], 1);
    return shape[!across] * shape[2] * shape[3];
}

tgi_convolution_arguments tgi_describe_convolution(const tgi_call *call) {
    const bool is_transposed = call->step->op == &tgi_op_convolution_transposed;
    const bool gives_weight = call->step->op == &tgi_op_convolution_weight_gradient;
    const tg_view *image = call->operands[0], *other = call->operands[1],
                  *result = call->results[0];
    const int64_t groups = call->attrs[TGI_WINDOW_GROUPS].dims.dims[0].value;
    tgi_convolution_arguments own = {.result = tgi_address_of(result->data),
                                     .image = tgi_address_of(image->data),
                                     .other = tgi_address_of(other->data),
                                     .partials = tgi_address_of(call->scratch),
                                     .groups = groups,
                                     .n = result->shape[!gives_weight] / groups,
                                     .count = tgi_view_count(result),
                                     .image_group_stride =
                                         image->strides[1] * (image->shape[1] / groups),
                                     .image_strides = tgi_strides4_of(image)};
    own.m = describe_factor(result, !gives_weight, !gives_weight, groups, &own.result_strides,
                            own.row_sizes);
    own.k = describe_factor(other, is_transposed || gives_weight, gives_weight, groups,
                            &own.other_strides, own.term_sizes);
    describe_axes(call->attrs, is_transposed ? result : image,
                  is_transposed  ? image
                  : gives_weight ? other
                                 : result,
                  (gives_weight ? result : other)->shape + 2, own.axes);
    return own;
}

static size_t convolution_scratch_size(const tgi_call *call) {
    const int64_t count = tgi_min(tgi_view_count(call->results[0]), MAX_PARTIALS);
    return (size_t)tgi_min(count * MOST_CHUNKS, MAX_PARTIALS) * sizeof(float);
}

void tgi_cut_convolution(tgi_convolution_arguments *own, int64_t wanted) {
    own->chunks = tgi_max(1, tgi_min(tgi_min(own->k / SHORTEST_CHUNK, MOST_CHUNKS),
                                     tgi_min(wanted, MAX_PARTIALS / own->count)));
    own->chunk_length = tgi_round_up(tgi_ceil_div(own->k, own->chunks), TGI_PRODUCT_TILE / 2);
}

bool tgi_add_convolution_chunks(const tgi_call *call, const tgi_step *shared,
                                const tgi_convolution_arguments *own, tg_error *err) {
    const convolvers *functions = shared->prepared;
    return own->chunks == 1 ||
           TGI_LAUNCH(call, functions->add_chunks, tgi_groups_for(own->count), *own, m, err);
}

static bool run_convolution(const tgi_call *call, tg_error *err) {
    const convolvers *functions = call->step->prepared;
    tgi_convolution_arguments own = tgi_describe_convolution(call);
    const bool is_direct = own.n <= FEW_CHANNELS;
    const int64_t groups = is_direct ? tgi_groups_for(own.count)
                                     : own.groups * tgi_ceil_div(own.m, TGI_PRODUCT_TILE) *
                                           tgi_ceil_div(own.n, TGI_PRODUCT_TILE);
    tgi_cut_convolution(&own, WANTED_GROUPS / groups);
    return TGI_LAUNCH(call, is_direct ? functions->directly : functions->by_tiles,
                      groups * own.chunks, own, m, err) &&
           tgi_add_convolution_chunks(call, call->step, &own, err);
}

typedef struct poolers {
    tgi_gpu_function *pool, *gradient;
} poolers;

static bool prepare_pooling(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    const char *helpers = tgi_source_window, *source = tgi_source_pooling;
    const poolers own = {
        tgi_gpu_compile_shared(preparation, "", helpers, source, "max_pool", err),
        tgi_gpu_compile_shared(preparation, "", helpers, source, "max_pool_gradient", err)};
    step->prepared = tgi_pool_copy(preparation->pool, &own, 1, sizeof own, err);
    return step->prepared;
}

static size_t pooling_scratch_size(const tgi_call *call) {
    return call->step->op == &tgi_op_max_pool ? 0 : 2 * tgi_view_bytes(call->operands[1]);
}

static bool run_pooling(const tgi_call *call, tg_error *err) {
    const poolers *functions = call->step->prepared;
    const bool is_gradient = call->step->op == &tgi_op_max_pool_gradient;
    const tg_view *x = call->operands[0], *y = is_gradient ? call->operands[1] : call->results[0];
    const tg_dim *taps = call->attrs[TGI_WINDOW_TAPS].dims.dims;
    tgi_pool_arguments own = {.result = tgi_address_of(call->results[0]->data),
                              .x = tgi_address_of(x->data),
                              .cotangent = tgi_address_of(y->data),
                              .taps = is_gradient ? tgi_address_of(call->scratch) : 0,
                              .count = tgi_view_count(y),
                              .gives_taps = is_gradient};
    describe_axes(call->attrs, x, y, (const int64_t[]){taps[0].value, taps[1].value}, own.axes);
    if (!TGI_LAUNCH(call, functions->pool, tgi_groups_for(own.count), own, count, err))
        return false;
    own.count = is_gradient ? tgi_view_count(x) : 0;
    return TGI_LAUNCH(call, functions->gradient, tgi_groups_for(own.count), own, count, err);
}

const tgi_kernel tgi_gpu_convolution = {.name = "convolution",
                                        .operand_layout = TGI_STRIDED,
                                        .prepare = prepare_convolution,
                                        .scratch_size = convolution_scratch_size,
                                        .run = run_convolution};
const tgi_kernel tgi_gpu_pooling = {.name = "pooling",
                                    .prepare = prepare_pooling,
                                    .scratch_size = pooling_scratch_size,
                                    .run = run_pooling};
