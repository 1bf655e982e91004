/* A token's logits have the same bits however they are reached. */
#include "runtime/tiny_llama.h"

#include <string.h>

enum { LENGTH = 270 };

static tg_view token_of(tg_view logits, int64_t index) {
    return TG_VIEW((float *)logits.data + index * VOCABULARY, TG_F32, VOCABULARY);
}

static void assert_same_tokens(tg_view actual, int first, tg_view expected, int position,
                               int count) {
    for (int i = 0; i < count; i++)
        assert_same_bits(token_of(actual, first + i), token_of(expected, position + i));
}

static void check_chunks_and_rewinding(tg_runner *runner, const tg_graph *graph, tg_view whole) {
    static const int chunks[] = {1, 2, 17, 1, 64, 3, 165, 7, 1, 9};
    new_cache(runner, graph, 1);
    int position = 0;
    for (size_t i = 0; i < COUNT(chunks); position += chunks[i++])
        assert_same_tokens(feed(runner, &(passage){0, position}, 1, chunks[i]), 0, whole, position,
                           chunks[i]);
    feed(runner, &(passage){5, 250}, 1, 30);
    assert_same_tokens(feed(runner, &(passage){0, 250}, 1, 4), 0, whole, 250, 4);
}

/* The sequence is the middle row. The other rows go on from other lengths. */
static void check_batch(tg_runner *runner, const tg_graph *graph, tg_view whole) {
    new_cache(runner, graph, 3);
    assert_same_tokens(feed(runner, (passage[]){{1, 0}, {0, 0}, {2, 0}}, 3, 40), 40, whole, 0, 40);
    assert_same_tokens(feed(runner, (passage[]){{1, 40}, {0, 21}, {2, 3}}, 3, 1), 1, whole, 21, 1);
    assert_same_tokens(feed(runner, (passage[]){{1, 7}, {0, 22}, {2, 4}}, 3, 5), 5, whole, 22, 5);
}

static void check_model(weight_format format) {
    const tg_graph *graph = tiny_llama(format, false);
    const tg_graph *last_only = tiny_llama(format, true);
    for (size_t tier = 0; tier < COUNT(tiers); tier++) {
        const tg_compile_options alone = {.device = cpu(tiers[tier], 1)};
        tg_runner *runner = runner_with(graph, alone);
        new_cache(runner, graph, 1);
        const tg_view whole = feed(runner, &(passage){0, 0}, 1, LENGTH);
        assert_true(tg_view_get(whole, 0) != tg_view_get(whole, VOCABULARY));
        check_batch(runner, graph, whole);
        for (int threads = 2; threads <= 5; threads += 3) {
            runner = runner_with(graph, (tg_compile_options){.device = cpu(tiers[tier], threads)});
            check_chunks_and_rewinding(runner, graph, whole);
            check_batch(runner, graph, whole);
        }
        runner = runner_with(last_only, alone);
        new_cache(runner, last_only, 1);
        assert_same_tokens(feed(runner, &(passage){0, 0}, 1, 20), 0, whole, 19, 1);
    }
}

static void f32_bits_hold(void **state) {
    (void)state;
    check_model(F32_WEIGHTS);
}

static void bf16_bits_hold(void **state) {
    (void)state;
    check_model(BF16_WEIGHTS);
}

static void four_bit_bits_hold(void **state) {
    (void)state;
    check_model(FOUR_BIT_WEIGHTS);
}

static void exact_plans_agree_with_the_reference(void **state) {
    (void)state;
    for (weight_format format = 0; format < FORMATS; format++) {
        const tg_graph *graph = tiny_llama(format, true);
        tg_view logits[2];
        for (int i = 0; i < 2; i++) {
            tg_runner *runner = runner_with(
                graph, (tg_compile_options){.precision = TG_PRECISION_EXACT, .reference = i});
            new_cache(runner, graph, 1);
            logits[i] = feed(runner, &(passage){0, 0}, 1, 6);
        }
        /* An f16 cache can round an entry either way. */
        assert_close(logits[0], logits[1], format == F32_WEIGHTS ? 1e-5 : 1e-3);
    }
}

static void conversations_share_a_runner_and_survive_failures(void **state) {
    (void)state;
    const tg_graph *graph = tiny_llama(FOUR_BIT_WEIGHTS, false);
    tg_runner *runner = runner_for(graph);
    tg_view whole[2];
    tg_tree *caches[2];
    for (int i = 0; i < 2; i++) {
        new_cache(runner, graph, 1);
        whole[i] = feed(runner, &(passage){i, 0}, 1, 12);
        caches[i] = new_cache(runner, graph, 1);
    }
    for (int position = 0; position < 12; position += 3) {
        for (int i = 0; i < 2; i++) {
            tg_set_state(runner, "cache", caches[i], &err);
            set_tokens(runner, &(passage){9, position}, 1, CAPACITY + 1 - position, &err);
            tg_run(runner, &err);
            assert_error(&err, TG_ERROR_INDEX, "320");
            assert_same_tokens(feed(runner, &(passage){i, position}, 1, 3), 0, whole[i], position,
                               3);
        }
    }
}

