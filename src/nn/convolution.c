/* The convolution layer, and its initialiser. */
#include "nn/common.h"

#include <math.h>

tg_var tg_convolution(tg_var x, const tg_tree *model, const char *path,
                      const tg_convolution_options *options) {
    const tg_tree *layer = tgi_layer_begin(x.trace, model, path);
    if (!layer)
        return tgi_no_layer(x.trace);
    tg_var y = tg_convolve(x, tg_param_at(x.trace, layer, "weight"), options);
    if (tgi_layer_has(layer, "bias")) {
        tg_var bias =
            tgi_require_shape("convolution", "the bias", tg_param_at(x.trace, layer, "bias"),
                              TG_SHAPE(tg_var_dim(y, 1)));
        for (int axis = 2; axis < tg_var_rank(y); axis++)
            bias = tg_expand_dims(bias, -1);
        y = tg_add(y, tg_cast(bias, tg_var_dtype(y)));
    }
    return tgi_layer_end(x.trace, y);
}

static void add_parameter(tg_arena *arena, tg_tree *layer, const char *name, tg_tensor *tensor,
                          tg_error *err) {
    tg_tree_set(layer, name, tg_leaf_node(arena, (tg_leaf){TG_PARAMETER, .tensor = tensor}, err),
                err);
}

tg_tree *tg_convolution_init(tg_arena *arena, uint64_t *seed, int64_t inputs, int64_t outputs,
                             tg_shape window, const tg_convolution_options *convolution,
                             const tg_init_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(seed, err))
        return NULL;
    const tg_init_options chosen = options ? *options : (tg_init_options){0};
    const int64_t groups = convolution && convolution->groups ? convolution->groups : 1;
    const bool transposed = convolution && convolution->transposed;
    bool fits = (window.rank == 1 || window.rank == 2) && groups > 0 &&
                tgi_min(inputs, outputs) > 0 && !(inputs % groups) && !(outputs % groups);
    tg_view like = {.dtype = chosen.dtype ? chosen.dtype : TG_F32, .rank = 2};
    like.shape[0] = transposed ? inputs : outputs;
    like.shape[1] = fits ? (transposed ? outputs : inputs) / groups : 0;
    double fan = (double)like.shape[1];
    for (int axis = 0; fits && axis < window.rank; axis++) {
        fits = tg_dim_is_known(window.dims[axis]) && window.dims[axis].value > 0;
        like.shape[like.rank++] = window.dims[axis].value;
        fan *= (double)window.dims[axis].value;
    }
    if (!fits) {
        tg_fail(err, TG_ERROR_ARGUMENT,
                "%s: the window needs one or two axes, sizes must be 1 or more, and the groups "
                "must divide the channels",
                __func__);
        return NULL;
    }
    const double bound = chosen.deviation ? 0 : 1 / sqrt(fan);
    tg_tree *layer = tg_record(arena, err);
    add_parameter(arena, layer, "weight",
                  chosen.deviation ? tg_tensor_normal(arena, seed, like, 0, chosen.deviation, err)
                                   : tg_tensor_uniform(arena, seed, like, -bound, bound, err),
                  err);
    like.rank = 1;
    like.shape[0] = outputs;
    if (!chosen.no_bias)
        add_parameter(arena, layer, "bias",
                      tg_tensor_uniform(arena, seed, like, -bound, bound, err), err);
    return err->code ? NULL : layer;
}
