#include "files.h"

#include <stdio.h>
#include <string.h>

#define HEADER(dtype, fortran, shape)                                                              \
    "{'descr': '" dtype "', 'fortran_order': " fortran ", 'shape': " shape ", }"

/* Data byte number i is i. */
static const char *write_npy(int version, const char *header, size_t data_size) {
    char bytes[250] = "\x93NUMPY";
    const size_t start = version == 1 ? 10 : 12;
    const size_t length = (size_t)snprintf(bytes + start, sizeof bytes - start, "%s", header);
    bytes[6] = (char)version;
    bytes[8] = (char)length;
    for (size_t i = 0; i < data_size; i++)
        bytes[start + length + i] = (char)i;
    const char *path = scratch_path("made.npy");
    write_file(path, bytes, start + length + data_size);
    return path;
}

static tg_view load(tg_arena *arena, const char *path) {
    tg_error err = {0};
    const tg_view values = tg_tensor_view(tg_load_npy(arena, path, &err), &err);
    assert_ok(&err);
    return values;
}

static void every_dtype_and_shape_comes_back(void **state) {
    uint64_t seed = 1;
    const char *path = scratch_path("saved.npy");
    const int64_t shapes[][3] = {{3, 1, 5}, {2, 0, 4}};
    for (tg_dtype dtype = TG_BOOL; dtype <= TG_F64; dtype++) {
        for (int i = 0; i < 5; i++) {
            const tg_view values =
                random_view(*state, &seed, tg_view_of(NULL, dtype, i < 4 ? i : 3, shapes[i / 4]));
            assert_true(tg_save_npy(values, path, NULL));
            assert_int_equal(load(*state, path).dtype, dtype == TG_BF16 ? TG_F32 : dtype);
            assert_close(load(*state, path), values, 0);
        }
    }
}

static void a_strided_view_is_saved_row_major(void **state) {
    uint64_t seed = 1;
    const char *path = scratch_path("strided.npy");
    tg_view values = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 7, 3001));
    values.strides[0] = 1;
    values.strides[1] = 7;
    assert_true(tg_save_npy(values, path, NULL));
    assert_same_bits(load(*state, path), values);
}

static void other_writers_layouts_are_read(void **state) {
    for (int version = 1; version <= 3; version++)
        assert_values(load(*state, write_npy(version, HEADER(">u2", "True", "(2, 3)"), 12)), 0,
                      0x0001, 0x0405, 0x0809, 0x0203, 0x0607, 0x0a0b);
    const char *terse = "{\"shape\":(3L,),\"fortran_order\":False,\"descr\":\"|b1\"}\n";
    assert_memory_equal(load(*state, write_npy(1, terse, 3)).data, "\0\1\1", 3);
}

static void what_cannot_be_read_is_explained(void **state) {
    static const struct {
        int version;
        const char *header;
        tg_code code;
        const char *text;
    } cases[] = {
        {4, HEADER("|u1", "False", "(4,)"), TG_ERROR_UNSUPPORTED, "version 4.0"},
        {1, HEADER("<c8", "False", "()"), TG_ERROR_UNSUPPORTED, "the dtype <c8"},
        {1, HEADER("<", "False", "()"), TG_ERROR_UNSUPPORTED, "the dtype <"},
        {1, "{'descr': [('x', '<f4')]", TG_ERROR_UNSUPPORTED, "structured"},
        {1, HEADER("|u1", "False", "(5,)"), TG_ERROR_FORMAT, "cut short"},
        {1, HEADER("|u1", "False", "(3,)"), TG_ERROR_FORMAT, "more than one array"},
        {1, HEADER("|u1", "False", "(-4,)"), TG_ERROR_FORMAT, "not a dict"},
        {1, HEADER("|u1", "False", "(99999999999999999999,)"), TG_ERROR_FORMAT, "not a dict"},
        {1, HEADER("<f8", "False", "(4294967296, 4294967296)"), TG_ERROR_LIMIT, "too large"},
        {1, HEADER("|u1", "False", "(1,1,1,1,1,1,1,1,4)"), TG_ERROR_LIMIT, "rank"},
        {1, "{'descr': '|u1', 'descr': '|u1', 'shape': (4,)}", TG_ERROR_FORMAT, "not a dict"},
        {1, "{'descr': '|u1", TG_ERROR_FORMAT, "not a dict"},
    };
    tg_error err = {0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_null(tg_load_npy(*state, write_npy(cases[i].version, cases[i].header, 4), &err));
        assert_error(&err, cases[i].code, cases[i].text);
    }
    assert_null(tg_load_npy(*state, write_json("zip.npy", "PK\3\4"), &err));
    assert_error(&err, TG_ERROR_FORMAT, ".npz");
    size_t size = 0;
    const char *whole = read_file(*state, write_npy(2, HEADER("|u1", "False", "(4,)"), 4), &size);
    while (size--) {
        write_file(scratch_path("cut.npy"), whole, size);
        assert_null(tg_load_npy(*state, scratch_path("cut.npy"), &err));
        assert_error(&err, TG_ERROR_FORMAT, size < 6 ? "not an .npy file" : "cut short");
    }
    assert_false(tg_save_npy(TG_VIEW(NULL, TG_F32, 2), scratch_path("null.npy"), &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "is NULL");
}

static void load_file(tg_allocator allocator, void *path, tg_error *err) {
    tg_arena *arena = tg_arena_new(&(tg_arena_options){allocator}, err);
    tg_load_npy(arena, path, err);
    tg_arena_free(arena);
}

static void failed_allocations_leak_nothing(void **state) {
    (void)state;
    const char *path = write_npy(1, HEADER("<u2", "True", "(2, 3)"), 12);
    assert_true(fail_each_allocation(load_file, (void *)path) > 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(every_dtype_and_shape_comes_back),
        arena_test(a_strided_view_is_saved_row_major),
        arena_test(other_writers_layouts_are_read),
        arena_test(what_cannot_be_read_is_explained),
        cmocka_unit_test(failed_allocations_leak_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
