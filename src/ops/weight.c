/* Ops on a weight matrix, dense or quantized. */
#include "ops/rules.h"
#include "tensor/format.h"

static const tg_attr_spec weight_attrs[] = {
    [TGI_WEIGHT_MODE] = {"mode", TG_ATTR_INT},
    [TGI_WEIGHT_BITS] = {"bits", TG_ATTR_INT},
    [TGI_WEIGHT_GROUP_SIZE] = {"group_size", TG_ATTR_INT},
};

static bool read_quant(const tg_attr *attrs, tg_quant *quant, tg_error *err) {
    for (size_t i = 0; i < TGI_COUNT(weight_attrs); i++)
        if (attrs[i].integer < (i != TGI_WEIGHT_MODE) || attrs[i].integer > INT32_MAX)
            return tg_fail(err, TG_ERROR_ARGUMENT, "%s is out of range", weight_attrs[i].name);
    *quant = tgi_weight_quant(attrs);
    return tgi_quant_resolve(quant, err);
}

/* Checks the parts of a quantized weight, and turns the first one's `shape` into the weight's. */
static bool check_quantized(tg_trace *trace, tg_quant quant, const tg_fact *const *parts,
                            tg_shape *shape, tg_error *err) {
    const int last = shape->rank - 1;
    tg_view views[TGI_MAX_PARTS] = {0};
    for (int i = 0; i < tgi_quant_part_count(quant); i++) {
        const tg_shape *own = &parts[i]->shape;
        if (own->rank != shape->rank || !tg_dim_is_known(own->dims[last]) ||
            !tgi_guard_shapes(trace, shape, own, last))
            return tgi_refuse(err, "codes, scales and biases must be matrices of known width, "
                                   "with one number of rows");
        views[i] = (tg_view){.dtype = parts[i]->dtype, .rank = shape->rank};
        for (int axis = 0; axis < last; axis++)
            views[i].shape[axis] = tg_dim_is_known(shape->dims[axis]) ? shape->dims[axis].value : 1;
        views[i].shape[last] = own->dims[last].value;
    }
    shape->dims[last] = tg_dim_of(tgi_quant_weight_count(quant, shape->dims[last].value));
    return tgi_quant_check_parts(quant, views, err);
}

/* Checks the weight of `rank` that the inputs from `first` on make up, and gives its shape. */
static bool check_weight(const tg_inference *inference, int first, int rank, tg_shape *shape,
                         tg_error *err) {
    static const char *const wanted[] = {"neither scales nor biases", "scales and no biases",
                                         "scales and biases"};
    const tg_fact *const *parts = inference->inputs + first;
    tg_quant quant = {0};
    *shape = parts[0]->shape;
    if (inference->attrs[TGI_WEIGHT_BITS].integer && !read_quant(inference->attrs, &quant, err))
        return false;
    if (inference->input_count - first != tgi_quant_part_count(quant))
        return tg_fail(err, TG_ERROR_ARGUMENT, "a weight that is %s has %s",
                       quant.bits ? tg_quant_mode_name(quant.mode) : "dense",
                       wanted[tgi_quant_part_count(quant) - 1]);
    if (shape->rank != rank)
        return tgi_refuse(err, rank == 2 ? "the weight must be a matrix"
                                         : "the weight must be a stack of matrices");
    if (quant.bits)
        return check_quantized(inference->trace, quant, parts, shape, err);
    return tg_dtype_is_float(parts[0]->dtype) ||
           tgi_refuse(err, "a weight without scales must be floats");
}

static bool infer_dequantize(const tg_inference *inference, tg_error *err) {
    tg_shape shape;
    if (!inference->attrs[TGI_WEIGHT_BITS].integer)
        return tg_fail(err, TG_ERROR_ARGUMENT, "bits is out of range");
    return check_weight(inference, 0, 2, &shape, err) &&
           tgi_infer_result(inference, TG_F32, &shape);
}

static bool dequantize_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const void *parts[TGI_MAX_PARTS] = {0};
    for (int i = 0; i < call->input_count; i++)
        parts[i] = call->inputs[i].data;
    tgi_quant_decode(tgi_weight_quant(call->attrs), parts[0], parts[1], parts[2],
                     call->inputs[call->input_count - 1].dtype, call->outputs->data,
                     tgi_view_count(call->outputs));
    return true;
}

const tg_op tgi_op_dequantize = {.name = "dequantize",
                                 TGI_ATTRS(weight_attrs),
                                 TGI_INPUTS(1, 3),
                                 .infer = infer_dequantize,
                                 .kernel = dequantize_kernel};

