/* Small functions that between them use every op, for the tests of each transform. */
#ifndef TESTS_TRANSFORM_CASES_H
#define TESTS_TRANSFORM_CASES_H

#include "ops/harness.h"

enum { MAX_OPERANDS = 5 };

typedef struct op_case {
    const char *name;
    tg_var (*build)(const tg_var *x);
    /* As for `array`. One that starts with "=" has sizes that must be known. */
    const char *operands[MAX_OPERANDS];
    bool has_no_gradient;
    const tg_op *op; /* in place of `build`, for an elementwise op */
} op_case;

/* The cases in turn; false past the last. */
bool case_at(size_t index, op_case *found);

int operand_count(const op_case *own);
tg_view operand_values(const op_case *own, int index);
/* An input of the harness's trace, for values like those of that operand. */
tg_var operand_var(const op_case *own, int index, tg_view values);
tg_var build_case(const op_case *own, const tg_var *x);

#endif
