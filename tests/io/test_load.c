/* Single safetensors files from elsewhere. */
#include "files.h"

#include "tensor/tensor.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

enum { READ, MAPPED, COPIED, BORROWED, WAY_COUNT };

static tg_tree *load(tg_arena *arena, const char *path, int way, tg_error *err) {
    const tg_load_options options = {.map = way == MAPPED || way == BORROWED};
    if (way == READ || way == MAPPED)
        return tg_load(arena, path, &options, err);
    size_t size = 0;
    char *bytes = read_file(arena, path, &size);
    tg_tree *tree = tg_load_memory(arena, bytes, size, &options, err);
    if (way == COPIED)
        memset(bytes, 0, size);
    return tree;
}

static tg_tree *load_tensors(tg_arena *arena, const char *words) {
    tg_error err = {0};
    tg_tree *tree = tg_load(arena, write_tensors("tensors", words), NULL, &err);
    assert_ok(&err);
    return tree;
}

static void data_loads_at_any_alignment(void **state) {
    tg_error err = {0};
    for (int spaces = 0; spaces < 8; spaces++) {
        char header[200];
        snprintf(header, sizeof header, "%*s{%s,%s} \n", spaces, "", ENTRY("b", "F32", "2", "3,11"),
                 ENTRY("a", "U8", "3", "0,3"));
        const char *path = write_safetensors("aligned", header, 11);
        for (int way = 0; way < WAY_COUNT; way++) {
            const tg_tree *tree = load(*state, path, way, &err);
            assert_ok(&err);
            assert_values(values_at(tree, "a"), 0, 0, 1, 2);
            assert_memory_equal(values_at(tree, "b").data, "\3\4\5\6\7\10\11\12", 8);
            assert_int_equal((uintptr_t)values_at(tree, "b").data % sizeof(float), 0);
        }
    }
}

static void empty_things_and_extras_are_valid(void **state) {
    tg_error err = {0};
    for (int way = 0; way < WAY_COUNT; way++) {
        const char *path = write_tensors("empty", "a:F32:0 b:F32:2,0 c:I16:");
        const tg_tree *tree = load(*state, path, way, &err);
        assert_ok(&err);
        assert_same_bits(values_at(tree, "a"), TG_VIEW(NULL, TG_F32, 0));
        assert_same_bits(values_at(tree, "b"), TG_VIEW(NULL, TG_F32, 2, 0));
        assert_same_bits(values_at(tree, "c"), tg_view_of(&(int16_t){256}, TG_I16, 0, NULL));
        assert_string_equal(describe(load(*state, write_safetensors("none", "{}", 0), way, &err)),
                            "{}");
        path = write_safetensors("extras",
                                 "{'__metadata__':null,'a':{'x':[1],'dtype':'BOOL','shape':[3],"
                                 "'data_offsets':[0,3]}}",
                                 3);
        assert_memory_equal(values_at(load(*state, path, way, &err), "a").data, "\0\1\1", 3);
        path = write_safetensors("nuls", "{'__metadata__':{'k\\u0000':'v\\u0000w'}}", 0);
        assert_non_null(load(*state, path, way, &err));
    }
}

static void order_is_natural_whatever_the_header_says(void **state) {
    const char *headers[] = {"l.10.w l.2.w l.2-b l.2.b fc10 fc9 l.02",
                             "l.02 fc9 l.2.b fc10 l.2-b l.2.w l.10.w"};
    for (size_t i = 0; i < COUNT(headers); i++)
        assert_string_equal(describe(load_tensors(*state, headers[i])),
                            "{fc9:parameter fc10:parameter l:{2:{b:parameter w:parameter } "
                            "2-b:parameter 02:parameter 10:{w:parameter } } }");
}

static void only_whole_runs_of_indices_make_lists(void **state) {
    assert_string_equal(
        describe(load_tensors(*state, "a.1 a.0.w b.0 b.2 c.0 c.x d.00")),
        "{a:[0:{w:parameter } 1:parameter ] b:{0:parameter 2:parameter } c:{0:parameter "
        "x:parameter } d:{00:parameter } }");
    const tg_tree *eleven = load_tensors(*state, "10 9 8 7 6 5 4 3 2 1 0");
    assert_int_equal(tg_tree_kind(eleven, ""), TG_LIST);
    assert_memory_equal(values_at(eleven, "10").data, "\0\1\2\3", 4);
}

static void floats_are_parameters_but_for_statistics(void **state) {
    assert_string_equal(
        describe(load_tensors(*state, "running_mean running_var steps:I64: weight:BF16:2")),
        "{running_mean:buffer running_var:buffer steps:buffer weight:parameter }");
}

static void names_that_form_no_tree_are_filled_in(void **state) {
    const tg_tree *tree = load_tensors(*state, "a a.b x..y  .z a*|b");
    assert_string_equal(describe(tree), "{_:{_:parameter z:parameter } a:{_:parameter b:parameter "
                                        "} a*|b:parameter x:{_:{y:parameter } } }");
    assert_memory_equal(values_at(tree, "a._").data, "\0\1\2\3", 4);
    assert_string_equal(describe(load_tensors(*state, "a a._.b")),
                        "{a:{_:{_:parameter b:parameter } } }");
    const char *clashes[] = {"a a._", "a. a._"};
    tg_error err = {0};
    for (size_t i = 0; i < COUNT(clashes); i++) {
        assert_null(tg_load(*state, write_tensors("clash", clashes[i]), NULL, &err));
        assert_error(&err, TG_ERROR_FORMAT, "two tensors would have the path a._");
    }
}

