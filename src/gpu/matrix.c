/* Project steps, gathered and transposed projections, matmul, lookup and dequantize. */
#include "gpu/shared.h"

#include "ops/backward.h"

_Static_assert((int)TGI_PRODUCT_WEIGHTS == TGI_MAX_PRODUCTS &&
                   TGI_PRODUCT_EXTRAS == TGI_MAX_FORMULA_INPUTS - 1,
               "the kernels take any projection");
_Static_assert(sizeof(tgi_product_arguments) <= TGI_GPU_MAX_ARGUMENT_SIZE, "drivers can pass it");

/* With more rows than this, tiles are quicker than reading the weights once for each row. */
enum { FEW_ROWS = 8 };

extern const char tgi_source_matrix[], tgi_source_lookup[], tgi_source_product[], tgi_source_tile[];

typedef struct multipliers {
    tgi_gpu_function *by_rows, *by_tiles;
} multipliers;

/* Of the last two axes. */
static tgi_matrix_strides strides_of(const tg_view *view) {
    return (tgi_matrix_strides){view->strides[view->rank - 2], view->strides[view->rank - 1]};
}

static bool compile_projection(const tgi_preparation *preparation, const tgi_step *step,
                               const tgi_projection *projection, multipliers *functions,
                               tg_error *err) {
    char text[2 * TGI_GPU_TEXT_SIZE];
    tgi_writer writer = tgi_writer_on(text, sizeof text);
    tgi_write(&writer, "#define PRODUCT_COUNT %d\n#define IS_GATHERED %d\n#define IS_ACROSS %d\n",
              projection->product_count, step->op == &tgi_op_project_gathered,
              step->op == &tgi_op_project_transposed);
    for (int i = 0; i < TGI_MAX_PRODUCTS; i++) {
        const tgi_product *product = &projection->products[i < projection->product_count ? i : 0];
        tgi_define_slab_format(
            &writer, i ? "FORMAT_1" : "FORMAT_0",
            tgi_slab_format_at(product->quant, step->operands + product->operand));
    }
    tgi_gpu_define_formula(&writer, tgi_gpu_of(preparation->device), &projection->formula,
                           projection->product_count, err);
    tgi_write(&writer, "%s", tgi_source_tile);
    functions->by_rows = tgi_gpu_compile_shared(preparation, text, tgi_source_matrix,
                                                tgi_source_product, "multiply_rows", err);
    functions->by_tiles = tgi_gpu_compile_shared(preparation, text, tgi_source_matrix,
                                                 tgi_source_product, "multiply_tiles", err);
    return !err->code;
}

static bool multiply(const tgi_call *call, const multipliers *functions,
                     const tgi_product_arguments *arguments, tg_error *err) {
    const int64_t m = arguments->m, n = arguments->n;
    const bool has_few = m <= FEW_ROWS && call->step->op != &tgi_op_project_transposed;
    const int64_t groups =
        has_few ? m * tgi_ceil_div(n, TGI_PRODUCT_COLUMNS)
                : tgi_ceil_div(m, TGI_PRODUCT_TILE) * tgi_ceil_div(n, TGI_PRODUCT_TILE);
    return TGI_LAUNCH(call, has_few ? functions->by_rows : functions->by_tiles,
                      arguments->batch.count * groups, *arguments, m, err);
}

/* All but the weights, the extras and the batch. */
static tgi_product_arguments product_of(const tg_view *x, const tg_view *result) {
    return (tgi_product_arguments){.result = tgi_address_of(result->data),
                                   .x = tgi_address_of(x->data),
                                   .m = result->shape[result->rank - 2],
                                   .n = result->shape[result->rank - 1],
                                   .k = x->shape[x->rank - 1],
                                   .result_stride = strides_of(result).row,
                                   .x_strides = strides_of(x),
                                   .batch = {.count = 1}};
}

static bool prepare_project(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    multipliers *functions =
        tgi_pool_alloc(preparation->pool, (size_t)step->result_count, sizeof *functions, err);
    step->prepared = functions;
    for (int i = 0; functions && i < step->result_count; i++)
        if (!compile_projection(preparation, step, &step->projections[i], &functions[i], err))
            return false;
    return functions;
}

static bool run_project(const tgi_call *call, tg_error *err) {
    const multipliers *functions = call->step->prepared;
    for (int i = 0; i < call->step->result_count; i++) {
        const tgi_projection *projection = &call->step->projections[i];
        tgi_product_arguments arguments = product_of(call->operands[0], call->results[i]);
        for (int j = 0; j < projection->product_count; j++) {
            const tg_view *const *parts = call->operands + projection->products[j].operand;
            arguments.weights[j] = tgi_address_of(parts[0]->data);
            arguments.weight_strides[j] = strides_of(parts[0]);
        }
        for (int j = 0; j < projection->formula.input_count - projection->product_count; j++) {
            const tg_view *extra = call->operands[projection->first_extra + j];
            arguments.extras[j] = tgi_address_of(extra->data);
            arguments.extra_strides[j] = strides_of(extra);
        }
        if (!multiply(call, &functions[i], &arguments, err))
            return false;
    }
    return true;
}

