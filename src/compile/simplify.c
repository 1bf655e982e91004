/* Local rules, applied to each node as it is traced again. What a rule emits meets them too. */
#include "compile/products.h"
#include "ops/common.h"

#include <math.h>

typedef struct simplifier {
    const tgi_target *target;
    int depth; /* of decompositions within decompositions */
} simplifier;

/* The node that made `var`, if its op is `op`. */
static const tg_node *made_by(tg_var var, const tg_op *op) {
    const tg_node *node = tgi_var_fact(var) ? &tgi_var_record(var)->node : NULL;
    return node && node->op == op ? node : NULL;
}

static tg_var input_of(tg_trace *trace, const tg_node *node, int slot) {
    return tgi_var_at(trace, node->inputs[slot]);
}

static bool merge_reshapes(const tg_node *node, const tg_var *inputs, tg_var *output) {
    const tg_node *inner = made_by(inputs[0], &tgi_op_reshape);
    if (inner)
        *output = tg_reshape(input_of(inputs[0].trace, inner, 0), node->outputs[0].fact.shape);
    return inner != NULL;
}

static bool merge_transposes(const tg_node *node, const tg_var *inputs, tg_var *output) {
    const tg_node *inner = made_by(inputs[0], &tgi_op_transpose);
    if (!inner)
        return false;
    tg_axes order = {.count = node->attrs[0].dims.rank};
    for (int axis = 0; axis < order.count; axis++)
        order.axes[axis] =
            (int)inner->attrs[0].dims.dims[node->attrs[0].dims.dims[axis].value].value;
    *output = tg_transpose(input_of(inputs[0].trace, inner, 0), order);
    return true;
}

/* Projects unflattened rows directly, so that the ops which follow can fuse with the product. */
static bool unflatten_projection(const tg_node *node, const tg_var *inputs, tg_var *output) {
    tg_trace *trace = inputs[0].trace;
    const tg_node *sum = made_by(inputs[0], tgi_elementwise_op(TGI_ADD));
    const tg_var flat = sum ? input_of(trace, sum, 0) : inputs[0];
    const tg_node *project = made_by(flat, &tgi_op_project);
    const tg_node *flatten = project ? made_by(input_of(trace, project, 0), &tgi_op_reshape) : NULL;
    tg_shape shape = node->outputs[0].fact.shape;
    if (!flatten || !shape.rank || (sum && tg_var_rank(input_of(trace, sum, 1)) > 1) ||
        !tg_dim_equal(shape.dims[shape.rank - 1], tg_var_dim(flat, -1)) ||
        !tg_dim_equal(tg_var_dim(inputs[0], -1), tg_var_dim(flat, -1)))
        return false;
    shape.dims[shape.rank - 1] = tg_var_dim(input_of(trace, project, 0), -1);
    const tg_var rows = input_of(trace, flatten, 0);
    if (shape.rank <= tg_var_rank(flat) && !tgi_shape_equal(&shape, &tgi_var_fact(rows)->shape))
        return false;
    tg_var operands[4] = {tg_reshape(rows, shape)};
    for (int i = 1; i < project->input_count; i++)
        operands[i] = input_of(trace, project, i);
    *output = tg_apply_var(&tgi_op_project, project->attrs, operands, project->input_count);
    if (sum)
        *output = tg_add(*output, input_of(trace, sum, 1));
    return true;
}

/* Small whole exponents and halves need no logarithm. */
static bool multiply_out_power(const tg_node *node, const tg_var *inputs, tg_var *output) {
    const tg_fact *fact = &node->outputs[0].fact;
    double exponent = 0;
    if (!tg_dtype_is_float(fact->dtype) || !tgi_is_single_value(inputs[1], &exponent) ||
        tg_var_rank(inputs[1]) > tg_var_rank(inputs[0]))
        return false;
    const double size = fabs(exponent);
    if (size != 0.5 && size != 1 && size != 2 && exponent != 3 && exponent != 4)
        return false;
    tg_var x = tg_cast(inputs[0], tgi_wide(fact->dtype));
    /* Unlike a root, the power is positive at -0 and at -infinity. */
    if (size == 0.5)
        x = tg_abs(tg_sqrt(tg_where(tg_is_inf(x), tg_number(INFINITY), x)));
    x = exponent < 0 ? tg_reciprocal(x) : x;
    if (size > 1)
        x = size == 2   ? tg_square(x)
            : size == 3 ? tg_mul(tg_square(x), x)
                        : tg_square(tg_square(x));
    *output = tg_cast(x, fact->dtype);
    return true;
}

