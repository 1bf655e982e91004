/* Which nodes the shared kernels take, and what their launches have in common. */
#include "gpu/shared.h"

#include "ops/backward.h"
#include "ops/common.h"
#include "ops/convolution.h"
#include "ops/cross_entropy.h"

_Static_assert((int)TGI_WALK_RANK == TG_MAX_RANK, "a walk takes any view");

extern const char tgi_source_arguments[], tgi_source_walk[];

static bool is_narrow_float(tg_dtype dtype) {
    return dtype == TG_F32 || dtype == TG_F16 || dtype == TG_BF16;
}

const tgi_kernel *tgi_gpu_choose(const tg_device *device, const tg_op *op, const tg_attr *attrs,
                                 const tg_fact *const *inputs, int input_count) {
    typedef enum takes { ANY, COMPUTABLE, ONLY_F32 } takes; /* the first operand's dtypes */
    static const struct {
        const tg_op *op;
        const tgi_kernel *kernel;
        takes takes;
    } kernels[] = {
        {&tgi_op_iota, &tgi_gpu_iota, ANY},
        {&tgi_op_take, &tgi_gpu_gather, ANY},
        {&tgi_op_gather, &tgi_gpu_gather, ANY},
        {&tgi_op_cache_append, &tgi_gpu_cache_append, ANY},
        {&tgi_op_random_bits, &tgi_gpu_random_bits, ANY},
        {&tgi_op_dynamic_slice, &tgi_gpu_dynamic, ANY},
        {&tgi_op_dynamic_update, &tgi_gpu_dynamic, ANY},
        {&tgi_op_scatter, &tgi_gpu_scatter, COMPUTABLE},
        {&tgi_op_scatter_add, &tgi_gpu_scatter, COMPUTABLE},
        {&tgi_op_lookup, &tgi_gpu_lookup, ANY},
        {&tgi_op_dequantize, &tgi_gpu_lookup, ANY},
        {&tgi_op_sum, &tgi_gpu_reduce, COMPUTABLE},
        {&tgi_op_product, &tgi_gpu_reduce, COMPUTABLE},
        {&tgi_op_cumsum, &tgi_gpu_cumsum, COMPUTABLE},
        {&tgi_op_sort, &tgi_gpu_sort, ANY},
        {&tgi_op_max, &tgi_gpu_reduce, COMPUTABLE},
        {&tgi_op_min, &tgi_gpu_reduce, COMPUTABLE},
        {&tgi_op_argmax, &tgi_gpu_reduce, COMPUTABLE},
        {&tgi_op_argmin, &tgi_gpu_reduce, COMPUTABLE},
        {&tgi_op_softmax, &tgi_gpu_rows, ONLY_F32},
        {&tgi_op_rms_norm, &tgi_gpu_rows, ONLY_F32},
        {&tgi_op_layer_norm, &tgi_gpu_rows, ONLY_F32},
        {&tgi_op_rope, &tgi_gpu_rope, ONLY_F32},
        {&tgi_op_project, &tgi_gpu_project, ONLY_F32},
        {&tgi_op_project_gathered, &tgi_gpu_gathered, ONLY_F32},
        {&tgi_op_matmul, &tgi_gpu_matmul, ONLY_F32},
        {&tgi_op_attention, &tgi_gpu_attention, ONLY_F32},
        {&tgi_op_project_transposed, &tgi_gpu_transposed, ONLY_F32},
        {&tgi_op_norm_backward, &tgi_gpu_gradients, ONLY_F32},
        {&tgi_op_cross_entropy, &tgi_gpu_gradients, ONLY_F32},
        {&tgi_op_cross_entropy_gradient, &tgi_gpu_gradients, ONLY_F32},
        {&tgi_op_convolution, &tgi_gpu_convolution, ONLY_F32},
        {&tgi_op_convolution_transposed, &tgi_gpu_convolution, ONLY_F32},
        {&tgi_op_convolution_weight_gradient, &tgi_gpu_convolution, ONLY_F32},
        {&tgi_op_max_pool, &tgi_gpu_pooling, ONLY_F32},
        {&tgi_op_max_pool_gradient, &tgi_gpu_pooling, ONLY_F32},
    };
    const bool has_weight = op == &tgi_op_project || op == &tgi_op_project_gathered ||
                            op == &tgi_op_project_transposed || op == &tgi_op_lookup ||
                            op == &tgi_op_dequantize;
    if (has_weight &&
        !tgi_slab_format_of(tgi_weight_quant(attrs), inputs[input_count - 1]->dtype).codes)
        return NULL;
    if (op == &tgi_op_attention && !is_narrow_float(inputs[1]->dtype))
        return NULL;
    const tg_dtype dtype = input_count ? inputs[0]->dtype : TG_NO_DTYPE;
    const bool is_taken[] = {[ANY] = true,
                             [COMPUTABLE] = dtype != TG_F64 || ((const tgi_gpu *)device)->has_f64,
                             [ONLY_F32] = dtype == TG_F32};
    for (size_t i = 0; i < TGI_COUNT(kernels); i++)
        if (kernels[i].op == op && is_taken[kernels[i].takes])
            return kernels[i].kernel;
    return NULL;
}

tgi_gpu_function *tgi_gpu_compile_shared(const tgi_preparation *preparation,
                                         const char *definitions, const char *helpers,
                                         const char *source, const char *name, tg_error *err) {
    const char *const parts[] = {
        tgi_source_arguments, tgi_source_walk, tgi_source_slab, tgi_source_decode,
        definitions,          helpers,         source,          NULL};
    return tgi_gpu_compile(preparation->device, parts, name, err);
}

int64_t tgi_lanes_for(int64_t count) {
    int64_t lanes = 1;
    while (lanes < count && lanes < TGI_GROUP_SIZE)
        lanes *= 2;
    return lanes;
}

void tgi_describe_walk(tg_view *views, int count, tgi_walk *walk, tgi_strides *strides) {
    tgi_views_simplify(views, count);
    const int rank = views[0].rank;
    *walk = (tgi_walk){.count = tgi_view_count(views), .rank = rank};
    for (int axis = 0; axis < rank; axis++) {
        /* Kernels divide by these, even if there are no elements. */
        walk->shape[rank - 1 - axis] = tgi_max(views[0].shape[axis], 1);
        for (int i = 0; i < count; i++)
            strides[i].of[rank - 1 - axis] = views[i].strides[axis];
    }
}

tg_view tgi_rows_of(const tg_view *view) {
    tg_view leading = *view;
    const int64_t length = view->shape[--leading.rank];
    return (tg_view){view->data, view->dtype, 2, {tgi_view_count(&leading), length}, {length, 1}};
}

tgi_strides4 tgi_strides4_of(const tg_view *view) {
    const int64_t *strides = view->strides;
    return view->rank == 4
               ? (tgi_strides4){strides[0], strides[1], strides[2], strides[3]}
               : (tgi_strides4){strides[0], 0, strides[1], view->rank == 3 ? strides[2] : 0};
}
