/*
 * Runs a formula term by term over a block that fits L1. A register of a bool or of a float no
 * wider than f32 is held as f32, in rows of whole vectors; a step of 0 then repeats one vector.
 * Any other register stays in its own dtype, and its terms run by the reference.
 */
#include "cpu/vector/math.h"
#include "cpu/vector/tier.h"

enum {
    WORKSPACE_BYTES = 32768,
    SHARED_BYTES = 16384, /* for blocks that share tiles, which leaves room in L1 for the inputs */
    ELEMENT_BYTES = 8,    /* the most that one register takes for each element */
    TEMPORARIES = 4,
    TRANSPOSED_COLUMNS = 16,
    MAX_REGISTERS = TGI_MAX_FORMULA_INPUTS + TGI_MAX_FORMULA_TERMS,
};

typedef struct block {
    int64_t rows, columns;
    int64_t width; /* the columns, rounded up to whole vectors */
    char *free;
    const tgi_tile *registers[MAX_REGISTERS];
    tgi_tile own[MAX_REGISTERS];
} block;

/* Which of `count` tiles each term writes to. Terms that are never live together share one. */
typedef struct sharing {
    int count;
    uint8_t places[TGI_MAX_FORMULA_TERMS];
} sharing;

/* An op ignores the operands past its arity. The block is not empty. */
typedef void vector_op(const tgi_tile *a, const tgi_tile *b, const tgi_tile *c,
                       const tgi_tile *result, const block *in);

/* Written as a product, it would make the compiler emit each loop twice. */
VEC_INLINE int64_t vector_step(tgi_tile tile) {
    return -tile.step & VEC_LANES;
}

VEC_INLINE void apply(vec (*function)(vec, vec, vec), tgi_tile a, tgi_tile b, tgi_tile c,
                      tgi_tile result, int64_t rows, int64_t width) {
    const float *row_a = a.data, *row_b = b.data, *row_c = c.data;
    for (float *row = result.data;; row += result.row_stride) {
        const float *at_a = row_a, *at_b = row_b, *at_c = row_c;
        int64_t i = 0;
        do {
            vec_store(row + i, function(vec_load(at_a), vec_load(at_b), vec_load(at_c)));
            at_a += vector_step(a);
            at_b += vector_step(b);
            at_c += vector_step(c);
            i += VEC_LANES;
        } while (i != width);
        if (!--rows)
            return;
        row_a += a.row_stride;
        row_b += b.row_stride;
        row_c += c.row_stride;
    }
}

VEC_INLINE vec truth(vec_mask mask) {
    return vec_select(mask, vec_broadcast(1), vec_zero());
}

VEC_INLINE vec sign_of(vec x) {
    return vec_select(vec_is_nan(x), x,
                      truth(vec_less(vec_zero(), x)) - truth(vec_less(x, vec_zero())));
}

VEC_INLINE vec rounded(vec x, tg_dtype dtype) {
    uint16_t halves[VEC_LANES];
    vec_store_as(halves, dtype, x);
    return vec_load_as(halves, dtype);
}