static tg_var dense_matrix(const tg_var *parts, int count, const tg_attr *attrs) {
    return attrs[TGI_WEIGHT_BITS].integer ? tg_apply_var(&tgi_op_dequantize, attrs, parts, count)
                                          : parts[0];
}

static bool check_inner_size(const tg_inference *inference, const tg_shape *weight, tg_error *err) {
    const tg_shape *x = &inference->inputs[0]->shape;
    if (x->rank &&
        tgi_guard_equal(inference->trace, x->dims[x->rank - 1], weight->dims[weight->rank - 1]))
        return true;
    return inference->attrs[TGI_WEIGHT_BITS].integer
               ? tg_fail(err, TG_ERROR_SHAPE, "inner sizes differ: the codes stand for %s",
                         tgi_fact_name(&(tg_fact){TG_F32, *weight}).text)
               : tgi_refuse(err, "inner sizes differ");
}

static bool infer_project(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    tg_shape weight;
    if (!tgi_check_wide(x, err) || !check_weight(inference, 1, 2, &weight, err) ||
        !check_inner_size(inference, &weight, err))
        return false;
    tg_shape shape = x->shape;
    shape.dims[shape.rank - 1] = weight.dims[0];
    return tgi_infer_result(inference, x->dtype, &shape);
}

static void decompose_project(const tg_var *inputs, int input_count, const tg_attr *attrs,
                              tg_var *outputs) {
    const tg_var weight = dense_matrix(inputs + 1, input_count - 1, attrs);
    outputs[0] =
        tg_matmul(inputs[0], tg_transpose(tg_cast(weight, tg_var_dtype(inputs[0])), TG_ALL_AXES));
}

static bool infer_project_transposed(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    tg_shape weight;
    if (!tgi_check_wide(x, err) || !check_weight(inference, 1, 2, &weight, err))
        return false;
    tg_shape shape = x->shape;
    if (!shape.rank ||
        !tgi_guard_equal(inference->trace, shape.dims[shape.rank - 1], weight.dims[0]))
        return tgi_refuse(err, "inner sizes differ");
    shape.dims[shape.rank - 1] = weight.dims[1];
    return tgi_infer_result(inference, x->dtype, &shape);
}

static void decompose_project_transposed(const tg_var *inputs, int input_count,
                                         const tg_attr *attrs, tg_var *outputs) {
    const tg_var weight = dense_matrix(inputs + 1, input_count - 1, attrs);
    outputs[0] = tg_matmul(inputs[0], tg_cast(weight, tg_var_dtype(inputs[0])));
}

static tg_var as_rows(tg_var x) {
    const tg_shape shape = tg_var_shape(x);
    return tg_reshape(x, TG_SHAPE(tgi_shape_product(&shape, 0, shape.rank - 1), tg_var_dim(x, -1)));
}

/* Each of the two ops is the other's gradient, so a weight is never expanded for one. */
static bool project_gradient(const tg_backward *backward) {
    const bool is_transposed = backward->op == &tgi_op_project_transposed;
    const tg_var g = backward->cotangents[0];
    const tg_var x = backward->inputs[0];
    tg_var operands[1 + TGI_MAX_PARTS] = {g};
    for (int i = 1; i < backward->input_count; i++) {
        if (backward->wanted[i] && backward->attrs[TGI_WEIGHT_BITS].integer)
            return false;
        operands[i] = backward->inputs[i];
    }
    if (backward->wanted[0])
        backward->gradients[0] =
            tg_apply_var(is_transposed ? &tgi_op_project : &tgi_op_project_transposed,
                         backward->attrs, operands, backward->input_count);
    if (backward->wanted[1])
        backward->gradients[1] =
            tg_matmul(tg_transpose(as_rows(is_transposed ? x : g), TG_ALL_AXES),
                      as_rows(is_transposed ? g : x));
    return true;
}

const tg_op tgi_op_project_transposed = {.name = "project_transposed",
                                         TGI_ATTRS(weight_attrs),
                                         TGI_INPUTS(2, 4),
                                         .infer = infer_project_transposed,
                                         .decompose = decompose_project_transposed,
                                         .gradient = project_gradient,
                                         .batch = tgi_batch_first_input};

