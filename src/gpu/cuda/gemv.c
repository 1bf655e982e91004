/* Sizes and launches kernels/cuda_gemv.cu. */
#include "gpu/cuda/project.h"

#include <stdio.h>

extern const char tgi_source_cuda_gemv[];

enum {
    MOST_ROWS = 8,
    MOST_STAGES = 3,
    BUSY_WARPS = 14, /* on a multiprocessor, to keep memory busy */
};

static void split_k(tgi_gemv *gemv, const tgi_cuda *cuda, const tgi_step *step,
                    tgi_weight_kind kind) {
    const int64_t tiles = tgi_project_tiles(step, step->result_count);
    const int steps = (int)tgi_ceil_div(kind.k, gemv->step_k);
    gemv->split = 1;
    while (gemv->split < gemv->warps && gemv->split < steps &&
           tiles * gemv->split < (int64_t)BUSY_WARPS * cuda->multiprocessors)
        gemv->split *= 2;
    gemv->steps = (int)tgi_ceil_div(steps, gemv->split);
    gemv->padded_k = (int)tgi_round_up((int64_t)gemv->steps * gemv->split * gemv->step_k, 256);
}

/* The paddings keep a warp's reads on different banks. */
static void lay_out(tgi_gemv *gemv, const tgi_cuda *cuda, tgi_weight_kind kind) {
    const int stage_bytes =
        kind.format.bits
            ? 2 * kind.format.size
            : TGI_TILE * (gemv->step_k * (int)tg_dtype_size(kind.dtype) + TGI_ROW_PADDING);
    gemv->squares_offset = gemv->warps * gemv->stages * stage_bytes;
    gemv->x_offset = gemv->squares_offset + 128;
    if (gemv->rounding == TGI_GEMV_I16)
        gemv->x_stride =
            2 * gemv->padded_k + gemv->padded_k / TGI_CHUNK * 4 *
                                     (1 + (int)tgi_ceil_div(TGI_CHUNK, kind.format.group_size));
    else
        gemv->x_stride = gemv->padded_k * (gemv->rounding == TGI_GEMV_BF16 ? 2 : 4) + 16;
    gemv->block_rows =
        (int)tgi_min(gemv->rows, tgi_max(cuda->shared_bytes - gemv->x_offset, 0) / gemv->x_stride);
}

static tgi_gemv plan(const tgi_cuda *cuda, const tgi_step *step, tgi_weight_kind kind, int rows) {
    /* Codes take more instructions for each byte, and more warps hide those. */
    tgi_gemv gemv = {.rows = rows,
                     .warps = kind.format.bits ? 16 : 8,
                     .step_k = kind.format.bits ? TGI_SLAB_COLUMNS
                                                : 256 / (int)tg_dtype_size(kind.dtype)};
    /* Activations can overflow f16, so those weights are widened instead. */
    const int codes = kind.format.codes;
    if (!kind.is_exact && codes != TGI_AS_F32 && codes != TGI_AS_F16)
        gemv.rounding = codes == TGI_AS_BF16 || codes == TGI_AS_E4M3 ? TGI_GEMV_BF16 : TGI_GEMV_I16;
    split_k(&gemv, cuda, step, kind);
    /* A third stage gives way to more rows, and a second only to the first row. */
    for (gemv.stages = (int)tgi_min(gemv.steps, MOST_STAGES);; gemv.stages--) {
        lay_out(&gemv, cuda, kind);
        if (gemv.stages == 1 || gemv.block_rows >= (gemv.stages > 2 ? rows : 1))
            return gemv;
    }
}

bool tgi_gemv_fits(const tgi_cuda *cuda, const tgi_step *step, tgi_weight_kind kind) {
    return plan(cuda, step, kind, 1).block_rows;
}

static tgi_gemv compile(tg_device *device, const tgi_step *step, int rows, tg_error *err) {
    const tgi_project *project = step->prepared;
    tgi_gemv gemv = plan(tgi_cuda_of(device), step, project->kind, rows);
    char settings[640];
    snprintf(settings, sizeof settings,
             "#define ROWS %d\n#define ROUNDING %d\n#define WARPS %d\n#define SPLIT %d\n"
             "#define STEP_K %d\n#define STEPS %d\n#define STAGES %d\n#define PADDED_K %d\n"
             "#define SQUARES_OFFSET %d\n"
             "#define X_OFFSET %d\n#define X_STRIDE %d\n#define IS_GATHERED %d\n",
             rows, (int)gemv.rounding, gemv.warps, gemv.split, gemv.step_k, gemv.steps, gemv.stages,
             gemv.padded_k, gemv.squares_offset, gemv.x_offset, gemv.x_stride,
             tgi_project_is_gathered(step));
    gemv.function = tgi_project_compile(device, step, settings, tgi_source_cuda_gemv, "gemv", err);
    return gemv;
}

bool tgi_gemv_prepare(tg_device *device, tgi_step *step, tg_error *err) {
    tgi_project *project = step->prepared;
    const tg_dim rows =
        tgi_project_is_gathered(step) ? tg_dim_of(1) : step->operands[0]->shape.dims[0];
    const int64_t too_many = tgi_max(project->gemm.least_rows, project->bulk.least_rows);
    if (too_many && !tgi_may_be_at_most(rows, too_many - 1))
        return true;
    if (tgi_may_be_at_most(rows, 1))
        project->one_row = compile(device, step, 1, err);
    if (tgi_may_exceed(rows, 1))
        project->several_rows = compile(device, step, MOST_ROWS, err);
    return !err->code;
}

bool tgi_gemv_run(const tgi_call *call, tg_error *err) {
    const tgi_project *project = call->step->prepared;
    tgi_project_args args = tgi_project_arguments(call);
    const tgi_gemv *gemv = args.rows == 1 || tgi_project_is_gathered(call->step)
                               ? &project->one_row
                               : &project->several_rows;
    const int64_t tiles = args.projections[call->step->result_count - 1].end;
    const int64_t row_blocks = tgi_ceil_div(args.rows, gemv->block_rows);
    args.row_blocks = (int32_t)row_blocks;
    args.block_rows = (int32_t)tgi_ceil_div(args.rows, row_blocks);
    const tgi_cuda_launch launch = {
        .function = gemv->function,
        .blocks = tgi_ceil_div(tiles, gemv->warps / gemv->split) * row_blocks,
        .threads = gemv->warps * TGI_WARP,
        .shared_bytes = (size_t)gemv->x_offset + (size_t)args.block_rows * gemv->x_stride,
        .arguments = &args,
    };
    return tgi_cuda_run(call->queue, launch, err);
}
