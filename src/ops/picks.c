#include "ops/picks.h"

#define BY_KIND static inline __attribute__((always_inline))

enum { VECTOR = 16 };

/* A matrix of each view. Strides are in bytes. */
typedef struct sheet {
    char *data[TGI_PICK_VIEWS];
    int64_t row_strides[TGI_PICK_VIEWS], steps[TGI_PICK_VIEWS];
    int64_t rows, columns, size, stride;
} sheet;

BY_KIND void add(char *to, const char *from, tg_dtype dtype) {
    if (dtype == TG_F32)
        *(float *)to += *(const float *)from;
    else if (dtype == TG_F64)
        *(double *)to += *(const double *)from;
    else if (dtype == TG_U32)
        *(uint32_t *)to += *(const uint32_t *)from;
    else
        *(uint64_t *)to += *(const uint64_t *)from;
}

BY_KIND int64_t width_of(tg_dtype dtype) {
    return dtype == TG_U8 ? 1 : dtype == TG_U16 ? 2 : dtype == TG_U32 || dtype == TG_F32 ? 4 : 8;
}

/* Counts `*place` from the start. */
static inline bool is_in_range(uint64_t *place, int64_t size) {
    return __builtin_expect(*place < (uint64_t)size, 1) ||
           (*place += (uint64_t)size) < (uint64_t)size;
}

BY_KIND const int64_t *move_elements(const sheet *all, tgi_picking picking, tg_dtype dtype) {
    const sheet job = *all;
    for (int64_t row = 0; row < job.rows; row++) {
        char *plain = all->data[TGI_PLAIN] + row * all->row_strides[TGI_PLAIN];
        char *indexed = all->data[TGI_INDEXED] + row * all->row_strides[TGI_INDEXED];
        const char *index = all->data[TGI_PLACES] + row * all->row_strides[TGI_PLACES];
        for (int64_t left = job.columns; left; left--) {
            uint64_t place = *(const uint64_t *)index;
            if (!is_in_range(&place, job.size))
                return (const int64_t *)index;
            char *picked = indexed + (int64_t)place * job.stride;
            if (picking == TGI_PICK_ADD)
                add(picked, plain, dtype);
            else
                memcpy(picking == TGI_PICK_READ ? plain : picked,
                       picking == TGI_PICK_READ ? picked : plain, (size_t)width_of(dtype));
            plain += job.steps[TGI_PLAIN];
            indexed += job.steps[TGI_INDEXED];
            index += job.steps[TGI_PLACES];
        }
    }
    return NULL;
}

static void add_row(char *to, const char *from, int64_t bytes, tg_dtype dtype) {
    typedef float floats __attribute__((vector_size(VECTOR), aligned(sizeof(float))));
    typedef double doubles __attribute__((vector_size(VECTOR), aligned(sizeof(double))));
    const int64_t width = dtype == TG_F32 ? 4 : 8;
    int64_t at = 0;
    if (dtype == TG_F32)
        for (; at + VECTOR <= bytes; at += VECTOR)
            *(floats *)(to + at) += *(const floats *)(from + at);
    else
        for (; at + VECTOR <= bytes; at += VECTOR)
            *(doubles *)(to + at) += *(const doubles *)(from + at);
    for (; at < bytes; at += width)
        add(to + at, from + at, dtype == TG_F32 ? TG_F32 : TG_F64);
}

static const int64_t *move_rows(const sheet *job, const tgi_picks *picks, tg_dtype dtype) {
    const int64_t bytes = job->columns * job->steps[TGI_PLAIN];
    for (int64_t row = 0; row < job->rows; row++) {
        const int64_t *index =
            (const int64_t *)(job->data[TGI_PLACES] + row * job->row_strides[TGI_PLACES]);
        uint64_t place = (uint64_t)*index;
        if (!is_in_range(&place, job->size))
            return index;
        if (place - (uint64_t)picks->first >= (uint64_t)(picks->end - picks->first))
            continue;
        char *plain = job->data[TGI_PLAIN] + row * job->row_strides[TGI_PLAIN];
        char *picked = job->data[TGI_INDEXED] + row * job->row_strides[TGI_INDEXED] +
                       (int64_t)place * job->stride;
        if (picks->picking != TGI_PICK_ADD)
            memcpy(picks->picking == TGI_PICK_READ ? plain : picked,
                   picks->picking == TGI_PICK_READ ? picked : plain, (size_t)bytes);
        else
            add_row(picked, plain, bytes, dtype);
    }
    return NULL;
}

