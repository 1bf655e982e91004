/* Adding nodes to a trace, and asking about their Vars. */
#include "graph/trace.h"

static bool is_outlet_of(const tg_trace *trace, tg_var var) {
    return var.trace == trace && var.outlet.node >= 0 &&
           (size_t)var.outlet.node < trace->records.count && var.outlet.slot >= 0 &&
           var.outlet.slot < tgi_var_record(var)->node.output_count;
}

const tg_fact *tgi_var_fact(tg_var var) {
    return tgi_trace_ok(var.trace) && is_outlet_of(var.trace, var)
               ? &tgi_var_record(var)->node.outputs[var.outlet.slot].fact
               : NULL;
}

tg_trace *tgi_any_trace(const tg_var *vars, int count) {
    for (int i = 0; vars && i < count; i++)
        if (vars[i].trace)
            return vars[i].trace;
    return NULL;
}

bool tgi_check_operands(tg_trace *trace, const char *op, const tg_var *vars, int count) {
    if (trace)
        trace->building = op;
    for (int i = 0; tgi_trace_ok(trace) && i < count; i++) {
        if (is_outlet_of(trace, vars[i]))
            continue;
        const char *problem = vars[i].trace ? "belongs to another trace"
                              : tgi_is_number(vars[i])
                                  ? "is a tg_number, which needs a dtype here: use tg_scalar"
                              : tg_is_none(vars[i]) ? "is none"
                                                    : "comes from an op that was given no Var";
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, op, "operand %d %s", i + 1, problem);
        /* Whichever of the two traces is finished must tell. */
        tg_trace_fail(vars[i].trace, TG_ERROR_ARGUMENT, op, "a Var was used with another trace");
    }
    return tgi_trace_ok(trace);
}

tg_trace *tgi_trace_of(const char *op, const tg_var *vars, int count) {
    tg_trace *trace = tgi_any_trace(vars, count);
    return tgi_check_operands(trace, op, vars, count) ? trace : NULL;
}

static bool check_dims(tg_trace *trace, const tg_shape *shape) {
    if (shape->rank < 0 || shape->rank > TG_MAX_RANK)
        return tg_fail(&trace->error, TG_ERROR_LIMIT, "rank %d is not from 0 to %d", shape->rank,
                       TG_MAX_RANK);
    for (int axis = 0; axis < shape->rank; axis++)
        if (!tgi_dim_check(trace->dims, shape->dims[axis], &trace->error))
            return false;
    return true;
}

bool tgi_trace_check_fact(tg_trace *trace, tg_fact *fact) {
    if (!check_dims(trace, &fact->shape))
        return false;
    fact->batched = false;
    for (int axis = 0; axis < fact->shape.rank; axis++) {
        fact->batched = fact->batched || tgi_dim_is_batched(fact->shape.dims[axis]);
        if (!tgi_guard_at_most(trace, tg_dim_of(0), fact->shape.dims[axis]))
            return tg_fail(&trace->error, TG_ERROR_SHAPE, "%s has a negative size",
                           tgi_fact_name(fact).text);
    }
    tg_view known;
    tgi_fact_view(fact, &known);
    return tgi_view_check(&known, &trace->error);
}

static bool check_attr(tg_trace *trace, const tg_attr_spec *spec, const tg_attr *attr) {
    tg_error *err = &trace->error;
    if (spec->type == TG_ATTR_DIMS)
        return check_dims(trace, &attr->dims);
    if ((spec->type == TG_ATTR_DTYPE && (attr->integer < TG_BOOL || attr->integer > TG_F64)) ||
        (spec->type == TG_ATTR_STRING && !attr->string) ||
        (spec->type == TG_ATTR_GRAPH && !attr->graph))
        return tg_fail(err, TG_ERROR_ARGUMENT, "the attribute %s is not valid", spec->name);
    return spec->type != TG_ATTR_GRAPH || attr->graph->program->nesting < TGI_MAX_NESTING ||
           tg_fail(err, TG_ERROR_LIMIT, "graphs nest more than %d deep", TGI_MAX_NESTING);
}

