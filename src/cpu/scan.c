/* Work that goes along one axis in order: running sums, and finding the first extreme. */
#include "cpu/kernels.h"
#include "ops/common.h"

#include <math.h>

enum { LANES = 2048, BUFFER = 2048, SHORT_ROW = 16, SCAN_COST = 4 };

/* What each lane has come to so far. */
typedef union states {
    double reals[LANES];
    uint64_t bits[LANES];
    int64_t integers[LANES];
} states;

/* A tile of the operand, whose lanes are its rows or else its columns. */
typedef struct piece {
    states *states;
    void *to; /* a tile like `from`, or for a search each lane's index */
    const void *from;
    int64_t rows, columns, stride;
    int64_t first; /* the position along the axis */
    bool along_rows, wants_least;
    const tgi_loops *loops; /* NULL on the portable tier */
} piece;

typedef void scanner(const piece *at);

/*
 * A row goes in pairs, so that only every other sum waits for the last. A pair of doubles could
 * overflow where the running sum does not.
 */
#define SUM(name, type, wide, member, pairs, tuned)                                                \
    static inline void name##_across(type *restrict to, const type *restrict from,                 \
                                     wide *restrict sums, int64_t count) {                         \
        for (int64_t i = 0; i < count; i++)                                                        \
            to[i] = (type)(sums[i] += from[i]);                                                    \
    }                                                                                              \
    static void name(const piece *given) {                                                         \
        const piece at = *given;                                                                   \
        wide *sums = at.states->member;                                                            \
        const int64_t whole = at.columns & -4;                                                     \
        for (int64_t row = 0; row < at.rows; row++) {                                              \
            const type *from = (const type *)at.from + row * at.stride;                            \
            type *to = (type *)at.to + row * at.stride;                                            \
            if (!at.along_rows) {                                                                  \
                (at.loops ? (tuned) : name##_across)(to, from, sums, whole);                       \
                for (int64_t i = whole; i < at.columns; i++)                                       \
                    to[i] = (type)(sums[i] += from[i]);                                            \
                continue;                                                                          \
            }                                                                                      \
            wide sum = sums[row];                                                                  \
            int64_t i = 0;                                                                         \
            for (; (pairs) && i + 1 < at.columns; i += 2) {                                        \
                const wide a = from[i], b = from[i + 1];                                           \
                to[i] = (type)(sum + a);                                                           \
                to[i + 1] = (type)(sum += a + b);                                                  \
            }                                                                                      \
            for (; i < at.columns; i++)                                                            \
                to[i] = (type)(sum += from[i]);                                                    \
            sums[row] = sum;                                                                       \
        }                                                                                          \
    }
SUM(sum_floats, float, double, reals, true, at.loops->accumulate)
SUM(sum_doubles, double, double, reals, false, sum_doubles_across)
SUM(sum_integers, uint64_t, uint64_t, bits, true, sum_integers_across)

/* `key` turns `x` so that the greatest is wanted. */
#define SEARCH(name, type, member, key)                                                            \
    static void name(const piece *given) {                                                         \
        const piece at = *given;                                                                   \
        const type sign = at.wants_least ? -1 : 1;                                                 \
        const int64_t across = !at.along_rows;                                                     \
        for (int64_t row = 0; row < at.rows; row++) {                                              \
            const type *from = (const type *)at.from + row * at.stride;                            \
            type *best = at.states->member + (across ? 0 : row);                                   \
            for (int64_t i = 0; i < at.columns; i++, best += across) {                             \
                const type x = from[i];                                                            \
                if (__builtin_expect((key) <= *best, 1) || isnan((double)*best))                   \
                    continue;                                                                      \
                *best = (key);                                                                     \
                ((int64_t *)at.to)[across ? i : row] = at.first + (across ? row : i);              \
            }                                                                                      \
        }                                                                                          \
    }
SEARCH(search_doubles, double, reals, x *sign)
SEARCH(search_integers, int64_t, integers, x ^ sign >> 1)

/* The operand is [groups, count, lanes] or, along rows, [1, lanes, count]. */
typedef struct job {
    const tgi_cpu *cpu;
    const tg_view *x, *result;
    int64_t count, lanes;
    int64_t width, blocks; /* into which the lanes are cut */
    bool sums, along_rows, wants_least;
    tg_dtype dtype; /* that `scan` works in */
    scanner *scan;
    uint64_t start;
} job;

static void scan_lanes(const job *self, int64_t offset, int64_t lanes, int64_t *indices) {
    _Alignas(TGI_ALIGNMENT) double buffers[2][BUFFER];
    states so_far;
    for (int64_t i = 0; i < lanes; i++)
        so_far.bits[i] = self->start;
    if (indices)
        memset(indices, 0, (size_t)lanes * sizeof *indices);
    const tg_dtype dtype = self->x->dtype;
    const int64_t stride = self->along_rows ? self->count : self->lanes;
    const int64_t length = dtype == self->dtype ? self->count : BUFFER / lanes;
    piece at = {&so_far, .along_rows = self->along_rows, .wants_least = self->wants_least,
                .loops = self->cpu->vector->loops};
    for (; at.first < self->count; at.first += length) {
        const int64_t place = offset + at.first * (at.along_rows ? 1 : stride);
        const int64_t steps = tgi_min(length, self->count - at.first);
        const tgi_tile from = {tgi_view_at(self->x, place), stride, 1};
        const tgi_tile to = {indices ? indices : tgi_view_at(self->result, place), stride, 1};
        at.rows = at.along_rows ? lanes : steps;
        at.columns = at.along_rows ? steps : lanes;
        at.from = from.data;
        at.to = to.data;
        at.stride = stride;
        if (dtype != self->dtype) {
            at.from = buffers[0];
            at.to = indices ? to.data : buffers[1];
            at.stride = at.columns;
            tgi_cpu_cast(self->cpu, &(tgi_tile){buffers[0], at.columns, 1}, self->dtype, &from,
                         dtype, at.rows, at.columns);
        }
        self->scan(&at);
        if (at.to != to.data)
            tgi_cpu_cast(self->cpu, &to, self->result->dtype, &(tgi_tile){at.to, at.columns, 1},
                         self->dtype, at.rows, at.columns);
    }
}

static void search_floats(const job *self, const float *x, int64_t lanes, int64_t *indices) {
    const tgi_vector_kernels *vector = self->cpu->vector;
    const tgi_reduction kind = self->wants_least ? TGI_REDUCE_MIN : TGI_REDUCE_MAX;
    _Alignas(TGI_ALIGNMENT) float turned[BUFFER];
    if (!self->along_rows) {
        vector->find_in_columns(kind, indices, x, self->lanes, self->count, lanes);
    } else if (self->count <= SHORT_ROW) {
        vector->copy(&(tgi_tile){turned, lanes, 1}, &(tgi_tile){(void *)x, 1, self->count},
                     sizeof *x, self->count, lanes);
        vector->find_in_columns(kind, indices, turned, lanes, self->count, lanes);
    } else {
        for (int64_t i = 0; i < lanes; i++)
            indices[i] = vector->find_in_row(kind, x + i * self->count, self->count);
    }
}

static void scan_blocks(void *context, int64_t begin, int64_t end) {
    const job *self = context;
    for (int64_t block = begin; block < end; block++) {
        const int64_t before = block / self->blocks * self->lanes;
        const int64_t lane = block % self->blocks * self->width;
        const int64_t offset = before * self->count + lane * (self->along_rows ? self->count : 1);
        const int64_t lanes = tgi_min(self->width, self->lanes - lane);
        int64_t *indices = self->sums ? NULL : (int64_t *)self->result->data + before + lane;
        if (indices && self->x->dtype == TG_F32)
            search_floats(self, (const float *)self->x->data + offset, lanes, indices);
        else
            scan_lanes(self, offset, lanes, indices);
    }
}

static void choose_scanner(job *self) {
    if (!tg_dtype_is_float(self->x->dtype)) {
        self->dtype = self->x->dtype == TG_U64 ? TG_U64 : TG_I64;
        self->scan = self->sums ? sum_integers : search_integers;
        self->start = self->sums ? 0 : (uint64_t)INT64_MIN;
    } else if (self->sums) {
        self->dtype = tgi_wide(self->x->dtype);
        self->scan = self->dtype == TG_F32 ? sum_floats : sum_doubles;
    } else {
        self->dtype = TG_F64;
        self->scan = search_doubles;
        memcpy(&self->start, &(double){-INFINITY}, sizeof self->start);
    }
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    const tg_view *x = call->operands[0];
    const int axis = (int)call->attrs[0].integer;
    job self = {tgi_cpu_of(call->device),
                x,
                call->results[0],
                .count = x->shape[axis],
                .lanes = tgi_view_count_after(x, axis),
                .sums = call->step->op == &tgi_op_cumsum,
                .wants_least = call->step->op == &tgi_op_argmin};
    choose_scanner(&self);
    bool has_units = true; /* after the axis, in every run */
    for (int i = axis + 1; i < x->rank; i++)
        has_units &= tgi_dim_is(call->step->operands[0]->shape.dims[i], 1);
    /* The two ways round differently, so the size of a batch must not choose between them. */
    self.along_rows = self.sums ? has_units : self.lanes == 1;
    const int64_t all_lanes = tgi_view_count(x) / self.count;
    if (self.along_rows) {
        self.lanes = all_lanes;
        self.width = tgi_max(tgi_min(BUFFER / self.count, LANES / 2), 1);
    } else {
        /* Threads that write short neighbouring parts of each row fetch each other's lines. */
        self.width = tgi_round_up(
            tgi_ceil_div(self.lanes, tgi_ceil_div(self.lanes, self.sums ? LANES : LANES / 4)), 16);
    }
    self.blocks = tgi_ceil_div(self.lanes, self.width);
    const int64_t cost = self.sums || x->dtype != TG_F32 ? SCAN_COST : 1;
    tgi_cpu_split(self.cpu, all_lanes / self.lanes * self.blocks,
                  tgi_min(self.width, self.lanes) * self.count * cost, scan_blocks, &self);
    return true;
}

const tgi_kernel tgi_cpu_cumsum = {.name = "cumsum", .run = run};
const tgi_kernel tgi_cpu_arg_reduce = {.name = "arg_reduce", .run = run};
