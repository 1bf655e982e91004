/* Norms, softmax and rotary embedding, in f32. */

/* One thread's share of a row: every `lanes`th element from `first`, below `end`. */
typedef struct share {
    GLOBAL float *result;
    GLOBAL const float *x;
    int64_t row, first, end;
    int worker, lanes;
} share;

FUNCTION share share_of(ARGS const tgi_rows_arguments *args, GLOBAL float *result,
                        GLOBAL const float *x, int64_t group, int worker) {
    const int lanes = (int)args->lanes;
    const int64_t row = group * (TGI_GROUP_SIZE / lanes) + worker / lanes;
    const bool has_row = row < args->rows.count;
    int64_t offsets[2];
    locate(&args->rows, args->strides, 2, has_row ? row : 0, offsets);
    const share own = {result + offsets[0],        x + offsets[1], row, worker % lanes,
                       has_row ? args->length : 0, worker,         lanes};
    return own;
}

#define OWN_SHARE                                                                                  \
    share_of(&args, POINTER(float, result), POINTER(const float, x), GROUP_INDEX, THREAD_INDEX)

/* The sum, or the maximum, over the threads of a row. The whole group must call it. */
FUNCTION float combine(LOCAL float *values, share own, float value, bool is_max) {
    values[own.worker] = value;
    BARRIER();
    for (int width = own.lanes / 2; width; width /= 2) {
        if (own.first < width) {
            const float a = values[own.worker], b = values[own.worker + width];
            values[own.worker] = is_max ? fmax(a, b) : a + b;
        }
        BARRIER();
    }
    return values[own.worker - own.first];
}

FUNCTION float inverse_deviation(LOCAL float *values, share own, float mean, float length,
                                 float epsilon) {
    float squares = 0;
    for (int64_t i = own.first; i < own.end; i += own.lanes)
        squares = fma(own.x[i] - mean, own.x[i] - mean, squares);
    return 1 / sqrt(combine(values, own, squares, false) / length + epsilon);
}

/* Measured from the first element, the mean of a constant row is exact. */
FUNCTION float row_mean(LOCAL float *values, share own, float length) {
    const float origin = own.x[0];
    float sum = 0;
    for (int64_t i = own.first; i < own.end; i += own.lanes)
        sum += own.x[i] - origin;
    return origin + combine(values, own, sum, false) / length;
}

FUNCTION float row_peak(LOCAL float *values, share own) {
    float peak = -INFINITY;
    for (int64_t i = own.first; i < own.end; i += own.lanes)
        peak = fmax(peak, own.x[i]);
    return combine(values, own, peak, true);
}

KERNEL(rms_norm, tgi_rows_arguments) {
    SHARED float squares[TGI_GROUP_SIZE];
    const share own = OWN_SHARE;
    const float scale = inverse_deviation(squares, own, 0, (float)args.length, args.epsilon);
    for (int64_t i = own.first; i < own.end; i += own.lanes)
        own.result[i] = own.x[i] * scale * POINTER(const float, weight)[i];
}

KERNEL(layer_norm, tgi_rows_arguments) {
    SHARED float sums[TGI_GROUP_SIZE], squares[TGI_GROUP_SIZE];
    const share own = OWN_SHARE;
    const float mean = row_mean(sums, own, (float)args.length);
    const float scale = inverse_deviation(squares, own, mean, (float)args.length, args.epsilon);
    for (int64_t i = own.first; i < own.end; i += own.lanes)
        own.result[i] = fma((own.x[i] - mean) * scale, POINTER(const float, weight)[i],
                            POINTER(const float, bias)[i]);
}

KERNEL(softmax, tgi_rows_arguments) {
    SHARED float peaks[TGI_GROUP_SIZE], sums[TGI_GROUP_SIZE];
    const share own = OWN_SHARE;
    const float peak = row_peak(peaks, own);
    float sum = 0;
    for (int64_t i = own.first; i < own.end; i += own.lanes)
        sum += own.result[i] = exp(own.x[i] - peak);
    sum = combine(sums, own, sum, false);
    for (int64_t i = own.first; i < own.end; i += own.lanes)
        own.result[i] /= sum;
}

KERNEL(rope, tgi_rope_arguments) {
    int64_t batch = GLOBAL_INDEX;
    if (batch >= args.count)
        return;
    const int64_t feature = split_off(&batch, args.size);
    const int64_t head = split_off(&batch, args.heads);
    const int64_t token = split_off(&batch, args.tokens);
    GLOBAL const float *x =
        POINTER(const float, x) + row_offset(args.x_strides, batch, head, token);
    float value = x[feature];
    if (feature < 2 * args.pairs) {
        const bool is_second = args.is_interleaved ? (feature & 1) != 0 : feature >= args.pairs;
        const int64_t gap = args.is_interleaved ? 1 : args.pairs;
        const int64_t pair = args.is_interleaved ? feature >> 1 : feature - is_second * gap;
        const int64_t cosine = row_offset(args.cosine_strides, batch, 0, token) + pair;
        const int64_t sine = row_offset(args.sine_strides, batch, 0, token) + pair;
        const float partner = is_second ? x[feature - gap] : -x[feature + gap];
        value = value * POINTER(const float, cosines)[cosine] +
                partner * POINTER(const float, sines)[sine];
    }
    POINTER(float, result)[row_offset(args.result_strides, batch, head, token) + feature] = value;
}
