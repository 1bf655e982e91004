/* The Var: a value in a trace. */
#ifndef TGRAPH_VAR_H
#define TGRAPH_VAR_H

#include "base.h"

#ifdef __cplusplus
#include <initializer_list>
#endif

TG_BEGIN_DECLS

typedef struct tg_trace tg_trace;

/** One output of one node. */
typedef struct tg_outlet {
    int32_t node;
    int32_t slot;
} tg_outlet;

/**
 * Passed by value, and valid until its trace is finished or freed. A zeroed Var is "none", which
 * optional operands take. After an error every op returns a Var that is good only for passing on.
 */
typedef struct tg_var {
    tg_trace *trace;
    tg_outlet outlet; /**< private if there is no trace */
} tg_var;

/** A literal that takes the other operand's dtype: `tg_mul(x, tg_number(2))`. */
TG_API tg_var tg_number(double value);

/** The zeroed Var. */
static inline tg_var tg_none(void) {
    const tg_var none = {NULL, {0, 0}};
    return none;
}
static inline bool tg_is_none(tg_var var) {
    return !var.trace && !var.outlet.node && !var.outlet.slot;
}

TG_END_DECLS

/** As two arguments, a list of Vars and its length: `tg_concat(TG_VARS(a, b), 0)`. */
#ifdef __cplusplus
template <typename... Vars> char (&tg_vars_counted(Vars...))[sizeof...(Vars)];
#define TG_VARS(...)                                                                               \
    std::initializer_list<tg_var>{__VA_ARGS__}.begin(), int(sizeof tg_vars_counted(__VA_ARGS__))
#else
#define TG_VARS(...) (const tg_var[]){__VA_ARGS__}, TG_COUNT_OF(tg_var, __VA_ARGS__)
#endif
#endif
