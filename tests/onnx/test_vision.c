/* Windows, resizing, sampling and quantization: what a comparison with a peer cannot reach. */
#include "builder.h"

#include <math.h>
#include <string.h>

#define FLOATS(name, ...)                                                                          \
    onnx_initializer(                                                                              \
        name, TG_VIEW(((const float[]){__VA_ARGS__}), TG_F32, TG_COUNT_OF(float, __VA_ARGS__)))

/* `graph` makes y of the f32 input x. */
static proto model_of(const char *sizes, proto graph) {
    return onnx_model(21, JOIN(onnx_input("x", TG_F32, sizes), graph, onnx_output("y", 0, NULL)));
}

static tg_view run_model(tg_arena *arena, tg_allocator allocator, proto model, tg_view x,
                         tg_error *err) {
    tg_graph *graph =
        tg_onnx_import_memory(model.bytes, model.size, &(tg_onnx_options){allocator}, err);
    return run_once(arena, graph, TG_PRECISION_EXACT, &(tg_onnx_sample){"x", x}, 1, err);
}

static tg_view result_of(tg_arena *arena, const char *sizes, proto graph, tg_view x) {
    tg_error err = {0};
    const tg_view y = run_model(arena, (tg_allocator){0}, model_of(sizes, graph), x, &err);
    assert_ok(&err);
    return y;
}

static proto random_stored(tg_arena *arena, const char *name, tg_view info) {
    uint64_t seed = (uint64_t)name[0];
    return onnx_initializer(name, random_view(arena, &seed, info));
}

static void malformed_nodes_name_their_fault(void **state) {
    const proto stored =
        JOIN(random_stored(*state, "w", TG_VIEW(NULL, TG_F32, 2, 2, 3, 3)),
             random_stored(*state, "m", TG_VIEW(NULL, TG_F32, 3, 4)),
             random_stored(*state, "u", TG_VIEW(NULL, TG_U8, 3, 4)), FLOATS("s", 1, 1, 0.5F, 0.3F),
             FLOATS("n", 1, 1, NAN, 1), ONNX_LIST("i", 1, 2, 6, 6), ONNX_LIST("p", 2, 2));
    const proto window = ONNX_INTEGERS("kernel_shape", 2, 2);
    const struct {
        const char *op, *inputs;
        proto attributes;
        const char *cause;
    } faults[] = {
        {"Conv", "x,m", NOTHING, "the input has rank 4, and the weight 2"},
        {"Conv", "x,w", ONNX_INTEGERS("strides", 0, 1), "strides must be from 1"},
        {"Conv", "x,w", ONNX_INTEGERS("pads", 1, 1), "pads has 2 values, and not 4"},
        {"Conv", "x,w", ONNX_INTEGERS("dilations", INT64_MAX, 1), "dilations must be from 1"},
        {"Conv", "x,w", ONNX_INTEGERS("dilations", 9, 1), "no place along axis 2"},
        {"Conv", "x,w", window, "kernel_shape differs"},
        {"Conv", "x,w", onnx_integer("group", 0), "group must be"},
        {"Conv", "x,w", onnx_integer("group", 3), "channels do not match"},
        {"ConvTranspose", "x,w", ONNX_INTEGERS("pads", 9, 0, 9, 0), "no place along axis 2"},
        {"MaxPool", "x", NOTHING, "kernel_shape is missing"},
        {"AveragePool", "m", window, "a spatial axis"},
        {"LpPool", "x", JOIN(window, onnx_integer("p", 0)), "p must be"},
        {"MaxUnpool", "x,i,i", window, "an output_shape other than"},
        {"Col2Im", "x,p,p", NOTHING, "rank 3"},
        {"Resize", "x", NOTHING, "either scales or sizes"},
        {"Resize", "x,,n", NOTHING, "a scale is out of range"},
        {"Resize", "x,,,p", NOTHING, "sizes must be a vector of 4"},
        {"Resize", "x,,,p", ONNX_INTEGERS("axes", 3, -1), "axis 3 is named twice"},
        {"Resize", "x,,s", onnx_string("mode", "area"), "mode must be"},
        {"Resize", "x,,s", onnx_string("coordinate_transformation_mode", "tf_crop_and_resize"),
         "roi must be"},
        {"Resize", "x,,s", onnx_string("coordinate_transformation_mode", "align_corners"),
         "fractional size"},
        {"GridSample", "x,w", NOTHING, "the grid must have"},
        {"AffineGrid", "m,i", NOTHING, "theta"},
        {"RoiAlign", "x,m,p", onnx_integer("output_height", -1), "output_height must be"},
        {"DeformConv", "x,w,x", onnx_integer("offset_group", 0), "offset_group must be"},
        {"NonMaxSuppression", "m,m", NOTHING, "boxes must be"},
        {"QuantizeLinear", "x,s", onnx_integer("axis", 4), "axis"},
        {"QuantizeLinear", "x,s", onnx_integer("block_size", INT64_MIN), "for each block"},
        {"QuantizeLinear", "m,s", onnx_integer("output_dtype", 17), "float8e4m3fn"},
        {"DequantizeLinear", "x,s", NOTHING, "floats of integers"},
        {"MatMulInteger", "u,m", NOTHING, "must be bytes"},
        {"com.microsoft.MatMulNBits", "x,u,s", onnx_integer("bits", 0), "2, 4 or 8 bits"},
        {"com.microsoft.MatMulNBits", "x,u,s", NOTHING, "out of range"},
    };
    for (size_t i = 0; i < COUNT(faults); i++) {
        const proto model = model_of(
            "1,2,4,4",
            JOIN(stored, onnx_node(faults[i].op, faults[i].inputs, "y", faults[i].attributes)));
        tg_error err = {0};
        tg_graph_free(tg_onnx_import_memory(model.bytes, model.size, NULL, &err));
        if (!strstr(err.message, faults[i].cause))
            fail_msg("wanted \"%s\", not: %s", faults[i].cause, err.message);
    }
}

