/* Arithmetic on dimensions, simplified as far as shapes need. */
#include "graph/expression.h"

enum { MAX_PROOF_DEPTH = 4 };

typedef struct polynomial {
    int count;
    bool overflowed;
    tgi_monomial terms[TGI_MAX_TERMS];
} polynomial;

static const tgi_monomial one = {.coefficient = 1};
static const tgi_monomial minus_one = {.coefficient = -1};

bool tgi_dim_is_valid(tg_dim dim) {
    return !dim.form || dim.form->owner;
}

bool tgi_dim_is_simpler(tg_dim a, tg_dim b) {
    return b.form && (!a.form || a.form->weight < b.form->weight);
}

bool tg_dim_equal(tg_dim a, tg_dim b) {
    if (!a.form || !b.form)
        return a.form == b.form && a.value == b.value;
    if (!a.form->owner || !b.form->owner)
        return false;
    return a.form->owner == b.form->owner ? a.form == b.form : a.form->hash == b.form->hash;
}

/* Higher degrees come first, so that a constant is written last. */
static int compare_atoms(const tgi_monomial *a, const tgi_monomial *b) {
    if (a->count != b->count)
        return b->count - a->count;
    for (int i = 0; i < a->count; i++)
        if (a->atoms[i] != b->atoms[i])
            return a->atoms[i]->hash < b->atoms[i]->hash ? -1 : 1;
    return 0;
}

static void add_term(polynomial *sum, const tgi_monomial *term) {
    if (!term->coefficient)
        return;
    int at = 0;
    while (at < sum->count && compare_atoms(&sum->terms[at], term) < 0)
        at++;
    if (at < sum->count && !compare_atoms(&sum->terms[at], term)) {
        int64_t *coefficient = &sum->terms[at].coefficient;
        sum->overflowed |= !tgi_add(*coefficient, term->coefficient, coefficient);
        if (*coefficient)
            return;
        for (sum->count--; at < sum->count; at++)
            sum->terms[at] = sum->terms[at + 1];
    } else if (sum->count == TGI_MAX_TERMS) {
        sum->overflowed = true;
    } else {
        for (int i = sum->count++; i > at; i--)
            sum->terms[i] = sum->terms[i - 1];
        sum->terms[at] = *term;
    }
}

/* The terms of any dimension. `single` holds the one term of what is no sum. */
static const tgi_monomial *terms_of(tg_dim dim, tgi_monomial *single, int *count) {
    const bool is_sum = dim.form && dim.form->kind == TGI_SUM;
    *single =
        dim.form ? (tgi_monomial){1, 1, {dim.form}} : (tgi_monomial){.coefficient = dim.value};
    *count = is_sum ? dim.form->term_count : 1;
    return is_sum ? dim.form->terms : single;
}

static void add_product(polynomial *sum, tg_dim dim, const tgi_monomial *factor) {
    tgi_monomial single;
    int count = 0;
    const tgi_monomial *terms = terms_of(dim, &single, &count);
    for (const tgi_monomial *term = terms; term < terms + count; term++) {
        tgi_monomial product = {.count = term->count + factor->count};
        if (product.count > TGI_MAX_FACTORS ||
            !tgi_mul(term->coefficient, factor->coefficient, &product.coefficient)) {
            sum->overflowed = true;
            return;
        }
        for (int i = 0, j = 0; i + j < product.count;) {
            const int at = i + j;
            const bool from_term =
                j == factor->count ||
                (i < term->count && term->atoms[i]->hash < factor->atoms[j]->hash);
            product.atoms[at] = from_term ? term->atoms[i++] : factor->atoms[j++];
        }
        add_term(sum, &product);
    }
}

static void start_with(polynomial *sum, tg_dim dim, const tgi_monomial *factor) {
    sum->count = 0;
    sum->overflowed = false;
    add_product(sum, dim, factor);
}

static tg_dim finish(const polynomial *sum) {
    if (sum->overflowed)
        return tgi_dim_too_complex();
    if (!sum->count)
        return tg_dim_of(0);
    const tgi_monomial *first = &sum->terms[0];
    if (!first->atoms[0])
        return tg_dim_of(first->coefficient);
    if (sum->count == 1 && first->count == 1 && first->coefficient == 1)
        return (tg_dim){.form = first->atoms[0]};
    return tgi_dims_intern(
        first->atoms[0]->owner,
        (tgi_expression){.kind = TGI_SUM, .terms = sum->terms, .term_count = sum->count});
}

