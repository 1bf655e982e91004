/* From a format's parts to its fields and back, and from fields to values. */
#include "tensor/format.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "codes and files are little-endian");

/* Eight codes fill `bits` whole bytes. They move as halves, then quarters, then singly. */
static inline void unpack_width(int bits, const uint8_t *bytes, uint8_t *codes, int64_t count) {
    const uint64_t fours = ((uint64_t)1 << 4 * bits) - 1;
    const uint64_t twos = (((uint64_t)1 << 2 * bits) - 1) * 0x0000000100000001U;
    const uint64_t ones = (((uint64_t)1 << bits) - 1) * 0x0001000100010001U;
    for (int64_t i = 0; i < count / 8; i++) {
        uint64_t eight = 0;
        if (i + 4 <= count / 8) /* then a whole word can be read, whose extra bits are dropped */
            memcpy(&eight, bytes + i * bits, sizeof eight);
        else
            memcpy(&eight, bytes + i * bits, (size_t)bits);
        eight = (eight & fours) | (eight >> 4 * bits & fours) << 32;
        eight = (eight & twos) | (eight >> 2 * bits & twos) << 16;
        eight = (eight & ones) | (eight >> bits & ones) << 8;
        memcpy(codes + 8 * i, &eight, sizeof eight);
    }
}

static inline void pack_width(int bits, const uint8_t *codes, uint8_t *bytes, int64_t count) {
    const uint64_t ones = 0x00ff00ff00ff00ffU;
    const uint64_t twos = 0x0000ffff0000ffffU;
    for (int64_t i = 0; i < count / 8; i++) {
        uint64_t eight = 0;
        memcpy(&eight, codes + 8 * i, sizeof eight);
        eight = (eight & ones) | (eight & ~ones) >> (8 - bits);
        eight = (eight & twos) | (eight & ~twos) >> (16 - 2 * bits);
        eight = (uint32_t)eight | (eight >> 32) << 4 * bits;
        memcpy(bytes + i * bits, &eight, (size_t)bits);
    }
}

/* Four bits are the commonest width, and move sixteen codes at a time. */
typedef uint8_t packed_nibbles __attribute__((vector_size(8)));
typedef uint16_t nibble_pairs __attribute__((vector_size(16)));

static void unpack_nibbles(const uint8_t *bytes, uint8_t *codes, int64_t count) {
    for (; count >= 16; count -= 16, bytes += 8, codes += 16) {
        packed_nibbles packed;
        memcpy(&packed, bytes, sizeof packed);
        nibble_pairs pairs = __builtin_convertvector(packed, nibble_pairs);
        pairs = (pairs | pairs << 4) & 0x0f0f;
        memcpy(codes, &pairs, sizeof pairs);
    }
    unpack_width(4, bytes, codes, count);
}

static void pack_nibbles(const uint8_t *codes, uint8_t *bytes, int64_t count) {
    for (; count >= 16; count -= 16, bytes += 8, codes += 16) {
        nibble_pairs pairs;
        memcpy(&pairs, codes, sizeof pairs);
        const packed_nibbles packed = __builtin_convertvector(pairs | pairs >> 4, packed_nibbles);
        memcpy(bytes, &packed, sizeof packed);
    }
    pack_width(4, codes, bytes, count);
}

/* A constant width turns the shifts and copies into single instructions. */
/* clang-format off */
#define WITH_CONSTANT_WIDTH(function, for_nibbles, bits, from, to, count)                          \
    switch (bits) {                                                                                \
    case 2: function(2, from, to, count); break;                                                   \
    case 3: function(3, from, to, count); break;                                                   \
    case 4: for_nibbles(from, to, count); break;                                                   \
    case 5: function(5, from, to, count); break;                                                   \
    case 6: function(6, from, to, count); break;                                                   \
    default: memcpy(to, from, (size_t)(count)); break;                                             \
    }
/* clang-format on */

void tgi_codes_unpack(int bits, const uint32_t *words, uint8_t *codes, int64_t count) {
    WITH_CONSTANT_WIDTH(unpack_width, unpack_nibbles, bits, (const uint8_t *)words, codes, count)
}

void tgi_codes_pack(int bits, const uint8_t *codes, uint32_t *words, int64_t count) {
    WITH_CONSTANT_WIDTH(pack_width, pack_nibbles, bits, codes, (uint8_t *)words, count)
}

static void move_bytes(tgi_direction direction, void *part, void *field, int64_t size) {
    memcpy(direction == TGI_JOIN ? part : field, direction == TGI_JOIN ? field : part,
           (size_t)size);
}

