/* The values that a dimension takes over ranges of its symbols. */
#include "graph/expression.h"

static tgi_range span_of(const int64_t corners[4]) {
    return (tgi_range){tgi_min(tgi_min(corners[0], corners[1]), tgi_min(corners[2], corners[3])),
                       tgi_max(tgi_max(corners[0], corners[1]), tgi_max(corners[2], corners[3]))};
}

static bool multiply_ranges(tgi_range *product, tgi_range factor) {
    int64_t corners[4] = {0};
    const bool fits = tgi_mul(product->low, factor.low, &corners[0]) &&
                      tgi_mul(product->low, factor.high, &corners[1]) &&
                      tgi_mul(product->high, factor.low, &corners[2]) &&
                      tgi_mul(product->high, factor.high, &corners[3]);
    *product = span_of(corners);
    return fits;
}

static tgi_range divide_ranges(tgi_range a, tgi_range b) {
    /* Around zero, dividing by 1 or -1 gives the extremes. */
    if (b.low != b.high && b.low <= 0 && b.high >= 0)
        b = (tgi_range){b.low < 0 ? -1 : 0, 1};
    return span_of((const int64_t[]){tgi_floor_div(a.low, b.low), tgi_floor_div(a.low, b.high),
                                     tgi_floor_div(a.high, b.low), tgi_floor_div(a.high, b.high)});
}

static bool evaluate_sum(tg_dim dim, tgi_symbol_lookup *lookup, const void *context, tgi_range *sum,
                         tg_error *err) {
    *sum = (tgi_range){0, 0};
    bool fits = true;
    for (int i = 0; fits && i < dim.form->term_count; i++) {
        const tgi_monomial *term = &dim.form->terms[i];
        tgi_range product = {term->coefficient, term->coefficient};
        for (int j = 0; fits && j < term->count; j++) {
            tgi_range factor;
            if (!tgi_dim_evaluate((tg_dim){.form = term->atoms[j]}, lookup, context, &factor, err))
                return false;
            fits = multiply_ranges(&product, factor);
        }
        fits = fits && tgi_add(sum->low, product.low, &sum->low) &&
               tgi_add(sum->high, product.high, &sum->high);
    }
    if (fits)
        return true;
    char text[200];
    tg_dim_format(dim, text, sizeof text);
    return tg_fail(err, TG_ERROR_LIMIT, "the size %s overflows", text);
}

bool tgi_dim_evaluate(tg_dim dim, tgi_symbol_lookup *lookup, const void *context, tgi_range *range,
                      tg_error *err) {
    *range = (tgi_range){dim.value, dim.value};
    if (!dim.form)
        return true;
    const tgi_expression_kind kind = dim.form->kind;
    if (kind == TGI_SYMBOL)
        return lookup(context, dim, range, err);
    if (kind == TGI_SUM)
        return evaluate_sum(dim, lookup, context, range, err);
    tgi_range a;
    tgi_range b;
    if (!tgi_dim_evaluate(dim.form->a, lookup, context, &a, err) ||
        !tgi_dim_evaluate(dim.form->b, lookup, context, &b, err))
        return false;
    *range = kind == TGI_QUOTIENT ? divide_ranges(a, b)
             : kind == TGI_LEAST  ? (tgi_range){tgi_min(a.low, b.low), tgi_min(a.high, b.high)}
                                  : (tgi_range){tgi_max(a.low, b.low), tgi_max(a.high, b.high)};
    return true;
}
