/* The table of elementwise ops. */
#ifndef TGI_OPS_ELEMENTWISE_H
#define TGI_OPS_ELEMENTWISE_H

#include <tgraph/op.h>

/* clang-format off */
typedef enum tgi_elementwise_id {
    TGI_CAST, TGI_WHERE,
    TGI_NEG, TGI_ABS, TGI_SIGN, TGI_SQUARE, TGI_FLOOR, TGI_CEIL, TGI_ROUND, TGI_RECIPROCAL,
    TGI_SQRT, TGI_RSQRT, TGI_EXP, TGI_EXPM1, TGI_LOG, TGI_LOG1P, TGI_SIN, TGI_COS, TGI_TAN,
    TGI_TANH, TGI_ERF, TGI_SIGMOID, TGI_RELU, TGI_SILU, TGI_GELU, TGI_GELU_TANH,
    TGI_GELU_SLOPE, /* only gradients emit it */
    TGI_ADD, TGI_SUB, TGI_MUL, TGI_DIV, TGI_FLOOR_DIV, TGI_MOD, TGI_POW, TGI_ATAN2,
    TGI_MINIMUM, TGI_MAXIMUM,
    TGI_NOT, TGI_AND, TGI_OR, TGI_XOR, TGI_SHIFT_LEFT, TGI_SHIFT_RIGHT,
    TGI_EQUAL, TGI_NOT_EQUAL, TGI_LESS, TGI_LESS_EQUAL, TGI_IS_NAN, TGI_IS_INF,
    TGI_ELEMENTWISE_COUNT
} tgi_elementwise_id;
/* clang-format on */

/*
 * A node's inputs broadcast to its output, and have one dtype, but for the bool condition of
 * `where`. Only `cast` has an attribute: its dtype. An op's arity is its `min_inputs`.
 */
const tg_op *tgi_elementwise_op(tgi_elementwise_id id);
/* TGI_ELEMENTWISE_COUNT if `op` is not elementwise. */
tgi_elementwise_id tgi_elementwise_id_of(const tg_op *op);

/*
 * The reference meaning, over `count` consecutive elements of each operand. `operand_dtype` is that
 * of the last operand. `result` overlaps no operand, unless it is the very same elements.
 */
void tgi_elementwise_run(tgi_elementwise_id id, tg_dtype operand_dtype, const void *const *operands,
                         tg_dtype result_dtype, void *result, int64_t count);

#endif
