/* Cross-entropy and the gradients of norms, for dense f32 rows. It follows kernels/rows.cl. */

/* The row's label, or -1 if it is ignored or has been flagged as out of range. */
#define OWN_LABEL checked_label(&args, own, POINTER(const int64_t, labels), POINTER(tgi_fault, fault))

FUNCTION int64_t checked_label(ARGS const tgi_rows_arguments *args, share own,
                               GLOBAL const int64_t *labels, GLOBAL tgi_fault *fault) {
    const int64_t label = own.row < args->rows.count ? labels[own.row] : args->ignored_label;
    if (label >= 0 && label < args->length)
        return label;
    if (label != args->ignored_label)
        raise_fault(fault, args->step, TGI_FAULT_INDEX, label, args->length);
    return -1;
}

FUNCTION float sum_of_powers(LOCAL float *values, share own, float peak) {
    float sum = 0;
    for (int64_t i = own.first; i < own.end; i += own.lanes)
        sum += exp(own.x[i] - peak);
    return combine(values, own, sum, false);
}

KERNEL(cross_entropy, tgi_rows_arguments) {
    SHARED float peaks[TGI_GROUP_SIZE], sums[TGI_GROUP_SIZE];
    const share own = OWN_SHARE;
    const int64_t label = OWN_LABEL;
    const float peak = row_peak(peaks, own), sum = sum_of_powers(sums, own, peak);
    if (own.first == 0 && own.row < args.rows.count)
        POINTER(float, result)[own.row] = label < 0 ? 0 : peak - own.x[label] + log(sum);
}

KERNEL(cross_entropy_gradient, tgi_rows_arguments) {
    SHARED float peaks[TGI_GROUP_SIZE], sums[TGI_GROUP_SIZE];
    const share own = OWN_SHARE;
    const int64_t label = OWN_LABEL;
    const float g = label < 0 ? 0 : POINTER(const float, cotangent)[own.row];
    const float peak = row_peak(peaks, own), sum = sum_of_powers(sums, own, peak);
    for (int64_t i = own.first; i < own.end; i += own.lanes)
        own.result[i] = label < 0 ? 0 : (exp(own.x[i] - peak) / sum - (float)(i == label)) * g;
}

/* Needs IS_CENTRED, HAS_ADDEND and HAS_PRODUCTS, whose rows sum to the weight's gradient. */
KERNEL(norm_backward, tgi_rows_arguments) {
    SHARED float sums[4][TGI_GROUP_SIZE];
    const share own = OWN_SHARE;
    const int64_t start = own.row * args.length;
    GLOBAL const float *g = POINTER(const float, cotangent) + start;
    GLOBAL const float *weight = POINTER(const float, weight);
    const float length = (float)args.length;
    float level = 0, along = 0;
    for (int64_t i = own.first; i < own.end; i += own.lanes)
        level = fma(g[i], weight[i], level);
    const float mean = IS_CENTRED ? row_mean(sums[0], own, length) : 0;
    level = IS_CENTRED ? combine(sums[1], own, level, false) / length : 0;
    const float scale = inverse_deviation(sums[2], own, mean, length, args.epsilon);
    for (int64_t i = own.first; i < own.end; i += own.lanes)
        along = fma(g[i] * weight[i], (own.x[i] - mean) * scale, along);
    along = combine(sums[3], own, along, false) / length;
    for (int64_t i = own.first; i < own.end; i += own.lanes) {
        const float normal = (own.x[i] - mean) * scale, product = g[i] * normal;
        const float gradient = (g[i] * weight[i] - level - normal * along) * scale;
        own.result[i] = HAS_ADDEND ? gradient + POINTER(const float, addend)[start + i] : gradient;
        if (HAS_PRODUCTS)
            POINTER(float, products)[start + i] = product;
    }
}
