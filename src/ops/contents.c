/*
 * Nodes are evaluated in the order they were traced, each once and only when somebody asks. An
 * element that cannot be told is a failed dimension, which arithmetic passes on.
 */
#include "ops/contents.h"

#include "graph/expression.h"
#include "graph/trace.h"

enum { MAX_INPUTS = TGI_MAX_CONTENTS };

typedef struct evaluation {
    tg_trace *trace;
    const tg_node *node;
    const tgi_contents *inputs[MAX_INPUTS];
    tg_view *views; /* of the inputs */
    tg_view result;
    int count;
    tg_dim *dims;
} evaluation;

static bool holds_dims(tg_dtype dtype) {
    return !tg_dtype_is_float(dtype) && dtype != TG_U64;
}

/* Gives `result` its data. A kernel that fails is left for the run to report. */
static bool run_kernel(const evaluation *self, tg_view *result) {
    const tg_node *node = self->node;
    if (!node->op->kernel || node->op->scratch_size || !tgi_attrs_are_known(node) ||
        node->op->flags & (TG_OP_EFFECT | TG_OP_BARRIER))
        return false;
    result->data = tgi_trace_alloc(self->trace, (size_t)self->count, sizeof(int64_t));
    const tg_kernel_call call = {node->op, node->attrs, self->views, node->input_count, result, 1};
    return result->data && (!self->count || node->op->kernel(&call, &(tg_error){0}));
}

/* The kernel moves the numbers of the elements, in place of the elements. */
static void move(evaluation *self, int moved_inputs) {
    size_t total = 0;
    for (int i = 0; i < self->node->input_count; i++) {
        if (i < moved_inputs ? !self->inputs[i]->dims : !self->views[i].data)
            return;
        total += (size_t)tgi_view_count(&self->views[i]);
    }
    int64_t *numbers = tgi_trace_alloc(self->trace, total, sizeof *numbers);
    for (int i = 0; numbers && i < moved_inputs; i++) {
        self->views[i].data = numbers;
        self->views[i].dtype = TG_I64;
        for (int64_t j = 0; j < tgi_view_count(&self->views[i]); j++)
            *numbers++ = (int64_t)i * TGI_MAX_CONTENTS + j;
    }
    tg_view result = self->result;
    result.dtype = TG_I64;
    if (!numbers || !run_kernel(self, &result))
        return;
    for (int i = 0; i < self->count; i++) {
        const int64_t number = ((const int64_t *)result.data)[i];
        self->dims[i] = self->inputs[number / TGI_MAX_CONTENTS]->dims[number % TGI_MAX_CONTENTS];
    }
}

static tg_dim negation(tg_dim flag) {
    return tg_dim_sub(tg_dim_of(1), flag);
}

static tg_dim is_less(tg_dim a, tg_dim b) {
    return tg_dim_min(tg_dim_max(tg_dim_sub(b, a), tg_dim_of(0)), tg_dim_of(1));
}

static tg_dim differs(tg_dim a, tg_dim b) {
    return tg_dim_max(is_less(a, b), is_less(b, a));
}

static tg_dim choose(tg_dim flag, tg_dim a, tg_dim b) {
    if (tg_dim_is_known(flag) || tg_dim_equal(a, b))
        return flag.value ? a : b;
    return tg_dim_add(b, tg_dim_mul(flag, tg_dim_sub(a, b)));
}

/* On bools too, which are 0 and 1. */
static tg_dim compare(tgi_elementwise_id id, tg_dim a, tg_dim b) {
    switch (id) {
    case TGI_EQUAL:
        return negation(differs(a, b));
    case TGI_NOT_EQUAL:
        return differs(a, b);
    case TGI_LESS:
        return is_less(a, b);
    case TGI_LESS_EQUAL:
        return negation(is_less(b, a));
    case TGI_MINIMUM:
        return tg_dim_min(a, b);
    case TGI_MAXIMUM:
        return tg_dim_max(a, b);
    default:
        return tgi_dim_too_complex();
    }
}

static tg_dim calculate(tgi_elementwise_id id, tg_dim a, tg_dim b) {
    const tg_dim zero = tg_dim_of(0);
    switch (id) {
    case TGI_NEG:
        return tg_dim_sub(zero, a);
    case TGI_ABS:
        return tg_dim_max(a, tg_dim_sub(zero, a));
    case TGI_ADD:
        return tg_dim_add(a, b);
    case TGI_SUB:
        return tg_dim_sub(a, b);
    case TGI_MUL:
        return tg_dim_mul(a, b);
    case TGI_FLOOR_DIV:
        return tg_dim_div(a, b);
    case TGI_MOD:
        return tgi_dim_differs(b, zero) ? tg_dim_sub(a, tg_dim_mul(tg_dim_div(a, b), b))
                                        : tgi_dim_too_complex();
    default:
        return compare(id, a, b);
    }
}

static tg_dim apply(tgi_elementwise_id id, tg_dtype from, tg_dtype to, const tg_dim *x) {
    if (id == TGI_WHERE)
        return choose(x[0], x[1], x[2]);
    if (id == TGI_CAST && to == TG_BOOL)
        return differs(x[0], tg_dim_of(0));
    if (id == TGI_CAST)
        return to == TG_I64 || to == TG_I32 ? x[0] : tgi_dim_too_complex();
    if (from == TG_BOOL && (id == TGI_NOT || id == TGI_XOR))
        return differs(x[0], id == TGI_NOT ? tg_dim_of(1) : x[1]);
    if (from == TG_BOOL && (id == TGI_AND || id == TGI_OR))
        id = id == TGI_AND ? TGI_MINIMUM : TGI_MAXIMUM;
    return from == TG_I64 || from == TG_I32 ? calculate(id, x[0], x[1]) : compare(id, x[0], x[1]);
}

