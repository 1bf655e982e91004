#include "builder.h"
#include "onnx/model.h"

#include <sys/stat.h>
#include <unistd.h>

static const float six[] = {1, 2, 3, 4, 5, 6};

static const tgi_onnx_model *read_model(tg_arena *arena, proto model, tg_error *err) {
    return tgi_onnx_read(arena, onnx_save("model.onnx", model), false, err);
}

static const tgi_onnx_graph *read_graph(tg_arena *arena, proto graph) {
    tg_error err = {0};
    const tgi_onnx_model *model = read_model(arena, onnx_model(17, graph), &err);
    assert_ok(&err);
    return &model->graph;
}

static tg_view values_of(const tgi_onnx_tensor *stored) {
    tg_error err = {0};
    const tg_view values = tg_tensor_view(stored->tensor, &err);
    assert_ok(&err);
    return values;
}

static tg_view read_values(tg_arena *arena, proto tensor) {
    return values_of(read_graph(arena, onnx_stored(tensor))->initializers);
}

#define assert_refused(arena, graph, code, text) check_refused(arena, graph, code, text, HERE)
static void check_refused(tg_arena *arena, proto graph, tg_code code, const char *text,
                          place where) {
    tg_error err = {0};
    assert_null(read_model(arena, onnx_model(17, graph), &err));
    check_error(&err, code, text, where);
}

static proto header(tg_dtype dtype, int64_t length) {
    return onnx_tensor_header("w", onnx_element_type(dtype), TG_VIEW(NULL, dtype, length));
}

static proto attribute(const char *name, proto fields) {
    return proto_message(5, JOIN(proto_string(1, name), fields));
}

static proto sparse(tg_view values, tg_view indices, int64_t rows, int64_t columns) {
    return proto_message(15, JOIN(proto_message(1, onnx_tensor("s", values)),
                                  proto_message(2, onnx_tensor("", indices)),
                                  proto_integer(3, rows), proto_integer(3, columns)));
}

static void test_reads_the_structure(void **state) {
    const proto node = onnx_node("ai.onnx.Clip", "x,,high", "y", NOTHING);
    const proto graph = JOIN(onnx_input("x", TG_F16, "batch,3,"), node, proto_string(99, "unknown"),
                             onnx_node("my.domain.Op", "y", "z", NOTHING),
                             onnx_output("z", TG_F32, NULL), onnx_input("high", TG_F16, ""));
    const proto function =
        onnx_function("my.domain.Op", 13, "a", "b,c",
                      onnx_node("Elu", "a", "b", onnx_reference("alpha", "slope")));
    tg_error err = {0};
    const tgi_onnx_model *model = read_model(*state, JOIN(onnx_model(17, graph), function), &err);
    assert_ok(&err);
    assert_int_equal(model->opset, 17);
    assert_int_equal(model->graph.node_count, 2);
    const tgi_onnx_node *nodes = model->graph.nodes;
    assert_string_equal(nodes[0].domain, "");
    assert_string_equal(nodes[0].inputs[1], "");
    assert_string_equal(nodes[0].inputs[2], "high");
    assert_string_equal(nodes[1].domain, "my.domain");
    const tgi_onnx_port *x = model->graph.inputs;
    assert_string_equal(x->kind, "tensor");
    assert_int_equal(tgi_onnx_dtype(x->element_type), TG_F16);
    assert_int_equal(x->rank, 3);
    assert_string_equal(x->dims[0].name, "batch");
    assert_true(x->dims[0].size < 0 && x->dims[1].size == 3 && x->dims[2].size < 0);
    assert_int_equal(x[1].rank, 0);
    assert_int_equal(model->graph.outputs->rank, -1);
    assert_int_equal(model->function_count, 1);
    assert_int_equal(model->functions->opset, 13);
    assert_string_equal(model->functions->body.outputs[1].name, "c");
    assert_string_equal(model->functions->body.nodes->attributes->reference, "slope");
}

