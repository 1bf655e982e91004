/*
 * Attention over 16-bit keys and values, on tensor cores. The host defines SIZE and the dtypes KEY
 * and RESULT. A query or a weight is the sum of PARTS values of KEY, which keeps f32's precision if
 * they are enough.
 *
 * The rows of one head of keys are its tokens times its query heads, so each key is read once for
 * all of those. A block takes ROW_WARPS times 16 rows. Its keys pass through shared memory a tile
 * at a time, and each of KEY_WARPS takes a part of the tile. Long keys are also split among blocks,
 * by the positions on the device; the last block to finish merges them.
 *
 * With PLACES each sequence has one token, and this also does its rope and appends it to the cache.
 */

constexpr int WARPS = ROW_WARPS * KEY_WARPS;
constexpr int THREADS = WARPS * TGI_WARP;
constexpr int ROWS = ROW_WARPS * TGI_TILE;
constexpr int TILE_KEYS = KEY_WARPS * WARP_KEYS;
constexpr int KEY_STRIDE = 2 * SIZE + TGI_ROW_PADDING;
constexpr int TILE_BYTES = TILE_KEYS * KEY_STRIDE;
/* A partial result for a row: its weighted values, then the peak score and the sum of weights. */
constexpr int PARTIAL = SIZE + 4;

#define PACK JOIN(pack_, KEY)
#define MULTIPLY_KEYS JOIN(multiply_, KEY)

struct block_work {
    int batch, kv_head, first_row, split;
    int index; /* the same for all splits */
    const uint16_t *keys, *values;
};

FUNCTION block_work find_work(const tgi_flash_args &args) {
    block_work work;
    work.split = blockIdx.x % args.splits;
    work.index = blockIdx.x / args.splits;
    /* Late rows see the most keys, so they go first. */
    const int heads = gridDim.x / args.splits / args.row_blocks;
    work.first_row = (args.row_blocks - 1 - work.index / heads) * ROWS;
    work.batch = work.index % heads / args.kv_heads;
    work.kv_head = work.index % args.kv_heads;
    work.keys = (const uint16_t *)args.keys.data + work.batch * args.keys.strides[0] +
                work.kv_head * args.keys.strides[1];
    work.values = (const uint16_t *)args.values.data + work.batch * args.values.strides[0] +
                  work.kv_head * args.values.strides[1];
    return work;
}

FUNCTION int64_t row_offset(const tgi_flash_args &args, const block_work &work,
                            const tgi_strided &array, uint32_t row) {
    if (PLACES)
        return work.batch * array.strides[0] + (work.kv_head * args.group + row) * array.strides[1];
    return work.batch * array.strides[0] +
           (work.kv_head * args.group + row % args.group) * array.strides[1] +
           row / args.group * array.strides[2];
}

/* NULL without positions. Rows past the end repeat the last. */
FUNCTION const int64_t *position_of(const tgi_flash_args &args, const block_work &work, int row) {
    const int64_t *positions = (const int64_t *)args.positions.data;
    const uint32_t token = PLACES ? 0 : (uint32_t)min(row, args.rows - 1) / args.group;
    return PLACES || positions ? positions + work.batch * args.positions.strides[0] +
                                     token * args.positions.strides[1]
                               : nullptr;
}

FUNCTION int keys_seen(const tgi_flash_args &args, const int64_t *position) {
    return position ? (int)max(min(*position, args.key_count - 1LL) + 1, 0LL) : args.key_count;
}

/* Keys from `end` on become zeros. */
FUNCTION void start_tile(const tgi_flash_args &args, const block_work &work, int first, int end,
                         char *tile) {
    constexpr int PIECES = SIZE / 8;
    UNROLL
    for (int i = 0; i < ceil_div(TILE_KEYS * PIECES, THREADS); i++) {
        const int piece = i * THREADS + threadIdx.x, key = first + piece / PIECES;
        if (TILE_KEYS * PIECES % THREADS && piece >= TILE_KEYS * PIECES)
            break;
        UNROLL
        for (int part = 0; part < 2; part++) {
            const uint16_t *from = (part ? work.values : work.keys) + piece % PIECES * 8 +
                                   min(key, end - 1) * (part ? args.values : args.keys).strides[2];
            char *to = tile + part * TILE_BYTES + piece / PIECES * KEY_STRIDE + piece % PIECES * 16;
            if (IS_ALIGNED) {
                start_copy(to, from, key < end);
                continue;
            }
#pragma unroll 1
            for (int j = 0; j < 8; j++)
                ((uint16_t *)to)[j] = key < end ? from[j] : 0;
        }
    }
}

