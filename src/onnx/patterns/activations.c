/* GELU and SiLU: x times a gate of a polynomial in x. */
#include "onnx/patterns/match.h"

enum { TERMS = 4 };

typedef struct polynomial {
    double terms[TERMS]; /* by power */
} polynomial;

static const struct {
    tgi_elementwise_id gate;
    bool is_raised; /* the product is x / 2 * (1 + gate) */
    polynomial argument;
    tg_var (*fused)(tg_var x);
} activations[] = {
    {TGI_ERF, true, {{0, 0.7071067811865476}}, tg_gelu},
    {TGI_TANH, true, {{0, 0.7978845608028654, 0, 0.7978845608028654 * 0.044715}}, tg_gelu_tanh},
    {TGI_SIGMOID, false, {{0, 1}}, tg_silu},
};

static bool multiply(const polynomial *a, const polynomial *b, polynomial *product) {
    for (int i = 0; i < TERMS; i++) {
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS)
                product->terms[i + j] += a->terms[i] * b->terms[j];
            else if (a->terms[i] != 0 && b->terms[j] != 0)
                return false;
        }
    }
    return true;
}

/* Writes `value` as a polynomial in `x`, looking at no more than `*budget` nodes. */
static bool expand(const tgi_matcher *in, tg_outlet value, tg_outlet x, int *budget,
                   polynomial *result) {
    *result = (polynomial){{0, tgi_outlet_equal(value, x)}};
    if (tgi_outlet_equal(value, x) || tgi_is_uniform(in, value, &result->terms[0]))
        return true;
    const tg_node *node = tgi_maker(in, value);
    const tgi_elementwise_id id = tgi_elementwise_id_of(node->op);
    polynomial a, b;
    if (--*budget < 0 || (id != TGI_ADD && id != TGI_MUL && id != TGI_DIV && id != TGI_SQUARE) ||
        !expand(in, node->inputs[0], x, budget, &a) ||
        !expand(in, node->inputs[node->input_count - 1], x, budget, &b))
        return false;
    for (int i = 0; id == TGI_ADD && i < TERMS; i++)
        result->terms[i] = a.terms[i] + b.terms[i];
    if (id == TGI_DIV) {
        if (!tgi_is_uniform(in, node->inputs[1], &b.terms[0]))
            return false;
        b.terms[0] = 1 / b.terms[0];
    }
    return id == TGI_ADD || multiply(&a, &b, result);
}

static tg_var fuse_gate(const tgi_matcher *in, tg_outlet x, tg_outlet gate, double coefficient) {
    double raise = 0;
    const bool is_raised =
        tgi_reader_count(in, gate) == 1 && tgi_has_uniform(in, gate, TGI_ADD, &raise, &gate);
    if (tgi_reader_count(in, gate) != 1 || raise != is_raised ||
        coefficient != (is_raised ? 0.5 : 1))
        return tg_none();
    for (size_t i = 0; i < TGI_COUNT(activations); i++) {
        const tg_outlet *operands = tgi_made_as(in, gate, activations[i].gate);
        polynomial argument;
        bool matches = operands && activations[i].is_raised == is_raised &&
                       expand(in, operands[0], x, &(int){TGI_MATCH_DEPTH}, &argument);
        for (int j = 0; matches && j < TERMS; j++)
            matches = tgi_is_about(in, x, argument.terms[j], activations[i].argument.terms[j]);
        if (matches)
            return activations[i].fused(tgi_new_var(in, x));
    }
    return tg_none();
}

tg_var tgi_fuse_activation(const tgi_matcher *in, tg_outlet last) {
    tgi_factors factors;
    tg_var fused = tg_none();
    if (!tgi_factorize(in, last, &factors) || factors.count != 2 || factors.divides[0] ||
        factors.divides[1])
        return fused;
    for (int i = 0; i < 2 && tg_is_none(fused); i++)
        if (tgi_keeps_shape(in, last, factors.items[i]))
            fused = fuse_gate(in, factors.items[i], factors.items[1 - i], factors.coefficient);
    return fused;
}