const tg_op tgi_op_project = {.name = "project",
                              TGI_ATTRS(weight_attrs),
                              TGI_INPUTS(2, 4),
                              .infer = infer_project,
                              .decompose = decompose_project,
                              .gradient = project_gradient,
                              .batch = tgi_batch_first_input};

static bool infer_project_gathered(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    const tg_fact *indices = inference->inputs[1];
    tg_shape weight;
    if (!tgi_check_wide(x, err) || !check_weight(inference, 2, 3, &weight, err) ||
        !check_inner_size(inference, &weight, err))
        return false;
    if (indices->dtype != TG_I64)
        return tgi_refuse(err, "indices must be i64");
    tg_shape shape = indices->shape;
    if (x->shape.rank != 3 || shape.rank != 2 ||
        !tgi_guard_equal(inference->trace, x->shape.dims[0], shape.dims[0]) ||
        !(tgi_dim_is(x->shape.dims[1], 1) ||
          tgi_guard_equal(inference->trace, x->shape.dims[1], shape.dims[1])))
        return tgi_refuse(err, "x must be [rows, 1 or chosen, k] for indices [rows, chosen]");
    tgi_shape_insert(&shape, 2, weight.dims[1]);
    return tgi_infer_result(inference, x->dtype, &shape);
}

/* It projects by every expert and then selects, since gathering matrices would copy one per row. */
static void decompose_project_gathered(const tg_var *inputs, int input_count, const tg_attr *attrs,
                                       tg_var *outputs) {
    const tg_shape x = tg_var_shape(inputs[0]);
    const tg_dim chosen = tg_var_dim(inputs[1], 1);
    const tg_dim experts = tg_var_dim(inputs[2], 0);
    const tg_dim n = tg_var_dim(inputs[2], 1);
    tg_var operands[1 + TGI_MAX_PARTS] = {inputs[0]};
    for (int i = 2; i < input_count; i++)
        operands[i - 1] = tg_flatten(inputs[i], 0, 1);
    const tg_var all = tg_apply_var(&tgi_op_project, attrs, operands, input_count - 1);

    const tg_dim vectors = tg_dim_mul(x.dims[0], x.dims[1]);
    const tg_dim each = tgi_dim_is(x.dims[1], 1) ? chosen : tg_dim_of(1);
    const tg_var places =
        tg_broadcast(tg_reshape(inputs[1], TG_SHAPE(vectors, each, 1)), TG_SHAPE(vectors, each, n));
    const tg_var picked = tg_gather(tg_reshape(all, TG_SHAPE(vectors, experts, n)), places, 1);
    outputs[0] = tg_reshape(picked, TG_SHAPE(x.dims[0], chosen, n));
}

const tg_op tgi_op_project_gathered = {.name = "project_gathered",
                                       TGI_ATTRS(weight_attrs),
                                       TGI_INPUTS(3, 5),
                                       .infer = infer_project_gathered,
                                       .decompose = decompose_project_gathered};

static bool infer_lookup(const tg_inference *inference, tg_error *err) {
    tg_shape table;
    if (!check_weight(inference, 1, 2, &table, err))
        return false;
    if (inference->inputs[0]->dtype != TG_I64)
        return tgi_refuse(err, "indices must be i64");
    tg_shape shape = inference->inputs[0]->shape;
    if (shape.rank == TG_MAX_RANK)
        return tg_fail(err, TG_ERROR_LIMIT, "the result's rank is above %d", TG_MAX_RANK);
    tgi_shape_insert(&shape, shape.rank, table.dims[1]);
    return tgi_infer_result(inference, tgi_wide(inference->inputs[1]->dtype), &shape);
}

/* Only the rows that are asked for are decoded. */
static void decompose_lookup(const tg_var *inputs, int input_count, const tg_attr *attrs,
                             tg_var *outputs) {
    tg_shape shape = tg_var_shape(inputs[0]);
    const tg_var indices = tg_reshape(inputs[0], TG_SHAPE(tg_shape_count(shape)));
    tg_var parts[TGI_MAX_PARTS] = {0};
    for (int i = 1; i < input_count; i++)
        parts[i - 1] = tg_take(inputs[i], indices, 0);
    const tg_var rows = dense_matrix(parts, input_count - 1, attrs);
    tgi_shape_insert(&shape, shape.rank, tg_var_dim(rows, 1));
    outputs[0] = tg_reshape(tg_cast(rows, tgi_wide(tg_var_dtype(rows))), shape);
}

