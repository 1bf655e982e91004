/* Sums and extremes of f32 have loops of their own. The rest use those of the elementwise ops. */
#include "cpu/fold.h"

enum { VECTOR = TGI_MAX_LOOP_BYTES, GROUP = 64 };

static tgi_loop *loop_for(const tgi_cpu *cpu, tgi_reduction kind, tg_dtype dtype) {
    static const uint8_t ops[] = {[TGI_REDUCE_SUM] = TGI_ADD,
                                  [TGI_REDUCE_MAX] = TGI_MAXIMUM,
                                  [TGI_REDUCE_MIN] = TGI_MINIMUM,
                                  [TGI_REDUCE_PRODUCT] = TGI_MUL};
    return cpu->vector->loops ? cpu->vector->loops->find(ops[kind], dtype) : NULL;
}

static bool has_own_loops(tgi_reduction kind, tg_dtype dtype) {
    return dtype == TG_F32 && kind != TGI_REDUCE_PRODUCT;
}

void tgi_fold_columns(const tgi_folding *how, char *to, const char *from, int64_t stride,
                      int64_t count, int64_t columns) {
    const tgi_cpu *cpu = how->cpu;
    const tg_dtype dtype = how->work_dtype;
    if (has_own_loops(how->kind, dtype) && how->from_dtype == dtype && how->to_dtype == dtype) {
        cpu->vector->reduce_columns(how->kind, (float *)to, (const float *)from, stride, count,
                                    columns);
        return;
    }
    _Alignas(TGI_ALIGNMENT) char totals[TGI_FOLD_COLUMNS * sizeof(double)];
    _Alignas(TGI_ALIGNMENT) char copy[sizeof totals + VECTOR];
    tgi_loop *const loop = loop_for(cpu, how->kind, dtype);
    const int64_t step = cpu->vector->loops->vector_bytes;
    const int64_t bytes = columns * tgi_size_of(dtype);
    const int64_t apart = stride * tgi_size_of(how->from_dtype);
    const int64_t band = stride == columns ? (int64_t)sizeof totals / bytes : 1;
    for (int64_t row = 0; row < count;) {
        const int64_t rows = tgi_min(band, count - row);
        const char *values = from + row * apart;
        /* A row's last vector reaches into whatever follows it. */
        if (how->from_dtype != dtype || how->limit - values < rows * bytes + VECTOR) {
            memset(copy + rows * bytes, 0, VECTOR);
            tgi_cpu_convert(cpu, copy, dtype, values, how->from_dtype, rows * columns);
            values = copy;
        }
        for (int64_t i = 0; i < rows; i++, row++) {
            if (row)
                loop(totals, totals + bytes, totals, step, values + i * bytes, step);
            else
                memcpy(totals, values, (size_t)((bytes + step - 1) & -step));
        }
    }
    tgi_cpu_convert(cpu, to, how->to_dtype, totals, dtype, columns);
}

/* Brings a row of two vectors or more down to one and its ragged end, if need be by halves. */
static void shorten(tgi_loop *loop, tgi_reducer *reducer, int64_t step, char *to, const char *row,
                    int64_t bytes, char *spare) {
    int64_t left = bytes & -step;
    memcpy(to + step, row + left, (size_t)(bytes - left));
    const int64_t grouped = left & -(TGI_REDUCER_GROUP * step);
    if (reducer && grouped) {
        reducer(to, row, row + grouped);
        for (; left > grouped; left -= step)
            loop(to, to + step, to, step, row + left - step, step);
        return;
    }
    while (left > step) {
        const int64_t half = left / 2 & -step;
        char *const halved = half > step ? spare : to;
        loop(halved, halved + half, row, 2 * step, row + step, 2 * step);
        if (left > 2 * half)
            loop(halved, halved + step, halved, step, row + 2 * half, step);
        row = halved;
        left = half;
    }
}

void tgi_fold_rows(const tgi_folding *how, char *to, const char *from, int64_t rows,
                   int64_t count) {
    _Alignas(TGI_ALIGNMENT) char spare[TGI_FOLD_ROW_BYTES];
    _Alignas(TGI_ALIGNMENT) char short_rows[GROUP * 2 * VECTOR];
    _Alignas(TGI_ALIGNMENT) char turned[GROUP * 2 * VECTOR];
    const tgi_cpu *cpu = how->cpu;
    const tg_dtype dtype = how->work_dtype;
    tgi_loop *const loop = loop_for(cpu, how->kind, dtype);
    const int64_t size = tgi_size_of(dtype), bytes = count * size;
    const int64_t step = loop ? cpu->vector->loops->vector_bytes : 0;
    tgi_reducer *const reducer = loop ? cpu->vector->loops->find_reducer(loop) : NULL;
    const bool is_short = bytes < 2 * step, converts = how->from_dtype != dtype;
    const int64_t group = converts ? tgi_min(GROUP, TGI_FOLD_ROW_BYTES / bytes) : GROUP;
    for (int64_t first = 0; first < rows; first += group) {
        const int64_t height = tgi_min(group, rows - first);
        const char *values = from + first * count * tgi_size_of(how->from_dtype);
        if (converts) {
            tgi_cpu_convert(cpu, spare, dtype, values, how->from_dtype, height * count);
            values = spare;
        }
        if (!loop || (has_own_loops(how->kind, dtype) && !is_short)) {
            for (int64_t i = 0; i < height; i++)
                ((float *)turned)[i] =
                    cpu->vector->reduce_row(how->kind, (const float *)values + i * count, count);
        } else {
            /* Short rows become columns, so that one vector works on many. */
            const int64_t left = is_short ? count : (step + (bytes & (step - 1))) / size;
            for (int64_t i = 0; !is_short && i < height; i++)
                shorten(loop, reducer, step, short_rows + i * left * size, values + i * bytes,
                        bytes, spare);
            cpu->vector->copy(&(tgi_tile){turned, GROUP, 1},
                              &(tgi_tile){is_short ? (void *)values : short_rows, 1, left},
                              (size_t)size, left, height);
            for (int64_t i = 1; i < left; i++)
                loop(turned, turned + height * size, turned, step, turned + i * GROUP * size, step);
        }
        tgi_cpu_convert(cpu, to + first * tgi_size_of(how->to_dtype), how->to_dtype, turned, dtype,
                        height);
    }
}
