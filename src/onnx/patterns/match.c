#include "onnx/patterns/match.h"

#include <float.h>
#include <limits.h>
#include <math.h>

tg_dim tgi_size_from_end(const tgi_matcher *in, tg_outlet x, int back) {
    const tg_shape *shape = tgi_old_shape(in, x);
    return back <= shape->rank ? shape->dims[shape->rank - back] : tg_dim_of(1);
}

const tg_outlet *tgi_made_by(const tgi_matcher *in, tg_outlet x, const tg_op *op) {
    return tgi_maker(in, x)->op == op ? tgi_maker(in, x)->inputs : NULL;
}

const tg_outlet *tgi_made_as(const tgi_matcher *in, tg_outlet x, tgi_elementwise_id id) {
    return tgi_made_by(in, x, tgi_elementwise_op(id));
}

int tgi_reader_count(const tgi_matcher *in, tg_outlet x) {
    return in->exported[x.node] ? INT_MAX : tgi_maker(in, x)->outputs[x.slot].successor_count;
}

bool tgi_is_uniform(const tgi_matcher *in, tg_outlet x, double *value) {
    const tg_dtype dtype = tgi_old_fact(in, x)->dtype;
    int casts = 0;
    for (int depth = 0; depth < TGI_MATCH_DEPTH; depth++) {
        const bool is_cast = tgi_made_as(in, x, TGI_CAST);
        if (!is_cast && !tgi_made_by(in, x, &tgi_op_reshape) &&
            !tgi_made_by(in, x, &tgi_op_broadcast))
            break;
        casts += is_cast;
        x = tgi_maker(in, x)->inputs[0];
    }
    const tg_tensor *constant = tgi_old_fact(in, x)->constant;
    const size_t bytes = tg_tensor_bytes(constant);
    if (!bytes || casts > 1)
        return false;
    const size_t size = tg_dtype_size(constant->info.dtype);
    if (memcmp(constant->data, (const char *)constant->data + size, bytes - size) != 0)
        return false;
    uint64_t element = 0;
    tgi_convert(&element, dtype, 1, constant->data, constant->info.dtype, 1, 1);
    tgi_convert(value, TG_F64, 1, &element, dtype, 1, 1);
    return true;
}

bool tgi_has_uniform(const tgi_matcher *in, tg_outlet x, tgi_elementwise_id op, double *value,
                     tg_outlet *other) {
    const tg_outlet *operands = tgi_made_as(in, x, op);
    for (int i = 0; operands && i < 2; i++) {
        if (tgi_is_uniform(in, operands[1 - i], value)) {
            *other = operands[i];
            return true;
        }
    }
    return false;
}

bool tgi_is_about(const tgi_matcher *in, tg_outlet x, double value, double expected) {
    const double epsilon = tgi_old_fact(in, x)->dtype == TG_F64 ? DBL_EPSILON : FLT_EPSILON;
    return fabs(value - expected) <= 4 * epsilon * fabs(expected);
}

bool tgi_keeps_shape(const tgi_matcher *in, tg_outlet whole, tg_outlet part) {
    const tg_shape *outer = tgi_old_shape(in, whole), *inner = tgi_old_shape(in, part);
    bool keeps = outer->rank == inner->rank;
    /* Other sizes are guarded to be equal, even where they are written differently. */
    for (int axis = 0; keeps && axis < inner->rank; axis++)
        keeps = !tgi_dim_is(inner->dims[axis], 1) || tgi_dim_is(outer->dims[axis], 1);
    return keeps;
}

static bool add_factors(const tgi_matcher *in, tg_outlet x, bool divides, int depth,
                        tgi_factors *factors) {
    double value = 0;
    if (tgi_is_uniform(in, x, &value)) {
        factors->coefficient *= divides ? 1 / value : value;
        return true;
    }
    const tg_node *node = tgi_maker(in, x);
    const tgi_elementwise_id id = tgi_elementwise_id_of(node->op);
    const bool is_inner = !depth || (depth < TGI_MATCH_DEPTH / 2 && tgi_reader_count(in, x) == 1);
    if (is_inner && id == TGI_RECIPROCAL)
        return add_factors(in, node->inputs[0], !divides, depth + 1, factors);
    if (is_inner && (id == TGI_MUL || id == TGI_DIV))
        return add_factors(in, node->inputs[0], divides, depth + 1, factors) &&
               add_factors(in, node->inputs[1], divides != (id == TGI_DIV), depth + 1, factors);
    if (factors->count == TGI_MAX_FACTORS)
        return false;
    factors->items[factors->count] = x;
    factors->divides[factors->count++] = divides;
    return true;
}

bool tgi_factorize(const tgi_matcher *in, tg_outlet x, tgi_factors *factors) {
    *factors = (tgi_factors){.coefficient = 1};
    return tg_dtype_is_float(tgi_old_fact(in, x)->dtype) && add_factors(in, x, false, 0, factors);
}
