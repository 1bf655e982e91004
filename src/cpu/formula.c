/*
 * Runs a formula of bools and of floats no wider than f32, term by term over a block that fits L1.
 * Each register is held as f32, in rows of whole vectors; a step of 0 then repeats one vector.
 */
#include "cpu/kernels.h"

enum {
    SHARED_BYTES = 16384, /* for blocks that share tiles, which leaves room in L1 for the inputs */
    TRANSPOSED_COLUMNS = 16,
    LONG_ROW = 128,
    WORTH_OVERLAPPING = 512, /* elements, whose copies would take longer than a second start */
};

typedef struct job {
    const tgi_vector_kernels *vector;
    const tgi_tile_ops *ops;
    const tgi_formula *formula;
    tgi_tile_op *term_ops[TGI_MAX_FORMULA_TERMS];
    /* Which tile each term writes to. Terms that are never live together may share one. */
    int tile_count;
    uint8_t places[TGI_MAX_FORMULA_TERMS];

    /* The block at hand. */
    int64_t rows, columns;
    int64_t width; /* the columns, rounded up to whole vectors */
    float *free;
} job;

static int64_t whole_vectors(const job *self, int64_t count) {
    return (count + self->ops->lanes - 1) & -self->ops->lanes;
}

static bool is_scalar(const tgi_tile *tile) {
    return !tile->row_stride && !tile->step;
}

static bool is_ready_to_use(const job *self, const tgi_tile *tile, tg_dtype dtype) {
    return dtype == TG_F32 && tile->step == 1 && self->columns == self->width;
}

/* As the tier's `widen`, from any step. */

static void widen_into(const job *self, const tgi_tile *to, const tgi_tile *from, tg_dtype dtype,
                       int64_t rows, int64_t columns) {
    const tgi_tile gathered = {self->free, columns, 1};
    if (from->step != 1)
        self->vector->copy(&gathered, from, tg_dtype_size(dtype), rows, columns);
    self->ops->widen(to, from->step != 1 ? &gathered : from, dtype, rows, columns);
}

/* Makes `held` a copy of `from` in f32. */
static void widen_input(job *self, tgi_tile *held, const tgi_tile *from, tg_dtype dtype) {
    const int64_t rows = from->row_stride ? self->rows : 1;
    const int64_t width = from->step ? self->width : self->ops->lanes;
    *held = (tgi_tile){self->free, from->row_stride ? width : 0, from->step != 0};
    self->free += rows * width;
    if (!from->step && dtype == TG_F32) {
        self->ops->repeat(held->data, from->data, from->row_stride, rows);
    } else if (!from->step) {
        const tgi_tile column = {self->free, 0, 1}; /* widened as a row */
        self->free += whole_vectors(self, rows);
        widen_into(self, &column, &(tgi_tile){from->data, 0, rows > 1 ? from->row_stride : 1},
                   dtype, 1, rows);
        self->ops->repeat(held->data, column.data, 1, rows);
        self->free = column.data;
    } else if (dtype == TG_F32 && from->step != 1 && self->columns == width) {
        self->vector->copy(held, from, sizeof(float), rows, width);
    } else {
        widen_into(self, held, from, dtype, rows, self->columns);
    }
}

static void store(const job *self, const tgi_tile *to, tg_dtype dtype, const tgi_tile *from) {
    if (to->step == 1 && from->step == 1) {
        self->ops->narrow(to, from, dtype, self->rows, self->columns);
        return;
    }
    const tgi_tile narrowed = {self->free, self->columns, from->step};
    if (dtype != TG_F32)
        self->ops->narrow(&narrowed, from, dtype, self->rows, from->step ? self->columns : 1);
    self->vector->copy(to, dtype != TG_F32 ? &narrowed : from, tg_dtype_size(dtype), self->rows,
                       self->columns);
}

static tgi_track track_of(const job *self, const tgi_tile *tile) {
    const int64_t size = sizeof(float);
    return (tgi_track){tile->data, tile->step * self->ops->lanes * size,
                       (tile->row_stride - tile->step * self->width) * size};
}

