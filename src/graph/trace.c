/* A trace's lifetime, its error, its scopes and its guards. */
#include "graph/trace.h"

tg_trace *tgi_trace_new(const tg_allocator *allocator, tgi_dims *dims, tg_error *err) {
    tg_trace *trace = tgi_alloc(allocator, 1, sizeof *trace, err);
    if (!trace)
        return NULL;
    trace->allocator = trace->pool.allocator = *allocator;
    trace->dims = dims ? tgi_dims_retain(dims) : tgi_dims_new(allocator, err);
    trace->heap = tgi_heap_new(&(tg_arena_options){.allocator = *allocator}, err);
    if (!trace->heap) {
        tg_trace_free(trace);
        return NULL;
    }
    trace->dim_failures = tgi_dims_failures(trace->dims);
    return trace;
}

tg_trace *tg_trace_new_with(const tg_trace_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    return tgi_trace_new(options ? &options->allocator : &(tg_allocator){0}, NULL, err);
}

tg_trace *tg_trace_new(tg_error *err) {
    return tg_trace_new_with(NULL, err);
}

void tg_trace_free(tg_trace *trace) {
    if (!trace)
        return;
    const tg_allocator allocator = trace->allocator;
    for (size_t i = 0; i < trace->records.count; i++) {
        tgi_node_release(&trace->records.items[i]->node);
        tgi_tensor_release(trace->records.items[i]->binding);
    }
    for (size_t i = 0; i < trace->bodies.count; i++)
        tg_graph_free(trace->bodies.items[i]);
    void *const arrays[] = {trace->records.items,     trace->inputs.items, trace->outputs.items,
                            trace->assignments.items, trace->guards.items, trace->paths.items,
                            trace->scopes.items,      trace->bodies.items};
    for (size_t i = 0; i < TGI_COUNT(arrays); i++)
        tgi_free(&allocator, arrays[i]);
    tgi_table *const tables[] = {&trace->guard_table, &trace->path_table,   &trace->tensor_table,
                                 &trace->node_table,  &trace->inputs.names, &trace->outputs.names};
    for (size_t i = 0; i < TGI_COUNT(tables); i++)
        tgi_table_free(tables[i], &allocator);
    tg_arena_free(trace->arena);
    tgi_pool_clear(&trace->pool);
    tgi_dims_release(trace->dims);
    if (trace->heap)
        tgi_heap_release(trace->heap);
    tgi_free(&allocator, trace);
}

tg_graph *tg_trace_finish(tg_trace *trace, tg_error *err) {
    tg_error discarded = {0};
    err = err ? err : &discarded;
    tg_graph *graph = NULL;
    if (!trace || !tgi_dims_check_memory(trace->dims, trace->dim_failures, &trace->error))
        tg_fail(err, tg_trace_error(trace)->code, "%s", tg_trace_error(trace)->message);
    else if (!err->code)
        graph = tgi_trace_extract(trace,
                                  &(tgi_extraction){.outputs = trace->outputs.items,
                                                    .output_count = (int)trace->outputs.count,
                                                    .whole = true},
                                  err);
    tg_trace_free(trace);
    return graph;
}

const tg_error *tg_trace_error(const tg_trace *trace) {
    static const tg_error no_trace = {TG_ERROR_ARGUMENT, "the trace is NULL"};
    return trace ? &trace->error : &no_trace;
}

const char *tgi_trace_scope(const tg_trace *trace) {
    return trace->scopes.count ? trace->scopes.items[trace->scopes.count - 1] : "";
}

tg_var tgi_trace_blame(tg_trace *trace, const char *op) {
    const char *scope = tgi_trace_scope(trace);
    tgi_error_prefix(&trace->error, "%s%s%s", op ? op : "?", *scope ? " in " : "", scope);
    return tgi_failed_var(trace);
}

tg_var tg_trace_fail(tg_trace *trace, tg_code code, const char *op, const char *format, ...) {
    if (!tgi_trace_ok(trace))
        return tgi_failed_var(trace);
    trace->error.code = code ? code : TG_ERROR_ARGUMENT;
    tgi_writer writer = tgi_writer_on(trace->error.message, sizeof trace->error.message);
    va_list arguments;
    va_start(arguments, format);
    if (format)
        tgi_write_list(&writer, format, arguments);
    va_end(arguments);
    return tgi_trace_blame(trace, op);
}

void *tgi_trace_alloc(tg_trace *trace, size_t count, size_t size) {
    return trace ? tgi_pool_alloc(&trace->pool, count, size, &trace->error) : NULL;
}

tg_arena *tg_trace_arena(tg_trace *trace) {
    if (tgi_trace_ok(trace) && !trace->arena)
        trace->arena =
            tg_arena_new(&(tg_arena_options){.allocator = trace->allocator}, &trace->error);
    return tgi_trace_ok(trace) ? trace->arena : NULL;
}

