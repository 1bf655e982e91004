/* Matmul nodes of 64-bit floats and integers. A task makes one strip of a block of rows. */
#include "cpu/gemm/driver.h"
#include "cpu/kernels.h"

enum {
    DEPTH = 256,
    BLOCK_ROWS = 16 * TGI_ROW_MULTIPLE,
    IN_PLACE_ROWS = 2,
    LINE = TGI_WIDE_STRIP + 8, /* the spare cache line keeps lines out of each other's sets */
    SHARED_WORK = 1 << 17,     /* the fewest multiplications that are worth other threads */
};

typedef struct workspace {
    uint64_t lines[DEPTH][LINE], sums[BLOCK_ROWS][TGI_WIDE_STRIP];
} workspace;

/* If the sides are swapped, the tiles and sizes are those of the product of the transposes. */
typedef struct job {
    const tgi_call *call;
    const tg_view *views[3]; /* a, b and the result */
    tgi_tile tiles[3];
    int64_t m, n, k;
    int64_t strips, blocks, block_rows;
} job;

static tgi_tile part_of(const job *self, int i, int64_t matrix, int64_t row, int64_t column) {
    tgi_tile tile = self->tiles[i];
    tile.data = (uint64_t *)tile.data + row * tile.row_stride + column * tile.step +
                tgi_view_offset(self->views[i], self->views[i]->rank - 2, matrix);
    return tile;
}

static void multiply_strip(void *context, int64_t task, int worker) {
    const job *self = context;
    const tgi_cpu *cpu = tgi_cpu_of(self->call->device);
    workspace *room = (workspace *)self->call->scratch + worker;
    const int64_t matrix = task / self->strips / self->blocks;
    const int64_t top = task / self->strips % self->blocks * self->block_rows;
    const int64_t left = task % self->strips * TGI_WIDE_STRIP;
    tgi_wide_block block = {.rows = tgi_min(self->block_rows, self->m - top),
                            .columns = tgi_min(TGI_WIDE_STRIP, self->n - left),
                            .sums = room->sums[0],
                            .is_integer = self->views[0]->dtype != TG_F64};
    memset(room->sums, 0, (size_t)block.rows * sizeof room->sums[0]);
    /* Stray bits are mostly subnormal, which some CPUs are slow to multiply. */
    if (block.columns < TGI_WIDE_STRIP)
        memset(room->lines, 0, (size_t)tgi_min(self->k, DEPTH) * sizeof room->lines[0]);
    for (int64_t first = 0; first < self->k; first += DEPTH) {
        block.depth = tgi_min(DEPTH, self->k - first);
        block.x = part_of(self, 0, matrix, top, first);
        block.lines = part_of(self, 1, matrix, first, left);
        if (block.rows > IN_PLACE_ROWS || block.lines.step != 1 || block.columns < TGI_WIDE_STRIP) {
            const tgi_tile packed = {room->lines, LINE, 1};
            cpu->vector->copy(&packed, &block.lines, sizeof(uint64_t), block.depth, block.columns);
            block.lines = packed;
        }
        cpu->gemm->plain->multiply_wide(&block);
    }
    const tgi_tile result = part_of(self, 2, matrix, top, left);
    cpu->vector->copy(&result, &(tgi_tile){room->sums, TGI_WIDE_STRIP, 1}, sizeof(uint64_t),
                      block.rows, block.columns);
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    const tg_view *result = call->results[0];
    const int64_t *sides = result->shape + result->rank - 2, count = tgi_view_count(result);
    const bool swaps = sides[1] < tgi_min(sides[0], TGI_WIDE_STRIP / 8);
    job self = {call,
                {call->operands[swaps], call->operands[!swaps], result},
                .m = sides[swaps],
                .n = sides[!swaps],
                .k = call->operands[0]->shape[result->rank - 1]};
    for (int i = 0; i < 3; i++)
        self.tiles[i] =
            swaps ? tgi_tile_transposed(tgi_tile_of(self.views[i])) : tgi_tile_of(self.views[i]);
    tgi_threads *threads = self.k < SHARED_WORK / count ? NULL : call->device->threads;
    self.strips = tgi_ceil_div(self.n, TGI_WIDE_STRIP);
    const int64_t strips = count / (self.m * self.n) * self.strips;
    const int64_t blocks = tgi_max(tgi_ceil_div(self.m, BLOCK_ROWS),
                                   tgi_ceil_div(4L * tgi_threads_count(threads) - 3, strips));
    self.block_rows = tgi_round_up(tgi_ceil_div(self.m, blocks), TGI_ROW_MULTIPLE);
    self.blocks = tgi_ceil_div(self.m, self.block_rows);
    tgi_parallel(threads, strips * self.blocks, multiply_strip, &self);
    return true;
}

static size_t scratch_size(const tgi_call *call) {
    return sizeof(workspace) * (size_t)tgi_threads_count(call->device->threads);
}

const tgi_kernel tgi_wide_matmul_kernel = {.name = "gemm of 64 bits",
                                           .operand_layout = TGI_STRIDED,
                                           .scratch_size = scratch_size,
                                           .run = run};
