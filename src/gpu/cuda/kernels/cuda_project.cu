/*
 * What both kinds of project kernel use. The host defines K, BITS (0 if dense), GROUP, HAS_NORM and
 * the dtypes X and WEIGHT, which for codes is that of the scales. It also writes `extra_values`,
 * `load_extras` and `finish` from the step's formulas.
 */

/* Octet `index` of a row of x, times the norm's weight. It adds x's squares to `squares`. */
FUNCTION octet read_input(const tgi_project_args &args, int64_t row, int index, float &squares) {
    const TYPE(X) *from = (const TYPE(X) *)args.x + row * args.x_stride + 8 * index;
    octet x;
    if ((uint64_t)from % 16 == 0) {
        x = READ_OCTET(X)(from);
    } else {
        UNROLL
        for (int i = 0; i < 8; i++)
            x.at[i] = LOAD(X)(from[i]);
    }
    if (HAS_NORM) {
        const octet weight = read_octet_f32((const float *)args.norm + 8 * index);
        UNROLL
        for (int i = 0; i < 8; i++) {
            squares = fma(x.at[i], x.at[i], squares);
            x.at[i] *= weight.at[i];
        }
    }
    return x;
}

FUNCTION float norm_factor(const tgi_project_args &args, float squares) {
    return HAS_NORM ? rsqrtf(fma(squares, 1.0F / K, args.epsilon)) : 1;
}

/* The bits of the largest magnitude. NaN comes out on top. */
FUNCTION uint32_t peak_bits(const octet &x) {
    uint32_t peak = 0;
    UNROLL
    for (int i = 0; i < 8; i++)
        peak = max(peak, f32_bits(x.at[i]) & 0x7fffffff);
    return peak;
}

#if BITS
/* The eight codes that start at `byte`, from the low bits up. */
FUNCTION uint64_t read_codes(const char *words, int64_t byte) {
    const uint32_t *word = (const uint32_t *)(words + (byte & ~3));
    const int skipped = byte & 3;
    const uint64_t high = skipped + BITS > 4 ? word[1] : 0;
    return (high << 32 | word[0]) >> 8 * skipped;
}

FUNCTION octet decode_codes(uint64_t codes, float scale, float bias) {
    octet w;
    UNROLL
    for (int i = 0; i < 8; i++)
        w.at[i] = (float)((uint32_t)(codes >> BITS * i) & ((1 << BITS) - 1)) * scale + bias;
    return w;
}
#endif
