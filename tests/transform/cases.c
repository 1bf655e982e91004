/* First, since the harness declares a global `trace` that its parameters would shadow. */
#include "ops/random.h"
#include "ops/rules.h"
#include "ops/vision.h"

#include "cases.h"

#define CASE(name, expression)                                                                     \
    static tg_var name(const tg_var *x) {                                                          \
        return expression;                                                                         \
    }

#define PIECE(axis, start, length) tgi_slice(x[0], axis, TG_DIM(start), TG_DIM(length), 1)

/* clang-format off */
CASE(cast, tg_cast(tg_cast(tg_mul(tg_cast(x[0], TG_I32), tg_number(2)), TG_F32), TG_F64))
CASE(where, tg_where(x[0], x[1], x[2]))
CASE(reshape, tg_flatten(x[0], 0, 1))
CASE(broadcast, tg_broadcast(x[0], TG_SHAPE(2, tg_var_dim(x[0], 0), 3)))
CASE(transpose, tg_transpose(x[0], TG_AXES(2, 0, 1)))
CASE(narrow, tg_slice(x[0], 1, 1, -1, 1))
CASE(flipped, tg_slice(x[0], 1, -2, 0, -1))
CASE(strided, tg_add(tg_slice(x[0], 1, 1, TG_END, 2), tg_slice(x[0], 1, -1, 0, -2)))
CASE(pieces, tg_mul(tg_mul(PIECE(1, 4, 2), PIECE(1, 1, 2)), tg_mul(PIECE(1, 3, 1), PIECE(1, 2, 2))))
CASE(crossing, tg_mul(tg_mul(PIECE(0, 0, 1), PIECE(1, 1, 1)), x[0]))
CASE(concat, tg_concat(x, 3, 1))
CASE(sum, tg_sum(x[0], TG_AXES(0, 2)))
CASE(product, tg_product(x[0], TG_AXES(1)))
CASE(extremes, tg_mul(tg_max(x[0], TG_AXES(0, 2)), tg_min(x[0], TG_ALL_AXES)))
CASE(places, tg_sub(tg_argmax(x[0], 1), tg_argmin(x[0], 1)))
CASE(moments, tg_add(tg_variance(x[0], TG_AXES(1)), tg_logsumexp(x[0], TG_AXES(1))))
CASE(cumsum, tg_cumsum(x[0], 0))
CASE(sort, tg_add(tg_sort(x[0], 1, false).values, tg_top_k(x[0], 1, 1).values))
CASE(take, tg_take(x[0], x[1], 1))
CASE(take_transposed, tgi_take_transposed(x[0], x[1], 1, TG_DIM(3)))
CASE(blend, tgi_blend(x[0], x[1], tg_cast(x[2], TG_F32), 1))
CASE(suppress, tg_apply_var(&tgi_op_suppress, NULL, x, 4))
CASE(gather, tg_gather(x[0], x[1], 1))
CASE(scatter, tg_scatter(x[0], x[1], x[2], 1))
CASE(scatter_add, tg_scatter_add(x[0], x[1], x[2], 2))
CASE(window, tg_dynamic_slice(x[0], 1, x[1], TG_DIM(2)))
CASE(update, tg_dynamic_update(x[0], 1, x[1], x[2]))
CASE(matmul, tg_matmul(x[0], x[1]))
CASE(project, tg_project(x[0], (tg_weight){x[1]}))
CASE(project_transposed, tg_apply_var(&tgi_op_project_transposed, (tg_attr[3]){0}, x, 2))
CASE(gathered, tg_project_gathered(x[0], (tg_weight){x[1]}, x[2]))
CASE(lookup, tg_lookup((tg_weight){x[0]}, x[1]))
CASE(softmax, tg_add(tg_softmax(tg_softmax(x[0], 0), 1), tg_log_softmax(x[0], 1)))
CASE(rms_norm, tg_normalize_rms(x[0], x[1], 1e-3))
CASE(layer_norm, tg_normalize_layer(x[0], x[1], x[2], 1e-3))
CASE(rope, tg_rope(x[0], x[1], &(tg_rope_options){.dims = 4, .interleaved = true}))
CASE(rope_angles, tg_apply_var(&tgi_op_rope, &(tg_attr){.integer = false}, x, 3))
CASE(attention, tg_attention(x[0], x[1], x[2], NULL))
CASE(masked, tg_attention(x[0], x[1], x[2], &(tg_attention_options){.causal = true, .mask = x[3], .bias = x[4]}))
CASE(self_attention, tg_attention(x[0], x[0], x[0], &(tg_attention_options){.causal = true}))
CASE(append, tg_apply_var(&tgi_op_cache_append, NULL, x, 3))
CASE(cross_entropy, tg_cross_entropy(x[0], x[1], NULL))
CASE(convolve, tg_convolve(x[0], x[1], &(tg_convolution_options){{2, 1}, {1, 0}, {1, 2}, 2}))
CASE(convolve_back, tg_convolve(x[0], x[1], &(tg_convolution_options){{2}, {1}, .groups = 2, .transposed = true}))
CASE(max_pool, tg_max_pool(x[0], &(tg_pool_options){{3, 2}, {2, 1}, {1, 0}, .round_up = true}))
CASE(average_pool, tg_average_pool(x[0], &(tg_pool_options){{3}, {2}, {1}, .exclude_padding = true}))
CASE(random_values, tg_mul(x[1], tg_random_uniform(x[0], TG_F64, TG_SHAPE(3))))
CASE(fresh_key, tg_add(x[0], tg_and(tgi_fresh_key(trace), tg_number(0))))
CASE(identities, tg_apply_var(&tgi_op_barrier, NULL, (tg_var[]){tgi_alias(x[0]), x[1]}, 2))
/* clang-format on */