void tg_scope_begin(tg_trace *trace, const char *format, ...) {
    if (!tgi_trace_ok(trace) || !TGI_REQUIRE(format, &trace->error))
        return;
    va_list arguments;
    va_start(arguments, format);
    const char *scope = tgi_pool_format_list(&trace->pool, &trace->error, format, arguments);
    va_end(arguments);
    if (scope)
        (void)TGI_PUSH(&trace->allocator, &trace->scopes, scope, &trace->error);
}

void tg_scope_end(tg_trace *trace) {
    if (tgi_trace_ok(trace) && trace->scopes.count)
        trace->scopes.count--;
    else
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, __func__, "no scope has begun");
}

tg_dim tg_symbol(tg_trace *trace, const char *name) {
    if (!tgi_trace_ok(trace) || !TGI_REQUIRE(name, &trace->error))
        return tg_dim_of(0);
    const tg_dim symbol = tgi_dim_symbol(trace->dims, name);
    return tgi_dim_check(trace->dims, symbol, &trace->error) ? symbol : tg_dim_of(0);
}

tg_dim tg_batch(tg_trace *trace) {
    return tg_symbol(trace, "batch");
}

void tgi_trace_add_guard(tg_trace *trace, tgi_guard guard) {
    const uint64_t hash = tgi_guard_hash(&guard);
    guard.is_of_body = guard.is_of_body || trace->body_depth;
    for (size_t probe = 0, i = 0; tgi_table_next(&trace->guard_table, hash, &probe, &i);) {
        tgi_guard *old = &trace->guards.items[i];
        if (old->is_equality == guard.is_equality && tg_dim_equal(old->a, guard.a) &&
            tg_dim_equal(old->b, guard.b)) {
            old->is_of_body = old->is_of_body && guard.is_of_body;
            return;
        }
    }
    const char *scope = tgi_trace_scope(trace);
    const char *op = trace->inferring ? trace->inferring : trace->building;
    if (!guard.origin) {
        guard.origin = tgi_pool_format(&trace->pool, &trace->error, "%s%s%s", op ? op : "the graph",
                                       *scope ? " in " : "", scope);
        guard.turn = (int)trace->guards.count;
    }
    if (guard.origin && TGI_PUSH(&trace->allocator, &trace->guards, guard, &trace->error))
        tgi_table_add(&trace->guard_table, &trace->allocator, hash, trace->guards.count - 1,
                      &trace->error);
}

static bool guard(tg_trace *trace, tg_dim a, tg_dim b, bool is_equality) {
    if (!tgi_trace_ok(trace) || !tgi_dim_check(trace->dims, a, &trace->error) ||
        !tgi_dim_check(trace->dims, b, &trace->error))
        return false;
    if (is_equality ? tg_dim_equal(a, b) : tgi_dim_at_most(a, b))
        return true;
    if (tgi_dim_differs(a, b) && (is_equality || tgi_dim_at_most(b, a)))
        return false;
    const bool swapped = is_equality && tgi_dim_hash(a) < tgi_dim_hash(b);
    tgi_trace_add_guard(trace, (tgi_guard){swapped ? b : a, swapped ? a : b, is_equality, NULL});
    return tgi_trace_ok(trace);
}

bool tgi_guard_equal(tg_trace *trace, tg_dim a, tg_dim b) {
    return guard(trace, a, b, true);
}

bool tgi_guard_at_most(tg_trace *trace, tg_dim a, tg_dim b) {
    return guard(trace, a, b, false);
}

bool tgi_guard_shapes(tg_trace *trace, const tg_shape *a, const tg_shape *b, int except) {
    bool equal = a->rank == b->rank;
    for (int axis = 0; equal && axis < a->rank; axis++)
        equal = axis == except || tgi_guard_equal(trace, a->dims[axis], b->dims[axis]);
    return equal;
}

bool tgi_guard_same_fact(tg_trace *trace, const tg_fact *a, const tg_fact *b) {
    return a->dtype == b->dtype && tgi_guard_shapes(trace, &a->shape, &b->shape, -1);
}

static void require(tg_trace *trace, tg_dim a, tg_dim b, bool is_equality) {
    if (!trace)
        return;
    trace->building = NULL;
    /* A compile finds a branch's guards again by inference, so it cannot leave others to one. */
    const int body_depth = trace->body_depth;
    trace->body_depth = trace->inferring ? body_depth : 0;
    const bool may_hold = guard(trace, a, b, is_equality);
    trace->body_depth = body_depth;
    if (may_hold || !tgi_trace_ok(trace))
        return;
    char left[200];
    char right[200];
    tg_dim_format(a, left, sizeof left);
    tg_dim_format(b, right, sizeof right);
    tg_fail(&trace->error, TG_ERROR_SHAPE, "%s must be %s %s", left,
            is_equality ? "equal to" : "at most", right);
    if (!trace->inferring)
        tgi_trace_blame(trace, "a requirement");
}

void tg_require_equal(tg_trace *trace, tg_dim a, tg_dim b) {
    require(trace, a, b, true);
}

void tg_require_at_most(tg_trace *trace, tg_dim a, tg_dim b) {
    require(trace, a, b, false);
}