static void names_are_long_and_deep_up_to_the_limit(void **state) {
    char name[2 * TG_MAX_TREE_DEPTH + 2] = "";
    memset(name, 'n', sizeof name - 1);
    assert_int_equal(tg_tree_kind(load_tensors(*state, name), name), TG_PARAMETER);
    for (size_t i = 1; i < sizeof name - 1; i += 2)
        name[i] = '.';
    tg_error err = {0};
    assert_null(tg_load(*state, write_tensors("deep", name), NULL, &err));
    assert_error(&err, TG_ERROR_LIMIT, "at most 256 deep");
    assert_true(tg_save(load_tensors(*state, name + 2), scratch_path("deep"), &err));
    assert_int_equal(tg_tree_kind(tg_load(*state, scratch_path("deep"), NULL, &err), name + 2),
                     TG_PARAMETER);
}

static void an_fp8_tensor_lists_but_cannot_be_read(void **state) {
    tg_error err = {0};
    const char *path = write_tensors("fp8", "a:F8_E4M3:2,2 b:U8:1");
    for (int way = 0; way < WAY_COUNT; way++) {
        const tg_tree *tree = load(*state, path, way, &err);
        assert_values(values_at(tree, "b"), 0, 4);
        assert_int_equal(tg_tensor_info(tg_tree_tensor(tree, "a", &err)).rank, 2);
        assert_null(tg_tensor_view(tg_tree_tensor(tree, "a", &err), &err).data);
        assert_error(&err, TG_ERROR_UNSUPPORTED, "cannot read a: its dtype F8_E4M3");
    }
}

static void broken_headers_are_explained(void **state) {
    static const struct {
        const char *header;
        size_t data_size;
        tg_code code;
        const char *text;
    } cases[] = {
        {"{'a':", 0, TG_ERROR_FORMAT, "not valid JSON"},
        {" []", 0, TG_ERROR_FORMAT, "not a JSON object"},
        {"{'a\\u0000b':{}}", 0, TG_ERROR_UNSUPPORTED, "name holds a NUL, after \"a\""},
        {"{'a':{'dtype':'U8\\u0000'}}", 0, TG_ERROR_FORMAT, "tensor a: its dtype holds a NUL"},
        {"{'__metadata__':{'tgraph.graph':'1\\u0000'}}", 0, TG_ERROR_FORMAT, "holds a NUL"},
        {"{'a':3}", 0, TG_ERROR_FORMAT, "tensor a: it has no dtype"},
        {"{'__metadata__':{'a':1}}", 0, TG_ERROR_FORMAT, "strings to strings"},
        {"{" ENTRY("a", "U8", "", "0,1") "," ENTRY("a", "U8", "", "1,2") "}", 2, TG_ERROR_FORMAT,
         "duplicate"},
        {"{" ENTRY("a", "U8", "2", "0,2") "," ENTRY("b", "U8", "", "1,2") "}", 2, TG_ERROR_FORMAT,
         "tensor b overlaps"},
        {"{" ENTRY("a", "U8", "", "1,2") "}", 2, TG_ERROR_FORMAT, "tensor a follows a hole"},
        {"{" ENTRY("a", "U8", "", "0,1") "}", 3, TG_ERROR_FORMAT, "2 bytes after its last"},
        {"{" ENTRY("a", "U8", "9", "0,9") "}", 4, TG_ERROR_FORMAT, "unfinished download"},
        {"{" ENTRY("a", "F32", "2", "0,4") "}", 4, TG_ERROR_FORMAT,
         "2 values of F32 do not take 4"},
        {"{" ENTRY("a", "F4", "3", "0,1") "}", 1, TG_ERROR_FORMAT, "3 values of F4"},
        {"{" ENTRY("a", "F33", "", "0,4") "}", 4, TG_ERROR_UNSUPPORTED, "F33 is unknown"},
        {"{" ENTRY("a", "U8", "-1", "0,1") "}", 1, TG_ERROR_FORMAT, "shape"},
        {"{" ENTRY("a", "U8", "1.0", "0,1") "}", 1, TG_ERROR_FORMAT, "shape"},
        {"{" ENTRY("a", "U8", "", "1,0") "}", 1, TG_ERROR_FORMAT, "data_offsets"},
        {"{" ENTRY("a", "U8", "", "0,1,1") "}", 1, TG_ERROR_FORMAT, "data_offsets"},
        {"{" ENTRY("a", "U8", "1,1,1,1,1,1,1,1,1", "0,1") "}", 1, TG_ERROR_LIMIT, "rank 9"},
        {"{" ENTRY("a", "U8", "4294967296,4294967296", "0,0") "}", 0, TG_ERROR_LIMIT, "too large"},
    };
    tg_error err = {0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *path = write_safetensors("broken", cases[i].header, cases[i].data_size);
        for (int way = 0; way < WAY_COUNT; way++) {
            assert_null(load(*state, path, way, &err));
            assert_error(&err, cases[i].code, cases[i].text);
        }
    }
}

