/* Attention and rotary embeddings. */
#include "onnx/heads.h"

#include <inttypes.h>
#include <math.h>

tg_var tgi_onnx_split_heads(const tgi_onnx_call *call, const char *role, tg_var x, int64_t heads) {
    if (!tgi_onnx_check_rank(call, role, x, 3, 3))
        return tgi_failed_var(call->trace);
    if (heads < 1)
        return tgi_onnx_fail(call, "the heads of %s must be given, and be positive", role);
    const tg_dim width = tg_var_dim(x, 2);
    const tg_dim size = tg_dim_div(width, tg_dim_of(heads));
    if (!tgi_guard_equal(call->trace, tg_dim_mul(size, tg_dim_of(heads)), width))
        return tgi_onnx_fail(call, "%" PRId64 " heads do not divide %s", heads, role);
    return tg_reshape(x, TG_SHAPE(tg_var_dim(x, 0), tg_var_dim(x, 1), heads, size));
}

/* An operand of rank 3 or 4 as [batch, heads, tokens, size]. */
static tg_var heads_first(const tgi_onnx_call *call, const char *role, tg_var x,
                          const char *attribute) {
    if (!tgi_onnx_check_rank(call, role, x, 3, 4) || tg_var_rank(x) == 4)
        return x;
    return tg_swap_axes(tgi_onnx_split_heads(call, role, x, tgi_onnx_integer(call, attribute, 0)),
                        1, 2);
}

tg_var tgi_onnx_over_root_of_size(tg_var x, tg_dim size) {
    return tg_mul(x, tg_rsqrt(tg_cast(tg_dim_to_var(x.trace, size), tg_var_dtype(x))));
}

static tg_var both(tg_var optional, tg_var x) {
    return tg_is_none(optional) ? x : tg_and(optional, x);
}

enum { QUERIES, KEYS, VALUES, MASK, PAST_KEYS, PAST_VALUES, KEY_COUNTS };

static tg_var with_past(const tgi_onnx_call *call, tg_var past, tg_var x) {
    if (tg_is_none(past) || !tgi_onnx_check_rank(call, "the past", past, 4, 4))
        return x;
    return tg_concat((const tg_var[]){past, x}, 2, TOKENS);
}

static void read_mask(const tgi_onnx_call *call, tg_dim keys, tg_attention_options *options) {
    tg_var mask = tgi_onnx_input(call, MASK);
    if (tg_is_none(mask) || !tgi_onnx_check_rank(call, "attn_mask", mask, 0, 4))
        return;
    const bool selects = tg_var_dtype(mask) == TG_BOOL;
    if (!selects)
        mask = tg_cast(mask, tgi_wide(tg_var_dtype(call->inputs[QUERIES])));
    /* From opset 24 it may stop short of the last keys. */
    if (call->opset >= 24 && tg_var_rank(mask) && !tg_dim_equal(tg_var_dim(mask, -1), keys))
        mask = tg_pad(mask, -1, tg_dim_of(0), tg_dim_sub(keys, tg_var_dim(mask, -1)),
                      tg_number(selects ? 0 : -INFINITY));
    *(selects ? &options->mask : &options->bias) = mask;
}

/* The place of each query among the keys, as [batch or 1, tokens]. */
static tg_var query_positions(const tgi_onnx_call *call, tg_dim tokens) {
    const tg_var past = tgi_onnx_input(call, PAST_KEYS);
    const tg_var counts = tgi_onnx_input(call, KEY_COUNTS);
    const bool ends_at_counts = tg_is_none(past) && !tg_is_none(counts);
    const tg_dim first = ends_at_counts     ? tg_dim_sub(tg_dim_of(0), tokens)
                         : tg_is_none(past) ? tg_dim_of(0)
                                            : tg_var_dim(past, TOKENS);
    const tg_var places = tg_expand_dims(tgi_count_from(call->trace, first, tokens), 0);
    return ends_at_counts ? tg_add(places, tg_reshape(counts, TG_SHAPE(-1, 1))) : places;
}

