/* Sizes and launches kernels/cuda_wide_attention.cu: attention in f32, and its gradients. */
#include "gpu/cuda/tuned.h"
#include "gpu/shared.h"
#include "graph/dim.h"
#include "ops/backward.h"

#include <stdio.h>

extern const char tgi_source_cuda_wide_attention[];

enum { QUERIES, KEYS, VALUES, FIRST_OPTIONAL };
enum { BATCH, HEADS, TOKENS, SIZE };
enum { LARGEST_SIZE = 128, LONGEST = 1 << 30, THREADS = TGI_OWNED_ROWS / TGI_TILE * TGI_WARP };
/* With fewer, most of each warp's rows would be idle. */
enum { LEAST_TOKENS = 8 };

typedef struct prepared {
    int size, streamed;
    const tgi_step *fallback; /* only going forward */
    tgi_gpu_function *of_queries, *of_keys;
} prepared;

static bool is_backward(const tgi_step *step) {
    return step->op == &tgi_op_attention_backward;
}

static size_t shared_bytes(const prepared *own, bool goes_backward) {
    const int rows = 2 * own->streamed + (1 + goes_backward) * TGI_OWNED_ROWS;
    return sizeof(float) * (size_t)rows * (size_t)(own->size + 4);
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    if (!is_backward(step) && preparation->precision == TG_PRECISION_EXACT)
        return tgi_cuda_hand_over(preparation, step, &tgi_gpu_attention, err);
    prepared own = {.size = (int)step->operands[KEYS]->shape.dims[SIZE].value};
    /* The largest heads then take 99 KiB, which is all that sm_86 has. */
    own.streamed = own.size <= 32 ? 128 : own.size <= 64 ? 64 : 32;
    char settings[200];
    snprintf(settings, sizeof settings,
             "#define SIZE %d\n#define STREAMED %d\n#define HAS_POSITIONS %d\n"
             "#define HAS_MASK %d\n#define HAS_BIAS %d\n#define HAS_COTANGENTS %d\n#define "
             "IS_SPLIT %d\n",
             own.size, own.streamed, (int)step->attrs[TGI_ATTENTION_HAS_POSITIONS].integer,
             (int)step->attrs[TGI_ATTENTION_HAS_MASK].integer,
             (int)step->attrs[TGI_ATTENTION_HAS_BIAS].integer, is_backward(step),
             preparation->precision != TG_PRECISION_FAST);
    const char *const parts[] = {tgi_source_cuda_abi,  tgi_source_cuda_warp,           settings,
                                 tgi_source_cuda_tf32, tgi_source_cuda_wide_attention, NULL};
    tg_device *device = preparation->device;
    own.of_queries =
        tgi_gpu_compile(device, parts, is_backward(step) ? "differentiate_queries" : "attend", err);
    if (is_backward(step))
        own.of_keys = tgi_gpu_compile(device, parts, "differentiate_keys", err);
    else
        own.fallback = tgi_gpu_prepare_fallback(preparation, step, &tgi_gpu_attention, err);
    step->prepared = tgi_pool_copy(preparation->pool, &own, 1, sizeof own, err);
    return step->prepared;
}

static size_t scratch_size(const tgi_call *call) {
    const int64_t *shape = call->operands[QUERIES]->shape;
    return is_backward(call->step) ? (size_t)(shape[BATCH] * shape[HEADS] * shape[TOKENS]) *
                                         TGI_QUERY_STATISTICS * sizeof(float)
                                   : 0;
}

