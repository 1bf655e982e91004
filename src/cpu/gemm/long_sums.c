/*
 * A matmul whose operands both have a row for each k, as in a weight's gradient. They are read
 * where they lie, a band of k at a time. A small result is summed in fixed pieces of k. A thread
 * then reads only the rows that it wrote, and need not win them back from the other cores' caches
 * when their memory is next used.
 */
#include "cpu/gemm/lines.h"
#include "cpu/gemm/transposed.h"
#include "cpu/kernels.h"

enum { SHORTEST_BLOCK = 4 * TGI_ROW_MULTIPLE };
enum { SIDE = 4 * TGI_PANEL, LONG_SUM = 2 * SIDE, PIECE = 1024, SMALL_SIDE = PIECE / 4 };

typedef struct tiling {
    const tgi_call *call;
    int64_t rows;          /* of a tile, and of a band */
    int64_t across, tiles; /* in a row of tiles, and in the result */
    int64_t pieces, count; /* of the result */
} tiling;

static bool lies_by_k(const tgi_call *call) {
    const tg_view *a = call->operands[0], *b = call->operands[1];
    return a->rank == 2 && a->strides[0] == 1 && b->strides[1] == 1 && b->shape[1] % TGI_PANEL == 0;
}

/* This decides the bits, so neither the threads nor a size of the result that can vary has a say.
 */
static int64_t piece_count(const tgi_call *call) {
    const tg_dim m = call->step->results[0]->shape.dims[0],
                 n = call->step->results[0]->shape.dims[1];
    if (!lies_by_k(call) || m.form || n.form || tgi_min(m.value, n.value) > SMALL_SIDE)
        return 1;
    return tgi_max(tgi_ceil_div(call->operands[1]->shape[0], PIECE), 1);
}

size_t tgi_in_place_scratch_size(const tgi_call *call) {
    const int64_t pieces = piece_count(call);
    return pieces > 1 ? (size_t)pieces * tgi_view_bytes(call->results[0]) : 0;
}

static void multiply_tile(void *context, int64_t task, int worker) {
    (void)worker;
    const tiling *self = context;
    const tgi_gemm_method *method = tgi_cpu_of(self->call->device)->gemm->f32;
    const tg_view *a = self->call->operands[0], *b = self->call->operands[1];
    const int64_t n = b->shape[1], strip = method->panels * TGI_PANEL;
    const int64_t piece = task / self->tiles, begin = piece * PIECE;
    const int64_t end = piece + 1 < self->pieces ? begin + PIECE : b->shape[0];
    const int64_t top = task % self->tiles / self->across * self->rows;
    const int64_t left = task % self->across * SIDE;
    const int64_t rows = tgi_min(self->rows, a->shape[0] - top);
    const int64_t band = tgi_max(self->rows, SHORTEST_BLOCK);
    float *sums = self->pieces > 1 ? self->call->scratch : self->call->results[0]->data;
    sums += piece * self->count + top * n + left;
    for (int64_t first = begin; first < end; first += band) {
        float *x = (float *)a->data + top + first * a->strides[1];
        for (int64_t column = 0; column < tgi_min(SIDE, n - left); column += strip) {
            float *weights = (float *)b->data + first * b->strides[0] + left + column;
            tgi_lines lines = {weights, tgi_min(strip, n - left - column) / TGI_PANEL, TGI_LINE,
                               b->strides[0] * 4};
            if (first + band < end)
                lines.upcoming[0] = (tgi_tile){weights + band * b->strides[0], b->strides[0]};
            if (first + band < end && column < rows)
                lines.upcoming[1] = (tgi_tile){x + band * a->strides[1] + column, a->strides[1]};
            tgi_multiply_lines(method, &(tgi_tile){x, 1, a->strides[1]}, rows,
                               tgi_min(band, end - first), &lines, &(tgi_tile){sums + column, n},
                               first > begin);
        }
    }
}

static void add_pieces(void *context, int64_t begin, int64_t end) {
    const tiling *self = context;
    tgi_cpu_of(self->call->device)
        ->vector->reduce_columns(TGI_REDUCE_SUM, (float *)self->call->results[0]->data + begin,
                                 (float *)self->call->scratch + begin, self->count, self->pieces,
                                 end - begin);
}

bool tgi_multiply_in_place(const tgi_call *call) {
    if (!lies_by_k(call) || call->operands[1]->shape[0] < LONG_SUM)
        return false;
    const int64_t m = call->results[0]->shape[0], n = call->results[0]->shape[1];
    tiling self = {call, .across = tgi_ceil_div(n, SIDE), .pieces = piece_count(call),
                   .count = m * n};
    const int64_t each = self.across * self.pieces;
    const int64_t tasks =
        tgi_round_up(each * tgi_ceil_div(m, SIDE), tgi_threads_count(call->device->threads));
    self.rows = tgi_ceil_div(m, tgi_ceil_div(tasks, each));
    if (self.rows < SHORTEST_BLOCK && self.pieces == 1)
        return false;
    self.tiles = self.across * tgi_ceil_div(m, self.rows);
    tgi_parallel(call->device->threads, self.tiles * self.pieces, multiply_tile, &self);
    if (self.pieces > 1)
        tgi_cpu_split(tgi_cpu_of(call->device), self.count, self.pieces, add_pieces, &self);
    return true;
}
