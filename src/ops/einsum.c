/* Einsum, as products of pairs of operands, the cheapest first. */
#include "ops/common.h"

/* Labels are the 52 letters in ASCII order, and then the axes that "..." stands for. */
enum { LETTERS = 52, LABELS = LETTERS + TG_MAX_RANK };
typedef uint64_t label_set;

/* The operands among which a pair is chosen, and what a symbolic size is taken to be. */
enum { CANDIDATES = 8, GUESSED_SIZE = 256 };

/* A Var, with a label for each axis. */
typedef struct term {
    tg_var var;
    int rank;
    int labels[TG_MAX_RANK];
} term;

typedef struct einsum {
    tg_trace *trace;
    const char *equation;
    tg_dim sizes[LABELS];
    int uses[LABELS];
} einsum;

static bool refuse(const einsum *e, const char *cause, const term *culprit) {
    const tg_fact *fact = culprit ? tgi_var_fact(culprit->var) : NULL;
    tg_trace_fail(e->trace, fact ? TG_ERROR_SHAPE : TG_ERROR_ARGUMENT, "einsum", "\"%s\": %s%s%s",
                  e->equation, cause, fact ? ": " : "", fact ? tgi_fact_name(fact).text : "");
    return false;
}

static label_set only(int label) {
    return (label_set)1 << label;
}

static label_set labels_of(const term *t) {
    label_set set = 0;
    for (int axis = 0; axis < t->rank; axis++)
        set |= only(t->labels[axis]);
    return set;
}

static int axis_of(const term *t, int label) {
    int axis = 0;
    while (axis < t->rank && t->labels[axis] != label)
        axis++;
    return axis;
}

static bool add_label(const einsum *e, term *t, int label) {
    if (t->rank == TG_MAX_RANK)
        return refuse(e, "a term has too many axes", NULL);
    t->labels[t->rank++] = label;
    return true;
}

static void remove_label(term *t, int axis) {
    t->rank--;
    memmove(t->labels + axis, t->labels + axis + 1, (size_t)(t->rank - axis) * sizeof(int));
}

/* -1 for what is no letter. */
static int label_of(char c) {
    return c >= 'A' && c <= 'Z' ? c - 'A' : c >= 'a' && c <= 'z' ? 26 + c - 'a' : -1;
}

static int count_letters(const char *text, size_t length) {
    int count = 0;
    for (size_t i = 0; i < length && count <= TG_MAX_RANK; i++)
        count += label_of(text[i]) >= 0;
    return count;
}

/* Reads subscripts in which "..." stands for `hidden` axes, aligned at the right. */
static bool parse_term(const einsum *e, const char *text, size_t length, int hidden, term *t) {
    bool has_dots = false;
    for (size_t i = 0; i < length; i++) {
        if (!has_dots && !strncmp(text + i, "...", 3)) {
            has_dots = true;
            i += 2;
            for (int label = LABELS - hidden; label < LABELS; label++)
                if (!add_label(e, t, label))
                    return false;
        } else if (label_of(text[i]) >= 0) {
            if (!add_label(e, t, label_of(text[i])))
                return false;
        } else if (text[i] != ' ') {
            return refuse(e, "a term may hold only letters and one \"...\"", NULL);
        }
    }
    return true;
}

static bool note_sizes(einsum *e, const term *t) {
    for (int axis = 0; axis < t->rank; axis++) {
        const int label = t->labels[axis];
        const tg_dim size = tg_var_dim(t->var, axis);
        if (!e->uses[label]++)
            e->sizes[label] = size;
        if (!tgi_broadcast_size(e->trace, &e->sizes[label], size) ||
            !tgi_guard_equal(e->trace, size, tg_var_dim(t->var, axis_of(t, label))))
            return refuse(e, "one subscript has two sizes", t);
    }
    return true;
}

/* Returns what follows the operands' terms, or NULL. */
static const char *parse_operands(einsum *e, term *terms, int count) {
    const char *text = e->equation;
    for (int i = 0; i < count; i++) {
        const size_t length = strcspn(text, ",-");
        const int rank = tg_var_rank(terms[i].var);
        const bool parsed =
            ((text[length] == ',') == (i + 1 < count) ||
             refuse(e, "the number of terms is not the number of operands", NULL)) &&
            parse_term(e, text, length, rank - count_letters(text, length), &terms[i]) &&
            (terms[i].rank == rank || refuse(e, "a term does not fit its operand", &terms[i])) &&
            note_sizes(e, &terms[i]);
        if (!parsed)
            return NULL;
        text += length + (i + 1 < count);
    }
    return text;
}