static tgi_wide_attention_args describe(const tgi_call *call) {
    const tg_view *const *operands = call->operands;
    const int64_t *shape = operands[QUERIES]->shape;
    const int count = call->step->operand_count;
    tgi_wide_attention_args args = {
        .queries = tgi_strided_of(operands[QUERIES]),
        .keys = tgi_strided_of(operands[KEYS]),
        .values = tgi_strided_of(operands[VALUES]),
        .result = tgi_strided_of(is_backward(call->step) ? operands[count - 2] : call->results[0]),
        .cotangents = tgi_strided_of(operands[count - 1]),
        .statistics = tgi_address_of(call->scratch),
        .batch = (int32_t)shape[BATCH],
        .heads = (int32_t)shape[HEADS],
        .sharers = (int32_t)(shape[HEADS] / operands[KEYS]->shape[HEADS]),
        .key_heads = (int32_t)operands[KEYS]->shape[HEADS],
        .tokens = (int32_t)shape[TOKENS],
        .key_count = (int32_t)operands[KEYS]->shape[TOKENS],
        .scale = (float)call->attrs[TGI_ATTENTION_SCALE].real};
    tgi_strided *const optional[] = {&args.positions, &args.mask, &args.bias};
    for (int i = 0, next = FIRST_OPTIONAL; i < 3; i++)
        if (call->attrs[TGI_ATTENTION_HAS_POSITIONS + i].integer)
            *optional[i] = tgi_strided_of(operands[next++]);
    for (int i = 0; i < call->step->result_count; i++)
        args.gradients[i] = tgi_strided_of(call->results[i]);
    return args;
}

static int64_t count_blocks(const tg_view *owned) {
    return owned->shape[BATCH] * owned->shape[HEADS] *
           tgi_ceil_div(owned->shape[TOKENS], TGI_OWNED_ROWS);
}

static bool run(const tgi_call *call, tg_error *err) {
    const prepared *own = call->step->prepared;
    const tg_view *queries = call->operands[QUERIES], *keys = call->operands[KEYS];
    const bool is_long = tgi_max(queries->shape[TOKENS], keys->shape[TOKENS]) > LONGEST;
    if (own->fallback && (is_long || queries->shape[TOKENS] < LEAST_TOKENS))
        return tgi_gpu_run_fallback(own->fallback, call, err);
    if (is_long)
        return tg_fail(err, TG_ERROR_LIMIT, "there are more than %d queries or keys", LONGEST);
    const tgi_wide_attention_args args = describe(call);
    tgi_cuda_launch launch = {own->of_queries, count_blocks(queries), THREADS,
                              shared_bytes(own, is_backward(call->step)), &args};
    if (!tgi_cuda_run(call->queue, launch, err))
        return false;
    launch.function = own->of_keys;
    launch.blocks = count_blocks(keys);
    return !own->of_keys || tgi_cuda_run(call->queue, launch, err);
}

#define KERNEL(optional_count)                                                                     \
    {                                                                                              \
        .name = "cuda f32 attention", .operand_layout = TGI_ROWS,                                  \
        .strided_operands = ((1U << (optional_count)) - 1) << FIRST_OPTIONAL,                      \
        .result_layout = TGI_ROWS, .prepare = prepare, .scratch_size = scratch_size, .run = run    \
    }

const tgi_kernel *tgi_cuda_offer_wide_attention(const tg_attr *attrs,
                                                const tg_fact *const *inputs) {
    static const tgi_kernel kernels[] = {KERNEL(0), KERNEL(1), KERNEL(2), KERNEL(3)};
    const tg_dim size = inputs[KEYS]->shape.dims[SIZE];
    const bool suits = inputs[QUERIES]->dtype == TG_F32 && inputs[KEYS]->dtype == TG_F32 &&
                       !size.form && size.value > 0 && size.value % 16 == 0 &&
                       size.value <= LARGEST_SIZE &&
                       tgi_dim_is(inputs[VALUES]->shape.dims[SIZE], size.value);
    int optional_count = 0;
    for (int i = TGI_ATTENTION_HAS_POSITIONS; i <= TGI_ATTENTION_HAS_BIAS; i++)
        optional_count += attrs[i].integer != 0;
    return suits ? &kernels[optional_count] : NULL;
}

const tgi_kernel *tgi_cuda_offer_attention_backward(const tg_attr *attrs,
                                                    const tg_fact *const *inputs) {
    return attrs[TGI_ATTENTION_OF_BIAS].integer ? NULL
                                                : tgi_cuda_offer_wide_attention(attrs, inputs);
}