/* Rope, over the two halves of a head. */
FUNCTION void turn(const tgi_flash_args &args, const block_work &work, int pair, float &first,
                   float &second) {
    const float cosine =
        POINTER(const float, cosines.data)[work.batch * args.cosines.strides[0] + pair];
    const float sine = POINTER(const float, sines.data)[work.batch * args.sines.strides[0] + pair];
    const float turned = first * cosine - second * sine;
    second = second * cosine + first * sine;
    first = turned;
}

/* Each of the first SIZE threads has a pair of features: of the new key, and then of the new value.
 */
struct new_pair {
    int part, pair;
    uint32_t bits;
};

FUNCTION new_pair read_new_pair(const tgi_flash_args &args, const block_work &work) {
    new_pair own = {threadIdx.x >= SIZE / 2, (int)threadIdx.x % (SIZE / 2)};
    const tgi_strided &source = own.part ? args.new_values : args.new_keys;
    const float *from = (const float *)source.data + work.batch * source.strides[0] +
                        work.kv_head * source.strides[1] + own.pair;
    const float first = from[0], second = from[SIZE / 2];
    float turned[2] = {first, second};
    turn(args, work, own.pair, turned[0], turned[1]);
    own.bits = own.part ? PACK(first, second) : PACK(turned[0], turned[1]);
    return own;
}

/* Nothing is appended if any sequence's position is bad. */
FUNCTION bool are_all_within(const tgi_flash_args &args) {
    bool is_within = true;
    for (int i = threadIdx.x % TGI_WARP; i < args.batch; i += TGI_WARP)
        is_within &=
            (uint64_t)POINTER(const int64_t, positions.data)[i * args.positions.strides[0]] <
            args.key_count;
    return __all_sync(~0U, is_within);
}

/* Into the cache, and into the tile that was read from it, whose last key is the new one. */
FUNCTION void place_new_pair(const tgi_flash_args &args, const block_work &work,
                             const new_pair &own, int key, char *tile) {
    uint16_t *const places[] = {
        (uint16_t *)(own.part ? work.values + key * args.values.strides[2]
                              : work.keys + key * args.keys.strides[2]),
        (uint16_t *)(tile + own.part * TILE_BYTES + key % TILE_KEYS * KEY_STRIDE)};
    UNROLL
    for (int i = 0; i < 2 && threadIdx.x < SIZE; i++)
        places[i][own.pair] = own.bits, places[i][own.pair + SIZE / 2] = own.bits >> 16;
    __syncthreads();
}

/* One lane's share of 16 rows: rows g and g + 8. Scores are in units of log 2. */
struct row_state {
    uint4 queries[SIZE / 16][PARTS];
    int seen[2];
    float peak[2], sum[2];
    float mixed[SIZE / 8][4];
};