/* A leaky rectifier, x > 0 ? x : x * slope, is the larger of the two if 0 < slope <= 1. */
static bool choose_larger(const tg_var *inputs, tg_var *output) {
    const tg_node *test = made_by(inputs[0], tgi_elementwise_op(TGI_LESS));
    const tg_node *scaled = made_by(inputs[2], tgi_elementwise_op(TGI_MUL));
    double bound = 1, slope = 0;
    if (!test || !scaled || !tgi_outlet_equal(test->inputs[1], inputs[1].outlet) ||
        !tgi_outlet_equal(scaled->inputs[0], inputs[1].outlet) ||
        !tgi_is_single_value(input_of(inputs[0].trace, test, 0), &bound) ||
        !tgi_is_single_value(input_of(inputs[0].trace, scaled, 1), &slope) || bound != 0 ||
        !(slope > 0 && slope <= 1) || tg_var_rank(inputs[0]) > tg_var_rank(inputs[2]))
        return false;
    *output = tg_maximum(inputs[1], inputs[2]);
    return true;
}

/* Reduces the array as it lies in memory, so that only the result is transposed. */
static bool reduce_before_transpose(const tg_node *node, const tg_var *inputs, tg_var *output) {
    const tg_node *transpose = made_by(inputs[0], &tgi_op_transpose);
    if (!transpose)
        return false;
    unsigned reduced = 0;
    for (int i = 0; i < node->attrs[0].dims.rank; i++)
        reduced |= 1U << transpose->attrs[0].dims.dims[node->attrs[0].dims.dims[i].value].value;
    tg_attr axes = {.dims = {0}};
    for (int axis = 0; axis < TG_MAX_RANK; axis++)
        if (reduced >> axis & 1)
            axes.dims.dims[axes.dims.rank++] = tg_dim_of(axis);
    tg_var x = input_of(inputs[0].trace, transpose, 0);
    x = tg_apply_var(node->op, &axes, &x, 1);
    *output = tg_apply_var(&tgi_op_transpose, transpose->attrs, &x, 1);
    return true;
}

static const struct {
    const tg_op *op;
    bool (*apply)(const tg_node *node, const tg_var *inputs, tg_var *output);
} rules[] = {
    {&tgi_op_reshape, merge_reshapes},          {&tgi_op_reshape, unflatten_projection},
    {&tgi_op_transpose, merge_transposes},      {&tgi_op_sum, reduce_before_transpose},
    {&tgi_op_max, reduce_before_transpose},     {&tgi_op_min, reduce_before_transpose},
    {&tgi_op_product, reduce_before_transpose},
};

static bool has_kernel(const simplifier *self, const tg_node *node, const tg_var *inputs) {
    const tg_fact *facts[TGI_MAX_KERNEL_INPUTS];
    for (int i = 0; i < node->input_count && i < TGI_MAX_KERNEL_INPUTS; i++)
        facts[i] = tgi_var_fact(inputs[i]);
    return node->op->kernel || tgi_choose_kernel(self->target, node, facts);
}

static bool intercept(void *context, tg_trace *trace, const tg_node *node, const tg_var *inputs,
                      tg_var *outputs) {
    simplifier *self = context;
    for (size_t i = 0; !self->target->reference && i < TGI_COUNT(rules); i++)
        if (rules[i].op == node->op && rules[i].apply(node, inputs, outputs))
            return true;
    if (!self->target->reference && tgi_simplify_product(self->target, node, inputs, outputs))
        return true;
    if (!self->target->reference && node->op == tgi_elementwise_op(TGI_POW))
        return multiply_out_power(node, inputs, outputs);
    if (!self->target->reference && node->op == tgi_elementwise_op(TGI_WHERE))
        return choose_larger(inputs, outputs);
    if (!node->op->decompose || has_kernel(self, node, inputs))
        return false;
    if (self->depth == TGI_MAX_NESTING) {
        tg_trace_fail(trace, TG_ERROR_LIMIT, node->op->name,
                      "decompositions nest more than %d deep", TGI_MAX_NESTING);
        return true;
    }
    self->depth++;
    node->op->decompose(inputs, node->input_count, node->attrs, outputs);
    self->depth--;
    return true;
}

tg_graph *tgi_simplify(const tg_graph *graph, const tgi_target *target, tg_error *err) {
    simplifier self = {.target = target};
    const tgi_rewriting rewriting = {
        .intercept = intercept, .context = &self, .merges_equal_nodes = !target->reference};
    return tgi_rewrite(graph, &rewriting, err);
}