static void the_maximum_of_infinities_is_not_in_the_padding(void **state) {
    const proto pool =
        onnx_node("MaxPool", "x", "unused,y",
                  JOIN(ONNX_INTEGERS("kernel_shape", 2), ONNX_INTEGERS("pads", 1, 1)));
    const float x[] = {-INFINITY, 0, NAN, -1};
    assert_values(result_of(*state, "1,1,n", pool, TG_VIEW(x, TG_F32, 1, 1, 4)), 0, 0, 1, 2, 2, 3);
}

static void only_zeros_join_a_convolution(void **state) {
    const float x[] = {1, 2}, ones[] = {1, 1};
    const proto rest = JOIN(onnx_initializer("w", TG_VIEW(ones, TG_F32, 1, 1, 2)),
                            ONNX_LIST("widths", 0, 0, 2, 0, 0, 1), FLOATS("five", 5));
    const proto convolution = onnx_node("Conv", "p,w", "y", NOTHING);
    const proto pads[] = {onnx_node("Pad", "x,widths", "p", NOTHING),
                          onnx_node("Pad", "x,widths,five", "p", NOTHING),
                          onnx_node("Pad", "x,widths", "p", onnx_string("mode", "edge"))};
    const double sums[][4] = {{0, 1, 3, 2}, {10, 6, 3, 7}, {2, 2, 3, 4}};
    for (size_t i = 0; i < COUNT(pads); i++)
        assert_close(result_of(*state, "1,1,n", JOIN(rest, pads[i], convolution),
                               TG_VIEW(x, TG_F32, 1, 1, 2)),
                     TG_VIEW(sums[i], TG_F64, 1, 1, 4), 0);
}

static void resizing_keeps_a_nan_where_it_has_weight(void **state) {
    const proto resize =
        JOIN(FLOATS("scales", 2),
             onnx_node("Resize", "x,,scales", "y",
                       JOIN(onnx_string("mode", "linear"),
                            onnx_string("coordinate_transformation_mode", "asymmetric"))));
    const float x[] = {1, 3, NAN};
    assert_values(result_of(*state, "n", resize, TG_VIEW(x, TG_F32, 3)), 0, 1, 2, 3, NAN, NAN, NAN);
    assert_int_equal(result_of(*state, "n", resize, TG_VIEW(x, TG_F32, 0)).shape[0], 0);
}

static void a_grid_may_point_anywhere(void **state) {
    const float image[] = {1, 2, 3}, grid[] = {-INFINITY, 1e30F, 0, NAN};
    const char *const borders[] = {"zeros", "border"};
    const double values[][4] = {{0, 0, 2, NAN}, {1, 3, 2, NAN}};
    for (size_t i = 0; i < COUNT(borders); i++) {
        const proto sampling =
            JOIN(onnx_initializer("image", TG_VIEW(image, TG_F32, 1, 1, 3)),
                 onnx_node("GridSample", "image,x", "y", onnx_string("padding_mode", borders[i])));
        assert_close(result_of(*state, "1,n,1", sampling, TG_VIEW(grid, TG_F32, 1, 4, 1)),
                     TG_VIEW(values[i], TG_F64, 1, 1, 4), 0);
    }
}

