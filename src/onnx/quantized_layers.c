/*
 * The forms that exporters give a layer with a quantized weight. They become projections and
 * lookups by that weight, whose kernels round the activations in their own, finer way.
 */
#include "onnx/affine.h"
#include "onnx/quantization.h"
#include "onnx/window.h"

enum { LARGEST_SIZE = 1 << 30 };

static const tg_tensor *stored_tensor(const tgi_onnx_call *call, tg_var operand) {
    const tgi_onnx_tensor *stored = tg_is_none(operand) ? NULL : tgi_onnx_stored(call, operand);
    return stored ? stored->tensor : NULL;
}

/* `like`, of `operand`, if that is stored and has so many elements. */
static bool find_table(const tgi_onnx_call *call, tg_var operand, tgi_onnx_table like,
                       tgi_onnx_table *table) {
    *table = like;
    table->tensor = stored_tensor(call, operand);
    return table->tensor && tgi_view_count(&table->tensor->info) == like.rows * like.columns;
}

/* Codes, and the factors that a DequantizeLinear would take with them. */
typedef struct coding {
    tg_var codes, scales, zeros;
    int64_t axis, block;
} coding;

static bool bind_coded(const tgi_onnx_call *call, const coding *given, int row_axis,
                       tg_weight *weight) {
    const tg_tensor *codes = stored_tensor(call, given->codes);
    const tg_tensor *scales = stored_tensor(call, given->scales);
    if (!codes || !scales || codes->info.rank != 2 || !tgi_view_count(&codes->info) ||
        (codes->info.dtype != TG_U8 && codes->info.dtype != TG_I8))
        return false;
    const int64_t type = tgi_onnx_stored(call, given->codes)->element_type;
    const int64_t n = codes->info.shape[row_axis], k = codes->info.shape[!row_axis];
    tgi_onnx_quantized matrix = {.codes = {codes, n, k, row_axis},
                                 .k = k,
                                 .block = k,
                                 .bits = type == TGI_ONNX_UINT4 || type == TGI_ONNX_INT4 ? 4 : 8};
    tgi_onnx_table factors = {NULL, 1, 1};
    if (tgi_view_count(&scales->info) > 1) {
        /* A scale for each row, or for each block of a row. */
        if (((given->axis & 1) == row_axis) != !given->block)
            return false;
        matrix.block = given->block ? tgi_min(given->block, k) : k;
        factors = (tgi_onnx_table){NULL, n, tgi_ceil_div(k, matrix.block), row_axis};
    }
    return find_table(call, given->scales, factors, &matrix.scales) &&
           (tg_is_none(given->zeros) || find_table(call, given->zeros, factors, &matrix.zeros)) &&
           tgi_onnx_affine(call, given->codes, &matrix, weight);
}

bool tgi_onnx_dequantized_weight(const tgi_onnx_call *call, tg_var matrix, bool is_transposed,
                                 tg_weight *weight) {
    const tgi_onnx_call *maker = tgi_onnx_made_by(call, matrix, "DequantizeLinear");
    if (!maker || tg_var_dtype(matrix) == TG_F64)
        return false;
    const coding given = {maker->inputs[0], maker->inputs[1], tgi_onnx_input(maker, 2),
                          tgi_onnx_integer(maker, "axis", 1),
                          tgi_onnx_integer(maker, "block_size", 0)};
    return bind_coded(call, &given, !is_transposed, weight);
}

static bool lower_embedding(const tgi_onnx_call *call) {
    const int64_t axis = tgi_onnx_integer(call, "axis", 0);
    tg_weight table;
    if ((axis && axis != -2) || !tgi_onnx_dequantized_weight(call, call->inputs[0], true, &table))
        return false;
    call->outputs[0] = tg_cast(tg_lookup(table, call->inputs[1]), tg_var_dtype(call->inputs[0]));
    return true;
}

/* Dynamic quantization: Cast(product of codes) * (the activations' scale * the weight's). */

static bool is_same(tg_var a, tg_var b) {
    return !tg_is_none(a) && !tg_is_none(b) && tgi_var_fact(a) == tgi_var_fact(b);
}

static bool project_dynamically(const tgi_onnx_call *call, const tgi_onnx_call *product, tg_var x,
                                tg_var scales) {
    const coding given = {product->inputs[1], scales, tgi_onnx_input(product, 3), 1};
    tg_weight weight;
    if (tg_var_rank(scales) > 1 || !bind_coded(call, &given, 1, &weight))
        return false;
    call->outputs[0] = tg_project(x, weight);
    return true;
}

static bool convolve_dynamically(const tgi_onnx_call *call, const tgi_onnx_call *product, tg_var x,
                                 tg_var scales) {
    const tg_var zero = tgi_onnx_input(product, 3);
    if (tg_is_none(zero) || tg_var_rank(zero))
        return false;
    const tg_var weight = tgi_onnx_centred(product->inputs[1], zero, TG_F32);
    call->outputs[0] = tg_mul(tgi_onnx_convolve(product, x, weight), scales);
    return true;
}

static bool lower_rescaling(const tgi_onnx_call *call, tg_var sums, tg_var factor) {
    const tgi_onnx_call *cast = tgi_onnx_made_by(call, sums, "Cast");
    const tgi_onnx_call *scaling = tgi_onnx_made_by(call, factor, "Mul");
    if (!cast || !scaling || tg_var_dtype(sums) != TG_F32 || tg_var_dtype(factor) != TG_F32)
        return false;
    const tgi_onnx_call *projection = tgi_onnx_made_by(call, cast->inputs[0], "MatMulInteger");
    const tgi_onnx_call *product =
        projection ? projection : tgi_onnx_made_by(call, cast->inputs[0], "ConvInteger");
    const tgi_onnx_call *quantizing =
        product ? tgi_onnx_made_by(call, product->inputs[0], "DynamicQuantizeLinear") : NULL;
    if (!quantizing || !is_same(tgi_onnx_input(product, 2), quantizing->outputs[2]))
        return false;
    const int own = is_same(scaling->inputs[1], quantizing->outputs[1]);
    return is_same(scaling->inputs[own], quantizing->outputs[1]) &&
           (projection ? project_dynamically : convolve_dynamically)(
               call, product, tg_cast(quantizing->inputs[0], TG_F32), scaling->inputs[!own]);
}

