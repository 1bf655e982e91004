/* Operands whose values are needed while importing. */
#include "onnx/importer.h"
#include "ops/contents.h"
#include "ops/convolution.h"
#include "ops/ops.h"

#include <tgraph/run.h>

enum { MAX_KNOWN_VALUES = 1 << 16, MAX_WORK = 1 << 24, EVALUATION_COST = 64 };

int tgi_onnx_find_sample(const tg_onnx_options *options, const char *input) {
    for (int i = 0; i < options->sample_count; i++)
        if (!strcmp(options->samples[i].input, input))
            return i;
    return -1;
}

static void try_again(const tgi_onnx_call *call) {
    call->scope->importer->tries_again = tgi_onnx_ok(call);
    tgi_onnx_refuse(call, "it needs the samples");
}

void tgi_onnx_need_sizes(const tgi_onnx_call *call, const char *cause) {
    tgi_onnx_importer *importer = call->scope->importer;
    if (importer->has_fixed_sizes || !importer->options->sample_count) {
        tgi_onnx_refuse(
            call, "%s%s", cause,
            importer->has_fixed_sizes ? "" : ": give samples of the inputs to fix their sizes");
    } else if (tgi_onnx_ok(call)) {
        importer->has_fixed_sizes = true;
        try_again(call);
    }
}

/* What an operand is computed from. */
typedef struct ancestry {
    const char *input;     /* one of them, and one without a sample if there is any */
    bool has_samples;      /* all of them */
    bool is_from_settings; /* small all the way, from inputs that are lists of integers */
    bool is_symbolic;
    bool is_computable; /* now, but for the inputs */
    double work;
} ancestry;

static double element_count(const tg_shape *shape) {
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= (double)tgi_max(shape->dims[axis].value, 1);
    return count;
}

/* An upper bound: each result of a product or of a heavy op may read every operand. */
static double work_of(const tg_trace *trace, const tg_node *node) {
    double read =
        node->op == &tgi_op_max_pool ? element_count(&node->attrs[TGI_WINDOW_TAPS].dims) : 0;
    double written = 0;
    for (int i = 0; i < node->input_count; i++)
        read += element_count(&trace->records.items[node->inputs[i].node]
                                   ->node.outputs[node->inputs[i].slot]
                                   .fact.shape);
    for (int i = 0; i < node->output_count; i++)
        written += element_count(&node->outputs[i].fact.shape);
    return node->op == &tgi_op_matmul || !node->op->kernel ? (read + 1) * written : read + written;
}

static void add_ancestor(ancestry *found, const tg_onnx_options *options, const tg_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        tg_view view;
        const bool is_known = tgi_fact_view(&node->outputs[i].fact, &view);
        found->is_symbolic |= !is_known || !tgi_attrs_are_known(node);
        found->is_from_settings &= is_known && tgi_view_count(&view) <= TGI_MAX_CONTENTS;
    }
    found->is_computable &= node->op != &tgi_op_argument && !(node->op->flags & TGI_OP_CONTROL);
    if (node->op != &tgi_op_input)
        return;
    const tg_fact *fact = &node->outputs[0].fact;
    found->is_from_settings &=
        fact->shape.rank <= 1 && fact->dtype >= TG_I32 && fact->dtype <= TG_I64;
    if (found->has_samples)
        found->input = node->name;
    found->has_samples &= tgi_onnx_find_sample(options, node->name) >= 0;
}

/* Starts the import again with the operand's inputs fixed, if they have samples. */
static ancestry fix_inputs(const tgi_onnx_call *call, tg_var operand, bool only_settings) {
    tgi_onnx_importer *importer = call->scope->importer;
    const tgi_records ancestors = tgi_trace_order(call->trace, &operand, 1, 0);
    importer->lowered += (int64_t)ancestors.count / EVALUATION_COST;
    ancestry found = {.has_samples = true, .is_from_settings = true, .is_computable = true};
    for (size_t i = 0; i < ancestors.count; i++) {
        add_ancestor(&found, importer->options, &ancestors.items[i]->node);
        found.work += work_of(call->trace, &ancestors.items[i]->node);
    }
    if (found.input && found.has_samples && (found.is_from_settings || !only_settings) &&
        tgi_onnx_ok(call)) {
        for (size_t i = 0; i < ancestors.count; i++)
            if (ancestors.items[i]->node.op == &tgi_op_input)
                importer->is_fixed[tgi_onnx_find_sample(importer->options,
                                                        ancestors.items[i]->node.name)] = true;
        try_again(call);
    }
    tgi_free(&call->trace->allocator, ancestors.items);
    return found;
}

void tgi_onnx_prefer_samples(const tgi_onnx_call *call, tg_var operand) {
    if (call->scope->importer->options->sample_count && tgi_var_fact(operand))
        fix_inputs(call, operand, true);
}

