/* Sizes and launches kernels/cuda_flash.cu. */
#include "gpu/cuda/tuned.h"
#include "gpu/shared.h"
#include "graph/dim.h"

#include <stdio.h>

extern const char tgi_source_cuda_flash[];

enum { QUERIES, KEYS, VALUES, POSITIONS };
enum { BATCH, HEADS, TOKENS, SIZE };
enum { PROMPT_ROW_WARPS = 4, LARGEST_SIZE = 128, MOST_SPLITS = 32, LONGEST = 1 << 30 };

typedef struct variant {
    int row_warps, key_warps, warp_keys;
    bool places;
    tgi_gpu_function *function;
} variant;

typedef struct prepared {
    variant one_token;
    variant decode, prompt; /* for up to 16 rows, and for more */
} prepared;

static const tgi_kernel kernel;

bool tgi_cuda_runs_attention(tg_precision precision, const tgi_step *step) {
    return step->kernel == &kernel && precision != TG_PRECISION_EXACT;
}

/* Whether every row starts on a multiple of 16 bytes. */
static bool is_aligned(const tgi_value *value) {
    const tg_dim step = tg_dim_of(16 / (int64_t)tg_dtype_size(value->dtype));
    const tg_dim distances[] = {value->offset, value->strides[BATCH], value->strides[HEADS],
                                value->strides[TOKENS]};
    for (size_t i = 0; i < TGI_COUNT(distances); i++)
        if (!tg_dim_equal(tg_dim_mul(tg_dim_div(distances[i], step), step), distances[i]))
            return false;
    return true;
}

/* One part will do for a result that is about to be rounded to bf16 anyway. */
static int parts_for(const tgi_step *step, tg_precision precision) {
    if (precision == TG_PRECISION_FAST || step->results[0]->dtype == TG_BF16)
        return 1;
    return step->operands[KEYS]->dtype == TG_F16 ? 2 : 3;
}

static bool may_place(const tgi_step *step) {
    return step->operand_count == TGI_PLACING_OPERANDS;
}

static void compile(const tgi_preparation *preparation, const tgi_step *step, variant *own,
                    tg_error *err) {
    const tgi_value *const *operands = step->operands;
    char settings[320];
    snprintf(settings, sizeof settings,
             "#define SIZE %d\n#define KEY %s\n#define RESULT %s\n#define ROW_WARPS %d\n"
             "#define KEY_WARPS %d\n#define WARP_KEYS %d\n#define PLACES %d\n#define PARTS %d\n"
             "#define IS_ALIGNED %d\n",
             (int)operands[KEYS]->shape.dims[SIZE].value, tg_dtype_name(operands[KEYS]->dtype),
             tg_dtype_name(step->results[0]->dtype), own->row_warps, own->key_warps, own->warp_keys,
             own->places, parts_for(step, preparation->precision),
             is_aligned(operands[own->places ? TGI_NEW_QUERIES : QUERIES]) &&
                 is_aligned(operands[KEYS]) && is_aligned(operands[VALUES]));
    const char *const parts[] = {tgi_source_cuda_abi, tgi_source_cuda_warp, settings,
                                 tgi_source_cuda_flash, NULL};
    own->function = tgi_gpu_compile(preparation->device, parts, "flash", err);
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    if (!tgi_cuda_runs_attention(preparation->precision, step))
        return tgi_cuda_hand_over(preparation, step, &tgi_gpu_attention, err);
    prepared *own = tgi_pool_alloc(preparation->pool, 1, sizeof *own, err);
    if (!own)
        return false;
    step->prepared = own;
    /* Wider heads get fewer keys at a time, to keep within the shared memory of every sm_8x. */
    const int key_warps = step->operands[KEYS]->shape.dims[SIZE].value > 64 ? 4 : 8;
    *own = (prepared){{1, key_warps, 16, true}, {1, key_warps, 16}, {PROMPT_ROW_WARPS, 2, 32}};
    if (may_place(step))
        compile(preparation, step, &own->one_token, err);
    compile(preparation, step, &own->decode, err);
    compile(preparation, step, &own->prompt, err);
    return !err->code;
}

static size_t partial_bytes(const tgi_call *call, int rows) {
    return (size_t)rows * ((size_t)call->operands[KEYS]->shape[SIZE] + 4) * sizeof(float);
}

/* Keys are split only until there is a block for each multiprocessor. */
static size_t scratch_size(const tgi_call *call) {
    return (size_t)tgi_cuda_of(call->device)->multiprocessors *
           partial_bytes(call, PROMPT_ROW_WARPS * TGI_TILE);
}