bool tgi_onnx_lower_quantized(const tgi_onnx_call *call) {
    if (*call->node->domain || call->input_count != 2 || !tgi_onnx_ok(call))
        return false;
    const tg_var *inputs = call->inputs;
    if (!strcmp(call->node->op, "Gather"))
        return lower_embedding(call);
    return !strcmp(call->node->op, "Mul") && (lower_rescaling(call, inputs[0], inputs[1]) ||
                                              lower_rescaling(call, inputs[1], inputs[0]));
}

/* MatMulNBits. */

enum { X, CODES, SCALES, ZEROS, GROUP_INDICES, BIAS };

/* The first `count` codes of each row of `table`, whose bytes are `operand`. */
static tg_var unpack(tg_var operand, const tgi_onnx_table *table, int bits, int64_t count) {
    const tg_var shifts =
        tg_mul(tg_iota(operand.trace, TG_U8, tg_dim_of(8 / bits)), tg_number(bits));
    const tg_var bytes = tg_reshape(operand, TG_SHAPE(table->rows, table->columns, 1));
    const tg_var codes = tg_and(tg_shift_right(bytes, shifts), tg_number((1 << bits) - 1));
    return tg_narrow(tg_flatten(codes, 1, 2), 1, tg_dim_of(0), tg_dim_of(count));
}

static tg_var expand_blocks(const tgi_onnx_call *call, const tgi_onnx_quantized *matrix) {
    const int64_t n = matrix->codes.rows, blocks = matrix->scales.columns;
    tg_var zeros = tgi_onnx_input(call, ZEROS);
    if (tg_is_none(zeros))
        zeros = tg_full(call->trace, TG_F32, TG_SHAPE(n, blocks), matrix->usual_zero);
    else if (matrix->zeros.is_packed)
        zeros = unpack(zeros, &matrix->zeros, matrix->bits, blocks);
    const tg_var codes =
        unpack(call->inputs[CODES], &matrix->codes, matrix->bits, blocks * matrix->block);
    const tg_shape each = TG_SHAPE(n, blocks, 1);
    const tg_var values =
        tg_mul(tgi_onnx_centred(tg_reshape(codes, TG_SHAPE(n, blocks, matrix->block)),
                                tg_reshape(zeros, each), TG_F32),
               tg_reshape(call->inputs[SCALES], each));
    return tg_narrow(tg_flatten(values, 1, 2), 1, tg_dim_of(0), tg_dim_of(matrix->k));
}

static void lower_blocked_product(const tgi_onnx_call *call) {
    const int64_t n = tgi_onnx_integer(call, "N", 0), k = tgi_onnx_integer(call, "K", 0);
    const int64_t bits = tgi_onnx_integer(call, "bits", 4);
    const int64_t block = tgi_onnx_integer(call, "block_size", 0);
    const tg_var zeros = tgi_onnx_input(call, ZEROS), bias = tgi_onnx_input(call, BIAS);
    if (bits != 2 && bits != 4 && bits != 8)
        tgi_onnx_refuse(call, "codes of other than 2, 4 or 8 bits");
    if (!tg_is_none(tgi_onnx_input(call, GROUP_INDICES)) ||
        tgi_onnx_integer(call, "weight_prepacked", 0))
        tgi_onnx_refuse(call, "g_idx, or a prepacked weight");
    if (tgi_min(tgi_min(n, k), block) < 1 || tgi_max(tgi_max(n, k), block) > LARGEST_SIZE ||
        block % 8 || tg_var_dtype(call->inputs[CODES]) != TG_U8)
        tgi_onnx_fail(call, "N, K or block_size is out of range, or the codes are not uint8");
    if (!tgi_onnx_ok(call))
        return;
    const int64_t blocks = tgi_ceil_div(k, block);
    const bool packs_zeros = !tg_is_none(zeros) && tg_var_dtype(zeros) == TG_U8;
    tgi_onnx_quantized matrix = {.codes = {NULL, n, blocks * block * bits / 8, .is_packed = true},
                                 .scales = {NULL, n, blocks},
                                 .zeros = {NULL, n,
                                           packs_zeros ? tgi_ceil_div(blocks * bits, 8) : blocks,
                                           .is_packed = packs_zeros},
                                 .k = k,
                                 .block = block,
                                 .bits = (int)bits,
                                 .usual_zero = 1 << (bits - 1)};
    tg_weight weight = {0};
    if (!find_table(call, call->inputs[CODES], matrix.codes, &matrix.codes) ||
        !find_table(call, call->inputs[SCALES], matrix.scales, &matrix.scales) ||
        !(tg_is_none(zeros) || find_table(call, zeros, matrix.zeros, &matrix.zeros)) ||
        !tgi_onnx_affine(call, call->inputs[CODES], &matrix, &weight))
        weight.values = expand_blocks(call, &matrix);
    const tg_var y = tg_project(call->inputs[X], weight);
    call->outputs[0] = tg_is_none(bias) ? y : tg_add(y, tg_reshape(bias, TG_SHAPE(n)));
}

TGI_ONNX_FAMILY(tgi_onnx_quantized_layers) = {
    {"com.microsoft.MatMulNBits", lower_blocked_product, 3},
    {0},
};