static tg_view saved(const tg_tree *tree) {
    const char *path = scratch_path("model.safetensors");
    tg_save(tree, path, &err);
    assert_ok(&err);
    size_t size = 0;
    const char *bytes = read_file(arena, path, &size);
    return TG_VIEW(bytes, TG_U8, (int64_t)size);
}

static void packed_weights_are_held_once_and_save_as_they_were(void **state) {
    (void)state;
    for (weight_format format = 0; format < FORMATS; format++) {
        tg_tree *weights = tiny_llama_weights(format);
        const tg_view before = saved(weights);
        const tg_graph *graph =
            keep_graph(tiny_llama_trace(weights, true, (tg_allocator){0}, &err));
        for (size_t tier = 0; tier < COUNT(tiers); tier++) {
            const tg_compile_options options = {.device = cpu(tiers[tier], 1)};
            size_t count = 0;
            const tg_profile_entry *steps = tg_runner_profile(runner_with(graph, options), &count);
            assert_non_null(strstr(steps[count - 1].kernel, "packed"));
            const size_t used = tg_arena_get_usage(arena).used;
            runner_with(graph, options);
            assert_true(tg_arena_get_usage(arena).used < used + (size_t)before.shape[0] / 2);
            const tg_view after = saved(weights);
            assert_int_equal(after.shape[0], before.shape[0]);
            assert_memory_equal(after.data, before.data, (size_t)before.shape[0]);
        }
    }
}

typedef struct pipeline {
    const char *path;
    tg_arena *arena;
    tg_tree *loaded, *quantized, *cache;
    tg_graph *graph;
    tg_plan *plan;
    tg_runner *runner;
    float logits[VOCABULARY];
} pipeline;

/* Makes what is still missing, so a second call goes on with the objects that met the failure. */
static void advance(pipeline *p, tg_allocator allocator, tg_error *error) {
    if (!p->arena)
        p->arena = tg_arena_new(&(tg_arena_options){.allocator = allocator}, error);
    if (!p->loaded)
        p->loaded = tg_load(p->arena, p->path, NULL, error);
    if (!p->quantized)
        p->quantized = tg_quantize(p->arena, p->loaded, "**.mlp", (tg_quant){0}, NULL, error);
    if (!p->graph)
        p->graph = tiny_llama_trace(p->quantized, true, allocator, error);
    if (!p->plan)
        p->plan = tg_compile(p->graph, NULL, error);
    if (!p->runner)
        p->runner = tg_runner_new(p->plan, NULL, error);
    if (!p->cache)
        p->cache = tg_graph_make_state(p->arena, p->graph, "cache",
                                       TG_SIZES({"batch", 1}, {"capacity", 4}), error);
    tg_set_state(p->runner, "cache", p->cache, error);
    tg_set_output(p->runner, "logits", TG_VIEW(p->logits, TG_F32, 1, VOCABULARY), error);
    set_tokens(p->runner, &(passage){0, 0}, 1, 1, error);
    tg_run(p->runner, error);
    tg_runner_reserve(p->runner, TG_SIZES({"batch", 1}, {"tokens", 3}, {"capacity", 4}), error);
    set_tokens(p->runner, &(passage){0, 1}, 1, 2, error);
    tg_run(p->runner, error);
}

static void load_and_run(tg_allocator allocator, void *context, tg_error *error) {
    pipeline *first = context;
    pipeline p = {.path = first->path};
    advance(&p, allocator, error);
    if (error->code)
        advance(&p, allocator, &err);
    tg_arena_free(p.arena);
    tg_graph_free(p.graph);
    tg_plan_free(p.plan);
    tg_runner_free(p.runner);
    assert_ok(&err);
    if (!first->logits[0])
        memcpy(first->logits, p.logits, sizeof p.logits);
    assert_memory_equal(p.logits, first->logits, sizeof p.logits);
}

static void each_allocation_may_fail_and_be_tried_again(void **state) {
    (void)state;
    pipeline first = {.path = scratch_path("whole.safetensors")};
    tg_save(tiny_llama_weights(BF16_WEIGHTS), first.path, &err);
    load_and_run((tg_allocator){0}, &first, &err);
    assert_true(fail_each_allocation(load_and_run, &first) > 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(f32_bits_hold),
        workbench_test(bf16_bits_hold),
        workbench_test(four_bit_bits_hold),
        workbench_test(exact_plans_agree_with_the_reference),
        workbench_test(conversations_share_a_runner_and_survive_failures),
        workbench_test(packed_weights_are_held_once_and_save_as_they_were),
        workbench_test(each_allocation_may_fail_and_be_tried_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