static void test_reads_attributes_however_they_are_written(void **state) {
    const proto attributes =
        JOIN(ONNX_INTEGERS("plain", -1, INT64_MAX),
             attribute("packed", JOIN(proto_message(8, JOIN(proto_varint(300), proto_varint(-2))),
                                      proto_integer(8, 7))),
             attribute("untyped", proto_float(2, 0.5F)), attribute("zero", proto_integer(20, 2)),
             attribute("empty", proto_integer(20, 7)),
             attribute("strings", JOIN(proto_string(9, "a"), proto_string(9, ""))),
             onnx_values("tensor", TG_VIEW(six, TG_F32, 2)));
    const tgi_onnx_attribute *read =
        read_graph(*state, onnx_node("Op", "", "", attributes))->nodes->attributes;
    assert_true(read[0].count == 2 && read[0].integers[0] == -1 &&
                read[0].integers[1] == INT64_MAX);
    assert_values(TG_VIEW(read[1].integers, TG_I64, read[1].count), 0, 300, -2, 7);
    assert_true(read[2].count == 1 && read[2].reals[0] == 0.5 && !read[2].integers);
    assert_true(read[3].count == 1 && read[3].integers[0] == 0);
    assert_true(read[4].count == 0 && read[4].integers);
    assert_true(read[5].count == 2 && !strcmp(read[5].strings[0], "a") && !*read[5].strings[1]);
    assert_values(values_of(read[6].tensor), 0, 1, 2);
}

static void test_keeps_a_long_name_whole(void **state) {
    static char name[10000];
    for (size_t i = 0; i + 1 < sizeof name; i++)
        name[i] = (char)('a' + i % 26);
    assert_string_equal(read_graph(*state, onnx_input(name, TG_F32, ""))->inputs->name, name);
}

static void test_reads_raw_data_of_every_dtype_in_every_way(void **state) {
    uint64_t seed = 1;
    for (tg_dtype dtype = TG_BOOL; dtype <= TG_F64; dtype++)
        for (int way = 0; way < 4; way++) {
            const tg_view values = random_view(*state, &seed, TG_VIEW(NULL, dtype, 3, 2000));
            const proto file = onnx_model(
                17, JOIN(onnx_initializer("first", values), onnx_initializer("w", values)));
            tg_error err = {0};
            const tgi_onnx_model *model =
                way < 2 ? tgi_onnx_read(*state, onnx_save("raw.onnx", file), way % 2, &err)
                        : tgi_onnx_read_memory(*state, file.bytes, file.size, way % 2, &err);
            assert_ok(&err);
            if (way == 2)
                memset((char *)file.bytes, 0, file.size);
            assert_same_bits(values_of(&model->graph.initializers[1]), values);
        }
}

static void test_reads_typed_fields(void **state) {
    const proto floats = {(const char *)six, 8};
    const proto doubles = {(const char *)(const double[]){0.1}, 8};
    const proto varints = JOIN(proto_varint(-128), proto_varint(127));
    assert_values(read_values(*state, JOIN(header(TG_F32, 2), proto_message(4, floats))), 0, 1, 2);
    assert_values(
        read_values(*state, JOIN(proto_float(4, 9), header(TG_F32, 3), proto_message(4, floats))),
        0, 9, 1, 2);
    assert_values(read_values(*state, JOIN(header(TG_F64, 1), proto_message(10, doubles))), 0, 0.1);
    assert_values(read_values(*state, JOIN(header(TG_I8, 2), proto_message(5, varints))), 0, -128,
                  127);
    assert_values(read_values(*state, JOIN(header(TG_I64, 2), proto_message(7, varints))), 0, -128,
                  127);
    assert_values(read_values(*state, JOIN(header(TG_U32, 1), proto_integer(11, UINT32_MAX))), 0,
                  UINT32_MAX);
    assert_values(read_values(*state, JOIN(header(TG_F16, 1), proto_integer(5, 0xc000))), 0, -2);
    assert_values(read_values(*state, JOIN(header(TG_BF16, 1), proto_integer(5, 0x3fc0))), 0, 1.5);
    assert_int_equal(tg_view_count(read_values(*state, header(TG_I64, 0))), 0);
}

