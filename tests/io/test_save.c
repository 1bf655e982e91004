/* Our own files. */
#include "files.h"

#include <tgraph/struct.h>

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const float six[] = {1, 2, 3, 4, 5, 6};

static const char everything_described[] =
    "{z:parameter tied:frozen bytes:array map:<a:train b:eval > "
    "pair:(0:[] 1:{} ) gap:{0:?? 1:?relu|1:buffer ? } \"é\"\\\n:'100%s\t\"' __metadata__:buffer "
    "flag:true count:#-9223372036854775808 reals:[0:0.1 1:-0 2:1e+300 3:3 4:-inf 5:nan ] "
    "layer:{weight:buffer scales:buffer biases:buffer quant:3x32 } }";

static void set_static(tg_arena *arena, tg_tree *tree, const char *path, tg_static value,
                       tg_error *err) {
    tg_tree_set(tree, path, tg_static_field(arena, value, err), err);
}

static tg_tree *make_everything(tg_arena *arena, tg_error *err) {
    tg_tensor *matrix = tg_tensor_constant(arena, TG_VIEW(six, TG_F32, 2, 3), err);
    tg_tensor *bytes = tg_tensor_mutable(arena, TG_VIEW("\1\2\3", TG_U8, 3), err);
    tg_tensor *scalar = tg_tensor_constant(arena, tg_view_of(&(double){0.5}, TG_F64, 0, NULL), err);
    tg_tensor *empty = tg_tensor_constant(arena, TG_VIEW(NULL, TG_BF16, 2, 0), err);
    tg_tree *tree = tg_record(arena, err);
    tg_tree_set(tree, "z", tg_parameter(arena, matrix, err), err);
    tg_tree_set(tree, "tied", tg_leaf_node(arena, (tg_leaf){TG_PARAMETER, true, matrix}, err), err);
    tg_tree_set(tree, "bytes", tg_array(arena, bytes, err), err);
    tg_tree_set(tree, "map", tg_sorted_map(arena, err), err);
    tg_tree_set(tree, "map.b", tg_mode(arena, false, err), err);
    tg_tree_set(tree, "map.a", tg_mode(arena, true, err), err);
    tg_tree *pair[] = {tg_list(arena, err), tg_record(arena, err)};
    tg_tree_set(tree, "pair", tg_tuple(arena, pair, 2, err), err);
    tg_tree_set(tree, "gap.0", tg_optional(arena, NULL, err), err);
    tg_tree *variant = tg_variant(arena, "relu", tg_buffer(arena, scalar, err), err);
    tg_tree_set(tree, "gap.1", tg_optional(arena, variant, err), err);
    set_static(arena, tree, "\"é\"\\\n", (tg_static){TG_STATIC_STRING, .string = "100%s\t\""}, err);
    tg_tree_set(tree, "__metadata__", tg_buffer(arena, empty, err), err);
    set_static(arena, tree, "flag", (tg_static){TG_STATIC_BOOL, .boolean = true}, err);
    set_static(arena, tree, "count", (tg_static){TG_STATIC_INT, .integer = INT64_MIN}, err);
    const double reals[] = {0.1, -0.0, 1e300, 3, -INFINITY, NAN};
    tg_tree *list = tg_list(arena, err);
    for (size_t i = 0; i < COUNT(reals); i++)
        tg_tree_append(
            list, tg_static_field(arena, (tg_static){TG_STATIC_FLOAT, .real = reals[i]}, err), err);
    tg_tree_set(tree, "reals", list, err);
    const float row[32] = {7, 6, 5, 4, 3, 2, 1};
    const tg_tensor *dense = tg_tensor_constant(arena, TG_VIEW(row, TG_F32, 1, 32), err);
    tg_tree_set(tree, "layer", tg_quantize_tensor(arena, dense, (tg_quant){0, 3, 32}, err), err);
    return tree;
}

