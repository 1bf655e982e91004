/* Casting, mutable copies, snapshots and loading. */
#include "tree/fixtures.h"

#include "tensor/tensor.h"

/* Stands for a file. */
typedef struct counted_source {
    tgi_source source;
    const void *bytes;
    int reads;
    bool broken;
} counted_source;

static bool read_counted(tgi_source *source, uint64_t offset, void *to, size_t size,
                         tg_error *err) {
    counted_source *counted = (counted_source *)source;
    counted->reads++;
    memcpy(to, (const char *)counted->bytes + offset, size);
    return !counted->broken || tg_fail(err, TG_ERROR_IO, "the file changed");
}

static void destroy_counted(tgi_source *source) {
    (void)source;
}

static tg_tree *unread_parameter(tg_arena *arena, counted_source *source, tg_view values) {
    static const tgi_source_type type = {read_counted, destroy_counted};
    tg_error err = {0};
    *source = (counted_source){{&type, 1}, values.data};
    tg_tensor *tensor =
        tgi_tensor_from_source(tgi_arena_heap(arena), &values, &source->source, 0, &err);
    return tg_parameter(arena, tgi_arena_adopt(arena, tensor, &err), &err);
}

static tg_tensor *at(const tg_tree *tree, const char *path) {
    tg_error err = {0};
    tg_tensor *tensor = tg_tree_tensor(tree, path, &err);
    assert_ok(&err);
    return tensor;
}

static void cast_takes_float_parameters(void **state) {
    tg_error err = {0};
    const tg_tree *model = sample_model(*state, &err);
    const tg_tree *cast = tg_tree_cast(*state, model, "head|layers.1", TG_BF16, &err);
    assert_int_equal(at(cast, "embed.weight")->info.dtype, TG_BF16);
    assert_ptr_equal(at(cast, "embed.weight"), at(cast, "head.weight"));
    assert_ptr_equal(at(cast, "layers.0.weight"), at(model, "layers.0.weight"));
    assert_true(first_value(cast, "layers.1.weight") == 4);
    cast = tg_tree_cast(*state, model, NULL, TG_F64, &err);
    assert_ptr_equal(at(cast, "norm.mean"), at(model, "norm.mean"));
    tg_tree_cast(*state, model, "norm", TG_F16, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "selects no float parameter");
    tg_tree_cast(*state, model, NULL, TG_I8, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "i8 is not a float");
}

static void cast_leaves_weights_in_their_file(void **state) {
    enum { LENGTH = 100003 };
    static counted_source source;
    tg_error err = {0};
    uint64_t seed = 1;
    const tg_view values = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, LENGTH));
    const tg_view expected = random_view(*state, &seed, TG_VIEW(NULL, TG_F16, LENGTH));
    tg_view_copy(expected, values, &err);
    tg_arena *first = tg_arena_new(NULL, &err);
    tg_arena *second = tg_arena_new(NULL, &err);
    const tg_tree *original = unread_parameter(first, &source, values);
    const tg_tensor *cast = at(tg_tree_cast(second, original, NULL, TG_F16, &err), NULL);
    assert_int_equal(source.reads, 0);
    char piece[9000];
    assert_true(tgi_tensor_read_bytes(cast, 7, piece, sizeof piece, &err));
    assert_memory_equal(piece, (char *)expected.data + 7, sizeof piece);
    assert_true(tg_arena_get_usage(first).peak + tg_arena_get_usage(second).peak < LENGTH);
    tg_arena_free(first);
    assert_same_bits(tg_tensor_view(cast, &err), expected);
    tg_arena_free(second);
    assert_int_equal(source.source.references, 1);
}

static void training_copies_and_snapshots_keep_ties(void **state) {
    tg_error err = {0};
    tg_tree *model = sample_model(*state, &err);
    tg_tree_freeze(model, "layers.1", &err);
    const tg_tree *before = tg_tree_copy(*state, model, &err);
    tg_arena *other = tg_arena_new(NULL, &err);
    tg_tree_make_mutable(other, model, &err);
    tg_arena_free(other);
    assert_true(tg_tree_same_structure(model, before, &err));
    assert_false(at(model, "layers.1.weight")->is_mutable || at(model, "norm.mean")->is_mutable);

    const tg_tree *snapshot = tg_tree_snapshot(*state, model, &err);
    tg_tensor_write(at(model, "head.weight"), TG_VIEW(NULL, TG_F32, 8), &err);
    assert_true(tg_tree_same_structure(snapshot, before, &err));
    assert_false(at(snapshot, "head.weight")->is_mutable);
    assert_true(first_value(model, "embed.weight") == 0);
    assert_true(first_value(snapshot, "embed.weight") == 1);
    assert_true(first_value(before, "embed.weight") == 1);
}