static void test_bools_become_0_or_1(void **state) {
    const tg_view expected = TG_VIEW("\0\1", TG_BOOL, 2);
    assert_same_bits(read_values(*state, onnx_tensor("w", TG_VIEW("\0\7", TG_BOOL, 2))), expected);
    assert_same_bits(
        read_values(*state, JOIN(header(TG_BOOL, 2), proto_integer(5, 0), proto_integer(5, 7))),
        expected);
}

static void test_spreads_4_bit_integers(void **state) {
    const tg_view shape = TG_VIEW(NULL, TG_U8, 5);
    const proto raw = proto_string(9, "\x87\xf1\x02");
    const proto typed = JOIN(proto_integer(5, 0x87), proto_integer(5, 0xf1), proto_integer(5, 2));
    assert_values(read_values(*state, JOIN(onnx_tensor_header("w", TGI_ONNX_UINT4, shape), raw)), 0,
                  7, 8, 1, 15, 2);
    const proto tensor = JOIN(onnx_tensor_header("w", TGI_ONNX_INT4, shape), typed);
    assert_values(read_values(*state, tensor), 0, 7, -8, 1, -1, 2);
    int8_t part[2];
    tg_error err = {0};
    tgi_tensor_read_bytes(read_graph(*state, onnx_stored(tensor))->initializers->tensor, 1, part, 2,
                          &err);
    assert_ok(&err);
    assert_values(TG_VIEW(part, TG_I8, 2), 0, -8, 1);
}

static void test_lists_a_tensor_of_an_odd_type(void **state) {
    const proto tensor =
        JOIN(onnx_tensor_header("w", 17, TG_VIEW(NULL, TG_U8, 1)), proto_string(9, "x"));
    const tgi_onnx_tensor *read = read_graph(*state, onnx_stored(tensor))->initializers;
    assert_null(read->tensor);
    assert_string_equal(tgi_onnx_type_name(read->element_type), "float8e4m3fn");
    assert_string_equal(tgi_onnx_type_name(-1), "unknown");
}

static void test_weights_stay_in_the_file(void **state) {
    static const float large[1 << 18];
    const proto packed = JOIN(header(TG_F32, COUNT(large)),
                              proto_message(4, (proto){(const char *)large, sizeof large}));
    const tgi_onnx_graph *graph =
        read_graph(*state, JOIN(onnx_initializer("raw", TG_VIEW(large, TG_F32, COUNT(large))),
                                onnx_stored(packed)));
    assert_int_equal(truncate(scratch_path("model.onnx"), 100), 0);
    for (int i = 0; i < 2; i++) {
        tg_error err = {0};
        tg_tensor_view(graph->initializers[i].tensor, &err);
        assert_error(&err, TG_ERROR_IO, "has changed");
    }
}

static void test_refuses_wrong_sizes(void **state) {
    const proto raw = proto_string(9, "1234");
    assert_refused(*state, onnx_stored(JOIN(header(TG_F32, 2), raw)), TG_ERROR_FORMAT,
                   "tensor \"w\": it has 4 bytes, and f32[2] needs 8");
    assert_refused(*state, onnx_stored(JOIN(header(TG_I64, 1LL << 40), proto_integer(7, 1))),
                   TG_ERROR_FORMAT, "it has 1 values");
    assert_refused(*state, onnx_stored(JOIN(header(TG_I64, 1), proto_string(7, "ab"))),
                   TG_ERROR_FORMAT, "it has 2 values");
    assert_refused(*state, onnx_stored(JOIN(header(TG_F32, -1), raw)), TG_ERROR_FORMAT, "negative");
    assert_refused(*state, onnx_stored(JOIN(header(TG_F32, (1LL << 62) + 1), raw)), TG_ERROR_LIMIT,
                   "too large");
    assert_refused(*state,
                   onnx_stored(JOIN(header(TG_F32, 1), proto_string(1, "\1\1\1\1\1\1\1\1"), raw)),
                   TG_ERROR_LIMIT, "rank 9");
}

