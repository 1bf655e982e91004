/*
 * What the attention kernel shares with its per-tier loops.
 *
 * Keys are cut into chunks at fixed positions. A query's softmax over each chunk is worked out on
 * its own, as a partial result, and those merge in order. So the bits are the same whether one
 * thread takes all chunks or many take one each, and whatever queries are computed alongside.
 */
#ifndef TGI_CPU_ATTENTION_H
#define TGI_CPU_ATTENTION_H

#include "tensor/view.h"

enum {
    TGI_ATTENTION_CHUNK = 256, /* keys */
    TGI_ATTENTION_ROWS = 192,  /* the most queries in one part */
    TGI_ATTENTION_TILE = 6,    /* queries that are multiplied at once */
    TGI_ATTENTION_PAD = 16,    /* rows in scratch memory are multiples of this many floats */
    /* The sizes of head that may be multiplied as 16-bit integers: multiples of the first. */
    TGI_PAIRED_SIZES = 32,
    TGI_MAX_PAIRED_SIZE = 256,
};

typedef struct tgi_attention {
    const tg_view *queries, *keys, *values, *result;
    const tg_view *positions, *mask, *bias; /* each may be NULL */
    float scale;
    bool may_round; /* to 16-bit integers; see vector/pairs.h */
    int64_t group;  /* query heads for each key head */
    int64_t padded_size, padded_value_size;
} tgi_attention;

/*
 * Some of the queries of one key head. Its rows count the group's heads first, then the tokens.
 * With `partials`, it covers one chunk, and leaves a partial result for each row there. Without,
 * it covers all chunks, and writes the result.
 */
typedef struct tgi_attention_part {
    int64_t batch, key_head;
    int64_t first_row, rows;
    int64_t chunk;
    float *partials;
    float *scratch;
} tgi_attention_part;

/* A partial result is a weighted sum of values, then the largest score and the sum of weights. */
static inline int64_t tgi_partial_floats(const tgi_attention *attention) {
    return attention->padded_value_size + TGI_ATTENTION_PAD;
}

/* Where each array starts in one thread's scratch memory, in floats. */
typedef struct tgi_attention_layout {
    int64_t scores, codes, steps, queries, partials, totals, keys, values, end;
} tgi_attention_layout;

static inline tgi_attention_layout tgi_attention_layout_of(const tgi_attention *attention) {
    tgi_attention_layout at = {0};
    at.codes = at.scores + (int64_t)TGI_ATTENTION_TILE * TGI_ATTENTION_CHUNK;
    at.steps = at.codes + (int64_t)TGI_ATTENTION_TILE * TGI_ATTENTION_CHUNK;
    at.queries = at.steps + 2L * TGI_ATTENTION_CHUNK;
    at.partials = at.queries + TGI_ATTENTION_ROWS * attention->padded_size;
    at.totals = at.partials + TGI_ATTENTION_TILE * tgi_partial_floats(attention);
    at.keys = at.totals + TGI_ATTENTION_ROWS * tgi_partial_floats(attention);
    at.values = at.keys + TGI_ATTENTION_CHUNK * attention->padded_size;
    at.end = at.values + TGI_ATTENTION_CHUNK * attention->padded_value_size;
    return at;
}

/* The offset of a row of a view [batch, heads, tokens, size]. */
static inline int64_t tgi_head_offset(const tg_view *view, int64_t batch, int64_t head,
                                      int64_t token) {
    return batch * view->strides[0] + head * view->strides[1] + token * view->strides[2];
}

static inline int64_t tgi_position_at(const tg_view *positions, int64_t batch, int64_t token) {
    const int64_t *data = positions->data;
    return data[batch * positions->strides[0] + token * positions->strides[1]];
}

/* How many keys, from the first on, a token's position lets it see. */
static inline int64_t tgi_keys_in_reach(const tgi_attention *attention, int64_t batch,
                                        int64_t token) {
    const int64_t keys = attention->keys->shape[2];
    if (!attention->positions)
        return keys;
    return tgi_max(tgi_min(tgi_position_at(attention->positions, batch, token), keys - 1) + 1, 0);
}

#endif
