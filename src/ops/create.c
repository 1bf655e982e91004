/* Values made from sizes alone. */
#include "ops/picks.h"

static bool infer_iota(const tg_inference *inference, tg_error *err) {
    const tg_shape *range = &inference->attrs[0].dims;
    if (range->rank != 2)
        return tg_fail(err, TG_ERROR_ARGUMENT, "needs a start and a length");
    const tg_shape shape = TG_SHAPE(range->dims[1]);
    return tgi_infer_result(inference, TG_I64, &shape);
}

static bool iota_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    tgi_count_up(call->outputs->data, (uint64_t)call->attrs[0].dims.dims[0].value,
                 call->outputs->shape[0]);
    return true;
}

static const tg_attr_spec iota_attrs[] = {{"range", TG_ATTR_DIMS}};

const tg_op tgi_op_iota = {
    .name = "iota", TGI_ATTRS(iota_attrs), .infer = infer_iota, .kernel = iota_kernel};

tg_var tgi_count_from(tg_trace *trace, tg_dim start, tg_dim length) {
    tg_var result = tgi_failed_var(trace);
    tg_apply(trace, &tgi_op_iota, &(tg_attr){.dims = TG_SHAPE(start, length)}, NULL, 0, &result, 1);
    return result;
}

tg_var tg_iota(tg_trace *trace, tg_dtype dtype, tg_dim length) {
    return tg_cast(tgi_count_from(trace, tg_dim_of(0), length), dtype);
}

tg_var tgi_multiples(tg_trace *trace, tg_dim count, tg_dim step) {
    return tg_mul(tg_iota(trace, TG_I64, count), tg_dim_to_var(trace, step));
}

tg_var tg_dim_to_var(tg_trace *trace, tg_dim dim) {
    if (tg_dim_is_known(dim))
        return tg_constant(trace, tg_view_of(&dim.value, TG_I64, 0, NULL));
    return tg_reshape(tgi_count_from(trace, dim, tg_dim_of(1)), TG_SCALAR);
}

tg_var tg_scalar(tg_trace *trace, tg_dtype dtype, double value) {
    return tgi_literal("scalar", trace, dtype, value);
}

tg_var tg_full(tg_trace *trace, tg_dtype dtype, tg_shape shape, double value) {
    return tg_broadcast(tgi_literal("full", trace, dtype, value), shape);
}