/* Whether the operands cannot be combined; then `*failure` is the result. */
static bool is_refused(tg_dim a, tg_dim b, tg_dim *failure) {
    if (a.form && !a.form->owner)
        *failure = a;
    else if (b.form && !b.form->owner)
        *failure = b;
    else if (a.form && b.form && a.form->owner != b.form->owner)
        *failure = tgi_dim_too_complex();
    else
        return false;
    return true;
}

static tg_dim add_scaled(tg_dim a, tg_dim b, const tgi_monomial *factor) {
    tg_dim failure;
    if (is_refused(a, b, &failure))
        return failure;
    polynomial sum;
    start_with(&sum, a, &one);
    add_product(&sum, b, factor);
    return finish(&sum);
}

tg_dim tg_dim_add(tg_dim a, tg_dim b) {
    return add_scaled(a, b, &one);
}

tg_dim tg_dim_sub(tg_dim a, tg_dim b) {
    return add_scaled(a, b, &minus_one);
}

tg_dim tg_dim_mul(tg_dim a, tg_dim b) {
    if (!a.form && !b.form)
        return tgi_mul(a.value, b.value, &a.value) ? a : tgi_dim_too_complex();
    tg_dim failure;
    if (is_refused(a, b, &failure))
        return failure;
    tgi_monomial single;
    int count = 0;
    const tgi_monomial *factors = terms_of(b, &single, &count);
    polynomial product;
    start_with(&product, a, &factors[0]);
    for (int i = 1; i < count; i++)
        add_product(&product, a, &factors[i]);
    return finish(&product);
}

static bool divide_term(const tgi_monomial *term, const tgi_monomial *divisor,
                        tgi_monomial *quotient) {
    *quotient =
        (tgi_monomial){.coefficient = tgi_floor_div(term->coefficient, divisor->coefficient)};
    int matched = 0;
    for (int i = 0; i < term->count; i++) {
        if (matched < divisor->count && term->atoms[i] == divisor->atoms[matched])
            matched++;
        else
            quotient->atoms[quotient->count++] = term->atoms[i];
    }
    int64_t back = 0;
    return matched == divisor->count &&
           tgi_mul(quotient->coefficient, divisor->coefficient, &back) && back == term->coefficient;
}

/* Long division: moves multiples of `b` from `rest` to `quotient`. */
static void divide(polynomial *rest, tg_dim b, polynomial *quotient) {
    tgi_monomial single;
    int count = 0;
    const tgi_monomial *leading = terms_of(b, &single, &count);
    for (int i = 0, moves = 0; i < rest->count && moves < TGI_MAX_TERMS; i++) {
        tgi_monomial part;
        if (!divide_term(&rest->terms[i], leading, &part) || part.coefficient == INT64_MIN)
            continue;
        add_term(quotient, &part);
        part.coefficient = -part.coefficient;
        add_product(rest, b, &part);
        moves++;
        i = -1;
    }
}

static tg_dim atom(tgi_expression_kind kind, tg_dim a, tg_dim b) {
    return tgi_dims_intern((a.form ? a.form : b.form)->owner,
                           (tgi_expression){.kind = kind, .a = a, .b = b});
}

tg_dim tg_dim_div(tg_dim a, tg_dim b) {
    tg_dim failure;
    if (is_refused(a, b, &failure))
        return failure;
    if (tgi_dim_is(b, -1)) /* the one division that can overflow */
        return tg_dim_mul(a, b);
    if (!b.form && (!a.form || !b.value))
        return tg_dim_of(tgi_floor_div(a.value, b.value));
    polynomial rest;
    polynomial quotient;
    start_with(&rest, a, &one);
    start_with(&quotient, tg_dim_of(0), &one);
    divide(&rest, b, &quotient);
    if (!rest.overflowed && !rest.count)
        return finish(&quotient);
    if (!rest.overflowed && !b.form && !rest.terms[0].count) {
        add_product(&quotient, tg_dim_of(tgi_floor_div(rest.terms[0].coefficient, b.value)), &one);
        return finish(&quotient);
    }
    return atom(TGI_QUOTIENT, a, b);
}

static bool proves_nonnegative(const polynomial *sum, int depth);

static bool proves_with(const polynomial *sum, int term, tg_dim replacement, int depth) {
    polynomial changed = *sum;
    const tgi_monomial factor = {.coefficient = sum->terms[term].coefficient};
    for (changed.count--; term < changed.count; term++)
        changed.terms[term] = changed.terms[term + 1];
    add_product(&changed, replacement, &factor);
    return proves_nonnegative(&changed, depth + 1);
}