static void run_block(job *self, const tgi_tile *inputs, const tgi_tile *result, int64_t rows,
                      int64_t columns) {
    _Alignas(TGI_ALIGNMENT) float workspace[TGI_FORMULA_WORKSPACE / sizeof(float)];
    const tgi_formula *formula = self->formula;
    const int64_t width = whole_vectors(self, columns), bytes = width * (int64_t)sizeof(float);
    const int last = formula->term_count - 1;
    tgi_track registers[TGI_MAX_REGISTERS];
    self->rows = rows;
    self->columns = columns;
    self->width = width;
    const bool is_direct = is_ready_to_use(self, result, formula->terms[last].dtype);
    if (is_direct && !last && formula->terms[0].op == TGI_CAST && formula->input_count == 1 &&
        inputs->step == 1) {
        self->ops->widen(result, inputs, formula->input_dtypes[0], rows, columns);
        return;
    }
    /* A single term that writes the result itself needs no tile. */
    self->free = workspace + (is_direct && !last ? 0 : self->tile_count * rows * width);
    for (int i = 0; i < formula->input_count; i++) {
        tgi_tile held = inputs[i];
        if (!is_ready_to_use(self, &held, formula->input_dtypes[i]))
            widen_input(self, &held, &inputs[i], formula->input_dtypes[i]);
        registers[i] = track_of(self, &held);
    }
    tgi_track *to = registers + formula->input_count;
    for (int i = 0; i <= last; i++, to++) {
        const tgi_term *term = &formula->terms[i];
        if (is_direct && i == last) {
            *to = track_of(self, result);
        } else if (term->op == TGI_CAST &&
                   (i == last ||
                    (term->dtype == TG_F32 && term->operands[0] < formula->input_count))) {
            *to = registers[term->operands[0]];
            continue;
        } else {
            *to = track_of(self, &(tgi_tile){workspace + self->places[i] * rows * width, width, 1});
        }
        self->term_ops[i](to, &registers[term->operands[0]],
                          &registers[term->operands[term->arity > 1]],
                          &registers[term->operands[term->arity - 1]], rows, bytes);
        /* The last is rounded as it is stored. */
        if (i < last && (term->dtype == TG_F16 || term->dtype == TG_BF16))
            (term->dtype == TG_F16 ? self->ops->to_f16 : self->ops->to_bf16)(to, to, to, to, rows,
                                                                             bytes);
    }
    const int64_t step = (--to)->step != 0;
    if (!is_direct)
        store(self, result, formula->terms[last].dtype,
              &(tgi_tile){to->data, to->skip / (int64_t)sizeof(float) + step * width, step});
    self->free = NULL;
}

static void share_tiles(job *self) {
    const tgi_formula *formula = self->formula;
    uint8_t last_reader[TGI_MAX_REGISTERS] = {0};
    for (int i = 0; i < formula->term_count; i++)
        for (int j = 0; j < formula->terms[i].arity; j++)
            last_reader[formula->terms[i].operands[j]] = (uint8_t)i;
    int free_at[TGI_MAX_FORMULA_TERMS]; /* by tile: the first term that may write to it */
    self->tile_count = 0;
    for (int i = 0; i < formula->term_count; i++) {
        int place = 0;
        while (place < self->tile_count && free_at[place] > i)
            place++;
        self->tile_count += place == self->tile_count;
        self->places[i] = (uint8_t)place;
        free_at[place] = last_reader[formula->input_count + i];
    }
}

/* Runs the columns from `first` up to `end`. Larger blocks spread the cost of starting each term.
 */
static void run_blocks(job *self, const tgi_tile *inputs, const tgi_tile *result, int64_t rows,
                       int64_t first, int64_t end) {
    const tgi_formula *formula = self->formula;
    const int64_t lanes = self->ops->lanes, width = whole_vectors(self, end - first);
    int64_t tiles = self->tile_count + 1, column_inputs = 0;
    bool is_transposed = false;
    for (int i = 0; i < formula->input_count; i++) {
        column_inputs += inputs[i].row_stride && !inputs[i].step;
        tiles += !is_scalar(&inputs[i]) && (formula->input_dtypes[i] != TG_F32 ||
                                            inputs[i].step != 1 || width != end - first);
        is_transposed |= inputs[i].row_stride == 1 && inputs[i].step > 1 && rows > 1;
    }
    const tg_dtype result_dtype = formula->terms[formula->term_count - 1].dtype;
    const bool is_direct = tiles == 2 && formula->term_count == 1 && result_dtype == TG_F32 &&
                           result->step == 1 && width == end - first;
    /* A column takes one vector for each row, which for long rows fits in the spare half. */
    if (width >= LONG_ROW && !is_transposed)
        tiles -= column_inputs;

    const int64_t capacity =
        is_direct ? rows * width
                  : SHARED_BYTES / (int64_t)sizeof(float) / tiles & -TRANSPOSED_COLUMNS;
    const int64_t block_columns = tgi_min(width, is_transposed ? TRANSPOSED_COLUMNS : capacity);
    int64_t block_rows = capacity / block_columns;
    if (is_transposed && block_rows > lanes)
        block_rows &= -lanes;
    for (int64_t row = 0; row < rows; row += block_rows) {
        for (int64_t column = first; column < end; column += block_columns) {
            tgi_tile parts[TGI_MAX_FORMULA_INPUTS];
            for (int i = 0; i < formula->input_count; i++)
                parts[i] = tgi_tile_from(&inputs[i], formula->input_dtypes[i], row, column);
            const tgi_tile to = tgi_tile_from(result, result_dtype, row, column);
            run_block(self, parts, &to, tgi_min(block_rows, rows - row),
                      tgi_min(block_columns, end - column));
        }
    }
}