/* Aligns the boxes x that suppression leaves, whose scores are their first coordinates. */
static proto detection(tg_arena *arena) {
    return JOIN(random_stored(arena, "image", TG_VIEW(NULL, TG_F32, 1, 2, 5, 5)),
                ONNX_LIST("most", 9), ONNX_LIST("first", 0), ONNX_LIST("third", 2),
                onnx_node("Unsqueeze", "x,first", "boxes", NOTHING),
                onnx_node("Gather", "boxes,first", "column", onnx_integer("axis", 2)),
                onnx_node("Transpose", "column", "scores", ONNX_INTEGERS("perm", 0, 2, 1)),
                onnx_node("NonMaxSuppression", "boxes,scores,most", "rows", NOTHING),
                onnx_node("Gather", "rows,third", "kept", onnx_integer("axis", 1)),
                onnx_node("Gather", "rows,first", "images", onnx_integer("axis", 1)),
                onnx_node("Gather", "x,kept", "regions", NOTHING),
                onnx_node("RoiAlign", "image,regions,images", "y", NOTHING));
}

static const float boxes[] = {0, 0, 2, 2, 1, 1, 2, 2, 3, 3, 5, 5};

static void there_may_be_no_boxes(void **state) {
    for (int64_t count = 0; count <= 3; count += 3)
        assert_int_equal(
            result_of(*state, "n,4", detection(*state), TG_VIEW(boxes, TG_F32, count, 4)).shape[0],
            count ? 2 : 0);
}

/* Two layers that share one quantized matrix. */
static proto shared_layers(tg_arena *arena) {
    return JOIN(random_stored(arena, "codes", TG_VIEW(NULL, TG_I8, 32, 32)),
                random_stored(arena, "scales", TG_VIEW(NULL, TG_F32, 32)),
                random_stored(arena, "zeros", TG_VIEW(NULL, TG_I8, 32)),
                onnx_node("DequantizeLinear", "codes,scales,zeros", "w", NOTHING),
                onnx_node("MatMul", "x,w", "h", NOTHING), onnx_node("MatMul", "h,w", "y", NOTHING));
}

static void a_shared_matrix_is_bound_once(void **state) {
    tg_error err = {0};
    const proto model = model_of("n,32", shared_layers(*state));
    tg_graph *graph = tg_onnx_import_memory(model.bytes, model.size, NULL, &err);
    assert_ok(&err);
    int bindings = 0;
    for (int node = 0; node < tg_graph_node_count(graph); node++)
        bindings += tg_graph_binding(graph, node) != NULL;
    assert_int_equal(bindings, 3);
    tg_graph_free(graph);
}

typedef struct scenario {
    tg_arena *arena;
    proto model;
    tg_view x;
} scenario;

static void import_and_run(tg_allocator allocator, void *context, tg_error *err) {
    const scenario *own = context;
    run_model(own->arena, allocator, own->model, own->x, err);
}

static void each_allocation_may_fail(void **state) {
    uint64_t seed = 1;
    const proto layers =
        JOIN(random_stored(*state, "w", TG_VIEW(NULL, TG_F32, 2, 2, 2, 2, 2)),
             FLOATS("scales", 1, 1, 1, 1, 1.3F), onnx_node("Conv", "x,w", "a", NOTHING),
             onnx_node("Resize", "a,,scales", "y", onnx_string("mode", "linear")));
    scenario scenarios[] = {
        {*state, model_of("n,32", shared_layers(*state)),
         random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 2, 32))},
        {*state, model_of("1,2,3,3,n", layers),
         random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 1, 2, 3, 3, 5))},
        {*state, model_of("n,4", detection(*state)), TG_VIEW(boxes, TG_F32, 3, 4)},
    };
    for (size_t i = 0; i < COUNT(scenarios); i++)
        assert_true(fail_each_allocation(import_and_run, &scenarios[i]) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(malformed_nodes_name_their_fault),
        arena_test(the_maximum_of_infinities_is_not_in_the_padding),
        arena_test(only_zeros_join_a_convolution),
        arena_test(resizing_keeps_a_nan_where_it_has_weight),
        arena_test(a_grid_may_point_anywhere),
        arena_test(there_may_be_no_boxes),
        arena_test(a_shared_matrix_is_bound_once),
        arena_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
