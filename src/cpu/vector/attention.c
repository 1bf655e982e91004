/*
 * Attention of some queries over chunks of keys; see cpu/attention.h. Keys lie across the lanes of
 * a vector, so each score and each output is one sum in a fixed order. A key that a query does not
 * see weighs exactly 0, so it does not matter how many such keys its neighbours make it cover.
 */
#include "cpu/vector/math.h"
#include "cpu/vector/pairs.h"

enum {
    CHUNK = TGI_ATTENTION_CHUNK,
    TILE = TGI_ATTENTION_TILE,
    PANEL = TGI_PRODUCT_WIDTH, /* keys that are transposed together */
    WORD = 64,
};
/* What follows the values in a partial result. */
enum { LARGEST, WEIGHT };

/* Keys of the current chunk, counted from its start. If there are none, `end` is 0. */
typedef struct span {
    int64_t begin, end;
} span;

/* The keys of the current chunk that a query sees. */
typedef struct sight {
    span keys;     /* from the first to the last */
    bool has_gaps; /* else it sees all before `keys.end`, and `bits` does not count */
    uint64_t bits[CHUNK / WORD];
} sight;

typedef struct query {
    int64_t head, token;
    int64_t reach;
    sight seen;
} query;

typedef struct work {
    const tgi_attention *attention;
    const tgi_attention_part *part;
    int64_t first_key; /* of the current chunk */
    int64_t reach;     /* the longest of any row */
    int64_t partial_floats;
    bool is_packed; /* the chunk's keys and values are converted once, for several tiles to use */
    bool is_paired;
    float *scores, *queries, *keys, *values;
    float *codes, *key_steps, *value_steps; /* these and the next are for pairs */
    float query_steps[TGI_ATTENTION_ROWS];
    query rows[TGI_ATTENTION_ROWS];
} work;

/* A macro, so that a tier without pairs refers to none of their functions, even unoptimized. */
#define IS_PAIRED(in) (TGI_HAS_PAIRS && (in)->is_paired)

/* Keys are taken this many at a time. */
static int64_t grain(const work *in) {
    return IS_PAIRED(in) ? TGI_PAIRED : VEC_LANES;
}

static span whole_grains(const work *in, span keys) {
    return (span){keys.begin, (keys.end + grain(in) - 1) & -grain(in)};
}

static span joined(span a, span b) {
    if (!a.end || !b.end)
        return a.end ? a : b;
    return (span){tgi_min(a.begin, b.begin), tgi_max(a.end, b.end)};
}

/* What any of the rows sees, from the start of a grain. */
static span seen_by(const work *in, int64_t first, int64_t rows) {
    span all = {0};
    for (int64_t i = first; i < first + rows; i++)
        all = joined(all, in->rows[i].seen.keys);
    all.begin &= -grain(in);
    return all;
}

static uint64_t read_mask_word(const uint8_t *mask, int64_t stride, int64_t count) {
    if (!stride)
        return *mask ? UINT64_MAX >> (WORD - count) : 0;
    uint64_t bits = 0;
    int64_t i = 0;
    for (; stride == 1 && i + VEC_LANES <= count; i += VEC_LANES)
        bits |= (uint64_t)vec_nonzero_bytes(mask + i) << i;
    for (; i < count; i++)
        bits |= (uint64_t)(mask[i * stride] != 0) << i;
    return bits;
}

/* The offset of a row's first key of the chunk, in a mask or a bias. */
static int64_t score_offset(const work *in, const tg_view *view, const query *row) {
    return tgi_head_offset(view, in->part->batch, row->head, row->token) +
           in->first_key * view->strides[3];
}

static void read_mask(sight *seen, const uint8_t *mask, int64_t stride, int64_t count) {
    *seen = (sight){0};
    for (int64_t key = 0; key < count; key += WORD) {
        const uint64_t bits =
            read_mask_word(mask + key * stride, stride, tgi_min(count - key, WORD));
        if (!bits)
            continue;
        seen->bits[key / WORD] = bits;
        seen->has_gaps |= seen->keys.end != key || (bits & (bits + 1));
        seen->keys = joined(
            seen->keys, (span){key + __builtin_ctzll(bits), key + WORD - __builtin_clzll(bits)});
    }
}

