/*
 * Runs a formula of any dtypes, term by term over a block that fits L1. A block's rows are laid end
 * to end, and a register is converted whenever a term's loop needs it in another dtype.
 */
#include "cpu/kernels.h"

enum {
    ROUND = 32,      /* so many elements are whole vectors of any dtype on any tier */
    TEMPORARIES = 4, /* a term's operands and its result, in the dtype of its loop */
    LONG_ROW = 128,
};

/* A bool may be held as any dtype. A scalar fills ROUND elements. */
typedef struct value {
    char *data;
    tg_dtype dtype;
    bool is_scalar;
} value;

typedef struct block {
    const tgi_cpu *cpu;
    int64_t rows, columns;
    int64_t width; /* the elements, rounded up */
    char *free;
} block;

void tgi_cpu_convert(const tgi_cpu *cpu, void *to, tg_dtype to_dtype, const void *from,
                     tg_dtype from_dtype, int64_t count) {
    const tgi_tile_ops *ops = cpu->vector->tile_ops;
    const tgi_loops *loops = cpu->vector->loops;
    tgi_tile_conversion *const convert = to_dtype == TG_F32 ? ops->widen : ops->narrow;
    const tg_dtype other = to_dtype == TG_F32 ? from_dtype : to_dtype;
    if (count < ops->lanes || (to_dtype == TG_F32) == (from_dtype == TG_F32) ||
        !tgi_is_held_as_f32(other)) {
        tgi_convert_with(loops ? loops->step : NULL, to, to_dtype, 1, from, from_dtype, 1, count);
        return;
    }
    /* The vector of a ragged end overlaps the one before it. */
    const int64_t whole = count & -ops->lanes, last = count - ops->lanes;
    convert(&(tgi_tile){to, 0, 1}, &(tgi_tile){(void *)from, 0, 1}, other, 1, whole);
    if (whole < count)
        convert(&(tgi_tile){(char *)to + last * tgi_size_of(to_dtype), 0, 1},
                &(tgi_tile){(char *)from + last * tgi_size_of(from_dtype), 0, 1}, other, 1,
                ops->lanes);
}

static int64_t length_of(const block *in, bool is_scalar) {
    return is_scalar ? ROUND : in->width;
}

static value take(block *in, tg_dtype dtype, bool is_scalar) {
    const value taken = {in->free, dtype, is_scalar};
    in->free += length_of(in, is_scalar) * tgi_size_of(dtype);
    return taken;
}

static value held_as(block *in, value x, tg_dtype dtype) {
    if (x.dtype == dtype)
        return x;
    const value result = take(in, dtype, x.is_scalar);
    tgi_cpu_convert(in->cpu, result.data, dtype, x.data, x.dtype, length_of(in, x.is_scalar));
    return result;
}

/* A copy of `tile`, whose end is filled up with zeros. */
static value gather(block *in, const tgi_tile *tile, tg_dtype dtype) {
    const size_t size = tg_dtype_size(dtype);
    const value x = take(in, dtype, false);
    if (in->width > in->rows * in->columns)
        memset(in->free - ROUND * size, 0, ROUND * size);
    in->cpu->vector->copy(&(tgi_tile){x.data, in->columns, 1}, tile, size, in->rows, in->columns);
    return x;
}

static bool is_ready_to_use(const block *in, const tgi_tile *tile) {
    return tile->step == 1 && (in->rows == 1 || tile->row_stride == in->columns) &&
           in->width == in->rows * in->columns;
}

static value load(block *in, const tgi_tile *tile, tg_dtype dtype) {
    if (is_ready_to_use(in, tile))
        return (value){tile->data, dtype};
    if (tile->step || (tile->row_stride && in->rows > 1))
        return gather(in, tile, dtype);
    const value x = take(in, dtype, true);
    in->cpu->vector->copy(&(tgi_tile){x.data, 0, 1}, tile, tg_dtype_size(dtype), 1, ROUND);
    return x;
}

/* The reference has no scalars. */
static value spread(block *in, value x) {
    if (!x.is_scalar)
        return x;
    const value full = take(in, x.dtype, false);
    in->cpu->vector->copy(&(tgi_tile){full.data, ROUND, 1}, &(tgi_tile){x.data, 0, 1},
                          tg_dtype_size(x.dtype), in->width / ROUND, ROUND);
    return full;
}

/* How a term runs: by one of the two functions, or else by the reference. */
typedef struct method {
    tgi_tile_op *tile_op;
    tgi_loop *loop;
    tg_dtype operand_dtype, result_dtype;
} method;

static method method_for(const tgi_cpu *cpu, const tgi_term *term, tg_dtype dtype) {
    const tgi_loops *loops = cpu->vector->loops;
    method found = {.operand_dtype = dtype, .result_dtype = term->dtype};
    tg_dtype used = dtype;
    if (term->op == TGI_CAST)
        return found;
    if (dtype != TG_BOOL && tgi_is_held_as_f32(dtype)) {
        found.tile_op = cpu->vector->tile_ops->by_id[term->op];
        used = TG_F32;
    } else if (loops && !(found.loop = loops->find(term->op, dtype)) &&
               tg_dtype_size(dtype) < sizeof(int32_t)) {
        found.loop = loops->find(term->op, used = TG_I32);
    }
    if (found.tile_op || found.loop)
        found.operand_dtype = found.result_dtype = used;
    if (found.loop && term->dtype == TG_BOOL)
        found.result_dtype = used == TG_F64 ? TG_U64 : tgi_size_of(used) == 1 ? TG_BOOL : used;
    return found;
}

