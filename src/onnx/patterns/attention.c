/* softmax(queries x keys, scaled and masked) x values, with any number of leading axes. */
#include "onnx/patterns/masks.h"

#include <math.h>

enum { RANK = 4 };

typedef struct attention {
    const tgi_matcher *in;
    tg_dtype stored; /* a 16-bit model casts between this and f32 around most nodes */
    double scale;
    tgi_scores scores;
    tg_outlet product;
} attention;

/* Whether `x` has the matrices of its operand, in the same order and with no other rounding. */
static bool keeps_matrices(const attention *self, tg_outlet x) {
    const tgi_matcher *in = self->in;
    const tg_outlet *operand = tgi_made_as(in, x, TGI_CAST);
    if (operand) {
        const tg_dtype from = tgi_old_fact(in, *operand)->dtype, to = tgi_old_fact(in, x)->dtype;
        return (from == self->stored && to == self->scores.dtype) ||
               (to == self->stored && from == self->scores.dtype);
    }
    operand = tgi_made_by(in, x, &tgi_op_reshape);
    return operand && tgi_old_shape(in, x)->rank >= 2 && tgi_old_shape(in, *operand)->rank >= 2 &&
           tg_dim_equal(tgi_size_from_end(in, x, 1), tgi_size_from_end(in, *operand, 1)) &&
           tg_dim_equal(tgi_size_from_end(in, x, 2), tgi_size_from_end(in, *operand, 2));
}

/* Steps `*x` back over a node that keeps its matrices, or else scales them if `scale` is given. */
static bool step_back(const attention *self, tg_outlet *x, double *scale) {
    const tgi_matcher *in = self->in;
    const tg_outlet *operands = tgi_maker(in, *x)->inputs;
    if (keeps_matrices(self, *x)) {
        *x = operands[0];
        return true;
    }
    double factor = 0;
    tg_outlet scaled;
    if (tgi_made_as(in, *x, TGI_DIV) && tgi_is_uniform(in, operands[1], &factor)) {
        factor = 1 / factor;
        scaled = operands[0];
    } else if (!tgi_has_uniform(in, *x, TGI_MUL, &factor, &scaled)) {
        return false;
    }
    if (!scale || !isnormal((float)(factor * *scale)) || factor < 0 ||
        !tgi_keeps_shape(in, *x, scaled))
        return false;
    *scale *= factor;
    *x = scaled;
    return true;
}

static tg_outlet origin_of(const attention *self, tg_outlet x, double *scale) {
    for (int depth = 0; depth < TGI_MATCH_DEPTH && step_back(self, &x, scale);)
        depth++;
    return x;
}

/* Steps `*x` back over where(is_nan(w), 0, w), which is how SDPA zeroes a row that sees nothing. */
static bool skip_nan_guard(const attention *self, tg_outlet *x) {
    const tgi_matcher *in = self->in;
    const tg_outlet *operands = tgi_made_as(in, *x, TGI_WHERE);
    const tg_outlet *tested = operands ? tgi_made_as(in, operands[0], TGI_IS_NAN) : NULL;
    double zero = 1;
    if (!tested || !tgi_outlet_equal(*tested, operands[2]) ||
        !tgi_is_uniform(in, operands[1], &zero) || zero != 0 ||
        tgi_reader_count(in, operands[0]) != 1 || !tgi_keeps_shape(in, *x, *tested))
        return false;
    *x = *tested;
    return true;
}

/* Steps `*x` back from the weights to the scores. With another reader, they would be made twice. */
static bool skip_softmax(attention *self, tg_outlet *x) {
    for (int depth = 0, readers = 1;
         depth < TGI_MATCH_DEPTH && tgi_reader_count(self->in, *x) == readers; depth++) {
        const tg_outlet *scores = tgi_made_by(self->in, *x, &tgi_op_softmax);
        if (scores) {
            *x = *scores;
            return true;
        }
        const bool is_guard = skip_nan_guard(self, x);
        if (!is_guard && !step_back(self, x, NULL))
            return false;
        self->scores.zeroes_nan |= is_guard;
        readers = 1 + is_guard;
    }
    return false;
}

/* Follows the scores `x` back to their product. On failure it leaves `self` as it was. */
static bool find_product(attention *self, tg_outlet x, int *budget) {
    const tgi_matcher *in = self->in;
    attention found = *self;
    do {
        if (--*budget < 0 || tgi_reader_count(in, x) != 1)
            return false;
    } while (step_back(&found, &x, &found.scale));
    if (tgi_made_by(in, x, &tgi_op_matmul)) {
        *self = found;
        self->product = x;
        return true;
    }
    const bool replaces = tgi_made_as(in, x, TGI_WHERE);
    if ((!replaces && !tgi_made_as(in, x, TGI_ADD)) ||
        found.scores.change_count == TGI_MAX_SCORE_CHANGES)
        return false;
    const tg_outlet *operands = tgi_maker(in, x)->inputs;
    tgi_score_change *change = &found.scores.changes[found.scores.change_count++];
    for (int i = 0; i < 2; i++) {
        const tg_outlet scores = operands[replaces + i], other = operands[replaces + 1 - i];
        *change = (tgi_score_change){x, replaces ? operands[0] : other, replaces, .hides = i,
                                     .scale = found.scale};
        if ((!replaces || tgi_is_uniform(in, other, &change->fill)) &&
            tgi_keeps_shape(in, x, scores) && find_product(&found, scores, budget)) {
            *self = found;
            return true;
        }
    }
    return false;
}

