/* Local rules, applied to each node as it is traced again. What a rule emits meets them too. */
#include "compile/passes.h"
#include "compile/transposed.h"
#include "ops/backward.h"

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

static bool merge_reshapes(const simplifier *self, const tg_node *node, const tg_var *inputs,
                           tg_var *output) {
    (void)self;
    const tg_node *inner = made_by(inputs[0], &tgi_op_reshape);
    if (inner)
        *output = tg_reshape(input_of(inputs[0].trace, inner, 0), node->outputs[0].fact.shape);
    return inner != NULL;
}

static bool merge_transposes(const simplifier *self, const tg_node *node, const tg_var *inputs,
                             tg_var *output) {
    (void)self;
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
static bool unflatten_projection(const simplifier *self, const tg_node *node, const tg_var *inputs,
                                 tg_var *output) {
    (void)self;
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

/* What `var` was cast from, or else itself. */
static tg_var before_cast(tg_var var) {
    const tg_node *cast = made_by(var, tgi_elementwise_op(TGI_CAST));
    return cast ? input_of(var.trace, cast, 0) : var;
}

/* A projection packs a constant matrix once, and takes an epilogue. */
static bool matmul_to_projection(const simplifier *self, const tg_node *node, const tg_var *inputs,
                                 tg_var *output) {
    (void)node;
    if (tg_var_rank(inputs[1]) != 2 || tg_var_dtype(inputs[1]) != TG_F32)
        return false;
    /* A narrow matrix stays narrow only if rounding the other operand to match changes nothing. */
    const tg_dtype stored = tg_var_dtype(before_cast(inputs[1]));
    const bool stays_narrow =
        (stored == TG_BF16 || stored == TG_F16) && tg_var_dtype(before_cast(inputs[0])) == stored;
    /* A projection would copy a transposed x, as in a weight's gradient, and have nothing to pack.
     */
    if (made_by(inputs[0], &tgi_op_transpose) && !tgi_constant_of(inputs[1]) && !stays_narrow &&
        (self->target->precision != TG_PRECISION_FAST || self->target->device->backend->remote))
        return false;
    const tg_var operands[] = {
        inputs[0], tg_transpose(stays_narrow ? before_cast(inputs[1]) : inputs[1], TG_ALL_AXES)};
    const tg_fact *facts[] = {tgi_var_fact(operands[0]), tgi_var_fact(operands[1])};
    const tg_attr dense[3] = {{0}, {0}, {0}};
    const tg_node project = {.op = &tgi_op_project, .attrs = dense, .input_count = 2};
    if (!facts[1] || !tgi_choose_kernel(self->target, &project, facts))
        return false;
    *output = tg_apply_var(&tgi_op_project, dense, operands, 2);
    return true;
}

/* Folding would give each plan its own copy of a weight that is stored as [in, out]. */
static bool share_transposed_weight(const simplifier *self, const tg_node *node,
                                    const tg_var *inputs, tg_var *output) {
    tg_trace *trace = inputs[0].trace;
    const tg_node *transpose = made_by(inputs[1], &tgi_op_transpose);
    if (!transpose || node->input_count != 2 || tg_var_rank(inputs[1]) != 2 ||
        transpose->attrs[0].dims.dims[0].value != 1 || self->target->runs_once)
        return false;
    const tg_tensor *matrix = tgi_constant_of(before_cast(input_of(trace, transpose, 0)));
    if (tg_tensor_bytes(matrix) <= TGI_LARGEST_PROGRAM_CONSTANT ||
        !tg_dtype_is_float(matrix->info.dtype))
        return false;
    const tg_tensor *weight = tgi_transposed(matrix, tg_var_dtype(inputs[1]), &trace->error);
    const tg_var operands[] = {inputs[0], tg_param(trace, weight)};
    *output = tg_apply_var(&tgi_op_project, node->attrs, operands, 2);
    return true;
}

/* A dense weight that is not packed serves a projection either way round, which takes epilogues. */
static bool transpose_live_weight(const simplifier *self, const tg_node *node, const tg_var *inputs,
                                  tg_var *output) {
    (void)self;
    if (tg_var_dtype(inputs[1]) != TG_F32 || node->input_count != 2 || tgi_constant_of(inputs[1]))
        return false;
    node->op->decompose(inputs, node->input_count, node->attrs, output);
    return true;
}

static const struct {
    const tg_op *op;
    bool (*apply)(const simplifier *self, const tg_node *node, const tg_var *inputs,
                  tg_var *output);
} rules[] = {
    {&tgi_op_reshape, merge_reshapes},          {&tgi_op_reshape, unflatten_projection},
    {&tgi_op_transpose, merge_transposes},      {&tgi_op_matmul, matmul_to_projection},
    {&tgi_op_project, share_transposed_weight}, {&tgi_op_project_transposed, transpose_live_weight},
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
        if (rules[i].op == node->op && rules[i].apply(self, node, inputs, outputs))
            return true;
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