/* Returns what any row sees. */
static span find_seen(work *in) {
    const tg_view *mask = in->attention->mask;
    const query *read = NULL; /* masks are mostly broadcast, so a row can often copy the last */
    for (query *row = in->rows; row < in->rows + in->part->rows; row++) {
        const int64_t count = tgi_max(tgi_min(row->reach - in->first_key, CHUNK), 0);
        if (!mask) {
            row->seen = (sight){.keys = {0, count}};
        } else if (read && read->reach == row->reach &&
                   score_offset(in, mask, read) == score_offset(in, mask, row)) {
            row->seen = read->seen;
        } else {
            read_mask(&row->seen, (const uint8_t *)mask->data + score_offset(in, mask, row),
                      mask->strides[3], count);
            read = row;
        }
    }
    return seen_by(in, 0, in->part->rows);
}

/* A bit for each key that is seen, from `key`, the start of a vector. */
VEC_INLINE uint32_t seen_lanes(const sight *seen, int64_t key) {
    if (seen->has_gaps)
        return (uint32_t)(seen->bits[key / WORD] >> key % WORD);
    return (1U << tgi_max(tgi_min(seen->keys.end - key, VEC_LANES), 0)) - 1;
}

/* The chunk's keys or values from `key` on. */
static tgi_tile entries_from(const work *in, const tg_view *view, int64_t key) {
    const int64_t offset =
        tgi_head_offset(view, in->part->batch, in->part->key_head, in->first_key + key);
    return (tgi_tile){(char *)view->data + offset * tgi_lane_size(view->dtype), view->strides[2],
                      1};
}

/* Where a key's lane starts, in panels [size, PANEL]. Unpacked, they all take the first's place. */
static float *transposed_key(const work *in, int64_t key) {
    const int64_t lane = key % PANEL, depth = in->attention->padded_size >> IS_PAIRED(in);
    return in->keys + (in->is_packed ? (key - lane) * depth : 0) + lane;
}

static tgi_upcoming upcoming_of(const work *in, const tg_view *view, int64_t head, int64_t key,
                                int64_t rows) {
    const int64_t size = tgi_lane_size(view->dtype);
    return (tgi_upcoming){(const char *)view->data +
                              tgi_head_offset(view, in->part->batch, head, key) * size,
                          rows, view->strides[2] * size, size};
}

/* The keys or values that this thread will most likely read next. */
static tgi_upcoming next_chunk(const work *in, const tg_view *view) {
    const int64_t head = in->part->key_head, key = in->first_key + CHUNK;
    if (key < in->reach)
        return upcoming_of(in, view, head, key, in->reach - key);
    if (head + 1 < view->shape[1] && !in->part->first_row)
        return upcoming_of(in, view, head + 1, 0, in->reach);
    return (tgi_upcoming){0};
}

static tgi_entries entries_in(const work *in, const tg_view *view, span keys,
                              tgi_upcoming upcoming) {
    return (tgi_entries){entries_from(in, view, keys.begin), view->dtype, keys.end - keys.begin,
                         view->shape[3], upcoming};
}

static void transpose_keys(const work *in, span keys) {
    const tg_view *view = in->attention->keys;
    for (int64_t key = keys.begin, end = 0; key < keys.end; key = end) {
        end = tgi_min(IS_PAIRED(in) ? key - key % PANEL + PANEL : key + VEC_LANES, keys.end);
        const tgi_entries entries =
            entries_in(in, view, (span){key, end},
                       upcoming_of(in, in->attention->values, in->part->key_head,
                                   in->first_key + key, end - key));
        if (IS_PAIRED(in))
            tgi_pair_keys(transposed_key(in, key), in->key_steps + key, &entries);
        else
            tgi_transpose_keys(transposed_key(in, key), &entries.rows, view->dtype, entries.count,
                               entries.size, &entries.upcoming);
    }
}

static tgi_tile widened_values(const work *in, int64_t key) {
    const int64_t stride = in->attention->padded_value_size;
    return (tgi_tile){in->values + (key >> IS_PAIRED(in)) * stride, stride, 1};
}

static void widen_values(const work *in, span keys) {
    const tg_view *view = in->attention->values;
    const tgi_tile to = widened_values(in, keys.begin), from = entries_from(in, view, keys.begin);
    if (IS_PAIRED(in)) {
        const tgi_entries entries = entries_in(in, view, keys, next_chunk(in, in->attention->keys));
        tgi_pair_values(to.data, in->value_steps + keys.begin, &entries);
    } else {
        tgi_widen_tile(&to, &from, view->dtype, keys.end - keys.begin, view->shape[3]);
    }
}

