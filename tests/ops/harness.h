/*
 * Tests of ops. A test builds on `trace` and states what it expects. It is traced with known sizes,
 * with symbolic sizes and with constants, and each graph runs both by reference and compiled.
 *
 * An array is written "f32[2,2] 1 2 nan -inf". Without values it is random.
 */
#ifndef TESTS_OPS_HARNESS_H
#define TESTS_OPS_HARNESS_H

#include "support/support.h"

extern tg_arena *arena;
extern tg_trace *trace;

tg_view array(const char *text);

/* An operand. Any of its sizes but 1 may be symbolic. */
tg_var given(const char *text);
tg_var given_view(tg_view values);
/* An operand whose sizes are always known. */
tg_var fixed(const char *text);
tg_var fixed_view(tg_view values);

/* The dtype and shape match. Floats are right to a few roundings, and all else is exact. */
#define expect(var, text) expect_at(var, array(text), -1, HERE)
/* As `expect`, by `assert_close`. */
#define expect_close(var, view, tolerance) expect_at(var, view, tolerance, HERE)
void expect_at(tg_var var, tg_view values, double tolerance, place where);

/* The same as `expect_close`, against another Var. */
#define expect_alike(var, other, tolerance) expect_alike_at(var, other, tolerance, HERE)
void expect_alike_at(tg_var var, tg_var other, double tolerance, place where);

/* Compiles the trace's graphs with this precision. It is reset for each test. */
extern tg_precision precision;

#define op_test(function)                                                                          \
    { #function, run_op_test, NULL, NULL, &(op_test_body){function }, }
typedef struct op_test_body {
    void (*build)(void);
} op_test_body;
void run_op_test(void **state);

/* For plain cmocka tests. Each evaluates `expression` on a new trace. */

/* Tracing fails. */
#define assert_refused(expression, code, text)                                                     \
    (begin_trace(), (void)(expression), check_refused(code, text, HERE))
/* Tracing works, and the run fails. Sizes are symbolic. */
#define assert_run_fails(expression, code, text)                                                   \
    (begin_symbolic_trace(), check_run_fails(expression, code, text, HERE))

void begin_trace(void);
void begin_symbolic_trace(void);
void end_trace(void);
void check_refused(tg_code code, const char *text, place where);
void check_run_fails(tg_var var, tg_code code, const char *text, place where);

#endif
