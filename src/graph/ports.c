/* Where values enter and leave a trace: inputs, tensors, constants, state and outputs. */
#include "graph/trace.h"

#include <tgraph/visit.h>

const tg_op tgi_op_input = {.name = "input"};
const tg_op tgi_op_param = {.name = "param"};
const tg_op tgi_op_state = {.name = "state"};
const tg_op tgi_op_constant = {.name = "constant"};

tg_var tgi_trace_add_source(tg_trace *trace, const tg_op *op, const char *name, tg_fact fact,
                            const tg_tensor *binding) {
    if (!tgi_trace_ok(trace))
        return tgi_failed_var(trace);
    trace->building = op->name;
    if (!tgi_trace_check_fact(trace, &fact)) {
        tgi_error_prefix(&trace->error, "%s %s", op->name, name);
        return tgi_failed_var(trace);
    }
    const tg_node_output output = {.fact = fact};
    const tg_node node = {.op = op, .name = name, .outputs = &output, .output_count = 1};
    const tg_var var = tgi_trace_add(trace, &node, binding);
    if (op == &tgi_op_input && tgi_trace_ok(trace)) {
        const tg_port port = {tgi_var_record(var)->node.name, var.outlet};
        (void)TGI_PUSH(&trace->allocator, &trace->inputs, port, &trace->error);
    }
    return var;
}

static bool check_port(tg_trace *trace, const char *function, tgi_ports *ports, const char *name) {
    if (!name) {
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, function, "the name is NULL");
        return false;
    }
    for (size_t i = ports->names.count; tgi_trace_ok(trace) && i < ports->count; i++)
        tgi_table_add(&ports->names, &trace->allocator, tgi_hash_string(0, ports->items[i].name), i,
                      &trace->error);
    const uint64_t hash = tgi_hash_string(0, name);
    for (size_t probe = 0, i = 0; tgi_table_next(&ports->names, hash, &probe, &i);)
        if (!strcmp(ports->items[i].name, name))
            tg_trace_fail(trace, TG_ERROR_ARGUMENT, function, "\"%s\" is declared twice", name);
    return tgi_trace_ok(trace);
}

tg_var tg_input(tg_trace *trace, const char *name, tg_dtype dtype, tg_shape shape) {
    if (!trace || !check_port(trace, __func__, &trace->inputs, name))
        return tgi_failed_var(trace);
    return tgi_trace_add_source(trace, &tgi_op_input, name, (tg_fact){dtype, shape}, NULL);
}

static bool check_outside_body(tg_trace *trace, const char *function) {
    if (trace->body_depth)
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, function,
                      "a branch, a loop or a transformed function cannot call it");
    return tgi_trace_ok(trace);
}

void tg_output(tg_trace *trace, const char *name, tg_var value) {
    if (!trace || !check_port(trace, __func__, &trace->outputs, name) ||
        !check_outside_body(trace, __func__))
        return;
    if (value.trace != trace || !tgi_var_fact(value))
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, __func__, "\"%s\" is not a Var of this trace",
                      name);
    const tg_port port = {tgi_pool_string(&trace->pool, name, &trace->error), value.outlet};
    if (port.name)
        (void)TGI_PUSH(&trace->allocator, &trace->outputs, port, &trace->error);
}

/* Binding a tensor twice at one path is harmless. */
const tgi_path *tgi_trace_find_path(const tg_trace *trace, const char *path) {
    const uint64_t hash = tgi_hash_string(0, path);
    for (size_t probe = 0, i = 0; tgi_table_next(&trace->path_table, hash, &probe, &i);)
        if (!strcmp(trace->paths.items[i].path, path))
            return &trace->paths.items[i];
    return NULL;
}

void tgi_trace_add_path(tg_trace *trace, const char *path, int32_t node) {
    if (!tgi_trace_ok(trace))
        return;
    const tgi_path *known = tgi_trace_find_path(trace, path);
    if (known) {
        if (known->node != node)
            tg_fail(&trace->error, TG_ERROR_ARGUMENT, "two tensors or states have the path %s",
                    path);
        return;
    }
    const tgi_path entry = {tgi_pool_string(&trace->pool, path, &trace->error), node};
    if (!entry.path || !TGI_PUSH(&trace->allocator, &trace->paths, entry, &trace->error))
        return;
    tgi_table_add(&trace->path_table, &trace->allocator, tgi_hash_string(0, path),
                  trace->paths.count - 1, &trace->error);
    tg_node *named = &trace->records.items[node]->node;
    named->name = *named->name ? named->name : entry.path;
}

tg_var tg_param(tg_trace *trace, const tg_tensor *tensor) {
    if (!tensor || !tgi_trace_ok(trace))
        return tg_trace_fail(trace, TG_ERROR_ARGUMENT, __func__, "the tensor is NULL");
    const uint64_t hash = tgi_hash_word(0, (uintptr_t)tensor);
    for (size_t probe = 0, i = 0; tgi_table_next(&trace->tensor_table, hash, &probe, &i);)
        if (trace->records.items[i]->binding == tensor)
            return tgi_var_at(trace, (tg_outlet){(int32_t)i, 0});
    const tg_var var =
        tgi_trace_add_source(trace, &tgi_op_param, "", tgi_fact_of(&tensor->info), tensor);
    if (tgi_trace_ok(trace))
        tgi_table_add(&trace->tensor_table, &trace->allocator, hash, (size_t)var.outlet.node,
                      &trace->error);
    return var;
}

