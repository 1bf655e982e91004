/*
 * Lowers a graph from its outputs back, so nodes may come in any order and those that nothing needs
 * cost nothing. Only subgraphs and functions recurse.
 */
#include "onnx/importer.h"
#include "onnx/quantization.h"
#include "ops/contents.h"

enum { WAITING, STARTED, LOWERED };
/* The trace may take this much, and so many times the size of the file. */
enum { TRACE_MEGABYTES = 128, TRACE_RATIO = 1000 };

typedef struct tgi_onnx_value {
    const char *name;
    int producer; /* a node, or -1 */
    const tgi_onnx_tensor *stored;
    tg_var var; /* none for an optional that is empty */
} value;

typedef TGI_ARRAY(int) node_stack;

static value *find_own(const tgi_onnx_scope *scope, const char *name) {
    const uint64_t hash = tgi_hash_string(0, name);
    for (size_t probe = 0, i = 0;
         scope->values.items && tgi_table_next(&scope->names, hash, &probe, &i);)
        if (!strcmp(scope->values.items[i].name, name))
            return &scope->values.items[i];
    return NULL;
}

static void define(tgi_onnx_scope *scope, value defined) {
    tg_trace *trace = scope->importer->trace;
    if (!*defined.name || !tgi_trace_ok(trace))
        return;
    if (find_own(scope, defined.name))
        tg_fail(&trace->error, TG_ERROR_FORMAT, "the value \"%s\" is defined twice", defined.name);
    else if (TGI_PUSH(&trace->allocator, &scope->values, defined, &trace->error))
        tgi_table_add(&scope->names, &trace->allocator, tgi_hash_string(0, defined.name),
                      scope->values.count - 1, &trace->error);
}

static void define_all(tgi_onnx_scope *scope, const tg_var *inputs) {
    const tgi_onnx_graph *graph = scope->graph;
    for (int i = 0; i < graph->initializer_count; i++)
        define(scope, (value){graph->initializers[i].name, -1, &graph->initializers[i]});
    for (int i = 0; i < graph->input_count; i++) {
        const tg_var input = inputs ? inputs[i] : tg_none();
        if (!tg_is_none(input) || !find_own(scope, graph->inputs[i].name))
            define(scope, (value){graph->inputs[i].name, -1, .var = input});
    }
    for (int i = 0; i < graph->node_count; i++)
        for (int j = 0; j < graph->nodes[i].output_count; j++)
            define(scope, (value){graph->nodes[i].outputs[j], i});
}

static void forget_names(tgi_onnx_scope *scope) {
    const tg_allocator *allocator = &scope->importer->trace->allocator;
    tgi_free(allocator, scope->values.items);
    tgi_table_free(&scope->names, allocator);
}

/* `counts` is false for a reader that only passes the value on. */
static tg_var read_value(tgi_onnx_scope *scope, const char *name, bool counts) {
    tgi_onnx_importer *importer = scope->importer;
    value *found = NULL;
    for (const tgi_onnx_scope *at = scope; *name && at && !found; at = at->outer)
        found = find_own(at, name);
    if (!found && *name)
        tg_fail(&importer->trace->error, TG_ERROR_FORMAT, "nothing defines the value \"%s\"", name);
    if (!found)
        return tg_none();
    if (found->stored && tg_is_none(found->var))
        found->var = tgi_onnx_add_stored(importer, name, found->stored, false);
    tgi_onnx_origin *origin = tgi_onnx_origin_of(importer, found->var);
    if (!origin)
        return found->var;
    origin->uses += counts && origin->uses < 2;
    return tg_is_none(origin->replacement) ? found->var : origin->replacement;
}

static void call_function(const tgi_onnx_call *call, const tgi_onnx_function *function) {
    const tgi_onnx_graph *body = &function->body;
    if (call->input_count > body->input_count || call->output_count > body->output_count)
        tgi_onnx_fail(call, "the function has %d inputs and %d outputs", body->input_count,
                      body->output_count);
    tg_var *inputs = tgi_trace_alloc(call->trace, (size_t)body->input_count, sizeof *inputs);
    tg_var *outputs = tgi_trace_alloc(call->trace, (size_t)body->output_count, sizeof *outputs);
    if (!outputs)
        return;
    memcpy(inputs, call->inputs, (size_t)call->input_count * sizeof *inputs);
    tgi_onnx_lower_graph((tgi_onnx_scope){.importer = call->scope->importer,
                                          .graph = body,
                                          .function = function,
                                          .caller = call,
                                          .name = tgi_trace_scope(call->trace),
                                          .opset = function->opset ? function->opset : call->opset,
                                          .depth = call->scope->depth + 1},
                         inputs, outputs);
    memcpy(call->outputs, outputs, (size_t)call->output_count * sizeof *outputs);
}