/* A constant tensor with the operand's values; NULL after an error. */
static const tg_tensor *compute(const tgi_onnx_call *call, tg_var operand) {
    const tgi_record *record = tgi_var_record(operand);
    if (record->node.op == &tgi_op_constant || record->node.op == &tgi_op_param)
        return record->binding ? record->binding : record->node.outputs[0].fact.constant;
    const ancestry found = fix_inputs(call, operand, false);
    if (found.input)
        tgi_onnx_refuse(call,
                        "it needs the value of the input \"%s\" while importing: give a sample",
                        found.input);
    else if (found.is_symbolic)
        tgi_onnx_need_sizes(call, "an operand that must be constant depends on a dynamic axis");
    else if (!found.is_computable)
        tgi_onnx_refuse(call, "an operand that must be constant is only known while running");
    tgi_onnx_importer *importer = call->scope->importer;
    importer->lowered += EVALUATION_COST;
    importer->work += tgi_onnx_ok(call) ? found.work : 0;
    if (importer->work > (double)(MAX_WORK + importer->model->size))
        tg_trace_fail(call->trace, TG_ERROR_LIMIT, call->node->op,
                      "the operands that must be constant take too long to compute");
    tg_error failure = {0};
    const tg_tensor *tensor =
        tgi_onnx_ok(call) ? tg_eval(tg_trace_arena(call->trace), operand, &failure) : NULL;
    if (failure.code)
        tg_trace_fail(call->trace, failure.code, call->node->op, "%s", failure.message);
    return tensor;
}

/* `source` is NULL if `values` has its data. */
static void *converted(tg_trace *trace, tg_view values, const tg_tensor *source, tg_dtype dtype,
                       int *count) {
    const int64_t total = tgi_view_count(&values);
    tg_view own = tg_view_of(tgi_trace_alloc(trace, (size_t)total, sizeof(double)), dtype,
                             values.rank, values.shape);
    if (own.data && source)
        tg_tensor_read(source, own, &trace->error);
    else if (own.data)
        tgi_view_copy(&own, &values);
    *count = tgi_trace_ok(trace) ? (int)total : 0;
    return tgi_trace_ok(trace) ? own.data : NULL;
}

static void *known_values(const tgi_onnx_call *call, tg_var operand, tg_dtype dtype, int *count) {
    if (!tgi_var_fact(operand))
        return NULL;
    const tgi_contents *contents = tgi_contents_of(operand);
    if (contents && contents->values.data)
        return converted(call->trace, contents->values, NULL, dtype, count);
    if (contents && !tgi_view_count(&contents->values))
        return tgi_trace_alloc(call->trace, 1, sizeof(double));
    const tg_tensor *tensor = tgi_onnx_ok(call) ? compute(call, operand) : NULL;
    if (tensor && tgi_view_count(&tensor->info) > MAX_KNOWN_VALUES)
        tgi_onnx_refuse(call, "a list has more than %d values", MAX_KNOWN_VALUES);
    return tensor && tgi_onnx_ok(call) ? converted(call->trace, tensor->info, tensor, dtype, count)
                                       : NULL;
}

tgi_onnx_integers tgi_onnx_known_integers(const tgi_onnx_call *call, tg_var operand) {
    tgi_onnx_integers list = {0};
    list.items = known_values(call, operand, TG_I64, &list.count);
    return list;
}

tgi_onnx_reals tgi_onnx_known_reals(const tgi_onnx_call *call, tg_var operand) {
    tgi_onnx_reals list = {0};
    list.items = known_values(call, operand, TG_F64, &list.count);
    return list;
}

tgi_onnx_integers tgi_onnx_integer_setting(const tgi_onnx_call *call, const char *name, int input) {
    return tgi_onnx_attribute_of(call, name)
               ? tgi_onnx_integer_list(call, name)
               : tgi_onnx_known_integers(call, tgi_onnx_input(call, input));
}

tgi_onnx_reals tgi_onnx_constant_reals(tg_var operand) {
    const tgi_contents *contents = tgi_contents_of(operand);
    tgi_onnx_reals list = {0};
    if (contents && contents->values.data)
        list.items = converted(operand.trace, contents->values, NULL, TG_F64, &list.count);
    return list;
}

bool tgi_onnx_tell(tg_var operand, tg_dim *dim) {
    const tgi_contents *contents = tgi_contents_of(operand);
    if (!contents || !contents->dims || tgi_view_count(&contents->values) != 1)
        return false;
    *dim = contents->dims[0];
    return tgi_dim_is_valid(*dim);
}

tg_dim tgi_onnx_size(const tgi_onnx_call *call, tg_var operand) {
    tg_dim size = tg_dim_of(0);
    if (!tgi_var_fact(operand))
        tgi_onnx_fail(call, "a size is missing");
    else if (tgi_onnx_tell(operand, &size))
        return size;
    tgi_onnx_prefer_samples(call, operand);
    return tg_dim_from_var(operand);
}

tg_shape tgi_onnx_shape(const tgi_onnx_call *call, tg_var operand) {
    const tg_shape own = tg_var_shape(operand);
    const tg_dim rank = tg_shape_count(own);
    if (own.rank > 1 || tg_is_none(operand))
        tgi_onnx_fail(call, "a shape must be a vector");
    else if (!tg_dim_is_known(rank))
        tgi_onnx_need_sizes(call, "a rank is only known while running");
    else if (rank.value > TG_MAX_RANK)
        tgi_onnx_refuse(call, "a rank is over %d", TG_MAX_RANK);
    tg_shape shape = {.rank = tgi_onnx_ok(call) ? (int)rank.value : 0};
    const tgi_contents *contents = tgi_contents_of(operand);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] =
            contents && contents->dims && tgi_dim_is_valid(contents->dims[axis])
                ? contents->dims[axis]
                : tgi_onnx_size(call, own.rank ? tg_index(operand, 0, axis) : operand);
    return shape;
}

tg_var tgi_onnx_shape_value(tg_trace *trace, const tg_shape *shape) {
    tg_var sizes[TG_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        sizes[axis] = tgi_count_from(trace, shape->dims[axis], tg_dim_of(1));
    return shape->rank ? tg_concat(sizes, shape->rank, 0) : tg_iota(trace, TG_I64, tg_dim_of(0));
}
