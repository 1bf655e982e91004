#include "tree/fixtures.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define CLANG_SANITIZER
#endif
#endif

/* The address sanitizer makes frames several times larger. */
#if defined(__SANITIZE_ADDRESS__) || defined(CLANG_SANITIZER)
enum { STACK_BYTES = 1 << 20 };
#else
enum { STACK_BYTES = 256 << 10 };
#endif

typedef struct tally {
    int leaves, exits, stop_after;
    size_t longest;
    tg_error *err;
} tally;

static tg_visit_action count_leaf(void *context, const char *path, const tg_leaf *leaf) {
    (void)leaf;
    tally *seen = context;
    seen->longest = strlen(path) > seen->longest ? strlen(path) : seen->longest;
    if (++seen->leaves != seen->stop_after)
        return TG_CONTINUE;
    if (seen->err)
        tg_fail(seen->err, TG_ERROR_IO, "enough");
    return seen->err ? TG_CONTINUE : TG_STOP;
}

static tg_visit_action count_exit(void *context, const char *path, tg_kind kind) {
    (void)path, (void)kind;
    ((tally *)context)->exits++;
    return TG_CONTINUE;
}

static tg_visit_action skip_lists(void *context, const char *path, tg_kind kind, size_t count) {
    (void)context, (void)path, (void)count;
    return kind == TG_LIST ? TG_SKIP : TG_CONTINUE;
}

static tg_visit_action skip_variants(void *context, const char *path, const char *tag) {
    (void)context, (void)path, (void)tag;
    return TG_SKIP;
}

static void callbacks_skip_stop_and_fail(void **state) {
    tg_error err = {0};
    const tg_tree *model = sample_model(*state, &err);
    tally seen = {0};
    tg_visitor visitor = {count_leaf, skip_lists, count_exit, skip_variants, .context = &seen};
    assert_true(tg_visit(model, &visitor, &err));
    assert_int_equal(seen.leaves, 3);
    assert_int_equal(seen.exits, 4);

    seen = (tally){.stop_after = 2};
    assert_true(tg_visit(model, &visitor, &err));
    assert_int_equal(seen.leaves, 2);
    assert_int_equal(seen.exits, 1);

    seen = (tally){.stop_after = 1, .err = &err};
    assert_false(tg_visit(model, &visitor, &err));
    assert_int_equal(seen.leaves + seen.exits, 1);
    assert_error(&err, TG_ERROR_IO, "enough");
    assert_true(tg_visit(model, &(tg_visitor){0}, NULL));
}

static void walk_long_paths(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_arena *arena = tg_arena_new(&(tg_arena_options){.allocator = allocator}, err);
    tg_tree *tree = tg_record(arena, err);
    char path[5000] = {0};
    memset(path, 'x', sizeof path - 1);
    path[300] = path[700] = path[1500] = '.';
    const tg_tensor *tensor = add_parameter(arena, tree, path, 1, 0, err);
    const tg_flat flat = tg_tree_flatten(arena, tree, err);
    if (!err->code) {
        assert_string_equal(flat.paths[0], path);
        assert_string_equal(path_of(tg_tree_get(tree, path, err)), path);
        assert_ptr_equal(flat.leaves[0].tensor, tensor);
    }
    tg_arena_free(arena);
}

static void only_long_paths_allocate(void **state) {
    (void)state;
    tg_error err = {0};
    counting_allocator counter = {0};
    tg_arena *arena = tg_arena_new(&(tg_arena_options){.allocator = allocator_of(&counter)}, &err);
    const tg_tree *model = sample_model(arena, &err);
    const int64_t calls = counter.calls;
    assert_true(strlen(events_of(model)) > 0);
    assert_int_equal(counter.calls, calls);
    tg_arena_free(arena);
    assert_true(fail_each_allocation(walk_long_paths, NULL) > 5);
}

typedef struct ring {
    struct ring *next;
} ring;

static void visit_ring(void *object, tg_reporter *reporter);
static const tg_struct_type ring_type = TG_TYPE_OF_VISIT(ring, visit_ring);

static void visit_ring(void *object, tg_reporter *reporter) {
    TG_REPORT(reporter, "next", ((ring *)object)->next, TG_AS_POINTER_TO(ring_type));
}

typedef struct deep_case {
    tg_arena *arena;
    tg_error deepest, too_deep, cyclic;
} deep_case;

