/* Running sums. */
#include "gpu/shared.h"

#include <stdio.h>

enum { SHORTEST_STRETCH = 8, WANTED_THREADS = 1 << 18 };

extern const char tgi_source_cumsum[];

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    const tg_dtype dtype = step->operands[0]->dtype;
    char text[64];
    snprintf(text, sizeof text, "#define DTYPE %s\n#define TOTAL %s\n", tg_dtype_name(dtype),
             tgi_gpu_total_type(dtype));
    step->prepared =
        tgi_gpu_compile_shared(preparation, text, "", tgi_source_cumsum, "cumsum", err);
    return step->prepared;
}

static bool run(const tgi_call *call, tg_error *err) {
    const tg_view *x = call->operands[0];
    const int axis = (int)call->attrs[0].integer;
    const int64_t length = x->shape[axis], lanes = tgi_view_count(x) / length;
    const int64_t helpers =
        tgi_lanes_for(tgi_min(length / SHORTEST_STRETCH, WANTED_THREADS / lanes));
    const tgi_cumsum_arguments arguments = {tgi_address_of(call->results[0]->data),
                                            tgi_address_of(x->data),
                                            lanes,
                                            length,
                                            tgi_view_count_after(x, axis),
                                            helpers};
    return TGI_LAUNCH(call, call->step->prepared, tgi_groups_for(lanes * helpers), arguments, lanes,
                      err);
}

const tgi_kernel tgi_gpu_cumsum = {.name = "cumsum", .prepare = prepare, .run = run};
