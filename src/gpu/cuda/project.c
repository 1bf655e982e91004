#include "gpu/cuda/project.h"

#include "compile/layout.h"
#include "gpu/shared.h"

extern const char tgi_source_arguments[], tgi_source_walk[], tgi_source_cuda_project[],
    tgi_source_cuda_slab[];

enum { LONGEST_K = 1 << 20, WIDEST_N = 1 << 28 };

static bool is_tuned_kernel(const tgi_kernel *kernel);

static tg_dim size_from_end(const tgi_value *value, int axis) {
    return value->shape.dims[value->shape.rank - axis];
}

static bool is_streamable(const tgi_value *weight) {
    const tg_dim n = size_from_end(weight, 2);
    return !weight->offset.form && weight->offset.value * tg_dtype_size(weight->dtype) % 16 == 0 &&
           !n.form && n.value > 0 && n.value <= WIDEST_N && tgi_value_has_layout(weight, TGI_DENSE);
}

static tg_dtype last_dtype(const tgi_step *step, const tgi_product *product) {
    return step->operands[product->operand + tgi_quant_part_count(product->quant) - 1]->dtype;
}

/* False if the step is one for the shared kernel. */
static bool find_kind(const tgi_step *step, tg_precision precision, tgi_weight_kind *kind) {
    const tg_dim k = size_from_end(step->operands[0], 1);
    const tgi_product *first = &step->projections[0].products[0];
    const tg_dtype dtype = last_dtype(step, first);
    if (k.form || k.value < 8 || k.value > LONGEST_K || k.value % 8)
        return false;
    *kind = (tgi_weight_kind){(int)k.value, tgi_slab_format_of(first->quant, dtype), dtype,
                              precision == TG_PRECISION_EXACT};
    int extras = 0;
    for (int i = 0; i < step->result_count; i++) {
        const tgi_projection *projection = &step->projections[i];
        extras += tgi_extra_count(projection);
        for (int j = 0; j < projection->product_count; j++)
            if (!is_streamable(step->operands[projection->products[j].operand]) ||
                last_dtype(step, &projection->products[j]) != dtype)
                return false;
    }
    return extras <= TGI_MAX_EXTRAS;
}

int64_t tgi_project_tiles(const tgi_step *step, int end) {
    int64_t tiles = 0;
    for (int i = 0; i < end; i++) {
        const tgi_projection *own = &step->projections[i];
        tiles += tgi_ceil_div(size_from_end(step->operands[own->products[0].operand], 2).value,
                              TGI_TILE / own->product_count);
    }
    return tiles;
}

bool tgi_cuda_runs_project(const tg_device *device, tg_precision precision, const tgi_step *step) {
    tgi_weight_kind kind;
    return is_tuned_kernel(step->kernel) && find_kind(step, precision, &kind) &&
           tgi_gemv_fits(tgi_cuda_of(device), step, kind);
}

bool tgi_cuda_takes_bf16(const tg_device *device, tg_precision precision, const tgi_step *step) {
    tgi_weight_kind kind;
    return tgi_cuda_runs_project(device, precision, step) && find_kind(step, precision, &kind) &&
           (kind.format.bits || kind.dtype == TG_BF16) && !kind.is_exact &&
           !tgi_project_has_norm(step);
}

static void write_extras(tgi_writer *writer, const tgi_step *step) {
    for (int pass = 0; pass < 2; pass++) {
        tgi_write(writer, pass ? "FUNCTION extra_values load_extras(const tgi_project_args &args, "
                                 "int projection, int64_t row, int column) {\n"
                                 "extra_values values;\n"
                               : "struct extra_values {\n");
        for (int i = 0, extra = 0; i < step->result_count; i++) {
            const tgi_projection *projection = &step->projections[i];
            for (int j = 0; j < tgi_extra_count(projection); j++, extra++) {
                const char *dtype =
                    tg_dtype_name(step->operands[projection->first_extra + j]->dtype);
                if (pass)
                    tgi_write(writer,
                              "if (projection == %d) values.e%d = ((const type_%s *)args.extras[%d]"
                              ".data)[row * args.extras[%d].row_stride + column * args.extras[%d]"
                              ".column_stride];\n",
                              i, extra, dtype, extra, extra, extra);
                else
                    tgi_write(writer, "type_%s e%d;\n", dtype, extra);
            }
        }
        tgi_write(writer, pass ? "return values;\n}\n" : "};\n");
    }
}

static tg_dtype result_of(const tgi_formula *formula) {
    return formula->term_count ? formula->terms[formula->term_count - 1].dtype : TG_F32;
}

