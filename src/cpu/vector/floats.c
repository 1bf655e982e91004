/* Elementwise ops on tiles of f32. */
#include "cpu/vector/formulas.h"
#include "cpu/vector/tier.h"

/* It may alias the tracks, so that their skips stay in memory, which makes the code short. */
typedef vec any_vector __attribute__((aligned(sizeof(float)), may_alias));

VEC_INLINE void apply(vec (*function)(vec, vec, vec), const tgi_track *result, const tgi_track *a,
                      const tgi_track *b, const tgi_track *c, int64_t rows, int64_t bytes) {
    const char *at_a = a->data, *at_b = b->data, *at_c = c->data;
    const int64_t a_step = a->step, b_step = b->step, c_step = c->step;
    for (char *to = result->data;; to += result->skip) {
        const char *const end = to + bytes;
        do {
            *(any_vector *)to = function(*(const any_vector *)at_a, *(const any_vector *)at_b,
                                         *(const any_vector *)at_c);
            at_a += a_step;
            at_b += b_step;
            at_c += c_step;
        } while ((to = stepped(to, sizeof(vec))) != end);
        if (!--rows)
            return;
        at_a += a->skip;
        at_b += b->skip;
        at_c += c->skip;
    }
}

VEC_INLINE vec rounded(vec x, tg_dtype dtype) {
    uint16_t halves[VEC_LANES];
    vec_store_as(halves, dtype, x);
    return vec_load_as(halves, dtype);
}

/* Defines a `tgi_tile_op` by an expression over the vectors a, b and c. */
#define TILE_OP(id, expression)                                                                    \
    VEC_INLINE vec vector_##id(vec a, vec b, vec c) {                                              \
        (void)b, (void)c;                                                                          \
        return expression;                                                                         \
    }                                                                                              \
    static void tile_##id(const tgi_track *result, const tgi_track *a, const tgi_track *b,         \
                          const tgi_track *c, int64_t rows, int64_t bytes) {                       \
        apply(vector_##id, result, a, b, c, rows, bytes);                                          \
    }

VEC_FORMULAS(TILE_OP)
TILE_OP(CAST, a)
TILE_OP(WHERE, vec_select(vec_not_equal(a, vec_zero()), b, c))
TILE_OP(NOT, 1 - a)
TILE_OP(BOOL, truth(vec_not_equal(a, vec_zero())))
TILE_OP(F16, rounded(a, TG_F16))
TILE_OP(BF16, rounded(a, TG_BF16))

static void repeat(float *to, const float *from, int64_t stride, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        vec_store(to + i * VEC_LANES, vec_broadcast(from[i * stride]));
}

#define ENTRY(id, expression) [TGI_##id] = tile_##id,
const tgi_tile_ops TGI_TIERED(tgi_tile_ops) = {
    .lanes = VEC_LANES,
    .repeat = repeat,
    .widen = tgi_widen_tile,
    .narrow = tgi_narrow_tile,
    .to_bool = tile_BOOL,
    .to_f16 = tile_F16,
    .to_bf16 = tile_BF16,
    .by_id = {[TGI_CAST] = tile_CAST,
              [TGI_WHERE] = tile_WHERE,
              [TGI_NOT] = tile_NOT,
              [TGI_AND] = tile_MUL,
              [TGI_OR] = tile_MAXIMUM,
              [TGI_XOR] = tile_NOT_EQUAL,
              VEC_FORMULAS(ENTRY)},
};
