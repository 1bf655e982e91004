/*
 * A graph file can give a node any attributes. So each op must refuse those that it cannot take,
 * and with the others its tuned kernels must agree with its reference.
 */
#include "graph/graph.h"
#include "transform/cases.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ELEMENTS = 20000, MOST_PORTS = 8, MOST_ATTRS = 5, MOST_KINDS = 2000 };

static const int64_t integers[] = {0,         1,         2,          3,         4,
                                   8,         64,        -1,         -2,        -5,
                                   1 << 24,   INT32_MAX, -INT32_MAX, 1LL << 32, (1LL << 32) + 1,
                                   1LL << 62, INT64_MAX, INT64_MIN};
static const double reals[] = {0, -1, 1e300, NAN, INFINITY};

static int accepted, refused;
static tg_device *device;

static bool is_small(const tg_graph *graph) {
    for (int i = 0; i < tg_graph_output_count(graph); i++) {
        const tg_shape *shape = &tg_graph_fact(graph, tg_graph_output_at(graph, i)->outlet)->shape;
        const tg_dim count = tg_shape_count(*shape);
        if (!tg_dim_is_known(count) || count.value > MOST_ELEMENTS)
            return false;
    }
    return true;
}

/* NULL if compiling or running fails, as it may for want of memory. */
static tg_runner *ran(const tg_graph *graph, const tg_view *inputs, bool reference) {
    tg_error err = {0};
    const tg_compile_options options = {
        .device = device, .precision = TG_PRECISION_EXACT, .reference = reference};
    tg_plan *plan = tg_compile(graph, &options, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_plan_free(plan);
    for (int i = 0; i < tg_graph_input_count(graph); i++)
        tg_set_input_at(runner, i, inputs[i], &err);
    if (tg_run(runner, &err))
        return runner;
    tg_runner_free(runner);
    return NULL;
}

static void *modest_reallocate(void *context, void *block, size_t size) {
    (void)context;
    if (!size)
        free(block);
    return size && size <= 16 << 20 ? realloc(block, size) : NULL;
}

static void try_node(const tg_graph *graph, const tg_node *node, const tg_attr *attrs) {
    uint64_t seed = 1;
    tg_trace *own = tg_trace_new_with(&(tg_trace_options){{modest_reallocate}}, NULL);
    tg_view values[MOST_PORTS] = {0};
    tg_var inputs[MOST_PORTS];
    tg_var outputs[MOST_PORTS];
    for (int i = 0; i < node->input_count; i++) {
        const tg_fact *fact = tg_graph_fact(graph, node->inputs[i]);
        tgi_fact_view(fact, &values[i]);
        values[i] = random_view(arena, &seed, values[i]);
        if (fact->dtype == TG_I64)
            memset(values[i].data, 0, tgi_view_bytes(&values[i]));
        inputs[i] = tg_input(own, (char[]){(char)('a' + i), 0}, fact->dtype, fact->shape);
    }
    tg_apply(own, node->op, attrs, inputs, node->input_count, outputs, node->output_count);
    for (int i = 0; i < node->output_count; i++)
        tg_output(own, (char[]){(char)('a' + i), 0}, outputs[i]);
    tg_graph *changed = tg_trace_finish(own, NULL);
    ++*(changed ? &accepted : &refused);
    if (changed && is_small(changed)) {
        tg_runner *runners[] = {ran(changed, values, true), ran(changed, values, false)};
        /* That op trusts an operand to be attention's result, which here it is not. */
        const bool agree = runners[0] && runners[1] && node->op != tg_op_find("attention_backward");
        for (int i = 0; agree && i < node->output_count; i++)
            assert_close(tg_get_output_at(runners[1], i, NULL),
                         tg_get_output_at(runners[0], i, NULL), 1e-3);
        tg_runner_free(runners[0]);
        tg_runner_free(runners[1]);
    }
    tg_graph_free(changed);
}

static void vary_attr(const tg_graph *graph, const tg_node *node, int index) {
    tg_attr attrs[MOST_ATTRS];
    memcpy(attrs, node->attrs, (size_t)node->op->attr_count * sizeof *attrs);
    tg_attr *attr = &attrs[index];
    const tg_attr_type type = node->op->attrs[index].type;
    for (size_t i = 0; type == TG_ATTR_FLOAT && i < COUNT(reals); i++) {
        attr->real = reals[i];
        try_node(graph, node, attrs);
    }
    for (size_t i = 0; type <= TG_ATTR_DTYPE && i < COUNT(integers); i++) {
        attr->integer = integers[i];
        try_node(graph, node, attrs);
    }
    const int rank = type == TG_ATTR_DIMS ? attr->dims.rank : -1;
    for (int axis = 0; axis < rank; axis++) {
        for (size_t i = 0; i < COUNT(integers); i++) {
            attr->dims.dims[axis] = tg_dim_of(integers[i]);
            try_node(graph, node, attrs);
        }
        *attr = node->attrs[index];
    }
    for (int other = 0; rank >= 0 && other <= TG_MAX_RANK; other++) {
        for (int axis = rank; axis < other; axis++)
            attr->dims.dims[axis] = tg_dim_of(1);
        attr->dims.rank = other;
        try_node(graph, node, attrs);
    }
}

/* Nodes are of a kind if they have one op, dtype and rank, and as many inputs and outputs. */
static bool is_new_kind(const tg_node *node) {
    static struct kind {
        const tg_op *op;
        int64_t code;
    } kinds[MOST_KINDS];
    const tg_fact *fact = &node->outputs[0].fact;
    const int64_t code =
        ((fact->dtype * 10 + fact->shape.rank) * 10 + node->input_count) * 10 + node->output_count;
    struct kind *kind = kinds;
    while (kind->op && (kind->op != node->op || kind->code != code))
        kind++;
    const bool is_new = !kind->op;
    assert_true(kind + 1 < kinds + MOST_KINDS);
    *kind = (struct kind){node->op, code};
    return is_new;
}

static void vary_case(const op_case *own, tg_dtype dtype) {
    begin_trace();
    tg_var x[MAX_OPERANDS];
    for (int i = 0; i < operand_count(own); i++) {
        x[i] = operand_var(own, i, operand_values(own, i));
        x[i] = tg_var_dtype(x[i]) == TG_F64 ? tg_cast(x[i], dtype) : x[i];
    }
    const tg_var y = build_case(own, x);
    tg_output(trace, "y", y);
    for (int i = 0; !own->has_no_gradient && i < operand_count(own); i++)
        if (tg_var_dtype(x[i]) == dtype && tg_dtype_is_float(tg_var_dtype(y)))
            tg_output(trace, (char[]){(char)('a' + i), 0},
                      tg_grad_var(tg_sum(y, TG_ALL_AXES), x[i]));
    /* A case that has f64 constants of its own cannot be traced in f32. */
    tg_graph *graph = tg_trace_finish(trace, NULL);
    trace = NULL;
    assert_true(graph || dtype != TG_F64);
    for (int i = 0; i < tg_graph_node_count(graph); i++) {
        const tg_node *node = tg_graph_node_at(graph, i);
        if (node->op->attr_count && node->output_count && tgi_attrs_are_known(node) &&
            node->op->attrs[0].type != TG_ATTR_GRAPH && is_new_kind(node))
            for (int j = 0; j < node->op->attr_count; j++)
                vary_attr(graph, node, j);
    }
    tg_graph_free(graph);
    end_trace();
}

static void any_attribute_is_refused_or_runs_right(void **state) {
    (void)state;
    device = tg_device_new(&(tg_device_options){.threads = 1}, NULL);
    op_case own;
    for (size_t i = 0; case_at(i, &own); i++) {
        vary_case(&own, TG_F64);
        vary_case(&own, TG_F32);
    }
    tg_device_free(device);
    assert_true(accepted > 1000 && refused > 1000);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_attribute_is_refused_or_runs_right)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
