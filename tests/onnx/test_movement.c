/* What the comparisons with peers cannot check: edge values, failing runs and malformed nodes. */
#include "builder.h"

#include <math.h>
#include <string.h>

#define OPERANDS(...) (const tg_view[]){__VA_ARGS__}, TG_COUNT_OF(tg_view, __VA_ARGS__)

/* The first output of one node. Its first operand is an input, and the others are stored. */
static tg_view run_node(tg_arena *arena, const char *op, proto attributes, const tg_view *operands,
                        int count, tg_error *err) {
    static const char *const lists[] = {"a", "a,b", "a,b,c", "a,b,c,d"};
    static const char *const names[] = {"a", "b", "c", "d"};
    static const char *const sizes[] = {"", "i", "i,j", "i,j,k", "i,j,k,l"};
    proto fields =
        JOIN(onnx_input("a", operands->dtype, sizes[operands->rank]),
             onnx_node(op, lists[count - 1], "y", attributes), onnx_output("y", TG_NO_DTYPE, NULL));
    for (int i = 1; i < count; i++)
        fields = JOIN(fields, onnx_initializer(names[i], operands[i]));
    const proto model = onnx_model(29, fields);
    tg_graph *graph = tg_onnx_import_memory(model.bytes, model.size, NULL, err);
    return run_once(arena, graph, TG_PRECISION_DEFAULT, &(tg_onnx_sample){"a", operands[0]}, 1,
                    err);
}

static tg_view run(tg_arena *arena, const char *op, proto attributes, const tg_view *operands,
                   int count) {
    tg_error err = {0};
    const tg_view y = run_node(arena, op, attributes, operands, count, &err);
    assert_ok(&err);
    return y;
}

static tg_view scatter(tg_arena *arena, const char *reduction, tg_view x, tg_view indices,
                       tg_view updates) {
    return run(arena, "ScatterElements", onnx_string("reduction", reduction),
               OPERANDS(x, indices, updates));
}

static void test_scattered_extremes_keep_nan(void **state) {
    const tg_view x = ONNX_F32S(1, NAN, 1);
    const tg_view indices = ONNX_I64S(0, 0, 0, 1, 2, -1);
    const tg_view updates = ONNX_F32S(-5, NAN, 5, 0, 7, -7);
    assert_values(scatter(*state, "max", x, indices, updates), 0, NAN, NAN, 7);
    assert_values(scatter(*state, "min", x, indices, updates), 0, NAN, NAN, -7);
    assert_same_bits(
        scatter(*state, "min", ONNX_I64S(0), ONNX_I64S(0, 0), ONNX_I64S(INT64_MIN, -1)),
        ONNX_I64S(INT64_MIN));
}

static void test_a_scattered_mean_includes_the_data_and_rounds_down(void **state) {
    const tg_view indices = ONNX_I64S(0, 1, 0);
    assert_values(scatter(*state, "mean", ONNX_F32S(1, 2, 3), indices, ONNX_F32S(3, 3, 5)), 0, 3,
                  2.5, 3);
    assert_same_bits(scatter(*state, "mean", ONNX_I64S(INT64_MAX, -2, 3), indices,
                             ONNX_I64S(INT64_MAX, -3, INT64_MAX - 1)),
                     ONNX_I64S(INT64_MAX - 1, -3, 3));
}

static void test_a_huge_unsigned_index_is_not_hot(void **state) {
    const uint64_t indices[] = {UINT64_MAX, 1};
    assert_values(run(*state, "OneHot", NOTHING,
                      OPERANDS(TG_VIEW(indices, TG_U64, 2), ONNX_I64S(2), ONNX_F32S(0, 1))),
                  0, 0, 0, 0, 1);
}

static void test_scatters_bools(void **state) {
    const tg_view x = TG_VIEW("\0\1\1", TG_BOOL, 3);
    const tg_view updates = TG_VIEW("\1\1\0\1", TG_BOOL, 4);
    assert_same_bits(scatter(*state, "add", x, ONNX_I64S(0, 1, 2, 2), updates),
                     TG_VIEW("\1\1\1", TG_BOOL, 3));
    assert_same_bits(scatter(*state, "mul", x, ONNX_I64S(0, 1, 2, 2), updates),
                     TG_VIEW("\0\1\0", TG_BOOL, 3));
}

