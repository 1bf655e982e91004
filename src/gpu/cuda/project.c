#include "gpu/cuda/project.h"

#include "compile/layout.h"
#include "gpu/shared.h"

extern const char tgi_source_cuda_project[];

enum { LONGEST_K = 1 << 20, WIDEST_N = 1 << 28 };

static bool is_tuned_kernel(const tgi_kernel *kernel);

static bool is_streamable(const tgi_value *part) {
    return !part->offset.form && part->offset.value * tg_dtype_size(part->dtype) % 16 == 0 &&
           !part->shape.dims[0].form && part->shape.dims[0].value > 0 &&
           part->shape.dims[0].value <= WIDEST_N && tgi_value_has_layout(part, TGI_DENSE);
}

/* False if the step is one for the shared kernel. */
static bool find_kind(const tgi_step *step, tg_precision precision, tgi_weight_kind *kind) {
    const tg_dim k = step->operands[0]->shape.dims[1];
    const tgi_product *first = &step->projections[0].products[0];
    const int last_part = first->quant.bits ? 2 : 0;
    if (k.form || k.value < 8 || k.value > LONGEST_K || k.value % 8)
        return false;
    *kind = (tgi_weight_kind){
        (int)k.value, first->quant.bits, first->quant.bits ? first->quant.group_size : 0,
        step->operands[first->operand + last_part]->dtype, precision == TG_PRECISION_EXACT};
    int extras = 0;
    for (int i = 0; i < step->result_count; i++) {
        const tgi_projection *projection = &step->projections[i];
        extras += tgi_extra_count(projection);
        for (int j = 0; j < projection->product_count; j++) {
            const tgi_value *const *parts = step->operands + projection->products[j].operand;
            for (int part = 0; part <= last_part; part++)
                if (!is_streamable(parts[part]))
                    return false;
            if (parts[last_part]->dtype != kind->dtype)
                return false;
        }
    }
    return extras <= TGI_MAX_EXTRAS && kind->dtype != TG_F64;
}

bool tgi_cuda_runs_project(const tg_device *device, tg_precision precision, const tgi_step *step) {
    tgi_weight_kind kind;
    return is_tuned_kernel(step->kernel) && find_kind(step, precision, &kind) &&
           tgi_gemv_fits(tgi_cuda_of(device), step, kind);
}

bool tgi_cuda_takes_bf16(const tg_device *device, tg_precision precision, const tgi_step *step) {
    tgi_weight_kind kind;
    return tgi_cuda_runs_project(device, precision, step) && find_kind(step, precision, &kind) &&
           !kind.bits && kind.dtype == TG_BF16 && !kind.is_exact && !tgi_project_has_norm(step);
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

tgi_gpu_function *tgi_project_compile(tg_device *device, const tgi_step *step, const char *settings,
                                      const char *source, const char *name, tg_error *err) {
    enum { SIZE = (TGI_MAX_PROJECTIONS + 1) * TGI_GPU_TEXT_SIZE };
    const tgi_weight_kind *kind = &((const tgi_project *)step->prepared)->kind;
    char *text = err->code ? NULL : tgi_realloc(&device->allocator, NULL, SIZE, err);
    if (!text)
        return NULL;
    tgi_writer writer = tgi_writer_on(text, SIZE);
    tgi_write(&writer,
              "#define K %d\n#define BITS %d\n#define GROUP %d\n#define WEIGHT %s\n#define X %s\n"
              "#define HAS_NORM %d\n#define PROJECTIONS %d\n%s",
              kind->k, kind->bits, kind->group, tg_dtype_name(kind->dtype),
              tg_dtype_name(step->operands[0]->dtype), tgi_project_has_norm(step),
              step->result_count, settings);
    write_extras(&writer, step);
    write_finish(&writer, step);
    const char *const parts[] = {
        tgi_source_cuda_abi, tgi_source_cuda_warp, text, tgi_source_cuda_project, source, NULL};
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
    tgi_extra_args *extra = args.extras;
    for (int i = 0; i < step->result_count; i++) {
        const tgi_projection *projection = &step->projections[i];
        tgi_projection_args *own = &args.projections[i];
        own->result = tgi_address_of(call->results[i]->data);
        own->n = (int32_t)call->results[i]->shape[1];
        own->product_count = projection->product_count;
        for (int j = 0; j < projection->product_count; j++) {
            const tgi_product *product = &projection->products[j];
            for (int part = 0; part < (product->quant.bits ? 3 : 1); part++)
                own->parts[j][part] = tgi_address_of(call->operands[product->operand + part]->data);
        }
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
    return tgi_bulk_prepare(preparation, step, err) &&
           tgi_gemv_prepare(preparation->device, step, err);
}

static bool is_bulk(const tgi_call *call) {
    const tgi_bulk *bulk = &((const tgi_project *)call->step->prepared)->bulk;
    return bulk->least_rows && call->operands[0]->shape[0] >= bulk->least_rows;
}

static size_t scratch_size(const tgi_call *call) {
    return is_bulk(call) ? tgi_bulk_scratch_size(call) : 0;
}

static bool run(const tgi_call *call, tg_error *err) {
    return is_bulk(call) ? tgi_bulk_run(call, err) : tgi_gemv_run(call, err);
}

/* The compiler puts in one step only products that have one kernel, so each format has its own. */
#define KERNEL                                                                                     \
    {                                                                                              \
        .name = "cuda project", .operand_layout = TGI_ROWS, .strided_operands = ~UINT64_C(1),      \
        .result_layout = TGI_ROWS, .prepare = prepare, .scratch_size = scratch_size, .run = run    \
    }
#define THREE KERNEL, KERNEL, KERNEL
enum { WIDTHS = 9 };
/* By bits, and then by group size or, if dense, by dtype. */
static const tgi_kernel kernels[WIDTHS][3] = {{THREE}, {THREE}, {THREE}, {THREE}, {THREE},
                                              {THREE}, {THREE}, {THREE}, {THREE}};

static bool is_tuned_kernel(const tgi_kernel *kernel) {
    return kernel && kernel->prepare == prepare;
}

const tgi_kernel *tgi_cuda_offer_project(const tg_attr *attrs, const tg_fact *const *inputs) {
    const tg_quant quant = tgi_weight_quant(attrs);
    const tg_dtype dtype = inputs[1]->dtype;
    if (inputs[0]->dtype != TG_F32)
        return NULL;
    if (!quant.bits)
        return dtype == TG_F64 ? NULL : &kernels[0][dtype == TG_F32 ? 0 : dtype == TG_F16 ? 1 : 2];
    return quant.mode == TG_QUANT_AFFINE ? &kernels[quant.bits][quant.group_size / 64] : NULL;
}