/* Defines the `vector_op` called `name` by an expression over the vectors a, b and c. */
#define VECTOR_OP(name, expression)                                                                \
    VEC_INLINE vec name##_of(vec a, vec b, vec c) {                                                \
        (void)b, (void)c;                                                                          \
        return expression;                                                                         \
    }                                                                                              \
    static void name(const tgi_tile *a, const tgi_tile *b, const tgi_tile *c,                      \
                     const tgi_tile *result, const block *in) {                                    \
        apply(name##_of, *a, *b, *c, *result, in->rows, in->width);                                \
    }

/* clang-format off */
VECTOR_OP(op_same, a)
VECTOR_OP(op_to_bool, truth(vec_not_equal(a, vec_zero())))
VECTOR_OP(op_to_f16, rounded(a, TG_F16))
VECTOR_OP(op_to_bf16, rounded(a, TG_BF16))
VECTOR_OP(op_where, vec_select(vec_not_equal(a, vec_zero()), b, c))
VECTOR_OP(op_neg, -a)
VECTOR_OP(op_abs, vec_abs(a))
VECTOR_OP(op_sign, sign_of(a))
VECTOR_OP(op_square, a * a)
VECTOR_OP(op_floor, vec_floor(a))
VECTOR_OP(op_ceil, vec_ceil(a))
VECTOR_OP(op_round, vec_round(a))
VECTOR_OP(op_reciprocal, 1 / a)
VECTOR_OP(op_sqrt, vec_sqrt(a))
VECTOR_OP(op_rsqrt, 1 / vec_sqrt(a))
VECTOR_OP(op_exp, vec_exp(a))
VECTOR_OP(op_log, vec_log(a))
VECTOR_OP(op_sin, vec_sine(a, 0))
VECTOR_OP(op_cos, vec_sine(a, 1))
VECTOR_OP(op_tanh, vec_tanh(a))
VECTOR_OP(op_erf, vec_erf(a))
VECTOR_OP(op_sigmoid, vec_sigmoid(a))
VECTOR_OP(op_relu, vec_max(vec_zero(), a))
VECTOR_OP(op_silu, a * vec_sigmoid(a))
VECTOR_OP(op_gelu, vec_gelu(a))
VECTOR_OP(op_gelu_tanh, vec_gelu_tanh(a))
VECTOR_OP(op_gelu_slope, vec_gelu_slope(a))
VECTOR_OP(op_add, a + b)
VECTOR_OP(op_sub, a - b)
VECTOR_OP(op_mul, a * b)
VECTOR_OP(op_div, a / b)
VECTOR_OP(op_minimum, vec_minimum(a, b))
VECTOR_OP(op_maximum, vec_maximum(a, b))
VECTOR_OP(op_not, 1 - a)
VECTOR_OP(op_equal, truth(vec_equal(a, b)))
VECTOR_OP(op_not_equal, truth(vec_not_equal(a, b)))
VECTOR_OP(op_less, truth(vec_less(a, b)))
VECTOR_OP(op_less_equal, truth(vec_less_equal(a, b)))
VECTOR_OP(op_is_nan, truth(vec_is_nan(a)))
VECTOR_OP(op_is_inf, truth(vec_equal(vec_abs(a), vec_broadcast(INFINITY))))

static vector_op *const float_ops[TGI_ELEMENTWISE_COUNT] = {
    [TGI_CAST] = op_same, [TGI_WHERE] = op_where, [TGI_NEG] = op_neg, [TGI_ABS] = op_abs,
    [TGI_SIGN] = op_sign, [TGI_SQUARE] = op_square, [TGI_FLOOR] = op_floor, [TGI_CEIL] = op_ceil,
    [TGI_ROUND] = op_round, [TGI_RECIPROCAL] = op_reciprocal, [TGI_SQRT] = op_sqrt,
    [TGI_RSQRT] = op_rsqrt, [TGI_EXP] = op_exp, [TGI_LOG] = op_log, [TGI_SIN] = op_sin,
    [TGI_COS] = op_cos, [TGI_TANH] = op_tanh, [TGI_ERF] = op_erf, [TGI_SIGMOID] = op_sigmoid,
    [TGI_RELU] = op_relu, [TGI_SILU] = op_silu, [TGI_GELU] = op_gelu,
    [TGI_GELU_TANH] = op_gelu_tanh, [TGI_ADD] = op_add, [TGI_SUB] = op_sub, [TGI_MUL] = op_mul,
    [TGI_DIV] = op_div, [TGI_MINIMUM] = op_minimum, [TGI_MAXIMUM] = op_maximum,
    [TGI_GELU_SLOPE] = op_gelu_slope,
};

static vector_op *const bool_ops[TGI_ELEMENTWISE_COUNT] = {
    [TGI_CAST] = op_to_bool, [TGI_WHERE] = op_where, [TGI_NOT] = op_not, [TGI_AND] = op_mul,
    [TGI_OR] = op_maximum, [TGI_XOR] = op_not_equal, [TGI_EQUAL] = op_equal,
    [TGI_NOT_EQUAL] = op_not_equal, [TGI_LESS] = op_less, [TGI_LESS_EQUAL] = op_less_equal,
    [TGI_IS_NAN] = op_is_nan, [TGI_IS_INF] = op_is_inf,
};
/* clang-format on */

static bool is_held_as_f32(tg_dtype dtype) {
    return (1U << TG_BOOL | 1U << TG_F16 | 1U << TG_BF16 | 1U << TG_F32) >> dtype & 1;
}

static tg_dtype dtype_of(const tgi_formula *formula, int index) {
    return index < formula->input_count ? formula->input_dtypes[index]
                                        : formula->terms[index - formula->input_count].dtype;
}

/* A tile from the workspace. It takes whole vectors of elements, which keeps the next aligned. */
static tgi_tile take(block *in, int64_t size, int64_t row_stride) {
    const tgi_tile tile = {in->free, row_stride, 1};
    in->free += in->rows * in->width * tgi_max(size, sizeof(float));
    return tile;
}

static void repeat_first_column(tgi_tile *to, const tgi_tile *from, tg_dtype dtype, int64_t rows) {
    *to = (tgi_tile){to->data, rows > 1 ? VEC_LANES : 0, 0};
    for (int64_t row = 0; row < rows; row++) {
        const void *element =
            (const char *)from->data + row * from->row_stride * tgi_lane_size(dtype);
        const float value = dtype == TG_F32    ? *(const float *)element
                            : dtype == TG_F16  ? tgi_f16_to_f32(*(const uint16_t *)element)
                            : dtype == TG_BF16 ? tgi_bf16_to_f32(*(const uint16_t *)element)
                                               : (float)(*(const uint8_t *)element != 0);
        vec_store((float *)to->data + row * VEC_LANES, vec_broadcast(value));
    }
}

static bool is_scalar(const tgi_tile *tile) {
    return !tile->row_stride && !tile->step;
}

/* Gives register `index` a copy of `from` in f32. */
static void widen_register(block *in, int index, const tgi_tile *from, tg_dtype dtype) {
    const int64_t rows = from->row_stride ? in->rows : 1, size = tgi_lane_size(dtype);
    tgi_tile *held = &in->own[index];
    if (is_scalar(from)) {
        held->data = in->free;
        in->free += sizeof(vec);
    } else {
        *held = take(in, sizeof(float), from->row_stride ? in->width : 0);
    }
    in->registers[index] = held;
    if (from->step == 0) {
        repeat_first_column(held, from, dtype, rows);
    } else if (from->step == 1) {
        tgi_widen_tile(held, from, dtype, rows, in->columns);
    } else if (dtype == TG_F32 && in->columns == in->width) {
        tgi_copy_tile(held, from, sizeof(float), rows, in->columns);
    } else {
        const tgi_tile gathered = {in->free, in->columns, 1};
        tgi_copy_tile(&gathered, from, (size_t)size, rows, in->columns);
        tgi_widen_tile(held, &gathered, dtype, rows, in->columns);
    }
}

static bool is_ready_to_use(const block *in, const tgi_tile *tile, tg_dtype dtype) {
    return dtype == TG_F32 && tile->step == 1 && in->columns == in->width;
}

/* Writes register `index` to `to` in `dtype`, its own. */
static void store_register(block *in, int index, const tgi_tile *to, tg_dtype dtype) {
    const tgi_tile *from = in->registers[index];
    if (!is_held_as_f32(dtype) || (dtype == TG_F32 && (to->step != 1 || from->step != 1))) {
        tgi_copy_tile(to, from, tg_dtype_size(dtype), in->rows, in->columns);
    } else if (to->step == 1 && from->step == 1) {
        tgi_narrow_tile(to, from, dtype, in->rows, in->columns);
    } else {
        const tgi_tile narrowed = {in->free, in->columns, from->step};
        tgi_narrow_tile(&narrowed, from, dtype, in->rows, from->step ? in->columns : 1);
        tgi_copy_tile(to, &narrowed, tg_dtype_size(dtype), in->rows, in->columns);
    }
}

static void run_reference(block *in, const tgi_formula *formula, const tgi_term *term, int index) {
    const tgi_tile result = take(in, (int64_t)tg_dtype_size(term->dtype), in->columns);
    char *const after_result = in->free;
    const void *operands[3] = {0};
    tg_dtype dtype = TG_NO_DTYPE;
    for (int i = 0; i < term->arity; i++) {
        dtype = dtype_of(formula, term->operands[i]);
        const tgi_tile *from = in->registers[term->operands[i]];
        if ((dtype == TG_F32 || !is_held_as_f32(dtype)) && from->step == 1 &&
            (in->rows == 1 || from->row_stride == in->columns)) {
            operands[i] = from->data;
            continue;
        }
        const tgi_tile dense = take(in, (int64_t)tg_dtype_size(dtype), in->columns);
        store_register(in, term->operands[i], &dense, dtype);
        operands[i] = dense.data;
    }
    tgi_elementwise_run(term->op, dtype, operands, term->dtype, result.data,
                        in->rows * in->columns);
    in->free = after_result;
    in->own[index] = result;
    in->registers[index] = &in->own[index];
    if (is_held_as_f32(term->dtype) && !is_ready_to_use(in, &result, term->dtype))
        widen_register(in, index, &result, term->dtype);
}

VEC_INLINE vector_op *vector_op_for(const tgi_formula *formula, const tgi_term *term) {
    if (!is_held_as_f32(term->dtype) ||
        !is_held_as_f32(dtype_of(formula, term->operands[term->arity - 1])))
        return NULL;
    return term->dtype == TG_BOOL ? bool_ops[term->op] : float_ops[term->op];
}

static void run_op(vector_op *op, const block *in, const tgi_term *term, const tgi_tile *result) {
    op(in->registers[term->operands[0]], in->registers[term->operands[term->arity > 1]],
       in->registers[term->operands[term->arity - 1]], result, in);
}

static void round_in_place(const block *in, const tgi_tile *tile, tg_dtype dtype) {
    if (dtype == TG_F16 || dtype == TG_BF16)
        (dtype == TG_F16 ? op_to_f16 : op_to_bf16)(tile, tile, tile, tile, in);
}

/* Without `shared`, each term has a tile of its own. */
static void run_block(const tgi_formula *formula, const sharing *shared, const tgi_tile *inputs,
                      const tgi_tile *result, int64_t rows, int64_t columns) {
    _Alignas(TGI_ALIGNMENT) char workspace[WORKSPACE_BYTES];
    block in;
    in.rows = rows;
    in.columns = columns;
    in.width = tgi_whole_vectors(columns);
    const int64_t tile_bytes = rows * in.width * (int64_t)sizeof(float);
    in.free = workspace + (shared ? shared->count * tile_bytes : 0);
    for (int i = 0; i < formula->input_count; i++) {
        const tg_dtype dtype = formula->input_dtypes[i];
        in.registers[i] = &inputs[i];
        if (!is_ready_to_use(&in, &inputs[i], dtype) && is_held_as_f32(dtype))
            widen_register(&in, i, &inputs[i], dtype);
    }
    const int last = formula->input_count + formula->term_count - 1;
    for (int index = formula->input_count; index <= last; index++) {
        const tgi_term *term = &formula->terms[index - formula->input_count];
        vector_op *op = vector_op_for(formula, term);
        if (!op) {
            run_reference(&in, formula, term, index);
        } else if (index == last && is_ready_to_use(&in, result, term->dtype)) {
            run_op(op, &in, term, result);
            return;
        } else if (op == op_same && (index == last || (term->dtype == TG_F32 &&
                                                       term->operands[0] < formula->input_count))) {
            in.registers[index] = in.registers[term->operands[0]];
        } else {
            const int place = shared ? shared->places[index - formula->input_count] : 0;
            in.own[index] = shared ? (tgi_tile){workspace + place * tile_bytes, in.width, 1}
                                   : take(&in, sizeof(float), in.width);
            in.registers[index] = &in.own[index];
            run_op(op, &in, term, &in.own[index]);
            if (index < last) /* the last is rounded as it is stored */
                round_in_place(&in, &in.own[index], term->dtype);
        }
    }
    store_register(&in, last, result, dtype_of(formula, last));
}

static tgi_tile moved(const tgi_tile *tile, tg_dtype dtype, int64_t row, int64_t column) {
    const int64_t size = dtype == TG_F32 ? 4 : (int64_t)tg_dtype_size(dtype);
    return (tgi_tile){(char *)tile->data + (row * tile->row_stride + column * tile->step) * size,
                      tile->row_stride, tile->step};
}

/* False if some term runs by the reference. */
static bool share_tiles(const tgi_formula *formula, sharing *shared) {
    int last_reader[MAX_REGISTERS] = {0};
    for (int i = 0; i < formula->term_count; i++) {
        if (!vector_op_for(formula, &formula->terms[i]))
            return false;
        for (int j = 0; j < formula->terms[i].arity; j++)
            last_reader[formula->terms[i].operands[j]] = i;
    }
    int free_at[TGI_MAX_FORMULA_TERMS]; /* by tile: the first term that may write to it */
    shared->count = 0;
    for (int i = 0; i < formula->term_count; i++) {
        int place = 0;
        while (place < shared->count && free_at[place] > i)
            place++;
        shared->count += place == shared->count;
        shared->places[i] = (uint8_t)place;
        free_at[place] = last_reader[formula->input_count + i];
    }
    return true;
}

/* The most elements in a block. Larger blocks spread the cost of starting each term. */
static int64_t capacity_of(const tgi_formula *formula, const sharing *shared,
                           const tgi_tile *inputs, int64_t columns) {
    if (!shared)
        return WORKSPACE_BYTES / ELEMENT_BYTES /
               (formula->input_count + formula->term_count + TEMPORARIES);
    int64_t tiles = shared->count + 1;
    for (int i = 0; i < formula->input_count; i++)
        tiles += !is_scalar(&inputs[i]) &&
                 (formula->input_dtypes[i] != TG_F32 || inputs[i].step != 1 || columns % VEC_LANES);
    return SHARED_BYTES / (int64_t)sizeof(float) / tiles;
}

static void run_blocks(const tgi_formula *formula, const tgi_tile *inputs, const tgi_tile *result,
                       int64_t rows, int64_t columns) {
    sharing places = {0};
    const sharing *shared = share_tiles(formula, &places) ? &places : NULL;
    const int64_t capacity = capacity_of(formula, shared, inputs, columns) & -TRANSPOSED_COLUMNS;
    int64_t widest = capacity;
    for (int i = 0; i < formula->input_count; i++)
        if (inputs[i].row_stride == 1 && inputs[i].step > 1 && rows > 1)
            widest = TRANSPOSED_COLUMNS;
    int64_t block_rows = capacity / tgi_min(tgi_whole_vectors(columns), widest);
    if (widest < capacity && block_rows > VEC_LANES)
        block_rows &= -VEC_LANES;
    const tg_dtype result_dtype = dtype_of(formula, formula->input_count + formula->term_count - 1);
    for (int64_t row = 0; row < rows; row += block_rows) {
        for (int64_t column = 0, count = 0; column < columns; column += count) {
            /* A long row's ragged end goes on its own, so that the rest need not be copied. */
            count = tgi_min(columns - column, widest);
            if (count > 8 * (int64_t)VEC_LANES)
                count &= -VEC_LANES;
            tgi_tile parts[TGI_MAX_FORMULA_INPUTS];
            for (int i = 0; i < formula->input_count; i++)
                parts[i] = moved(&inputs[i], formula->input_dtypes[i], row, column);
            const tgi_tile to = moved(result, result_dtype, row, column);
            run_block(formula, shared, parts, &to, tgi_min(block_rows, rows - row), count);
        }
    }
}

void tgi_run_formula(const tgi_formula *formula, const tgi_tile *inputs, const tgi_tile *result,
                     int64_t rows, int64_t columns) {
    const int registers = formula->input_count + formula->term_count;
    if (rows <= 0 || columns <= 0)
        return;
    if (!formula->term_count)
        tgi_copy_tile(result, &inputs[registers - 1],
                      tg_dtype_size(formula->input_dtypes[registers - 1]), rows, columns);
    else if (rows * tgi_whole_vectors(columns) * (registers + TEMPORARIES) <=
             WORKSPACE_BYTES / ELEMENT_BYTES)
        run_block(formula, NULL, inputs, result, rows, columns);
    else
        run_blocks(formula, inputs, result, rows, columns);
}