static void assert_is_everything(tg_arena *arena, const char *path) {
    tg_error err = {0};
    const tg_tree *tree = tg_load(arena, path, NULL, &err);
    assert_ok(&err);
    assert_string_equal(describe(tree), everything_described);
    assert_ptr_equal(tg_tree_tensor(tree, "z", &err), tg_tree_tensor(tree, "tied", &err));
    assert_same_bits(values_at(tree, "z"), TG_VIEW(six, TG_F32, 2, 3));
    assert_same_bits(values_at(tree, "bytes"), TG_VIEW("\1\2\3", TG_U8, 3));
    assert_values(values_at(tree, "gap.1"), 0, 0.5);
    assert_same_bits(values_at(tree, "__metadata__"), TG_VIEW(NULL, TG_BF16, 2, 0));
    const tg_tensor *row = tg_dequantize(arena, tg_tree_get(tree, "layer", &err), &err);
    assert_values(tg_tensor_view(row, &err), 0, 7, 6, 5, 4, 3, 2, 1, [31] = 0);
}

static const char *save_everything(tg_arena *arena) {
    tg_error err = {0};
    const char *path = scratch_path("everything");
    tg_save(make_everything(arena, &err), path, &err);
    assert_ok(&err);
    return path;
}

static void the_whole_structure_comes_back(void **state) {
    assert_is_everything(*state, save_everything(*state));
}

/* Never regenerate this file: it stands for those that users have saved. */
static void a_file_of_version_1_opens(void **state) {
    assert_is_everything(*state, SAMPLES "/version1.safetensors");
}

static void a_decimal_comma_changes_nothing(void **state) {
#ifndef _WIN32
    setenv("LOCPATH", LOCALES, 1);
#endif
    if (!setlocale(LC_NUMERIC, "de_DE.UTF-8") && !setlocale(LC_NUMERIC, "German"))
        skip(); /* this machine has no definition of that locale */
    tg_trace *trace = tg_trace_new(NULL);
    tg_full(trace, TG_I32, TG_SCALAR, 0.5);
    assert_non_null(strstr(tg_trace_error(trace)->message, "the number 0.5"));
    tg_trace_free(trace);
    assert_is_everything(*state, save_everything(*state));
    assert_string_equal(localeconv()->decimal_point, ",");
    setlocale(LC_NUMERIC, "C");
}

static void every_tensor_is_aligned_in_the_file(void **state) {
    size_t size = 0;
    const char *bytes = read_file(*state, save_everything(*state), &size);
    const tg_tree *tree = tg_load_memory(*state, bytes, size, &(tg_load_options){true}, NULL);
    const char *paths[] = {"z", "bytes", "gap.1", "layer.weight"};
    for (size_t i = 0; i < COUNT(paths); i++)
        assert_in_range(values_at(tree, paths[i]).data, bytes, bytes + size);
}

static void any_node_can_be_the_root(void **state) {
    tg_error err = {0};
    const char *path = scratch_path("root");
    tg_tensor *tensor = tg_tensor_constant(*state, TG_VIEW(six, TG_F32, 6), &err);
    tg_tree *roots[] = {tg_array(*state, tensor, &err), tg_optional(*state, NULL, &err),
                        tg_variant(*state, "", tg_mode(*state, true, &err), &err)};
    const char *expected[] = {"array ", "??", "|train "};
    for (size_t i = 0; i < COUNT(roots); i++) {
        assert_true(tg_save(roots[i], path, &err));
        assert_string_equal(describe(tg_load(*state, path, NULL, &err)), expected[i]);
    }
}

typedef struct linear {
    tg_tensor *weight, *bias;
    int width;
} linear;
TG_STRUCT(linear_type, linear, TG_FIELD(linear, weight, TG_AS_FROZEN),
          TG_OPTIONAL_FIELD(linear, bias, TG_AS_PARAMETER), TG_FIELD(linear, width, TG_AS_INT));
