/* Project steps: x times the transposes of several weights, each result through its formula. */
#include "cpu/convolution/loops.h"
#include "cpu/gemm/weight.h"

/* A layer within these takes less time than the driver would need to cut it up. */
enum { SMALL_ROWS = 2, SMALL_WIDTH = 256, SMALL_WEIGHTS = 1 << 14 };

typedef struct prepared {
    tgi_prepared_weight weights[TGI_MAX_PROJECTIONS][TGI_MAX_PRODUCTS];
    bool is_small; /* one packed dense weight, that takes x as it is */
    bool has_finish;
    tgi_finish finish; /* that does the formula in one pass, with the addend as its residual */
} prepared;

static bool is_small(const tgi_prepared_weight *weight) {
    const tgi_packed *packed = weight->packed;
    return packed && !weight->format.quant.bits && !weight->rounding.kind && packed->k &&
           packed->n <= SMALL_WIDTH && packed->n * packed->k <= SMALL_WEIGHTS;
}

/* Whether the formula adds one array to the product, and at most rectifies that. */
static bool match_finish(const tgi_formula *formula, tgi_finish *how) {
    const tgi_term *sum = formula->terms, *last = sum + 1;
    *how = TGI_PLAIN_FINISH;
    if (formula->term_count == 2 && last->op == TGI_RELU && last->operands[0] == 2)
        how->low = 0;
    else if (formula->term_count != 1)
        return false;
    return formula->input_count == 2 && sum->op == TGI_ADD && sum->dtype == TG_F32 &&
           sum->operands[0] != sum->operands[1];
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    prepared *state = tgi_pool_alloc(preparation->pool, 1, sizeof *state, err);
    if (!state)
        return false;
    step->prepared = state;
    for (int i = 0; i < step->result_count; i++) {
        for (int j = 0; j < step->projections[i].product_count; j++) {
            const tgi_product *product = &step->projections[i].products[j];
            tgi_weight_prepare(preparation, step, product->quant, product->operand,
                               &state->weights[i][j], err);
        }
    }
    state->is_small = step->result_count == 1 && step->projections->product_count == 1 &&
                      is_small(&state->weights[0][0]);
    state->has_finish = match_finish(&step->projections->formula, &state->finish);
    return !err->code;
}

static void release(tgi_step *step) {
    prepared *state = step->prepared;
    for (int i = 0; i < TGI_MAX_PROJECTIONS; i++)
        for (int j = 0; j < TGI_MAX_PRODUCTS; j++)
            tgi_source_release((tgi_source *)state->weights[i][j].packed);
}

static const tgi_formula *formula_of(const tgi_projection *projection) {
    return projection->formula.term_count ? &projection->formula : &tgi_gemm_copy;
}

/* It sets only what is used: clearing the rest would show in the time of a small layer. */
static void describe(const tgi_call *call, tgi_gemm *gemm) {
    const prepared *state = call->step->prepared;
    gemm->cpu = tgi_cpu_of(call->device);
    gemm->x = tgi_tile_of(call->operands[0]);
    gemm->rows = call->operands[0]->shape[0];
    gemm->k = call->operands[0]->shape[1];
    gemm->batch_rank = 0;
    gemm->routes = NULL;
    gemm->output_count = call->step->result_count;
    for (int i = 0; i < gemm->output_count; i++) {
        const tgi_projection *projection = &call->step->projections[i];
        tgi_gemm_output *output = &gemm->outputs[i];
        output->n = call->results[i]->shape[1];
        output->weight_count = projection->product_count;
        output->formula = formula_of(projection);
        output->extras = call->operands + projection->first_extra;
        output->result = tgi_tile_of(call->results[i]);
        output->dtype = call->results[i]->dtype;
        for (int j = 0; j < projection->product_count; j++)
            tgi_weight_describe(&state->weights[i][j],
                                call->operands + projection->products[j].operand,
                                &output->weights[j]);
    }
}

static size_t scratch_size(const tgi_call *call) {
    tgi_gemm gemm;
    describe(call, &gemm);
    return tgi_gemm_scratch_size(&gemm);
}

/* The whole product is one block, which has the bits that any other cut gives. */
static void run_small(const tgi_call *call, const prepared *state) {
    const tgi_prepared_weight *weight = &state->weights[0][0];
    const tgi_cpu *cpu = tgi_cpu_of(call->device);
    const tgi_projection *projection = call->step->projections;
    const tg_view *x = call->operands[0];
    const int64_t n = call->results[0]->shape[1];
    _Alignas(TGI_ALIGNMENT) float sums[SMALL_ROWS * SMALL_WIDTH];
    tgi_gemm_block block;
    block.x = block.ahead = x->data;
    block.x_stride = x->strides[0] * 4;
    block.x_step = 4;
    block.rounding = weight->rounding;
    block.rows = x->shape[0];
    block.first = block.ahead_bytes = block.ahead_stride = block.upcoming_count = 0;
    block.depth = x->shape[1];
    block.format = weight->format;
    block.weights = weight->packed->panels;
    block.panels = tgi_ceil_div(n, TGI_PANEL);
    block.idle_columns = 0;
    block.panel_stride = tgi_panel_bytes(&weight->format, block.depth);
    block.line_stride = TGI_LINE;
    block.sums = sums;
    block.sums_stride = SMALL_WIDTH;
    cpu->gemm->f32->multiply(&block);

    tgi_tile inputs[TGI_MAX_FORMULA_INPUTS];
    inputs[0] = (tgi_tile){sums, SMALL_WIDTH, 1};
    for (int i = 1; i < projection->formula.input_count; i++)
        inputs[i] = tgi_tile_of(call->operands[projection->first_extra + i - 1]);
    const tgi_tile result = tgi_tile_of(call->results[0]);
    if (state->has_finish && inputs[1].step == 1)
        tgi_window_loops_of(cpu)->finish(&state->finish, inputs[0], inputs[1], result, block.rows,
                                         n);
    else
        tgi_cpu_formula(cpu, formula_of(projection), inputs, &result, block.rows, n);
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    const prepared *state = call->step->prepared;
    if (state->is_small && call->operands[0]->shape[0] <= SMALL_ROWS) {
        run_small(call, state);
        return true;
    }
    tgi_gemm gemm;
    describe(call, &gemm);
    tgi_gemm_run(&gemm, call->scratch);
    return true;
}

const tgi_kernel tgi_project_kernel = {
    .name = "gemm",
    .operand_layout = TGI_ROWS,
    .strided_operands = ~UINT64_C(1),
    .result_layout = TGI_ROWS,
    .prepare = prepare,
    .release = release,
    .scratch_size = scratch_size,
    .run = run,
};