/* Merged into one offset, [0, 2] would pass for [1, 0]. */
static void test_each_coordinate_is_checked(void **state) {
    const tg_view x = TG_VIEW(ONNX_F32S(1, 2, 3, 4).data, TG_F32, 2, 2);
    tg_error err = {0};
    run_node(*state, "GatherND", NOTHING, OPERANDS(x, ONNX_I64S(0, 2)), &err);
    assert_error(&err, TG_ERROR_INDEX, "index 2 is out of range");
    run_node(*state, "ScatterND", NOTHING,
             OPERANDS(x, ONNX_I64S(1, -3), tg_view_of(x.data, TG_F32, 0, NULL)), &err);
    assert_error(&err, TG_ERROR_INDEX, "index -3 is out of range");
    run_node(*state, "ReverseSequence", NOTHING, OPERANDS(x, ONNX_I64S(3, 1)), &err);
    assert_error(&err, TG_ERROR_INDEX, "index 2 is out of range");
}

static void test_pads_past_the_size_of_the_data(void **state) {
    const tg_view x = ONNX_F32S(1, 2, 3);
    assert_values(run(*state, "Pad", onnx_string("mode", "reflect"), OPERANDS(x, ONNX_I64S(5, 0))),
                  0, 2, 1, 2, 3, 2, 1, 2, 3);
    assert_values(run(*state, "Pad", onnx_string("mode", "wrap"), OPERANDS(x, ONNX_I64S(-1, 5))), 0,
                  2, 3, 2, 3, 2, 3, 2);
    assert_values(run(*state, "Pad", NOTHING, OPERANDS(x, ONNX_I64S(-4, 3), ONNX_F32S(9))), 0, 9,
                  9);
}

static void test_nan_is_one_unique_value_and_not_zero(void **state) {
    const tg_view x = ONNX_F32S(NAN, 0, 2, NAN, -0.0F);
    assert_values(run(*state, "Unique", NOTHING, OPERANDS(x)), 0, 0, 2, NAN);
    assert_values(run(*state, "NonZero", NOTHING, OPERANDS(x)), 0, 0, 2, 3);
    assert_int_equal(
        tg_view_count(run(*state, "Unique", NOTHING, OPERANDS(TG_VIEW(NULL, TG_F32, 0)))), 0);
}

static void test_malformed_nodes_are_errors(void **state) {
    const tg_view x = TG_VIEW(ONNX_F32S(1, 2, 3, 4).data, TG_F32, 2, 2);
    const struct {
        const char *op, *cause;
        proto attributes;
        tg_view second, third;
    } cases[] = {
        {"Pad", "pads must be 4 integers", NOTHING, ONNX_I64S(1, 1)},
        {"Pad", "pads is missing", NOTHING},
        {"Pad", "mirror", onnx_string("mode", "mirror"), ONNX_I64S(0, 0, 0, 0)},
        {"CenterCropPad", "named twice", ONNX_INTEGERS("axes", 1, -1), ONNX_I64S(1, 1)},
        {"Tile", "repeats must be 2 integers", NOTHING, ONNX_I64S(1)},
        {"Tile", "negative", NOTHING, ONNX_I64S(1, -1)},
        {"Split", "num_outputs", onnx_integer("num_outputs", 2)},
        {"Split", "requires i == 1", NOTHING, ONNX_I64S(1)},
        {"DepthToSpace", "blocksize", NOTHING},
        {"SpaceToDepth", "rank 2", onnx_integer("blocksize", 1)},
        {"GatherND", "more axes", NOTHING, ONNX_I64S(0, 0, 0)},
        {"GatherND", "ranks above 1", onnx_integer("batch_dims", 1), ONNX_I64S(0)},
        {"GatherElements", "rank 1", NOTHING, ONNX_I64S(0)},
        {"ScatterND", "the updates are i64[2]", NOTHING, ONNX_I64S(0), ONNX_I64S(1, 2)},
        {"TensorScatter", "batch", NOTHING, x},
        {"ReverseSequence", "time_axis", onnx_integer("time_axis", 1), ONNX_I64S(1, 1)},
        {"TopK", "length", NOTHING, ONNX_I64S(-1)},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        tg_error err = {0};
        const tg_view operands[] = {x, cases[i].second, cases[i].third};
        run_node(*state, cases[i].op, cases[i].attributes, operands,
                 1 + !!operands[1].dtype + !!operands[2].dtype, &err);
        if (!err.code || !strstr(err.message, cases[i].cause))
            fail_msg("%s: \"%s\" lacks \"%s\"", cases[i].op, err.message, cases[i].cause);
    }
}