/* Tries the cases of the first min, max or subtracted quotient that stands alone in a term. */
static bool proves_nonnegative(const polynomial *sum, int depth) {
    bool plainly = !sum->overflowed;
    for (int i = 0; i < sum->count; i++)
        plainly = plainly && tgi_monomial_is_nonnegative(&sum->terms[i]);
    if (plainly || sum->overflowed || depth == MAX_PROOF_DEPTH)
        return plainly;
    for (int i = 0; i < sum->count; i++) {
        const tgi_expression *form = sum->terms[i].count == 1 ? sum->terms[i].atoms[0] : NULL;
        const bool added = sum->terms[i].coefficient > 0;
        if (!form || form->kind == TGI_SYMBOL)
            continue;
        if (form->kind == TGI_QUOTIENT) {
            if (!added && form->nonnegative)
                return proves_with(sum, i, form->a, depth);
            continue;
        }
        const bool first = proves_with(sum, i, form->a, depth);
        const bool needs_both = added == (form->kind == TGI_LEAST);
        return first == needs_both ? proves_with(sum, i, form->b, depth) : first;
    }
    return false;
}

/* Whether `b - a >= margin` can be proved. */
static bool proves_gap(tg_dim a, tg_dim b, int64_t margin) {
    if (!a.form && !b.form)
        return margin ? a.value < b.value : a.value <= b.value;
    tg_dim failure;
    if (is_refused(a, b, &failure))
        return false;
    polynomial gap;
    start_with(&gap, b, &one);
    add_product(&gap, a, &minus_one);
    add_product(&gap, tg_dim_of(margin), &minus_one);
    return proves_nonnegative(&gap, 0);
}

bool tgi_dim_at_most(tg_dim a, tg_dim b) {
    return proves_gap(a, b, 0);
}

bool tgi_dim_differs(tg_dim a, tg_dim b) {
    return proves_gap(a, b, 1) || proves_gap(b, a, 1);
}

static tg_dim extreme(tgi_expression_kind kind, tg_dim a, tg_dim b) {
    tg_dim failure;
    if (is_refused(a, b, &failure))
        return failure;
    if (tgi_dim_at_most(a, b))
        return kind == TGI_LEAST ? a : b;
    if (tgi_dim_at_most(b, a))
        return kind == TGI_LEAST ? b : a;
    return tgi_dim_hash(a) > tgi_dim_hash(b) ? atom(kind, a, b) : atom(kind, b, a);
}

tg_dim tg_dim_min(tg_dim a, tg_dim b) {
    return extreme(TGI_LEAST, a, b);
}

tg_dim tg_dim_max(tg_dim a, tg_dim b) {
    return extreme(TGI_GREATEST, a, b);
}

tg_dim tgi_dim_substitute(tg_dim dim, tg_dim (*replace)(void *context, tg_dim symbol),
                          void *context) {
    const tgi_expression *form = dim.form;
    if (!form || form->kind == TGI_SYMBOL)
        return form ? replace(context, dim) : dim;
    if (form->kind != TGI_SUM) {
        const tg_dim a = tgi_dim_substitute(form->a, replace, context);
        const tg_dim b = tgi_dim_substitute(form->b, replace, context);
        return form->kind == TGI_QUOTIENT ? tg_dim_div(a, b) : extreme(form->kind, a, b);
    }
    tg_dim sum = tg_dim_of(0);
    for (const tgi_monomial *term = form->terms; term < form->terms + form->term_count; term++) {
        tg_dim product = tg_dim_of(term->coefficient);
        for (int i = 0; i < term->count; i++)
            product = tg_dim_mul(
                product, tgi_dim_substitute((tg_dim){.form = term->atoms[i]}, replace, context));
        sum = tg_dim_add(sum, product);
    }
    return sum;
}

tg_shape tg_shape_of(int rank, const tg_dim *dims) {
    tg_shape shape = {.rank = rank && !dims ? -1 : rank};
    for (int axis = 0; axis < shape.rank && axis < TG_MAX_RANK; axis++)
        shape.dims[axis] = dims[axis];
    return shape;
}

tg_dim tgi_shape_product(const tg_shape *shape, int first, int end) {
    tg_dim product = tg_dim_of(1);
    for (int axis = first; axis < end; axis++)
        product = tg_dim_mul(product, shape->dims[axis]);
    return product;
}

tg_dim tg_shape_count(tg_shape shape) {
    return tgi_shape_product(&shape, 0, (int)tgi_min(shape.rank, TG_MAX_RANK));
}

bool tgi_shape_equal(const tg_shape *a, const tg_shape *b) {
    bool equal = a->rank == b->rank;
    for (int axis = 0; equal && axis < a->rank; axis++)
        equal = tg_dim_equal(a->dims[axis], b->dims[axis]);
    return equal;
}
