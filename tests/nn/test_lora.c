#include "ops/harness.h"

static const tg_lora_options small = {.rank = 2, .alpha = 3};

/* `codes` is quantized, and `head` is tied to `table`. */
static tg_tree *new_model(tg_arena *home, tg_error *err) {
    uint64_t seed = 1;
    tg_tree *model = tg_record(home, err), *layers = tg_list(home, err);
    tg_tree_append(layers, tg_norm_init(home, 64, NULL, err), err);
    tg_tree_append(layers, tg_linear_init(home, &seed, 64, 5, NULL, err), err);
    tg_tree_set(model, "layers", layers, err);
    tg_tree_set(model, "codes", tg_linear_init(home, &seed, 64, 7, NULL, err), err);
    tg_tree_set(model, "table", tg_embedding_init(home, &seed, 9, 64, NULL, err), err);
    tg_tree_set(model, "head", tg_tree_get(model, "table", err), err);
    return tg_quantize(home, tg_tree_snapshot(home, model, err), "codes", (tg_quant){0}, NULL, err);
}

/* With adapters that change something, as if they had been trained. */
static tg_tree *adapted(const tg_tree *model, const char *pattern) {
    tg_error err = {0};
    uint64_t seed = 2;
    tg_tree *result = tg_lora_attach(arena, model, pattern, &small, &err);
    const tg_flat flat = tg_tree_flatten(arena, tg_lora_adapters(arena, result, &err), &err);
    for (size_t i = 0; i < flat.count; i++) {
        tg_tensor *tensor = flat.leaves[i].tensor;
        tg_tensor_write(tensor, random_view(arena, &seed, tg_tensor_info(tensor)), &err);
    }
    assert_ok(&err);
    return result;
}

static void a_new_adapter_changes_nothing_and_is_all_that_trains(void) {
    tg_error err = {0};
    const tg_tree *model = new_model(arena, &err);
    const tg_tree *lora = tg_lora_attach(arena, model, "layers|codes", NULL, &err);
    assert_int_equal(tg_tree_summary(lora, &err).trainable, 8 * (64 + 5 + 64 + 7));
    assert_int_equal(tg_tree_summary(model, &err).trainable, 2 * 64 + 65 * 5 + 7 + 9 * 64);
    assert_ok(&err);
    const tg_var x = given("f32[3,64]");
    expect_alike(tg_linear(x, lora, "codes"), tg_linear(x, model, "codes"), 0);
    expect_alike(tg_linear(x, lora, "layers.1"), tg_linear(x, model, "layers.1"), 0);
}

static void layers_add_the_scaled_product(void) {
    precision = TG_PRECISION_EXACT;
    const tg_tree *model = new_model(arena, NULL), *lora = adapted(model, NULL);
    const tg_var x = given("f32[3,64]");
    const char *const paths[] = {"layers.1", "codes", "table"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        const tg_var change =
            tg_mul(tg_matmul(tg_param_at(trace, lora, "%s.lora_B.weight", paths[i]),
                             tg_param_at(trace, lora, "%s.lora_A.weight", paths[i])),
                   tg_number(1.5));
        const tg_var more = tg_matmul(x, tg_swap_axes(change, 0, 1));
        expect_alike(tg_linear(x, lora, paths[i]), tg_add(tg_linear(x, model, paths[i]), more),
                     1e-5);
        const tg_var ids = given("i32[2,2] 4 0 1 4");
        expect_alike(tg_embedding(ids, lora, paths[i]),
                     tg_add(tg_embedding(ids, model, paths[i]), tg_take(change, ids, 0)), 1e-5);
    }
}

