#include "cpu/vector/tier.h"

const tgi_vector_kernels TGI_TIERED(tgi_vector) = {
    .tile_ops = &TGI_TIERED(tgi_tile_ops),
#if VEC_IS_TUNED
    .loops = &tgi_tuned_loops,
    .rows_of_doubles = &tgi_rows_of_doubles,
    .update_doubles = tgi_update_doubles,
#endif
    .copy = tgi_copy_tile,
    .rows = &TGI_TIERED(tgi_rows),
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