static void test_makes_sparse_tensors_dense(void **state) {
    const tg_view values = TG_VIEW(six, TG_F32, 2);
    const int64_t coordinates[] = {0, 1, 1, 2};
    const tg_view rows = TG_VIEW(coordinates, TG_I64, 2, 2);
    const tgi_onnx_graph *graph =
        read_graph(*state, JOIN(sparse(values, ONNX_I64S(1, 5), 2, 3), sparse(values, rows, 2, 3)));
    for (int i = 0; i < 2; i++)
        assert_values(values_of(&graph->initializers[i]), 0, 0, 1, 0, 0, 0, 2);
    assert_refused(*state, sparse(values, ONNX_I64S(1, 6), 2, 3), TG_ERROR_FORMAT, "index 6");
    assert_refused(*state, sparse(values, rows, 3, 2), TG_ERROR_FORMAT, "index 2");
    assert_refused(*state, sparse(values, ONNX_I64S(1), 2, 3), TG_ERROR_FORMAT, "do not match");
    assert_refused(*state, sparse(values, rows, 1 << 20, 1 << 20), TG_ERROR_LIMIT,
                   "sparse tensors");
}

static proto external(const char *location, const char *offset, const char *length) {
    return onnx_stored(
        onnx_external_tensor("w", TG_VIEW(NULL, TG_F32, 2), location, offset, length));
}

static void test_reads_external_data(void **state) {
    mkdir(scratch_path("sub"), 0700);
    write_file(scratch_path("sub/a..b"), six, sizeof six);
    const tgi_onnx_tensor *read =
        read_graph(*state, JOIN(external("sub/a..b", NULL, NULL), external("sub/a..b", "16", "8")))
            ->initializers;
    assert_ptr_equal(read[0].tensor->source, read[1].tensor->source);
    assert_values(values_of(&read[0]), 0, 1, 2);
    assert_values(values_of(&read[1]), 0, 5, 6);
}

