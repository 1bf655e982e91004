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

void tgi_copy_tile(const tgi_tile *to, const tgi_tile *from, size_t size, int64_t rows,
                   int64_t columns) {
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

VEC_INLINE vec load_bools(const uint8_t *from, int64_t count) {
    uint32_t bits = 0;
    if (count == VEC_LANES)
        bits = vec_nonzero_bytes(from);
    else
        for (int i = 0; i < count; i++)
            bits |= (uint32_t)(from[i] != 0) << i;
    return vec_select(vec_mask_from_bits(bits), vec_broadcast(1), vec_zero());
}

VEC_INLINE void widen(tgi_tile to, tgi_tile from, tg_dtype dtype, int64_t rows, int64_t columns) {
    const int64_t size = tgi_lane_size(dtype);
    for (int64_t row = 0; row < rows; row++) {
        float *target = (float *)to.data + row * to.row_stride;
        const uint8_t *source = (const uint8_t *)from.data + row * from.row_stride * size;
        int64_t left = columns;
        for (; left >= VEC_LANES;
             left -= VEC_LANES, target += VEC_LANES, source += VEC_LANES * size)
            vec_store(target, dtype == TG_BOOL ? load_bools(source, VEC_LANES)
                                               : vec_load_as(source, dtype));
        if (left)
            vec_store(target, dtype == TG_BOOL ? load_bools(source, left)
                                               : vec_load_part_as(source, dtype, left));
    }
}

void tgi_widen_tile(const tgi_tile *to, const tgi_tile *from, tg_dtype dtype, int64_t rows,
                    int64_t columns) {
    if (dtype == TG_F32)
        widen(*to, *from, TG_F32, rows, columns);
    else if (dtype == TG_F16)
        widen(*to, *from, TG_F16, rows, columns);
    else if (dtype == TG_BF16)
        widen(*to, *from, TG_BF16, rows, columns);
    else
        widen(*to, *from, TG_BOOL, rows, columns);
}

VEC_INLINE void store_bools(uint8_t *to, vec x, int64_t count) {
    uint8_t bytes[VEC_LANES];
    vec_store_bools(bytes, vec_not_equal(x, vec_zero()));
    memcpy(to, bytes, (size_t)count);
}

VEC_INLINE void narrow(tgi_tile to, tgi_tile from, tg_dtype dtype, int64_t rows, int64_t columns) {
    const int64_t size = tgi_lane_size(dtype);
    for (int64_t row = 0; row < rows; row++) {
        uint8_t *target = (uint8_t *)to.data + row * to.row_stride * size;
        const float *source = (const float *)from.data + row * from.row_stride;
        int64_t left = columns;
        for (; left >= VEC_LANES;
             left -= VEC_LANES, source += VEC_LANES, target += VEC_LANES * size)
            if (dtype == TG_BOOL)
                store_bools(target, vec_load(source), VEC_LANES);
            else
                vec_store_as(target, dtype, vec_load(source));
        if (left && dtype == TG_BOOL)
            store_bools(target, vec_load(source), left);
        else if (left)
            vec_store_part_as(target, dtype, vec_load(source), left);
    }
}

void tgi_narrow_tile(const tgi_tile *to, const tgi_tile *from, tg_dtype dtype, int64_t rows,
                     int64_t columns) {
    if (dtype == TG_F32)
        narrow(*to, *from, TG_F32, rows, columns);
    else if (dtype == TG_F16)
        narrow(*to, *from, TG_F16, rows, columns);
    else if (dtype == TG_BF16)
        narrow(*to, *from, TG_BF16, rows, columns);
    else
        narrow(*to, *from, TG_BOOL, rows, columns);
}
