#include "compile/products.h"

#include "compile/transposed.h"
#include "ops/backward.h"
#include "ops/rules.h"

/* Dot products beat tiles for so few columns, if each has this many terms to show for its sum. */
enum { MOST_DOTS = 8, TERMS_PER_DOT = 24 };
enum { MOST_VIEWS = 3 }; /* between a cast and its product */

static bool infer_dots(const tg_inference *inference, tg_error *err) {
    (void)err;
    tg_shape shape = inference->inputs[0]->shape;
    shape.dims[shape.rank - 1] = inference->inputs[1]->shape.dims[shape.rank - 2];
    return tgi_infer_result(inference, inference->inputs[1]->dtype, &shape);
}

const tg_op tgi_op_dots = {
    .name = "dots", TGI_INPUTS(2, 2), .infer = infer_dots, .kernel = tgi_refuse_to_fold};

static const tg_node *node_of(tg_var var) {
    static const tg_node none;
    return tgi_var_fact(var) ? &tgi_var_record(var)->node : &none;
}

static tg_var first_input(tg_var var) {
    return tgi_var_at(var.trace, node_of(var)->inputs[0]);
}

/* The 16-bit floats that `var` was cast from, behind at most `views` views; or else itself. */
static tg_var narrowed(tg_var var, int views) {
    const tg_node *node = node_of(var);
    const bool is_view = node->op == &tgi_op_reshape || node->op == &tgi_op_transpose ||
                         node->op == &tgi_op_broadcast;
    if (is_view ? !views : node->op != tgi_elementwise_op(TGI_CAST))
        return var;
    const tg_var source = is_view ? narrowed(first_input(var), views - 1) : first_input(var);
    const tg_dtype dtype = tg_var_dtype(source);
    if (tg_var_dtype(var) != TG_F32 || (dtype != TG_BF16 && dtype != TG_F16))
        return var;
    return is_view ? tg_apply_var(node->op, node->attrs, &source, 1) : source;
}

/* Applies `op` to `x` and the transpose of `b`, if the back end has a kernel for that. */
static bool offer(const tgi_target *target, const tg_op *op, tg_var x, tg_var b, tg_var *output) {
    const tg_var operands[] = {x, tg_swap_axes(b, -1, -2)};
    const tg_fact *facts[] = {tgi_var_fact(x), tgi_var_fact(operands[1])};
    const tg_attr dense[3] = {{0}, {0}, {0}};
    const tg_node node = {.op = op, .attrs = dense, .input_count = 2};
    if (!facts[0] || !facts[1] || !tgi_choose_kernel(target, &node, facts))
        return false;
    *output = tg_apply_var(op, dense, operands, 2);
    return true;
}

/* The rows have no say here, so a row has the same bits in any batch. */
static bool replace_matmul(const tgi_target *target, tg_var a, tg_var b, tg_var *output) {
    const bool is_remote = target->device->backend->remote;
    const tg_dim k = tg_var_dim(b, -2), n = tg_var_dim(b, -1);
    const tg_var narrow_a = narrowed(a, is_remote ? 0 : MOST_VIEWS);
    const bool is_transposed = node_of(a)->op == &tgi_op_transpose;
    const bool is_f32 = tg_var_dtype(b) == TG_F32,
               has_few_columns = !n.form && n.value <= MOST_DOTS;
    const bool is_tiny =
        !is_remote && !n.form && !k.form && tgi_max(n.value, k.value) <= TGI_TINY_PRODUCT;
    if (is_tiny && is_f32)
        return false;
    const bool lies_by_k = is_transposed || node_of(narrow_a)->op == &tgi_op_transpose;
    if (has_few_columns && !lies_by_k &&
        (is_tiny || k.form || k.value >= n.value * TERMS_PER_DOT) &&
        offer(target, &tgi_op_dots, narrow_a, b, output))
        return true;
    if (tg_var_rank(b) != 2 || !is_f32)
        return false;
    /* A narrow matrix stays narrow only if rounding the other operand to match changes nothing. */
    const tg_var narrow_b = narrowed(b, is_remote ? 0 : MOST_VIEWS);
    const tg_dtype stored = tg_var_dtype(narrow_b);
    const bool stays_narrow = stored != TG_F32 && tg_var_dtype(narrow_a) == stored;
    if (has_few_columns && lies_by_k && stays_narrow && !is_remote &&
        offer(target, &tgi_op_project, tg_swap_axes(b, 0, 1), tg_swap_axes(narrow_a, 0, 1),
              output)) {
        *output = tg_swap_axes(*output, 0, 1);
        return true;
    }
    /*
     * A projection packs a constant matrix once, and takes an epilogue. But it would copy a
     * transposed x, as in a weight's gradient.
     */
    if (is_transposed && !tgi_constant_of(b) && !stays_narrow &&
        (target->precision != TG_PRECISION_FAST || is_remote))
        return false;
    return offer(target, &tgi_op_project, a, stays_narrow ? narrow_b : b, output);
}

/* Folding would give each plan its own copy of a weight that is stored as [in, out]. */
static bool share_transposed_weight(const tg_node *node, const tg_var *inputs, tg_var *output) {
    tg_trace *trace = inputs[0].trace;
    const tg_node *transpose = node_of(inputs[1]);
    if (transpose->op != &tgi_op_transpose || tg_var_rank(inputs[1]) != 2 ||
        transpose->attrs[0].dims.dims[0].value != 1)
        return false;
    const tg_var stored = first_input(inputs[1]);
    const tg_tensor *matrix = tgi_constant_of(
        node_of(stored)->op == tgi_elementwise_op(TGI_CAST) ? first_input(stored) : stored);
    if (tg_tensor_bytes(matrix) <= TGI_LARGEST_PROGRAM_CONSTANT ||
        !tg_dtype_is_float(matrix->info.dtype))
        return false;
    const tg_tensor *weight = tgi_transposed(matrix, tg_var_dtype(inputs[1]), &trace->error);
    const tg_var operands[] = {inputs[0], tg_param(trace, weight)};
    *output = tg_apply_var(&tgi_op_project, node->attrs, operands, 2);
    return true;
}

bool tgi_simplify_product(const tgi_target *target, const tg_node *node, const tg_var *inputs,
                          tg_var *output) {
    if (node->input_count != 2)
        return false;
    if (node->op == &tgi_op_matmul)
        return replace_matmul(target, inputs[0], inputs[1], output);
    if (node->op == &tgi_op_project)
        return !target->runs_once && share_transposed_weight(node, inputs, output);
    /* A dense weight that is not packed serves a projection either way round. */
    if (node->op != &tgi_op_project_transposed || tg_var_dtype(inputs[1]) != TG_F32 ||
        tgi_constant_of(inputs[1]))
        return false;
    node->op->decompose(inputs, node->input_count, node->attrs, output);
    return true;
}
