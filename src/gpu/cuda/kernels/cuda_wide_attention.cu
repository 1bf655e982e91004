/*
 * Attention and its gradients in f32, for heads of SIZE. A warp owns 16 queries, or 16 keys, and
 * the others stream past in tiles of STREAMED, of which it takes 32 at a time. Nothing of the size
 * of the scores is stored, and each result has one owner, so no atomics are needed.
 */

constexpr int OWNED = TGI_OWNED_ROWS, THREADS = OWNED / 16 * TGI_WARP;
constexpr int PITCH = SIZE + 4, FEATURES = SIZE / 16;
constexpr bool CAN_HIDE = HAS_POSITIONS || HAS_MASK;

FUNCTION float exp_of(float x) {
    return exp2f(x * 1.44269504F);
}

/* 16 rows by 16 * COUNT columns. A lane has rows g and g + 8, and columns 2t and 2t + 1 of 8. */
template <int COUNT> struct sheet {
    float at[COUNT][2][4];

    __device__ __forceinline__ float &operator[](int i) {
        return at[i / 8][i / 4 % 2][i % 4];
    }
};

FUNCTION int half_of(int element) {
    return element / 2 % 2;
}

FUNCTION int column_of(int element) {
    return element / 4 * 8 + threadIdx.x % 4 * 2 + element % 2;
}

/* Among the block's own. */
FUNCTION int own_row(int half) {
    return threadIdx.x / TGI_WARP * 16 + threadIdx.x % TGI_WARP / 4 + 8 * half;
}

FUNCTION float *row_at(const tgi_strided &array, int batch, int head, int64_t token) {
    return (float *)array.data + batch * array.strides[0] + head * array.strides[1] +
           token * array.strides[2];
}

template <int ROWS>
FUNCTION void start_rows(float *tile, const tgi_strided &array, int batch, int head, int first,
                         int end) {
    start_tile<ROWS, SIZE, PITCH, THREADS>(tile, row_at(array, batch, head, first),
                                           array.strides[2], end - first, SIZE);
}

FUNCTION void await_rows() {
    close_copy_group();
    await_copy_groups<0>();
    __syncthreads();
}

/* How many keys a query sees. */
FUNCTION int reach_of(const tgi_wide_attention_args &args, int batch, int token) {
    if (token >= args.tokens || !HAS_POSITIONS)
        return token < args.tokens ? args.key_count : 0;
    const int64_t position =
        ((const int64_t *)args.positions
             .data)[batch * args.positions.strides[0] + token * args.positions.strides[1]];
    return (int)max(min(position, args.key_count - 1LL), -1LL) + 1;
}

/* What the mask and the bias say of one head. They are read only within a query's reach. */
struct sight {
    const tgi_wide_attention_args &args;
    int batch, head;

    template <typename T> __device__ T read(const tgi_strided &array, int token, int key) const {
        return ((const T *)array.data)[batch * array.strides[0] + head * array.strides[1] +
                                       token * array.strides[2] + key * array.strides[3]];
    }

    __device__ __forceinline__ bool sees(int token, int reach, int key) const {
        return key < reach && (!HAS_MASK || read<uint8_t>(args.mask, token, key));
    }

    __device__ __forceinline__ float score(float product, int token, int key) const {
        return HAS_BIAS ? fma(product, args.scale, read<float>(args.bias, token, key))
                        : product * args.scale;
    }
};

/* Hidden keys and values are multiplied by 0, which must not make NaN. */
FUNCTION uint32_t finite_part(uint32_t bits) {
    return CAN_HIDE && !(fabs(f32_from_bits(bits)) < INFINITY) ? 0 : bits;
}

FUNCTION uint4 finite_part(uint4 v) {
    return make_uint4(finite_part(v.x), finite_part(v.y), finite_part(v.z), finite_part(v.w));
}

enum cleaning { CLEAN_NOTHING, CLEAN_OWN, CLEAN_OTHERS };

/* The products of the warp's own rows with 32 others. */
template <cleaning CLEANS> FUNCTION sheet<2> compare(const float *own, const float *others) {
    sheet<2> sums = {}, rests = {};
    UNROLL
    for (int term = 0; term < SIZE; term += 8) {
        const uint4 mine = load_fragment<false, PITCH>(own, threadIdx.x / TGI_WARP * 16, term);
        const fragment a = split(CLEANS == CLEAN_OWN ? finite_part(mine) : mine);
        UNROLL
        for (int i = 0; i < 2; i++) {
            const uint4 b = load_fragment<false, PITCH>(others, 16 * i, term);
            multiply(sums.at[i], rests.at[i], a,
                     split(CLEANS == CLEAN_OTHERS ? finite_part(b) : b));
        }
    }
    UNROLL
    for (int i = 0; i < 16; i++)
        sums[i] = join(sums[i], rests[i]);
    return sums;
}

