/* The tensors of a file, as the bindings of a graph. */
#include "base/file.h"
#include "onnx/importer.h"
#include "onnx/quantization.h"

tgi_onnx_origin *tgi_onnx_origin_of(tgi_onnx_importer *importer, tg_var var) {
    tg_trace *trace = importer->trace;
    if (!tgi_var_fact(var))
        return NULL;
    while (importer->origins.count <= (size_t)var.outlet.node)
        if (!TGI_PUSH(&trace->allocator, &importer->origins, (tgi_onnx_origin){0}, &trace->error))
            return NULL;
    return &importer->origins.items[var.outlet.node];
}

static tg_var note(tgi_onnx_importer *importer, tg_var var, tgi_onnx_origin noted) {
    tgi_onnx_origin *origin = tgi_onnx_origin_of(importer, var);
    if (origin && !origin->name)
        *origin = noted;
    return var;
}

static bool has_prefix(const char *name, const char *prefix) {
    return !strncmp(name, prefix, strlen(prefix));
}

/*
 * Exporters store axes, shapes and scalars as they do weights, but those are part of the program.
 * Only its name tells the bias of a layer with one output from such a scalar.
 */
static bool is_weight(const char *name, const tg_view *info) {
    return tg_dtype_is_float(info->dtype) &&
           (tgi_view_count(info) > 1 || tgi_has_suffix(name, "weight") ||
            tgi_has_suffix(name, "bias") || has_prefix(name, "onnx::PRelu"));
}

tg_var tgi_onnx_add_stored(tgi_onnx_importer *importer, const char *name,
                           const tgi_onnx_tensor *stored, bool is_constant) {
    tg_trace *trace = importer->trace;
    const tg_tensor *tensor = stored->tensor;
    if (!tensor)
        tg_fail(&trace->error, TG_ERROR_UNSUPPORTED,
                "\"%s\" has the type %s, which is not supported", name,
                tgi_onnx_type_name(stored->element_type));
    if (!tensor || !tgi_trace_ok(trace))
        return tgi_failed_var(trace);
    is_constant |= !is_weight(name, &tensor->info);
    return note(importer,
                is_constant ? tgi_trace_add_constant(trace, tensor) : tg_param(trace, tensor),
                (tgi_onnx_origin){.stored = stored, .name = name});
}

const tgi_onnx_tensor *tgi_onnx_stored(const tgi_onnx_call *call, tg_var operand) {
    const tgi_onnx_origin *origin = tgi_onnx_origin_of(call->scope->importer, operand);
    return origin ? origin->stored : NULL;
}

/*
 * PyTorch calls a matrix that it has transposed "onnx::MatMul_12", but its node still has the path
 * of the layer, as in "/encoder/layer.0/query/MatMul".
 */
static const char *layer_name(const tgi_onnx_call *call, const char *stored_name) {
    const char *node = call->node->name;
    const char *last = strrchr(node, '/');
    if (!stored_name || !has_prefix(stored_name, "onnx::") || *node != '/' || last == node)
        return stored_name;
    /* A layer that multiplies more than once numbers its nodes. */
    const bool is_numbered = strpbrk(last, "0123456789");
    char *name =
        tgi_pool_format(&call->trace->pool, &call->trace->error, "%.*s",
                        (int)(is_numbered ? strlen(node) : (size_t)(last - node)) - 1, node + 1);
    for (char *slash = name; slash && (slash = strchr(slash, '/'));)
        *slash = '.';
    return name;
}

tg_var tgi_onnx_bind(const tgi_onnx_call *call, tg_var operand, const char *field,
                     tg_tensor *tensor) {
    tgi_onnx_importer *importer = call->scope->importer;
    const tgi_onnx_origin *from = tgi_onnx_origin_of(importer, operand);
    const tgi_onnx_origin origin = {.name = layer_name(call, from ? from->name : NULL),
                                    .field = field};
    const tg_var var = note(importer, tg_param(call->trace, tensor), origin);
    tgi_tensor_release(tensor);
    return var;
}

static tgi_onnx_origin *stored_matrix(const tgi_onnx_call *call, tg_var operand) {
    tgi_onnx_origin *origin = tgi_onnx_origin_of(call->scope->importer, operand);
    return origin && origin->name && tgi_var_record(operand)->binding &&
                   tg_var_rank(operand) == 2 && tg_dtype_is_float(tg_var_dtype(operand))
               ? origin
               : NULL;
}

static bool take_as_layer(const tgi_onnx_call *call, tg_var operand) {
    tgi_onnx_origin *origin = stored_matrix(call, operand);
    if (origin && !origin->field)
        origin->field = "weight";
    return origin != NULL;
}

