/* Sources, pins and prepared forms. */
#include "support/support.h"

#include "tensor/tensor.h"

enum { SIZE = 4096 };

/* A source whose byte at each offset is that offset's low byte. */
typedef struct counter {
    tgi_source base;
    int reads, made;
    bool broken, destroyed;
} counter;

static bool read_counter(tgi_source *source, uint64_t offset, void *to, size_t size,
                         tg_error *err) {
    ((counter *)source)->reads++;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)to)[i] = (uint8_t)(offset + i);
    return !((counter *)source)->broken || tg_fail(err, TG_ERROR_IO, "broken");
}

static void destroy_counter(tgi_source *source) {
    ((counter *)source)->destroyed = true;
}

static const tgi_source_type readable = {read_counter, destroy_counter};
static const tgi_source_type one_way = {NULL, destroy_counter};

static tgi_source *make_form(void *context, tg_error *err) {
    (void)err;
    counter *form = context;
    form->made++;
    form->base.references = 1;
    return &form->base;
}

static void prepare(const tg_tensor *const *parts, int count, uint64_t variant, counter *form,
                    tg_error *err) {
    tgi_source_release(
        tgi_tensor_form(parts, count, form->base.type, variant, make_form, form, err));
}

static tg_tensor *lazy(tg_arena *arena, counter *source, uint64_t offset, tg_error *err) {
    const tg_view info = TG_VIEW(NULL, TG_U16, SIZE / 2);
    return tgi_arena_adopt(
        arena, tgi_tensor_from_source(tgi_arena_heap(arena), &info, &source->base, offset, err),
        err);
}

static size_t used(const tg_arena *arena) {
    return tg_arena_get_usage(arena).used;
}

static void a_source_is_read_when_needed_and_can_be_tried_again(void **state) {
    tg_error err = {0};
    counter source = {{&readable}, .broken = true};
    const tg_tensor *tensor = lazy(*state, &source, 10, &err);
    const size_t before = used(*state);
    assert_int_equal(source.reads, 0);
    assert_null(tg_tensor_view(tensor, &err).data);
    assert_error(&err, TG_ERROR_IO, "broken");
    source.broken = false;
    uint8_t two[2];
    assert_true(tgi_tensor_read_bytes(tensor, 5, two, 2, &err));
    assert_memory_equal(two, "\17\20", 2);
    assert_int_equal(used(*state), before);
    assert_ptr_equal(tg_tensor_view(tensor, &err).data, tg_tensor_view(tensor, &err).data);
    assert_int_equal(source.reads, 3);

    tgi_tensor_retain(tensor);
    tg_arena_reset(*state);
    assert_false(source.destroyed);
    tgi_tensor_release(tensor);
    assert_true(source.destroyed);
}

static void a_mapping_is_used_in_place_if_aligned_and_stays_while_pinned(void **state) {
    static _Alignas(2) char bytes[SIZE + 2];
    tg_error err = {0};
    counter source = {{&readable, .mapped = bytes}};
    counter form = {{&readable}};
    const tg_tensor *parts[] = {lazy(*state, &source, 2, &err), lazy(*state, &source, 1, &err)};
    assert_ptr_equal(tg_tensor_view(parts[0], &err).data, bytes + 2);
    assert_int_equal((uintptr_t)tg_tensor_view(parts[1], &err).data % TGI_ALIGNMENT, 0);
    prepare(parts, 2, 0, &form, &err);
    assert_ok(&err);
    assert_false(source.destroyed);
    tg_arena_reset(*state);
    assert_true(source.destroyed && form.destroyed);
}

