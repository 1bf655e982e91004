/* Sizes and launches kernels/cuda_gemm.cu. */
#include "gpu/cuda/project.h"

#include <stdio.h>

extern const char tgi_source_cuda_hopper[], tgi_source_cuda_gemm[];

enum {
    LEAST_ROWS = 9,
    MOST_SPLITS = 8, /* the largest cluster that every such card can run */
    LEAST_X_STAGES = 3,
    MOST_X_STAGES = 16,
    FEW_ROWS_RING_BYTES = 80 << 10,
    LONE_BLOCK_BYTES = 160 << 10, /* too much for two to share a multiprocessor */
    BARRIER_BYTES = 16 * MOST_X_STAGES,
    RESERVED_BYTES = 1024, /* of shared memory, by the driver, for each block */
};

static const int block_rows[TGI_GEMM_SIZES] = {16, 64, 128};

static int size_for(int64_t rows) {
    int size = 0;
    while (size < TGI_GEMM_SIZES - 1 && rows > block_rows[size])
        size++;
    return size;
}

static int step_bytes(tgi_weight_kind kind) {
    return TGI_GEMM_WARPS * 2 * kind.format.size;
}

/* Few rows leave the time to the weights, so more of those are in flight. */
static int weight_stages(tgi_weight_kind kind, int size) {
    return size ? 2 : (int)tgi_max(2, FEW_ROWS_RING_BYTES / step_bytes(kind));
}

bool tgi_cuda_gemm_suits(const tgi_cuda *cuda, tgi_weight_kind kind) {
    return cuda->uses_gemm && kind.format.bits && !kind.is_exact;
}

static tgi_gpu_function *compile(tg_device *device, const tgi_step *step, int size, tg_error *err) {
    const tgi_project *project = step->prepared;
    tgi_pool pool = {.allocator = device->allocator};
    const char *settings =
        tgi_pool_format(&pool, err, "#define TOKENS %d\n#define STAGES %d\n%s", block_rows[size],
                        weight_stages(project->kind, size), tgi_source_cuda_hopper);
    tgi_gpu_function *function =
        tgi_project_compile(device, step, settings, tgi_source_cuda_gemm, "gemm", err);
    tgi_pool_clear(&pool);
    return function;
}

bool tgi_cuda_gemm_prepare(tg_device *device, tgi_step *step, tg_error *err) {
    tgi_cuda_gemm *gemm = &((tgi_project *)step->prepared)->gemm;
    const tg_dim rows = step->operands[0]->shape.dims[0];
    if (!tgi_may_exceed(rows, LEAST_ROWS - 1))
        return true;
    gemm->least_rows = LEAST_ROWS;
    gemm->round_rows = tgi_bulk_compile(device, step, TG_BF16, "round_rows", err);
    for (int size = 0; size < TGI_GEMM_SIZES; size++)
        if (rows.form || size == size_for(rows.value))
            gemm->functions[size] = compile(device, step, size, err);
    return !err->code;
}

size_t tgi_cuda_gemm_scratch_size(const tgi_call *call) {
    return (size_t)tgi_view_count(call->operands[0]) * sizeof(uint16_t);
}

