/*
 * Several ropes, casts and cache appends in one launch. A thread moves two features of HEADS
 * heads.
 */

FUNCTION float read_float(const char *at, int type) {
    return type == TGI_PLACE_F32   ? *(const float *)at
           : type == TGI_PLACE_F16 ? load_f16(*(const uint16_t *)at)
                                   : load_bf16(*(const uint16_t *)at);
}

FUNCTION void write_float(char *at, int type, float value) {
    if (type == TGI_PLACE_F32)
        *(float *)at = value;
    else
        *(uint16_t *)at = type == TGI_PLACE_F16 ? pack_f16(value, 0) : pack_bf16(value, 0);
}

FUNCTION int64_t offset_of(const tgi_strided &array, int64_t a, int64_t b, int64_t c, int64_t d) {
    return a * array.strides[0] + b * array.strides[1] + c * array.strides[2] +
           d * array.strides[3];
}

/* Of the token numbered `index` over the whole batch. */
FUNCTION const int64_t *position_of(const tgi_placing_args &job, uint32_t index) {
    const uint32_t batch = job.batch == 1 ? 0 : index / (uint32_t)job.tokens;
    const uint32_t token = index - batch * (uint32_t)job.tokens;
    return (const int64_t *)job.positions.data + offset_of(job.positions, batch, token, 0, 0);
}

/* Nothing is written if any position is bad, and of two tokens with one position the later wins. */
static __device__ __noinline__ bool may_append(const tgi_place_args &args,
                                               const tgi_placing_args &job, uint32_t own,
                                               int64_t position) {
    const uint32_t count = job.batch * job.tokens;
    const uint32_t row_end = (own / (uint32_t)job.tokens + 1) * job.tokens;
    bool objects = false;
#pragma unroll 8
    for (uint32_t i = threadIdx.x; i < count; i += TGI_PLACE_THREADS) {
        const int64_t other = *position_of(job, i);
        objects |= (uint64_t)other >= job.capacity || (i > own && i < row_end && other == position);
    }
    if (!__syncthreads_or(objects))
        return true;
    for (uint32_t i = 0; own == 0 && threadIdx.x == 0 && i < count; i++) {
        if ((uint64_t)*position_of(job, i) >= job.capacity) {
            raise_fault(POINTER(tgi_fault, fault), args.step, TGI_FAULT_POSITION,
                        *position_of(job, i), job.capacity);
            break;
        }
    }
    return false;
}

/* Where a thread's two features lie in the first of its heads. Steps are in bytes. */
struct feature_pair {
    char *at[2];
    int64_t head_step, token_step;
};

FUNCTION feature_pair find_pair(const tgi_strided &array, int type, uint32_t batch, uint32_t head,
                                uint32_t token, const uint32_t features[2]) {
    const int size = type == TGI_PLACE_F32 ? 4 : 2;
    return {{(char *)array.data + size * offset_of(array, batch, head, token, features[0]),
             (char *)array.data + size * offset_of(array, batch, head, token, features[1])},
            size * array.strides[1],
            size * array.strides[2]};
}

ENTRY(place, tgi_place_args, TGI_PLACE_THREADS) {
    start_next_kernel();
    int index = 0;
    while (blockIdx.x >= args.placings[index].end)
        index++;
    const tgi_placing_args &job = args.placings[index];
    const uint32_t block = blockIdx.x - (index ? args.placings[index - 1].end : 0);
    const uint32_t own = block / job.token_blocks;
    const uint32_t batch = own / (uint32_t)job.tokens, token = own % (uint32_t)job.tokens;
    const uint32_t item = block % job.token_blocks * TGI_PLACE_THREADS + threadIdx.x;
    const uint32_t halves = (job.size + 1) / 2;
    const uint32_t head = item / halves * HEADS, pair = item % halves;
    const int heads = min(job.heads - head, (int64_t)HEADS);
    const bool turns = pair < job.pairs, is_split = turns && !job.is_interleaved;
    const uint32_t features[2] = {is_split ? pair : 2 * pair,
                                  is_split ? pair + (uint32_t)job.pairs
                                           : min(2 * pair + 1, (uint32_t)job.size - 1)};
    const int source_type = job.source_type, result_type = job.result_type;
    const feature_pair from = find_pair(job.source, source_type, batch, head, token, features);
    const feature_pair to = find_pair(job.result, result_type, batch, head, 0, features);
    const float *cosine_at =
        (const float *)job.cosines.data + offset_of(job.cosines, batch, token, pair, 0);
    const float *sine_at =
        (const float *)job.sines.data + offset_of(job.sines, batch, token, pair, 0);
    const int64_t *position = job.positions.data ? position_of(job, own) : nullptr;
    /* Below this, a lone token needs no other check. */
    const uint64_t safe_slots = job.batch * job.tokens == 1 ? job.capacity : 0;
    await_inputs();

    const float cosine = turns ? *cosine_at : 0, sine = turns ? *sine_at : 0;
    const int64_t slot = position ? *position : token;
    float values[2 * HEADS];
    if (source_type == TGI_PLACE_F32) { /* with the type fixed, the loads are in flight together */
        UNROLL
        for (int i = 0; i < 2 * HEADS; i++)
            if (i / 2 < heads)
                values[i] = read_float(from.at[i % 2] + i / 2 * from.head_step, TGI_PLACE_F32);
    } else {
        UNROLL
        for (int i = 0; i < 2 * HEADS; i++)
            if (i / 2 < heads)
                values[i] = read_float(from.at[i % 2] + i / 2 * from.head_step, source_type);
    }
    if (position && (uint64_t)slot >= safe_slots && !may_append(args, job, own, slot))
        return;
    UNROLL
    for (int i = 0; i < HEADS && i < heads; i++) {
        const float first = values[2 * i], second = values[2 * i + 1];
        const int64_t offset = i * to.head_step + slot * to.token_step;
        write_float(to.at[0] + offset, result_type, turns ? first * cosine - second * sine : first);
        write_float(to.at[1] + offset, result_type,
                    turns ? second * cosine + first * sine : second);
    }
}
