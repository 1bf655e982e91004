/* How a symbolic dimension is held: a polynomial over atoms, in one canonical order. */
#ifndef TGI_GRAPH_EXPRESSION_H
#define TGI_GRAPH_EXPRESSION_H

#include "graph/dim.h"

enum { TGI_MAX_FACTORS = 8, TGI_MAX_TERMS = 16 };

typedef struct tg_expression tgi_expression;

/* All but a sum are atoms. */
typedef enum tgi_expression_kind {
    TGI_SUM,
    TGI_SYMBOL,
    TGI_QUOTIENT,
    TGI_LEAST,
    TGI_GREATEST
} tgi_expression_kind;

typedef struct tgi_monomial {
    int64_t coefficient;
    int count;
    const tgi_expression *atoms[TGI_MAX_FACTORS]; /* by hash; NULL past `count` */
} tgi_monomial;

struct tg_expression {
    tgi_expression_kind kind;
    const char *name; /* of a symbol */
    tg_dim a, b;      /* of the other atoms */
    const tgi_monomial *terms;
    int term_count;

    tgi_dims *owner; /* NULL in the results of failed arithmetic */
    int index;
    int weight; /* atoms in all when written out, which bounds every recursion */
    uint64_t hash;
    bool batched;
    bool nonnegative;
};

/* The dimension with the contents of `wanted`'s first group of fields. */
tg_dim tgi_dims_intern(tgi_dims *dims, tgi_expression wanted);
/* The result of arithmetic that overflows, grows past a limit or mixes two traces. */
tg_dim tgi_dim_too_complex(void);
bool tgi_monomial_is_nonnegative(const tgi_monomial *term);

static inline int64_t tgi_floor_div(int64_t a, int64_t b) {
    if (b == 0 || b == -1)
        return (int64_t)((uint64_t)a * (uint64_t)b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

#endif
