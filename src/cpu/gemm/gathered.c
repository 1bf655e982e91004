/* Gathered projections: the rows are sorted by expert, so each expert in use is read once. */
#include "cpu/gemm/weight.h"

enum { X, INDICES, WEIGHT };

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    return tgi_weight_prepare_only(preparation, step, WEIGHT, err);
}

/* The product has a row for each index. */
static void describe(const tgi_call *call, const tgi_gemm_routes *routes, tgi_gemm *gemm) {
    const tg_view *result = call->results[0];
    *gemm = (tgi_gemm){.cpu = tgi_cpu_of(call->device),
                       .x = {call->operands[X]->data, 0, 1},
                       .rows = tgi_view_count(call->operands[INDICES]),
                       .k = call->operands[X]->shape[2],
                       .output_count = 1,
                       .outputs = {{.n = result->shape[2],
                                    .weight_count = 1,
                                    .formula = &tgi_gemm_copy,
                                    .result = tgi_tile_of(result),
                                    .dtype = TG_F32}},
                       .routes = routes};
    tgi_weight_describe(call->step->prepared, call->operands + WEIGHT,
                        &gemm->outputs[0].weights[0]);
}

/* For the three lists of the routes, and a place for each expert. */
static size_t sorting_bytes(const tgi_call *call) {
    const int64_t count =
        3 * tgi_view_count(call->operands[INDICES]) + call->operands[WEIGHT]->shape[0];
    return (size_t)tgi_round_up(count * (int64_t)sizeof(int64_t), TGI_ALIGNMENT);
}

static size_t scratch_size(const tgi_call *call) {
    tgi_gemm gemm;
    describe(call, &(tgi_gemm_routes){0}, &gemm);
    return sorting_bytes(call) + tgi_gemm_scratch_size(&gemm);
}

/* Gives each expert the place of its first row among the sorted ones. */
static bool find_places(const int64_t *indices, int64_t count, int64_t experts, int64_t *places,
                        tg_error *err) {
    memset(places, 0, experts * sizeof *places);
    for (int64_t i = 0; i < count; i++) {
        if (indices[i] < -experts || indices[i] >= experts)
            return tgi_fail_index(indices[i], experts, err);
        places[indices[i] < 0 ? indices[i] + experts : indices[i]]++;
    }
    for (int64_t expert = experts - 1; expert >= 0; expert--)
        places[expert] = count -= places[expert];
    return true;
}

static bool run(const tgi_call *call, tg_error *err) {
    const tg_view *x = call->operands[X];
    const int64_t *indices = call->operands[INDICES]->data;
    const int64_t count = tgi_view_count(call->operands[INDICES]);
    const int64_t chosen = call->operands[INDICES]->shape[1];
    const int64_t experts = call->operands[WEIGHT]->shape[0];
    int64_t *matrices = call->scratch;
    int64_t *x_offsets = matrices + count;
    int64_t *result_offsets = x_offsets + count;
    int64_t *places = result_offsets + count;
    if (!find_places(indices, count, experts, places, err))
        return false;
    for (int64_t i = 0; i < count; i++) {
        const int64_t expert = indices[i] < 0 ? indices[i] + experts : indices[i];
        const int64_t place = places[expert]++;
        matrices[place] = expert;
        x_offsets[place] = (x->shape[1] == 1 ? i / chosen : i) * x->shape[2];
        result_offsets[place] = i * call->results[0]->shape[2];
    }
    tgi_gemm_routes routes = {matrices, x_offsets, result_offsets};
    for (int part = WEIGHT; part < call->step->operand_count; part++)
        routes.matrix_strides[part - WEIGHT] = call->operands[part]->strides[0];
    tgi_gemm gemm;
    describe(call, &routes, &gemm);
    tgi_gemm_run(&gemm, (char *)call->scratch + sorting_bytes(call));
    return true;
}

const tgi_kernel tgi_project_gathered_kernel = {
    .name = "gemm",
    .operand_layout = TGI_DENSE,
    .strided_operands = ~UINT64_C(0) << WEIGHT,
    .result_layout = TGI_DENSE,
    .prepare = prepare,
    .release = tgi_weight_release_only,
    .scratch_size = scratch_size,
    .run = run,
};
