/* The list of built-in ops. */
#include "ops/common.h"
#include "ops/convolution.h"
#include "ops/cross_entropy.h"
#include "ops/random.h"
#include "ops/vision.h"
#include "transform/control.h"
#include "transform/stream.h"

/* clang-format off */
static const tg_op *const listed[] = {
    &tgi_op_input, &tgi_op_param, &tgi_op_state, &tgi_op_constant,
    &tgi_op_cond, &tgi_op_scan, &tgi_op_while, &tgi_op_checkpoint, &tgi_op_bind_size,
    &tgi_op_identity, &tgi_op_stop_gradient, &tgi_op_barrier, &tgi_op_stream_end,
    &tgi_op_take_transposed, &tgi_op_project_transposed, &tgi_op_attention_backward,
    &tgi_op_iota, &tgi_op_random_bits, &tgi_op_fresh_key,
    &tgi_op_reshape, &tgi_op_broadcast, &tgi_op_transpose, &tgi_op_slice, &tgi_op_concat,
    &tgi_op_sum, &tgi_op_product, &tgi_op_max, &tgi_op_min, &tgi_op_argmax, &tgi_op_argmin,
    &tgi_op_cumsum, &tgi_op_sort,
    &tgi_op_take, &tgi_op_gather, &tgi_op_scatter, &tgi_op_scatter_add,
    &tgi_op_dynamic_slice, &tgi_op_dynamic_update, &tgi_op_blend, &tgi_op_suppress,
    &tgi_op_matmul, &tgi_op_project, &tgi_op_project_gathered, &tgi_op_lookup, &tgi_op_dequantize,
    &tgi_op_softmax, &tgi_op_log_softmax,
    &tgi_op_rms_norm, &tgi_op_layer_norm, &tgi_op_norm_backward,
    &tgi_op_rope, &tgi_op_attention, &tgi_op_cache_append,
    &tgi_op_cross_entropy, &tgi_op_cross_entropy_gradient,
    &tgi_op_convolution, &tgi_op_convolution_transposed, &tgi_op_convolution_weight_gradient,
    &tgi_op_max_pool, &tgi_op_max_pool_gradient,
};
/* clang-format on */

const tg_op *tg_op_at(int index) {
    if ((size_t)index < TGI_COUNT(listed))
        return listed[index];
    const size_t id = (size_t)index - TGI_COUNT(listed);
    return id < TGI_ELEMENTWISE_COUNT ? tgi_elementwise_op((tgi_elementwise_id)id) : NULL;
}

const tg_op *tg_op_find(const char *name) {
    for (int index = 0; name && tg_op_at(index); index++)
        if (!strcmp(tg_op_at(index)->name, name))
            return tg_op_at(index);
    return NULL;
}
