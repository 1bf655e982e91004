#include "gpu/cuda/tiling.h"

#include <stdio.h>

extern const char tgi_source_cuda_tile[];

void tgi_tiling_compile(const tgi_preparation *preparation, tgi_tiling *own,
                        const char *definitions, const char *source, const char *name,
                        tg_error *err) {
    char settings[256];
    snprintf(settings, sizeof settings,
             "#define ROW_WARPS %d\n#define COLUMN_WARPS %d\n#define DEPTH %d\n#define STAGES %d\n"
             "#define BLOCKS %d\n#define A_IS_TRANSPOSED %d\n#define B_IS_TRANSPOSED %d\n"
             "#define IS_SPLIT %d\n",
             own->row_warps, own->column_warps, own->depth, own->stages, own->blocks,
             own->transposes_a, own->transposes_b, preparation->precision != TG_PRECISION_FAST);
    const char *const parts[] = {tgi_source_cuda_abi,  tgi_source_cuda_warp, definitions, settings,
                                 tgi_source_cuda_tf32, tgi_source_cuda_tile, source,      NULL};
    own->function = tgi_gpu_compile(preparation->device, parts, name, err);
}

static int tile_rows(const tgi_tiling *own) {
    return TGI_WARP * own->row_warps;
}

static int tile_columns(const tgi_tiling *own) {
    return TGI_WARP * own->column_warps;
}

int64_t tgi_tiling_count(const tgi_tiling *own, int64_t m, int64_t n) {
    return tgi_ceil_div(m, tile_rows(own)) * tgi_ceil_div(n, tile_columns(own));
}

static int factor_size(const tgi_tiling *own, int count, bool is_transposed) {
    return is_transposed ? own->depth * (count + 8) : count * (own->depth + 4);
}

bool tgi_tiling_launch(const tgi_call *call, const tgi_tiling *own, int64_t blocks,
                       const void *arguments, tg_error *err) {
    const int stages = own->stages * (factor_size(own, tile_rows(own), own->transposes_a) +
                                      factor_size(own, tile_columns(own), own->transposes_b));
    const int sums = TGI_GROUP_SIZE / own->column_warps * (tile_columns(own) + 8);
    const size_t shared_bytes = sizeof(float) * (size_t)tgi_max(stages, sums);
    return tgi_cuda_run(
        call->queue,
        (tgi_cuda_launch){own->function, blocks, TGI_GROUP_SIZE, shared_bytes, arguments}, err);
}