static void call_operator(tgi_onnx_call *call, const tgi_onnx_operator *row) {
    if (!call->opset && !*call->node->domain)
        tgi_onnx_fail(call, "the model does not say which opset it uses");
    for (int i = 0; i < row->min_inputs; i++)
        if (tg_is_none(tgi_onnx_input(call, i)))
            tgi_onnx_fail(call, "input %d is missing", i + 1);
    call->variant = row->variant;
    if (tgi_onnx_ok(call) && !tgi_onnx_lower_quantized(call))
        row->lower(call);
    /* Only what takes an empty optional gives one. */
    for (int i = 0; i < call->output_count; i++)
        if (tgi_onnx_wants(call, i) && !tgi_var_fact(call->outputs[i]) &&
            (row->min_inputs || !tg_is_none(call->outputs[i])))
            tgi_onnx_refuse(call, "output %d is not supported", i + 1);
}

/* What follows from constants and known sizes becomes a constant, which patterns can match. */
static tg_var folded(tg_var var) {
    const tgi_contents *contents = tgi_contents_of(var);
    return contents && contents->values.data && !tgi_var_fact(var)->constant
               ? tg_constant(var.trace, contents->values)
               : var;
}

static void keep_outputs(tgi_onnx_scope *scope, const tgi_onnx_call *call, size_t first_record) {
    for (int i = 0; tgi_onnx_ok(call) && i < call->output_count; i++) {
        if (!tgi_onnx_wants(call, i))
            continue;
        const tg_var var = folded(call->outputs[i]);
        tgi_onnx_origin *origin = tgi_onnx_origin_of(scope->importer, var);
        if (origin && !origin->producer && (size_t)var.outlet.node >= first_record)
            origin->producer = call;
        find_own(scope, call->node->outputs[i])->var = var;
    }
}

/* Functions and unrolled loops repeat nodes, each of which may be large or become many. */
static void count_node(tgi_onnx_importer *importer) {
    tg_trace *trace = importer->trace;
    const size_t bytes = trace->pool.total + tgi_heap_usage(trace->heap).used +
                         tg_arena_get_usage(trace->arena).used;
    if (((int64_t)bytes - (TRACE_MEGABYTES << 20)) / TRACE_RATIO > importer->model->size)
        tg_fail(&trace->error, TG_ERROR_LIMIT,
                "written out, its nodes take over %d MB plus %d times the size of the file",
                TRACE_MEGABYTES, TRACE_RATIO);
    if (++importer->lowered > TGI_ONNX_MAX_NODES ||
        trace->records.count > TGI_ONNX_MAX_TRACED_NODES)
        tg_fail(&trace->error, TG_ERROR_LIMIT, "the model has more than %d nodes",
                TGI_ONNX_MAX_NODES);
}

static void lower_node(tgi_onnx_scope *scope, const tgi_onnx_node *node) {
    tgi_onnx_importer *importer = scope->importer;
    tg_trace *trace = importer->trace;
    count_node(importer);
    tg_var *inputs = tgi_trace_alloc(trace, (size_t)node->input_count, sizeof *inputs);
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = read_value(scope, node->inputs[i], strcmp(node->op, "Identity") != 0);
    const size_t room = (size_t)tgi_max(node->output_count, TGI_ONNX_MAX_FIXED_OUTPUTS);
    tg_var *outputs = tgi_trace_alloc(trace, room, sizeof *outputs);
    tgi_onnx_call *call = tgi_trace_alloc(trace, 1, sizeof *call);
    if (!call || !inputs)
        return;
    *call = (tgi_onnx_call){
        trace, node, scope->opset, 0, inputs, node->input_count, outputs, node->output_count,
        scope};
    tg_scope_begin(trace, "%s",
                   *node->name && !scope->function ? node->name
                   : scope->name                   ? scope->name
                   : node->output_count            ? node->outputs[0]
                                                   : "");
    const size_t first_record = trace->records.count;
    const tgi_onnx_function *function = tgi_onnx_find_function(importer, node);
    const tgi_onnx_operator *row = tgi_onnx_find_operator(importer, node);
    if (function)
        call_function(call, function);
    else if (row)
        call_operator(call, row);
    else
        tgi_onnx_refuse(call, "the operator is not supported");
    keep_outputs(scope, call, first_record);
    tg_scope_end(trace);
}