static void write_finish(tgi_writer *writer, const tgi_step *step) {
    static const char *const names[TGI_MAX_PROJECTIONS] = {"formula0", "formula1", "formula2",
                                                           "formula3"};
    for (int i = 0; i < step->result_count; i++)
        tgi_gpu_write_formula(writer, names[i], &step->projections[i].formula);
    tgi_write(writer, "FUNCTION void finish(const tgi_project_args &args, int projection, int64_t "
                      "row, int column, float p0, float p1, const extra_values &values) {\n");
    for (int i = 0, extra = 0; i < step->result_count; i++) {
        const tgi_projection *projection = &step->projections[i];
        const tg_dtype dtype = step->results[i]->dtype;
        tgi_write(writer,
                  "if (projection == %d) ((type_%s *)args.projections[%d].result)"
                  "[row * args.projections[%d].n + column] = %s(%s(p0%s",
                  i, tg_dtype_name(dtype), i, i,
                  dtype == result_of(&projection->formula) ? "" : "store_bf16", names[i],
                  projection->product_count == 2 ? ", p1" : "");
        for (int j = 0; j < tgi_extra_count(projection); j++)
            tgi_write(writer, ", values.e%d", extra++);
        tgi_write(writer, "));\n");
    }
    tgi_write(writer, "}\n");
}

/* Only then may they be read before the kernels ahead have finished. */
static bool are_weights_constant(const tgi_step *step) {
    for (int i = 0; i < step->result_count; i++)
        for (int j = 0; j < step->projections[i].product_count; j++)
            if (!step->operands[step->projections[i].products[j].operand]->constant)
                return false;
    return true;
}

tgi_gpu_function *tgi_project_compile(tg_device *device, const tgi_step *step, const char *settings,
                                      const char *source, const char *name, tg_error *err) {
    enum { SIZE = (TGI_MAX_PROJECTIONS + 1) * TGI_GPU_TEXT_SIZE };
    const tgi_weight_kind *kind = &((const tgi_project *)step->prepared)->kind;
    char *text = err->code ? NULL : tgi_realloc(&device->allocator, NULL, SIZE, err);
    if (!text)
        return NULL;
    tgi_writer writer = tgi_writer_on(text, SIZE);
    tgi_write(&writer,
              "#define K %d\n#define BITS %d\n#define WEIGHT %s\n#define X %s\n"
              "#define HAS_NORM %d\n#define IS_CONSTANT %d\n#define PROJECTIONS %d\n",
              kind->k, kind->format.bits, tg_dtype_name(kind->dtype),
              tg_dtype_name(step->operands[0]->dtype), tgi_project_has_norm(step),
              are_weights_constant(step), step->result_count);
    tgi_define_slab_format(&writer, "FORMAT", kind->format);
    write_extras(&writer, step);
    write_finish(&writer, step);
    const char *const parts[] = {tgi_source_arguments,
                                 tgi_source_walk,
                                 tgi_source_slab,
                                 tgi_source_decode,
                                 tgi_source_cuda_abi,
                                 tgi_source_cuda_warp,
                                 text,
                                 tgi_source_cuda_project,
                                 tgi_source_cuda_slab,
                                 settings,
                                 source,
                                 NULL};
    tgi_gpu_function *function = tgi_gpu_compile(device, parts, name, err);
    tgi_free(&device->allocator, text);
    return function;
}

tgi_project_args tgi_project_arguments(const tgi_call *call) {
    const tgi_step *step = call->step;
    const tg_view *x = call->operands[0];
    tgi_project_args args = {
        .x = tgi_address_of(x->data), .x_stride = x->strides[0], .rows = x->shape[0]};
    if (tgi_project_has_norm(step)) {
        args.norm = tgi_address_of(call->operands[step->operand_count - 1]->data);
        args.epsilon = (float)step->attrs[0].real;
    }
    if (tgi_project_is_gathered(step)) {
        const tg_view *indices = call->operands[1];
        args.rows = tgi_view_count(indices);
        args.x_stride = x->shape[2];
        args.x_sharers = (int32_t)(indices->shape[1] / x->shape[1]);
        args.indices = tgi_address_of(indices->data);
        args.fault = tgi_address_of(call->queue->fault);
        args.step = call->index;
        args.experts = call->operands[2]->shape[0];
        args.expert_size = tgi_expert_size(call);
    }
    tgi_extra_args *extra = args.extras;
    for (int i = 0; i < step->result_count; i++) {
        const tgi_projection *projection = &step->projections[i];
        tgi_projection_args *own = &args.projections[i];
        own->result = tgi_address_of(call->results[i]->data);
        own->n = (int32_t)call->results[i]->shape[call->results[i]->rank - 1];
        own->end = (int32_t)tgi_project_tiles(step, i + 1);
        own->product_count = projection->product_count;
        for (int j = 0; j < projection->product_count; j++)
            own->weights[j] = tgi_address_of(call->operands[projection->products[j].operand]->data);
        for (int j = 0; j < tgi_extra_count(projection); j++) {
            const tg_view *view = call->operands[projection->first_extra + j];
            *extra++ =
                (tgi_extra_args){tgi_address_of(view->data), view->strides[0], view->strides[1]};
        }
    }
    return args;
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    if (!tgi_cuda_runs_project(preparation->device, preparation->precision, step))
        return tgi_cuda_hand_over(preparation, step, &tgi_gpu_project, err);
    tgi_project *project = tgi_pool_alloc(preparation->pool, 1, sizeof *project, err);
    if (!project)
        return false;
    step->prepared = project;
    find_kind(step, preparation->precision, &project->kind);
    tg_device *device = preparation->device;
    return (tgi_cuda_gemm_suits(tgi_cuda_of(device), project->kind)
                ? tgi_cuda_gemm_prepare(device, step, err)
                : tgi_bulk_prepare(preparation, step, err)) &&
           tgi_gemv_prepare(device, step, err);
}

