#include "support/support.h"

#include "base/heap.h"

#include <pthread.h>
#include <string.h>

static void blocks_are_zeroed_and_aligned_after_a_reset_too(void **state) {
    tg_error err = {0};
    for (int round = 0; round < 2; round++) {
        for (size_t size = 0; size < 300000; size = size * 3 + 1) {
            unsigned char *block = tg_arena_alloc(*state, size, &err);
            assert_ok(&err);
            assert_int_equal((uintptr_t)block % _Alignof(max_align_t), 0);
            for (size_t i = 0; i < size; i++)
                assert_int_equal(block[i], 0);
            memset(block, 0xff, size);
        }
        tg_arena_reset(*state);
    }
}

static void usage_rises_and_falls_and_keeps_its_peak(void **state) {
    const size_t empty = tg_arena_get_usage(*state).used;
    assert_non_null(tg_tensor_mutable(*state, TG_VIEW(NULL, TG_F32, 1000, 1000), NULL));
    assert_in_range(tg_arena_get_usage(*state).used, 4000000, 4010000);
    tg_arena_reset(*state);
    assert_int_equal(tg_arena_get_usage(*state).used, empty);
    assert_in_range(tg_arena_get_usage(*state).peak, 4000000, 4010000);
}

static void bad_requests_are_refused(void **state) {
    tg_error err = {0};
    assert_null(tg_arena_alloc(*state, SIZE_MAX, &err));
    assert_null(tg_arena_alloc(*state, 1, &err));
    assert_error(&err, TG_ERROR_MEMORY, "out of memory");
    assert_null(tg_arena_alloc(NULL, 1, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "arena is NULL");
    assert_false(tg_arena_defer(*state, NULL, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "cleanup is NULL");
    tg_arena_reset(NULL);
    tg_arena_free(NULL);
}

static char cleaned[8];

static void note(void *letter) {
    cleaned[strlen(cleaned)] = *(const char *)letter;
}

static void defer_another(void *arena) {
    tg_arena_defer(arena, note, "b", NULL);
}

static void cleanups_run_once_and_last_first(void **state) {
    tg_error failed = {.code = TG_ERROR_IO};
    assert_true(tg_arena_defer(*state, note, "a", NULL));
    assert_true(tg_arena_defer(*state, defer_another, *state, NULL));
    assert_true(tg_arena_defer(*state, note, "c", NULL));
    assert_false(tg_arena_defer(*state, note, "d", &failed));
    tg_arena_reset(*state);
    tg_arena_reset(*state);
    assert_string_equal(cleaned, "dcba");
}

static void a_fixed_buffer_holds_everything(void **state) {
    (void)state;
    static char buffer[1 << 16];
    counting_allocator counter = {0};
    tg_error err = {0};
    tg_arena_options options = {allocator_of(&counter), buffer + 1, 100};
    assert_null(tg_arena_new(&options, &err));
    assert_error(&err, TG_ERROR_MEMORY, "a buffer of 100 bytes");

    options.buffer_size = sizeof buffer - 1;
    tg_arena *arena = tg_arena_new(&options, &err);
    for (int round = 0; round < 3; round++) {
        const tg_view zeros = TG_VIEW(NULL, TG_U8, 60000);
        const char *data = tg_tensor_view(tg_tensor_mutable(arena, zeros, &err), &err).data;
        assert_ok(&err);
        assert_in_range(data, buffer, buffer + sizeof buffer - 60000);
        assert_null(tg_tensor_mutable(arena, zeros, &err));
        assert_error(&err, TG_ERROR_MEMORY, "the arena's buffer has no room");
        tg_arena_reset(arena);
    }
    tg_arena_free(arena);
    assert_int_equal(counter.calls, 0);
}

typedef struct churn {
    tgi_heap *heap;
    uint64_t seed;
    int64_t largest;
    bool intact;
} churn;

/* Each block is filled with its slot's number, so blocks that overlap are noticed. */
static void *allocate_and_free_at_random(void *context) {
    enum { SLOTS = 32, TURNS = 1000 };
    churn *work = context;
    unsigned char *blocks[SLOTS] = {0};
    size_t sizes[SLOTS] = {0};
    work->intact = true;
    for (int turn = 0; turn < TURNS + SLOTS; turn++) {
        const int slot =
            turn < TURNS ? (int)random_between(&work->seed, 0, SLOTS - 1) : turn - TURNS;
        for (size_t i = 0; blocks[slot] && i < sizes[slot]; i += 61)
            work->intact &= blocks[slot][i] == slot;
        tgi_heap_free(blocks[slot]);
        if (turn >= TURNS)
            continue;
        tg_error err = {0};
        sizes[slot] = (size_t)random_between(&work->seed, 0, work->largest);
        blocks[slot] = tgi_heap_alloc(work->heap, sizes[slot], &err);
        work->intact &= blocks[slot] && (uintptr_t)blocks[slot] % TGI_ALIGNMENT == 0;
        if (blocks[slot])
            memset(blocks[slot], slot, sizes[slot]);
    }
    return NULL;
}

static void churn_on_two_threads(tgi_heap *heap, int64_t largest) {
    churn mine = {heap, 1, largest};
    churn other = {heap, 2, largest};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, allocate_and_free_at_random, &other), 0);
    allocate_and_free_at_random(&mine);
    pthread_join(thread, NULL);
    assert_true(mine.intact && other.intact);
    assert_int_equal(tgi_heap_usage(heap).used, 0);
}