static void push_producer(tgi_onnx_scope *scope, node_stack *stack, const char *name) {
    tg_trace *trace = scope->importer->trace;
    const value *found = *name ? find_own(scope, name) : NULL;
    if (!found || found->producer < 0 || scope->progress[found->producer] == LOWERED)
        return;
    if (scope->progress[found->producer] == STARTED)
        tg_fail(&trace->error, TG_ERROR_FORMAT, "the graph has a cycle through the value \"%s\"",
                name);
    else
        (void)TGI_PUSH(&trace->allocator, stack, found->producer, &trace->error);
}

/* The names that the graphs around a read define, innermost first. */
typedef struct shadow {
    tgi_onnx_scope names;
    const struct shadow *outer;
} shadow;

static void push_unless_shadowed(tgi_onnx_scope *scope, node_stack *stack, const shadow *within,
                                 const char *name) {
    while (within && !find_own(&within->names, name))
        within = within->outer;
    if (!within)
        push_producer(scope, stack, name);
}

/* Pushes the producers of what a node reads, and of what its subgraphs read from outside. */
static void push_reads(tgi_onnx_scope *scope, node_stack *stack, const shadow *within,
                       const tgi_onnx_node *node) {
    for (int i = 0; i < node->attribute_count; i++) {
        const tgi_onnx_graph *graph = node->attributes[i].graph;
        if (!graph)
            continue;
        shadow inner = {{scope->importer, graph}, within};
        define_all(&inner.names, NULL);
        for (int j = 0; j < graph->output_count; j++)
            push_unless_shadowed(scope, stack, &inner, graph->outputs[j].name);
        for (int j = 0; j < graph->node_count; j++)
            push_reads(scope, stack, &inner, &graph->nodes[j]);
        forget_names(&inner.names);
    }
    for (int i = node->input_count; i-- > 0;)
        push_unless_shadowed(scope, stack, within, node->inputs[i]);
}

static void lower_producers(tgi_onnx_scope *scope, node_stack *stack, const char *name) {
    push_producer(scope, stack, name);
    while (stack->count && tgi_trace_ok(scope->importer->trace)) {
        const int index = stack->items[stack->count - 1];
        const tgi_onnx_node *node = &scope->graph->nodes[index];
        if (scope->progress[index] == WAITING) {
            scope->progress[index] = STARTED;
            push_reads(scope, stack, NULL, node);
            continue;
        }
        if (scope->progress[index] == STARTED)
            lower_node(scope, node);
        scope->progress[index] = LOWERED;
        stack->count--;
    }
}

void tgi_onnx_lower_graph(tgi_onnx_scope start, const tg_var *inputs, tg_var *outputs) {
    tg_trace *trace = start.importer->trace;
    const tgi_onnx_graph *graph = start.graph;
    if (start.depth > TGI_ONNX_MAX_NESTING)
        tg_fail(&trace->error, TG_ERROR_LIMIT, "functions and subgraphs nest more than %d deep",
                TGI_ONNX_MAX_NESTING);
    /* Even what is not lowered takes time, in a graph that can be repeated. */
    if (start.depth)
        start.importer->lowered += ((int64_t)graph->node_count + graph->initializer_count +
                                    graph->input_count + graph->output_count) /
                                   16;
    start.progress = tgi_trace_alloc(trace, (size_t)graph->node_count, 1);
    /* Calls point to it, and outlive it. */
    tgi_onnx_scope *scope = tgi_pool_copy(&trace->pool, &start, 1, sizeof start, &trace->error);
    if (!scope)
        return;
    define_all(scope, inputs);
    node_stack stack = {0};
    for (int i = 0; tgi_trace_ok(trace) && i < graph->output_count; i++) {
        lower_producers(scope, &stack, graph->outputs[i].name);
        outputs[i] = read_value(scope, graph->outputs[i].name, true);
    }
    tgi_free(&trace->allocator, stack.items);
    forget_names(scope);
}

void tgi_onnx_lower_subgraph(const tgi_onnx_call *call, const tgi_onnx_graph *graph,
                             const tg_var *inputs, tg_var *outputs) {
    tgi_onnx_scope *outer = call->scope;
    tgi_onnx_lower_graph((tgi_onnx_scope){outer->importer, graph, outer, outer->function,
                                          outer->caller, outer->name, outer->opset,
                                          outer->depth + 1},
                         inputs, outputs);
}

const tgi_onnx_call *tgi_onnx_producer(const tgi_onnx_call *call, tg_var operand) {
    const tgi_onnx_origin *origin = tgi_onnx_origin_of(call->scope->importer, operand);
    return origin ? origin->producer : NULL;
}
