/* The op that hands tensors to the host. */
#include "pipeline/pipeline.h"

#include <string.h>

enum { NAME, FUNCTION, CONTEXT, DTYPES, SHAPES };

_Static_assert(sizeof(tg_callback *) <= sizeof(int64_t), "an integer attribute holds a pointer");

static bool infer_callback(const tg_inference *inference, tg_error *err) {
    (void)err;
    const tg_attr *attrs = inference->attrs;
    for (int i = 0; i < inference->output_count && i < attrs[DTYPES].dims.rank; i++)
        inference->outputs[i] =
            (tg_fact){(tg_dtype)attrs[DTYPES].dims.dims[i].value, attrs[SHAPES + i].dims};
    return true;
}

static bool run_callback(const tg_kernel_call *call, tg_error *err) {
    tg_callback *function = NULL;
    void *context = NULL;
    memcpy(&function, &call->attrs[FUNCTION].integer, sizeof function);
    memcpy(&context, &call->attrs[CONTEXT].integer, sizeof context);
    if (!function(context, call->inputs, call->input_count, call->outputs, call->output_count, err))
        tg_fail(err, TG_ERROR_CANCELLED, "\"%s\" returned false", call->attrs[NAME].string);
    return !err->code;
}

static const tg_attr_spec callback_attrs[SHAPES + TGI_MOST_DECLARED] = {
    {"name", TG_ATTR_STRING}, {"function", TG_ATTR_INT}, {"context", TG_ATTR_INT},
    {"dtypes", TG_ATTR_DIMS}, {"0", TG_ATTR_DIMS},       {"1", TG_ATTR_DIMS},
    {"2", TG_ATTR_DIMS},      {"3", TG_ATTR_DIMS},       {"4", TG_ATTR_DIMS},
    {"5", TG_ATTR_DIMS},      {"6", TG_ATTR_DIMS},       {"7", TG_ATTR_DIMS},
};

static const tg_op callback_op = {.name = "callback",
                                  .attrs = callback_attrs,
                                  .attr_count = TGI_COUNT(callback_attrs),
                                  .max_inputs = -1,
                                  .flags = TG_OP_EFFECT | TG_OP_TRANSIENT,
                                  .infer = infer_callback,
                                  .kernel = run_callback};

void tgi_trace_callback(tgi_stage_call *call) {
    const tg_resource *resource = call->settings.callback;
    const tgi_facts *outputs = &call->settings.outputs;
    tg_attr attrs[TGI_COUNT(callback_attrs)];
    memset(attrs, 0, sizeof attrs);
    attrs[NAME].string = resource->name;
    memcpy(&attrs[FUNCTION].integer, &resource->callback, sizeof resource->callback);
    memcpy(&attrs[CONTEXT].integer, &resource->context, sizeof resource->context);
    attrs[DTYPES].dims.rank = outputs->count;
    for (int i = 0; i < outputs->count; i++) {
        attrs[DTYPES].dims.dims[i].value = outputs->items[i].dtype;
        attrs[SHAPES + i].dims = outputs->items[i].shape;
    }
    tg_apply(call->trace, &callback_op, attrs, call->inputs, call->input_count, call->outputs,
             call->output_count);
}