/* Rounds x, unless the copy engine can read it as it is, and describes it to that. */
static bool map_x(const tgi_call *call, int tokens, tgi_cuda_gemm_args *args, tg_error *err) {
    const tgi_project *project = call->step->prepared;
    const tgi_cuda *cuda = tgi_cuda_of(call->device);
    const tg_view *x = call->operands[0];
    const bool is_ready = x->dtype == TG_BF16 && !tgi_project_has_norm(call->step) &&
                          tgi_view_is_dense(x) && tgi_address_of(x->data) % 16 == 0;
    args->project.rounded = tgi_address_of(call->scratch);
    const tgi_cuda_launch rounding = {project->gemm.round_rows, x->shape[0], TGI_GROUP_SIZE, 0,
                                      &args->project};
    if ((!is_ready && !tgi_cuda_run(call->queue, rounding, err)) || !tgi_cuda_enter(cuda, err))
        return false;
    tgi_cu_tensor_map map = {0};
    const unsigned status = cuda->cu.map_tensor(
        &map, TGI_CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, is_ready ? x->data : call->scratch,
        (const uint64_t[]){x->shape[1], x->shape[0]},
        (const uint64_t[]){x->shape[1] * sizeof(uint16_t)}, (const uint32_t[]){TGI_CHUNK, tokens},
        (const uint32_t[]){1, 1}, 0, TGI_CU_TENSOR_MAP_SWIZZLE_128B,
        TGI_CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 0);
    tgi_cuda_leave(cuda);
    memcpy(args->x_map, &map, sizeof args->x_map);
    return tgi_cuda_check(cuda, status, "describe a matrix to the device", err);
}

/* Splits k until the card is full. Blocks of few rows are light, so it takes two of each. */
static int count_splits(const tgi_cuda *cuda, tgi_weight_kind kind, int size, int64_t blocks) {
    const int64_t room = (int64_t)cuda->multiprocessors * (size ? 1 : 2) / blocks;
    const int64_t most =
        tgi_min(tgi_min(room, MOST_SPLITS), tgi_ceil_div(kind.k, TGI_SLAB_COLUMNS));
    int splits = 1;
    while (2LL * splits <= most)
        splits *= 2;
    return splits;
}

/* Gives x what the weights leave, and returns the bytes of both. */
static int share_memory(const tgi_cuda *cuda, tgi_weight_kind kind, int size, int64_t blocks,
                        tgi_cuda_gemm_args *args) {
    const int box_bytes = block_rows[size] * TGI_CHUNK * (int)sizeof(uint16_t);
    const int fixed = weight_stages(kind, size) * step_bytes(kind) + BARRIER_BYTES;
    const int half = (cuda->shared_bytes - RESERVED_BYTES) / 2;
    /* Larger clusters do not tile the card's groups of multiprocessors one block to each. */
    const bool is_alone = (size && blocks <= cuda->multiprocessors && args->splits <= 2) ||
                          fixed + LEAST_X_STAGES * box_bytes > half;
    args->x_stages =
        (int32_t)tgi_min(((is_alone ? LONE_BLOCK_BYTES : half) - fixed) / box_bytes, MOST_X_STAGES);
    const int sum_bytes = block_rows[size] * TGI_SUM_PITCH * 2 * (int)sizeof(float);
    return (int)tgi_max(fixed + args->x_stages * box_bytes, sum_bytes);
}

bool tgi_cuda_gemm_run(const tgi_call *call, tg_error *err) {
    const tgi_project *project = call->step->prepared;
    const tgi_cuda *cuda = tgi_cuda_of(call->device);
    tgi_cuda_gemm_args args = {.project = tgi_project_arguments(call)};
    if (args.project.rows > INT32_MAX / 2)
        return tg_fail(err, TG_ERROR_LIMIT, "CUDA projects under 2^30 rows at a time");
    const int size = size_for(args.project.rows);
    const int64_t tiles = args.project.projections[call->step->result_count - 1].end;
    args.project.row_blocks = (int32_t)tgi_ceil_div(args.project.rows, block_rows[size]);
    const int64_t clusters = args.project.row_blocks * tgi_ceil_div(tiles, TGI_GEMM_WARPS);
    args.splits = count_splits(cuda, project->kind, size, clusters);
    const int64_t blocks = clusters * args.splits;
    const tgi_cuda_launch launch = {
        .function = project->gemm.functions[size],
        .blocks = blocks,
        .threads = TGI_GEMM_WARPS * TGI_WARP,
        .shared_bytes = (size_t)share_memory(cuda, project->kind, size, blocks, &args),
        .arguments = &args,
        .cluster = args.splits,
    };
    return map_x(call, block_rows[size], &args, err) && tgi_cuda_run(call->queue, launch, err);
}