static bool parse_result(const einsum *e, const char *text, term *result) {
    int hidden = 0;
    for (int label = LETTERS; label < LABELS; label++)
        hidden += e->uses[label] > 0;
    if (!*text) {
        bool fits = parse_term(e, "...", 3, hidden, result);
        for (int label = 0; fits && label < LETTERS; label++)
            fits = e->uses[label] != 1 || add_label(e, result, label);
        return fits;
    }
    if (strncmp(text, "->", 2) != 0)
        return refuse(e, "expected \"->\"", NULL);
    if (!parse_term(e, text + 2, strlen(text + 2), hidden, result))
        return false;
    if (hidden && !(labels_of(result) >> LETTERS))
        return refuse(e, "the result lacks \"...\"", NULL);
    for (int axis = 0; axis < result->rank; axis++)
        if (!e->uses[result->labels[axis]] || axis_of(result, result->labels[axis]) != axis)
            return refuse(e, "the result's subscripts must be distinct, and be operands'", NULL);
    return true;
}

/* Leaves the diagonal of the axes `first` < `second` in the place of `first`. */
static void take_diagonal(term *t, int first, int second) {
    tg_axes order = {0};
    for (int axis = 0; axis < t->rank; axis++) {
        if (axis != second)
            order.axes[order.count++] = axis;
        if (axis == first)
            order.axes[order.count++] = second;
    }
    tg_trace *trace = t->var.trace;
    const tg_dim size = tg_var_dim(t->var, first);
    const tg_var places =
        tg_mul(tg_iota(trace, TG_I64, size), tg_dim_to_var(trace, tg_dim_add(size, tg_dim_of(1))));
    t->var = tg_take(tg_flatten(tg_transpose(t->var, order), first, first + 1), places, first);
    remove_label(t, second);
}

/* Takes diagonals, and drops the axes that broadcast. */
static void simplify(const einsum *e, term *t) {
    for (int axis = t->rank - 1; axis >= 0; axis--) {
        const int label = t->labels[axis];
        if (tgi_dim_is(tg_var_dim(t->var, axis), 1) && !tgi_dim_is(e->sizes[label], 1)) {
            t->var = tg_squeeze(t->var, axis);
            remove_label(t, axis);
        } else if (axis_of(t, label) != axis) {
            take_diagonal(t, axis_of(t, label), axis);
        }
    }
}

static void sum_all_but(term *t, label_set kept) {
    tg_axes axes = {0};
    for (int axis = t->rank - 1; axis >= 0; axis--) {
        if (!(kept & only(t->labels[axis]))) {
            axes.axes[axes.count++] = axis;
            remove_label(t, axis);
        }
    }
    if (axes.count)
        t->var = tg_sum(t->var, axes);
}

/* The labels of `t` that are in `set`, in its order. */
static term group_of(const term *t, label_set set) {
    term group = {0};
    for (int axis = 0; axis < t->rank; axis++)
        if (set & only(t->labels[axis]))
            group.labels[group.rank++] = t->labels[axis];
    return group;
}

/* `t` with one axis for each of three groups, which together hold its labels. */
static tg_var as_matrices(const einsum *e, const term *t, const term groups[3]) {
    tg_axes order = {0};
    tg_shape shape = TG_SHAPE(1, 1, 1);
    for (int g = 0; g < 3; g++) {
        for (int i = 0; i < groups[g].rank; i++) {
            order.axes[order.count++] = axis_of(t, groups[g].labels[i]);
            shape.dims[g] = tg_dim_mul(shape.dims[g], e->sizes[groups[g].labels[i]]);
        }
    }
    return tg_reshape(tg_transpose(t->var, order), shape);
}

/* `t` with an axis for each label of `whole`, which has all of its own. */
static tg_var aligned(const einsum *e, const term *t, const term *whole) {
    tg_axes order = {0};
    tg_shape shape = {.rank = whole->rank};
    for (int i = 0; i < whole->rank; i++) {
        const int axis = axis_of(t, whole->labels[i]);
        shape.dims[i] = axis < t->rank ? e->sizes[whole->labels[i]] : tg_dim_of(1);
        if (axis < t->rank)
            order.axes[order.count++] = axis;
    }
    return tg_reshape(tg_transpose(t->var, order), shape);
}

/* With nothing to sum, the term of higher rank keeps its layout. */
static term multiply(const einsum *e, const term *a, const term *b) {
    term product = a->rank < b->rank ? *b : *a;
    const term others = group_of(a->rank < b->rank ? a : b, ~labels_of(&product));
    for (int i = 0; i < others.rank; i++)
        add_label(e, &product, others.labels[i]);
    product.var = tg_mul(aligned(e, a, &product), aligned(e, b, &product));
    return product;
}

