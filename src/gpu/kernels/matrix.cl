/* Reading a matrix, dense or quantized. */

typedef struct matrix {
    GLOBAL const uint8_t *values;
    tgi_slab_format format;
    int64_t columns;
    tgi_matrix_strides strides; /* if dense */
} matrix;

/* Initialises one from the address `args.values`. */
#define MATRIX(values, format, columns, strides)                                                   \
    { POINTER(const uint8_t, values), {format}, columns, strides }

FUNCTION float read_one(matrix m, int64_t row, int64_t column) {
    float value = 0;
    if (m.format.bits)
        decode_weights_of(m.format, m.values, m.columns, row, column, 1, &value);
    else
        value = decode_number(read_bits(m.values, m.format.codes == TGI_AS_F32 ? 4 : 2,
                                        row * m.strides.row + column * m.strides.column),
                              m.format.codes);
    return value;
}

/*
 * Eight elements of a row, `step` apart, with zeros past its end. For a quantized matrix `step` is
 * 1, and `column` is a multiple of 8 within the row's slabs.
 */
FUNCTION void read_octet(matrix m, int64_t row, int64_t column, int step, PRIVATE float *values) {
    if (m.format.bits)
        decode_weights_of(m.format, m.values, m.columns, row, column, OCTET, values);
    else
        for (int i = 0; i < OCTET; i++)
            values[i] = column + i * step < m.columns ? read_one(m, row, column + i * step) : 0;
}