TG_STRUCT(doubled_type, linear, TG_FIELD(linear, weight, TG_AS_PARAMETER),
          TG_FIELD(linear, weight, TG_AS_PARAMETER));

static void a_struct_saves_through_its_view(void **state) {
    tg_error err = {0};
    const char *path = scratch_path("struct");
    linear layer = {tg_tensor_constant(*state, TG_VIEW(six, TG_F32, 2, 3), &err), NULL, 3};
    tg_tree view = tg_struct_view(&linear_type, &layer);
    assert_true(tg_save(&view, path, &err));
    view = tg_struct_view(&doubled_type, &layer);
    assert_false(tg_save(&view, path, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "two fields called weight");
    assert_string_equal(describe(tg_load(*state, path, NULL, &err)),
                        "{weight:frozen bias:?? width:#3 }");
}

static void saving_over_the_source_streams_and_harms_nothing(void **state) {
    enum { LENGTH = 1500000 };
    tg_error err = {0};
    const char *path = write_tensors("source", "a:U8:1500000 b:U8:3");
    for (int map = 0; map < 2; map++) {
        tg_arena *arena = tg_arena_new(NULL, &err);
        const tg_tree *tree = tg_load(arena, path, &(tg_load_options){map}, &err);
        assert_true(tg_save(tree, path, &err));
        assert_true(tg_arena_get_usage(arena).peak < LENGTH / 4);
        const uint8_t *old = values_at(tree, "a").data;
        for (int i = 0; i < LENGTH; i++)
            assert_int_equal(old[i], i % 251);
        const tg_tree *again = tg_load(*state, path, NULL, &err);
        assert_memory_equal(values_at(again, "a").data, old, LENGTH);
        assert_same_bits(values_at(again, "b"), values_at(tree, "b"));
        tg_arena_free(arena);
    }
}

static void what_cannot_be_saved_leaves_the_old_file(void **state) {
    tg_error err = {0};
    const char *path = save_everything(*state);
    tg_tree *tree = tg_record(*state, &err);
    tg_tree_set(tree, "x.y", tg_leaf_node(*state, (tg_leaf){TG_ARRAY, .var = tg_number(1)}, &err),
                &err);
    assert_false(tg_save(tree, path, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "x.y: it holds a Var");
    set_static(*state, tree, "x.y", (tg_static){TG_STATIC_STRING, .string = "caf\xE9"}, &err);
    assert_false(tg_save(tree, path, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "x.y: a name or string is not UTF-8");
    assert_false(
        tg_save(tg_load(*state, write_tensors("fp8", "a:F8_E5M2:1"), NULL, &err), path, &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "F8_E5M2");
    assert_false(tg_save(NULL, path, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "tree is NULL");
    assert_is_everything(*state, path);
}

static tg_tree *load_structure(tg_arena *arena, const char *version, const char *structure,
                               tg_error *err) {
    char header[8000];
    snprintf(header, sizeof header,
             "{'__metadata__':{'tgraph.version':'%s','tgraph.tree':'%s'},"
             "'a':{'dtype':'U8','shape':[],'data_offsets':[0,1]}}",
             version, structure);
    return tg_load(arena, write_safetensors("structure", header, 1), NULL, err);
}

static void a_broken_structure_is_explained(void **state) {
    static const char *const cases[][2] = {
        {"[[", "not valid JSON"},
        {"{}", "a node is missing"},
        {"[3]", "lacks its path or type"},
        {"[[``,`ring`]]", "its type is unknown"},
        {"[[``,`record`,0]]", "no place for tensor a"},
        {"[[``,`record`,-1]]", "number of children"},
        {"[[``,`optional`,2]]", "number of children"},
        {"[[``,`tuple`,9000000000000000000],[`a`,`array`]]", "a node is missing"},
        {"[[``,`record`,1],[`b`,`array`]]", "at b: its tensor is not in the file"},
        {"[[``,`record`,1],[`b.`,`array`,`a`]]", "a field has no name"},
        {"[[``,`map`,2],[`a`,`array`],[`a`,`array`]]", "two fields have one name"},
        {"[[`a`,`array`],[`a`,`array`]]", "left over"},
        {"[[``,`variant`,1]]", "no tag"},
        {"[[``,`mode`,1]]", "wrong type"},
        {"[[``,`int`,1.5]]", "wrong type"},
        {"[[``,`float`,`big`]]", "wrong type"},
        {"[[``,`string`]]", "wrong type"},
        {"[[``,`quant`,{`bits`:4}]]", "group_size"},
    };
    tg_error err = {0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_null(load_structure(*state, "1", cases[i][0], &err));
        assert_error(&err, TG_ERROR_FORMAT, cases[i][1]);
    }
    char deep[6000] = "[";
    size_t length = 1;
    for (int i = 0; i <= TG_MAX_TREE_DEPTH; i++)
        length += (size_t)snprintf(deep + length, sizeof deep - length, "[``,`list`,1],");
    snprintf(deep + length, sizeof deep - length, "[`a`,`array`]]");
    assert_null(load_structure(*state, "1", deep, &err));
    assert_error(&err, TG_ERROR_FORMAT, "nests too deeply");
    assert_null(load_structure(*state, "2", "[]", &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "format version 2");
}

static void a_damaged_file_loads_or_fails_cleanly(void **state) {
    static const char likely[] = "0129-.,:[]{}\"\\ az";
    size_t size = 0;
    char *bytes = read_file(*state, save_everything(*state), &size);
    uint64_t seed = 1;
    int loaded = 0;
    for (int turn = 0; turn < 3000; turn++) {
        char *at = bytes + random_between(&seed, 0, (int64_t)size - 1);
        const char original = *at;
        *at = likely[random_between(&seed, 0, sizeof likely - 1)];
        tg_error err = {0};
        tg_arena *arena = tg_arena_new(NULL, &err);
        const tg_tree *tree = tg_load_memory(arena, bytes, size, NULL, &err);
        assert_true(!tree == (err.code != TG_OK) && err.code != TG_ERROR_MEMORY);
        loaded += tree && *describe(tree);
        tg_arena_free(arena);
        *at = original;
    }
    assert_in_range(loaded, 100, 2000);
}

static void save_and_load(tg_allocator allocator, void *path, tg_error *err) {
    tg_arena *arena = tg_arena_new(&(tg_arena_options){allocator}, err);
    tg_save(make_everything(arena, err), path, err);
    tg_load(arena, path, NULL, err);
    tg_arena_free(arena);
}

static void failed_allocations_leak_nothing(void **state) {
    (void)state;
    assert_true(fail_each_allocation(save_and_load, (void *)scratch_path("allocations")) > 50);
}

static void a_cached_download_is_never_replaced(void **state) {
    tg_error err = {0};
    const char *blob = write_tensors("0123456789abcdef0123456789abcdef01234567", "a");
    const char *link = scratch_path("snapshot.safetensors");
    assert_int_equal(symlink(blob, link), 0);
    assert_false(tg_save(tg_record(*state, &err), link, &err));
    assert_error(&err, TG_ERROR_IO, "it links to a download in a cache");
    assert_string_equal(describe(tg_load(*state, link, NULL, &err)), "{a:parameter }");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(a_cached_download_is_never_replaced),
        arena_test(the_whole_structure_comes_back),
        arena_test(a_file_of_version_1_opens),
        arena_test(a_decimal_comma_changes_nothing),
        arena_test(every_tensor_is_aligned_in_the_file),
        arena_test(any_node_can_be_the_root),
        arena_test(a_struct_saves_through_its_view),
        arena_test(saving_over_the_source_streams_and_harms_nothing),
        arena_test(what_cannot_be_saved_leaves_the_old_file),
        arena_test(a_broken_structure_is_explained),
        arena_test(a_damaged_file_loads_or_fails_cleanly),
        cmocka_unit_test(failed_allocations_leak_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