typedef struct used_tree {
    tg_trace *trace;
    const char *name;
} used_tree;

static tg_visit_action bind_leaf(void *context, const char *path, const tg_leaf *leaf) {
    const used_tree *used = context;
    tg_trace *trace = used->trace;
    if (leaf->tensor) {
        const tg_var var = tg_param(trace, leaf->tensor);
        const char *whole = tgi_pool_format(&trace->pool, &trace->error, "%s%s%s", used->name,
                                            *used->name && *path ? "." : "", path);
        tgi_trace_add_path(trace, whole, var.outlet.node);
    }
    return TG_CONTINUE;
}

void tg_use(tg_trace *trace, const char *name, const tg_tree *tree) {
    if (!tgi_trace_ok(trace) || !TGI_REQUIRE(name, &trace->error) ||
        !TGI_REQUIRE(tree, &trace->error))
        return;
    used_tree used = {trace, name};
    tg_visit(tree, &(tg_visitor){.leaf = bind_leaf, .context = &used}, &trace->error);
}

tg_var tgi_trace_add_constant(tg_trace *trace, const tg_tensor *tensor) {
    if (tg_tensor_bytes(tensor) > TGI_LARGEST_PROGRAM_CONSTANT)
        return tg_param(trace, tensor);
    tg_fact fact = tgi_fact_of(&tensor->info);
    fact.constant = tensor;
    /* The pin is never undone: hashing and printing read the bytes directly. */
    tgi_tensor_pin(tensor, &trace->error);
    return tgi_trace_add_source(trace, &tgi_op_constant, "", fact, NULL);
}

static tg_var converted_constant(tg_trace *trace, tg_dtype dtype, const tg_view *values) {
    if (!tgi_trace_ok(trace))
        return tgi_failed_var(trace);
    tg_view own = *values;
    own.dtype = dtype;
    tg_tensor *tensor = tgi_view_check_data(values, &trace->error)
                            ? tgi_tensor_new(trace->heap, &own, false, &trace->error)
                            : NULL;
    if (!tensor)
        return tgi_trace_blame(trace, "constant");
    own = tensor->info;
    own.data = tensor->data;
    tgi_view_copy(&own, values);
    const tg_var var = tgi_trace_add_constant(trace, tensor);
    tgi_tensor_release(tensor);
    return var;
}

tg_var tg_constant(tg_trace *trace, tg_view values) {
    return converted_constant(trace, values.dtype, &values);
}

tg_var tgi_rounded_scalar(tg_trace *trace, tg_dtype dtype, double value) {
    const tg_view view = tg_view_of(&value, TG_F64, 0, NULL);
    return converted_constant(trace, dtype, &view);
}

tg_var tg_state(tg_trace *trace, tg_dtype dtype, tg_shape shape, const char *path_format, ...) {
    if (!tgi_trace_ok(trace) || !TGI_REQUIRE(path_format, &trace->error))
        return tgi_failed_var(trace);
    va_list arguments;
    va_start(arguments, path_format);
    const char *path = tgi_pool_format_list(&trace->pool, &trace->error, path_format, arguments);
    va_end(arguments);
    const tg_var var =
        tgi_trace_add_source(trace, &tgi_op_state, path, (tg_fact){dtype, shape}, NULL);
    tgi_trace_add_path(trace, path, var.outlet.node);
    return var;
}

void tg_assign(tg_var state, tg_var value) {
    tg_trace *trace = tgi_trace_of("assign", (const tg_var[]){state, value}, 2);
    if (!trace || !check_outside_body(trace, "assign"))
        return;
    tgi_record *record = tgi_var_record(state);
    const tg_fact *wanted = tgi_var_fact(state);
    const tg_fact *given = tgi_var_fact(value);
    if (record->node.op != &tgi_op_state &&
        !(record->node.op == &tgi_op_param && record->binding->is_mutable)) {
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, "assign",
                      "only a state or a mutable tensor can be assigned, not the %s %s",
                      record->node.op->name, record->node.name);
        return;
    }
    const tgi_assignment assignment = {
        .state = state.outlet.node, .value = value.outlet, .turn = (int)trace->assignments.count};
    if (!tgi_guard_same_fact(trace, wanted, given))
        tg_trace_fail(trace, TG_ERROR_SHAPE, "assign", "%s is %s, but the value is %s",
                      *record->node.name ? record->node.name : "the state",
                      tgi_fact_name(wanted).text, tgi_fact_name(given).text);
    else if (record->assignment)
        trace->assignments.items[record->assignment - 1].value = value.outlet;
    else if (TGI_PUSH(&trace->allocator, &trace->assignments, assignment, &trace->error))
        record->assignment = (int)trace->assignments.count;
}

tg_var tg_assigned(tg_var state) {
    tg_trace *trace = tgi_trace_of("assigned", &state, 1);
    if (!trace)
        return tgi_failed_var(state.trace);
    const int assignment = tgi_var_record(state)->assignment;
    return assignment ? tgi_var_at(trace, trace->assignments.items[assignment - 1].value) : state;
}