FUNCTION float exp2_quickly(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* What scores are measured from. A row that has seen nothing gets weights of 0. */
FUNCTION float baseline(float peak) {
    return peak == -INFINITY ? 0 : peak;
}

/* A left factor, from this lane's share of its two halves of 8 columns. */
FUNCTION void split_factor(const float low[4], const float high[4], uint4 parts[PARTS]) {
    float left[8] = {low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
    UNROLL
    for (int part = 0; part < PARTS; part++) {
        uint32_t pairs[4];
        UNROLL
        for (int i = 0; i < 4; i++) {
            pairs[i] = PACK(left[2 * i], left[2 * i + 1]);
            left[2 * i] -= LOAD(KEY)(pairs[i]);
            left[2 * i + 1] -= LOAD(KEY)(pairs[i] >> 16);
        }
        parts[part] = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
    }
}

/* `b` is two right factors. */
FUNCTION void multiply_parts(float low[4], float high[4], const uint4 parts[PARTS], uint4 b) {
    UNROLL
    for (int part = PARTS - 1; part >= 0; part--) {
        MULTIPLY_KEYS(low, parts[part], b.x, b.y);
        MULTIPLY_KEYS(high, parts[part], b.z, b.w);
    }
}

FUNCTION void attend(row_state &state, const char *keys, int first_key, float scale) {
    const int lane = threadIdx.x % TGI_WARP;
    float scores[WARP_KEYS / 8][4] = {};
    UNROLL
    for (int key = 0; key < WARP_KEYS; key += 16) {
        const char *row = keys + (key + lane % 8 + lane / 16 * 8) * KEY_STRIDE + lane / 8 % 2 * 16;
        UNROLL
        for (int i = 0; i < SIZE / 16; i++)
            multiply_parts(scores[key / 8], scores[key / 8 + 1], state.queries[i],
                           load_matrices(row + 32 * i));
    }
    UNROLL
    for (int half = 0; half < 2; half++) {
        float peak = state.peak[half];
        UNROLL
        for (int i = 0; i < WARP_KEYS / 4; i++) {
            float &score = scores[i / 2][2 * half + i % 2];
            const int key = first_key + i / 2 * 8 + lane % 4 * 2 + i % 2;
            score = key < state.seen[half] ? score * scale : -INFINITY;
            peak = max(peak, score);
        }
        peak = lanes_max<4>(peak);
        const float kept = exp2_quickly(state.peak[half] - baseline(peak));
        state.peak[half] = peak;
        state.sum[half] *= kept;
        UNROLL
        for (int i = 0; i < WARP_KEYS / 4; i++) {
            float &score = scores[i / 2][2 * half + i % 2];
            score = exp2_quickly(score - baseline(peak));
            state.sum[half] += score;
        }
        UNROLL
        for (int i = 0; i < SIZE / 4; i++)
            state.mixed[i / 2][2 * half + i % 2] *= kept;
    }
    UNROLL
    for (int key = 0; key < WARP_KEYS; key += 16) {
        uint4 weights[PARTS];
        split_factor(scores[key / 8], scores[key / 8 + 1], weights);
        const char *row = keys + TILE_BYTES + (key + lane % 16) * KEY_STRIDE + lane / 16 * 16;
        UNROLL
        for (int i = 0; i < SIZE / 16; i++)
            multiply_parts(state.mixed[2 * i], state.mixed[2 * i + 1], weights,
                           load_transposed_matrices(row + 32 * i));
    }
}

/*
 * One element, slowly and in f32, for a row that met NaN or infinity. Tensor cores would let a
 * value that the row does not see spoil it, and a large query overflows f16.
 */
FUNCTION float attend_exactly(const tgi_flash_args &args, int row, int feature) {
    const block_work work = find_work(args);
    const float *query =
        (const float *)args.queries.data + row_offset(args, work, args.queries, row);
    const int seen = keys_seen(args, position_of(args, work, row));
    float peak = -INFINITY, sum = 0, mixed = 0, infinities = 0;
    for (int key = 0; key < seen; key++) {
        float score = 0;
#pragma unroll 1
        for (int i = 0; i < SIZE / 2; i++) {
            const uint16_t *pair = work.keys + key * args.keys.strides[2] + i;
            float first = query[i], second = query[i + SIZE / 2];
            if (PLACES)
                turn(args, work, i, first, second);
            score = fma(first, LOAD(KEY)(pair[0]), fma(second, LOAD(KEY)(pair[SIZE / 2]), score));
        }
        score *= args.scale;
        const float next = max(peak, score);
        const float kept = expf(peak - baseline(next)), weight = expf(score - baseline(next));
        const float value = LOAD(KEY)(work.values[key * args.values.strides[2] + feature]);
        const bool is_apart = args.positions.data && !isfinite(value);
        infinities += is_apart ? value : 0;
        mixed = mixed * kept + weight * (is_apart ? 0 : value);
        sum = sum * kept + weight;
        peak = next;
    }
    return mixed / (sum == 0 ? 1 : sum) + infinities;
}

static __device__ __noinline__ void write_exactly(const tgi_flash_args &args, int row, int feature,
                                                  TYPE(RESULT) * to) {
#pragma unroll 1
    for (int i = 0; i < 4; i++)
        to[i] = STORE(RESULT)(attend_exactly(args, row, feature + i));
}

/* Four features of a row. */
struct partial {
    float4 mixed;
    float peak, sum;
};

template <bool IS_GLOBAL>
FUNCTION partial merge(const float *first, int feature, int count, int64_t stride) {
    const auto read = [](const float *at) {
        return IS_GLOBAL ? __ldcg((const float4 *)at) : *(const float4 *)at;
    };
    partial total = {{}, -INFINITY, 0};
#pragma unroll 8
    for (int i = 0; i < count; i++)
        total.peak = max(total.peak, read(first + i * stride + SIZE).x);
#pragma unroll 8
    for (int i = 0; i < count; i++) {
        const float4 mixed = read(first + i * stride + feature);
        const float4 state = read(first + i * stride + SIZE);
        const float weight = exp2_quickly(state.x - baseline(total.peak));
        total.mixed = {fma(mixed.x, weight, total.mixed.x), fma(mixed.y, weight, total.mixed.y),
                       fma(mixed.z, weight, total.mixed.z), fma(mixed.w, weight, total.mixed.w)};
        total.sum = fma(state.y, weight, total.sum);
    }
    return total;
}

FUNCTION void write_result(const tgi_flash_args &args, const block_work &work, int row, int feature,
                           const partial &total) {
    TYPE(RESULT) *to =
        (TYPE(RESULT) *)args.result.data + row_offset(args, work, args.result, row) + feature;
    const float inverse = __fdividef(1, total.sum);
    const float4 v = {total.mixed.x * inverse, total.mixed.y * inverse, total.mixed.z * inverse,
                      total.mixed.w * inverse};
    if (sizeof *to == sizeof(float))
        *(float4 *)to = v;
    else
        *(uint2 *)to = make_uint2(pack_bf16(v.x, v.y), pack_bf16(v.z, v.w));
    if (!isfinite(v.x + v.y + v.z + v.w))
        write_exactly(args, row, feature, to);
}

FUNCTION void merge_splits(const tgi_flash_args &args, const block_work &work, int rows,
                           int splits) {
    int *counter = POINTER(int, counters) + work.index;
    __threadfence();
    __syncthreads();
    bool is_last = false;
    if (threadIdx.x == 0) {
        is_last = atomicInc((uint32_t *)counter, splits - 1) == splits - 1;
        __threadfence();
    }
    if (!__syncthreads_or(is_last))
        return;
    const float *partials = POINTER(float, partials) + work.index * args.splits * ROWS * PARTIAL;
    for (int i = threadIdx.x; i < rows * SIZE / 4; i += THREADS) {
        const int row = i / (SIZE / 4), feature = i % (SIZE / 4) * 4;
        write_result(args, work, work.first_row + row, feature,
                     merge<true>(partials + row * PARTIAL, feature, splits, ROWS * PARTIAL));
    }
}

FUNCTION void finish(const tgi_flash_args &args, const block_work &work, const row_state &state,
                     int splits) {
    const int lane = threadIdx.x % TGI_WARP, warp = threadIdx.x / TGI_WARP;
    const int rows = min(ROWS, args.rows - work.first_row);
    float *partials = (float *)shared_memory;
    UNROLL
    for (int half = 0; half < 2; half++) {
        float *to = partials + (warp * TGI_TILE + lane / 4 + 8 * half) * PARTIAL;
        const float sum = lanes_sum<4>(state.sum[half]);
        UNROLL
        for (int i = 0; i < SIZE / 8; i++)
            ((float2 *)to)[4 * i + lane % 4] =
                make_float2(state.mixed[i][2 * half], state.mixed[i][2 * half + 1]);
        if (lane % 4 == 0)
            *(float4 *)(to + SIZE) = make_float4(state.peak[half], sum, 0, 0);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < rows * SIZE / 4; i += THREADS) {
        const int row = i / (SIZE / 4), feature = i % (SIZE / 4) * 4;
        const partial total =
            merge<false>(partials + row * PARTIAL, feature, KEY_WARPS, ROWS * PARTIAL);
        if (splits == 1) {
            write_result(args, work, work.first_row + row, feature, total);
            continue;
        }
        float *to = POINTER(float, partials) + (blockIdx.x * ROWS + row) * PARTIAL;
        *(float4 *)(to + feature) = total.mixed;
        if (feature == 0)
            *(float4 *)(to + SIZE) = make_float4(total.peak, total.sum, 0, 0);
    }
    if (splits > 1)
        merge_splits(args, work, rows, splits);
}

/* A guess at this block's keys, which is right unless they are very many. */
FUNCTION void prefetch_keys(const tgi_flash_args &args, const block_work &work) {
    constexpr int LINES = ceil_div(SIZE, 64);
    for (int i = threadIdx.x; i < TGI_SPLIT_KEYS * LINES; i += THREADS) {
        const int key = work.split * TGI_SPLIT_KEYS + i / LINES;
        if (key < args.key_count) {
            prefetch(work.keys + key * args.keys.strides[2] + i % LINES * 64);
            prefetch(work.values + key * args.values.strides[2] + i % LINES * 64);
        }
    }
}

/* This lane's share of the queries, 8 features at a time. */
FUNCTION void read_queries(const tgi_flash_args &args, const block_work &work,
                           const float *const rows[2], float raw[SIZE / 8][4]) {
    const int column = threadIdx.x % 4 * 2;
    UNROLL
    for (int i = 0; i < SIZE / 4; i++) {
        const float *from = rows[i % 2] + i / 2 * 8 + column;
        const float2 pair = IS_ALIGNED ? *(const float2 *)from : make_float2(from[0], from[1]);
        raw[i / 2][i % 2 * 2] = pair.x, raw[i / 2][i % 2 * 2 + 1] = pair.y;
    }
    UNROLL
    for (int i = 0; PLACES && i < SIZE / 4; i++)
        turn(args, work, i / 4 * 8 + column + i % 2, raw[i / 4][i % 4],
             raw[i / 4 + SIZE / 16][i % 4]);
}

/* The keys of one split, and how many splits have any. */
struct key_range {
    int begin, end, splits;
};

FUNCTION key_range find_keys(const tgi_flash_args &args, int split, int length) {
    int chunk = TGI_SPLIT_KEYS, splits = max(ceil_div(length, TGI_SPLIT_KEYS), 1);
    if (splits > args.splits) {
        chunk = ceil_div(ceil_div(length, args.splits), TILE_KEYS) * TILE_KEYS;
        splits = ceil_div(length, chunk);
    }
    return {split * chunk, min(length, (split + 1) * chunk), splits};
}

ENTRY(flash, tgi_flash_args, THREADS, SIZE <= 64 ? 2 : 1) {
    start_next_kernel();
    const block_work work = find_work(args);
    const int lane = threadIdx.x % TGI_WARP, warp = threadIdx.x / TGI_WARP;
    const int warp_key = warp / ROW_WARPS * WARP_KEYS;
    const int own_row = work.first_row + warp % ROW_WARPS * TGI_TILE + lane / 4;
    const int64_t *positions[2], *block_positions[ceil_div(ROWS, TGI_WARP)];
    const float *queries[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
        positions[half] = position_of(args, work, own_row + 8 * half);
        queries[half] =
            (const float *)args.queries.data +
            row_offset(args, work, args.queries, min(own_row + 8 * half, args.rows - 1));
    }
    UNROLL
    for (int i = 0; i < ceil_div(ROWS, TGI_WARP); i++)
        block_positions[i] = position_of(args, work, work.first_row + (i * TGI_WARP + lane) % ROWS);
    if (ROW_WARPS == 1)
        prefetch_keys(args, work);
    await_inputs();

    /* The first tile need not wait for the positions: keys that a row does not see are masked. */
    const bool starts_early = work.split == 0 && args.key_count;
    if (starts_early)
        start_tile(args, work, 0, args.key_count, shared_memory);
    const int64_t position = PLACES ? *positions[0] : 0;
    int length = 0;
    UNROLL
    for (int i = 0; i < ceil_div(ROWS, TGI_WARP); i++)
        length = max(length, keys_seen(args, block_positions[i]));
    row_state state = {
        {}, {keys_seen(args, positions[0]), keys_seen(args, positions[1])}, {-INFINITY, -INFINITY}};
    const new_pair own = PLACES ? read_new_pair(args, work) : new_pair{};
    float raw[SIZE / 8][4];
    read_queries(args, work, queries, raw);
    const bool is_within = (uint64_t)position < args.key_count;
    const bool places = PLACES && is_within && (args.batch == 1 || are_all_within(args));
    if (PLACES && !is_within && threadIdx.x == 0)
        raise_fault(POINTER(tgi_fault, fault), args.step, TGI_FAULT_POSITION, position,
                    args.key_count);

    const auto [begin, end, splits] = find_keys(args, work.split, __reduce_max_sync(~0U, length));
    if (work.split >= splits)
        return;
    UNROLL
    for (int stage = 0; stage < 2; stage++) {
        if (begin + stage * TILE_KEYS < end && (stage || !starts_early))
            start_tile(args, work, begin + stage * TILE_KEYS, end,
                       shared_memory + stage * 2 * TILE_BYTES);
        close_copy_group();
    }
    UNROLL
    for (int i = 0; i < SIZE / 16; i++)
        split_factor(raw[2 * i], raw[2 * i + 1], state.queries[i]);

    /* Even with no keys it goes round once, so that the early tile lands before its room is reused.
     */
    for (int first = begin, stage = 0; first < end || first == 0; first += TILE_KEYS, stage ^= 1) {
        char *tile = shared_memory + stage * 2 * TILE_BYTES;
        await_copy_groups<1>();
        __syncthreads();
        if (places && position < first + TILE_KEYS)
            place_new_pair(args, work, own, position, tile);
        if (first + warp_key < end)
            attend(state, tile + warp_key * KEY_STRIDE, first + warp_key,
                   args.scale * 1.4426950408889634F);
        __syncthreads();
        if (first + 2 * TILE_KEYS < end)
            start_tile(args, work, first + 2 * TILE_KEYS, end, tile);
        close_copy_group();
    }
    finish(args, work, state, splits);
}