static void merging_keeps_the_results_and_unties(void) {
    precision = TG_PRECISION_EXACT;
    tg_error err = {0};
    const tg_tree *model = new_model(arena, &err), *lora = adapted(model, "layers|codes|head");
    const tg_tree *merged = tg_lora_merge(arena, lora, &err);
    assert_ok(&err);
    assert_int_equal(tg_tree_count(merged, "codes"), 2);
    assert_int_equal(tg_tree_count(merged, "head"), 1);
    assert_ptr_equal(tg_tree_tensor(merged, "table.weight", NULL),
                     tg_tree_tensor(model, "table.weight", NULL));
    const tg_var x = given("f32[3,64]");
    const char *const paths[] = {"layers.1", "codes", "head"};
    for (size_t i = 0; i < COUNT(paths); i++)
        expect_alike(tg_linear(x, merged, paths[i]), tg_linear(x, lora, paths[i]), 1e-5);
}

static void saved_adapters_come_back(void) {
    tg_error err = {0};
    const tg_tree *model = new_model(arena, &err), *lora = adapted(model, "layers|codes");
    const char *path = scratch_path("adapter.safetensors");
    tg_save(tg_lora_adapters(arena, lora, &err), path, &err);
    const tg_tree *file = tg_load(arena, path, NULL, &err);
    assert_int_equal(tg_tree_summary(file, &err).leaves, 4);
    const tg_tree *again = tg_lora_apply(arena, model, file, &err);
    assert_true(tg_tree_same_structure(again, lora, &err));
    assert_ok(&err);
    const tg_var x = given("f32[3,64]");
    expect_alike(tg_linear(x, again, "layers.1"), tg_linear(x, lora, "layers.1"), 1e-6);
}

static void errors(void **state) {
    (void)state;
    tg_error err = {0};
    tg_arena *home = tg_arena_new(NULL, &err);
    tg_tree *model = new_model(home, &err);
    tg_tree *lora = tg_lora_attach(home, model, "codes", NULL, &err);
    tg_tree *adapters = tg_lora_adapters(home, lora, &err);
    assert_null(tg_lora_attach(home, model, "codes|layers.0", NULL, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "\"layers.0\" selects no");
    assert_null(tg_lora_attach(home, model, NULL, &(tg_lora_options){.rank = -1}, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "positive rank");
    assert_null(tg_lora_attach(home, lora, NULL, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "codes has an adapter already");
    assert_null(tg_lora_merge(home, model, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "lora_A");
    assert_null(tg_lora_apply(home, model, model, &err));
    assert_error(&err, TG_ERROR_FORMAT, "layers.0.weight is no part of an adapter");
    assert_null(tg_lora_apply(home, tg_tree_without(home, model, "codes", &err), adapters, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "codes is missing");
    assert_null(
        tg_lora_apply(home, model, tg_tree_without(home, adapters, "*.lora_A", &err), &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "codes.lora_A.weight is missing");
    tg_tree_set(adapters, "head", tg_tree_get(adapters, "codes", &err), &err);
    assert_null(tg_lora_apply(home, model, adapters, &err));
    assert_error(&err, TG_ERROR_SHAPE, "lora in head: lora_B must be f32[9,8], not f32[7,8]");

    tg_tree_remove(lora, "codes.lora_scale", &err);
    assert_refused(tg_linear(given("f32[64]"), lora, "codes"), TG_ERROR_FORMAT, "lora_scale");
    tg_tree_set(model, "codes.lora_a", tg_tree_get(lora, "codes.lora_A.weight", &err), &err);
    assert_refused(tg_linear(given("f32[64]"), model, "codes"), TG_ERROR_UNSUPPORTED, "lora_A");
    tg_arena_free(home);
}

static void attach_apply_and_merge(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_arena *home = tg_arena_new(&(tg_arena_options){allocator}, err);
    const tg_tree *model = new_model(home, err);
    const tg_tree *lora = tg_lora_attach(home, model, "layers|codes", NULL, err);
    tg_lora_merge(home, tg_lora_apply(home, model, tg_lora_adapters(home, lora, err), err), err);
    tg_arena_free(home);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    assert_true(fail_each_allocation(attach_apply_and_merge, NULL) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        op_test(a_new_adapter_changes_nothing_and_is_all_that_trains),
        op_test(layers_add_the_scaled_product),
        op_test(merging_keeps_the_results_and_unties),
        op_test(saved_adapters_come_back),
        cmocka_unit_test(errors),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