static void score(const work *in, int64_t first, int64_t rows, span keys) {
    const int64_t stride = in->attention->padded_size;
    tgi_small_product product = {.a = in->queries + first * stride,
                                 .c_stride = CHUNK,
                                 .a_stride = stride,
                                 .b_stride = PANEL,
                                 .depth = in->attention->keys->shape[3] >> IS_PAIRED(in),
                                 .row_steps = in->query_steps + first};
    for (int64_t key = keys.begin, end = 0; key < keys.end; key = end) {
        end = tgi_min(key - key % PANEL + PANEL, keys.end);
        if (!in->is_packed)
            transpose_keys(in, (span){key, end});
        product.c = in->scores + key;
        product.b = transposed_key(in, key);
        product.column_steps = in->key_steps + key;
        tgi_multiply_small(&product, rows,
                           (whole_grains(in, (span){key, end}).end - key) / VEC_LANES,
                           IS_PAIRED(in) ? TG_I16 : TG_F32);
    }
}

static void add_bias(const work *in, const query *row, float *scores) {
    const tg_view *view = in->attention->bias;
    const float *bias = (const float *)view->data + score_offset(in, view, row);
    int64_t key = row->seen.keys.begin & -VEC_LANES;
    if (!view->strides[3] && row->seen.keys.end && *bias == 0)
        return;
    const int64_t end = row->seen.keys.end;
    for (; view->strides[3] == 1 && key + VEC_LANES <= end; key += VEC_LANES)
        vec_store(scores + key, vec_load(scores + key) + vec_load(bias + key));
    if (view->strides[3] == 1 && key < end) {
        vec_store(scores + key, vec_load(scores + key) + vec_load_part(bias + key, end - key));
        return;
    }
    for (; key < end; key++)
        scores[key] += bias[key * view->strides[3]];
}

/* Sets the scores of unseen keys to minus infinity, and returns the largest that is not NaN. */
static float mask_scores(const query *row, float *scores, span keys) {
    const vec unseen = vec_broadcast(-INFINITY);
    vec largest = unseen;
    int64_t key = keys.begin;
    for (; !row->seen.has_gaps && key + VEC_LANES <= row->seen.keys.end; key += VEC_LANES)
        largest = vec_max(vec_load(scores + key), largest);
    for (; key < keys.end; key += VEC_LANES) {
        const vec_mask seen = vec_mask_from_bits(seen_lanes(&row->seen, key));
        const vec masked = vec_select(seen, vec_load(scores + key), unseen);
        vec_store(scores + key, masked);
        largest = vec_max(masked, largest);
    }
    return vec_max_lanes(largest);
}

/* Turns scores into weights, and returns their sum. */
static float weigh(float *scores, span keys, float largest) {
    const float shift = largest == -INFINITY ? 0 : largest;
    vec sum = vec_zero();
    for (int64_t key = keys.begin; key < keys.end; key += VEC_LANES) {
        const vec weights = vec_exp_weight(vec_load(scores + key) - shift);
        vec_store(scores + key, weights);
        sum += weights;
    }
    return vec_sum_lanes(sum);
}

static int64_t value_vectors(const tgi_attention *attention) {
    return tgi_whole_vectors(attention->values->shape[3]) / VEC_LANES;
}

static bool has_nan(const float *sums, int64_t vectors) {
    uint32_t lanes = 0;
    for (int64_t i = 0; i < vectors; i++)
        lanes |= vec_mask_bits(vec_is_nan(vec_load(sums + i * VEC_LANES)));
    return lanes;
}

/* A weight of 0 does not hide a value that is NaN or infinite, so this passes such keys over. */
static void sum_seen_values(const work *in, const query *row, const float *weights, float *sums) {
    const tg_view *view = in->attention->values;
    const int64_t size = view->shape[3];
    for (int64_t i = 0; i < size; i += VEC_LANES) {
        vec sum = vec_zero();
        for (int64_t key = row->seen.keys.begin; key < row->seen.keys.end; key++) {
            if (!(seen_lanes(&row->seen, key & -VEC_LANES) >> key % VEC_LANES & 1))
                continue;
            const char *value = entries_from(in, view, key).data;
            sum = vec_fma(vec_broadcast(weights[key]),
                          vec_load_part_as(value + i * tgi_lane_size(view->dtype), view->dtype,
                                           tgi_min(size - i, VEC_LANES)),
                          sum);
        }
        vec_store(sums + i, sum);
    }
}