static int64_t odd_integer(uint64_t *seed) {
    static const int64_t extremes[] = {INT64_MIN, INT64_MAX, 1LL << 62, -(1LL << 62)};
    return random_bits(seed) % 16 ? random_between(seed, -2, 3) : extremes[random_bits(seed) % 4];
}

static tg_view odd_operand(tg_arena *arena, uint64_t *seed) {
    static const tg_dtype dtypes[] = {TG_I64, TG_I64, TG_I64, TG_I64, TG_F32, TG_BOOL, TG_U8};
    int64_t shape[4];
    for (size_t axis = 0; axis < COUNT(shape); axis++)
        shape[axis] = random_bits(seed) % 2 ? 2 : random_between(seed, 0, 4);
    const int rank = (int)random_between(seed, 0, random_between(seed, 1, 4));
    const tg_view operand = random_view(
        arena, seed, tg_view_of(NULL, dtypes[random_bits(seed) % COUNT(dtypes)], rank, shape));
    for (int64_t i = 0; operand.dtype == TG_I64 && i < tg_view_count(operand); i++)
        ((int64_t *)operand.data)[i] = odd_integer(seed);
    return operand;
}

static proto odd_attributes(uint64_t *seed) {
    static const char *const integers[] = {"axis",    "batch_dims", "blocksize", "k",
                                           "largest", "sorted",     "upper"};
    static const char *const reductions[] = {"none", "add", "mul", "max", "min", "mean"};
    static const char *const modes[] = {"reflect", "edge", "wrap", "CRD", "circular"};
    proto attributes = onnx_string("reduction", reductions[random_bits(seed) % COUNT(reductions)]);
    if (random_bits(seed) % 2)
        attributes = JOIN(attributes, onnx_string("mode", modes[random_bits(seed) % COUNT(modes)]));
    for (size_t i = 0; i < COUNT(integers); i++)
        if (random_bits(seed) % 2)
            attributes = JOIN(attributes, onnx_integer(integers[i], odd_integer(seed)));
    return attributes;
}

static void test_random_nodes_run_or_fail(void **state) {
    static const char *const ops[] = {"CenterCropPad",
                                      "Compress",
                                      "DepthToSpace",
                                      "EyeLike",
                                      "GatherElements",
                                      "GatherND",
                                      "NonZero",
                                      "OneHot",
                                      "Pad",
                                      "ReverseSequence",
                                      "ScatterElements",
                                      "ScatterND",
                                      "SpaceToDepth",
                                      "Split",
                                      "TensorScatter",
                                      "Tile",
                                      "TopK",
                                      "Trilu",
                                      "Unique"};
    uint64_t seed = 1;
    int ran = 0;
    for (size_t round = 0; round < 200 * COUNT(ops); round++) {
        tg_view operands[4];
        const int count = 1 + (int)(random_bits(&seed) % COUNT(operands));
        for (size_t i = 0; i < COUNT(operands); i++)
            operands[i] = odd_operand(*state, &seed);
        tg_error err = {0};
        const tg_view y =
            run_node(*state, ops[round % COUNT(ops)], odd_attributes(&seed), operands, count, &err);
        assert_int_equal(y.dtype == TG_NO_DTYPE, err.code != TG_OK);
        ran += !err.code;
        tg_arena_reset(*state);
    }
    assert_true(ran > 300);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(test_scattered_extremes_keep_nan),
        arena_test(test_a_scattered_mean_includes_the_data_and_rounds_down),
        arena_test(test_a_huge_unsigned_index_is_not_hot),
        arena_test(test_scatters_bools),
        arena_test(test_each_coordinate_is_checked),
        arena_test(test_pads_past_the_size_of_the_data),
        arena_test(test_nan_is_one_unique_value_and_not_zero),
        arena_test(test_malformed_nodes_are_errors),
        arena_test(test_random_nodes_run_or_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
