/* The byte layouts of GGUF's blocks. Each is written once, and serves to split and to join. */
#include "tensor/format_entries.h"

/* Sizes and shifts are constants at every call, which is what lets the loops be vectorised. */
#define INLINE static inline __attribute__((always_inline))

/* The place in the blocks. Each step below takes the bytes that come next. */
typedef struct cursor {
    tgi_direction direction;
    uint8_t *bytes;
} cursor;

INLINE void move_half(cursor *at, void *halves, int64_t index) {
    uint16_t *half = (uint16_t *)halves + index;
    if (at->direction == TGI_JOIN)
        memcpy(at->bytes, half, sizeof *half);
    else
        memcpy(half, at->bytes, sizeof *half);
    at->bytes += sizeof *half;
}

typedef uint8_t lanes __attribute__((vector_size(16)));
typedef uint64_t wide_lanes __attribute__((vector_size(16)));

/* `width` bytes, up to 8, or else 16. A narrow copy straight into a vector would stall. */
INLINE lanes load(const uint8_t *bytes, int width) {
    lanes loaded = {0};
    uint64_t word = 0;
    if (width < 16)
        memcpy(&word, bytes, (size_t)width);
    else
        memcpy(&loaded, bytes, sizeof loaded);
    return width < 16 ? (lanes)(wide_lanes){word, 0} : loaded;
}

INLINE void store(uint8_t *bytes, int width, lanes stored) {
    memcpy(bytes, &stored, width < 16 ? (size_t)width : sizeof stored);
}

/* Signed bytes, whose fields count up from -128. */
INLINE void move_signed(cursor *at, uint8_t *fields, int count) {
    const uint8_t *from = at->direction == TGI_JOIN ? fields : at->bytes;
    uint8_t *to = at->direction == TGI_JOIN ? at->bytes : fields;
    for (int i = 0; i < count; i += 16)
        store(to + i, 16, load(from + i, 16) ^ 0x80);
    at->bytes += count;
}

/*
 * A plane holds `bits` bits, from bit `shift` up, of `count` fields. It is runs of `width` bytes.
 * A run's lowest bits are of `width` fields in order, its next bits of the next fields, and so on.
 * To split, the plane at shift 0 has to come first.
 */
INLINE void move_plane(cursor *at, uint8_t *fields, int count, int bits, int width, int shift) {
    const uint8_t mask = (uint8_t)((1 << bits) - 1);
    for (int byte = 0; byte < count * bits / 8; byte += width < 16 ? width : 16) {
        uint8_t *field = fields + (ptrdiff_t)(byte / width * width * (8 / bits) + byte % width);
        lanes packed = at->direction == TGI_JOIN ? (lanes){0} : load(at->bytes + byte, width);
#pragma GCC unroll 8
        for (int low = 0; low < 8; low += bits, field += width) {
            if (at->direction == TGI_JOIN)
                packed |= (load(field, width) >> shift & mask) << low;
            else
                store(field, width,
                      (packed >> low & mask) << shift | (shift ? load(field, width) : (lanes){0}));
        }
        if (at->direction == TGI_JOIN)
            store(at->bytes + byte, width, packed);
    }
    at->bytes += count * bits / 8;
}

/* For 256 codes, the plane of their top bit, and then that of the `low_bits` below it. */
INLINE void move_high_then_low(cursor *at, uint8_t *codes, int low_bits) {
    cursor low = {at->direction, at->bytes + 32};
    move_plane(&low, codes, 256, low_bits, 32, 0);
    move_plane(at, codes, 256, 1, 32, low_bits);
    *at = low;
}

/* Bit 4 of 32 codes in order, and then their nibbles. */
INLINE void move_five_bits(cursor *at, uint8_t *codes) {
    const uint64_t ones = 0x0101010101010101U;
    uint8_t *tops = at->bytes;
    at->bytes += 4;
    move_plane(at, codes, 32, 4, 16, 0);
    for (int64_t i = 0; i < 4; i++) {
        uint64_t eight = 0;
        memcpy(&eight, codes + 8 * i, sizeof eight);
        if (at->direction == TGI_JOIN) {
            tops[i] = (uint8_t)((eight >> 4 & ones) * 0x0102040810204080U >> 56);
        } else {
            eight |= ((tops[i] * ones & 0x8040201008040201U) + 0x7f * ones) >> 3 & ones << 4;
            memcpy(codes + 8 * i, &eight, sizeof eight);
        }
    }
}

/*
 * Eight scales and eight biases of six bits, in three words. The first holds scales 0 to 3 under
 * the top bits of scales 4 to 7, the second the same of the biases, and the third their nibbles.
 */
INLINE void move_six_bit_pairs(cursor *at, uint8_t *scales, uint8_t *biases) {
    const uint32_t sixes = 0x3f3f3f3fU, nibbles = 0x0f0f0f0fU, tops = 0x30303030U;
    uint32_t words[3] = {0};
    if (at->direction == TGI_SPLIT)
        memcpy(words, at->bytes, sizeof words);
    for (int side = 0; side < 2; side++) {
        uint32_t own[2] = {words[side] & sixes,
                           (words[2] >> 4 * side & nibbles) | (words[side] >> 2 & tops)};
        if (at->direction == TGI_SPLIT) {
            memcpy(side ? biases : scales, own, sizeof own);
        } else {
            memcpy(own, side ? biases : scales, sizeof own);
            words[side] = own[0] | (own[1] & tops) << 2;
            words[2] |= (own[1] & nibbles) << 4 * side;
        }
    }
    if (at->direction == TGI_JOIN)
        memcpy(at->bytes, words, sizeof words);
    at->bytes += sizeof words;
}