const tg_op tgi_op_lookup = {.name = "lookup",
                             TGI_ATTRS(weight_attrs),
                             TGI_INPUTS(2, 4),
                             .infer = infer_lookup,
                             .decompose = decompose_lookup,
                             .batch = tgi_batch_first_input};

static bool is_dense(const tg_weight *weight) {
    return weight->quant.mode == TG_QUANT_AFFINE && tg_is_none(weight->scales) &&
           tg_is_none(weight->biases);
}

/* Applies `op` to up to two `leading` operands, and then the parts of `weight`. */
static tg_var apply_to_weight(const tg_op *op, const tg_var *leading, int count, tg_weight weight) {
    tg_var all[2 + TGI_MAX_PARTS] = {0};
    for (int i = 0; i < count; i++)
        all[i] = leading[i];
    all[count++] = weight.values;
    if (!tg_is_none(weight.scales) || !tg_is_none(weight.biases))
        all[count++] = weight.scales;
    if (!tg_is_none(weight.biases))
        all[count++] = weight.biases;
    tg_attr attrs[TGI_COUNT(weight_attrs)] = {0};
    if (!is_dense(&weight)) {
        tg_error err = {0};
        if (!tgi_quant_resolve(&weight.quant, &err))
            return tg_trace_fail(tgi_any_trace(all, count), err.code, op->name, "%s", err.message);
        attrs[TGI_WEIGHT_MODE].integer = weight.quant.mode;
        attrs[TGI_WEIGHT_BITS].integer = weight.quant.bits;
        attrs[TGI_WEIGHT_GROUP_SIZE].integer = weight.quant.group_size;
    }
    return tg_apply_var(op, attrs, all, count);
}

tg_var tg_project(tg_var x, tg_weight weight) {
    const tg_fact *fact = tgi_float_operand("project", "x", x, 1, TG_MAX_RANK);
    if (!fact)
        return tgi_failed_var(x.trace);
    x = tg_cast(x, tgi_wide(fact->dtype));
    return tg_cast(apply_to_weight(&tgi_op_project, &x, 1, weight), fact->dtype);
}

tg_var tg_project_gathered(tg_var x, tg_weight weight, tg_var indices) {
    const char *name = tgi_op_project_gathered.name;
    const tg_fact *fact = tgi_float_operand(name, "x", x, 1, TG_MAX_RANK);
    indices = tgi_as_index(name, x.trace, indices);
    const tg_fact *places = fact ? tgi_operand(name, indices) : NULL;
    if (!places)
        return tgi_failed_var(x.trace);
    tg_shape shape = places->shape;
    tg_shape leading = fact->shape;
    const tg_dim k = leading.dims[--leading.rank];
    const bool is_shared = leading.rank == shape.rank - 1;
    if (is_shared)
        tgi_shape_insert(&leading, leading.rank, shape.dims[leading.rank]);
    if (!shape.rank || shape.rank == TG_MAX_RANK || leading.rank != shape.rank ||
        !tgi_guard_shapes(x.trace, &leading, &shape, -1))
        return tgi_fail_pair(
            name, "x must be [..., k] or [..., chosen, k] for indices [..., chosen]", x, indices);
    const tg_dim rows = tgi_shape_product(&leading, 0, shape.rank - 1);
    const tg_dim chosen = shape.dims[shape.rank - 1];
    const tg_var operands[] = {tg_reshape(tg_cast(x, tgi_wide(fact->dtype)),
                                          TG_SHAPE(rows, is_shared ? tg_dim_of(1) : chosen, k)),
                               tg_reshape(indices, TG_SHAPE(rows, chosen))};
    const tg_var product = apply_to_weight(&tgi_op_project_gathered, operands, 2, weight);
    tgi_shape_insert(&leading, leading.rank, tg_var_dim(product, 2));
    return tg_cast(tg_reshape(product, leading), fact->dtype);
}

tg_var tg_lookup(tg_weight table, tg_var indices) {
    const tg_var vars[] = {table.values, indices};
    indices = tgi_as_index("lookup", tgi_any_trace(vars, 2), indices);
    return apply_to_weight(&tgi_op_lookup, &indices, 1, table);
}

tg_var tg_weight_values(tg_weight weight) {
    if (!is_dense(&weight))
        return apply_to_weight(&tgi_op_dequantize, NULL, 0, weight);
    const tg_fact *fact =
        tgi_float_operand("weight_values", "a weight without scales", weight.values, 2, 2);
    return fact ? tg_cast(weight.values, tgi_wide(fact->dtype))
                : tgi_failed_var(weight.values.trace);
}
