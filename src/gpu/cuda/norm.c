/* Launches kernels/cuda_norm.cu. */
#include "gpu/cuda/tuned.h"
#include "gpu/shared.h"

extern const char tgi_source_arguments[], tgi_source_cuda_norm[];

enum { LONGEST_ROW = 1024 };

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    char text[160];
    tgi_writer writer = tgi_writer_on(text, sizeof text);
    tgi_write(&writer, "#define LENGTH %d\n", (int)step->operands[1]->shape.dims[0].value);
    tgi_gpu_define_norm(&writer, step);
    const char *const parts[] = {tgi_source_arguments, tgi_source_cuda_abi,
                                 tgi_source_cuda_warp, text,
                                 tgi_source_cuda_norm, NULL};
    step->kernel_name = step->op == &tgi_op_layer_norm ? "cuda layer_norm" : "cuda norm_backward";
    step->prepared = tgi_gpu_compile(preparation->device, parts, step->op->name, err);
    return step->prepared;
}

static bool run(const tgi_call *call, tg_error *err) {
    const tgi_rows_arguments arguments = tgi_describe_norm(call);
    return TGI_LAUNCH(call, call->step->prepared, tgi_groups_for(arguments.rows.count * TGI_WARP),
                      arguments, length, err);
}

const tgi_kernel *tgi_cuda_offer_norm(const tg_attr *attrs, const tg_fact *const *inputs) {
    static const tgi_kernel kernel = {.name = "cuda norm", .prepare = prepare, .run = run};
    const tg_dim length = inputs[1]->shape.dims[0];
    (void)attrs;
    return !tgi_may_exceed(length, LONGEST_ROW) && length.value ? &kernel : NULL;
}
