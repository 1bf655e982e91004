#include "support.h"

#include "tensor/view.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define FAIL_AT(where, ...)                                                                        \
    do {                                                                                           \
        print_error(__VA_ARGS__);                                                                  \
        print_error("\n");                                                                         \
        _fail((where).file, (where).line);                                                         \
        abort();                                                                                   \
    } while (0)

void check_ok(const tg_error *err, place where) {
    if (err->code)
        FAIL_AT(where, "unexpected error: %s", err->message);
}

void check_error(tg_error *err, tg_code code, const char *text, place where) {
    if (err->code != code || !strstr(err->message, text))
        FAIL_AT(where, "expected error %d with \"%s\", got %d: %s", code, text, err->code,
                err->code ? err->message : "none");
    *err = (tg_error){0};
}

static void check_shapes(const tg_view *actual, const tg_view *expected, place where) {
    if (!actual->dtype || !tgi_view_same_shape(actual, expected))
        FAIL_AT(where, "got %s, expected %s", tgi_view_name(actual).text,
                tgi_view_name(expected).text);
}

void check_close(tg_view actual, tg_view expected, double tolerance, place where) {
    check_shapes(&actual, &expected, where);
    const int64_t count = tg_view_count(actual);
    for (int64_t i = 0; i < count; i++) {
        const double got = tg_view_get(actual, i);
        const double wanted = tg_view_get(expected, i);
        const bool close = isfinite(wanted) ? fabs(got - wanted) <= tolerance * (1 + fabs(wanted))
                                            : got == wanted || (isnan(got) && isnan(wanted));
        if (!close)
            FAIL_AT(where, "element %lld of %s is %.9g, expected %.9g", (long long)i,
                    tgi_view_name(&actual).text, got, wanted);
    }
}

void check_values(tg_view actual, const double *expected, int count, double tolerance,
                  place where) {
    if (tg_view_count(actual) != count)
        FAIL_AT(where, "got %s, expected %d elements", tgi_view_name(&actual).text, count);
    check_close(actual, tg_view_of(expected, TG_F64, actual.rank, actual.shape), tolerance, where);
}

void check_same_bits(tg_view actual, tg_view expected, place where) {
    check_shapes(&actual, &expected, where);
    if (actual.dtype != expected.dtype)
        FAIL_AT(where, "got %s, expected %s", tg_dtype_name(actual.dtype),
                tg_dtype_name(expected.dtype));
    const int64_t count = tg_view_count(actual);
    for (int64_t i = 0; i < count; i++)
        if (memcmp(tgi_view_at(&actual, tgi_view_offset(&actual, actual.rank, i)),
                   tgi_view_at(&expected, tgi_view_offset(&expected, expected.rank, i)),
                   tg_dtype_size(actual.dtype)) != 0)
            FAIL_AT(where, "element %lld of %s is %.17g, expected %.17g", (long long)i,
                    tgi_view_name(&actual).text, tg_view_get(actual, i), tg_view_get(expected, i));
}

/* SplitMix64. */
uint64_t random_bits(uint64_t *seed) {
    uint64_t bits = *seed += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

int64_t random_between(uint64_t *seed, int64_t low, int64_t high) {
    return low + (int64_t)(random_bits(seed) % (uint64_t)(high - low + 1));
}

tg_view random_view(tg_arena *arena, uint64_t *seed, tg_view info) {
    tg_error err = {0};
    void *data = tg_arena_alloc(arena, tgi_view_bytes(&info), &err);
    assert_ok(&err);
    const tg_view view = tg_view_of(data, info.dtype, info.rank, info.shape);
    const int64_t count = tgi_view_count(&view);
    for (int64_t i = 0; i < count; i++) {
        const double value = tg_dtype_is_float(view.dtype)
                                 ? (double)(random_bits(seed) >> 11) * 0x1p-52 - 1
                                 : (double)random_between(seed, 0, view.dtype == TG_BOOL ? 1 : 99);
        tgi_convert(tgi_view_at(&view, i), view.dtype, 1, &value, TG_F64, 1, 1);
    }
    return view;
}

static void *count_and_reallocate(void *context, void *block, size_t size) {
    counting_allocator *counter = context;
    if (!size) {
        counter->live--;
        free(block);
        return NULL;
    }
    if (++counter->calls == counter->fail_at)
        return NULL;
    counter->live += !block;
    return realloc(block, size);
}

tg_allocator allocator_of(counting_allocator *counter) {
    return (tg_allocator){count_and_reallocate, counter};
}

int64_t fail_each_allocation(void (*scenario)(tg_allocator allocator, void *context, tg_error *err),
                             void *context) {
    for (int64_t turn = 1;; turn++) {
        counting_allocator counter = {.fail_at = turn};
        tg_error err = {0};
        scenario(allocator_of(&counter), context, &err);
        if (counter.live)
            FAIL_AT(HERE, "failing allocation %lld leaks %lld blocks", (long long)turn,
                    (long long)counter.live);
        if (counter.calls < turn) {
            assert_ok(&err);
            print_message("[ FAULTS   ] %lld allocations\n", (long long)turn - 1);
            return turn - 1;
        }
        if (err.code != TG_ERROR_MEMORY || !strstr(err.message, "out of memory"))
            FAIL_AT(HERE, "failing allocation %lld gives %s", (long long)turn,
                    err.code ? err.message : "no error");
    }
}

const char *scratch_path(const char *name) {
    static char paths[8][1024];
    static unsigned calls;
    static const char *scratch_folder;
    if (!scratch_folder)
        scratch_folder = make_scratch_folder();
    char *path = paths[calls++ % COUNT(paths)];
    snprintf(path, sizeof paths[0], "%s/%s", scratch_folder, name);
    return path;
}

void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

int arena_setup(void **state) {
    *state = tg_arena_new(NULL, NULL);
    return *state ? 0 : -1;
}

int arena_teardown(void **state) {
    tg_arena_free(*state);
    return 0;
}