/* With constants for these two, each element takes one instruction. */
#define MOVE(name, picking, dtype)                                                                 \
    static const int64_t *name(const sheet *job) {                                                 \
        return move_elements(job, picking, dtype);                                                 \
    }

MOVE(read_1, TGI_PICK_READ, TG_U8)
MOVE(read_2, TGI_PICK_READ, TG_U16)
MOVE(read_4, TGI_PICK_READ, TG_U32)
MOVE(read_8, TGI_PICK_READ, TG_U64)
MOVE(write_1, TGI_PICK_WRITE, TG_U8)
MOVE(write_2, TGI_PICK_WRITE, TG_U16)
MOVE(write_4, TGI_PICK_WRITE, TG_U32)
MOVE(write_8, TGI_PICK_WRITE, TG_U64)
MOVE(add_f32, TGI_PICK_ADD, TG_F32)
MOVE(add_f64, TGI_PICK_ADD, TG_F64)
MOVE(add_4, TGI_PICK_ADD, TG_U32)
MOVE(add_8, TGI_PICK_ADD, TG_U64)

static const int64_t *(*const movers[][4])(const sheet *job) = {
    [TGI_PICK_READ] = {read_1, read_2, read_4, read_8},
    [TGI_PICK_WRITE] = {write_1, write_2, write_4, write_8},
    [TGI_PICK_ADD] = {add_f32, add_f64, add_4, add_8},
};

bool tgi_picks_rows(const tgi_picks *picks) {
    const int last = picks->views->rank - 1;
    return !picks->views[TGI_PLACES].strides[last] && picks->views[TGI_PLAIN].strides[last] == 1 &&
           picks->views[TGI_INDEXED].strides[last] == 1 &&
           (picks->picking != TGI_PICK_ADD || tg_dtype_is_float(picks->views->dtype));
}

const int64_t *tgi_move_picks(const tgi_picks *picks) {
    const tg_view *views = picks->views;
    const int outer = views->rank - 2;
    const int64_t width = (int64_t)tg_dtype_size(views->dtype), total = tgi_view_count(views);
    const bool adds_floats = picks->picking == TGI_PICK_ADD && tg_dtype_is_float(views->dtype);
    const int kind = __builtin_ctz((unsigned)width) - 2 * adds_floats;
    sheet job = {.rows = views->shape[outer],
                 .columns = views->shape[outer + 1],
                 .size = picks->size,
                 .stride = picks->stride * width};
    const int64_t *bad = NULL;
    for (int64_t index = 0; !bad && index * job.rows * job.columns < total; index++) {
        for (int i = 0; i < TGI_PICK_VIEWS; i++) {
            const int64_t bytes = i == TGI_PLACES ? (int64_t)sizeof(int64_t) : width;
            job.data[i] = (char *)views[i].data + tgi_view_offset(&views[i], outer, index) * bytes;
            job.row_strides[i] = views[i].strides[outer] * bytes;
            job.steps[i] = views[i].strides[outer + 1] * bytes;
        }
        bad = tgi_picks_rows(picks) ? move_rows(&job, picks, views->dtype)
                                    : movers[picks->picking][kind](&job);
    }
    return bad;
}

void tgi_count_up(int64_t *to, uint64_t start, int64_t count) {
    typedef uint64_t pair __attribute__((vector_size(VECTOR)));
    pair next = {start, start + 1};
    for (; count >= 2; count -= 2, to += 2, next += 2)
        memcpy(to, &next, VECTOR);
    if (count)
        *to = (int64_t)next[0];
}
