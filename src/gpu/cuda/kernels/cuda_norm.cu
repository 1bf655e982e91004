/*
 * Layer norm and the norms' gradients, for dense rows of LENGTH. A warp holds a row in registers,
 * so all loads are in flight at once. The settings are those of kernels/gradients.cl.
 */

constexpr int HELD = ceil_div(LENGTH, TGI_WARP);

#define EACH(i) UNROLL for (int i = 0; i < HELD; i++) if (column_of(i) < LENGTH)

FUNCTION int column_of(int held) {
    return held * TGI_WARP + threadIdx.x % TGI_WARP;
}

/* Where the warp's row starts. */
FUNCTION int64_t find_row() {
    return (GROUP_INDEX * (TGI_GROUP_SIZE / TGI_WARP) + threadIdx.x / TGI_WARP) * LENGTH;
}

FUNCTION void load_row(float values[HELD], tgi_address array, int64_t start) {
    EACH(i) values[i] = ((const float *)array)[start + column_of(i)];
}

FUNCTION float mean_of(float sum) {
    return lanes_sum<TGI_WARP>(sum) / LENGTH;
}

/* Gives the factor that it applied. */
FUNCTION float normalize(float x[HELD], float origin, float epsilon) {
    float sum = 0, squares = 0;
    EACH(i) sum += x[i] - origin;
    const float mean = IS_CENTRED ? origin + mean_of(sum) : 0;
    EACH(i) squares = fma(x[i] - mean, x[i] - mean, squares);
    const float scale = 1 / sqrt(mean_of(squares) + epsilon);
    EACH(i) x[i] = (x[i] - mean) * scale;
    return scale;
}

KERNEL(layer_norm, tgi_rows_arguments) {
    const int64_t start = find_row();
    if (start >= args.rows.count * LENGTH)
        return;
    float x[HELD], weight[HELD], bias[HELD];
    load_row(x, args.x, start);
    load_row(weight, args.weight, 0);
    load_row(bias, args.bias, 0);
    normalize(x, POINTER(const float, x)[start], args.epsilon);
    EACH(i) POINTER(float, result)[start + column_of(i)] = fma(x[i], weight[i], bias[i]);
}

KERNEL(norm_backward, tgi_rows_arguments) {
    const int64_t start = find_row();
    if (start >= args.rows.count * LENGTH)
        return;
    float x[HELD], weight[HELD], g[HELD], addend[HELD], level = 0, along = 0;
    load_row(x, args.x, start);
    load_row(weight, args.weight, 0);
    load_row(g, args.cotangent, start);
    if (HAS_ADDEND)
        load_row(addend, args.addend, start);
    const float scale = normalize(x, POINTER(const float, x)[start], args.epsilon);
    EACH(i) level = fma(g[i], weight[i], level);
    EACH(i) along = fma(g[i] * weight[i], x[i], along);
    level = IS_CENTRED ? mean_of(level) : 0;
    along = mean_of(along);
    EACH(i) {
        const float gradient = (g[i] * weight[i] - level - x[i] * along) * scale;
        POINTER(float, result)[start + column_of(i)] = HAS_ADDEND ? gradient + addend[i] : gradient;
        if (HAS_PRODUCTS)
            POINTER(float, products)[start + column_of(i)] = g[i] * x[i];
    }
}
