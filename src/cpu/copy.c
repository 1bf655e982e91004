/* Copying a tile of any strides, by vectors of 16 bytes. vector/tile.c widens the few that gain. */
#include "cpu/kernels.h"

#include <wchar.h>

#define BY_SIZE static inline __attribute__((always_inline))

enum { VECTOR = 16, LINE = 64, SHORT_ROW = 256, FEW_COLUMNS = 8, PREFETCHED_BYTES = 16384 };

typedef uint8_t lanes8 __attribute__((vector_size(VECTOR)));
typedef uint16_t lanes16 __attribute__((vector_size(VECTOR)));
typedef uint32_t lanes32 __attribute__((vector_size(VECTOR)));
typedef uint64_t lanes64 __attribute__((vector_size(VECTOR)));

#if defined(__clang__)
#define SHUFFLE(type, a, b, ...) (lanes8) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define SHUFFLE(type, a, b, ...)                                                                   \
    (lanes8) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#define UNROLL _Pragma("GCC unroll 16")
#endif

/* Strides are in bytes. */
typedef struct copying {
    char *to;
    const char *from;
    int64_t to_row, to_step, from_row, from_step;
    int64_t rows, columns;
} copying;

static copying turned(copying job) {
    return (copying){job.to,        job.from,     job.to_step, job.to_row,
                     job.from_step, job.from_row, job.columns, job.rows};
}

BY_SIZE void copy_elements(copying job, size_t size) {
    for (int64_t row = 0; row < job.rows; row++) {
        char *to = job.to + row * job.to_row;
        const char *from = job.from + row * job.from_row;
        int64_t left = job.columns;
        for (; left >= 4; left -= 4) {
            UNROLL
            for (int i = 0; i < 4; i++, to += job.to_step, from += job.from_step)
                memcpy(to, from, size);
        }
        for (; left; left--, to += job.to_step, from += job.from_step)
            memcpy(to, from, size);
    }
}

static void copy_rows(copying job, int64_t bytes) {
    for (int64_t row = 0; row < job.rows; row++) {
        char *to = job.to + row * job.to_row;
        const char *from = job.from + row * job.from_row;
        if (bytes > 2 * (int64_t)VECTOR) {
            memcpy(to, from, (size_t)bytes);
        } else {
            memmove(to, from, VECTOR);
            memmove(to + bytes - VECTOR, from + bytes - VECTOR, VECTOR);
        }
    }
}

static void fill_rows(copying job, size_t size) {
    const int64_t last = job.columns * (int64_t)size - VECTOR;
    for (int64_t row = 0; row < job.rows; row++) {
        char *to = job.to + row * job.to_row;
        const char *from = job.from + row * job.from_row;
        const uint64_t word = size == 4   ? *(const uint32_t *)from * 0x100000001U
                              : size == 8 ? *(const uint64_t *)from
                              : size == 2 ? *(const uint16_t *)from * 0x1000100010001U
                                          : *(const uint8_t *)from * 0x101010101010101U;
        const lanes64 value = {word, word};
        if (last > SHORT_ROW && (size == 1 || !word)) {
            memset(to, *from, (size_t)(last + VECTOR));
            continue;
        }
        if (last > SHORT_ROW && size == sizeof(wchar_t)) {
            wmemset((wchar_t *)to, (wchar_t)word, (size_t)job.columns);
            continue;
        }
        int64_t at = 0;
        for (; at + LINE <= last; at += LINE) {
            UNROLL
            for (int64_t i = 0; i < LINE; i += VECTOR)
                memcpy(to + at + i, &value, VECTOR);
        }
        for (; at < last; at += VECTOR)
            memcpy(to + at, &value, VECTOR);
        memcpy(to + last, &value, VECTOR);
    }
}

BY_SIZE void reverse_vector(char *to, const char *from, size_t size) {
    lanes8 x;
    memcpy(&x, from, VECTOR);
    x = size == 8 ? SHUFFLE(lanes32, x, x, 2, 3, 0, 1) : SHUFFLE(lanes32, x, x, 3, 2, 1, 0);
    if (size <= 2)
        x = (lanes8)((lanes32)x << 16 | (lanes32)x >> 16);
    if (size == 1)
        x = (lanes8)((lanes16)x << 8 | (lanes16)x >> 8);
    memcpy(to, &x, VECTOR);
}

BY_SIZE void reverse_rows(copying job, size_t size) {
    const int64_t last = job.columns * (int64_t)size - VECTOR;
    for (int64_t row = 0; row < job.rows; row++) {
        char *to = job.to + row * job.to_row;
        const char *from = job.from + row * job.from_row + size - VECTOR;
        for (int64_t at = last; at > 0; at -= VECTOR)
            reverse_vector(to + at, from - at, size);
        reverse_vector(to, from, size);
    }
}