/* The product of two terms, summed over the labels that are not `needed` later. */
static term contract(const einsum *e, term a, term b, label_set needed) {
    sum_all_but(&a, needed | labels_of(&b));
    sum_all_but(&b, needed | labels_of(&a));
    const label_set shared = labels_of(&a) & labels_of(&b);
    if (!(shared & ~needed))
        return multiply(e, &a, &b);
    const term batch = group_of(&a, shared & needed);
    const term inner = group_of(&a, shared & ~needed);
    const term kept[] = {batch, group_of(&a, ~shared), group_of(&b, ~shared)};
    tg_var left = as_matrices(e, &a, (const term[]){batch, kept[1], inner});
    tg_var right = as_matrices(e, &b, (const term[]){batch, inner, kept[2]});
    if (!batch.rank) {
        left = tg_squeeze(left, 0);
        right = tg_squeeze(right, 0);
    }
    term product = {0};
    tg_shape shape = {0};
    for (int g = 0; g < 3; g++)
        for (int i = 0; i < kept[g].rank && add_label(e, &product, kept[g].labels[i]); i++)
            shape.dims[shape.rank++] = e->sizes[kept[g].labels[i]];
    product.var = tg_reshape(tg_matmul(left, right), shape);
    return product;
}

/* In multiplications. An outer product comes last, since it makes its successors dearer. */
static double cost_of(const einsum *e, label_set a, label_set b) {
    double cost = a & b ? 1 : 0x1p64;
    for (int label = 0; label < LABELS; label++)
        if ((a | b) & only(label))
            cost *= e->sizes[label].form ? GUESSED_SIZE : (double)e->sizes[label].value;
    return cost;
}

static void count_users(int *users, const term *t, int change) {
    for (int axis = 0; axis < t->rank; axis++)
        users[t->labels[axis]] += change;
}

/* Leaves one term fewer, from `terms + 1` on. `users` counts the terms that have each label. */
static void contract_cheapest(const einsum *e, term *terms, int count, int *users) {
    term *a = terms, *b = terms + 1;
    for (int j = 2; j < count && j < CANDIDATES; j++) {
        for (int i = 0; i < j; i++) {
            if (cost_of(e, labels_of(&terms[i]), labels_of(&terms[j])) <
                cost_of(e, labels_of(a), labels_of(b))) {
                a = &terms[i];
                b = &terms[j];
            }
        }
    }
    count_users(users, a, -1);
    count_users(users, b, -1);
    label_set needed = 0;
    for (int label = 0; label < LABELS; label++)
        needed |= users[label] ? only(label) : 0;
    *b = contract(e, *a, *b, needed);
    count_users(users, b, 1);
    *a = terms[0];
}

static tg_var evaluate(const einsum *e, term *terms, int count, const term *result) {
    tg_dtype dtype = TG_NO_DTYPE;
    label_set all = 0;
    for (int i = 0; i < count; i++) {
        dtype = tgi_promote(dtype, tg_var_dtype(terms[i].var));
        all |= labels_of(&terms[i]);
    }
    const bool sums = all != labels_of(result);
    dtype = sums ? tgi_summed(dtype) : dtype;
    const tg_dtype computed = sums && tg_dtype_is_float(dtype) ? tgi_wide(dtype) : dtype;
    int users[LABELS] = {0};
    count_users(users, result, 1);
    for (int i = 0; i < count; i++) {
        terms[i].var = tg_cast(terms[i].var, computed);
        simplify(e, &terms[i]);
        count_users(users, &terms[i], 1);
    }
    for (int i = 0; i + 1 < count; i++)
        contract_cheapest(e, terms + i, count - i, users);
    term total = terms[count - 1];
    sum_all_but(&total, labels_of(result));
    tg_axes order = {.count = result->rank};
    for (int axis = 0; axis < result->rank; axis++)
        order.axes[axis] = axis_of(&total, result->labels[axis]);
    return tg_cast(tg_transpose(total.var, order), dtype);
}

tg_var tg_einsum(const char *equation, const tg_var *operands, int count) {
    if (!operands || count < 1)
        return tgi_failed_var(NULL);
    tg_trace *trace = tgi_trace_of("einsum", operands, count);
    term *terms = trace ? tgi_trace_alloc(trace, (size_t)count, sizeof *terms) : NULL;
    if (!terms)
        return tgi_failed_var(tgi_any_trace(operands, count));
    if (!equation)
        return tg_trace_fail(trace, TG_ERROR_ARGUMENT, "einsum", "the equation is NULL");
    for (int i = 0; i < count; i++)
        terms[i].var = operands[i];
    einsum e = {.trace = trace, .equation = equation};
    term result = {0};
    const char *rest = parse_operands(&e, terms, count);
    return rest && parse_result(&e, rest, &result) ? evaluate(&e, terms, count, &result)
                                                   : tgi_failed_var(trace);
}
