#include "onnx/interpolation.h"

tgi_onnx_filter tgi_onnx_filter_of(const tgi_onnx_call *call, const char *fallback) {
    static const char *const names[][2] = {
        {"nearest", "nearest"}, {"linear", "bilinear"}, {"cubic", "bicubic"}};
    const char *mode = tgi_onnx_string(call, "mode", fallback);
    for (int i = 0; i <= TGI_ONNX_CUBIC; i++)
        if (!strcmp(mode, names[i][0]) || !strcmp(mode, names[i][1]))
            return (tgi_onnx_filter)i;
    tgi_onnx_fail(call, "mode must be nearest, linear or cubic");
    return TGI_ONNX_NEAREST;
}

tg_var tgi_onnx_filter_weight(tgi_onnx_filter filter, tg_var offset, double sharpness) {
    const tg_var distance = tg_minimum(tg_abs(offset), tg_number(filter));
    const tg_var rest = tg_sub(tg_number(1), distance);
    if (filter != TGI_ONNX_CUBIC)
        return rest;
    /* Both pieces have the root 1, and the outer one has 2 twice. */
    const tg_var inner = tg_sub(tg_add(distance, tg_number(1)),
                                tg_mul(tg_square(distance), tg_number(sharpness + 2)));
    const tg_var outer = tg_mul(tg_square(tg_sub(distance, tg_number(2))), tg_number(-sharpness));
    return tg_mul(rest, tg_where(tg_less(distance, tg_number(1)), inner, outer));
}

tg_var tgi_onnx_clamped_index(tg_var place, tg_dim size) {
    return tg_clip(tg_cast(place, TG_I64), tg_number(0),
                   tg_dim_to_var(place.trace, tg_dim_sub(size, tg_dim_of(1))));
}