/* False if the formula has other dtypes or ops, or only bools, which are faster as bytes. */
static bool choose_ops(job *self) {
    const tgi_formula *formula = self->formula;
    unsigned dtypes = 0;
    for (int i = 0; i < formula->input_count; i++)
        dtypes |= 1U << formula->input_dtypes[i];
    for (int i = 0; i < formula->term_count; i++) {
        const tgi_term *term = &formula->terms[i];
        tgi_tile_op *op = self->ops->by_id[term->op];
        if (term->dtype == TG_BOOL && (term->op == TGI_CAST || term->op == TGI_ADD))
            op = term->op == TGI_CAST ? self->ops->to_bool : self->ops->by_id[TGI_OR];
        dtypes |= op ? 1U << term->dtype : ~0U;
        self->term_ops[i] = op;
        self->places[i] = (uint8_t)i;
    }
    self->tile_count = formula->term_count;
    return !(dtypes & ~(unsigned)TGI_HELD_AS_F32) &&
           (dtypes != 1U << TG_BOOL || !self->vector->loops);
}

/* Whether the last vector of a ragged row can overlap the one before, so that none is copied. */
static bool may_overlap(const job *self, const tgi_tile *inputs, const tgi_tile *result,
                        int64_t rows, int64_t columns) {
    const tgi_formula *formula = self->formula;
    if (rows * columns < WORTH_OVERLAPPING || columns < self->ops->lanes ||
        columns == whole_vectors(self, columns) ||
        formula->terms[formula->term_count - 1].dtype != TG_F32)
        return false;
    for (int i = 0; i < formula->input_count; i++)
        if (inputs[i].data == result->data)
            return false;
    return true;
}

void tgi_cpu_formula(const tgi_cpu *cpu, const tgi_formula *formula, const tgi_tile *inputs,
                     const tgi_tile *result, int64_t rows, int64_t columns) {
    const int registers = formula->input_count + formula->term_count;
    job self; /* not zeroed, since most of it goes unused */
    self.vector = cpu->vector;
    self.ops = cpu->vector->tile_ops;
    self.formula = formula;
    if (rows <= 0 || columns <= 0)
        return;
    if (!formula->term_count) {
        cpu->vector->copy(result, &inputs[registers - 1],
                          tg_dtype_size(formula->input_dtypes[registers - 1]), rows, columns);
    } else if (!choose_ops(&self)) {
        tgi_cpu_mixed_formula(cpu, formula, inputs, result, rows, columns);
    } else if (may_overlap(&self, inputs, result, rows, columns)) {
        share_tiles(&self);
        run_blocks(&self, inputs, result, rows, 0, columns & -self.ops->lanes);
        run_blocks(&self, inputs, result, rows, columns - self.ops->lanes, columns);
    } else if (rows * whole_vectors(&self, columns) * (registers + 1) <=
               SHARED_BYTES / (int64_t)sizeof(float)) {
        run_block(&self, inputs, result, rows, columns);
    } else {
        /* The ragged ends of long rows go on their own, so that the rest need not be copied. */
        const int64_t whole = columns > LONG_ROW ? columns & -self.ops->lanes : columns;
        share_tiles(&self);
        run_blocks(&self, inputs, result, rows, 0, whole);
        if (whole < columns)
            run_blocks(&self, inputs, result, rows, whole, columns);
    }
}

void tgi_cpu_cast(const tgi_cpu *cpu, const tgi_tile *to, tg_dtype to_dtype, const tgi_tile *from,
                  tg_dtype from_dtype, int64_t rows, int64_t columns) {
    tgi_formula cast; /* not zeroed, since most of its terms go unused */
    cast.input_count = 1;
    cast.term_count = to_dtype != from_dtype;
    cast.input_dtypes[0] = from_dtype;
    cast.terms[0] = (tgi_term){TGI_CAST, to_dtype, 1};
    tgi_cpu_formula(cpu, &cast, from, to, rows, columns);
}