static void *copy_deep_trees(void *context) {
    deep_case *test = context;
    tg_tree *tree = tg_mode(test->arena, true, &test->deepest);
    for (int depth = 0; depth < TG_MAX_TREE_DEPTH; depth++)
        tree = tg_tuple(test->arena, &tree, 1, &test->deepest);
    tg_tree_hash(tg_tree_copy(test->arena, tree, &test->deepest), &test->deepest);
    tg_tree_copy(test->arena, tg_optional(test->arena, tree, NULL), &test->too_deep);
    ring loop = {&loop};
    const tg_tree view = tg_struct_view(&ring_type, &loop);
    tg_tree_copy(test->arena, &view, &test->cyclic);
    return NULL;
}

static void depth_is_limited_on_a_small_stack(void **state) {
    deep_case test = {.arena = *state};
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    assert_int_equal(pthread_create(&thread, &attributes, copy_deep_trees, &test), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    assert_ok(&test.deepest);
    assert_error(&test.too_deep, TG_ERROR_LIMIT, "more than 256 deep");
    assert_error(&test.cyclic, TG_ERROR_LIMIT, "holds itself, at next.next");

    tg_error err = {0};
    char path[2 * TG_MAX_TREE_DEPTH + 2] = {0};
    for (size_t i = 0; i + 1 < sizeof path; i++)
        path[i] = i % 2 ? '.' : 'a';
    tg_tree *tree = tg_record(*state, &err);
    add_parameter(*state, tree, path + 2, 1, 0, &err);
    assert_string_equal(leaves_of(tree), path + 2);
    path[0] = 'b';
    add_parameter(*state, tree, path, 1, 0, &err);
    assert_error(&err, TG_ERROR_LIMIT, "more than 256 deep");
}

static void a_deep_part_of_a_struct_has_the_start_of_its_path(void **state) {
    (void)state;
    ring loop = {&loop};
    tg_tree part = tg_struct_view(&ring_type, &loop);
    for (int depth = 0; depth < 100; depth++)
        assert_non_null(tg_tree_find(&part, "next", &part));
    assert_non_null(strstr(path_of(&part), "next.next.**"));
}

static void patterns_select(void **state) {
    (void)state;
    const struct {
        const char *pattern, *path;
        bool selects;
    } cases[] = {
        {NULL, "a", true},
        {"", "a", true},
        {"a", "a.b", true},
        {"a", "ab", false},
        {"a.b", "a", false},
        {"*", "", false},
        {"**", "", true},
        {"a.**", "a", true},
        {"**.bias", "bias", true},
        {"**.bias", "a.b.bias.x", true},
        {"**.bias", "a.biases", false},
        {"*.bias", "a.b.bias", false},
        {"layers.*.mlp|**.bias", "layers.12.mlp.up.weight", true},
        {"layers.*.mlp|**.bias", "layers.12.attention.weight", false},
        {"**.*_proj", "a.q_proj.weight", true},
        {"a*b*c", "aXbXbc", true},
        {"a**c", "a.c", false},
        {"**.a.b", "a.a.b", true},
        {"x|", "a", false},
        {"a|b", "a|b", false},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        if (tg_pattern_selects(cases[i].pattern, cases[i].path) != cases[i].selects)
            fail_msg("\"%s\" on \"%s\"", cases[i].pattern, cases[i].path);
}

/* With full backtracking, either would outlast the test's time limit. */
static void patterns_do_not_blow_up(void **state) {
    (void)state;
    char stars[201] = {0}, segments[501] = {0}, key[401] = {0}, path[400] = {0};
    for (size_t i = 0; i + 1 < sizeof stars; i++)
        stars[i] = "*a"[i % 2];
    for (size_t i = 0; i + 1 < sizeof segments; i++)
        segments[i] = "**.a."[i % 5];
    for (size_t i = 0; i + 1 < sizeof path; i++)
        path[i] = "a."[i % 2];
    memset(key, 'a', sizeof key - 1);
    stars[sizeof stars - 2] = segments[sizeof segments - 2] = 'b';
    assert_false(tg_pattern_selects(stars, key));
    assert_false(tg_pattern_selects(segments, path));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(callbacks_skip_stop_and_fail),
        cmocka_unit_test(only_long_paths_allocate),
        arena_test(depth_is_limited_on_a_small_stack),
        cmocka_unit_test(a_deep_part_of_a_struct_has_the_start_of_its_path),
        cmocka_unit_test(patterns_select),
        cmocka_unit_test(patterns_do_not_blow_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
