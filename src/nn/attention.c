/* Heads, and attention over a cache. */
#include "nn/common.h"

tg_var tg_split_heads(tg_var x, int64_t heads) {
    const tg_shape shape = tg_var_shape(x);
    if (shape.rank != 3)
        return tgi_fail_shape("split_heads", "x must be [batch, tokens, width]", x);
    const tg_dim width = shape.dims[2];
    if (heads < 1 || (tg_dim_is_known(width) && width.value % heads)) {
        char cause[80];
        snprintf(cause, sizeof cause, "the last axis does not divide into %lld heads",
                 (long long)heads);
        return tgi_fail_shape("split_heads", cause, x);
    }
    const tg_dim size = tg_dim_div(width, tg_dim_of(heads));
    return tg_swap_axes(tg_reshape(x, TG_SHAPE(shape.dims[0], shape.dims[1], heads, size)), 1, 2);
}

tg_var tg_merge_heads(tg_var x) {
    if (tg_var_rank(x) != 4)
        return tgi_fail_shape("merge_heads", "x must be [batch, heads, tokens, size]", x);
    return tg_flatten(tg_swap_axes(x, 1, 2), 2, 3);
}

static tg_var append(tg_var entries, tg_var positions, int layer, const char *part,
                     const tg_cache_options *cache) {
    tg_shape shape = tg_var_shape(entries);
    if (shape.rank != 4)
        return tgi_fail_shape("cached_attention", "keys and values must have rank 4", entries);
    shape.dims[2] = cache->capacity;
    const tg_var state =
        tg_state(entries.trace, cache->dtype, shape, "%s.%d.%s", cache->name, layer, part);
    return tg_cache_append(state, entries, positions);
}

tg_var tg_cached_attention(tg_var queries, tg_var keys, tg_var values, tg_var positions, int layer,
                           const tg_cache_options *options) {
    if (layer < 0)
        return tg_trace_fail(queries.trace, TG_ERROR_ARGUMENT, "cached_attention",
                             "layer %d is negative", layer);
    tg_cache_options cache = options ? *options : (tg_cache_options){0};
    tg_attention_options how = {cache.scale, .causal = true, .mask = cache.mask,
                                .bias = cache.bias};
    if (cache.disabled)
        return tg_attention(queries, keys, values, &how);
    cache.name = cache.name ? cache.name : "cache";
    cache.dtype = cache.dtype ? cache.dtype : tg_var_dtype(keys);
    if (tg_dim_equal(cache.capacity, tg_dim_of(0)))
        cache.capacity = tg_symbol(keys.trace, "capacity");
    keys = append(keys, positions, layer, "keys", &cache);
    values = append(values, positions, layer, "values", &cache);
    how.positions = positions;
    return tg_attention(queries, keys, values, &how);
}