/* Takes lanes from the two in turn, out of their first halves and then out of their second. */
BY_SIZE void interleave(lanes8 *to, lanes8 a, lanes8 b, size_t size) {
    if (size == 1) {
        to[0] = SHUFFLE(lanes8, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        to[1] = SHUFFLE(lanes8, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    } else if (size == 2) {
        to[0] = SHUFFLE(lanes16, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        to[1] = SHUFFLE(lanes16, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    } else {
        to[0] = size == 4 ? SHUFFLE(lanes32, a, b, 0, 4, 1, 5) : SHUFFLE(lanes64, a, b, 0, 2);
        to[1] = size == 4 ? SHUFFLE(lanes32, a, b, 2, 6, 3, 7) : SHUFFLE(lanes64, a, b, 1, 3);
    }
}

/* Interleaving the halves of a square, once for each bit of its side, transposes it. */
BY_SIZE void transpose_square(char *to, int64_t to_row, const char *from, int64_t from_step,
                              size_t size) {
    const int64_t side = VECTOR / (int64_t)size;
    lanes8 square[VECTOR], mixed[VECTOR];
    UNROLL
    for (int64_t i = 0; i < side; i++, from += from_step)
        memcpy(&square[i], from, VECTOR);
    for (int64_t bit = 1; bit < side; bit *= 2) {
        UNROLL
        for (int64_t i = 0; i < side / 2; i++)
            interleave(mixed + 2 * i, square[i], square[side / 2 + i], size);
        UNROLL
        for (int64_t i = 0; i < side; i++)
            square[i] = mixed[i];
    }
    UNROLL
    for (int64_t i = 0; i < side; i++, to += to_row)
        memcpy(to, &square[i], VECTOR);
}

/* Each line of the result is finished before the next. Squares overlap at a ragged edge. */
BY_SIZE void transpose(copying job, size_t size) {
    const int64_t width = (int64_t)size, side = VECTOR / width;
    /* The CPU does not foresee short reads that lie far apart. */
    const bool prefetches =
        job.from_step > SHORT_ROW && job.rows * job.columns * width <= PREFETCHED_BYTES;
    for (int64_t column = 0; prefetches && column < job.columns; column++)
        for (int64_t at = 0; at < job.rows * width + LINE; at += LINE)
            __builtin_prefetch(job.from + column * job.from_step + at);
    for (int64_t first = 0; first < job.columns; first += LINE / width) {
        const int64_t end = tgi_min(first + LINE / width, job.columns);
        for (int64_t top = 0; top < job.rows; top += side) {
            const int64_t row = tgi_min(top, job.rows - side);
            for (int64_t left = first; left < end; left += side) {
                const int64_t column = tgi_min(left, job.columns - side);
                transpose_square(job.to + row * job.to_row + column * width, job.to_row,
                                 job.from + column * job.from_step + row * width, job.from_step,
                                 size);
            }
        }
    }
}

BY_SIZE void copy_by_size(const copying *job, size_t size) {
    const int64_t width = (int64_t)size;
    const bool writes_vectors = job->to_step == width && job->columns * width >= VECTOR;
    if (writes_vectors && job->from_step == -width)
        reverse_rows(*job, size);
    else if (writes_vectors && job->from_row == width && job->rows * width >= VECTOR)
        transpose(*job, size);
    else
        copy_elements(*job, size);
}

void tgi_copy_any_tile(const tgi_tile *to, const tgi_tile *from, size_t size, int64_t rows,
                       int64_t columns) {
    int64_t width = (int64_t)size;
    const int64_t bytes = columns * width;
    copying job = {to->data,
                   from->data,
                   to->row_stride * width,
                   to->step * width,
                   from->row_stride * width,
                   from->step * width,
                   rows,
                   columns};
    if (to->step == 1 && from->step == 1) {
        if (bytes >= VECTOR) {
            copy_rows(job, bytes);
            return;
        }
        /* A short row is one wide element, or two that overlap. */
        while (2 * width <= bytes)
            width *= 2;
        job.to_step = job.from_step = bytes - width;
        job.columns = tgi_min(columns, 1 + (bytes > width));
    }
    if (job.columns < FEW_COLUMNS && (job.to_step != width || bytes < VECTOR) && rows > job.columns)
        job = turned(job);
    if (job.to_step == width && job.columns * width >= VECTOR && !job.from_step)
        fill_rows(job, (size_t)width);
    else if (width == 1)
        copy_by_size(&job, 1);
    else if (width == 2)
        copy_by_size(&job, 2);
    else if (width == 4)
        copy_by_size(&job, 4);
    else
        copy_by_size(&job, 8);
}
