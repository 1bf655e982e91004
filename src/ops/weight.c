/* Ops on a weight matrix, dense or quantized. */
#include "ops/common.h"
#include "tensor/format.h"

static const tg_attr_spec weight_attrs[] = {
    [TGI_WEIGHT_MODE] = {"mode", TG_ATTR_INT},
    [TGI_WEIGHT_BITS] = {"bits", TG_ATTR_INT},
    [TGI_WEIGHT_GROUP_SIZE] = {"group_size", TG_ATTR_INT},
};

/* Checks codes, scales and biases, and gives the number of columns that they stand for. */
static bool check_quantized(const tg_inference *inference, const tg_fact *const *parts,
                            tg_dim *columns, tg_error *err) {
    for (size_t i = 0; i < TGI_COUNT(weight_attrs); i++)
        if (inference->attrs[i].integer < (i != TGI_WEIGHT_MODE) ||
            inference->attrs[i].integer > INT32_MAX)
            return tg_fail(err, TG_ERROR_ARGUMENT, "%s is out of range", weight_attrs[i].name);
    tg_quant quant = tgi_weight_quant(inference->attrs);
    if (!tgi_quant_resolve(&quant, err))
        return false;
    const tg_dim rows = parts[0]->shape.dims[0];
    tg_view views[3];
    for (int i = 0; i < 3; i++) {
        const tg_shape *shape = &parts[i]->shape;
        if (shape->rank != 2 || !tg_dim_is_known(shape->dims[1]) ||
            !tgi_guard_equal(inference->trace, rows, shape->dims[0]))
            return tgi_refuse(err, "codes, scales and biases must be matrices of known width, "
                                   "with one number of rows");
        views[i] = TG_VIEW(NULL, parts[i]->dtype, tg_dim_is_known(rows) ? rows.value : 1,
                           shape->dims[1].value);
    }
    *columns = tg_dim_mul(parts[1]->shape.dims[1], tg_dim_of(quant.group_size));
    return tgi_quant_check_parts(quant, &views[0], &views[1], &views[2], err);
}

/* Checks the weight that the inputs from `first` on make up, and gives its shape. */
static bool check_weight(const tg_inference *inference, int first, tg_shape *shape, tg_error *err) {
    const tg_fact *const *parts = inference->inputs + first;
    const bool is_dense = !inference->attrs[TGI_WEIGHT_BITS].integer;
    *shape = parts[0]->shape;
    if (inference->input_count - first != (is_dense ? 1 : 3))
        return tg_fail(err, TG_ERROR_ARGUMENT,
                       "a weight has scales and biases exactly when it has bits");
    if (shape->rank != 2)
        return tgi_refuse(err, "the weight must be a matrix");
    if (!is_dense)
        return check_quantized(inference, parts, &shape->dims[1], err);
    return tg_dtype_is_float(parts[0]->dtype) ||
           tgi_refuse(err, "a weight without scales must be floats");
}

static bool infer_dequantize(const tg_inference *inference, tg_error *err) {
    tg_shape shape;
    return check_weight(inference, 0, &shape, err) && tgi_infer_result(inference, TG_F32, &shape);
}

static bool dequantize_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const tg_view *parts = call->inputs;
    tgi_quant_decode(tgi_weight_quant(call->attrs), parts[0].data, parts[1].data, parts[2].data,
                     parts[1].dtype, call->outputs->data, tgi_view_count(call->outputs));
    return true;
}

const tg_op tgi_op_dequantize = {.name = "dequantize",
                                 TGI_ATTRS(weight_attrs),
                                 TGI_INPUTS(3, 3),
                                 .infer = infer_dequantize,
                                 .kernel = dequantize_kernel};

static tg_var dense_matrix(const tg_var *parts, int count, const tg_attr *attrs) {
    return count == 1 ? parts[0] : tgi_apply(&tgi_op_dequantize, attrs, parts, count);
}

