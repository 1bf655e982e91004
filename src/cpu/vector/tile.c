/* Copying, transposing and converting tiles. */
#include "cpu/vector/tier.h"

/* Both sizes are whole vectors. */
static void transpose_words(tgi_tile to, tgi_tile from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += VEC_LANES) {
        for (int64_t column = 0; column < columns; column += VEC_LANES) {
            vec square[VEC_LANES];
            const float *source = (const float *)from.data + column * from.step + row;
            VEC_UNROLL
            for (int i = 0; i < VEC_LANES; i++)
                square[i] = vec_load(source + i * from.step);
            vec_transpose(square);
            float *target = (float *)to.data + row * to.row_stride + column;
            VEC_UNROLL
            for (int i = 0; i < VEC_LANES; i++)
                vec_store(target + i * to.row_stride, square[i]);
        }
    }
}

static tgi_tile words_from(const tgi_tile *tile, int64_t row, int64_t column) {
    return (tgi_tile){(float *)tile->data + row * tile->row_stride + column * tile->step,
                      tile->row_stride, tile->step};
}

#if defined(__AVX2__)
/* Rows have 32 bytes or more, and the last vector of each overlaps the one before. */
static void reverse_long_rows(tgi_tile to, tgi_tile from, int64_t size, int64_t rows,
                              int64_t columns) {
    const __m128i bytes = _mm_set_epi64x(0x0f0e0d0c0b0a0908, 0x0706050403020100);
    const __m256i order = _mm256_broadcastsi128_si256(bytes ^ _mm_set1_epi8((char)(16 - size)));
    const int64_t width = sizeof order, last = columns * size - width;
    for (int64_t row = 0; row < rows; row++) {
        char *target = (char *)to.data + row * to.row_stride * size;
        const char *source = (const char *)from.data + (row * from.row_stride + 1) * size - width;
        for (int64_t next = 0; next < last + width; next += width) {
            const int64_t at = tgi_min(next, last);
            const __m256i x = _mm256_loadu2_m128i((const __m128i *)(source - at),
                                                  (const __m128i *)(source - at) + 1);
            _mm256_storeu_si256((__m256i *)(target + at), _mm256_shuffle_epi8(x, order));
        }
    }
}
#endif

void tgi_copy_tile(const tgi_tile *to, const tgi_tile *from, size_t size, int64_t rows,
                   int64_t columns) {
#if defined(__AVX2__)
    if (from->step == -1 && to->step == 1 && (size_t)columns * size >= sizeof(__m256i)) {
        reverse_long_rows(*to, *from, (int64_t)size, rows, columns);
        return;
    }
#endif
    if (VEC_LANES == 4 || size != 4 || to->step != 1 || from->row_stride != 1 || from->step <= 1 ||
        rows < VEC_LANES || columns < VEC_LANES) {
        tgi_copy_any_tile(to, from, size, rows, columns);
        return;
    }
    /* The last square of a ragged edge overlaps the one before it. */
    const int64_t heights[] = {rows & -VEC_LANES, rows % VEC_LANES ? VEC_LANES : 0};
    const int64_t widths[] = {columns & -VEC_LANES, columns % VEC_LANES ? VEC_LANES : 0};
    for (int i = 0; i < 4; i++) {
        const int64_t row = i / 2 * (rows - VEC_LANES), column = i % 2 * (columns - VEC_LANES);
        transpose_words(words_from(to, row, column), words_from(from, row, column), heights[i / 2],
                        widths[i % 2]);
    }
}

VEC_INLINE vec load_lanes(const void *from, tg_dtype dtype) {
    if (dtype != TG_BOOL)
        return vec_load_as(from, dtype);
    return vec_select(vec_mask_from_bits(vec_nonzero_bytes(from)), vec_broadcast(1), vec_zero());
}

VEC_INLINE void store_lanes(void *to, tg_dtype dtype, vec x) {
    if (dtype == TG_BOOL)
        vec_store_bools(to, vec_not_equal(x, vec_zero()));
    else
        vec_store_as(to, dtype, x);
}

/* Whole vectors of one row. */
VEC_INLINE void convert_vectors(char *to, tg_dtype to_dtype, const char *from, tg_dtype from_dtype,
                                int64_t count) {
    for (int64_t i = 0; i < count; i += VEC_LANES)
        store_lanes(to + i * tgi_lane_size(to_dtype), to_dtype,
                    load_lanes(from + i * tgi_lane_size(from_dtype), from_dtype));
}

VEC_INLINE void convert(bool widens, char *to, const char *from, tg_dtype dtype, int64_t count) {
#define CONVERT(other)                                                                             \
    convert_vectors(to, widens ? TG_F32 : (other), from, widens ? (other) : TG_F32, count)
    if (dtype == TG_F32)
        CONVERT(TG_F32);
    else if (dtype == TG_BF16)
        CONVERT(TG_BF16);
    else if (dtype == TG_F16)
        CONVERT(TG_F16);
    else
        CONVERT(TG_BOOL);
}

/* Less than a vector of halves or bools. */
VEC_INLINE void copy_part(void *to, const void *from, tg_dtype dtype, int64_t count) {
    if (dtype == TG_BOOL)
        memcpy(to, from, (size_t)count);
    else
        vec_copy_halves(to, from, count);
}

void tgi_widen_tile(const tgi_tile *to, const tgi_tile *from, tg_dtype dtype, int64_t rows,
                    int64_t columns) {
    const int64_t size = tgi_lane_size(dtype), left = columns & (VEC_LANES - 1),
                  whole = columns - left;
    for (int64_t row = 0; row < rows; row++) {
        float *target = (float *)to->data + row * to->row_stride;
        const char *source = (const char *)from->data + row * from->row_stride * size;
        if (whole)
            convert(true, (char *)target, source, dtype, whole);
        if (left && dtype == TG_F32) {
            vec_store(target + whole, vec_load_part((const float *)source + whole, left));
        } else if (left) {
            uint16_t part[sizeof(vec) / 2] = {0};
            copy_part(part, source + whole * size, dtype, left);
            vec_store(target + whole, load_lanes(part, dtype));
        }
    }
}

void tgi_narrow_tile(const tgi_tile *to, const tgi_tile *from, tg_dtype dtype, int64_t rows,
                     int64_t columns) {
    const int64_t size = tgi_lane_size(dtype), left = columns & (VEC_LANES - 1),
                  whole = columns - left;
    for (int64_t row = 0; row < rows; row++) {
        char *target = (char *)to->data + row * to->row_stride * size;
        const float *source = (const float *)from->data + row * from->row_stride;
        if (whole)
            convert(false, target, (const char *)source, dtype, whole);
        if (left && dtype == TG_F32) {
            vec_store_part((float *)target + whole, vec_load(source + whole), left);
        } else if (left) {
            uint16_t part[sizeof(vec) / 2];
            store_lanes(part, dtype, vec_load(source + whole));
            copy_part(target + whole * size, part, dtype, left);
        }
    }
}