static void sum_values(const work *in, int64_t first, int64_t rows, span keys, float *partials) {
    const tg_view *view = in->attention->values;
    const int64_t vectors = value_vectors(in->attention);
    const bool in_place =
        !in->is_packed && (view->dtype == TG_F32 ? view->shape[3] % VEC_LANES == 0
                                                 : TGI_HAS_HALVES && view->shape[3] % PANEL == 0);
    if (!in_place && !in->is_packed)
        widen_values(in, keys);
    const tgi_tile values =
        in_place ? entries_from(in, view, keys.begin) : widened_values(in, keys.begin);
    tgi_small_product product = {.c = partials,
                                 .a = in->scores + keys.begin,
                                 .b = values.data,
                                 .c_stride = in->partial_floats,
                                 .a_stride = CHUNK,
                                 .b_stride = values.row_stride,
                                 .depth = keys.end - keys.begin};
    float steps[TILE];
    if (IS_PAIRED(in)) {
        product.depth = (whole_grains(in, keys).end - keys.begin) / 2;
        tgi_pair_rows(in->codes, steps, product.a, in->value_steps + keys.begin, CHUNK, rows,
                      2 * product.depth);
        product.a = in->codes;
        product.row_steps = steps;
    } else if (first <= TILE) {
        product.upcoming = next_chunk(in, first ? view : in->attention->keys);
    }
    tgi_multiply_small(&product, rows, vectors,
                       IS_PAIRED(in) ? TG_I16
                       : in_place    ? view->dtype
                                     : TG_F32);
    for (int64_t i = 0; i < rows; i++) {
        float *sums = partials + i * in->partial_floats;
        if (has_nan(sums, vectors))
            sum_seen_values(in, &in->rows[first + i], in->scores + i * CHUNK, sums);
    }
}

/* Writes the partial results of up to TILE rows for the current chunk. */
static void attend_tile(const work *in, int64_t first, int64_t rows, float *partials) {
    const span keys = seen_by(in, first, rows);
    float *statistics = partials + in->attention->padded_value_size;
    score(in, first, rows, keys);
    for (int64_t i = 0; i < rows; i++) {
        if (in->attention->bias)
            add_bias(in, &in->rows[first + i], in->scores + i * CHUNK);
        statistics[i * in->partial_floats + LARGEST] =
            mask_scores(&in->rows[first + i], in->scores + i * CHUNK, whole_grains(in, keys));
    }
    for (int64_t i = 0; i < rows; i++, statistics += in->partial_floats)
        statistics[WEIGHT] =
            weigh(in->scores + i * CHUNK, whole_grains(in, keys), statistics[LARGEST]);
    if (keys.end)
        sum_values(in, first, rows, keys, partials);
}

/* Adds one partial result to another. One of weight 0 holds nothing else. */
static void merge(const tgi_attention *attention, float *total, const float *partial) {
    float *kept = total + attention->padded_value_size;
    const float *added = partial + attention->padded_value_size;
    const int64_t size = attention->values->shape[3];
    if (added[WEIGHT] == 0)
        return;
    if (kept[WEIGHT] == 0) {
        memcpy(total, partial, (size_t)tgi_partial_floats(attention) * sizeof *total);
        return;
    }
    const float largest = kept[LARGEST] > added[LARGEST] ? kept[LARGEST] : added[LARGEST];
    const vec factors = vec_exp_weight((vec){kept[LARGEST] - largest, added[LARGEST] - largest});
    for (int64_t i = 0; i < size; i += VEC_LANES)
        vec_store(total + i, vec_fma(vec_load(total + i), vec_broadcast(factors[0]),
                                     vec_load(partial + i) * factors[1]));
    kept[LARGEST] = largest;
    kept[WEIGHT] = kept[WEIGHT] * factors[0] + added[WEIGHT] * factors[1];
}

static void write_result(const tgi_attention *attention, int64_t batch, const query *row,
                         const float *total) {
    const tg_view *result = attention->result;
    float *to = (float *)result->data + tgi_head_offset(result, batch, row->head, row->token);
    const float weight = total[attention->padded_value_size + WEIGHT], scale = 1 / weight;
    for (int64_t i = 0; i < result->shape[3]; i += VEC_LANES) {
        /* The sign of a zero or a NaN is the one thing that can depend on the path taken. */
        vec mean = weight == 0 ? vec_zero() : vec_load(total + i) * scale + 0.0F;
        mean = vec_select(vec_is_nan(mean), vec_broadcast(NAN), mean);
        vec_store_up_to(to + i, mean, result->shape[3] - i);
    }
}

static void locate_rows(const tgi_attention *attention, const tgi_attention_part *part,
                        query *rows) {
    int64_t token = part->first_row / attention->group, member = part->first_row % attention->group;
    for (query *row = rows; row < rows + part->rows; row++) {
        row->head = part->key_head * attention->group + member;
        row->token = token;
        row->reach = tgi_keys_in_reach(attention, part->batch, token);
        if (++member == attention->group) {
            member = 0;
            token++;
        }
    }
}

