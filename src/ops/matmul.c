/* Matrix products. */
#include "ops/rules.h"

enum { TILE_ROWS = 8 };

static bool infer_matmul(const tg_inference *inference, tg_error *err) {
    const tg_fact *a = inference->inputs[0];
    const tg_fact *b = inference->inputs[1];
    const int rank = a->shape.rank;
    if (a->dtype != b->dtype)
        return tgi_refuse(err, "dtypes differ");
    if (tg_dtype_is_float(a->dtype) && !tgi_check_wide(a, err))
        return false;
    if (rank < 2 || b->shape.rank != rank)
        return tgi_refuse(err, "the ranks must be equal, and 2 or more");
    if (!tgi_guard_equal(inference->trace, a->shape.dims[rank - 1], b->shape.dims[rank - 2]))
        return tgi_refuse(err, "inner sizes differ");
    tg_shape shape = a->shape;
    for (int axis = 0; axis < rank - 2; axis++)
        if (!tgi_unify(inference->trace, &shape.dims[axis], b->shape.dims[axis]))
            return tgi_refuse(err, "leading axes differ");
    shape.dims[rank - 1] = b->shape.dims[rank - 1];
    return tgi_infer_result(inference, a->dtype, &shape);
}

/* Adds element `i` of `factors` times `row` to `totals`. */
static void add_multiple(tgi_chunk *restrict totals, const tgi_chunk *restrict row,
                         const tgi_chunk *factors, int64_t i, int64_t count, bool is_real) {
    if (is_real)
        for (int64_t j = 0; j < count; j++)
            totals->reals[j] += factors->reals[i] * row->reals[j];
    else
        for (int64_t j = 0; j < count; j++)
            totals->bits[j] += factors->bits[i] * row->bits[j];
}

/* The results from `row` and `column` of one matrix of the batch. Several rows share each load. */
static void multiply_tile(const tg_kernel_call *call, int64_t matrix, int64_t row, int64_t column) {
    const tg_view *a = &call->inputs[0];
    const tg_view *b = &call->inputs[1];
    const int64_t m = a->shape[a->rank - 2];
    const int64_t k = a->shape[a->rank - 1];
    const int64_t n = b->shape[b->rank - 1];
    const int64_t rows = tgi_min(TILE_ROWS, m - row);
    const int64_t columns = tgi_min(TGI_CHUNK, n - column);
    const tg_dtype exact = tgi_exact(a->dtype);
    tgi_chunk totals[TILE_ROWS];
    tgi_chunk factors;
    tgi_chunk b_row;
    for (int64_t i = 0; i < rows; i++)
        memset(&totals[i], 0, (size_t)columns * sizeof(double));
    for (int64_t p = 0; p < k; p++) {
        tgi_convert(&factors, exact, 1, tgi_view_at(a, (matrix * m + row) * k + p), a->dtype, k,
                    rows);
        tgi_convert(&b_row, exact, 1, tgi_view_at(b, (matrix * k + p) * n + column), b->dtype, 1,
                    columns);
        for (int64_t i = 0; i < rows; i++)
            add_multiple(&totals[i], &b_row, &factors, i, columns, exact == TG_F64);
    }
    for (int64_t i = 0; i < rows; i++)
        tgi_convert(tgi_view_at(call->outputs, (matrix * m + row + i) * n + column), a->dtype, 1,
                    &totals[i], exact, 1, columns);
}

static bool matmul_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const tg_view *result = call->outputs;
    const int64_t m = result->shape[result->rank - 2];
    const int64_t n = result->shape[result->rank - 1];
    const int64_t matrices = m && n ? tgi_view_count(result) / (m * n) : 0;
    for (int64_t matrix = 0; matrix < matrices; matrix++)
        for (int64_t column = 0; column < n; column += TGI_CHUNK)
            for (int64_t row = 0; row < m; row += TILE_ROWS)
                multiply_tile(call, matrix, row, column);
    return true;
}

static bool matmul_gradient(const tg_backward *backward) {
    const tg_var g = backward->cotangents[0];
    if (backward->wanted[0])
        backward->gradients[0] = tg_matmul(g, tg_swap_axes(backward->inputs[1], -1, -2));
    if (backward->wanted[1])
        backward->gradients[1] = tg_matmul(tg_swap_axes(backward->inputs[0], -1, -2), g);
    return true;
}

static bool batch_matmul(const tg_batching *batching) {
    const tg_var a = batching->inputs[0];
    batching->outputs[0] = tg_cast(tg_matmul(a, batching->inputs[1]), tg_var_dtype(a));
    return true;
}

const tg_op tgi_op_matmul = {.name = "matmul",
                             TGI_INPUTS(2, 2),
                             .infer = infer_matmul,
                             .kernel = matmul_kernel,
                             .gradient = matmul_gradient,
                             .batch = batch_matmul};

/* `leading`, followed by two more sizes. */
static tg_shape stack_of(tg_shape leading, tg_dim rows, tg_dim columns) {
    tgi_shape_insert(&leading, leading.rank, rows);
    tgi_shape_insert(&leading, leading.rank, columns);
    return leading;
}

static tg_shape leading_axes(const tg_shape *shape) {
    return tg_shape_of(shape->rank > 2 ? shape->rank - 2 : 0, shape->dims);
}

tg_var tg_matmul(tg_var a, tg_var b) {
    tg_var operands[] = {a, b};
    tg_trace *trace = tgi_trace_of("matmul", operands, 2);
    if (!trace)
        return tgi_failed_var(tgi_any_trace(operands, 2));
    const tg_shape left = tg_var_shape(a);
    const tg_shape right = tg_var_shape(b);
    if (!left.rank || !right.rank)
        return tgi_fail_pair("matmul", "an operand is a scalar", a, b);
    const tg_dim m = left.rank > 1 ? left.dims[left.rank - 2] : tg_dim_of(1);
    const tg_dim n = right.rank > 1 ? right.dims[right.rank - 1] : tg_dim_of(1);
    const tg_dim left_k = left.dims[left.rank - 1];
    const tg_dim right_k = right.dims[right.rank > 1 ? right.rank - 2 : 0];
    tg_shape leading = leading_axes(&left);
    const tg_shape right_leading = leading_axes(&right);
    if (tgi_dim_differs(left_k, right_k))
        return tgi_fail_pair("matmul", "inner sizes differ", a, b);
    if (!tgi_broadcast_shapes(trace, &leading, &right_leading))
        return tgi_fail_pair("matmul", "leading axes do not broadcast", a, b);

    const tg_dtype dtype = tgi_summed(tgi_promote(tg_var_dtype(a), tg_var_dtype(b)));
    const tg_dtype computed = tg_dtype_is_float(dtype) ? tgi_wide(dtype) : dtype;
    a = tg_cast(a, computed);
    b = tg_cast(b, computed);
    if (right.rank <= 2) {
        /* One right matrix serves every row, so it is never repeated. */
        operands[0] = tg_reshape(a, TG_SHAPE(tgi_shape_product(&left, 0, left.rank - 1), left_k));
        operands[1] = tg_reshape(b, TG_SHAPE(right_k, n));
    } else {
        operands[0] = tg_broadcast(a, stack_of(leading, m, left_k));
        operands[1] = tg_broadcast(b, stack_of(leading, right_k, n));
    }
    tg_shape shape = leading;
    if (left.rank > 1)
        tgi_shape_insert(&shape, shape.rank, m);
    if (right.rank > 1)
        tgi_shape_insert(&shape, shape.rank, n);
    return tg_cast(tg_reshape(tg_apply_var(&tgi_op_matmul, NULL, operands, 2), shape), dtype);
}
