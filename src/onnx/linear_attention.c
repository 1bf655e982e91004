/* LinearAttention, as a scan over the tokens. */
#include "onnx/heads.h"

#include <tgraph/loop.h>

/* Bits of an update rule. */
enum { DECAYS = 1, CORRECTS = 2 };

/*
 * The inputs are the state [batch, heads, key size, value size] and then, for each head, a token's
 * queries, key and value as rows, and its decay and its rate if the rule has them.
 */
static void linear_step(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)trace;
    const int rule = *(const int *)context;
    const tg_var *next = inputs + 4;
    const tg_var key = inputs[2];
    tg_var state = inputs[0];
    tg_var value = inputs[3];
    if (rule & DECAYS)
        state = tg_mul(state, tg_swap_axes(*next++, -1, -2));
    if (rule & CORRECTS)
        value = tg_mul(*next, tg_sub(value, tg_matmul(key, state)));
    outputs[0] = outputs[2] = tg_add(state, tg_mul(tg_swap_axes(key, -1, -2), value));
    outputs[1] = tg_matmul(inputs[1], outputs[0]);
}

/* An input of `heads` heads as [tokens, batch, state_heads, rows, size], shared out or repeated. */
static tg_var by_state_head(const tgi_onnx_call *call, const char *role, int input, int64_t heads,
                            int64_t state_heads) {
    tg_var x = tgi_onnx_split_heads(call, role, tgi_onnx_input(call, input), heads);
    if (!tgi_onnx_ok(call))
        return x;
    if (heads % state_heads && state_heads % heads)
        return tgi_onnx_fail(call, "the heads of %s do not fit those of the state", role);
    x = tg_swap_axes(tgi_onnx_widen(x), 0, 1);
    const tg_shape shape = tg_var_shape(x);
    const tg_dim *dims = shape.dims;
    if (heads < state_heads)
        x = tg_broadcast(tg_expand_dims(x, 3),
                         TG_SHAPE(dims[0], dims[1], heads, state_heads / heads, dims[3]));
    return tg_reshape(
        x, TG_SHAPE(dims[0], dims[1], state_heads, tgi_max(heads / state_heads, 1), dims[3]));
}

static void lower_linear_attention(const tgi_onnx_call *call) {
    enum { QUERIES, KEYS, VALUES, PAST, DECAY, RATE };
    static const char *const names[] = {"gated_delta", "linear", "gated", "delta", NULL};
    static const int rules[] = {DECAYS | CORRECTS, 0, DECAYS, CORRECTS};
    int rule = rules[tgi_onnx_choice(call, "update_rule", names)];
    const int64_t key_heads = tgi_onnx_integer(call, "kv_num_heads", 0);
    const int64_t value_heads = tgi_onnx_integer(call, "v_num_heads", 0);
    const int64_t heads = value_heads ? value_heads : key_heads;
    if (key_heads < 1 || heads < key_heads) {
        tgi_onnx_fail(call,
                      "kv_num_heads must be positive, and at most v_num_heads if that is set");
        return;
    }
    tg_var inputs[6] = {0};
    int count = 1;
    inputs[count++] =
        by_state_head(call, "query", QUERIES, tgi_onnx_integer(call, "q_num_heads", 0), heads);
    inputs[count++] = by_state_head(call, "key", KEYS, key_heads, heads);
    inputs[count++] = by_state_head(call, "value", VALUES, heads, heads);
    if (rule & DECAYS)
        inputs[count++] = tg_exp(by_state_head(call, "decay", DECAY, heads, heads));
    if (rule & CORRECTS) {
        const tg_var rates = tgi_onnx_input(call, RATE);
        const bool is_shared =
            tgi_onnx_check_rank(call, "beta", rates, 3, 3) && tgi_dim_is(tg_var_dim(rates, 2), 1);
        inputs[count++] = by_state_head(call, "beta", RATE, is_shared ? 1 : heads, heads);
    }
    const tg_var past = tgi_onnx_input(call, PAST);
    const tg_dtype wide = tg_var_dtype(inputs[1]);
    const tg_dim size = tg_var_dim(inputs[2], -1);
    inputs[0] =
        tg_is_none(past)
            ? tg_full(call->trace, wide,
                      TG_SHAPE(tg_var_dim(inputs[1], 1), heads, size, tg_var_dim(inputs[3], -1)), 0)
            : tg_cast(past, wide);
    tg_var outputs[3] = {0};
    tg_scan(linear_step, &rule, inputs, count, outputs, 3, &(tg_scan_options){.carries = 1});
    const double scale = tgi_onnx_real(call, "scale", 0);
    const tg_var y = tg_flatten(tg_swap_axes(outputs[1], 0, 1), 2, 4);
    tgi_onnx_give(call,
                  scale == 0 ? tgi_onnx_over_root_of_size(y, size) : tgi_onnx_scaled(y, scale));
    const tg_dtype stored = tg_var_dtype(tg_is_none(past) ? call->inputs[QUERIES] : past);
    call->outputs[1] = tg_cast(outputs[0], stored);
    call->outputs[2] = tg_cast(tg_swap_axes(outputs[2], 0, 1), stored);
}

TGI_ONNX_FAMILY(tgi_onnx_linear_attention) = {
    {"LinearAttention", lower_linear_attention, 3, 0},
    {0},
};