static const float *row_in(const work *in, const tg_view *view, int64_t row) {
    return (const float *)view->data +
           tgi_head_offset(view, in->part->batch, in->rows[row].head, in->rows[row].token);
}

/* As a function, gcc would find that it has no effect, and drop its calls. */
VEC_INLINE void prefetch_tile(const work *in, const tg_view *view, int64_t first) {
    for (int64_t row = first; row < tgi_min(first + TILE, in->part->rows); row++)
        for (int64_t i = 0; i < view->shape[3]; i += TGI_ALIGNMENT / sizeof(float))
            vec_prefetch(row_in(in, view, row) + i);
}

static void scale_queries(work *in, int64_t first, int64_t rows) {
    const tg_view *view = in->attention->queries;
    const float scale = in->attention->scale;
    for (int64_t row = first; row < first + rows; row++) {
        const float *from = row_in(in, view, row);
        float *to = in->queries + row * in->attention->padded_size;
        for (int64_t i = 0; i < view->shape[3]; i += VEC_LANES)
            vec_store(to + i, vec_load_up_to(from + i, view->shape[3] - i) * scale);
    }
    if (IS_PAIRED(in)) {
        float *scaled = in->queries + first * view->shape[3];
        tgi_pair_rows(scaled, in->query_steps + first, scaled, NULL, view->shape[3], rows,
                      view->shape[3]);
    }
    prefetch_tile(in, view, first + TILE);
}

/*
 * Adds the current chunk to the `totals` of all rows, by way of room for one tile's `partials`.
 * Queries are read and results written tile by tile, so that the waits for memory overlap work.
 */
static void attend_chunk(work *in, float *totals, float *partials, bool is_first, bool is_last) {
    if (is_first)
        prefetch_tile(in, in->attention->queries, 0);
    const span keys = find_seen(in);
    if (in->is_packed && keys.end) {
        transpose_keys(in, keys);
        widen_values(in, keys);
    }
    for (int64_t first = 0; first < in->part->rows; first += TILE) {
        const int64_t rows = tgi_min(in->part->rows - first, TILE);
        float *total = totals + first * in->partial_floats;
        if (is_first)
            scale_queries(in, first, rows);
        if (is_last)
            prefetch_tile(in, in->attention->result, first);
        attend_tile(in, first, rows, is_first ? total : partials);
        for (int64_t i = 0; i < rows; i++, total += in->partial_floats) {
            if (!is_first)
                merge(in->attention, total, partials + i * in->partial_floats);
            if (is_last)
                write_result(in->attention, in->part->batch, &in->rows[first + i], total);
        }
    }
}

void tgi_attend(const tgi_attention *attention, const tgi_attention_part *part) {
    const tgi_attention_layout layout = tgi_attention_layout_of(attention);
    work in; /* not zeroed, since most of its rows may go unused */
    in.attention = attention;
    in.part = part;
    in.first_key = part->chunk * CHUNK;
    in.partial_floats = tgi_partial_floats(attention);
    in.is_packed = part->rows > TILE;
    in.is_paired = attention->may_round;
    in.codes = part->scratch + layout.codes;
    in.key_steps = part->scratch + layout.steps;
    in.value_steps = in.key_steps + CHUNK;
    in.scores = part->scratch + layout.scores;
    in.queries = part->scratch + layout.queries;
    in.keys = part->scratch + layout.keys;
    in.values = part->scratch + layout.values;
    locate_rows(attention, part, in.rows);
    in.reach = 0;
    for (int64_t row = 0; row < part->rows; row++)
        in.reach = tgi_max(in.reach, in.rows[row].reach);
    if (part->partials) {
        attend_chunk(&in, part->partials, NULL, true, false);
        return;
    }
    do {
        attend_chunk(&in, part->scratch + layout.totals, part->scratch + layout.partials,
                     !in.first_key, in.first_key + CHUNK >= in.reach);
        in.first_key += CHUNK;
    } while (in.first_key < in.reach);
}

void tgi_attend_merge(const tgi_attention *attention, const tgi_attention_part *part,
                      int64_t chunk_count) {
    const int64_t floats = tgi_partial_floats(attention);
    for (int64_t chunk = 1; chunk < chunk_count; chunk++)
        for (int64_t row = 0; row < part->rows; row++)
            merge(attention, part->partials + row * floats,
                  part->partials + (chunk * part->rows + row) * floats);
    query rows[TGI_ATTENTION_ROWS];
    locate_rows(attention, part, rows);
    for (int64_t row = 0; row < part->rows; row++)
        write_result(attention, part->batch, &rows[row], part->partials + row * floats);
}
