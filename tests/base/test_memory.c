/* Pools, arrays, tables, the writer and errors. */
#include "support/support.h"

#include "base/table.h"
#include "base/writer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void sizes_that_overflow_are_refused(void **state) {
    (void)state;
    tg_error err = {0};
    tgi_pool pool = {0};
    assert_null(tgi_alloc(&pool.allocator, SIZE_MAX / 2 + 2, 2, &err));
    assert_error(&err, TG_ERROR_MEMORY, "out of memory");
    assert_null(tgi_alloc_aligned(&pool.allocator, SIZE_MAX - 8, &err));
    assert_error(&err, TG_ERROR_MEMORY, "out of memory");
    assert_null(tgi_pool_alloc(&pool, SIZE_MAX, 1, &err));
    assert_error(&err, TG_ERROR_MEMORY, "out of memory");
}

/* A set of strings whose hashes collide often. */
static void intern_numbers(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tgi_pool pool = {.allocator = allocator};
    TGI_ARRAY(const char *) names = {0};
    tgi_table table = {0};
    for (size_t i = 0; i < 500 && !err->code; i++) {
        const char *name = tgi_pool_format(&pool, err, "%zu", i);
        if (TGI_PUSH(&allocator, &names, name, err))
            tgi_table_add(&table, &allocator, i % 100, i, err);
    }
    for (uint64_t hash = 0; hash <= 100 && names.items && !err->code; hash++) {
        size_t found = 0;
        for (size_t probe = 0, i = 0; tgi_table_next(&table, hash, &probe, &i); found++)
            assert_int_equal(strtoul(names.items[i], NULL, 10) % 100, hash);
        assert_int_equal(found, hash < 100 ? 5 : 0);
    }
    tgi_table_free(&table, &allocator);
    tgi_free(&allocator, names.items);
    tgi_pool_clear(&pool);
}

static void containers_work_and_survive_failed_allocations(void **state) {
    (void)state;
    assert_true(fail_each_allocation(intern_numbers, NULL) > 10);
}

static void the_writer_cuts_as_snprintf_does(void **state) {
    (void)state;
    char text[6];
    tgi_writer writer = tgi_writer_on(text, sizeof text);
    tgi_write(&writer, "abc");
    tgi_write(&writer, "%d", 1234);
    tgi_write(&writer, "more");
    assert_string_equal(text, "abc12");
    assert_int_equal(writer.length, 11);
}

static void reals_are_short_and_read_back(void **state) {
    (void)state;
    char text[40];
    tgi_writer writer = tgi_writer_on(text, sizeof text);
    tgi_write_real(&writer, 0.1);
    assert_string_equal(text, "0.1");
    uint64_t seed = 1;
    for (int i = 0; i < 500; i++) {
        const double value =
            ldexp((double)random_bits(&seed), (int)random_between(&seed, -1130, 950));
        writer = tgi_writer_on(text, sizeof text);
        tgi_write_real(&writer, value);
        assert_true(strtod(text, NULL) == value);
    }
}

static void the_first_error_stays_and_takes_prefixes(void **state) {
    (void)state;
    tg_error err = {0};
    tgi_error_prefix(&err, "nothing");
    assert_ok(&err);
    tg_fail(&err, TG_ERROR_SHAPE, "first");
    tg_fail(&err, TG_ERROR_IO, "second");
    tgi_error_prefix(&err, "layer %d", 3);
    assert_string_equal(err.message, "layer 3: first");
    assert_error(&err, TG_ERROR_SHAPE, "first");
    bool (*const unchecked)(tg_error *, tg_code, const char *, ...) = tg_fail;
    unchecked(&err, TG_ERROR_IO, NULL);
    assert_error(&err, TG_ERROR_IO, "failed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_that_overflow_are_refused),
        cmocka_unit_test(containers_work_and_survive_failed_allocations),
        cmocka_unit_test(the_writer_cuts_as_snprintf_does),
        cmocka_unit_test(reals_are_short_and_read_back),
        cmocka_unit_test(the_first_error_stays_and_takes_prefixes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