static tg_weight quantized(const tg_var *parts) {
    return (tg_weight){parts[0], parts[1], parts[2], {.bits = 4, .group_size = 32}};
}

CASE(through_quantized, tg_project(x[0], quantized(x + 1)))
CASE(dequantize, tg_weight_values(quantized(x)))

static void sine_of_first(tg_trace *t, void *x, tg_var *results) {
    (void)t;
    results[0] = tg_sin(((const tg_var *)x)[1]);
}

static void product_of_both(tg_trace *t, void *x, tg_var *results) {
    (void)t;
    results[0] = tg_mul(tg_exp(((const tg_var *)x)[1]), ((const tg_var *)x)[2]);
}

static tg_var cond(const tg_var *x) {
    tg_var y;
    tg_cond(x[0], sine_of_first, product_of_both, (void *)x, &y, 1);
    return y;
}

/* Two float carries that swap, a counter, two sequences and a captured matrix. */
static void recur(tg_trace *t, void *weight, const tg_var *in, tg_var *out) {
    (void)t;
    out[0] = tg_tanh(tg_add(tg_matmul(in[1], *(const tg_var *)weight), in[3]));
    out[1] = in[0];
    out[2] = tg_add(in[2], in[4]);
    out[3] = tg_mul(out[0], in[2]);
}

static tg_var scan_in(const tg_var *x, bool reverse) {
    const tg_var inputs[] = {x[0], tg_cos(x[0]), tg_scalar(x->trace, TG_I64, 1), x[1], x[2]};
    tg_var y[4];
    tg_scan(recur, (void *)&x[3], inputs, 5, y, 4, &(tg_scan_options){3, reverse});
    return tg_add(tg_mul(y[0], y[1]), y[3]);
}

CASE(scan, scan_in(x, false))
CASE(scan_back, scan_in(x, true))

static void is_small(tg_trace *t, void *context, const tg_var *in, tg_var *out) {
    (void)t, (void)context;
    out[0] = tg_less(tg_sum(tg_abs(in[0]), TG_ALL_AXES), tg_number(20));
}

static void grow(tg_trace *t, void *term, const tg_var *in, tg_var *out) {
    (void)t;
    out[0] = tg_add(tg_mul(in[0], tg_number(2)), *(const tg_var *)term);
}

static tg_var loop(const tg_var *x) {
    tg_var y = x[0];
    tg_while(is_small, grow, (void *)&x[1], &y, 1);
    return y;
}

static void layer(tg_trace *t, void *weight, const tg_var *in, tg_var *out) {
    (void)t;
    out[0] = tg_gelu(tg_matmul(in[0], *(const tg_var *)weight));
    out[1] = tg_argmax(out[0], 1);
}

