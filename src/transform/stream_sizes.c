/* How the dimensions of a whole sequence behave as its length grows. */
#include "graph/expression.h"
#include "transform/stream.h"

/* Past the margins that slices clamp to, and short of the INT32_MAX that stands for no end. */
enum { LONG_STREAM = 1 << 29 };

typedef struct substitution {
    tg_dim symbol, value;
    bool is_met;
} substitution;

static tg_dim replace(void *context, tg_dim symbol) {
    substitution *wanted = context;
    if (symbol.form != wanted->symbol.form)
        return symbol;
    wanted->is_met = true;
    return wanted->value;
}

bool tgi_stream_mentions(const tgi_streamer *self, tg_dim dim) {
    substitution wanted = {self->symbol};
    tgi_dim_substitute(dim, replace, &wanted);
    return wanted.is_met;
}

tg_dim tgi_stream_eventually(const tgi_streamer *self, tg_dim dim, int64_t chunks) {
    const tg_dim length = {(LONG_STREAM / self->chunk + chunks) * self->chunk};
    return tgi_dim_substitute(dim, replace, &(substitution){self->symbol, length});
}

tg_dim tgi_stream_growth(const tgi_streamer *self, tg_dim dim) {
    return tg_dim_sub(tgi_stream_eventually(self, dim, 1), tgi_stream_eventually(self, dim, 0));
}

bool tgi_stream_grows(const tgi_streamer *self, tg_dim dim) {
    return !tgi_dim_is(tgi_stream_growth(self, dim), 0);
}

tg_dim tgi_stream_settle(tgi_streamer *self, tg_dim dim) {
    if (!tgi_stream_mentions(self, dim))
        return dim;
    const tgi_guard check = {dim, tgi_stream_eventually(self, dim, 0), true, self->node->op->name};
    if (tgi_stream_grows(self, dim))
        tgi_stream_refuse(self, TGI_NEEDS_WHOLE);
    (void)TGI_PUSH(&self->trace->allocator, &self->checks, check, &self->trace->error);
    return check.b;
}

int64_t tgi_stream_integer(tgi_streamer *self, tg_dim dim) {
    dim = tgi_stream_settle(self, dim);
    if (dim.form || dim.value / LONG_STREAM)
        return tgi_stream_refuse(self, "an offset or a window is symbolic, or too large");
    return dim.value;
}

void tgi_stream_widen_chunk(tgi_streamer *self, tg_dim dim) {
    const tgi_expression *form = dim.form;
    if (!form)
        return;
    for (int term = 0; term < form->term_count; term++)
        for (int i = 0; i < form->terms[term].count; i++)
            tgi_stream_widen_chunk(self, (tg_dim){.form = form->terms[term].atoms[i]});
    tgi_stream_widen_chunk(self, form->a);
    tgi_stream_widen_chunk(self, form->b);
    if (form->kind != TGI_QUOTIENT || form->b.form || form->b.value < 2)
        return;
    const tg_dim growth = tgi_stream_growth(self, form->a);
    int64_t common = form->b.value;
    for (int64_t rest = growth.form ? 0 : growth.value % common; rest;) {
        const int64_t next = common % rest;
        common = rest < 0 ? -rest : rest;
        rest = next;
    }
    const int64_t factor = tgi_min(form->b.value / common, LONG_STREAM);
    self->chunk = tgi_min(self->chunk * factor, LONG_STREAM);
}

tg_var tgi_stream_number(const tgi_streamer *self, int64_t value) {
    return tg_dim_to_var(self->trace, (tg_dim){value});
}

tg_var tgi_stream_value(const tgi_streamer *self, tg_dim dim) {
    const tgi_expression *form = dim.form;
    if (!tgi_stream_mentions(self, dim))
        return tg_dim_to_var(self->trace, dim);
    if (form->kind == TGI_SYMBOL)
        return self->length;
    if (form->kind != TGI_SUM) {
        const tg_var a = tgi_stream_value(self, form->a), b = tgi_stream_value(self, form->b);
        return (form->kind == TGI_QUOTIENT ? tg_floor_div
                : form->kind == TGI_LEAST  ? tg_minimum
                                           : tg_maximum)(a, b);
    }
    tg_var sum = tg_none();
    for (const tgi_monomial *term = form->terms; term < form->terms + form->term_count; term++) {
        tg_var product = tgi_stream_number(self, term->coefficient);
        for (int i = 0; i < term->count; i++) {
            const tg_var factor = tgi_stream_value(self, (tg_dim){.form = term->atoms[i]});
            product = i || term->coefficient != 1 ? tg_mul(product, factor) : factor;
        }
        sum = tgi_add_gradients(sum, product);
    }
    return sum;
}