bool tgi_onnx_take_as_embedding(const tgi_onnx_call *call, tg_var operand) {
    tg_var *largest = &call->scope->importer->embedding;
    if (!take_as_layer(call, operand))
        return false;
    if (tg_is_none(*largest) || tg_tensor_bytes(tgi_var_record(operand)->binding) >
                                    tg_tensor_bytes(tgi_var_record(*largest)->binding))
        *largest = operand;
    return true;
}

/* PyTorch stores an embedding that is tied to the last layer twice, the second time transposed. */
static tg_var transposed_weight(const tgi_onnx_call *call, tg_var matrix,
                                const tgi_onnx_origin *origin) {
    const tg_var embedding = call->scope->importer->embedding;
    const tg_tensor *stored = origin->stored->tensor;
    tg_error *err = &call->trace->error;
    if (!tg_is_none(embedding) &&
        (has_prefix(origin->name, "onnx::") || has_prefix(origin->name, "val_")) &&
        tgi_onnx_is_transpose(stored, tgi_var_record(embedding)->binding, err))
        return embedding;
    return tgi_onnx_bind(call, matrix, "weight", tgi_onnx_transpose(stored, err));
}

tg_var tgi_onnx_multiply(const tgi_onnx_call *call, tg_var x, tg_var matrix, bool is_transposed) {
    if (tg_var_rank(matrix) != 2 || tg_var_dtype(x) != tg_var_dtype(matrix))
        return tg_matmul(x, is_transposed ? tg_swap_axes(matrix, -1, -2) : matrix);
    const tg_node *node = &tgi_var_record(matrix)->node;
    if (node->op == &tgi_op_transpose && node->attrs[0].dims.dims[0].value == 1) {
        matrix = tgi_var_at(call->trace, node->inputs[0]);
        is_transposed = !is_transposed;
    }
    tg_weight quantized;
    if (tg_var_rank(x) && tgi_onnx_dequantized_weight(call, matrix, is_transposed, &quantized))
        return tg_project(x, quantized);
    /* A matrix that something else has read stays as it is, so that it is held once. */
    const tgi_onnx_origin *origin = stored_matrix(call, matrix);
    if (origin && !is_transposed && origin->uses == 1 && origin->stored &&
        tg_is_none(origin->replacement)) {
        const tg_var weight = transposed_weight(call, matrix, origin);
        const tg_var replacement = tg_swap_axes(weight, 0, 1);
        if (tgi_onnx_ok(call))
            call->scope->importer->origins.items[matrix.outlet.node].replacement = replacement;
        return tg_project(x, (tg_weight){weight});
    }
    if (is_transposed && take_as_layer(call, matrix))
        return tg_project(x, (tg_weight){matrix});
    return tg_matmul(x, is_transposed ? tg_swap_axes(matrix, 0, 1) : matrix);
}

static void name_weight(tg_trace *trace, const tgi_onnx_origin *origin, int32_t node) {
    const char *suffix = ".weight";
    const bool ends_in_field = origin->field && tgi_has_suffix(origin->name, suffix);
    const int length = (int)(strlen(origin->name) - (ends_in_field ? strlen(suffix) : 0));
    char mark[16] = "";
    const char *path = NULL;
    /* Subgraphs and functions may use one name again. */
    for (int32_t copy = node; !path || tgi_trace_find_path(trace, path); copy++) {
        path =
            tgi_pool_format(&trace->pool, &trace->error, "model.%.*s%s%s%s", length, origin->name,
                            mark, origin->field ? "." : "", origin->field ? origin->field : "");
        if (!path)
            return;
        snprintf(mark, sizeof mark, "_%d", copy);
    }
    tgi_trace_add_path(trace, path, node);
}

void tgi_onnx_name_weights(tgi_onnx_importer *importer) {
    tg_trace *trace = importer->trace;
    tg_var *roots =
        tgi_trace_alloc(trace, trace->outputs.count + trace->records.count, sizeof *roots);
    int count = 0;
    for (size_t i = 0; roots && i < trace->outputs.count; i++)
        roots[count++] = tgi_var_at(trace, trace->outputs.items[i].outlet);
    for (size_t i = 0; roots && i < trace->records.count; i++)
        if (tgi_node_is_effect(&trace->records.items[i]->node))
            roots[count++] = tgi_var_at(trace, (tg_outlet){(int32_t)i, 0});
    const tgi_records live = tgi_trace_order(trace, roots, count, 0);
    for (size_t i = 0; i < live.count; i++) {
        const tgi_record *record = live.items[i];
        if (record->node.op == &tgi_op_param && (size_t)record->index < importer->origins.count &&
            importer->origins.items[record->index].name)
            name_weight(trace, &importer->origins.items[record->index], record->index);
    }
    tgi_free(&trace->allocator, live.items);
}
