/* Reading slabs. A format is a constant, so the branches on it fold away. */

enum { OCTET = 8 };

FUNCTION float e2m1_to_f32(uint32_t code) {
    const float size = (float)(0xc8643210U >> code % 8 * 4 & 15) * 0.5F;
    return code & 8 ? -size : size;
}

FUNCTION float e4m3_to_f32(uint32_t code) {
    return f16_to_f32((uint16_t)((code & 0x80) << 8 | (code & 0x7f) << 7)) * 256;
}

/* The number of `type` in the low bits. */
FUNCTION float decode_number(uint32_t bits, int type) {
    const uint32_t byte = bits & 0xff;
    return type == TGI_AS_F32    ? f32_from_bits(bits)
           : type == TGI_AS_F16  ? load_f16((uint16_t)bits)
           : type == TGI_AS_BF16 ? f32_from_bits(bits << 16)
           : type == TGI_AS_E8M0 ? f32_from_bits(byte ? byte << 23 : 1U << 22)
           : type == TGI_AS_E4M3 ? e4m3_to_f32(byte)
                                 : (float)byte;
}

/* Element `index` of an array whose elements take `size` bytes. */
FUNCTION uint32_t read_bits(GLOBAL const uint8_t *data, int size, int64_t index) {
    return size == 4   ? ((GLOBAL const uint32_t *)data)[index]
           : size == 2 ? ((GLOBAL const uint16_t *)data)[index]
                       : data[index];
}

typedef struct group_numbers {
    float scale, bias;
} group_numbers;

FUNCTION GLOBAL const uint8_t *pair_at(tgi_slab_format f, GLOBAL const uint8_t *slab, int row,
                                       int group) {
    return slab + TGI_PLANE_SIZE(f.bits) +
           (row * (TGI_SLAB_COLUMNS / f.group_size) + group) * f.pair_size;
}

FUNCTION uint32_t read_factors(tgi_slab_format f, GLOBAL const uint8_t *slab, int row) {
    return f.fields == TGI_AS_INTEGER ? read_bits(slab + f.factors_at, f.has_bias ? 4 : 2, row) : 0;
}

/* Adding a bias of -0 changes nothing. */
FUNCTION group_numbers decode_pair(tgi_slab_format f, uint32_t scale, uint32_t bias,
                                   uint32_t factors) {
    group_numbers group = {decode_number(scale, f.fields),
                           f.has_bias ? decode_number(bias, f.fields) : -0.0F};
    if (f.fields == TGI_AS_INTEGER) {
        group.scale =
            (float)((int)(scale & 0xff) - f.scale_zero) * decode_number(factors, TGI_AS_F16);
        if (f.has_bias)
            group.bias *= -decode_number(factors >> 16, TGI_AS_F16);
    }
    return group;
}

FUNCTION uint32_t quad_in_word(uint32_t word, int width, int quad) {
    return word >> TGI_QUAD_SHIFT(width, quad) & ((1U << width) - 1) * 0x01010101U;
}

FUNCTION uint32_t read_plane(GLOBAL const uint8_t *plane, int width, int row, int unit, int quad) {
    return quad_in_word(*(GLOBAL const uint32_t *)(plane + TGI_QUAD_OFFSET(width, row, unit, quad)),
                        width, quad);
}

FUNCTION uint32_t read_quad(tgi_slab_format f, GLOBAL const uint8_t *slab, int row, int unit,
                            int quad) {
    const int low = TGI_LOW_BITS(f.bits);
    const uint32_t codes = read_plane(slab, low, row, unit, quad);
    if (f.bits == low)
        return codes;
    return codes | read_plane(slab + TGI_PLANE_SIZE(low), f.bits - low, row, unit, quad) << low;
}

/* `count` weights of one group, with exactly the bits that the host gives them. */
FUNCTION void decode_weights_at(tgi_slab_format f, GLOBAL const uint8_t *slab, int row, int column,
                                int count, PRIVATE float *values) {
    GLOBAL const uint8_t *pair = pair_at(f, slab, row, column / f.group_size);
    const group_numbers group =
        decode_pair(f, read_bits(pair, f.field_size, 0), read_bits(pair, f.field_size, f.has_bias),
                    read_factors(f, slab, row));
#pragma unroll
    for (int i = 0; i < count; i++) {
        const int within = count == OCTET ? i : (column + i) % OCTET;
        const uint32_t quad =
            read_quad(f, slab, row, column / TGI_UNIT, (within & 6) + (column >> 4 & 1));
        const uint32_t code = quad >> ((column & 8) * 2 + (within & 1) * 8) & 0xff;
        const float level = f.codes == TGI_AS_E2M1   ? e2m1_to_f32(code)
                            : f.codes == TGI_AS_E4M3 ? e4m3_to_f32(code)
                                                     : (float)((int)code - f.zero);
        values[i] = level * group.scale + group.bias;
    }
}

/* The same, from a matrix with rows of `columns`. `count` is 1, or OCTET from a multiple of that.
 */
FUNCTION void decode_weights_of(tgi_slab_format f, GLOBAL const uint8_t *slabs, int64_t columns,
                                int64_t row, int64_t column, int count, PRIVATE float *values) {
    const uint64_t across = (uint64_t)(columns + TGI_SLAB_COLUMNS - 1) / TGI_SLAB_COLUMNS;
    const uint64_t slab =
        (uint64_t)row / TGI_SLAB_ROWS * across + (uint64_t)column / TGI_SLAB_COLUMNS;
    decode_weights_at(f, slabs + slab * f.size, (int)(row & (TGI_SLAB_ROWS - 1)),
                      (int)(column & (TGI_SLAB_COLUMNS - 1)), count, values);
}