/* The axes of batch and heads are taken from a mask or the queries, so that neither is copied. */
static void choose_leading_axes(attention *self, tg_outlet queries) {
    const tg_shape *shape = tgi_old_shape(self->in, queries);
    for (int i = 0; i < self->scores.change_count; i++)
        if (tgi_old_shape(self->in, self->scores.changes[i].result)->rank == RANK)
            shape = tgi_old_shape(self->in, self->scores.changes[i].result);
    const int batch_axes = shape->rank < RANK ? shape->rank - 2 : 1;
    self->scores.batch = tgi_shape_product(shape, 0, batch_axes);
    self->scores.heads = tgi_shape_product(shape, batch_axes, shape->rank - 2);
}

/* Keys or values, of which only the matrices count. */
typedef struct entries {
    tg_outlet all;
    bool is_transposed;
    tg_outlet distinct; /* before each head was repeated for a group of query heads */
    tg_dim distinct_heads;
} entries;

static entries find_entries(const attention *self, tg_outlet x, bool is_transposed, double *scale) {
    const tgi_matcher *in = self->in;
    x = origin_of(self, x, scale);
    if (is_transposed && tgi_made_by(in, x, &tgi_op_transpose)) {
        const tg_shape *order = &tgi_maker(in, x)->attrs[0].dims;
        bool swaps_last = order->dims[order->rank - 1].value == order->rank - 2;
        for (int axis = 0; axis < order->rank - 2; axis++)
            swaps_last = swaps_last && order->dims[axis].value == axis;
        if (swaps_last)
            return find_entries(self, tgi_maker(in, x)->inputs[0], false, scale);
    }
    entries found = {x, is_transposed, x, self->scores.heads};
    const tg_outlet *repeated = tgi_made_by(in, x, &tgi_op_broadcast);
    const tg_shape *shape = tgi_old_shape(in, x);
    if (!repeated || (shape->rank != RANK && shape->rank != RANK + 1))
        return found;
    tg_shape distinct = *shape;
    distinct.dims[shape->rank - 3] = tg_dim_of(1);
    if (tgi_shape_equal(&distinct, tgi_old_shape(in, *repeated)) &&
        tg_dim_equal(tgi_shape_product(shape, 1, shape->rank - 2), self->scores.heads)) {
        found.distinct = *repeated;
        found.distinct_heads = distinct.dims[1];
    }
    return found;
}

static tg_var as_heads(const attention *self, tg_outlet x, tg_dim heads) {
    return tg_reshape(tgi_new_var(self->in, x),
                      TG_SHAPE(self->scores.batch, heads, tgi_size_from_end(self->in, x, 2),
                               tgi_size_from_end(self->in, x, 1)));
}

static tg_var build_entries(const attention *self, const entries *found, bool is_grouped) {
    const tg_var x = is_grouped ? as_heads(self, found->distinct, found->distinct_heads)
                                : as_heads(self, found->all, self->scores.heads);
    return found->is_transposed ? tg_swap_axes(x, -1, -2) : x;
}

tg_var tgi_fuse_attention(const tgi_matcher *in, tg_outlet last) {
    const tg_fact *result = tgi_old_fact(in, last);
    const tg_outlet *operands = tgi_maker(in, last)->inputs;
    const tg_outlet *narrow = tgi_made_as(in, operands[0], TGI_CAST);
    attention self = {in, narrow ? tgi_old_fact(in, *narrow)->dtype : result->dtype, .scale = 1,
                      .scores = {result->dtype, .keys = tgi_size_from_end(in, operands[0], 1)}};
    tg_outlet scores = operands[0];
    if (!tg_dtype_is_float(self.stored) || tgi_wide(self.stored) != result->dtype ||
        !skip_softmax(&self, &scores) || !find_product(&self, scores, &(int){4 * TGI_MATCH_DEPTH}))
        return tg_none();

    const tg_outlet *factors = tgi_maker(in, self.product)->inputs;
    const tg_outlet queries = origin_of(&self, factors[0], &self.scale);
    choose_leading_axes(&self, queries);
    const entries keys = find_entries(&self, factors[1], true, &self.scale);
    const entries values = find_entries(&self, operands[1], false, NULL);
    const bool is_grouped = tg_dim_equal(keys.distinct_heads, values.distinct_heads);
    tg_attention_options options = {.scale = self.scale};
    if (!tgi_express_changes(in, &self.scores, &options))
        return tg_none();
    const tg_var fused =
        tg_attention(tg_cast(as_heads(&self, queries, self.scores.heads), result->dtype),
                     build_entries(&self, &keys, is_grouped),
                     build_entries(&self, &values, is_grouped), &options);
    return tg_reshape(fused, result->shape);
}
