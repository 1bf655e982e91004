/* Sizes that come from values. */
#include "graph/trace.h"
#include "ops/contents.h"

static bool infer_bind_size(const tg_inference *inference, tg_error *err) {
    const tg_shape *symbol = &inference->attrs[0].dims;
    if (inference->trace->body_depth)
        return tg_fail(
            err, TG_ERROR_UNSUPPORTED,
            "a size cannot depend on values within a branch, a loop or a traced function");
    return (symbol->rank == 1 && tgi_dim_symbol_name(symbol->dims[0]) &&
            tgi_guard_fact(inference->trace, inference->inputs[0], TG_I64, TG_SCALAR)) ||
           tgi_refuse(err, "needs one symbol and an i64 scalar");
}

static const tg_attr_spec bind_size_attrs[] = {{"symbol", TG_ATTR_DIMS}};

const tg_op tgi_op_bind_size = {.name = "bind_size",
                                TGI_ATTRS(bind_size_attrs),
                                TGI_INPUTS(1, 1),
                                .flags = TG_OP_EFFECT | TGI_OP_CONTROL,
                                .infer = infer_bind_size};

static bool is_taken(tg_trace *trace, const char *name) {
    const size_t count = tgi_dims_count(trace->dims);
    const int index = tgi_dim_index(tg_symbol(trace, name));
    return index >= 0 && (size_t)index < count;
}

/* A new symbol, which each run binds to the i64 scalar `size`. */
static tg_dim bind_size(tg_var size) {
    tg_trace *trace = size.trace;
    char name[32];
    do
        snprintf(name, sizeof name, "?%d", trace->bound_sizes++);
    while (is_taken(trace, name));
    const tg_dim symbol = tg_symbol(trace, name);
    tg_apply(trace, &tgi_op_bind_size, &(tg_attr){.dims = TG_SHAPE(symbol)}, &size, 1, NULL, 0);
    return symbol;
}

tg_dim tg_dim_from_var(tg_var size) {
    if (!tgi_operand("dim_from_var", size))
        return tg_dim_of(0);
    const tg_var scalar = tg_reshape(tgi_as_index("dim_from_var", size.trace, size), TG_SCALAR);
    const tgi_contents *contents = tgi_contents_of(scalar);
    if (!tgi_trace_ok(size.trace))
        return tg_dim_of(0);
    if (contents && tgi_dim_is_valid(contents->dims[0]))
        return contents->dims[0];
    const tg_dim symbol = bind_size(scalar);
    /* So that asking again gives the same symbol. */
    contents = tgi_contents_of(size);
    if (contents && contents->dims)
        *(tg_dim *)contents->dims = symbol;
    return symbol;
}