static bool reaches(const tgi_call *call, int64_t least_rows) {
    return least_rows && call->operands[0]->shape[0] >= least_rows;
}

static size_t scratch_size(const tgi_call *call) {
    const tgi_project *project = call->step->prepared;
    return reaches(call, project->gemm.least_rows)   ? tgi_cuda_gemm_scratch_size(call)
           : reaches(call, project->bulk.least_rows) ? tgi_bulk_scratch_size(call)
                                                     : 0;
}

static bool run(const tgi_call *call, tg_error *err) {
    const tgi_project *project = call->step->prepared;
    return reaches(call, project->gemm.least_rows)   ? tgi_cuda_gemm_run(call, err)
           : reaches(call, project->bulk.least_rows) ? tgi_bulk_run(call, err)
                                                     : tgi_gemv_run(call, err);
}

/* The compiler puts in one step only products that have one kernel, so each format has its own. */
#define KERNEL                                                                                     \
    {                                                                                              \
        .name = "cuda project", .operand_layout = TGI_ROWS, .strided_operands = ~UINT64_C(1),      \
        .result_layout = TGI_ROWS, .prepare = prepare, .scratch_size = scratch_size, .run = run    \
    }
#define NINE KERNEL, KERNEL, KERNEL, KERNEL, KERNEL, KERNEL, KERNEL, KERNEL, KERNEL
/* Three for each width, by group size or, if dense, by dtype. Then one for each other mode. */
static const tgi_kernel kernels[] = {NINE, NINE, NINE, NINE, NINE, NINE};
enum { AFFINE_KERNELS = 3 * 9 };

static bool is_tuned_kernel(const tgi_kernel *kernel) {
    return kernel && kernel->prepare == prepare;
}

const tgi_kernel *tgi_cuda_offer_project(const tg_attr *attrs, const tg_fact *const *inputs) {
    const tg_quant quant = tgi_weight_quant(attrs);
    const tg_dtype dtype = inputs[1]->dtype;
    const size_t dense = dtype == TG_F32 ? 0 : dtype == TG_F16 ? 1 : 2;
    const size_t index = !quant.bits                     ? dense
                         : quant.mode == TG_QUANT_AFFINE ? 3U * quant.bits + quant.group_size / 64U
                                                         : AFFINE_KERNELS + quant.mode;
    return index < TGI_COUNT(kernels) ? &kernels[index] : NULL;
}

static bool prepare_gathered(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    const tgi_projection plain = tgi_plain_projection(tgi_weight_quant(step->attrs), 2);
    step->projections = tgi_pool_copy(preparation->pool, &plain, 1, sizeof plain, err);
    tgi_project *project = tgi_pool_alloc(preparation->pool, 1, sizeof *project, err);
    if (!project)
        return false;
    if (!find_kind(step, preparation->precision, &project->kind) ||
        !tgi_gemv_fits(tgi_cuda_of(preparation->device), step, project->kind))
        return tgi_cuda_hand_over(preparation, step, &tgi_gpu_gathered, err);
    step->prepared = project;
    return tgi_gemv_prepare(preparation->device, step, err);
}

const tgi_kernel *tgi_cuda_offer_gathered(const tg_attr *attrs, const tg_fact *const *inputs) {
    static const tgi_kernel kernel = {
        .name = "cuda gathered", .prepare = prepare_gathered, .run = tgi_gemv_run};
    (void)attrs, (void)inputs;
    return &kernel;
}
