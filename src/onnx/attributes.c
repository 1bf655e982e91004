/* A node's inputs, attributes and errors. */
#include "onnx/importer.h"

#include <inttypes.h>

tg_var tgi_onnx_input(const tgi_onnx_call *call, int index) {
    return index >= 0 && index < call->input_count ? call->inputs[index] : tg_none();
}

bool tgi_onnx_wants(const tgi_onnx_call *call, int output) {
    return output < call->output_count && *call->node->outputs[output];
}

bool tgi_onnx_ok(const tgi_onnx_call *call) {
    return tgi_trace_ok(call->trace);
}

static tg_var fail(const tgi_onnx_call *call, tg_code code, const char *format, va_list arguments)
    TG_PRINTF(3, 0);

static tg_var fail(const tgi_onnx_call *call, tg_code code, const char *format, va_list arguments) {
    char cause[sizeof call->trace->error.message];
    vsnprintf(cause, sizeof cause, format, arguments);
    return tg_trace_fail(call->trace, code, call->node->op, "%s", cause);
}

tg_var tgi_onnx_fail(const tgi_onnx_call *call, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const tg_var failed = fail(call, TG_ERROR_FORMAT, format, arguments);
    va_end(arguments);
    return failed;
}

tg_var tgi_onnx_refuse(const tgi_onnx_call *call, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const tg_var failed = fail(call, TG_ERROR_UNSUPPORTED, format, arguments);
    va_end(arguments);
    return failed;
}

static const tgi_onnx_attribute *find(const tgi_onnx_attribute *list, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (!strcmp(list[i].name, name))
            return &list[i];
    return NULL;
}

const tgi_onnx_attribute *tgi_onnx_attribute_of(const tgi_onnx_call *call, const char *name) {
    const tgi_onnx_attribute *own = find(call->node->attributes, call->node->attribute_count, name);
    if (!own || !*own->reference)
        return own;
    const tgi_onnx_function *function = call->scope->function;
    if (!function)
        return NULL;
    const tgi_onnx_attribute *given = tgi_onnx_attribute_of(call->scope->caller, own->reference);
    return given ? given : find(function->defaults, function->default_count, own->reference);
}

/* NULL unless the attribute is there and `fits`. */
static const tgi_onnx_attribute *checked(const tgi_onnx_call *call, const tgi_onnx_attribute *own,
                                         bool fits, const char *kind) {
    if (own && !fits)
        tgi_onnx_fail(call, "the attribute %s must be %s", own->name, kind);
    return fits && tgi_onnx_ok(call) ? own : NULL;
}

int64_t tgi_onnx_integer(const tgi_onnx_call *call, const char *name, int64_t fallback) {
    const tgi_onnx_attribute *own = tgi_onnx_attribute_of(call, name);
    own = checked(call, own, own && own->integers && own->count == 1, "an integer");
    return own ? own->integers[0] : fallback;
}

double tgi_onnx_real(const tgi_onnx_call *call, const char *name, double fallback) {
    const tgi_onnx_attribute *own = tgi_onnx_attribute_of(call, name);
    own = checked(call, own, own && own->reals && own->count == 1, "a float");
    return own ? own->reals[0] : fallback;
}

const char *tgi_onnx_string(const tgi_onnx_call *call, const char *name, const char *fallback) {
    const tgi_onnx_attribute *own = tgi_onnx_attribute_of(call, name);
    own = checked(call, own, own && own->strings && own->count == 1, "a string");
    return own ? own->strings[0] : fallback;
}

tgi_onnx_integers tgi_onnx_integer_list(const tgi_onnx_call *call, const char *name) {
    static const int64_t empty[1];
    const tgi_onnx_attribute *own = tgi_onnx_attribute_of(call, name);
    own = checked(call, own, own && (own->integers || !own->count), "a list of integers");
    return own ? (tgi_onnx_integers){own->count ? own->integers : empty, own->count}
               : (tgi_onnx_integers){0};
}

tgi_onnx_reals tgi_onnx_real_list(const tgi_onnx_call *call, const char *name) {
    static const double empty[1];
    const tgi_onnx_attribute *own = tgi_onnx_attribute_of(call, name);
    own = checked(call, own, own && (own->reals || !own->count), "a list of floats");
    return own ? (tgi_onnx_reals){own->count ? own->reals : empty, own->count}
               : (tgi_onnx_reals){0};
}

int tgi_onnx_choice(const tgi_onnx_call *call, const char *name, const char *const *choices) {
    const char *given = tgi_onnx_string(call, name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (!strcmp(choices[i], given))
            return i;
    tgi_onnx_refuse(call, "%s \"%s\" is not supported", name, given);
    return 0;
}

tg_dtype tgi_onnx_dtype_attribute(const tgi_onnx_call *call, const char *name, tg_dtype fallback) {
    const int64_t type = tgi_onnx_integer(call, name, 0);
    if (type && !tgi_onnx_dtype(type))
        tgi_onnx_refuse(call, "the type %s is not supported", tgi_onnx_type_name(type));
    return tgi_onnx_dtype(type) ? tgi_onnx_dtype(type) : fallback;
}

int tgi_onnx_axis(const tgi_onnx_call *call, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    tgi_onnx_fail(call, "there is no axis %" PRId64 " among %d", axis, rank);
    return 0;
}
