/* GGUF files made by hand. tests/peers/test_files.py has those of the gguf package. */
#include "files.h"
#include "gguf_writer.h"

#include <stdlib.h>
#include <string.h>

enum { TENSOR_F32 = 0, TENSOR_Q8_0 = 8, TENSOR_IQ4_NL = 20, TENSOR_BF16 = 30 };

static void align(void) {
    size = (size + 31) / 32 * 32;
}

/* A Q8_0 block of -16 to 15, halved. */
static void put_block(void) {
    align();
    put(0x3800, 2);
    for (int i = -16; i < 16; i++)
        put((uint64_t)i, 1);
}

static void make_model(void) {
    begin(2, 3, 5);
    put_key("general.name", STRING);
    put_text("tiny", 4);
    put_key("general.flag", BOOL);
    put(2, 1);
    put_key("general.hash", U64);
    put(UINT64_MAX, 8);
    put_array("tokens", STRING, 3);
    put_text("a\0b", 3);
    put_text("", 0);
    put_text("\xff", 1);
    put_array("scores", F32, 2);
    put(0xff8000003fc00000, 8);
    put_tensor("blk.0.q.weight", TENSOR_Q8_0, 1, 32, 0);
    put_tensor("table", TENSOR_Q8_0, 1, 32, 64);
    put_tensor("blk.0.q.bias", TENSOR_BF16, 2, 1, 128);
    put_block();
    put_block();
    align();
    put(0xc0003f80, 4);
}

static const char *written(const char *name) {
    const char *path = scratch_path(name);
    write_file(path, bytes, size);
    return path;
}

static void check_model(tg_arena *arena, const tg_tree *tree) {
    tg_error err = {0};
    assert_string_equal(tg_tree_static(tree, "metadata.general.name", &err).string, "tiny");
    assert_true(tg_tree_static(tree, "metadata.general.flag", &err).boolean);
    assert_true(tg_tree_static(tree, "metadata.general.hash", &err).integer == -1);
    const tg_static_array tokens = tg_tree_static(tree, "metadata.tokens", &err).array;
    assert_true(tokens.count == 3 && tokens.strings[0].length == 3 && !tokens.strings[1].length);
    assert_memory_equal(tokens.strings[0].bytes, "a\0b", 4);
    assert_string_equal(tokens.strings[2].bytes, "\xff");
    const tg_static_array scores = tg_tree_static(tree, "metadata.scores", &err).array;
    assert_true(scores.count == 2 && scores.reals[0] == 1.5 && scores.reals[1] < -1e308);
    assert_values(values_at(tree, "blk.0.q.bias"), 0, 1, -2);
    assert_int_equal(tg_tree_summary(tree, &err).quantized, 64);
    const char *const layers[] = {"blk.0.q", "table"};
    for (size_t i = 0; i < COUNT(layers); i++) {
        const tg_tensor *dense = tg_dequantize(arena, tg_tree_get(tree, layers[i], &err), &err);
        for (int k = 0; k < 32; k++)
            assert_true(tg_view_get(tg_tensor_view(dense, &err), k) == (k - 16) * 0.5);
    }
    assert_ok(&err);
}

