#include "cpu/vector/tier.h"

const tgi_vector_kernels TGI_TIERED(tgi_vector) = {
    .formula = tgi_run_formula,
    .copy = tgi_copy_tile,
    .rms_norm = tgi_rms_norm_row,
    .layer_norm = tgi_layer_norm_row,
    .softmax = tgi_softmax_row,
    .rope = tgi_rope_row,
    .reduce_row = tgi_reduce_row,
    .reduce_columns = tgi_reduce_columns,
    .find_in_row = tgi_find_in_row,
    .find_in_columns = tgi_find_in_columns,
    .attend = tgi_attend,
    .attend_merge = tgi_attend_merge,
    .update = tgi_run_update,
#if defined(TGI_BUILD_AVX512)
    .blend = tgi_blend_places_avx2,
    .backward = &tgi_backward_avx2,
#else
    .blend = tgi_blend_places,
    .backward = &TGI_TIERED(tgi_backward),
#endif
};