/* Sixteen bytes, each of a scale under a bias. */
INLINE void move_nibble_pairs(cursor *at, uint8_t *scales, uint8_t *biases) {
    if (at->direction == TGI_JOIN) {
        store(at->bytes, 16, load(scales, 16) | load(biases, 16) << 4);
    } else {
        store(scales, 16, load(at->bytes, 16) & 15);
        store(biases, 16, load(at->bytes, 16) >> 4);
    }
    at->bytes += 16;
}

INLINE uint8_t *of_block(void *fields, int64_t block, int64_t count) {
    return (uint8_t *)fields + block * count;
}

INLINE void q4_0(cursor *at, const tgi_fields *f, int64_t block) {
    move_half(at, f->scales, block);
    move_plane(at, of_block(f->codes, block, 32), 32, 4, 16, 0);
}

INLINE void q4_1(cursor *at, const tgi_fields *f, int64_t block) {
    move_half(at, f->scales, block);
    move_half(at, f->biases, block);
    move_plane(at, of_block(f->codes, block, 32), 32, 4, 16, 0);
}

INLINE void q5_0(cursor *at, const tgi_fields *f, int64_t block) {
    move_half(at, f->scales, block);
    move_five_bits(at, of_block(f->codes, block, 32));
}

INLINE void q5_1(cursor *at, const tgi_fields *f, int64_t block) {
    move_half(at, f->scales, block);
    move_half(at, f->biases, block);
    move_five_bits(at, of_block(f->codes, block, 32));
}

INLINE void q8_0(cursor *at, const tgi_fields *f, int64_t block) {
    move_half(at, f->scales, block);
    move_signed(at, of_block(f->codes, block, 32), 32);
}

INLINE void q2_k(cursor *at, const tgi_fields *f, int64_t block) {
    move_nibble_pairs(at, of_block(f->scales, block, 16), of_block(f->biases, block, 16));
    move_plane(at, of_block(f->codes, block, 256), 256, 2, 32, 0);
    move_half(at, f->scale_factors, block);
    move_half(at, f->bias_factors, block);
}

INLINE void q3_k(cursor *at, const tgi_fields *f, int64_t block) {
    move_high_then_low(at, of_block(f->codes, block, 256), 2);
    move_plane(at, of_block(f->scales, block, 16), 16, 4, 8, 0);
    move_plane(at, of_block(f->scales, block, 16), 16, 2, 4, 4);
    move_half(at, f->scale_factors, block);
}

INLINE void q4_k(cursor *at, const tgi_fields *f, int64_t block) {
    move_half(at, f->scale_factors, block);
    move_half(at, f->bias_factors, block);
    move_six_bit_pairs(at, of_block(f->scales, block, 8), of_block(f->biases, block, 8));
    move_plane(at, of_block(f->codes, block, 256), 256, 4, 32, 0);
}

INLINE void q5_k(cursor *at, const tgi_fields *f, int64_t block) {
    move_half(at, f->scale_factors, block);
    move_half(at, f->bias_factors, block);
    move_six_bit_pairs(at, of_block(f->scales, block, 8), of_block(f->biases, block, 8));
    move_high_then_low(at, of_block(f->codes, block, 256), 4);
}

INLINE void q6_k(cursor *at, const tgi_fields *f, int64_t block) {
    move_plane(at, of_block(f->codes, block, 256), 256, 4, 64, 0);
    move_plane(at, of_block(f->codes, block, 256), 256, 2, 32, 4);
    move_signed(at, of_block(f->scales, block, 16), 16);
    move_half(at, f->scale_factors, block);
}

/* Each direction gets a loop of its own. */
#define MOVER(name, layout)                                                                        \
    void name(tgi_direction direction, uint8_t *blocks, tgi_fields fields, int64_t count) {        \
        cursor split = {TGI_SPLIT, blocks}, join = {TGI_JOIN, blocks};                             \
        for (int64_t block = 0; direction == TGI_SPLIT && block < count; block++)                  \
            layout(&split, &fields, block);                                                        \
        for (int64_t block = 0; direction == TGI_JOIN && block < count; block++)                   \
            layout(&join, &fields, block);                                                         \
    }

MOVER(tgi_move_q4_0, q4_0)
MOVER(tgi_move_q4_1, q4_1)
MOVER(tgi_move_q5_0, q5_0)
MOVER(tgi_move_q5_1, q5_1)
MOVER(tgi_move_q8_0, q8_0)
MOVER(tgi_move_q2_k, q2_k)
MOVER(tgi_move_q3_k, q3_k)
MOVER(tgi_move_q4_k, q4_k)
MOVER(tgi_move_q5_k, q5_k)
MOVER(tgi_move_q6_k, q6_k)