static void loading_overwrites_and_replaces(void **state) {
    tg_error err = {0};
    tg_tree *model = sample_model(*state, &err);
    tg_tree_make_mutable(*state, model, &err);
    const tg_tensor *embedding = at(model, "embed.weight");
    const tg_tree *before = tg_tree_copy(*state, model, &err);
    tg_tree *source = sample_model(*state, &err);
    tg_tree_remove(source, "embed", &err);
    tg_tree_remove(source, "norm.training", &err);
    add_parameter(*state, source, "head.weight", 8, 7, &err);
    add_parameter(*state, source, "norm.mean", 2, 8, &err);
    const tg_tensor *shared = add_parameter(*state, source, "pair.0", 1, 9, &err);
    source = tg_tree_cast(*state, source, "head|norm", TG_BF16, &err);
    assert_true(tg_tree_load_into(*state, model, source, &err));
    assert_true(tg_tree_same_structure(model, before, &err));
    assert_ptr_equal(at(model, "head.weight"), embedding);
    assert_ptr_equal(at(model, "pair.0"), shared);
    assert_true(first_value(model, "embed.weight") == 7 && first_value(model, "norm.mean") == 8);
    assert_true(first_value(before, "norm.mean") == 5);
}

static void loading_swaps_and_makes_no_ties(void **state) {
    tg_error err = {0};
    tg_tree *pair = tg_record(*state, &err);
    tg_tree *source = tg_record(*state, &err);
    add_parameter(*state, pair, "a", 1, 1, &err);
    add_parameter(*state, pair, "b", 1, 2, &err);
    tg_tree *constant = tg_tree_copy(*state, pair, &err);
    tg_tree_make_mutable(*state, pair, &err);
    tg_tree_set(source, "a", tg_tree_get(pair, "b", &err), &err);
    tg_tree_set(source, "b", tg_tree_get(pair, "a", &err), &err);
    tg_tree_load_into(*state, pair, source, &err);
    assert_true(first_value(pair, "a") == 2 && first_value(pair, "b") == 1);
    tg_tree_load_into(*state, constant, pair, &err);
    assert_false(at(constant, "a")->is_mutable);

    tg_tree_set(source, "b", tg_array(*state, add_parameter(*state, source, "a", 1, 3, &err), &err),
                &err);
    tg_tree_load_into(*state, constant, source, &err);
    assert_ptr_not_equal(at(constant, "a"), at(constant, "b"));
    assert_true(first_value(constant, "a") == 3 && first_value(constant, "b") == 3);
}

/* The source is the sample model with new values, and `value` at `path`. */
static void expect_refusal(tg_arena *arena, const char *path, tg_tree *value, tg_code code,
                           const char *message) {
    tg_error err = {0};
    tg_tree *model = sample_model(arena, &err);
    tg_tree *source = sample_model(arena, &err);
    tg_tree_make_mutable(arena, model, &err);
    add_parameter(arena, source, "layers.0.weight", 4, -1, &err);
    add_parameter(arena, source, "norm.mean", 2, -1, &err);
    tg_tree_set(source, path, value, &err);
    assert_false(tg_tree_load_into(arena, model, source, &err));
    assert_error(&err, code, message);
    assert_true(first_value(model, "layers.0.weight") == 2 && first_value(model, "norm.mean") == 5);
}

static void a_failed_load_changes_nothing(void **state) {
    static counted_source broken;
    static const int32_t numbers[4];
    tg_arena *arena = *state;
    tg_tree *eight = tg_array(arena, filled(arena, 8, 0, NULL), NULL);
    expect_refusal(arena, "pair.0", eight, TG_ERROR_SHAPE,
                   "pair.0 is array f32[1], but in the source it is array f32[8]");
    expect_refusal(
        arena, "pair.0",
        tg_array(arena, tg_tensor_constant(arena, TG_VIEW(numbers, TG_I32, 1), NULL), NULL),
        TG_ERROR_SHAPE, "i32[1]");
    expect_refusal(arena, "pair.0", tg_optional(arena, NULL, NULL), TG_ERROR_NOT_FOUND,
                   "pair.0 is missing");
    expect_refusal(arena, "layers.2.weight", eight, TG_ERROR_NOT_FOUND,
                   "layers.2.weight has no place");
    expect_refusal(arena, "head.weight", eight, TG_ERROR_ARGUMENT,
                   "head.weight is tied to embed.weight, but in the source they differ");
    expect_refusal(arena, "pair.1",
                   tg_static_field(arena, (tg_static){TG_STATIC_STRING, .string = "relu"}, NULL),
                   TG_ERROR_ARGUMENT, "static \"relu\"");
    expect_refusal(arena, "norm", tg_variant(arena, "layer", eight, NULL), TG_ERROR_ARGUMENT,
                   "variant \"layer\"");
    tg_tree *unreadable = unread_parameter(arena, &broken, TG_VIEW(numbers, TG_F32, 4));
    broken.broken = true;
    expect_refusal(arena, "layers.1.weight", unreadable, TG_ERROR_IO,
                   "layers.1.weight: the file changed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(cast_takes_float_parameters),
        arena_test(cast_leaves_weights_in_their_file),
        arena_test(training_copies_and_snapshots_keep_ties),
        arena_test(loading_overwrites_and_replaces),
        arena_test(loading_swaps_and_makes_no_ties),
        arena_test(a_failed_load_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