static tg_var checkpoint(const tg_var *x) {
    tg_var y[2];
    tg_checkpoint(layer, (void *)&x[1], x, 1, y, 2);
    return tg_add(y[0], tg_expand_dims(y[1], 1));
}

static tg_var mapped_layer(const tg_var *x) {
    tg_var y[2];
    tg_vmap(layer, (void *)&x[1], x, 1, y, 2, &(tg_vmap_options){.input_axes = (const int[]){1}});
    return y[0];
}

#define CODES "=u32[2,4] 0x76543210 0xfedcba98 7 9 0x1f2e3d4c 1 0xabcd 0x5a5a5a5a"
#define HEADS "f64[2,4,3,2]", "f64[2,2,5,2]", "f64[2,2,5,3]"
#define SEQUENCES "f64[2]", "f64[4,2]", "i64[4] 1 -1 2 0", "f64[2,2]"

static const op_case cases[] = {
    {"cast", cast, {"f64[3] 1.5 2.5 -3.5"}},
    {"where", where, {"bool[2,1] 1 0", "f64[3]", "f64[2,3]"}},
    {"reshape", reshape, {"f64[2,3,2]"}},
    {"broadcast", broadcast, {"f64[2,1]"}},
    {"transpose", transpose, {"f64[2,3,4]"}},
    {"narrow", narrow, {"f64[2,5]"}},
    {"flipped", flipped, {"f64[2,5]"}},
    {"strided", strided, {"f64[2,6]"}},
    {"pieces", pieces, {"f64[2,7]"}},
    {"crossing pieces", crossing, {"f64[2,3]"}},
    {"concat", concat, {"f64[2,3]", "f64[2,0]", "f64[2,1]"}},
    {"sum", sum, {"f64[2,3,2]"}},
    {"product", product, {"f64[4,3] 2 -3 0.5  0 2 3  0 4 0  0 0 0"}},
    {"extremes", extremes, {"f64[2,3,2]"}},
    {"places", places, {"f64[2,3]"}},
    {"moments", moments, {"f64[2,3]"}},
    {"cumsum", cumsum, {"f64[3,2]"}},
    {"sort", sort, {"f64[2,4]"}},
    {"take", take, {"f64[2,3,2]", "i64[2,2] 0 -1 2 1"}},
    {"take one", take, {"f64[2,3]", "i64[] 1"}},
    {"take transposed", take_transposed, {"f64[2,4,2]", "i64[4] 0 -1 2 0"}},
    {"blend", blend, {"f64[2,3,2]", "i64[2,2] 0 -1 2 1", "i32[2,2] 1 2 -1 3"}},
    {"suppress",
     suppress,
     {"f32[1,3,4] 0 0 2 2  0 0 2 3  5 5 6 6", "i64[1] 3", "i64[] 2", "f32[] 0.5"}},
    {"gather", gather, {"f64[1,3]", "i64[2,2] 0 0 -1 1"}},
    {"scatter", scatter, {"f64[2,3]", "i64[2,3] 0 0 1 2 -1 2", "f64[3]"}},
    {"scatter add", scatter_add, {"f64[2,1,3]", "i64[1,1,4] 0 0 1 -1", "f64[2,1,4]"}},
    {"window", window, {"f64[2,4]", "i64[] 1"}},
    {"update", update, {"f64[2,4]", "i64[] 1", "f64[2,2]"}},
    {"matmul", matmul, {"f64[2,1,2,3]", "f64[2,3,2]"}},
    {"matmul by a vector", matmul, {"f64[2,2,3]", "f64[3]"}},
    {"project", project, {"f64[2,2,3]", "f64[4,3]"}},
    {"project a vector", project, {"f64[3]", "f64[4,3]"}},
    {"project transposed", project_transposed, {"f64[2,2,4]", "f64[4,3]"}},
    {"gathered", gathered, {"f64[2,3]", "f64[3,2,3]", "i64[2,2] 0 2 1 1"}},
    {"lookup", lookup, {"f64[3,2]", "i64[2,2] 0 2 2 1"}},
    {"softmax", softmax, {"f64[2,3]"}},
    {"rms norm", rms_norm, {"f64[2,3]", "f64[3]"}},
    {"norm of a vector", layer_norm, {"f64[3]", "f64[3]", "f64[3]"}},
    {"layer norm", layer_norm, {"f64[2,3]", "f64[3]", "f64[3]"}},
    {"rope", rope, {"=f64[2,1,2,6]", "i64[2] 3 5"}},
    {"rope angles", rope_angles, {"f64[1,2,3,4]", "f64[1,3,2]", "f64[1,3,2]"}},
    {"attention", attention, {HEADS}},
    {"masked attention", masked, {HEADS, "bool[3,5] 0 0 0 0 0 1 0 1 1 1 1 1 0 1 1", "f64[4,1,5]"}},
    {"self attention", self_attention, {"f64[1,2,3,2]"}},
    {"append", append, {"f64[2,1,3,2]", "f64[2,1,2,2]", "i64[2,2] 0 2 1 1"}},
    {"cross entropy", cross_entropy, {"f64[3,4]", "i64[3] 1 -100 3"}},
    {"convolve", convolve, {"f64[2,2,3,4]", "f64[4,1,2,2]"}},
    {"convolve back", convolve_back, {"f64[2,4,3]", "f64[4,2,3]"}},
    {"max pool", max_pool, {"f64[2,2,4,3]"}},
    {"average pool", average_pool, {"f64[2,2,5]"}},
    {"random values", random_values, {"=u32[2] 1 2", "=f64[3]"}},
    {"fresh key", fresh_key, {"f64[2]"}},
    {"identities", identities, {"f64[2]", "f64[3]"}},
    {"through quantized", through_quantized, {"=f64[2,32]", CODES, "=f32[2,1]", "=f32[2,1]"}},
    {"dequantize", dequantize, {CODES, "=f32[2,1]", "=f32[2,1]"}, .has_no_gradient = true},
    {"cond true", cond, {"bool[] 1", "f64[3]", "f64[3]"}},
    {"cond false", cond, {"bool[] 0", "f64[3]", "f64[3]"}},
    {"scan", scan, {SEQUENCES}},
    {"scan back", scan_back, {SEQUENCES}},
    {"while", loop, {"f64[3]", "f64[3]"}, .has_no_gradient = true},
    {"checkpoint", checkpoint, {"f64[2,3]", "f64[3,3]"}},
    {"mapped layer", mapped_layer, {"f64[2,4,3]", "f64[3,3]"}},
};

