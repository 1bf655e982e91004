/* Interning expressions, and writing them as text. */
#include "graph/expression.h"

#include "base/system.h"
#include "base/table.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_WEIGHT = 200 };

struct tgi_dims {
    atomic_int references;
    _Atomic uint64_t failures;
    tgi_mutex lock;
    tgi_pool pool;
    tgi_table table;
    TGI_ARRAY(const tgi_expression *) all;
};

static const tgi_expression out_of_memory = {.kind = TGI_SYMBOL, .name = "?", .index = -1};
static const tgi_expression too_complex = {.kind = TGI_SYMBOL, .name = "?", .index = -1};

tg_dim tgi_dim_too_complex(void) {
    return (tg_dim){.form = &too_complex};
}

tgi_dims *tgi_dims_new(const tg_allocator *allocator, tg_error *err) {
    tgi_dims *dims = tgi_alloc(allocator, 1, sizeof *dims, err);
    if (dims) {
        dims->references = 1;
        dims->pool.allocator = *allocator;
        tgi_mutex_init(&dims->lock);
    }
    return dims;
}

tgi_dims *tgi_dims_retain(tgi_dims *dims) {
    tgi_ref(&dims->references);
    return dims;
}

void tgi_dims_release(tgi_dims *dims) {
    if (!dims || !tgi_unref(&dims->references))
        return;
    const tg_allocator allocator = dims->pool.allocator;
    tgi_mutex_destroy(&dims->lock);
    tgi_pool_clear(&dims->pool);
    tgi_table_free(&dims->table, &allocator);
    tgi_free(&allocator, dims->all.items);
    tgi_free(&allocator, dims);
}

bool tgi_monomial_is_nonnegative(const tgi_monomial *term) {
    bool nonnegative = term->coefficient >= 0;
    for (int i = 0; i < term->count; i++)
        nonnegative = nonnegative && term->atoms[i]->nonnegative;
    return nonnegative;
}

static bool is_nonnegative(tg_dim dim) {
    return dim.form ? dim.form->nonnegative : dim.value >= 0;
}

static void include_part(tgi_expression *whole, tg_dim part) {
    whole->hash = tgi_hash_word(whole->hash, tgi_dim_hash(part));
    whole->weight += part.form ? part.form->weight : 0;
    whole->batched = whole->batched || tgi_dim_is_batched(part);
}

static void summarize(tgi_expression *expression) {
    expression->hash = expression->kind;
    expression->weight = 1;
    expression->nonnegative = true;
    if (expression->kind == TGI_SYMBOL) {
        expression->hash = tgi_hash_string(0, expression->name);
        expression->batched = !strcmp(expression->name, "batch");
    } else if (expression->kind != TGI_SUM) {
        include_part(expression, expression->a);
        include_part(expression, expression->b);
        const int known = is_nonnegative(expression->a) + is_nonnegative(expression->b);
        expression->nonnegative = known >= (expression->kind == TGI_GREATEST ? 1 : 2);
    }
    for (int i = 0; i < expression->term_count; i++) {
        const tgi_monomial *term = &expression->terms[i];
        include_part(expression, tg_dim_of(term->coefficient));
        for (int j = 0; j < term->count; j++)
            include_part(expression, (tg_dim){.form = term->atoms[j]});
        expression->nonnegative = expression->nonnegative && tgi_monomial_is_nonnegative(term);
    }
}

static bool same_contents(const tgi_expression *a, const tgi_expression *b) {
    bool same = a->kind == b->kind && a->term_count == b->term_count && tg_dim_equal(a->a, b->a) &&
                tg_dim_equal(a->b, b->b) && (a->kind != TGI_SYMBOL || !strcmp(a->name, b->name));
    for (int i = 0; same && i < a->term_count; i++)
        same = a->terms[i].coefficient == b->terms[i].coefficient &&
               a->terms[i].count == b->terms[i].count &&
               !memcmp(a->terms[i].atoms, b->terms[i].atoms,
                       (size_t)a->terms[i].count * sizeof a->terms[i].atoms[0]);
    return same;
}

static const tgi_expression *find_or_add(tgi_dims *dims, tgi_expression *wanted) {
    for (size_t probe = 0, i = 0; tgi_table_next(&dims->table, wanted->hash, &probe, &i);)
        if (same_contents(dims->all.items[i], wanted))
            return dims->all.items[i];
    tg_error err;
    err.code = TG_OK;
    wanted->owner = dims;
    wanted->index = (int)dims->all.count;
    if (wanted->name)
        wanted->name = tgi_pool_string(&dims->pool, wanted->name, &err);
    wanted->terms = tgi_pool_copy(&dims->pool, wanted->terms, (size_t)wanted->term_count,
                                  sizeof *wanted->terms, &err);
    const tgi_expression *added = tgi_pool_copy(&dims->pool, wanted, 1, sizeof *wanted, &err);
    const tg_allocator *allocator = &dims->pool.allocator;
    return added && TGI_PUSH(allocator, &dims->all, added, &err) &&
                   tgi_table_add(&dims->table, allocator, added->hash, (size_t)added->index, &err)
               ? added
               : &out_of_memory;
}

