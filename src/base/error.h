/* The error rule, and arithmetic that cannot overflow unnoticed. */
#ifndef TGI_BASE_ERROR_H
#define TGI_BASE_ERROR_H

#include <tgraph/base.h>

/* Opens a public function: returns `failure` if `err` is set, and makes `err` non-NULL. */
#define TGI_ENTER(err, failure)                                                                    \
    tg_error discarded_error;                                                                      \
    discarded_error.code = TG_OK;                                                                  \
    (err) = (err) ? (err) : &discarded_error;                                                      \
    if ((err)->code)                                                                               \
    return failure

/* The static analyzer cannot see that the function returns false. */
#define tg_fail(...) ((void)(tg_fail)(__VA_ARGS__), tgi_false())
static inline bool tgi_false(void) {
    return false;
}

#define TGI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Puts "<text>: " before the message of an error that is set. Returns false. */
bool tgi_error_prefix(tg_error *err, const char *format, ...) TG_PRINTF(2, 3);

/* Fails with "`function`: `argument` is NULL" unless `pointer` is set. */
static inline bool tgi_require(const void *pointer, const char *function, const char *argument,
                               tg_error *err) {
    return pointer || tg_fail(err, TG_ERROR_ARGUMENT, "%s: %s is NULL", function, argument);
}
#define TGI_REQUIRE(pointer, err) tgi_require(pointer, __func__, #pointer, err)

/* These return false on overflow. */
static inline bool tgi_add(int64_t a, int64_t b, int64_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}
static inline bool tgi_mul(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

static inline int64_t tgi_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}
static inline int64_t tgi_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}
static inline int64_t tgi_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}
static inline int64_t tgi_round_up(int64_t a, int64_t multiple) {
    return tgi_ceil_div(a, multiple) * multiple;
}

#endif
