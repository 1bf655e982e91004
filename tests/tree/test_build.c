#include "tree/fixtures.h"

#include <stdio.h>
#include <string.h>

static void every_kind_is_walked_in_order(void **state) {
    tg_error err = {0};
    assert_string_equal(
        events_of(sample_model(*state, &err)),
        "record5{ embed:record1{ embed.weight:parameter } layers:list2{ layers.0:record2{ "
        "layers.0.weight:parameter layers.0.bias:optional1{ layers.0.bias:parameter } } "
        "layers.1:record2{ layers.1.weight:parameter layers.1.bias:optional0{ } } } norm:#batch "
        "norm:map2{ norm.mean:buffer norm.training:train } pair:tuple2{ pair.0:array pair.1:static "
        "} head:record1{ head.weight:parameter } }");
}

static void finding_looks_through_wrappers(void **state) {
    tg_error err = {0};
    tg_tree *model = sample_model(*state, &err);
    assert_int_equal(tg_tree_kind(model, "layers.0.bias"), TG_PARAMETER);
    assert_int_equal(tg_tree_kind(model, "norm"), TG_MAP);
    assert_int_equal(tg_tree_count(model, "layers"), 2);
    assert_int_equal(tg_tree_count(model, "embed.weight"), 0);
    assert_true(tg_tree_static(model, "norm.training", &err).boolean);
    assert_string_equal(tg_tree_static(model, "pair.1", &err).string, "gelu");
    assert_ptr_equal(tg_tree_get(model, NULL, &err), model);
    assert_string_equal(path_of(tg_tree_get(model, "layers.0.bias", &err)), "layers.0.bias");
    assert_string_equal(path_of(tg_tree_find(model, "norm.mean", NULL)), "norm.mean");
    const tg_tree by_value = *model;
    assert_true(first_value(&by_value, "norm.mean") == 5);
    assert_ok(&err);

    const char *absent[] = {"layers.1.bias", "layers.2",       "layers.00",
                            "layers.-1",     "layers.",        ".layers",
                            "layers..0",     "embed.weight.x", "layers.18446744073709551616",
                            "embe",          "embedd"};
    for (size_t i = 0; i < COUNT(absent); i++)
        assert_int_equal(tg_tree_kind(model, absent[i]), TG_NO_KIND);

    char cut[5];
    assert_int_equal(tg_tree_path(tg_tree_get(model, "norm.mean", &err), cut, sizeof cut), 9);
    assert_string_equal(cut, "norm");
}