/* Which keys each query sees. With `as_mask`, causality goes into the mask too. */
static tg_attention_options read_sight(const tgi_onnx_call *call, tg_var queries, tg_dim keys,
                                       bool as_mask) {
    tg_attention_options options = {0};
    read_mask(call, keys, &options);
    const tg_dim tokens = tg_var_dim(queries, TOKENS);
    const tg_var positions = query_positions(call, tokens);
    const tg_var places = tg_iota(call->trace, TG_I64, keys);
    const tg_var ahead = tg_sub(places, tg_expand_dims(tg_expand_dims(positions, HEADS), SIZE));
    const int64_t left = tgi_onnx_integer(call, "left_window_size", -1);
    int64_t right = tgi_onnx_integer(call, "right_window_size", -1);
    if (left < -1 || right < -1)
        tgi_onnx_fail(call, "a window's size must be -1 or more");
    if (tgi_onnx_integer(call, "is_causal", 0)) {
        right = as_mask ? 0 : -1;
        if (!as_mask)
            options.positions =
                tg_broadcast(positions, TG_SHAPE(tg_var_dim(queries, BATCH), tokens));
    }
    if (left >= 0)
        options.mask = both(
            options.mask,
            tg_less_equal(tg_neg(ahead), tgi_rounded_scalar(call->trace, TG_I64, (double)left)));
    if (right >= 0)
        options.mask =
            both(options.mask,
                 tg_less_equal(ahead, tgi_rounded_scalar(call->trace, TG_I64, (double)right)));
    const tg_var counts = tgi_onnx_input(call, KEY_COUNTS);
    if (!tg_is_none(counts))
        options.mask =
            both(options.mask, tg_less(places, tg_reshape(counts, TG_SHAPE(-1, 1, 1, 1))));
    return options;
}

/* For a node that caps its scores or gives them out, neither of which `tg_attention` does. */
static tg_var attend_in_steps(const tgi_onnx_call *call, tg_var queries, tg_var keys, tg_var values,
                              const tg_attention_options *options) {
    enum { RAW, CAPPED, MASKED, WEIGHTS, STAGE_COUNT };
    const int64_t stage = tgi_onnx_integer(call, "qk_matmul_output_mode", RAW);
    if (stage < 0 || stage >= STAGE_COUNT)
        return tgi_onnx_fail(call, "there is no qk_matmul_output_mode %" PRId64, stage);
    const double cap = tgi_onnx_real(call, "softcap", 0);
    const tg_var never = tg_number(-INFINITY);
    tg_var scores[STAGE_COUNT];
    scores[RAW] = tgi_onnx_scaled(tgi_multiply_grouped(queries, tg_swap_axes(keys, TOKENS, SIZE)),
                                  options->scale);
    scores[CAPPED] = cap > 0 ? tgi_onnx_scaled(tg_tanh(tgi_onnx_scaled(scores[RAW], 1 / cap)), cap)
                             : scores[RAW];
    scores[MASKED] = tgi_onnx_plus(scores[CAPPED], options->bias);
    if (!tg_is_none(options->mask))
        scores[MASKED] = tg_where(options->mask, scores[MASKED], never);
    const tg_var is_blind = tg_equal(tgi_peak(scores[MASKED], TG_AXES(-1)), never);
    scores[WEIGHTS] = tg_where(is_blind, tg_number(0),
                               tg_softmax(tg_where(is_blind, tg_number(0), scores[MASKED]), -1));
    call->outputs[3] = tg_cast(scores[stage], tg_var_dtype(call->inputs[QUERIES]));
    return tgi_multiply_grouped(scores[WEIGHTS], values);
}