static void a_model_loads_every_way_and_saves_whole(void **state) {
    tg_error err = {0};
    make_model();
    for (int way = 0; way < 4; way++) {
        const tg_load_options options = {.map = way % 2};
        const tg_tree *tree = way < 2 ? tg_load(*state, written("model.bin"), &options, &err)
                                      : tg_load_memory(*state, bytes, size, &options, &err);
        tg_save(tree, scratch_path("saved"), &err);
        const tg_tree *again = tg_load(*state, scratch_path("saved"), NULL, &err);
        assert_ok(&err);
        check_model(*state, tree);
        check_model(*state, again);
        assert_true(tg_tree_hash(tree, &err) == tg_tree_hash(again, &err));
    }
    const char *path = written("model.gguf");
    assert_false(tg_save(tg_load(*state, path, NULL, &err), path, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "writes safetensors, not GGUF");
}

#define assert_unloadable(code, text) check_unloadable(*state, code, text, HERE)
static void check_unloadable(tg_arena *arena, tg_code code, const char *text, place where) {
    tg_error err = {0};
    assert_null(tg_load_memory(arena, bytes, size, NULL, &err));
    check_error(&err, code, text, where);
}

static void every_truncation_is_refused(void **state) {
    make_model();
    while (size-- > 4)
        assert_unloadable(TG_ERROR_FORMAT, "cut short");
}

static void a_changed_byte_loads_or_is_refused(void **state) {
    int refused = 0;
    make_model();
    for (size_t i = 0; i < size * 8; i++) {
        tg_error err = {0};
        uint8_t *exact = memcpy(malloc(size), bytes, size);
        exact[i / 8] ^= (uint8_t)(1 << i % 8);
        const bool loaded = tg_load_memory(*state, exact, size, NULL, &err);
        assert_true(loaded == !err.code && err.code != TG_ERROR_MEMORY);
        refused += !loaded;
        free(exact);
    }
    assert_true(refused > 1000);
}

static void bad_headers_are_named(void **state) {
    begin(1, 0, 0);
    assert_unloadable(TG_ERROR_UNSUPPORTED, "GGUF version 1");
    begin(3 << 24, 0, 0);
    assert_unloadable(TG_ERROR_UNSUPPORTED, "big-endian");
    begin(3, UINT64_MAX, 0);
    assert_unloadable(TG_ERROR_FORMAT, "cut short");
    begin(3, 0, 1);
    put_array("tokens", STRING, UINT64_C(1) << 61);
    assert_unloadable(TG_ERROR_FORMAT, "key tokens: the file is cut short");
    begin(3, 0, 1);
    put_array("odd", 13, 0);
    assert_unloadable(TG_ERROR_FORMAT, "13 is not a type of value");
    begin(3, 0, 1);
    put_array("deep", ARRAY, 1);
    for (int i = 0; i < 20; i++)
        put(ARRAY, 4), put(1, 8);
    assert_unloadable(TG_ERROR_LIMIT, "nest more than 8 deep");
    begin(3, 0, 1);
    put_integer("general.alignment", 0);
    assert_unloadable(TG_ERROR_FORMAT, "key general.alignment: it is not an integer from 1");
    begin(3, 0, 2);
    put_integer("twin", 1);
    put_integer("twin", 2);
    assert_unloadable(TG_ERROR_FORMAT, "two fields would have the path metadata.twin");
}

static void bad_tensors_are_named(void **state) {
    static const struct {
        int type;
        tg_code code;
        uint64_t columns, offset;
        const char *text;
    } cases[] = {
        {TENSOR_IQ4_NL, TG_ERROR_UNSUPPORTED, 32, 64, "tensor b: its type IQ4_NL is not supported"},
        {4, TG_ERROR_UNSUPPORTED, 32, 64, "tensor b: its type, number 4, is unknown"},
        {TENSOR_Q8_0, TG_ERROR_FORMAT, 33, 64, "tensor b: its rows are not whole Q8_0 blocks"},
        {TENSOR_Q8_0, TG_ERROR_LIMIT, INT64_MAX - 31, 64, "too large"},
        {TENSOR_F32, TG_ERROR_FORMAT, 1, 68, "tensor b: its offset is misaligned"},
        {TENSOR_F32, TG_ERROR_FORMAT, 1, UINT64_MAX - 31, "out of range"},
        {TENSOR_F32, TG_ERROR_FORMAT, 8, 32, "overlap"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        begin(3, 2, 0);
        put_tensor("a", TENSOR_F32, 1, 16, 0);
        put_tensor("b", cases[i].type, 1, cases[i].columns, cases[i].offset);
        size += 256;
        assert_unloadable(cases[i].code, cases[i].text);
    }
}

static const char *write_part(const char *name, uint64_t index, uint64_t tensors) {
    begin(3, 1, 3);
    put_integer("split.no", index);
    put_integer("split.count", 2);
    put_integer("split.tensors.count", tensors);
    put_tensor(index ? "b" : "a", TENSOR_Q8_0, 1, 32, 0);
    put_block();
    return written(name);
}

static void a_split_model_needs_all_its_parts(void **state) {
    const char *const names[] = {"m-00001-of-00002.gguf", "m-00002-of-00002.gguf"};
    tg_error err = {0};
    assert_null(tg_load(*state, write_part(names[0], 0, 2), NULL, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, names[1]);
    assert_unloadable(TG_ERROR_UNSUPPORTED, "one part of a split GGUF file");
    assert_null(tg_load(*state, written("renamed.gguf"), NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "its name must end in -00001-of-00002.gguf");
    written(names[1]);
    assert_null(tg_load(*state, scratch_path(names[0]), NULL, &err));
    assert_error(&err, TG_ERROR_FORMAT, "says that it is part 1 of 2");
    assert_null(tg_load(*state, write_part(names[1], 1, 2), NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "is part 2 of 2: load the first");
    assert_null(tg_load(*state, write_part(names[0], 0, 3), NULL, &err));
    assert_error(&err, TG_ERROR_FORMAT, "hold 2 tensors, not 3");
    const tg_tree *tree = tg_load(*state, write_part(names[0], 0, 2), NULL, &err);
    assert_int_equal(tg_tree_summary(tree, &err).quantized, 64);
    assert_ok(&err);
}

static void load_and_save(tg_allocator allocator, void *context, tg_error *err) {
    tg_arena *arena = tg_arena_new(&(tg_arena_options){allocator}, err);
    (void)context;
    tg_load_memory(arena, bytes, size, NULL, err);
    tg_save(tg_load(arena, written("failing"), NULL, err), scratch_path("saved"), err);
    tg_load(arena, scratch_path("saved"), NULL, err);
    tg_arena_free(arena);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    make_model();
    assert_true(fail_each_allocation(load_and_save, NULL) > 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(a_model_loads_every_way_and_saves_whole),
        arena_test(every_truncation_is_refused),
        arena_test(a_changed_byte_loads_or_is_refused),
        arena_test(bad_headers_are_named),
        arena_test(bad_tensors_are_named),
        arena_test(a_split_model_needs_all_its_parts),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