static void test_refuses_bad_external_data(void **state) {
    const char pointer[] = "version https://git-lfs.github.com/spec/v1\n";
    write_file(scratch_path("data"), six, sizeof six);
    write_file(scratch_path("pointer"), pointer, sizeof pointer - 1);
    const char *outside[] = {scratch_path("data"), "../data", "sub/../../data", "..", "", NULL};
    for (size_t i = 0; i < COUNT(outside); i++)
        assert_refused(*state, external(outside[i], NULL, NULL), TG_ERROR_FORMAT,
                       "is not in or below the model's folder");
#ifdef _WIN32
    const char *elsewhere[] = {"..\\data", "sub\\..\\..\\data", "C:data", "\\data"};
    for (size_t i = 0; i < COUNT(elsewhere); i++)
        assert_refused(*state, external(elsewhere[i], NULL, NULL), TG_ERROR_FORMAT,
                       "is not in or below the model's folder");
#endif
    assert_refused(*state, external("missing", NULL, NULL), TG_ERROR_NOT_FOUND, "missing");
    assert_refused(*state, external(".", NULL, NULL), TG_ERROR_IO, "not a regular file");
    assert_refused(*state, external("pointer", NULL, NULL), TG_ERROR_FORMAT, "Git LFS pointer");
    assert_refused(*state, external("data", "17", NULL), TG_ERROR_FORMAT, "data is cut short");
    assert_refused(*state, external("data", "0", "12"), TG_ERROR_FORMAT, "it has 12 bytes");
    const char *numbers[] = {"-8", "8x", "18446744073709551612"};
    for (size_t i = 0; i < COUNT(numbers); i++)
        assert_refused(*state, external("data", numbers[i], NULL), TG_ERROR_FORMAT, "not a number");
    const proto file = onnx_model(17, external("data", NULL, NULL));
    tg_error err = {0};
    assert_null(tgi_onnx_read_memory(*state, file.bytes, file.size, false, &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "external data");
}

static void test_refuses_broken_fields(void **state) {
    const struct {
        proto graph;
        const char *cause;
    } cases[] = {
        {{"\x0a\x05x", 3}, "longer than what holds it"},
        {{"\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", 11}, "longer than what holds it"},
        {{"\x18\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", 12}, "a number is too long"},
        {{"\0\0", 2}, "no field starts there"},
        {{"\x0b", 1}, "no field starts there"},
        {proto_integer(1, 5), "wrong type"},
        {proto_message(1, proto_message(3, (proto){"a\0b", 3})), "a name holds a NUL"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(*state, cases[i].graph, TG_ERROR_FORMAT, cases[i].cause);
}

static void test_limits_the_structure(void **state) {
    proto nodes = proto_message(1, NOTHING);
    for (int i = 0; i < 22; i++)
        nodes = JOIN(nodes, nodes);
    assert_refused(*state, nodes, TG_ERROR_LIMIT, "its structure takes more than");
}

static proto varied_model(const char *location) {
    const proto nibbles = JOIN(onnx_tensor_header("n", TGI_ONNX_INT4, TG_VIEW(NULL, TG_U8, 3)),
                               proto_string(9, "ab"));
    const proto body =
        JOIN(onnx_node("Op", "a", "b", JOIN(onnx_string("s", "t"), ONNX_INTEGERS("i", 1, 2))),
             onnx_output("b", TG_F32, "n,2"));
    return JOIN(
        onnx_model(17, JOIN(onnx_node("If", "c", "y", onnx_body("then_branch", body)),
                            onnx_stored(nibbles), onnx_initializer("b", TG_VIEW("\1", TG_BOOL, 1)),
                            onnx_stored(JOIN(header(TG_I64, 1), proto_integer(7, 1))),
                            sparse(TG_VIEW(six, TG_F32, 1), ONNX_I64S(3), 2, 2),
                            location ? external(location, "4", "8") : NOTHING)),
        onnx_function("local.F", 17, "a", "b", onnx_node("Neg", "a", "b", NOTHING)));
}

static void test_survives_any_changed_byte(void **state) {
    const proto file = varied_model(NULL);
    char *bytes = (char *)file.bytes;
    int refused = 0;
    for (size_t i = 0; i < file.size; i++)
        for (int bit = 0; bit < 8; bit++) {
            tg_error err = {0};
            bytes[i] = (char)(bytes[i] ^ 1 << bit);
            const bool is_read = tgi_onnx_read_memory(*state, bytes, file.size, false, &err);
            assert_int_equal(is_read, !err.code);
            refused += !is_read;
            bytes[i] = (char)(bytes[i] ^ 1 << bit);
            tg_arena_reset(*state);
        }
    assert_true(refused > 0);
}

static void read_with(tg_allocator allocator, void *path, tg_error *err) {
    tg_arena *arena = tg_arena_new(&(tg_arena_options){.allocator = allocator}, err);
    tgi_onnx_read(arena, path, false, err);
    tg_arena_free(arena);
}

static void test_fails_cleanly_without_memory(void **state) {
    (void)state;
    write_file(scratch_path("data"), six, sizeof six);
    assert_true(
        fail_each_allocation(read_with, (void *)onnx_save("model.onnx", varied_model("data"))) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(test_reads_the_structure),
        arena_test(test_reads_attributes_however_they_are_written),
        arena_test(test_keeps_a_long_name_whole),
        arena_test(test_reads_raw_data_of_every_dtype_in_every_way),
        arena_test(test_reads_typed_fields),
        arena_test(test_bools_become_0_or_1),
        arena_test(test_spreads_4_bit_integers),
        arena_test(test_lists_a_tensor_of_an_odd_type),
        arena_test(test_weights_stay_in_the_file),
        arena_test(test_refuses_wrong_sizes),
        arena_test(test_makes_sparse_tensors_dense),
        arena_test(test_reads_external_data),
        arena_test(test_refuses_bad_external_data),
        arena_test(test_refuses_broken_fields),
        arena_test(test_limits_the_structure),
        arena_test(test_survives_any_changed_byte),
        arena_test(test_fails_cleanly_without_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