static void map(evaluation *self, tgi_elementwise_id id) {
    const int arity = self->node->input_count;
    for (int i = 0; i < self->count; i++) {
        tg_dim operands[3] = {{0}};
        for (int j = 0; j < arity; j++) {
            if (!self->inputs[j]->dims)
                return;
            const tg_view spread = tgi_view_broadcast(&self->views[j], &self->result);
            operands[j] = self->inputs[j]->dims[tgi_view_offset(&spread, spread.rank, i)];
        }
        self->dims[i] = apply(id, self->views[arity - 1].dtype, self->result.dtype, operands);
        /* A number that wraps is left to the run. A symbolic size is taken to fit. */
        if (self->result.dtype == TG_I32 && self->dims[i].value != (int32_t)self->dims[i].value)
            self->dims[i] = tgi_dim_too_complex();
    }
}

static void reduce(evaluation *self, tgi_elementwise_id id) {
    const tg_dim *dims = self->inputs[0]->dims;
    const tg_dtype dtype = self->result.dtype;
    for (int64_t i = 0; dims && self->count == 1 && i < tgi_view_count(self->views); i++)
        self->dims[0] =
            i ? apply(id, dtype, dtype, (const tg_dim[]){self->dims[0], dims[i], {0}}) : dims[0];
}

static void find_dims(evaluation *self) {
    const tg_op *op = self->node->op;
    const tgi_elementwise_id id = tgi_elementwise_id_of(op);
    if (id != TGI_ELEMENTWISE_COUNT)
        map(self, id);
    else if (op == &tgi_op_concat)
        move(self, self->node->input_count);
    else if (op == &tgi_op_reshape || op == &tgi_op_broadcast || op == &tgi_op_transpose ||
             op == &tgi_op_slice || op == &tgi_op_take || op == &tgi_op_gather)
        move(self, 1);
    else if (op == &tgi_op_sum || op == &tgi_op_product)
        reduce(self, op == &tgi_op_sum ? TGI_ADD : TGI_MUL);
    else if (op == &tgi_op_max || op == &tgi_op_min)
        reduce(self, op == &tgi_op_max ? TGI_MAXIMUM : TGI_MINIMUM);
    for (int i = 0; op == &tgi_op_iota && i < self->count; i++)
        self->dims[i] = tg_dim_add(self->node->attrs[0].dims.dims[0], tg_dim_of(i));
}

/* False if an input is not small. */
static bool gather_inputs(evaluation *self, bool *are_constant) {
    const tg_node *node = self->node;
    for (int i = 0; i < node->input_count; i++) {
        if (i == MAX_INPUTS)
            return false;
        self->inputs[i] = self->trace->records.items[node->inputs[i].node]->contents;
        if (!self->inputs[i])
            return false;
    }
    self->views = tgi_trace_alloc(self->trace, (size_t)node->input_count, sizeof(tg_view));
    for (int i = 0; self->views && i < node->input_count; i++) {
        self->views[i] = self->inputs[i]->values;
        *are_constant = *are_constant && self->views[i].data;
    }
    return self->views != NULL;
}

/* Constants are both data and dims, whichever they were found as. */
static void complete(evaluation *self) {
    int64_t integers[TGI_MAX_CONTENTS];
    tg_view *result = &self->result;
    if (result->data)
        tgi_convert(integers, TG_I64, 1, result->data, result->dtype, 1, self->count);
    for (int i = 0; i < self->count; i++) {
        if (result->data)
            self->dims[i] = tg_dim_of(integers[i]);
        if (!tg_dim_is_known(self->dims[i]))
            return;
        integers[i] = self->dims[i].value;
    }
    if (result->data)
        return;
    result->data = tgi_trace_alloc(self->trace, (size_t)self->count, sizeof(int64_t));
    if (result->data)
        tgi_convert(result->data, result->dtype, 1, integers, TG_I64, 1, self->count);
}

static const tgi_contents *evaluate(tg_trace *trace, const tg_node *node) {
    evaluation self = {trace, node};
    if (node->output_count != 1 || !tgi_fact_view(&node->outputs[0].fact, &self.result) ||
        tgi_view_count(&self.result) > TGI_MAX_CONTENTS)
        return NULL;
    self.count = (int)tgi_view_count(&self.result);
    if (holds_dims(self.result.dtype))
        self.dims = tgi_trace_alloc(trace, (size_t)self.count, sizeof(tg_dim));
    for (int i = 0; self.dims && i < self.count; i++)
        self.dims[i] = tgi_dim_too_complex();
    bool are_constant = true;
    const bool has_small_inputs = gather_inputs(&self, &are_constant);
    tg_view computed = self.result;
    if (node->op == &tgi_op_constant)
        self.result.data = node->outputs[0].fact.constant->data;
    else if (has_small_inputs && are_constant && run_kernel(&self, &computed))
        self.result = computed;
    else if (has_small_inputs && self.dims)
        find_dims(&self);
    if (self.dims)
        complete(&self);
    return tgi_pool_copy(&trace->pool, &(tgi_contents){self.result, self.dims}, 1,
                         sizeof(tgi_contents), &trace->error);
}

const tgi_contents *tgi_contents_of(tg_var var) {
    if (!tgi_var_fact(var))
        return NULL;
    tg_trace *trace = var.trace;
    const uint64_t float_mode = tgi_float_mode_enter();
    for (; tgi_trace_ok(trace) && trace->evaluated <= var.outlet.node; trace->evaluated++) {
        tgi_record *record = trace->records.items[trace->evaluated];
        record->contents = evaluate(trace, &record->node);
    }
    tgi_float_mode_leave(float_mode);
    return tgi_trace_ok(trace) ? tgi_var_record(var)->contents : NULL;
}