static bool check_call(tg_trace *trace, const tg_node *node) {
    const tg_op *op = node->op;
    tg_error *err = &trace->error;
    if (tgi_op_is_source(op))
        return tg_fail(err, TG_ERROR_ARGUMENT, "a source is made by its own function");
    if (!op->infer || !(op->kernel || op->decompose || op->flags & TGI_OP_CONTROL))
        return tg_fail(err, TG_ERROR_ARGUMENT, "an op needs `infer`, and `kernel` or `decompose`");
    if (op->flags & TG_OP_BARRIER && !op->kernel)
        return tg_fail(err, TG_ERROR_ARGUMENT, "a barrier needs `kernel`");
    if (node->input_count < op->min_inputs ||
        (op->max_inputs >= 0 && node->input_count > op->max_inputs))
        return tg_fail(err, TG_ERROR_ARGUMENT, "it cannot take %d inputs", node->input_count);
    if (op->attr_count && !(node->attrs && op->attrs))
        return tg_fail(err, TG_ERROR_ARGUMENT, "it takes %d attributes", op->attr_count);
    if (node->output_count < 1 && !(op->flags & (TG_OP_EFFECT | TGI_OP_CONTROL)))
        return tg_fail(err, TG_ERROR_ARGUMENT, "only an effect can have no outputs");
    for (int i = 0; i < op->attr_count; i++)
        if (!check_attr(trace, &op->attrs[i], &node->attrs[i]))
            return false;
    return true;
}

static void append_operands(tg_error *err, const tg_fact *const *inputs, int count) {
    tgi_writer writer = {err->message, sizeof err->message, strlen(err->message)};
    for (int i = 0; i < count && writer.length < writer.size; i++)
        tgi_write(&writer, "%s%s", i ? ", " : ": ", tgi_fact_name(inputs[i]).text);
}

/* Fills in the node's inputs and outputs. */
static bool infer(tg_trace *trace, tg_node *node, const tg_var *inputs) {
    const size_t input_count = (size_t)node->input_count;
    const size_t output_count = (size_t)node->output_count;
    tg_outlet *outlets = tgi_trace_alloc(trace, input_count, sizeof *outlets);
    const tg_fact **input_facts = tgi_trace_alloc(trace, input_count, sizeof *input_facts);
    tg_fact *facts = tgi_trace_alloc(trace, output_count, sizeof *facts);
    tg_node_output *outputs = tgi_trace_alloc(trace, output_count, sizeof *outputs);
    if (!outputs)
        return false;
    for (size_t i = 0; i < input_count; i++) {
        outlets[i] = inputs[i].outlet;
        input_facts[i] = tgi_var_fact(inputs[i]);
    }
    trace->inferring = node->op->name;
    const tg_inference inference = {node->op,          trace, node->attrs,       input_facts,
                                    node->input_count, facts, node->output_count};
    if (!node->op->infer(&inference, &trace->error))
        tg_fail(&trace->error, TG_ERROR_SHAPE, "its operands do not fit");
    for (size_t i = 0; tgi_trace_ok(trace) && i < output_count; i++) {
        outputs[i].fact = (tg_fact){.dtype = facts[i].dtype, .shape = facts[i].shape};
        if (!facts[i].dtype)
            tg_fail(&trace->error, TG_ERROR_ARGUMENT, "it has no output %zu", i + 1);
        else
            tgi_trace_check_fact(trace, &outputs[i].fact);
    }
    trace->inferring = NULL;
    node->inputs = outlets;
    node->outputs = outputs;
    if (!tgi_trace_ok(trace))
        append_operands(&trace->error, input_facts, node->input_count);
    return tgi_trace_ok(trace);
}

static bool may_merge(const tg_trace *trace, const tg_node *node) {
    return trace->merges_equal_nodes && !(node->op->flags & TG_OP_BARRIER) &&
           !tgi_node_is_effect(node) &&
           (node->op == &tgi_op_constant || !tgi_op_is_source(node->op));
}

tg_var tgi_trace_add(tg_trace *trace, const tg_node *node, const tg_tensor *binding) {
    tg_error *err = &trace->error;
    const bool merges = may_merge(trace, node);
    const uint64_t hash = merges ? tgi_node_hash(node) : 0;
    for (size_t probe = 0, i = 0; merges && tgi_table_next(&trace->node_table, hash, &probe, &i);)
        if (tgi_node_equal(&trace->records.items[i]->node, node) &&
            tgi_node_same_bindings(&trace->records.items[i]->node, node))
            return tgi_var_at(trace, (tg_outlet){(int32_t)i, 0});

    const size_t index = trace->records.count;
    if (index == INT32_MAX)
        tg_fail(err, TG_ERROR_LIMIT, "a trace holds at most %d nodes", INT32_MAX);
    tgi_record *record = tgi_trace_alloc(trace, 1, sizeof *record);
    if (!record || !tgi_node_copy(&trace->pool, node, &record->node, err) ||
        !TGI_PUSH(&trace->allocator, &trace->records, record, err))
        return tgi_failed_var(trace);
    tgi_node_retain(node);
    record->binding = tgi_tensor_retain(binding);
    record->index = (int32_t)index;
    if (merges)
        tgi_table_add(&trace->node_table, &trace->allocator, hash, index, err);
    return tgi_var_at(trace, (tg_outlet){(int32_t)index, 0});
}

