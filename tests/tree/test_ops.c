#include "tree/fixtures.h"

#include <stdio.h>
#include <string.h>

static void filters_keep_paths(void **state) {
    tg_error err = {0};
    const tg_tree *model = sample_model(*state, &err);
    assert_string_equal(
        events_of(tg_tree_filter(*state, model, "layers.1.weight|**.mean", &err)),
        "record2{ layers:list2{ layers.0:optional0{ } layers.1:record1{ "
        "layers.1.weight:parameter } } norm:#batch norm:map1{ norm.mean:buffer } }");
    assert_string_equal(events_of(tg_tree_without(*state, model, "**.weight|layers|norm", &err)),
                        "record1{ pair:tuple2{ pair.0:array pair.1:static } }");
    assert_string_equal(events_of(tg_tree_without(*state, model, NULL, &err)), "record0{ }");
    assert_null(tg_tree_filter(*state, model, "embed|**.gate|head", &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "the pattern \"**.gate\" selects no");
    assert_non_null(tg_tree_filter(*state, model, "**|embed", &err));
}

static void flatten_and_unflatten_are_inverse(void **state) {
    tg_error err = {0};
    tg_tree *model = sample_model(*state, &err);
    tg_tree_freeze(model, "layers.1", &err);
    const tg_flat flat = tg_tree_flatten(*state, model, &err);
    assert_int_equal(flat.count, 7);
    assert_string_equal(flat.paths[3], "layers.1.weight");
    flat.leaves[3] = (tg_leaf){.tensor = filled(*state, 4, 9, &err)};
    const tg_tree *again = tg_tree_unflatten(*state, model, flat.leaves, flat.count, &err);
    assert_true(tg_tree_same_structure(model, again, &err));
    assert_true(first_value(again, "layers.1.weight") == 9);
    tg_tree_unflatten(*state, model, flat.leaves, 6, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "has 7 leaves, not 6");
    flat.leaves[3] = (tg_leaf){0};
    tg_tree_unflatten(*state, model, flat.leaves, 7, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "layers.1.weight: a leaf needs");
}

typedef struct adder {
    tg_arena *arena;
    int calls;
} adder;

static tg_leaf add_leaves(void *context, const char *path, const tg_leaf *leaves, tg_error *err) {
    (void)path;
    adder *self = context;
    self->calls++;
    const double sum = tg_view_get(tg_tensor_view(leaves[0].tensor, err), 0) +
                       tg_view_get(tg_tensor_view(leaves[1].tensor, err), 0);
    const int count = (int)tg_tensor_info(leaves[0].tensor).shape[0];
    return (tg_leaf){.tensor = filled(self->arena, count, (float)sum, err)};
}

static void map_matches_by_path_and_keeps_ties(void **state) {
    tg_error err = {0};
    const tg_tree *model = sample_model(*state, &err);
    tg_tree *other = sample_model(*state, &err);
    tg_tree *embed = tg_tree_get(other, "embed", &err);
    tg_tree_remove(other, "embed", &err);
    tg_tree_set(other, "embed", embed, &err);
    add_parameter(*state, other, "extra", 1, 0, &err);
    adder context = {*state};
    const tg_tree *trees[] = {model, other};
    const tg_tree *sum = tg_tree_map(*state, trees, 2, add_leaves, &context, &err);
    assert_int_equal(context.calls, 6);
    assert_true(tg_tree_same_structure(model, sum, &err));
    assert_true(first_value(sum, "head.weight") == 2 && first_value(sum, "norm.mean") == 10);

    add_parameter(*state, other, "head.weight", 8, 0, &err);
    tg_tree_map(*state, trees, 2, add_leaves, &context, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "head.weight is tied to embed.weight, but not in tree 1");
    tg_tree_remove(other, "norm.mean", &err);
    tg_tree_map(*state, trees, 2, add_leaves, &context, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "in tree 1: norm.mean is missing");
}

/* Trees never look inside a trace, so any address serves as one. */
static tg_leaf number_leaves(void *calls, const char *path, const tg_leaf *leaves, tg_error *err) {
    (void)path, (void)leaves, (void)err;
    return (tg_leaf){.var = {.trace = calls, .outlet.node = ++*(int *)calls}};
}

static tg_leaf same_leaf(void *context, const char *path, const tg_leaf *leaves, tg_error *err) {
    (void)path, (void)leaves, (void)err;
    return (tg_leaf){.var.trace = context};
}

static void map_takes_vars(void **state) {
    tg_error err = {0};
    int calls = 0;
    const tg_tree *model = sample_model(*state, &err);
    const tg_tree *trees[] = {tg_tree_map(*state, &model, 1, same_leaf, &calls, &err), model};
    const tg_tree *vars = tg_tree_map(*state, trees, 2, number_leaves, &calls, &err);
    assert_int_equal(calls, 6);
    vars = tg_tree_map(*state, &vars, 1, number_leaves, &calls, &err);
    assert_int_equal(calls, 12);
    assert_int_equal(tg_tree_leaf(vars, "head.weight", &err).var.outlet.node, 7);
    assert_int_equal(tg_tree_kind(vars, "norm.mean"), TG_BUFFER);
    tg_tree_tensor(vars, "pair.0", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "pair.0 is a Var");
}

static void flags_change_all_or_nothing(void **state) {
    tg_error err = {0};
    tg_tree *model = sample_model(*state, &err);
    tg_tree_freeze(model, "head|nothing", &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "\"nothing\"");
    assert_int_equal(tg_tree_summary(model, &err).trainable, 18);
    tg_tree_freeze(model, "head|norm", &err);
    assert_true(tg_tree_leaf(model, "embed.weight", &err).frozen);
    assert_int_equal(tg_tree_summary(model, &err).trainable, 10);
    tg_tree_freeze(model, NULL, &err);
    tg_tree_unfreeze(model, "**.bias", &err);
    assert_int_equal(tg_tree_summary(model, &err).trainable, 2);
    tg_tree_unfreeze(model, "norm", &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "selects no parameter");

    tg_tree_set_training(model, "norm|layers", false, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "\"layers\" selects no mode flag");
    assert_true(tg_tree_static(model, "norm.training", &err).boolean);
    assert_true(tg_tree_set_training(model, NULL, false, &err));
    assert_false(tg_tree_static(model, "norm.training", &err).boolean);
}

/* `value` is put at `path` of the sample model; NULL removes what is there. */
static void expect_difference(tg_arena *arena, const char *path, tg_tree *value,
                              const char *message) {
    tg_error err = {0};
    const tg_tree *model = sample_model(arena, &err);
    tg_tree *changed = sample_model(arena, &err);
    assert_null(tg_tree_difference(arena, model, changed, &err).path);
    assert_int_equal(tg_tree_hash(model, &err), tg_tree_hash(changed, &err));
    if (!value || !strcmp(path, "embed"))
        tg_tree_remove(changed, path, &err);
    if (value)
        tg_tree_set(changed, path, value, &err);
    const tg_difference difference = tg_tree_difference(arena, model, changed, &err);
    assert_string_equal(difference.path, path);
    assert_string_equal(difference.message + strlen(path), message);
    assert_false(tg_tree_same_structure(model, changed, &err));
    assert_int_not_equal(tg_tree_hash(model, &err), tg_tree_hash(changed, &err));
    assert_ok(&err);
}

static void differences_name_their_path(void **state) {
    tg_arena *arena = *state;
    tg_tensor *four = filled(arena, 4, 0, NULL);
    tg_tree *flag = tg_mode(arena, false, NULL);
    expect_difference(arena, "norm.mean", tg_buffer(arena, four, NULL),
                      ": buffer f32[2] against buffer f32[4]");
    expect_difference(arena, "layers.1.weight",
                      tg_leaf_node(arena, (tg_leaf){TG_PARAMETER, true, four}, NULL),
                      ": parameter f32[4] against frozen parameter f32[4]");
    expect_difference(arena, "head.weight", tg_parameter(arena, filled(arena, 8, 1, NULL), NULL),
                      ": parameter f32[8] tied to embed.weight against parameter f32[8]");
    expect_difference(arena, "norm.training", flag, ": mode train against mode eval");
    expect_difference(arena, "norm", tg_variant(arena, "layer", flag, NULL),
                      ": variant \"batch\" against variant \"layer\"");
    expect_difference(arena, "layers.1.bias", tg_optional(arena, flag, NULL),
                      ": absent optional against optional");
    expect_difference(arena, "pair.1",
                      tg_static_field(arena, (tg_static){TG_STATIC_FLOAT, .real = 0.5}, NULL),
                      ": static \"gelu\" against static float 0.5");
    expect_difference(arena, "layers.1", NULL, ": only in the first tree");
    expect_difference(arena, "head", NULL, ": only in the first tree");
    expect_difference(arena, "norm.a", flag, ": only in the second tree");
    expect_difference(arena, "last", flag, ": only in the second tree");
    expect_difference(arena, "embed", flag, ": comes before layers only in the first tree");
}

static void the_summary_counts_ties_once(void **state) {
    tg_error err = {0};
    tg_tree *model = tg_tree_filter(*state, sample_model(*state, &err), "embed|head|norm", &err);
    tg_tree_set(model, "q", quantized_layer(*state, (tg_quant){TG_QUANT_AFFINE, 3, 64}, &err),
                &err);
    assert_int_equal(tg_tree_summary(model, &err).leaves, 6);
    char text[1024] = {0};
    FILE *file = fopen(scratch_path("printed"), "w+b");
    assert_true(tg_tree_print(model, file, &err));
    rewind(file);
    assert_true(fread(text, 1, sizeof text - 1, file));
    fclose(file);
    assert_string_equal(text, "embed.weight   parameter f32[8]\n"
                              "norm           variant \"batch\"\n"
                              "norm.mean      buffer f32[2]\n"
                              "norm.training  mode train\n"
                              "head.weight    parameter f32[8] tied to embed.weight\n"
                              "q.weight       buffer u32[2,6]\n"
                              "q.scales       buffer f32[2,1]\n"
                              "q.biases       buffer f32[2,1]\n"
                              "q.quant        static affine, 3 bits, groups of 64\n"
                              "5 tensors, 8 parameters (8 trainable), 128 quantized weights, "
                              "104 bytes\n");
    file = fopen(scratch_path("printed"), "rb");
    tg_tree_print(model, file, &err);
    fclose(file);
    assert_error(&err, TG_ERROR_IO, "could not write");
}

static void use_every_operation(tg_allocator allocator, void *context, tg_error *err) {
    tg_arena *arena = tg_arena_new(&(tg_arena_options){.allocator = allocator}, err);
    tg_tree *model = sample_model(arena, err);
    tg_tree_freeze(model, "embed", err);
    tg_tree_set_training(model, "norm", false, err);
    const tg_flat flat = tg_tree_flatten(arena, model, err);
    const tg_tree *trees[] = {tg_tree_without(arena, model, "pair", err),
                              tg_tree_unflatten(arena, model, flat.leaves, flat.count, err)};
    const tg_tree *sum = tg_tree_map(arena, trees, 2, add_leaves, &(adder){arena}, err);
    tg_tree_difference(arena, sum, tg_tree_cast(arena, sum, "head", TG_F16, err), err);
    tg_tree_make_mutable(arena, model, err);
    tg_tree_load_into(arena, model, tg_tree_snapshot(arena, model, err), err);
    tg_tree_hash(model, err);
    tg_tree_print(model, context, err);
    tg_arena_free(arena);
}

static void allocations_may_fail(void **state) {
    (void)state;
    FILE *file = fopen(scratch_path("printed"), "w");
    assert_true(fail_each_allocation(use_every_operation, file) > 100);
    fclose(file);
}

static tg_tree *words(tg_arena *arena, const char *last, tg_error *err) {
    const tg_text items[] = {{"a", 1}, {"b", 1}, {NULL, 0}, {"d", 1}, {last, 3}};
    return tg_static_field(arena, (tg_static){TG_STATIC_STRINGS, .array = {5, .strings = items}},
                           err);
}

static void static_arrays_are_copied_and_compared_whole(void **state) {
    tg_error err = {0};
    tg_arena *other = tg_arena_new(NULL, &err);
    const tg_tree *copy = tg_tree_copy(*state, words(other, "e\0f", &err), &err);
    tg_arena_free(other);
    assert_true(tg_tree_hash(copy, &err) == tg_tree_hash(words(*state, "e\0f", &err), &err));
    assert_false(tg_tree_hash(copy, &err) == tg_tree_hash(words(*state, "e\0g", &err), &err));
    assert_ptr_equal(tg_tree_static(tg_tree_copy(*state, copy, &err), NULL, &err).array.strings,
                     tg_tree_static(copy, NULL, &err).array.strings);
    assert_memory_equal(tg_tree_text(copy, NULL, 4, &err).bytes, "e\0f", 4);
    assert_ok(&err);
    assert_string_equal(tg_tree_text(copy, NULL, 5, &err).bytes, "");
    assert_error(&err, TG_ERROR_NOT_FOUND, "the tree is without a string at that index");
    assert_string_equal(tg_tree_text(copy, "missing", 0, NULL).bytes, "");
    assert_null(tg_static_field(*state, (tg_static){TG_STATIC_INTS, .array = {1}}, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "the array");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(static_arrays_are_copied_and_compared_whole),
        arena_test(filters_keep_paths),
        arena_test(flatten_and_unflatten_are_inverse),
        arena_test(map_matches_by_path_and_keeps_ties),
        arena_test(map_takes_vars),
        arena_test(flags_change_all_or_nothing),
        arena_test(differences_name_their_path),
        arena_test(the_summary_counts_ties_once),
        cmocka_unit_test(allocations_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
