/* Symbolic dimensions and shapes. */
#ifndef TGRAPH_DIM_H
#define TGRAPH_DIM_H

#include "tensor.h"

TG_BEGIN_DECLS

/**
 * An integer, or an expression over a trace's symbols. It is valid as long as that trace or its
 * graph is. Arithmetic that fails gives a dimension that any op reports as an error.
 */
typedef struct tg_dim {
    int64_t value;                    /**< the size, if `tg_dim_is_known` */
    const struct tg_expression *form; /**< private */
} tg_dim;

/** Sizes, outermost first. TG_SHAPE makes one. */
typedef struct tg_shape {
    int rank;
    tg_dim dims[TG_MAX_RANK];
} tg_shape;

/** An integer as a dimension, which any trace takes. */
static inline tg_dim tg_dim_of(int64_t value) {
    const tg_dim dim = {value, NULL};
    return dim;
}
/** Whether it is an integer, which `value` then holds. */
static inline bool tg_dim_is_known(tg_dim dim) {
    return !dim.form;
}
/** Whether the two are equal whatever the symbols are. */
TG_API bool tg_dim_equal(tg_dim a, tg_dim b);

/* Arithmetic. Operands that have symbols must be of one trace. */

TG_API tg_dim tg_dim_add(tg_dim a, tg_dim b);
TG_API tg_dim tg_dim_sub(tg_dim a, tg_dim b);
TG_API tg_dim tg_dim_mul(tg_dim a, tg_dim b);
/**
 * Rounds down. A divisor that cancels, as in `8*n / n`, is gone; dividing by any other 0 gives 0.
 */
TG_API tg_dim tg_dim_div(tg_dim a, tg_dim b);
TG_API tg_dim tg_dim_min(tg_dim a, tg_dim b);
TG_API tg_dim tg_dim_max(tg_dim a, tg_dim b);

/** Writes text such as "2*batch+1" as `snprintf` does. */
TG_API size_t tg_dim_format(tg_dim dim, char *buffer, size_t size);

/** Copies `dims`. A rank past TG_MAX_RANK is an error of the op that is given the shape. */
TG_API tg_shape tg_shape_of(int rank, const tg_dim *dims);
/** The number of elements. */
TG_API tg_dim tg_shape_count(tg_shape shape);

TG_END_DECLS

/*
 * TG_DIM(x) makes a dimension of an integer or a dimension, and TG_SHAPE(batch, 784) a shape of
 * one to eight of either. TG_SCALAR is the shape of rank 0.
 */
#define TG_SCALAR tg_shape_of(0, NULL)

static inline tg_dim tg_dim_itself(tg_dim dim) {
    return dim;
}

#ifdef __cplusplus
static inline tg_dim tg_dim_itself(int64_t value) {
    return tg_dim_of(value);
}
template <typename... Dims> inline tg_shape tg_shape_of_dims(Dims... dims) {
    const tg_dim list[] = {tg_dim_itself(dims)...};
    return tg_shape_of(sizeof...(dims), list);
}
#define TG_DIM(x) tg_dim_itself(x)
#define TG_SHAPE(...) tg_shape_of_dims(__VA_ARGS__)
#else
#define TG_DIM(x) _Generic((x), tg_dim : tg_dim_itself, default : tg_dim_of)(x)
#define TG_SHAPE(...) TG_SHAPE_PADDED_(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0)
/* The padding fills the unused dimensions, and leaves as many arguments over as were given. */
#define TG_SHAPE_PADDED_(a, b, c, d, e, f, g, h, ...)                                              \
    ((tg_shape){                                                                                   \
        TG_COUNT_OF(int64_t, __VA_ARGS__),                                                         \
        {TG_DIM(a), TG_DIM(b), TG_DIM(c), TG_DIM(d), TG_DIM(e), TG_DIM(f), TG_DIM(g), TG_DIM(h)}})
#endif
#endif