static void lower_attention(const tgi_onnx_call *call) {
    tg_var queries = tgi_onnx_widen(heads_first(call, "Q", call->inputs[QUERIES], "q_num_heads"));
    const tg_var keys = with_past(call, tgi_onnx_input(call, PAST_KEYS),
                                  heads_first(call, "K", call->inputs[KEYS], "kv_num_heads"));
    tg_var values = with_past(call, tgi_onnx_input(call, PAST_VALUES),
                              heads_first(call, "V", call->inputs[VALUES], "kv_num_heads"));
    if (!tgi_onnx_ok(call))
        return;
    call->outputs[1] = keys;
    call->outputs[2] = values;
    values = tg_cast(values, tg_var_dtype(keys));
    const bool in_steps = tgi_onnx_real(call, "softcap", 0) > 0 || tgi_onnx_wants(call, 3);
    tg_attention_options options = read_sight(call, queries, tg_var_dim(keys, TOKENS), in_steps);
    const tg_dim size = tg_var_dim(queries, SIZE);
    options.scale = tgi_onnx_real(call, "scale", 0);
    if (options.scale == 0) {
        const bool is_known = tg_dim_is_known(size) && size.value > 0;
        options.scale = is_known ? 1 / sqrt((double)size.value) : 1;
        queries = is_known ? queries : tgi_onnx_over_root_of_size(queries, size);
    }
    const tg_var y = in_steps ? attend_in_steps(call, queries, keys, values, &options)
                              : tg_attention(queries, keys, values, &options);
    const bool joins_heads = tg_var_rank(call->inputs[QUERIES]) == 3;
    tgi_onnx_give(call, joins_heads ? tg_flatten(tg_swap_axes(y, 1, 2), 2, 3) : y);
}

/* The cosines or the sines, in the dtype of `x` and with the sizes of `angles`. */
static tg_var rotation_table(const tgi_onnx_call *call, int input, tg_var x, tg_shape angles) {
    const tg_var positions = tgi_onnx_input(call, 3);
    tg_var table = call->inputs[input];
    if (!tg_is_none(positions))
        table = tg_take(table, positions, 0);
    tgi_onnx_check_rank(call, "the table of angles, at the positions,", table, 3, 3);
    table = tg_narrow(table, -1, tg_dim_of(0), angles.dims[2]);
    return tg_broadcast(tg_cast(table, tg_var_dtype(x)), angles);
}

/* The tables can hold any values, so this is not `tg_rope`. */
static void lower_rotary_embedding(const tgi_onnx_call *call) {
    tg_var x = tgi_onnx_widen(call->inputs[0]);
    const bool has_joined_heads = tg_var_rank(x) != 4;
    if (has_joined_heads)
        x = tg_swap_axes(tgi_onnx_split_heads(call, "X", x, tgi_onnx_integer(call, "num_heads", 0)),
                         1, 2);
    const int64_t given = tgi_onnx_integer(call, "rotary_embedding_dim", 0);
    const tg_dim size = tg_var_dim(x, SIZE);
    const tg_dim turned = given ? tg_dim_of(given) : size;
    const tg_dim pairs = tg_dim_div(turned, tg_dim_of(2));
    if (given < 0 || !tgi_guard_equal(call->trace, tg_dim_add(pairs, pairs), turned) ||
        !tgi_guard_at_most(call->trace, turned, size))
        tgi_onnx_fail(call, "the features that turn must be even in number, and within a head");
    const tg_shape angles = TG_SHAPE(tg_var_dim(x, 0), tg_var_dim(x, TOKENS), pairs);
    const tg_var inputs[] = {x, rotation_table(call, 1, x, angles),
                             rotation_table(call, 2, x, angles)};
    const tg_attr interleaved = {.integer = tgi_onnx_integer(call, "interleaved", 0) != 0};
    tg_var y = tg_apply_var(&tgi_op_rope, &interleaved, inputs, 3);
    if (has_joined_heads)
        y = tg_swap_axes(y, 1, 2);
    tgi_onnx_give(call, tg_reshape(y, tg_var_shape(call->inputs[0])));
}

TGI_ONNX_FAMILY(tgi_onnx_attention) = {
    {"Attention", lower_attention, 3, 0},
    {"RotaryEmbedding", lower_rotary_embedding, 3, 0},
    {0},
};
