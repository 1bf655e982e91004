/* Layer norm and RMS norm, over the last axis. */
#include "onnx/patterns/match.h"

#include <math.h>

typedef struct norm {
    tg_outlet x;
    bool is_centred;
    double epsilon;
    bool has_weight;
    tg_outlet weight;
} norm;

/* Whether `mean` is that of each row of `*rows`. */
static bool is_mean(const tgi_matcher *in, tg_outlet mean, tg_outlet *rows) {
    /* The axis may have been dropped, and put back. */
    const tg_shape *shape = tgi_old_shape(in, mean);
    for (int i = 0; i < 2 && tgi_made_by(in, mean, &tgi_op_reshape); i++)
        mean = tgi_maker(in, mean)->inputs[0];
    tgi_factors factors;
    if (!tgi_shape_equal(shape, tgi_old_shape(in, mean)) || !tgi_factorize(in, mean, &factors) ||
        factors.count != 1 || factors.divides[0] || !tgi_made_by(in, factors.items[0], &tgi_op_sum))
        return false;
    const tg_node *sum = tgi_maker(in, factors.items[0]);
    const tg_shape *axes = &sum->attrs[0].dims;
    *rows = sum->inputs[0];
    const tg_dim size = tgi_size_from_end(in, *rows, 1);
    return axes->rank == 1 && axes->dims[0].value == tgi_old_shape(in, *rows)->rank - 1 &&
           tg_dim_is_known(size) &&
           tgi_is_about(in, mean, factors.coefficient * (double)size.value, 1);
}

/* Whether `centred` is `*x` less its mean. */
static bool is_centred(const tgi_matcher *in, tg_outlet centred, tg_outlet *x) {
    const tg_outlet *operands = tgi_made_as(in, centred, TGI_SUB);
    return operands && is_mean(in, operands[1], x) && tgi_outlet_equal(*x, operands[0]);
}

/* Whether the factor is 1 / sqrt(mean(squared * squared) + epsilon). */
static bool is_scale(const tgi_matcher *in, tg_outlet factor, bool divides, tg_outlet *squared,
                     double *epsilon) {
    const tg_node *root = tgi_maker(in, factor);
    const tgi_elementwise_id id = tgi_elementwise_id_of(root->op);
    double power = id == TGI_SQRT ? 0.5 : id == TGI_RSQRT ? -0.5 : 0;
    if (id == TGI_POW && !tgi_is_uniform(in, root->inputs[1], &power))
        return false;
    if (power != (divides ? 0.5 : -0.5) || tgi_reader_count(in, factor) != 1)
        return false;
    tg_outlet mean = root->inputs[0], squares;
    if (!tgi_has_uniform(in, mean, TGI_ADD, epsilon, &mean))
        *epsilon = 0;
    if (!(*epsilon >= 0 && isfinite(*epsilon)) || !is_mean(in, mean, &squares))
        return false;
    const tg_node *square = tgi_maker(in, squares);
    if (!tgi_made_as(in, squares, TGI_SQUARE) && !tgi_made_as(in, squares, TGI_MUL))
        return false;
    *squared = square->inputs[0];
    return tgi_outlet_equal(*squared, square->inputs[square->input_count - 1]);
}

/* Whether `vector` has one element for each of a row of `x`. */
static bool is_like_row(const tgi_matcher *in, tg_outlet vector, tg_outlet x) {
    const tg_dim size = tgi_size_from_end(in, x, 1);
    return tg_dim_equal(tgi_size_from_end(in, vector, 1), size) &&
           tg_dim_equal(tg_shape_count(*tgi_old_shape(in, vector)), size);
}

/* Whether the factors other than `scale` are the rows that were `squared`, and perhaps a weight. */
static bool find_rows(const tgi_matcher *in, const tgi_factors *factors, int scale,
                      tg_outlet squared, norm *found) {
    found->is_centred = is_centred(in, squared, &found->x);
    if (!found->is_centred)
        found->x = squared;
    found->has_weight = false;
    bool has_rows = false;
    for (int i = 0; i < factors->count; i++) {
        const tg_outlet factor = factors->items[i];
        tg_outlet x;
        if (i == scale)
            continue;
        if (factors->divides[i])
            return false;
        /* Some models subtract the mean twice: once for the variance, and once for the result. */
        if (!has_rows &&
            (tgi_outlet_equal(factor, squared) ||
             (found->is_centred && is_centred(in, factor, &x) && tgi_outlet_equal(x, found->x)))) {
            has_rows = true;
        } else if (!found->has_weight && is_like_row(in, factor, found->x)) {
            found->has_weight = true;
            found->weight = factor;
        } else {
            return false;
        }
    }
    return has_rows;
}

static bool find_norm(const tgi_matcher *in, tg_outlet last, norm *found) {
    tgi_factors factors;
    if (!tgi_factorize(in, last, &factors) || factors.coefficient != 1)
        return false;
    for (int i = 0; i < factors.count; i++) {
        tg_outlet squared;
        if (is_scale(in, factors.items[i], factors.divides[i], &squared, &found->epsilon) &&
            find_rows(in, &factors, i, squared, found))
            return tgi_keeps_shape(in, last, found->x);
    }
    return false;
}

static tg_var as_vector(const tgi_matcher *in, tg_outlet row) {
    return tg_reshape(tgi_new_var(in, row), TG_SHAPE(tgi_size_from_end(in, row, 1)));
}

static tg_var build(const tgi_matcher *in, const norm *found, tg_var bias) {
    const tg_var x = tgi_new_var(in, found->x);
    const tg_var weight = found->has_weight ? as_vector(in, found->weight) : tg_none();
    return found->is_centred ? tg_normalize_layer(x, weight, bias, found->epsilon)
                             : tg_normalize_rms(x, weight, found->epsilon);
}

tg_var tgi_fuse_norm(const tgi_matcher *in, tg_outlet last) {
    norm found;
    return find_norm(in, last, &found) ? build(in, &found, tg_none()) : tg_none();
}

tg_var tgi_fuse_shifted_norm(const tgi_matcher *in, tg_outlet last) {
    const tg_outlet *operands = tgi_maker(in, last)->inputs;
    norm found;
    for (int i = 0; i < 2; i++)
        if (tgi_reader_count(in, operands[i]) == 1 && find_norm(in, operands[i], &found) &&
            found.is_centred && is_like_row(in, operands[1 - i], found.x) &&
            tgi_keeps_shape(in, last, found.x))
            return build(in, &found, as_vector(in, operands[1 - i]));
    return tg_none();
}
