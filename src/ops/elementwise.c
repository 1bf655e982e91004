/* The elementwise nodes: their table, inference and reference kernel. */
#include "ops/formulas.h"
#include "ops/rules.h"

enum { MAX_ARITY = 3 };

/* A formula over arrays of an exact dtype. `to` may be either operand. */
typedef void loop(void *to, const void *first, const void *second, int64_t count);

#define LOOP(function, arity, type, result_type, formula)                                          \
    static inline void function(void *to, const void *first, const void *second, int64_t count) {  \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const type a = ((const type *)first)[i];                                               \
            const type b = (arity) > 1 ? ((const type *)second)[i] : 0;                            \
            (void)a, (void)b;                                                                      \
            ((result_type *)to)[i] = (result_type)(formula);                                       \
        }                                                                                          \
    }
#define LOOPS(id, name, arity, traits, on_reals, on_signed, on_unsigned)                           \
    LOOP(name##_reals, arity, double, double, on_reals)                                            \
    LOOP(name##_signed, arity, int64_t, uint64_t, on_signed)                                       \
    LOOP(name##_unsigned, arity, uint64_t, uint64_t, on_unsigned)
TGI_FORMULAS(LOOPS)

typedef struct formula {
    unsigned traits;
    loop *on_reals, *on_signed, *on_unsigned;
} formula;

/* A loop that no dtype reaches is left out, and so is never compiled. */
#define FORMULA(id, name, arity, traits, ...)                                                      \
    [TGI_##                                                                                        \
        id] = {traits, (traits)&TGI_TAKES_FLOATS ? name##_reals : NULL,                            \
               (traits)&TGI_TAKES_INTEGERS && !((traits)&TGI_IGNORES_SIGN) ? name##_signed : NULL, \
               (traits)&TGI_TAKES_INTEGERS ? name##_unsigned : NULL},
static const formula formulas[TGI_ELEMENTWISE_COUNT] = {
    [TGI_CAST] = {TGI_TAKES_ALL}, [TGI_WHERE] = {TGI_TAKES_ALL}, TGI_FORMULAS(FORMULA)};

unsigned tgi_elementwise_traits(tgi_elementwise_id id) {
    return formulas[id].traits;
}

/* Consecutive results, from operands that each have a stride. */
typedef struct span {
    tgi_elementwise_id id;
    int arity;
    tg_dtype operand_dtype, result_dtype;
    const char *operands[MAX_ARITY];
    int64_t strides[MAX_ARITY];
    char *result;
    int64_t count;
} span;

static void load(const span *s, int operand, int64_t first, int64_t count, tgi_chunk *chunk) {
    const int64_t stride = s->strides[operand];
    const int64_t size = (int64_t)tg_dtype_size(s->operand_dtype);
    tgi_convert(chunk, tgi_exact(s->operand_dtype), 1, s->operands[operand] + first * stride * size,
                s->operand_dtype, stride, count);
    for (int64_t i = 0; s->operand_dtype == TG_BOOL && i < count; i++)
        chunk->bits[i] = -chunk->bits[i];
}

static void run_formula(const span *s) {
    const formula *row = &formulas[s->id];
    const tg_dtype exact = tgi_exact(s->operand_dtype);
    loop *const apply = exact == TG_F64                     ? row->on_reals
                        : exact == TG_I64 && row->on_signed ? row->on_signed
                                                            : row->on_unsigned;
    const int64_t result_size = (int64_t)tg_dtype_size(s->result_dtype);
    if (s->operand_dtype == exact && s->result_dtype == exact && s->strides[0] == 1 &&
        s->strides[s->arity - 1] == 1) {
        apply(s->result, s->operands[0], s->operands[1], s->count);
        return;
    }
    tgi_chunk a;
    tgi_chunk b;
    for (int64_t first = 0; first < s->count; first += TGI_CHUNK) {
        const int64_t count = tgi_min(TGI_CHUNK, s->count - first);
        load(s, 0, first, count, &a);
        if (s->arity > 1 && (s->strides[1] || !first))
            load(s, 1, first, count, &b);
        apply(&a, &a, &b, count);
        tgi_convert(s->result + first * result_size, s->result_dtype, 1, &a, exact, 1, count);
    }
}

/* It has no branch, which conditions that are data would mislead. */
static inline __attribute__((always_inline)) void select_elements(const span *s, size_t size) {
    const char *condition = s->operands[0], *a = s->operands[1], *b = s->operands[2];
    const int64_t strides[] = {s->strides[0], s->strides[1] * (int64_t)size,
                               s->strides[2] * (int64_t)size};
    char *const end = s->result + s->count * (int64_t)size;
    for (char *to = s->result; to < end; to += size) {
        uint64_t x = 0, y = 0;
        memcpy(&x, a, size);
        memcpy(&y, b, size);
        y ^= (x ^ y) & -(uint64_t)(*condition != 0);
        memcpy(to, &y, size);
        condition += strides[0];
        a += strides[1];
        b += strides[2];
    }
}

static void run_where(const span *s) {
    const size_t size = tg_dtype_size(s->result_dtype);
    /* A constant size makes each copy one instruction. */
    if (size == 8)
        select_elements(s, 8);
    else if (size == 4)
        select_elements(s, 4);
    else if (size == 2)
        select_elements(s, 2);
    else
        select_elements(s, 1);
}

static void run_span(const span *s) {
    if (s->id == TGI_CAST)
        tgi_convert(s->result, s->result_dtype, 1, s->operands[0], s->operand_dtype, s->strides[0],
                    s->count);
    else if (s->id == TGI_WHERE)
        run_where(s);
    else
        run_formula(s);
}

void tgi_elementwise_run(tgi_elementwise_id id, tg_dtype operand_dtype, const void *const *operands,
                         tg_dtype result_dtype, void *result, int64_t count) {
    span s = {.id = id,
              .arity = tgi_elementwise_op(id)->min_inputs,
              .operand_dtype = operand_dtype,
              .result_dtype = result_dtype,
              .strides = {1, 1, 1},
              .result = result,
              .count = count};
    for (int i = 0; i < MAX_ARITY; i++)
        s.operands[i] = operands[i < s.arity ? i : 0];
    run_span(&s);
}

static bool elementwise_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const int64_t count = tgi_view_count(call->outputs);
    if (!count)
        return true;
    const int arity = call->input_count;
    tg_view views[1 + MAX_ARITY] = {call->outputs[0]};
    for (int i = 0; i < MAX_ARITY; i++)
        views[1 + i] = tgi_view_broadcast(&call->inputs[i < arity ? i : 0], call->outputs);
    tgi_views_simplify(views, 1 + MAX_ARITY);
    const int last = views[0].rank - 1;
    span s = {.id = tgi_elementwise_id_of(call->op),
              .arity = arity,
              .operand_dtype = call->inputs[arity - 1].dtype,
              .result_dtype = views[0].dtype,
              .count = views[0].shape[last]};
    for (int64_t row = 0; row < count / s.count; row++) {
        for (int i = 0; i < MAX_ARITY; i++) {
            s.operands[i] = tgi_lane(&views[1 + i], last, row);
            s.strides[i] = views[1 + i].strides[last];
        }
        s.result = tgi_view_at(&views[0], row * s.count);
        run_span(&s);
    }
    return true;
}

static bool infer_broadcast(const tg_inference *inference, tg_dtype dtype, tg_error *err) {
    tg_shape shape = {0};
    for (int i = 0; i < inference->input_count; i++)
        if (!tgi_broadcast_shapes(inference->trace, &shape, &inference->inputs[i]->shape))
            return tgi_refuse(err, "shapes do not broadcast");
    return tgi_infer_result(inference, dtype, &shape);
}

static bool infer_formula(const tg_inference *inference, tg_error *err) {
    const unsigned traits = ((const formula *)inference->op->data)->traits;
    const tg_dtype dtype = inference->inputs[0]->dtype;
    if (inference->inputs[inference->input_count - 1]->dtype != dtype)
        return tgi_refuse(err, "dtypes differ");
    const unsigned needed = tg_dtype_is_float(dtype) ? TGI_TAKES_FLOATS
                            : dtype == TG_BOOL       ? TGI_TAKES_BOOLS
                                                     : TGI_TAKES_INTEGERS;
    if (!(traits & needed))
        return tg_fail(err, TG_ERROR_SHAPE, "not defined for %s", tg_dtype_name(dtype));
    return infer_broadcast(inference, traits & TGI_GIVES_BOOLS ? TG_BOOL : dtype, err);
}

static bool infer_cast(const tg_inference *inference, tg_error *err) {
    return infer_broadcast(inference, (tg_dtype)inference->attrs[0].integer, err);
}

static bool infer_where(const tg_inference *inference, tg_error *err) {
    if (inference->inputs[0]->dtype != TG_BOOL)
        return tgi_refuse(err, "the condition must be bool");
    if (inference->inputs[1]->dtype != inference->inputs[2]->dtype)
        return tgi_refuse(err, "dtypes differ");
    return infer_broadcast(inference, inference->inputs[1]->dtype, err);
}

static const tg_attr_spec cast_attrs[] = {{"dtype", TG_ATTR_DTYPE}};

#define MEMBERS(id, text, arity, infer_function)                                                   \
    .name = (text), TGI_INPUTS(arity, arity), .infer = (infer_function),                           \
    .kernel = elementwise_kernel, .gradient = tgi_elementwise_gradient,                            \
    .batch = tgi_batch_elementwise, .data = &formulas[id]
#define OP(id, name, arity, ...) [TGI_##id] = {MEMBERS(TGI_##id, #name, arity, infer_formula)},
static const tg_op ops[TGI_ELEMENTWISE_COUNT] = {
    [TGI_CAST] = {MEMBERS(TGI_CAST, "cast", 1, infer_cast), TGI_ATTRS(cast_attrs)},
    [TGI_WHERE] = {MEMBERS(TGI_WHERE, "where", 3, infer_where)},
    TGI_FORMULAS(OP)};

const tg_op *tgi_elementwise_op(tgi_elementwise_id id) {
    return &ops[id];
}

tgi_elementwise_id tgi_elementwise_id_of(const tg_op *op) {
    return op->kernel == elementwise_kernel
               ? (tgi_elementwise_id)((const formula *)op->data - formulas)
               : TGI_ELEMENTWISE_COUNT;
}
