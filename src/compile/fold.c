/* Constant folding, by the reference kernels, within a budget that a small graph cannot blow. */
#include "compile/passes.h"
#include "ops/common.h"

enum { ALWAYS_FOLDED_BYTES = 16 << 10, GROWTH = 4, BASE_BUDGET = 64 << 20 };
/* Tables of positions start from an iota. The largest take tens of runs to repay their folding. */
enum { IOTA_BYTES = 8 << 20 };
/* Work is counted in bytes read, and may be this many times what may be written. */
enum { WORK_PER_BYTE = 4, PRODUCTS_PER_READ = 4 };

typedef struct budget {
    double bytes; /* the most that may be written */
    tgi_fold_cost *spent;
} budget;

const tg_tensor *tgi_constant_of(tg_var var) {
    const tgi_record *record = tgi_var_record(var);
    if (record->node.op == &tgi_op_constant)
        return record->node.outputs[0].fact.constant;
    return record->node.op == &tgi_op_param && !record->binding->is_mutable ? record->binding
                                                                            : NULL;
}

bool tgi_refuse_to_fold(const tg_kernel_call *call, tg_error *err) {
    (void)call;
    return tg_fail(err, TG_ERROR_UNSUPPORTED, "this form has no reference kernel");
}

/* Only a matmul's kernel does much more than read its inputs and write its outputs. */
static double products_of(const tg_node *node, const tg_var *inputs, double written) {
    if (node->op != &tgi_op_matmul)
        return 0;
    const double elements = written / (double)tg_dtype_size(tg_var_dtype(inputs[0]));
    return elements * (double)tg_var_dim(inputs[0], -1).value;
}

static bool is_worth_folding(const tg_node *node, const tg_var *inputs, const budget *allowance) {
    if (!node->op->kernel || node->op->flags & (TG_OP_EFFECT | TG_OP_BARRIER) ||
        !tgi_attrs_are_known(node))
        return false;
    double read = 0;
    double written = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (!tgi_constant_of(inputs[i]))
            return false;
        read += (double)tg_tensor_bytes(tgi_constant_of(inputs[i]));
    }
    for (int i = 0; i < node->output_count; i++) {
        tg_view view;
        if (!tgi_fact_view(&node->outputs[i].fact, &view))
            return false;
        written += (double)tgi_view_bytes(&view);
    }
    const bool expands = node->op == &tgi_op_broadcast || node->op == &tgi_op_dequantize;
    const double allowed = node->op == &tgi_op_iota ? IOTA_BYTES : expands ? 0 : GROWTH * read;
    const tgi_fold_cost total = {allowance->spent->bytes + written,
                                 allowance->spent->work + read +
                                     products_of(node, inputs, written) / PRODUCTS_PER_READ};
    if ((written > ALWAYS_FOLDED_BYTES && written > allowed) || total.bytes > allowance->bytes ||
        total.work > WORK_PER_BYTE * allowance->bytes)
        return false;
    *allowance->spent = total;
    return true;
}

/* Inputs are read into copies, so that a weight still in its file is not left in memory. */
static bool run_kernel(tg_trace *trace, const tg_node *node, const tg_var *inputs, tg_view *views,
                       tg_tensor **tensors) {
    tg_error *err = &trace->error;
    bool has_elements = false;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const bool is_input = i < node->input_count;
        tgi_fact_view(is_input ? tgi_var_fact(inputs[i])
                               : &node->outputs[i - node->input_count].fact,
                      &views[i]);
        tensors[i] = tgi_tensor_new(trace->heap, &views[i], false, err);
        if (!tensors[i] ||
            (is_input && !tgi_tensor_read_bytes(tgi_constant_of(inputs[i]), 0, tensors[i]->data,
                                                tgi_view_bytes(&views[i]), err)))
            return false;
        views[i].data = tensors[i]->data;
        has_elements = has_elements || (!is_input && tgi_view_count(&views[i]));
    }
    if (!has_elements)
        return true;
    tg_kernel_call call = {
        node->op,          node->attrs, views, node->input_count, views + node->input_count,
        node->output_count};
    call.scratch = tgi_heap_alloc(trace->heap,
                                  node->op->scratch_size ? node->op->scratch_size(&call) : 0, err);
    /* A node that fails is left for the run to report, since it may lie in a branch not taken. */
    tg_error refusal = {0};
    const uint64_t float_mode = tgi_float_mode_enter();
    const bool done = call.scratch && node->op->kernel(&call, &refusal) && !refusal.code;
    tgi_float_mode_leave(float_mode);
    tgi_heap_free(call.scratch);
    return done;
}

static bool intercept(void *allowance, tg_trace *trace, const tg_node *node, const tg_var *inputs,
                      tg_var *outputs) {
    if (!is_worth_folding(node, inputs, allowance))
        return false;
    const size_t count = (size_t)node->input_count + (size_t)node->output_count;
    tg_view *views = tgi_trace_alloc(trace, count, sizeof *views);
    tg_tensor **tensors = tgi_trace_alloc(trace, count, sizeof *tensors);
    const bool done = tensors && run_kernel(trace, node, inputs, views, tensors);
    for (int i = 0; done && i < node->output_count; i++)
        outputs[i] = tgi_trace_add_constant(trace, tensors[node->input_count + i]);
    for (size_t i = 0; tensors && i < count; i++)
        tgi_tensor_release(tensors[i]);
    return done;
}

tg_graph *tgi_fold(const tg_graph *graph, const tgi_target *target, tg_error *err) {
    tgi_fold_cost own = {0};
    budget allowance = {BASE_BUDGET, target->folded ? target->folded : &own};
    for (int i = 0; i < graph->program->node_count; i++)
        allowance.bytes += GROWTH * (double)tg_tensor_bytes(graph->bindings[i]);
    const tgi_rewriting rewriting = {
        .intercept = intercept, .context = &allowance, .merges_equal_nodes = true};
    return tgi_rewrite(graph, &rewriting, err);
}