static bool infer_project(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    tg_shape weight;
    if (!tgi_check_wide(x, err) || !check_weight(inference, 1, &weight, err))
        return false;
    tg_shape shape = x->shape;
    if (!shape.rank ||
        !tgi_guard_equal(inference->trace, shape.dims[shape.rank - 1], weight.dims[1]))
        return inference->attrs[TGI_WEIGHT_BITS].integer
                   ? tg_fail(err, TG_ERROR_SHAPE, "inner sizes differ: the codes stand for %s",
                             tgi_fact_name(&(tg_fact){TG_F32, weight}).text)
                   : tgi_refuse(err, "inner sizes differ");
    shape.dims[shape.rank - 1] = weight.dims[0];
    return tgi_infer_result(inference, x->dtype, &shape);
}

static void decompose_project(const tg_var *inputs, int input_count, const tg_attr *attrs,
                              tg_var *outputs) {
    const tg_var weight = dense_matrix(inputs + 1, input_count - 1, attrs);
    outputs[0] =
        tg_matmul(inputs[0], tg_transpose(tg_cast(weight, tg_var_dtype(inputs[0])), TG_ALL_AXES));
}

const tg_op tgi_op_project = {.name = "project",
                              TGI_ATTRS(weight_attrs),
                              TGI_INPUTS(2, 4),
                              .infer = infer_project,
                              .decompose = decompose_project};

static bool infer_lookup(const tg_inference *inference, tg_error *err) {
    tg_shape table;
    if (!check_weight(inference, 1, &table, err))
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
    const tg_var indices = tg_reshape(inputs[0], TG_SHAPE(tg_shape_count(&shape)));
    tg_var parts[3] = {0};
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
                             .decompose = decompose_lookup};

static bool is_dense(const tg_weight *weight) {
    return tg_is_none(weight->scales) && tg_is_none(weight->biases);
}

/* Applies `op` to `first`, unless that is NULL, and then the parts of `weight`. */
static tg_var apply_to_weight(const tg_op *op, const tg_var *first, tg_weight weight) {
    const tg_var all[] = {first ? *first : tg_none(), weight.values, weight.scales, weight.biases};
    tg_attr attrs[TGI_COUNT(weight_attrs)] = {0};
    if (!is_dense(&weight)) {
        tg_error err = {0};
        if (!tgi_quant_resolve(&weight.quant, &err))
            return tg_trace_fail(tgi_any_trace(all, 4), err.code, op->name, "%s", err.message);
        attrs[TGI_WEIGHT_MODE].integer = weight.quant.mode;
        attrs[TGI_WEIGHT_BITS].integer = weight.quant.bits;
        attrs[TGI_WEIGHT_GROUP_SIZE].integer = weight.quant.group_size;
    }
    const int skipped = !first;
    return tgi_apply(op, attrs, all + skipped, (is_dense(&weight) ? 2 : 4) - skipped);
}

tg_var tg_project(tg_var x, tg_weight weight) {
    const tg_fact *fact = tgi_float_operand("project", "x", x, 1, TG_MAX_RANK);
    if (!fact)
        return tgi_failed_var(x.trace);
    x = tg_cast(x, tgi_wide(fact->dtype));
    return tg_cast(apply_to_weight(&tgi_op_project, &x, weight), fact->dtype);
}

tg_var tg_lookup(tg_weight table, tg_var indices) {
    const tg_var vars[] = {table.values, indices};
    indices = tgi_as_index("lookup", tgi_any_trace(vars, 2), indices);
    return apply_to_weight(&tgi_op_lookup, &indices, table);
}

tg_var tg_weight_values(tg_weight weight) {
    if (!is_dense(&weight))
        return apply_to_weight(&tgi_op_dequantize, NULL, weight);
    const tg_fact *fact =
        tgi_float_operand("weight_values", "a weight without scales", weight.values, 2, 2);
    return fact ? tg_cast(weight.values, tgi_wide(fact->dtype))
                : tgi_failed_var(weight.values.trace);
}