static void a_readable_form_replaces_the_plain_bytes(void **state) {
    tg_error err = {0};
    counter source = {{&readable}};
    counter form = {{&readable}};
    const tg_tensor *parts[] = {tg_tensor_constant(*state, TG_VIEW("\0\1\2", TG_U8, 3), &err),
                                lazy(*state, &source, 3, &err)};
    const size_t before = used(*state);
    const uint8_t *pinned = tgi_tensor_pin(parts[1], &err);
    prepare(parts, 2, 7, &form, &err);
    assert_true(source.destroyed);
    assert_int_equal(pinned[0], 3);
    tgi_tensor_unpin(parts[1]);
    assert_true(used(*state) < before + SIZE);
    uint8_t byte = 0;
    assert_true(tgi_tensor_read_bytes(parts[1], 1, &byte, 1, &err));
    assert_int_equal(byte, 4);
    assert_int_equal(form.reads, 1);

    prepare(parts, 2, 7, &form, &err);
    assert_int_equal(form.made, 1);
    assert_null(tgi_tensor_find_form(parts, 2, &readable, 8));
    assert_null(tgi_tensor_find_form(parts, 2, &one_way, 7));
    assert_null(tgi_tensor_find_form(parts + 1, 1, &readable, 7));
    tg_arena_reset(*state);
    assert_true(form.destroyed);
}

static void a_one_way_form_leaves_the_plain_bytes(void **state) {
    tg_error err = {0};
    counter form = {{&one_way}};
    const tg_tensor *tensor = tg_tensor_constant(*state, TG_VIEW("\7", TG_U8, 1), &err);
    prepare(&tensor, 1, 0, &form, &err);
    assert_values(tg_tensor_view(tensor, &err), 0, 7);
    tg_arena_reset(*state);
    assert_true(form.destroyed);
}

static void load_and_prepare(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    counter source = {{&readable, .references = 1}};
    counter form = {{&readable}};
    tg_arena *arena = tg_arena_new(&(tg_arena_options){allocator}, err);
    if (!arena)
        return;
    const tg_tensor *parts[] = {lazy(arena, &source, 0, err),
                                tg_tensor_mutable(arena, TG_VIEW(NULL, TG_U8, 9), err)};
    parts[1] = tg_tensor_constant(arena, tg_tensor_view(parts[1], err), err);
    prepare(parts, 2, 0, &form, err);
    tg_tensor_view(parts[0], err);
    tg_arena_free(arena);
    assert_int_equal(source.base.references, 1);
    assert_int_equal(form.made, form.destroyed);
}

static void failed_allocations_leak_nothing(void **state) {
    (void)state;
    assert_true(fail_each_allocation(load_and_prepare, NULL) >= 10);
}

enum { LARGE = (5 << 20) + 3 };

/* Its bytes count megabytes as well, and the last is missing while it is broken. */
static bool read_large(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)to)[i] = (uint8_t)(offset + i + ((offset + i) >> 20));
    return !((counter *)source)->broken || offset + size <= LARGE ||
           tg_fail(err, TG_ERROR_IO, "broken");
}

static void threads_share_a_large_read_and_report_its_failure(void **state) {
    static const tgi_source_type large = {read_large, destroy_counter};
    static counter source = {{&large}, .broken = true};
    tg_error err = {0};
    const tg_allocator allocator = {0};
    const tg_view info = TG_VIEW(NULL, TG_U8, LARGE);
    tgi_threads *threads = tgi_threads_new(&allocator, 3, &err);
    tg_tensor *tensor =
        tgi_tensor_from_source(tgi_arena_heap(*state), &info, &source.base, 1, &err);
    const size_t before = used(*state);
    assert_null(tgi_tensor_pin_with(tensor, threads, &err));
    assert_error(&err, TG_ERROR_IO, "broken");
    assert_int_equal(used(*state), before);

    source.broken = false;
    void *expected = tg_arena_alloc(*state, LARGE, &err);
    read_large(&source.base, 1, expected, LARGE, &err);
    assert_memory_equal(tgi_tensor_pin_with(tensor, threads, &err), expected, LARGE);
    tgi_tensor_release(tensor);
    tgi_threads_free(threads);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(a_source_is_read_when_needed_and_can_be_tried_again),
        arena_test(a_mapping_is_used_in_place_if_aligned_and_stays_while_pinned),
        arena_test(a_readable_form_replaces_the_plain_bytes),
        arena_test(a_one_way_form_leaves_the_plain_bytes),
        arena_test(threads_share_a_large_read_and_report_its_failure),
        cmocka_unit_test(failed_allocations_leak_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