static void compute(block *in, const tgi_term *term, const method *by, const value *registers,
                    char *to) {
    value operands[3];
    tgi_track at[3];
    const int64_t step = by->loop ? in->cpu->vector->loops->vector_bytes
                                  : in->cpu->vector->tile_ops->lanes * (int64_t)sizeof(float);
    for (int i = 0; i < 3; i++) {
        value x = i < term->arity ? registers[term->operands[i]] : operands[i - 1];
        if (term->op != TGI_CAST)
            x = held_as(in, x,
                        term->op == TGI_WHERE && !i && !by->tile_op ? TG_BOOL : by->operand_dtype);
        operands[i] = x = by->tile_op || by->loop ? x : spread(in, x);
        at[i] = (tgi_track){x.data, x.is_scalar ? 0 : step};
    }
    const int64_t bytes = in->width * tgi_size_of(by->result_dtype);
    if (by->tile_op) {
        by->tile_op(&(tgi_track){to}, at, at + 1, at + 2, 1, bytes);
    } else if (by->loop) {
        by->loop(to, to + bytes, at[0].data, at[0].step, at[1].data, at[1].step);
    } else if (term->op == TGI_CAST) {
        tgi_cpu_convert(in->cpu, to, term->dtype, at[0].data, operands[0].dtype, in->width);
    } else {
        const int64_t count = in->rows * in->columns;
        if (count < in->width)
            memset(to, 0, (size_t)bytes);
        tgi_elementwise_run(term->op, by->operand_dtype,
                            (const void *[]){at[0].data, at[1].data, at[2].data}, term->dtype, to,
                            count);
    }
}

static void run_block(block *in, const tgi_formula *formula, const method *methods,
                      const tgi_tile *inputs, const tgi_tile *result) {
    value registers[TGI_MAX_REGISTERS], x = {0};
    for (int i = 0; i < formula->input_count; i++)
        registers[i] = load(in, &inputs[i], formula->input_dtypes[i]);
    const bool is_direct = is_ready_to_use(in, result);
    for (int i = 0; i < formula->term_count; i++) {
        const tgi_term *term = &formula->terms[i];
        const bool is_last = i == formula->term_count - 1;
        const tg_dtype made = methods[i].result_dtype;
        /* Any other result must be rounded or wrapped to its dtype. */
        const tg_dtype kept = term->dtype == TG_BOOL && !is_last ? made : term->dtype;
        x = is_last && is_direct ? (value){result->data, kept} : take(in, kept, false);
        char *const after = in->free, *to = made == kept ? x.data : take(in, made, false).data;
        compute(in, term, &methods[i], registers, to);
        /* A truth is 0 or 1 already, so its low byte will do. */
        if (made != kept)
            tgi_cpu_convert(in->cpu, x.data, kept == TG_BOOL && made != TG_F32 ? TG_U8 : kept, to,
                            made, in->width);
        in->free = after;
        registers[formula->input_count + i] = x;
    }
    if (!is_direct)
        in->cpu->vector->copy(result, &(tgi_tile){x.data, in->columns, 1}, tg_dtype_size(x.dtype),
                              in->rows, in->columns);
}

void tgi_cpu_mixed_formula(const tgi_cpu *cpu, const tgi_formula *formula, const tgi_tile *inputs,
                           const tgi_tile *result, int64_t rows, int64_t columns) {
    _Alignas(TGI_ALIGNMENT) char workspace[TGI_FORMULA_WORKSPACE];
    method methods[TGI_MAX_FORMULA_TERMS];
    methods[0] = (method){0};
    bool is_transposed = false;
    int64_t widest = 1; /* of the elements that are held, in bytes */
    for (int i = 0; i < formula->term_count; i++) {
        const tgi_term *term = &formula->terms[i];
        methods[i] =
            method_for(cpu, term, tgi_register_dtype(formula, term->operands[term->arity - 1]));
        widest = tgi_max(widest, tgi_size_of(methods[i].operand_dtype));
        widest = tgi_max(widest, tgi_size_of(methods[i].result_dtype));
    }
    const tg_dtype result_dtype = formula->terms[formula->term_count - 1].dtype;
    /* Whether a long row needs no workspace, and so can be one block. */
    bool is_direct =
        formula->term_count == 1 && methods[0].result_dtype == result_dtype && result->step == 1;
    for (int i = 0; i < formula->input_count; i++) {
        widest = tgi_max(widest, tgi_size_of(formula->input_dtypes[i]));
        is_direct &= inputs[i].step == 1 || (!inputs[i].step && methods[0].loop);
        is_direct &= formula->input_dtypes[i] == methods[0].operand_dtype;
        is_transposed |= inputs[i].row_stride == 1 && inputs[i].step > 1 && rows > 1;
    }
    const int slots = formula->input_count + formula->term_count + TEMPORARIES;
    /* Rounding down leaves room for a scalar's second copy. */
    const int64_t capacity = (TGI_FORMULA_WORKSPACE / (int)widest - 3 * ROUND) / slots & -ROUND;
    for (int64_t column = 0, count = 0; column < columns; column += count) {
        /* The ragged ends of long rows go on their own, so that the rest need not be copied. */
        count = tgi_min(columns - column, is_direct ? columns : is_transposed ? ROUND : capacity);
        count &= count > LONG_ROW ? -ROUND : -1;
        const int64_t height = count >= LONG_ROW ? 1 : capacity / count;
        for (int64_t row = 0; row < rows; row += height) {
            block in = {cpu, tgi_min(height, rows - row), count, .free = workspace};
            in.width = tgi_round_up(in.rows * count, ROUND);
            tgi_tile parts[TGI_MAX_FORMULA_INPUTS];
            for (int i = 0; i < formula->input_count; i++)
                parts[i] = tgi_tile_from(&inputs[i], formula->input_dtypes[i], row, column);
            const tgi_tile to = tgi_tile_from(result, result_dtype, row, column);
            run_block(&in, formula, methods, parts, &to);
        }
    }
}