/* Each elementwise op gets positive operands, and then ones of both signs where it takes those. */
static op_case elementwise_case(tgi_elementwise_id id, bool signs) {
    const tg_op *op = tgi_elementwise_op(id);
    signs = signs && id != TGI_SQRT && id != TGI_RSQRT && id != TGI_LOG && id != TGI_POW;
    op_case own = {op->name, .op = op};
    const bool on_bits = id >= TGI_NOT && id <= TGI_SHIFT_RIGHT;
    own.operands[0] = on_bits ? "i64[2,1,3]" : signs ? "f64[2,1,3]" : "f64[3] 0.3 0.9 1.45";
    if (op->min_inputs > 1)
        own.operands[1] = on_bits ? "i64[2,1] 1 3" : signs ? "f64[2,1]" : "f64[2,1] 0.7 2.1";
    return own;
}

bool case_at(size_t index, op_case *found) {
    const size_t id = TGI_NEG + (index - COUNT(cases)) / 2;
    if (index < COUNT(cases))
        *found = cases[index];
    else if (id < TGI_ELEMENTWISE_COUNT)
        *found = elementwise_case((tgi_elementwise_id)id, index % 2);
    return index < COUNT(cases) || id < TGI_ELEMENTWISE_COUNT;
}

int operand_count(const op_case *own) {
    int count = 0;
    while (count < MAX_OPERANDS && own->operands[count])
        count++;
    return count;
}

tg_view operand_values(const op_case *own, int index) {
    return array(own->operands[index] + (*own->operands[index] == '='));
}

tg_var operand_var(const op_case *own, int index, tg_view values) {
    return *own->operands[index] == '=' ? fixed_view(values) : given_view(values);
}

tg_var build_case(const op_case *own, const tg_var *x) {
    return own->op ? tg_apply_var(own->op, NULL, x, operand_count(own)) : own->build(x);
}
