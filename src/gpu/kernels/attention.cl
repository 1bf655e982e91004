/*
 * Attention with an online softmax, for f32 queries. Needs DTYPE, that of the keys and values.
 * Each query has LANES threads, which take a key each for the scores, and then features.
 */

enum {
    QUERIES = TGI_ATTENTION_QUERIES,
    LANES = TGI_GROUP_SIZE / QUERIES,
    SPAN = TGI_ATTENTION_FEATURES / LANES,
    DEPTH = 64,
    PITCH = DEPTH + 1, /* so that keys start in different banks */
};

/* The weight of a key that the query does not see. Its value must not even be multiplied by 0. */
#define UNSEEN (-1.0F)

/* How many keys the query numbered `row` may see. Those of a key head go token by token. */
FUNCTION int64_t reach_of(ARGS const tgi_attention_arguments *args,
                          GLOBAL const int64_t *positions, int64_t batch, int64_t row) {
    split_off(&row, args->sharers);
    if (row >= args->tokens)
        return 0;
    if (!args->has_positions)
        return args->key_count;
    const int64_t position = positions[row_offset(args->position_strides, batch, 0, row)];
    return position < 0 ? 0 : smaller(position, args->key_count - 1) + 1;
}

FUNCTION void load_keys(LOCAL float *tile, GLOBAL const TYPE(DTYPE) * keys, int64_t stride,
                        int count, int depth, int worker) {
    const int feature = worker % DEPTH;
    for (int key = worker / DEPTH; key < count && feature < depth; key += TGI_GROUP_SIZE / DEPTH)
        tile[key * PITCH + feature] = LOAD(DTYPE)(keys[key * stride + feature]);
}

/* Where keys can be hidden, an infinity that is seen shows even if its weight is 0. */
FUNCTION float weigh(float value, float weight, bool can_hide) {
    return can_hide && isinf(value) && !isnan(weight) ? value : value * weight;
}

/* Adds the weighted values to a thread's features, of which those below `features` exist. */
FUNCTION float mix_values(PRIVATE float *sums, LOCAL const float *weights, int count,
                          GLOBAL const TYPE(DTYPE) * values, int64_t stride, int64_t features,
                          bool can_hide) {
    float total = 0;
    for (int key = 0; key < count; key++) {
        const float weight = weights[key];
        if (weight == UNSEEN)
            continue;
        total += weight;
#pragma unroll
        for (int i = 0; i < SPAN; i++)
            if (i * LANES < features)
                sums[i] += weigh(LOAD(DTYPE)(values[key * stride + i * LANES]), weight, can_hide);
    }
    return total;
}

KERNEL(attention, tgi_attention_arguments) {
    SHARED float tile[LANES * PITCH], scores[QUERIES][LANES], weights[QUERIES][LANES];
    GLOBAL const int64_t *positions = POINTER(const int64_t, positions);
    const int slot = THREAD_INDEX / LANES, lane = THREAD_INDEX % LANES;
    int64_t batch = GROUP_INDEX;
    const int64_t feature = split_off(&batch, args.feature_blocks) * TGI_ATTENTION_FEATURES + lane;
    const int64_t first_row = split_off(&batch, args.query_blocks) * QUERIES;
    const int64_t key_head = split_off(&batch, args.key_heads);
    int64_t token = first_row + slot;
    const int64_t head = key_head * args.sharers + split_off(&token, args.sharers);
    const int64_t reach = reach_of(&args, positions, batch, first_row + slot);
    int64_t group_reach = 0;
#pragma unroll 1
    for (int i = 0; i < QUERIES; i++) {
        const int64_t other = reach_of(&args, positions, batch, first_row + i);
        group_reach = other > group_reach ? other : group_reach;
    }

    GLOBAL const float *query =
        POINTER(const float, queries) + row_offset(args.query_strides, batch, head, token);
    const int64_t mask_row = row_offset(args.mask_strides, batch, head, token);
    const int64_t bias_row = row_offset(args.bias_strides, batch, head, token);
    const bool can_hide = args.has_positions || args.has_mask;
    float peak = -INFINITY, total = 0, sums[SPAN] = {0};
    for (int64_t first = 0; first < group_reach; first += LANES) {
        const int64_t key = first + lane;
        const int count = (int)smaller(LANES, group_reach - first);
        const bool is_seen =
            key < reach &&
            (!args.has_mask ||
             POINTER(const uint8_t, mask)[mask_row + key * args.mask_strides.feature]);
        GLOBAL const TYPE(DTYPE) *keys =
            POINTER(const TYPE(DTYPE), keys) + row_offset(args.key_strides, batch, key_head, first);
        float score = 0;
        for (int64_t done = 0; done < args.size; done += DEPTH) {
            const int depth = (int)smaller(DEPTH, args.size - done);
            load_keys(tile, keys + done, args.key_strides.token, count, depth, THREAD_INDEX);
            BARRIER();
            for (int i = 0; is_seen && i < depth; i++)
                score = fma(query[done + i], tile[lane * PITCH + i], score);
            BARRIER();
        }
        score *= args.scale;
        if (is_seen && args.has_bias)
            score += POINTER(const float, bias)[bias_row + key * args.bias_strides.feature];
        scores[slot][lane] = is_seen ? score : -INFINITY;
        BARRIER();

        const float old_peak = peak;
        for (int i = 0; i < count; i++)
            peak = fmax(peak, scores[slot][i]);
        const float origin = peak == -INFINITY ? 0 : peak, fading = exp(old_peak - origin);
        weights[slot][lane] = is_seen ? exp(score - origin) : UNSEEN;
        BARRIER();

#pragma unroll
        for (int i = 0; i < SPAN; i++)
            sums[i] = weigh(sums[i], fading, can_hide);
        GLOBAL const TYPE(DTYPE) *values = POINTER(const TYPE(DTYPE), values) +
                                           row_offset(args.value_strides, batch, key_head, first);
        total = total * fading + mix_values(sums, weights[slot], count, values + feature,
                                            args.value_strides.token, args.value_size - feature,
                                            can_hide);
    }
    GLOBAL float *result =
        POINTER(float, result) + row_offset(args.result_strides, batch, head, token) + feature;
#pragma unroll
    for (int i = 0; i < SPAN; i++)
        if (token < args.tokens && feature + i * LANES < args.value_size)
            result[i * LANES] = total == 0 ? sums[i] : sums[i] / total;
}
