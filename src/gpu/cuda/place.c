/* Launches kernels/cuda_place.cu. */
#include "gpu/cuda/tuned.h"

#include <stdio.h>

extern const char tgi_source_cuda_place[];

/* A few tokens are quickest spread thinly, and many with more work for each thread. */
enum { FEW_TOKENS = 32, SEVERAL_HEADS = 4 };

static tgi_gpu_function *compile(tg_device *device, int heads, tg_error *err) {
    char settings[32];
    snprintf(settings, sizeof settings, "#define HEADS %d\n", heads);
    const char *const parts[] = {tgi_source_cuda_abi, tgi_source_cuda_warp, settings,
                                 tgi_source_cuda_place, NULL};
    return tgi_gpu_compile(device, parts, "place", err);
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    tgi_place *place = step->prepared;
    place->one_head = compile(preparation->device, 1, err);
    place->several_heads = compile(preparation->device, SEVERAL_HEADS, err);
    return !err->code;
}

static int32_t type_of(const tg_view *view) {
    return view->dtype == TG_F32   ? TGI_PLACE_F32
           : view->dtype == TG_F16 ? TGI_PLACE_F16
                                   : TGI_PLACE_BF16;
}

static bool run(const tgi_call *call, tg_error *err) {
    const tgi_place *place = call->step->prepared;
    if (place->leaves_lone_token && call->operands[0]->shape[2] == 1)
        return true;
    tgi_place_args args = {.fault = tgi_address_of(call->queue->fault), .step = call->index};
    const bool is_few = call->operands[0]->shape[0] * call->operands[0]->shape[2] <= FEW_TOKENS;
    int64_t blocks = 0;
    for (int i = 0; i < call->step->result_count; i++) {
        const tgi_placing *placing = &place->placings[i];
        const tg_view *source = call->operands[placing->source];
        const int64_t items = tgi_ceil_div(source->shape[1], is_few ? 1 : SEVERAL_HEADS) *
                              tgi_ceil_div(source->shape[3], 2);
        if (source->shape[1] * source->shape[3] > INT32_MAX)
            return tg_fail(err, TG_ERROR_LIMIT, "CUDA takes under 2^31 features for a token");
        tgi_placing_args *job = &args.placings[i];
        *job = (tgi_placing_args){
            .source = tgi_strided_of(source),
            .result = tgi_strided_of(call->results[i]),
            .batch = source->shape[0],
            .heads = source->shape[1],
            .tokens = source->shape[2],
            .size = source->shape[3],
            .capacity = call->results[i]->shape[2],
            .source_type = type_of(source),
            .result_type = type_of(call->results[i]),
            .is_interleaved = placing->is_interleaved,
            .token_blocks = (int32_t)tgi_ceil_div(items, TGI_PLACE_THREADS),
        };
        if (placing->cosines >= 0) {
            job->cosines = tgi_strided_of(call->operands[placing->cosines]);
            job->sines = tgi_strided_of(call->operands[placing->cosines + 1]);
            job->pairs = call->operands[placing->cosines]->shape[2];
        }
        if (placing->positions >= 0)
            job->positions = tgi_strided_of(call->operands[placing->positions]);
        job->end = blocks += job->batch * job->tokens * job->token_blocks;
    }
    return tgi_cuda_run(call->queue,
                        (tgi_cuda_launch){is_few ? place->one_head : place->several_heads, blocks,
                                          TGI_PLACE_THREADS, 0, &args},
                        err);
}

const tgi_kernel tgi_cuda_place = {.name = "cuda place", .prepare = prepare, .run = run};