static void a_growing_heap_gives_its_regions_back(void **state) {
    (void)state;
    counting_allocator counter = {0};
    tg_error err = {0};
    tgi_heap *heap = tgi_heap_new(&(tg_arena_options){allocator_of(&counter)}, &err);
    churn_on_two_threads(heap, 400000);
    assert_int_equal(counter.live, 1);
    tgi_heap_release(heap);
    assert_int_equal(counter.live, 0);
}

static void a_fixed_heap_merges_its_gaps(void **state) {
    (void)state;
    static char buffer[1 << 20];
    tg_error err = {0};
    tgi_heap *heap =
        tgi_heap_new(&(tg_arena_options){.buffer = buffer, .buffer_size = sizeof buffer}, &err);
    churn_on_two_threads(heap, 5000);
    tgi_heap_free(tgi_heap_alloc(heap, sizeof buffer - 1024, &err));
    assert_ok(&err);
    tgi_heap_release(heap);
}

static void a_block_outlives_its_arena(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_arena *arena = tg_arena_new(&(tg_arena_options){allocator}, err);
    tg_arena_alloc(arena, 3 << 20, err);
    tg_arena_alloc(arena, 1 << 20, err);
    char *block = arena ? tgi_heap_alloc(tgi_arena_heap(arena), 1 << 15, err) : NULL;
    tg_arena_free(arena);
    if (block)
        memset(block, 1, 1 << 15);
    tgi_heap_free(block);
}

static void failed_allocations_leak_nothing(void **state) {
    (void)state;
    assert_true(fail_each_allocation(a_block_outlives_its_arena, NULL) >= 4);
}

static void the_arena_allocator_reallocates(void **state) {
    const tg_allocator allocator = tg_arena_allocator(*state);
    const size_t empty = tg_arena_get_usage(*state).used;
    char *text = allocator.reallocate(allocator.context, NULL, 6);
    memcpy(text, "hello", 6);
    text = allocator.reallocate(allocator.context, text, 100000);
    assert_null(allocator.reallocate(allocator.context, text, SIZE_MAX));
    assert_string_equal(text, "hello");
    allocator.reallocate(allocator.context, text, 0);
    assert_int_equal(tg_arena_get_usage(*state).used, empty);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(blocks_are_zeroed_and_aligned_after_a_reset_too),
        arena_test(usage_rises_and_falls_and_keeps_its_peak),
        arena_test(bad_requests_are_refused),
        arena_test(cleanups_run_once_and_last_first),
        arena_test(the_arena_allocator_reallocates),
        cmocka_unit_test(a_fixed_buffer_holds_everything),
        cmocka_unit_test(a_growing_heap_gives_its_regions_back),
        cmocka_unit_test(a_fixed_heap_merges_its_gaps),
        cmocka_unit_test(failed_allocations_leak_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