static void what_stands_in_for_a_model_is_named(void **state) {
    static const char *const cases[][2] = {
        {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"},
        {"\n<!DOCTYPE html>\n<html>", "an HTML page"},
        {"PK\3\4archive/data.pkl", "PyTorch checkpoint"},
        {"Entry not found", "not a safetensors file"},
        {"Invalid username or password.", "not a safetensors file"},
        {"", "is empty"},
    };
    tg_error err = {0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *path = write_json("impostor", cases[i][0]);
        for (int way = 0; way < WAY_COUNT; way++) {
            assert_null(load(*state, path, way, &err));
            assert_error(&err, TG_ERROR_FORMAT, cases[i][1]);
        }
    }
    assert_null(tg_load_memory(*state, "\0\0\0\x10\0\0\0\0{}", 10, NULL, &err));
    assert_error(&err, TG_ERROR_LIMIT, "the limit is 100000000");
    size_t size = 0;
    const char *whole = read_file(*state, write_tensors("whole", "a b"), &size);
    while (--size) {
        assert_null(tg_load_memory(*state, whole, size, NULL, &err));
        assert_error(&err, TG_ERROR_FORMAT, "cut short");
    }
}

static void tensors_are_read_when_needed_from_the_file_that_was_opened(void **state) {
    tg_error err = {0};
    const tg_tree *tree = load_tensors(*state, "a:U8:100000 b:U8:1");
    assert_true(tg_arena_get_usage(*state).peak < 20000);
    assert_true(tg_view_get(values_at(tree, "a"), 99999) == 99999 % 251);
    const tg_tree *changed = load_tensors(*state, "a:U8:2");
    assert_null(tg_tensor_view(tg_tree_tensor(tree, "b", &err), &err).data);
    assert_error(&err, TG_ERROR_IO, "has changed");
    assert_int_equal(unlink(scratch_path("tensors")), 0);
    assert_values(values_at(changed, "a"), 0, 0, 1);
}

static void a_file_can_pass_four_gigabytes(void **state) {
    const char *path =
        write_safetensors("large",
                          "{" ENTRY("a", "U8", "5000000000", "0,5000000000") "," ENTRY(
                              "b", "U8", "2", "5000000000,5000000002") "}",
                          0);
    FILE *file = fopen(path, "r+b");
    assert_int_equal(fseeko(file, 5000000000 - 1, SEEK_END), 0); /* leaves a hole, which is free */
    fputs("\7\10\11", file);
    assert_int_equal(fclose(file), 0);
    tg_error err = {0};
    for (int way = READ; way <= MAPPED; way++) {
        const tg_tree *tree = load(*state, path, way, &err);
        uint8_t last = 0;
        tgi_tensor_read_bytes(tg_tree_tensor(tree, "a", &err), 5000000000 - 1, &last, 1, &err);
        assert_ok(&err);
        assert_int_equal(last, 7);
        assert_values(values_at(tree, "b"), 0, 8, 9);
    }
}

static void null_arguments_are_refused(void **state) {
    tg_error err = {0};
    assert_null(tg_load(NULL, "x", NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "arena is NULL");
    assert_null(tg_load(*state, NULL, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "path is NULL");
    assert_null(tg_load_memory(*state, NULL, 8, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "bytes is NULL");
    assert_null(tg_load(*state, scratch_path("absent"), NULL, NULL));
}

static void load_from_memory(tg_allocator allocator, void *file, tg_error *err) {
    const tg_view *bytes = file;
    tg_arena *arena = tg_arena_new(&(tg_arena_options){allocator}, err);
    tg_load_memory(arena, bytes->data, (size_t)bytes->shape[0], NULL, err);
    tg_arena_free(arena);
}

static void failed_allocations_leak_nothing(void **state) {
    size_t size = 0;
    const char *bytes = read_file(*state, write_tensors("few", "a a.0 b..c d:F8_E5M2:1"), &size);
    tg_view file = TG_VIEW(bytes, TG_U8, (int64_t)size);
    assert_true(fail_each_allocation(load_from_memory, &file) > 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(data_loads_at_any_alignment),
        arena_test(empty_things_and_extras_are_valid),
        arena_test(order_is_natural_whatever_the_header_says),
        arena_test(only_whole_runs_of_indices_make_lists),
        arena_test(floats_are_parameters_but_for_statistics),
        arena_test(names_that_form_no_tree_are_filled_in),
        arena_test(names_are_long_and_deep_up_to_the_limit),
        arena_test(an_fp8_tensor_lists_but_cannot_be_read),
        arena_test(broken_headers_are_explained),
        arena_test(what_stands_in_for_a_model_is_named),
        arena_test(tensors_are_read_when_needed_from_the_file_that_was_opened),
        arena_test(a_file_can_pass_four_gigabytes),
        arena_test(null_arguments_are_refused),
        arena_test(failed_allocations_leak_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