tg_dim tgi_dims_intern(tgi_dims *dims, tgi_expression wanted) {
    summarize(&wanted);
    if (wanted.weight > MAX_WEIGHT)
        return tgi_dim_too_complex();
    tgi_lock(&dims->lock);
    const tgi_expression *found = find_or_add(dims, &wanted);
    tgi_unlock(&dims->lock);
    if (found == &out_of_memory)
        dims->failures++;
    return (tg_dim){.form = found};
}

uint64_t tgi_dims_failures(const tgi_dims *dims) {
    return dims->failures;
}

bool tgi_dims_check_memory(const tgi_dims *dims, uint64_t failures_before, tg_error *err) {
    if (dims->failures == failures_before)
        return !err->code;
    err->code = TG_OK;
    return tgi_dim_check(dims, (tg_dim){.form = &out_of_memory}, err);
}

tg_dim tgi_dim_symbol(tgi_dims *dims, const char *name) {
    return tgi_dims_intern(dims, (tgi_expression){.kind = TGI_SYMBOL, .name = name});
}

const char *tgi_dim_symbol_name(tg_dim dim) {
    return dim.form ? dim.form->name : NULL;
}

bool tgi_dim_check(const tgi_dims *dims, tg_dim dim, tg_error *err) {
    if (!dim.form || dim.form->owner == dims)
        return true;
    if (dim.form == &out_of_memory)
        return tg_fail(err, TG_ERROR_MEMORY, "out of memory in arithmetic on dimensions");
    if (dim.form == &too_complex)
        return tg_fail(err, TG_ERROR_LIMIT,
                       "a dimension overflows, is too complex or mixes the symbols of two traces");
    return tg_fail(err, TG_ERROR_ARGUMENT, "a dimension belongs to another trace");
}

bool tgi_dim_is_batched(tg_dim dim) {
    return dim.form && dim.form->batched;
}

uint64_t tgi_dim_hash(tg_dim dim) {
    return dim.form ? dim.form->hash : (uint64_t)dim.value;
}

int tgi_dim_index(tg_dim dim) {
    return dim.form ? dim.form->index : -1;
}

size_t tgi_dims_count(tgi_dims *dims) {
    tgi_lock(&dims->lock);
    const size_t count = dims->all.count;
    tgi_unlock(&dims->lock);
    return count;
}

static void write_monomial(tgi_writer *writer, const tgi_monomial *term, bool first) {
    const bool negative = term->coefficient < 0;
    const uint64_t size = negative ? -(uint64_t)term->coefficient : (uint64_t)term->coefficient;
    tgi_write(writer, "%s", negative ? "-" : first ? "" : "+");
    const bool shows_size = size != 1 || !term->count;
    if (shows_size)
        tgi_write(writer, "%" PRIu64, size);
    for (int i = 0; i < term->count; i++) {
        tgi_write(writer, "%s", i || shows_size ? "*" : "");
        tgi_write_dim(writer, (tg_dim){.form = term->atoms[i]});
    }
}

void tgi_write_dim(tgi_writer *writer, tg_dim dim) {
    static const char *const functions[] = {
        [TGI_QUOTIENT] = "div", [TGI_LEAST] = "min", [TGI_GREATEST] = "max"};
    const tgi_expression *form = dim.form;
    if (!form) {
        tgi_write(writer, "%" PRId64, dim.value);
    } else if (form->kind == TGI_SYMBOL) {
        tgi_write(writer, "%s", form->name);
    } else if (form->kind == TGI_SUM) {
        for (int i = 0; i < form->term_count; i++)
            write_monomial(writer, &form->terms[i], i == 0);
    } else {
        tgi_write(writer, "%s(", functions[form->kind]);
        tgi_write_dim(writer, form->a);
        tgi_write(writer, ",");
        tgi_write_dim(writer, form->b);
        tgi_write(writer, ")");
    }
}

void tgi_write_shape(tgi_writer *writer, const tg_shape *shape) {
    tgi_write(writer, "[");
    for (int axis = 0; axis < shape->rank && axis < TG_MAX_RANK; axis++) {
        tgi_write(writer, "%s", axis ? "," : "");
        tgi_write_dim(writer, shape->dims[axis]);
    }
    tgi_write(writer, "]");
}

size_t tg_dim_format(tg_dim dim, char *buffer, size_t size) {
    tgi_writer writer = tgi_writer_on(buffer, size);
    tgi_write_dim(&writer, dim);
    return writer.length;
}