static void errors_name_the_whole_path(void **state) {
    tg_error err = {0};
    tg_tree *model = sample_model(*state, &err);
    assert_null(tg_tree_get(tg_tree_get(model, "layers.1", &err), "mlp.up.weight", &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "layers.1.mlp.up.weight is missing");
    tg_tree_tensor(model, "layers", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "layers is not a leaf but a list");
    tg_tree_static(model, "pair.0", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "pair.0 is not a static field");
    tg_tree_get(&(tg_tree){0}, "a", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "zeroed");
    tg_tree_get(NULL, "a", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "tree is NULL");
}

static void bad_edits_change_nothing(void **state) {
    tg_error err = {0};
    tg_tree *model = sample_model(*state, &err);
    tg_tree *value = tg_mode(*state, false, &err);
    char before[1024];
    snprintf(before, sizeof before, "%s", events_of(model));
    const char *paths[][2] = {{"", "inside the tree"},
                              {"a..b", "empty key"},
                              {"a.", "empty key"},
                              {"layers.3", "a list of 2 has no place"},
                              {"layers.x.y", "no place"},
                              {"pair.2", "a tuple of 2"},
                              {"embed.weight.x", "cannot have children"}};
    for (size_t i = 0; i < COUNT(paths); i++) {
        assert_false(tg_tree_set(model, paths[i][0], value, &err));
        assert_error(&err, TG_ERROR_ARGUMENT, paths[i][1]);
    }
    tg_tree_append(tg_tree_get(model, "pair", &err), value, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "not a list");
    tg_tree_remove(model, "pair.0", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "length is fixed");
    tg_tree_remove(model, "layers.1.bias.x", &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "layers.1.bias.x is missing");
    tg_leaf_node(*state, (tg_leaf){.kind = TG_ARRAY}, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "a tensor or a Var");
    tg_static_field(*state, (tg_static){TG_STATIC_QUANT, .quant.bits = 7}, &err);
    assert_error(&err, TG_ERROR_UNSUPPORTED, "7 bits");
    assert_string_equal(events_of(model), before);
}

static void edits_keep_order_and_paths(void **state) {
    tg_error err = {0};
    tg_tree *tree = tg_record(*state, &err);
    const char *paths[] = {"4", "0", "2.b", "2.a", "0"};
    for (size_t i = 0; i < COUNT(paths); i++)
        add_parameter(*state, tree, paths[i], 1, (float)i, &err);
    assert_string_equal(leaves_of(tree), "4 0 2.b 2.a");
    assert_true(first_value(tree, "0") == 4);

    tg_tree *model = sample_model(*state, &err);
    tg_tree *second = tg_tree_get(model, "layers.1", &err);
    tg_tree_remove(model, "layers.0", &err);
    add_parameter(*state, model, "layers.0.bias.inner", 1, 0, &err);
    assert_string_equal(leaves_of(second), "weight bias.inner");
    assert_string_equal(path_of(second), "layers.0");
    assert_ok(&err);
}

static void a_node_has_one_parent(void **state) {
    tg_error err = {0};
    tg_tree *root = tg_record(*state, &err);
    tg_tensor *tensor = add_parameter(*state, root, "a.w", 1, 1, &err);
    tg_tree *inner = tg_tree_get(root, "a", &err);
    tg_tree_set(root, "a", inner, &err);
    assert_ptr_equal(tg_tree_get(root, "a", &err), inner);
    tg_tree_set(root, "b", inner, &err);
    tg_tree_set(inner, "up", root, &err);
    assert_string_equal(leaves_of(root), "a.w a.up.a.w a.up.b.w b.w");
    assert_ptr_equal(tg_tree_tensor(root, "a.up.b.w", &err), tensor);

    tg_tree *list = tg_list(*state, &err);
    tg_tree_append(list, list, &err);
    assert_string_equal(events_of(list), "list1{ 0:list0{ } }");
    assert_ok(&err);
}

static void arenas_are_freed_in_any_order(void **state) {
    tg_error err = {0};
    tg_arena *other = tg_arena_new(NULL, &err);
    tg_tree *tree = tg_record(*state, &err);
    tg_tree_set(tree, "model", sample_model(other, &err), &err);
    tg_tree_set(tree, "extra", tg_array(*state, filled(other, 3, 9, &err), &err), &err);
    tg_arena_free(other);
    assert_true(first_value(tree, "model.layers.1.weight") == 4);
    assert_true(first_value(tree, "extra") == 9);
    assert_string_equal(tg_tree_static(tree, "model.pair.1", &err).string, "gelu");
    assert_ok(&err);
}

static void quantized_parts_are_buffers(void **state) {
    tg_error err = {0};
    tg_tree *layer = tg_record(*state, &err);
    add_parameter(*state, layer, "scales", 1, 0, &err);
    add_parameter(*state, layer, "bias", 1, 0, &err);
    tg_tree_set(layer, "quant", tg_static_field(*state, (tg_static){TG_STATIC_QUANT}, &err), &err);
    add_parameter(*state, layer, "biases", 1, 0, &err);
    add_parameter(*state, layer, "scales", 1, 0, &err);
    assert_string_equal(events_of(layer),
                        "record4{ scales:buffer bias:parameter quant:static biases:buffer }");
    assert_int_equal(tg_tree_static(layer, "quant", &err).quant.group_size, 64);
}

typedef struct order_check {
    char last[16];
    size_t count;
} order_check;

static tg_visit_action check_order(void *context, const char *path, bool training) {
    (void)training;
    order_check *check = context;
    assert_true(strcmp(check->last, path) < 0);
    snprintf(check->last, sizeof check->last, "%s", path);
    check->count++;
    return TG_CONTINUE;
}

static void a_large_map_stays_sorted(void **state) {
    enum { KEYS = 100000 };
    static bool present[KEYS];
    tg_error err = {0};
    uint64_t seed = 1;
    size_t count = 0;
    tg_tree *map = tg_sorted_map(*state, &err);
    for (int step = 0; step < 2 * KEYS; step++) {
        const int64_t number = step < KEYS ? KEYS - 1 - step : random_between(&seed, 0, KEYS - 1);
        char key[16];
        snprintf(key, sizeof key, number % 7 ? "%d" : "\xc3\xa9%d", (int)number);
        assert_int_equal(tg_tree_kind(map, key) == TG_MODE, present[number]);
        count -= present[number];
        present[number] = !present[number] || random_bits(&seed) % 4 == 0;
        count += present[number];
        if (present[number])
            tg_tree_set(map, key, tg_mode(*state, true, &err), &err);
        else
            tg_tree_remove(map, key, &err);
    }
    order_check check = {0};
    tg_visit(map, &(tg_visitor){.mode = check_order, .context = &check}, &err);
    assert_ok(&err);
    assert_int_equal(check.count, count);
    assert_int_equal(tg_tree_count(map, NULL), count);
}

static void build_and_copy(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_arena *arena = tg_arena_new(&(tg_arena_options){.allocator = allocator}, err);
    tg_tree *model = sample_model(arena, err);
    tg_tree_set(model, "a.b.c", model, err);
    tg_arena_free(arena);
}

static void allocations_may_fail(void **state) {
    (void)state;
    assert_true(fail_each_allocation(build_and_copy, NULL) > 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(every_kind_is_walked_in_order), arena_test(finding_looks_through_wrappers),
        arena_test(errors_name_the_whole_path),    arena_test(bad_edits_change_nothing),
        arena_test(edits_keep_order_and_paths),    arena_test(a_node_has_one_parent),
        arena_test(arenas_are_freed_in_any_order), arena_test(quantized_parts_are_buffers),
        arena_test(a_large_map_stays_sorted),      cmocka_unit_test(allocations_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
