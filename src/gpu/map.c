/* Elementwise steps and copies. */
#include "gpu/shared.h"

_Static_assert((int)TGI_MAP_INPUTS == TGI_MAX_FORMULA_INPUTS, "the kernel takes any formula");
_Static_assert(sizeof(tgi_map_arguments) <= TGI_GPU_MAX_ARGUMENT_SIZE, "drivers can pass it");

extern const char tgi_source_map[];

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    /* Dtypes of one size share a kernel for copies. */
    static const tg_dtype of_size[] = {[1] = TG_U8, [2] = TG_U16, [4] = TG_U32, [8] = TG_U64};
    const tgi_formula copy = TGI_COPY_FORMULA(of_size[tg_dtype_size(step->results[0]->dtype)]);
    char text[TGI_GPU_TEXT_SIZE];
    tgi_writer writer = tgi_writer_on(text, sizeof text);
    if (tgi_gpu_define_formula(&writer, tgi_gpu_of(preparation->device),
                               step->formula->term_count ? step->formula : &copy, 0, err))
        step->prepared = tgi_gpu_compile_shared(preparation, text, "", tgi_source_map, "map", err);
    return step->prepared;
}

static bool run(const tgi_call *call, tg_error *err) {
    const int input_count = call->step->operand_count;
    tgi_map_arguments arguments = {.result = tgi_address_of(call->results[0]->data)};
    tg_view views[1 + TGI_MAP_INPUTS];
    views[0] = *call->results[0];
    for (int i = 0; i < input_count; i++) {
        views[1 + i] = *call->operands[i];
        arguments.inputs[i] = tgi_address_of(views[1 + i].data);
    }
    tgi_describe_walk(views, 1 + input_count, &arguments.walk, arguments.strides);
    return TGI_LAUNCH(call, call->step->prepared, tgi_groups_for(arguments.walk.count), arguments,
                      walk, err);
}

const tgi_kernel tgi_gpu_map = {.name = "map",
                                .operand_layout = TGI_STRIDED,
                                .result_layout = TGI_STRIDED,
                                .prepare = prepare,
                                .run = run};
