/* Rotary embedding by halves: x * cosines + concat(-second half, first half) * sines. */
#include "onnx/patterns/match.h"

enum { RANK = 4, FEATURES = RANK - 1 };

static bool is_half(const tgi_matcher *in, tg_outlet half, tg_outlet x, int64_t which) {
    const tg_outlet *whole = tgi_made_by(in, half, &tgi_op_slice);
    if (!whole || !tgi_outlet_equal(*whole, x))
        return false;
    const tg_attr *attrs = tgi_maker(in, half)->attrs;
    const tg_dim *range = attrs[TGI_SLICE_RANGE].dims.dims;
    return attrs[TGI_SLICE_AXIS].integer == FEATURES && attrs[TGI_SLICE_STEP].integer == 1 &&
           tg_dim_is_known(range[1]) && tgi_dim_is(range[0], which * range[1].value) &&
           tg_dim_equal(tgi_size_from_end(in, x, 1), tg_dim_add(range[1], range[1]));
}

/* Whether `x` is two parts, joined along the last axis. */
static bool joins_two(const tgi_matcher *in, tg_outlet x) {
    const tg_node *node = tgi_maker(in, x);
    return node->op == &tgi_op_concat && node->input_count == 2 &&
           node->attrs[0].integer == tgi_old_shape(in, x)->rank - 1;
}

static bool is_turned(const tgi_matcher *in, tg_outlet turned, tg_outlet x) {
    const tg_outlet *parts = tgi_maker(in, turned)->inputs;
    const tg_outlet *negated = joins_two(in, turned) ? tgi_made_as(in, parts[0], TGI_NEG) : NULL;
    return negated && tgi_reader_count(in, turned) == 1 && is_half(in, *negated, x, 1) &&
           is_half(in, parts[1], x, 0);
}

/* Whether the node treats all the elements of a row alike. Steps `*x` back to its operand. */
static bool passes_rows(const tgi_matcher *in, tg_outlet *x) {
    const tg_node *node = tgi_maker(in, *x);
    if (tgi_has_uniform(in, *x, TGI_MUL, &(double){0}, x))
        return true;
    const bool picks_rows = (node->op == &tgi_op_slice || node->op == &tgi_op_take) &&
                            node->attrs[0].integer < tgi_old_shape(in, node->inputs[0])->rank - 1;
    if (!picks_rows && node->op != &tgi_op_reshape && node->op != &tgi_op_broadcast &&
        (node->input_count != 1 || tgi_elementwise_id_of(node->op) == TGI_ELEMENTWISE_COUNT))
        return false;
    *x = node->inputs[0];
    return true;
}

/* Whether all heads share the table, and the two halves of each of its rows are provably equal. */
static bool is_angle_table(const tgi_matcher *in, tg_outlet table, tg_outlet x) {
    if (!tgi_dim_is(tgi_size_from_end(in, table, 3), 1))
        return false;
    for (int depth = 0; depth < TGI_MATCH_DEPTH; depth++) {
        if (!tg_dim_equal(tgi_size_from_end(in, table, 1), tgi_size_from_end(in, x, 1)))
            return false;
        const tg_outlet *parts = tgi_maker(in, table)->inputs;
        if (joins_two(in, table))
            return tgi_outlet_equal(parts[0], parts[1]);
        if (!passes_rows(in, &table))
            return false;
    }
    return false;
}

static tg_var first_half(const tgi_matcher *in, tg_outlet table, const tg_dim *x) {
    const tg_dim pairs = tg_dim_of(x[FEATURES].value / 2);
    const tg_shape shape =
        TG_SHAPE(tgi_size_from_end(in, table, 4), tgi_size_from_end(in, table, 2), pairs);
    const tg_var half = tg_narrow(tgi_new_var(in, table), -1, tg_dim_of(0), pairs);
    return tg_broadcast(tg_reshape(half, shape), TG_SHAPE(x[0], x[2], pairs));
}

tg_var tgi_fuse_rope(const tgi_matcher *in, tg_outlet last) {
    const tg_fact *fact = tgi_old_fact(in, last);
    const tg_outlet *terms = tgi_maker(in, last)->inputs;
    const tg_outlet *products[] = {tgi_made_as(in, terms[0], TGI_MUL),
                                   tgi_made_as(in, terms[1], TGI_MUL)};
    if (fact->shape.rank != RANK || !tg_dtype_is_float(fact->dtype) || !products[0] ||
        !products[1] || tgi_reader_count(in, terms[0]) != 1 || tgi_reader_count(in, terms[1]) != 1)
        return tg_none();
    /* Each bit of `order` swaps the operands of one of the three nodes. */
    for (int order = 0; order < 8; order++) {
        const tg_outlet *still = products[order & 1], *moved = products[~order & 1];
        const tg_outlet x = still[order >> 1 & 1], cosines = still[~order >> 1 & 1];
        const tg_outlet turned = moved[order >> 2 & 1], sines = moved[~order >> 2 & 1];
        if (!tgi_keeps_shape(in, last, x) || !is_turned(in, turned, x) ||
            !is_angle_table(in, cosines, x) || !is_angle_table(in, sines, x))
            continue;
        const tg_dim *dims = tgi_old_shape(in, x)->dims;
        tg_var inputs[] = {tgi_new_var(in, x), first_half(in, cosines, dims),
                           first_half(in, sines, dims)};
        for (size_t i = 0; i < TGI_COUNT(inputs); i++)
            inputs[i] = tg_cast(inputs[i], tgi_wide(fact->dtype));
        return tg_cast(tg_apply_var(&tgi_op_rope, &(tg_attr){.integer = false}, inputs, 3),
                       fact->dtype);
    }
    return tg_none();
}