/*
 * Adds `weights` times 32 rows. The terms go in the order in which lanes hold the weights. It tells
 * whether cleaning changed anything.
 */
template <cleaning CLEANS>
FUNCTION bool mix(sheet<FEATURES> &sums, sheet<2> &weights, const float *rows) {
    fragment a[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        a[i] = split(
            bits_of(weights[4 * i], weights[4 * i + 2], weights[4 * i + 1], weights[4 * i + 3]));
    bool has_cleaned = false;
    UNROLL
    for (int feature = 0; feature < FEATURES; feature++) {
        sheet<1> part = {}, rest = {};
        UNROLL
        for (int i = 0; i < 4; i++) {
            const float *at = rows + (8 * i + threadIdx.x % 4 * 2) * PITCH + 16 * feature +
                              threadIdx.x % TGI_WARP / 4;
            const uint4 raw = bits_of(at[0], at[8], at[PITCH], at[PITCH + 8]);
            const uint4 b = CLEANS == CLEAN_OTHERS ? finite_part(raw) : raw;
            has_cleaned |= (b.x != raw.x) | (b.y != raw.y) | (b.z != raw.z) | (b.w != raw.w);
            multiply(part.at[0], rest.at[0], a[i], split(b));
        }
        UNROLL
        for (int i = 0; i < 8; i++)
            sums[8 * feature + i] += join(part[i], rest[i]);
    }
    return has_cleaned;
}

FUNCTION void store_rows(const tgi_strided &array, int batch, int head, int first, int end,
                         sheet<FEATURES> &sums, const float factors[2]) {
    UNROLL
    for (int i = 0; i < 8 * FEATURES; i++)
        if (first + own_row(half_of(i)) < end)
            row_at(array, batch, head, first + own_row(half_of(i)))[column_of(i)] =
                sums[i] * factors[half_of(i)];
}

/* The state of an online softmax, for a lane's two rows. */
struct softmax {
    int tokens[2], reaches[2];
    float peaks[2] = {-INFINITY, -INFINITY}, totals[2] = {};

    /* A bit for each element of a sheet of keys. */
    __device__ __forceinline__ uint32_t find_seen(const sight &view, int first_key) const {
        uint32_t seen = 0;
        UNROLL
        for (int i = 0; i < 16; i++)
            seen |= view.sees(tokens[half_of(i)], reaches[half_of(i)], first_key + column_of(i))
                    << i;
        return seen;
    }

    /* Turns products into weights, and fades the sums so far to match. */
    __device__ __forceinline__ void weigh(const sight &view, sheet<2> &scores, int first_key,
                                          uint32_t seen, sheet<FEATURES> &sums) {
        float highest[2] = {peaks[0], peaks[1]}, fading[2];
        UNROLL
        for (int i = 0; i < 16; i++) {
            scores[i] = seen >> i & 1
                            ? view.score(scores[i], tokens[half_of(i)], first_key + column_of(i))
                            : -INFINITY;
            highest[half_of(i)] = fmax(highest[half_of(i)], scores[i]);
        }
        UNROLL
        for (int half = 0; half < 2; half++) {
            const float old = peaks[half];
            peaks[half] = lanes_max<4>(highest[half]);
            fading[half] = exp_of(old - origin(half));
            totals[half] *= fading[half];
        }
        UNROLL
        for (int i = 0; i < 16; i++)
            totals[half_of(i)] += scores[i] = exp_of(scores[i] - origin(half_of(i)));
        UNROLL
        for (int i = 0; i < 8 * FEATURES; i++)
            sums[i] *= fading[half_of(i)];
    }

    __device__ __forceinline__ float origin(int half) const {
        return peaks[half] == -INFINITY ? 0 : peaks[half];
    }

    __device__ __forceinline__ float inverse_total(int half) const {
        const float total = lanes_sum<4>(totals[half]);
        return total == 0 ? 0 : 1 / total;
    }
};

/* Adds what `finite_part` took from the values that each query sees. */
FUNCTION void restore_values(const sight &view, int key_head, const softmax &state,
                             sheet<FEATURES> &sums) {
#pragma unroll 1
    for (int key = 0; key < max(state.reaches[0], state.reaches[1]); key++) {
        UNROLL
        for (int i = 0; i < 8 * FEATURES; i++) {
            const float value = row_at(view.args.values, view.batch, key_head, key)[column_of(i)];
            if (!(fabs(value) < INFINITY) &&
                view.sees(state.tokens[half_of(i)], state.reaches[half_of(i)], key))
                sums[i] += value;
        }
    }
}

FUNCTION float *statistics_of(const tgi_wide_attention_args &args, int batch, int head, int token) {
    return POINTER(float, statistics) +
           (((int64_t)batch * args.heads + head) * args.tokens + token) * TGI_QUERY_STATISTICS;
}

/* A block of queries gives their results or, going backward, their gradients and statistics. */
template <bool IS_BACKWARD> FUNCTION void follow_queries(const tgi_wide_attention_args &args) {
    float *const keys = (float *)shared_memory, *const values = keys + STREAMED * PITCH;
    float *const queries = values + STREAMED * PITCH, *const cotangents = queries + OWNED * PITCH;
    /* The last queries mostly see the most keys, so they start first. */
    const int heads = args.batch * args.heads;
    const int first = ((args.tokens - 1) / OWNED - (int)(blockIdx.x / heads)) * OWNED;
    const int batch = blockIdx.x % heads / args.heads, head = blockIdx.x % args.heads;
    const int key_head = head / args.sharers;
    const sight view = {args, batch, head};
    await_inputs();
    start_rows<OWNED>(queries, args.queries, batch, head, first, args.tokens);
    if (IS_BACKWARD)
        start_rows<OWNED>(cotangents, args.cotangents, batch, head, first, args.tokens);
    start_rows<STREAMED>(keys, args.keys, batch, key_head, 0, args.key_count);
    start_rows<STREAMED>(values, args.values, batch, key_head, 0, args.key_count);
    softmax state;
    float levels[2] = {};
    UNROLL
    for (int half = 0; half < 2; half++) {
        const int token = state.tokens[half] = first + own_row(half);
        state.reaches[half] = reach_of(args, batch, token);
        UNROLL
        for (int i = threadIdx.x % 4, turn = 0; IS_BACKWARD && turn < SIZE / 4; turn++, i += 4)
            if (token < args.tokens)
                levels[half] = fma(row_at(args.cotangents, batch, head, token)[i],
                                   row_at(args.result, batch, head, token)[i], levels[half]);
        levels[half] = lanes_sum<4>(levels[half]);
    }
    const int reach = lanes_max<TGI_WARP>(max(state.reaches[0], state.reaches[1]));
    sheet<FEATURES> sums = {};
    bool has_cleaned = false;
    for (int tile = 0;;) {
        await_rows();
#pragma unroll 1
        for (int key = 0; key < STREAMED && tile + key < reach; key += 32) {
            const uint32_t seen = state.find_seen(view, tile + key);
            if (HAS_MASK && __all_sync(~0U, !seen))
                continue;
            sheet<2> weights = compare<CLEAN_NOTHING>(queries, keys + key * PITCH);
            state.weigh(view, weights, tile + key, seen, sums);
            if (IS_BACKWARD) {
                sheet<2> slopes = compare<CLEAN_OTHERS>(cotangents, values + key * PITCH);
                UNROLL
                for (int i = 0; i < 16; i++)
                    weights[i] = seen >> i & 1 ? weights[i] * (slopes[i] - levels[half_of(i)]) : 0;
            }
            has_cleaned |=
                mix<CLEAN_OTHERS>(sums, weights, (IS_BACKWARD ? keys : values) + key * PITCH);
        }
        tile += STREAMED;
        if (tile >= args.key_count || !__syncthreads_or(tile < reach))
            break;
        start_rows<STREAMED>(keys, args.keys, batch, key_head, tile, args.key_count);
        start_rows<STREAMED>(values, args.values, batch, key_head, tile, args.key_count);
    }
    float factors[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
        const float inverse = state.inverse_total(half);
        factors[half] = IS_BACKWARD ? inverse * args.scale : inverse == 0 ? 1 : inverse;
        if (IS_BACKWARD && threadIdx.x % 4 == 0 && first + own_row(half) < args.tokens)
            *(float4 *)statistics_of(args, batch, head, first + own_row(half)) = make_float4(
                state.origin(half), inverse, levels[half], __int_as_float(state.reaches[half]));
    }
    if (!IS_BACKWARD && lanes_max<TGI_WARP>((int)has_cleaned))
        restore_values(view, key_head, state, sums);
    store_rows(IS_BACKWARD ? args.gradients[0] : args.result, batch, head, first, args.tokens, sums,
               factors);
}

#if !HAS_COTANGENTS

ENTRY(attend, tgi_wide_attention_args, THREADS) {
    start_next_kernel();
    follow_queries<false>(args);
}

#else

ENTRY(differentiate_queries, tgi_wide_attention_args, THREADS) {
    start_next_kernel();
    follow_queries<true>(args);
}

/* A query's statistics lie in the padding of its row: origin, inverse total, level and reach. */
FUNCTION float4 statistics_in(const float *queries, int query) {
    return *(const float4 *)(queries + query * PITCH + SIZE);
}

/* What 32 queries add to the gradients of the warp's keys and values. */
FUNCTION void meet_queries(const sight &view, const float *keys, int first_key,
                           const float *queries, int first_token, sheet<FEATURES> sums[2]) {
    const float *values = keys + OWNED * PITCH, *cotangents = queries + STREAMED * PITCH;
    sheet<2> weights = compare<CLEAN_NOTHING>(keys, queries);
    sheet<2> slopes = compare<CLEAN_OWN>(values, cotangents);
    UNROLL
    for (int i = 0; i < 16; i++) {
        const float4 query = statistics_in(queries, column_of(i));
        const int token = first_token + column_of(i), key = first_key + own_row(half_of(i));
        const bool is_seen = view.sees(token, (int)f32_bits(query.w), key);
        weights[i] = is_seen ? exp_of(view.score(weights[i], token, key) - query.x) * query.y : 0;
        slopes[i] = is_seen ? weights[i] * (slopes[i] - query.z) : 0;
    }
    mix<CLEAN_NOTHING>(sums[0], slopes, queries);
    mix<CLEAN_NOTHING>(sums[1], weights, cotangents);
}

ENTRY(differentiate_keys, tgi_wide_attention_args, THREADS) {
    start_next_kernel();
    float *const queries = (float *)shared_memory, *const keys = queries + 2 * STREAMED * PITCH;
    const int key_heads = args.key_heads, heads = args.batch * key_heads;
    const int first = blockIdx.x / heads * OWNED, warp_first = first + threadIdx.x / TGI_WARP * 16;
    const int batch = blockIdx.x % heads / key_heads, key_head = blockIdx.x % key_heads;
    await_inputs();
    start_rows<OWNED>(keys, args.keys, batch, key_head, first, args.key_count);
    start_rows<OWNED>(keys + OWNED * PITCH, args.values, batch, key_head, first, args.key_count);
    sheet<FEATURES> sums[2] = {};
    for (int head = key_head * args.sharers; head < (key_head + 1) * args.sharers; head++) {
        for (int tile = 0; tile < args.tokens; tile += STREAMED) {
            const bool is_seen =
                args.tokens <= STREAMED ||
                (threadIdx.x < STREAMED && reach_of(args, batch, tile + threadIdx.x) > first);
            if (!__syncthreads_or(is_seen))
                continue;
            start_rows<STREAMED>(queries, args.queries, batch, head, tile, args.tokens);
            start_rows<STREAMED>(queries + STREAMED * PITCH, args.cotangents, batch, head, tile,
                                 args.tokens);
            if (threadIdx.x < STREAMED)
                start_copy(queries + threadIdx.x * PITCH + SIZE,
                           statistics_of(args, batch, head, tile + threadIdx.x),
                           tile + threadIdx.x < args.tokens);
            await_rows();
#pragma unroll 1
            for (int query = 0; query < STREAMED; query += 32)
                if (!__all_sync(
                        ~0U,
                        (int)f32_bits(statistics_in(queries, query + threadIdx.x % TGI_WARP).w) <=
                            warp_first))
                    meet_queries({args, batch, head}, keys, first, queries + query * PITCH,
                                 tile + query, sums);
        }
    }
    await_rows();
    const float factors[2][2] = {{args.scale, args.scale}, {1, 1}};
    UNROLL
    for (int i = 0; i < 2; i++)
        store_rows(args.gradients[1 + i], batch, key_head, first, args.key_count, sums[i],
                   factors[i]);
}

#endif