/* For a node that is one product, with the weight from `operand` on. */
static bool prepare_product(const tgi_preparation *preparation, tgi_step *step, tg_quant quant,
                            int operand, tg_error *err) {
    const tgi_projection plain = tgi_plain_projection(quant, operand);
    step->prepared = tgi_pool_alloc(preparation->pool, 1, sizeof(multipliers), err);
    return step->prepared && compile_projection(preparation, step, &plain, step->prepared, err);
}

static bool prepare_matmul(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    return prepare_product(preparation, step, (tg_quant){0}, 1, err);
}

static bool run_matmul(const tgi_call *call, tg_error *err) {
    tg_view views[] = {*call->results[0], *call->operands[0], *call->operands[1]};
    tgi_product_arguments arguments = product_of(&views[1], &views[0]);
    const tgi_matrix_strides of_b = strides_of(&views[2]);
    arguments.weights[0] = tgi_address_of(views[2].data);
    arguments.weight_strides[0] = (tgi_matrix_strides){of_b.column, of_b.row};
    for (size_t i = 0; i < TGI_COUNT(views); i++)
        views[i].rank -= 2;
    tgi_describe_walk(views, TGI_COUNT(views), &arguments.batch, arguments.batch_strides);
    return multiply(call, call->step->prepared, &arguments, err);
}

static bool prepare_transposed(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    return prepare_product(preparation, step, tgi_weight_quant(step->attrs), 1, err);
}

static bool run_transposed(const tgi_call *call, tg_error *err) {
    const tg_view x = tgi_rows_of(call->operands[0]), result = tgi_rows_of(call->results[0]);
    tgi_product_arguments arguments = product_of(&x, &result);
    arguments.weights[0] = tgi_address_of(call->operands[1]->data);
    arguments.weight_strides[0] = strides_of(call->operands[1]);
    return multiply(call, call->step->prepared, &arguments, err);
}

static bool prepare_gathered(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    return prepare_product(preparation, step, tgi_weight_quant(step->attrs), 2, err);
}

/* Each chosen expert of each row is a product of one row. */
static bool run_gathered(const tgi_call *call, tg_error *err) {
    const tg_view *stack = call->operands[2];
    tg_view views[] = {*call->results[0], *call->operands[0], *call->operands[1]};
    tgi_product_arguments arguments = product_of(&views[1], &views[0]);
    arguments.m = 1;
    arguments.weights[0] = tgi_address_of(stack->data);
    arguments.weight_strides[0] = strides_of(stack);
    arguments.indices = tgi_address_of(views[2].data);
    arguments.fault = tgi_address_of(call->queue->fault);
    arguments.step = call->index;
    arguments.experts = stack->shape[0];
    arguments.expert_size = tgi_expert_size(call);
    views[0].rank = views[1].rank = 2;
    views[1] = tgi_view_broadcast(&views[1], &views[0]);
    tgi_describe_walk(views, TGI_COUNT(views), &arguments.batch, arguments.batch_strides);
    return multiply(call, call->step->prepared, &arguments, err);
}

tgi_gpu_function *tgi_gpu_compile_lookup(const tgi_preparation *preparation, const tgi_step *step,
                                         int operand, tg_error *err) {
    char text[160];
    tgi_writer writer = tgi_writer_on(text, sizeof text);
    tgi_write(&writer, "#define HAS_INDICES %d\n", step->op == &tgi_op_lookup);
    tgi_define_slab_format(
        &writer, "FORMAT_0",
        tgi_slab_format_at(tgi_weight_quant(step->attrs), step->operands + operand));
    return tgi_gpu_compile_shared(preparation, text, tgi_source_matrix, tgi_source_lookup, "lookup",
                                  err);
}

static bool prepare_lookup(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    step->prepared = tgi_gpu_compile_lookup(preparation, step, step->op == &tgi_op_lookup, err);
    return step->prepared;
}

static bool run_lookup(const tgi_call *call, tg_error *err) {
    const tg_view *result = call->results[0];
    const tg_view *table = call->operands[call->step->op == &tgi_op_lookup];
    const tgi_lookup_arguments arguments = {.result = tgi_address_of(result->data),
                                            .indices = tgi_address_of(call->operands[0]->data),
                                            .fault = tgi_address_of(call->queue->fault),
                                            .table = tgi_address_of(table->data),
                                            .step = call->index,
                                            .count = tgi_view_count(result),
                                            .rows = table->shape[0],
                                            .columns = result->shape[result->rank - 1],
                                            .strides = strides_of(table)};
    return TGI_LAUNCH(call, call->step->prepared, tgi_groups_for(arguments.count), arguments, step,
                      err);
}

const tgi_kernel tgi_gpu_gathered = {
    .name = "gathered", .prepare = prepare_gathered, .run = run_gathered};
const tgi_kernel tgi_gpu_transposed = {
    .name = "transposed", .prepare = prepare_transposed, .run = run_transposed};
const tgi_kernel tgi_gpu_project = {.name = "project",
                                    .operand_layout = TGI_STRIDED,
                                    .result_layout = TGI_ROWS,
                                    .prepare = prepare_project,
                                    .run = run_project};
const tgi_kernel tgi_gpu_matmul = {.name = "matmul",
                                   .operand_layout = TGI_STRIDED,
                                   .result_layout = TGI_ROWS,
                                   .prepare = prepare_matmul,
                                   .run = run_matmul};
const tgi_kernel tgi_gpu_lookup = {.name = "lookup", .prepare = prepare_lookup, .run = run_lookup};