static void move(tgi_direction direction, tg_quant quant, void *const *parts, tg_dtype dtype,
                 int64_t first, int64_t count, tgi_fields fields) {
    if (!count)
        return;
    const tgi_format *format = tgi_format_of(quant.mode);
    void *codes = (char *)parts[TGI_CODES] + tgi_quant_part_bytes(quant, TGI_CODES, dtype, first);
    if (format->move_blocks) {
        format->move_blocks(direction, codes, fields, count / format->block_size);
        return;
    }
    if (direction == TGI_JOIN)
        tgi_codes_pack(quant.bits, fields.codes, codes, count);
    else
        tgi_codes_unpack(quant.bits, codes, fields.codes, count);
    const int64_t size = tgi_field_size(format->scale, dtype);
    const int64_t offset = first / quant.group_size * size;
    const int64_t bytes = count / quant.group_size * size;
    move_bytes(direction, (char *)parts[TGI_SCALES] + offset, fields.scales, bytes);
    if (format->bias)
        move_bytes(direction, (char *)parts[TGI_BIASES] + offset, fields.biases, bytes);
}

void tgi_quant_split(tg_quant quant, const void *const *parts, tg_dtype dtype, int64_t first,
                     int64_t count, tgi_fields fields) {
    move(TGI_SPLIT, quant, (void *const *)parts, dtype, first, count, fields);
}

void tgi_quant_join(tg_quant quant, void *const *parts, tg_dtype dtype, int64_t first,
                    int64_t count, tgi_fields fields) {
    move(TGI_JOIN, quant, parts, dtype, first, count, fields);
}

/* Reads the scales, or else the biases, of `count` groups from number `first` on. */
static void read_groups(tg_quant quant, const tgi_fields *fields, bool scales, tg_dtype dtype,
                        int64_t first, int64_t count, float *values) {
    const tgi_format *format = tgi_format_of(quant.mode);
    const tgi_coding coding = scales ? format->scale : format->bias;
    if (!coding)
        return;
    const uint8_t *bytes = scales ? fields->scales : fields->biases;
    bytes += first * tgi_field_size(coding, dtype);
    if (coding == TGI_CODING_FLOAT) {
        tgi_convert(values, TG_F32, 1, bytes, dtype, 1, count);
    } else if (coding == TGI_CODING_FACTORED) {
        const int64_t groups = format->block_size / quant.group_size;
        const uint16_t *factors = scales ? fields->scale_factors : fields->bias_factors;
        const int zero = scales ? format->scale_zero : 0;
        for (int64_t block = 0; block < count / groups; block++) {
            const float factor = tgi_f16_to_f32(factors[first / groups + block]);
            for (int64_t i = block * groups; i < (block + 1) * groups; i++)
                values[i] = (float)(bytes[i] - zero) * (scales ? factor : -factor);
        }
    } else {
        for (int64_t i = 0; i < count; i++)
            values[i] =
                coding == TGI_CODING_E8M0 ? tgi_e8m0_to_f32(bytes[i]) : tgi_e4m3_levels[bytes[i]];
    }
}

/* Adding a bias of -0 changes nothing, not even the sign of a zero. */
static void decode_group(const tgi_format *format, const uint8_t *restrict codes, int size,
                         float scale, float bias, float *restrict values) {
    const float *levels = format->levels;
    const int zero = format->zero;
    for (int first = 0; first < size; first += TGI_MIN_GROUP) {
        if (levels)
            for (int i = 0; i < TGI_MIN_GROUP; i++)
                values[first + i] = levels[codes[first + i]] * scale + bias;
        else
#pragma GCC unroll 1 /* unrolled, gcc does not vectorise it */
            for (int i = 0; i < TGI_MIN_GROUP; i++)
                values[first + i] = (float)(codes[first + i] - zero) * scale + bias;
    }
}

void tgi_fields_decode(tg_quant quant, tgi_fields fields, tg_dtype dtype, int64_t count,
                       float *values) {
    const tgi_format *format = tgi_format_of(quant.mode);
    const int size = quant.group_size;
    for (int64_t first = 0; first < count; first += TGI_FIELD_BATCH) {
        float scales[TGI_FIELD_BATCH / TGI_MIN_GROUP] = {0};
        float biases[TGI_FIELD_BATCH / TGI_MIN_GROUP] = {0};
        const int64_t groups = tgi_min(TGI_FIELD_BATCH, count - first) / size;
        read_groups(quant, &fields, true, dtype, first / size, groups, scales);
        read_groups(quant, &fields, false, dtype, first / size, groups, biases);
        for (int64_t group = 0, at = first; group < groups; group++, at += size)
            decode_group(format, fields.codes + at, size, scales[group],
                         format->bias ? biases[group] : -0.0F, values + at);
    }
}

void tgi_quant_decode(tg_quant quant, const void *codes, const void *scales, const void *biases,
                      tg_dtype dtype, float *values, int64_t count) {
    const void *const parts[] = {codes, scales, biases};
    dtype = tgi_quant_dtype(quant, dtype);
    for (int64_t first = 0; first < count; first += TGI_FIELD_BATCH) {
        tgi_field_buffer buffer;
        const int64_t length = tgi_min(TGI_FIELD_BATCH, count - first);
        tgi_quant_split(quant, parts, dtype, first, length, tgi_fields_in(&buffer));
        tgi_fields_decode(quant, tgi_fields_in(&buffer), dtype, length, values + first);
    }
}
