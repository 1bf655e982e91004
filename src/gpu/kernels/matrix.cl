/* Reading a matrix, dense or quantized. Its format is constant, so the branches on it fold away. */

typedef struct matrix {
    GLOBAL const uint8_t *values, *scales, *biases;
    int bits, group_size; /* 0 if dense */
    int dtype;            /* of the values if dense, and else of the scales and biases */
    int64_t columns;
    tgi_matrix_strides strides; /* if dense */
} matrix;

/* Initialises one from the `tgi_weight_parts` at `args.parts`. */
#define MATRIX(parts, format, columns, strides)                                                    \
    {                                                                                              \
        POINTER(const uint8_t, parts.values), POINTER(const uint8_t, parts.scales),                \
            POINTER(const uint8_t, parts.biases), format, columns, strides                         \
    }

enum { OCTET = 8 };

FUNCTION float read_real(GLOBAL const uint8_t *data, int dtype, int64_t index) {
    if (dtype == TGI_REAL_F32)
        return ((GLOBAL const float *)data)[index];
    const uint16_t bits = ((GLOBAL const uint16_t *)data)[index];
    return dtype == TGI_REAL_F16 ? load_f16(bits) : load_bf16(bits);
}

/* `count` codes from the one numbered `first`, which lie within two words. */
FUNCTION void decode(matrix m, uint64_t first, int count, PRIVATE float *values) {
    GLOBAL const uint32_t *words = (GLOBAL const uint32_t *)m.values + first * m.bits / 32;
    const int shift = (int)(first * m.bits % 32);
    uint64_t codes = words[0];
    if (shift + count * m.bits > 32)
        codes |= (uint64_t)words[1] << 32;
    codes >>= shift;
    const int64_t group = (int64_t)(first / (m.bits ? m.group_size : 1));
    const float scale = read_real(m.scales, m.dtype, group);
    const float bias = read_real(m.biases, m.dtype, group);
    for (int i = 0; i < count; i++)
        values[i] = (float)((uint32_t)(codes >> i * m.bits) & ((1U << m.bits) - 1)) * scale + bias;
}

FUNCTION float read_one(matrix m, int64_t row, int64_t column) {
    float value = 0;
    if (m.bits)
        decode(m, (uint64_t)(row * m.columns + column), 1, &value);
    else
        value = read_real(m.values, m.dtype, row * m.strides.row + column * m.strides.column);
    return value;
}

/*
 * Eight elements of a row, `step` apart, with zeros past its end. For a quantized matrix `step` is
 * 1, and `column` is a multiple of 8 within the row.
 */
FUNCTION void read_octet(matrix m, int64_t row, int64_t column, int step, PRIVATE float *values) {
    if (m.bits)
        decode(m, (uint64_t)(row * m.columns + column), OCTET, values);
    else
        for (int i = 0; i < OCTET; i++)
            values[i] = column + i * step < m.columns ? read_one(m, row, column + i * step) : 0;
}
