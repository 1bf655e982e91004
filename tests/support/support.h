/* What every test uses. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <tgraph/tgraph.h>

#include "system.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Where a check was written. */
typedef struct place {
    const char *file;
    int line;
} place;
#define HERE ((place){__FILE__, __LINE__})

#define assert_ok(err) check_ok(err, HERE)
void check_ok(const tg_error *err, place where);

/* The error has `code` and its message holds `text`. It is then cleared. */
#define assert_error(err, code, text) check_error(err, code, text, HERE)
void check_error(tg_error *err, tg_code code, const char *text, place where);

/*
 * The shapes are equal, and each element is within `tolerance * (1 + |expected|)`. NaN matches only
 * NaN, and an infinity only itself.
 */
#define assert_close(actual, expected, tolerance) check_close(actual, expected, tolerance, HERE)
void check_close(tg_view actual, tg_view expected, double tolerance, place where);

/* As `assert_close`, against the listed numbers in row-major order. */
#define assert_values(actual, tolerance, ...)                                                      \
    check_values(actual, (const double[]){__VA_ARGS__}, TG_COUNT_OF(double, __VA_ARGS__),          \
                 tolerance, HERE)
void check_values(tg_view actual, const double *expected, int count, double tolerance, place where);

/* The dtypes, the shapes and every bit are equal. */
#define assert_same_bits(actual, expected) check_same_bits(actual, expected, HERE)
void check_same_bits(tg_view actual, tg_view expected, place where);

/* Seeded random numbers. */
uint64_t random_bits(uint64_t *seed);
/* From `low` to `high`, both included. */
int64_t random_between(uint64_t *seed, int64_t low, int64_t high);
/* Values for the dtype and shape of `info`: floats in [-1, 1), integers in [0, 100), or bools. */
tg_view random_view(tg_arena *arena, uint64_t *seed, tg_view info);

/* Counts allocations and live blocks, and fails the allocation numbered `fail_at` (from 1). */
typedef struct counting_allocator {
    _Atomic int64_t calls, live;
    int64_t fail_at;
} counting_allocator;
tg_allocator allocator_of(counting_allocator *counter);

/*
 * Runs `scenario` with its first allocation failing, then its second, and so on until it succeeds.
 * Each failure must give TG_ERROR_MEMORY and leak nothing. Returns how many were failed.
 */
int64_t fail_each_allocation(void (*scenario)(tg_allocator allocator, void *context, tg_error *err),
                             void *context);

/* A path in a folder that is removed when the program ends. Valid for the next seven calls. */
const char *scratch_path(const char *name);
void write_file(const char *path, const void *bytes, size_t size);

/* cmocka fixtures that put a new arena in `*state`. */
int arena_setup(void **state);
int arena_teardown(void **state);
#define arena_test(function) cmocka_unit_test_setup_teardown(function, arena_setup, arena_teardown)

#endif