static bool is_intercepted(tg_trace *trace, const tg_node *node, const tg_var *inputs,
                           tg_var *outputs) {
    /* The caller may have given one array for both. */
    const tg_var *own_inputs = tgi_pool_copy(&trace->pool, inputs, (size_t)node->input_count,
                                             sizeof *inputs, &trace->error);
    for (int i = 0; i < node->output_count; i++)
        outputs[i] = tg_none();
    if (own_inputs && !trace->intercept(trace->intercept_context, trace, node, own_inputs, outputs))
        return false;
    for (int i = 0; i < node->output_count; i++)
        tgi_check_replacement(trace, node, &node->outputs[i].fact, outputs[i]);
    return true;
}

static void apply(tg_trace *trace, tg_node *node, const tg_var *inputs, tg_var *outputs) {
    if (!tgi_check_operands(trace, node->op->name, inputs, node->input_count))
        return;
    if (!check_call(trace, node) || !infer(trace, node, inputs)) {
        tgi_trace_blame(trace, node->op->name);
        return;
    }
    if (trace->intercept && is_intercepted(trace, node, inputs, outputs))
        return;
    const tg_var first = tgi_trace_add(trace, node, NULL);
    for (int i = 0; i < node->output_count; i++)
        outputs[i] = tgi_var_at(trace, (tg_outlet){first.outlet.node, i});
}

void tgi_fail_outputs(tg_trace *trace, tg_var *outputs, int count) {
    for (int i = 0; outputs && !tgi_trace_ok(trace) && i < count; i++)
        outputs[i] = tgi_failed_var(trace);
}

void tg_apply(tg_trace *trace, const tg_op *op, const tg_attr *attrs, const tg_var *inputs,
              int input_count, tg_var *outputs, int output_count) {
    if (!op || !op->name || input_count < 0 || output_count < 0 || (input_count && !inputs) ||
        (output_count && !outputs))
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, __func__, "an op, a name or a list is missing");
    else if (tgi_trace_ok(trace))
        apply(trace,
              &(tg_node){.op = op,
                         .name = tgi_trace_scope(trace),
                         .attrs = attrs,
                         .input_count = input_count,
                         .output_count = output_count},
              inputs, outputs);
    tgi_fail_outputs(trace, outputs, output_count);
}

tg_var tg_apply_var(const tg_op *op, const tg_attr *attrs, const tg_var *inputs, int count) {
    tg_var output = tgi_failed_var(NULL);
    tg_apply(tgi_any_trace(inputs, count), op, attrs, inputs, count, &output, 1);
    return output;
}

tg_attr *tgi_copy_attrs(tg_trace *trace, const tg_node *node) {
    return tgi_pool_copy(&trace->pool, node->attrs, (size_t)node->op->attr_count, sizeof(tg_attr),
                         &trace->error);
}

void tgi_apply_like(tg_trace *trace, const tg_node *node, const tg_attr *attrs,
                    const tg_var *inputs, tg_var *outputs) {
    tg_apply(trace, node->op, attrs, inputs, node->input_count, outputs, node->output_count);
}

void tgi_check_replacement(tg_trace *trace, const tg_node *node, const tg_fact *fact, tg_var var) {
    if (tg_is_none(var))
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, node->op->name, "an output was left unwritten");
    if (!tgi_check_operands(trace, node->op->name, &var, 1))
        return;
    const tg_fact *given = tgi_var_fact(var);
    if (!tgi_guard_same_fact(trace, given, fact))
        tg_trace_fail(trace, TG_ERROR_SHAPE, node->op->name, "it gives %s but was rewritten to %s",
                      tgi_fact_name(fact).text, tgi_fact_name(given).text);
}

static const tg_fact *fact_or_zeros(tg_var var) {
    static const tg_fact zeros = {0};
    const tg_fact *fact = tgi_var_fact(var);
    return fact ? fact : &zeros;
}

tg_dtype tg_var_dtype(tg_var var) {
    return fact_or_zeros(var)->dtype;
}

int tg_var_rank(tg_var var) {
    return fact_or_zeros(var)->shape.rank;
}

tg_shape tg_var_shape(tg_var var) {
    return fact_or_zeros(var)->shape;
}

tg_dim tg_var_dim(tg_var var, int axis) {
    const tg_fact *fact = fact_or_zeros(var);
    if (axis >= -fact->shape.rank && axis < fact->shape.rank)
        return fact->shape.dims[axis < 0 ? axis + fact->shape.rank : axis];
    tg_trace_fail(var.trace, TG_ERROR_SHAPE, __func__, "%s has no axis %d",
                  tgi_fact_name(fact).text, axis);
    return tg_dim_of(0);
}

bool tg_var_is_batched(tg_var var) {
    return fact_or_zeros(var)->batched;
}