static size_t shared_bytes(const tgi_call *call, const variant *own) {
    const size_t key_bytes = 2 * (size_t)call->operands[KEYS]->shape[SIZE] + TGI_ROW_PADDING;
    const size_t tiles = key_bytes * 4 * own->key_warps * own->warp_keys;
    const size_t partials = partial_bytes(call, own->row_warps * own->key_warps * TGI_TILE);
    return tiles > partials ? tiles : partials;
}

static void add_new_token(const tgi_call *call, tgi_flash_args *args) {
    args->queries = tgi_strided_of(call->operands[TGI_NEW_QUERIES]);
    args->new_keys = tgi_strided_of(call->operands[TGI_NEW_KEYS]);
    args->new_values = tgi_strided_of(call->operands[TGI_NEW_VALUES]);
    args->cosines = tgi_strided_of(call->operands[TGI_COSINES]);
    args->sines = tgi_strided_of(call->operands[TGI_SINES]);
    args->fault = tgi_address_of(call->queue->fault);
    args->step = call->index;
}

static bool run(const tgi_call *call, tg_error *err) {
    const prepared *variants = call->step->prepared;
    const int64_t *queries = call->operands[QUERIES]->shape;
    const int64_t *keys = call->operands[KEYS]->shape;
    const int64_t group = queries[HEADS] / keys[HEADS];
    const int64_t rows = group * queries[TOKENS];
    if (rows > LONGEST || keys[TOKENS] > LONGEST)
        return tg_fail(err, TG_ERROR_LIMIT, "CUDA takes up to 2^30 keys, and queries for each");
    const variant *own = may_place(call->step) && queries[TOKENS] == 1 ? &variants->one_token
                         : rows <= TGI_TILE                            ? &variants->decode
                                                                       : &variants->prompt;
    const int64_t row_blocks = tgi_ceil_div(rows, (int64_t)own->row_warps * TGI_TILE);
    const int64_t blocks = queries[BATCH] * keys[HEADS] * row_blocks;
    const int64_t room = tgi_min(tgi_cuda_of(call->device)->multiprocessors, TGI_CUDA_COUNTERS);
    const int64_t splits =
        tgi_min(tgi_min(room / blocks, MOST_SPLITS), tgi_ceil_div(keys[TOKENS], TGI_SPLIT_KEYS));
    tgi_flash_args args = {
        .queries = tgi_strided_of(call->operands[QUERIES]),
        .keys = tgi_strided_of(call->operands[KEYS]),
        .values = tgi_strided_of(call->operands[VALUES]),
        .result = tgi_strided_of(call->results[0]),
        .partials = tgi_address_of(call->scratch),
        .counters = tgi_address_of(tgi_cuda_queue_of(call->queue)->counters),
        .rows = (int32_t)rows,
        .batch = (int32_t)queries[BATCH],
        .key_count = (int32_t)keys[TOKENS],
        .kv_heads = (int32_t)keys[HEADS],
        .group = (int32_t)group,
        .row_blocks = (int32_t)row_blocks,
        .splits = (int32_t)tgi_max(splits, 1),
        .scale = (float)call->attrs[TGI_ATTENTION_SCALE].real,
    };
    if (call->attrs[TGI_ATTENTION_HAS_POSITIONS].integer)
        args.positions = tgi_strided_of(call->operands[POSITIONS]);
    if (own->places)
        add_new_token(call, &args);
    const tgi_cuda_launch launch = {own->function, blocks * args.splits,
                                    own->row_warps * own->key_warps * TGI_WARP,
                                    shared_bytes(call, own), &args};
    return tgi_cuda_run(call->queue, launch, err);
}

static const tgi_kernel kernel = {
    .name = "cuda attention",
    .operand_layout = TGI_ROWS,
    .strided_operands = 1U << POSITIONS,
    .result_layout = TGI_ROWS,
    .prepare = prepare,
    .scratch_size = scratch_size,
    .run = run,
};

const tgi_kernel *tgi_cuda_offer_attention(const tg_attr *attrs, const tg_fact *const *inputs) {
    const tg_dim size = inputs[KEYS]->shape.dims[SIZE];
    const bool suits =
        inputs[QUERIES]->dtype == TG_F32 && tg_dtype_size(inputs[KEYS]->dtype) == 2 &&
        !attrs[TGI_ATTENTION_HAS_MASK].integer && !attrs[TGI_ATTENTION_HAS_BIAS].integer &&
        !size.form && size.value > 0 && size.value % 16 == 0 && size.value <= LARGEST_SIZE &&
        tgi_dim_is(inputs[VALUES]->shape.dims[SIZE], size.value);
    return suits ? &kernel : NULL;
}
