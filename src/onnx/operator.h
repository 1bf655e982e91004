/*
 * What the lowering of an operator is given. Errors stick in the trace, whose scope names the node,
 * and after one these functions return fallbacks and empty lists.
 */
#ifndef TGI_ONNX_OPERATOR_H
#define TGI_ONNX_OPERATOR_H

#include "onnx/model.h"
#include "ops/common.h"

#include <tgraph/ops.h>

typedef struct tgi_onnx_call {
    tg_trace *trace;
    const tgi_onnx_node *node;
    int opset;
    int variant; /* the table row's */
    /* The first `min_inputs` are Vars, and a later one may be none. See `tgi_onnx_input`. */
    const tg_var *inputs;
    int input_count;
    /* There is room for TGI_ONNX_MAX_FIXED_OUTPUTS at least, whatever the node names. */
    tg_var *outputs;
    int output_count;
    struct tgi_onnx_scope *scope;
} tgi_onnx_call;

enum { TGI_ONNX_MAX_FIXED_OUTPUTS = 8 };

typedef struct tgi_onnx_operator {
    const char *name; /* after its domain and a dot, unless that is the default one */
    void (*lower)(const tgi_onnx_call *call);
    int min_inputs;
    int variant; /* for a function that serves several operators */
} tgi_onnx_operator;

/* One table to a file, which ends with a zeroed row. operators.c lists them. */
#define TGI_ONNX_FAMILY(name)                                                                      \
    extern const tgi_onnx_operator name[];                                                         \
    const tgi_onnx_operator name[]

/* None if the node leaves it out. */
tg_var tgi_onnx_input(const tgi_onnx_call *call, int index);
/* Whether the node names that output. */
bool tgi_onnx_wants(const tgi_onnx_call *call, int output);

/* The model is wrong, or it is right but asks for what is not supported. */
tg_var tgi_onnx_fail(const tgi_onnx_call *call, const char *format, ...) TG_PRINTF(2, 3);
tg_var tgi_onnx_refuse(const tgi_onnx_call *call, const char *format, ...) TG_PRINTF(2, 3);
bool tgi_onnx_ok(const tgi_onnx_call *call);

/* Lists live as long as the trace. One that is absent has NULL items. */
typedef struct tgi_onnx_integers {
    const int64_t *items;
    int count;
} tgi_onnx_integers;

typedef struct tgi_onnx_reals {
    const double *items;
    int count;
} tgi_onnx_reals;

/* Attributes. One of another type is an error. */

const tgi_onnx_attribute *tgi_onnx_attribute_of(const tgi_onnx_call *call, const char *name);
int64_t tgi_onnx_integer(const tgi_onnx_call *call, const char *name, int64_t fallback);
double tgi_onnx_real(const tgi_onnx_call *call, const char *name, double fallback);
const char *tgi_onnx_string(const tgi_onnx_call *call, const char *name, const char *fallback);
tgi_onnx_integers tgi_onnx_integer_list(const tgi_onnx_call *call, const char *name);
tgi_onnx_reals tgi_onnx_real_list(const tgi_onnx_call *call, const char *name);
/* The index of a string among `choices`, which end with NULL. The first is the default. */
int tgi_onnx_choice(const tgi_onnx_call *call, const char *name, const char *const *choices);
/* The dtype that an element type stands for. Any other type is refused by name. */
tg_dtype tgi_onnx_dtype_attribute(const tgi_onnx_call *call, const char *name, tg_dtype fallback);
/* `axis`, which may count from the end, as one of `rank` axes. 0 after an error. */
int tgi_onnx_axis(const tgi_onnx_call *call, int64_t axis, int rank);

/*
 * Operands whose values decide the graph's structure. They must be constants, follow from known
 * sizes, or come from inputs that have samples. A none gives an absent list.
 */

tgi_onnx_integers tgi_onnx_known_integers(const tgi_onnx_call *call, tg_var operand);
tgi_onnx_reals tgi_onnx_known_reals(const tgi_onnx_call *call, tg_var operand);
/* The attribute `name` of older opsets, or else that input. */
tgi_onnx_integers tgi_onnx_integer_setting(const tgi_onnx_call *call, const char *name, int input);
/* The values of a small operand if it happens to be constant, and else an absent list. */
tgi_onnx_reals tgi_onnx_constant_reals(tg_var operand);

/*
 * Operands that give sizes. These are integers or symbolic where they can be, and else a run binds
 * them, as with `tg_dim_from_var`. So do the arithmetic on Vars, and ask for the size last.
 */

/* From one integer. A negative one is an error unless it is known or symbolic. */
tg_dim tgi_onnx_size(const tgi_onnx_call *call, tg_var operand);
/* From a vector of up to TG_MAX_RANK. */
tg_shape tgi_onnx_shape(const tgi_onnx_call *call, tg_var operand);
/* The reverse: an i64 vector. */
tg_var tgi_onnx_shape_value(tg_trace *trace, const tg_shape *shape);

/* Weights. */

/* What the file says of an operand that is an initializer or a Constant; else NULL. */
const tgi_onnx_tensor *tgi_onnx_stored(const tgi_onnx_call *call, tg_var operand);
/*
 * Binds a constant `tensor` that was made from the stored `operand`, as the field `field` of that
 * weight's layer, such as "scales". It takes over the caller's reference; NULL passes through.
 */
tg_var tgi_onnx_bind(const tgi_onnx_call *call, tg_var operand, const char *field,
                     tg_tensor *tensor);
/*
 * `x [..., k]` times `matrix [k, n]`, or its transpose. A stored float matrix becomes a layer's
 * weight [n, k], which can be quantized.
 */
tg_var tgi_onnx_multiply(const tgi_onnx_call *call, tg_var x, tg_var matrix, bool is_transposed);

/* The operator that made an operand, for lowerings that take in several nodes; else NULL. */
const tgi_onnx_call *tgi_onnx_producer(const tgi_onnx_call *call, tg_var operand);

#endif
