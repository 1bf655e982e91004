/* Whole files through the public functions: odd ones that must load, and bad ones that must not. */
#include "builder.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Runs a graph from "x" to "y", and frees it. */
static tg_view run_graph(tg_arena *arena, tg_graph *graph, tg_view x, tg_error *err) {
    return run_once(arena, graph, TG_PRECISION_DEFAULT, &(tg_onnx_sample){"x", x}, 1, err);
}

static tg_view run_file(tg_arena *arena, const char *path, tg_view x) {
    tg_error err = {0};
    const tg_view y = run_graph(arena, tg_onnx_import(path, NULL, &err), x, &err);
    assert_ok(&err);
    return y;
}

static tg_view run(tg_arena *arena, proto model, tg_view x) {
    return run_file(arena, onnx_save("model.onnx", model), x);
}

static proto model_of(const char *sizes, proto fields) {
    return onnx_model(29,
                      JOIN(onnx_input("x", TG_F32, sizes), fields, onnx_output("y", TG_F32, NULL)));
}

/* From a file and from memory. */
#define assert_refused(file, code, text) check_refused(file, code, text, HERE)
static void check_refused(proto file, tg_code code, const char *text, place where) {
    tg_error err = {0};
    assert_null(tg_onnx_import(onnx_save("refused.onnx", file), NULL, &err));
    assert_non_null(strstr(err.message, "refused.onnx"));
    check_error(&err, code, text, where);
    assert_null(tg_onnx_import_memory(file.bytes, file.size, NULL, &err));
    check_error(&err, code, text, where);
}

static proto reverse_slice(const char *sizes, int64_t end) {
    return model_of(sizes, JOIN(ONNX_LIST("last", -1), ONNX_LIST("end", end),
                                onnx_node("Slice", "x,last,end,,last", "y", NOTHING)));
}

static void test_slices_backwards_to_either_extreme(void **state) {
    const char *sizes[] = {"4", "n"};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        assert_values(run(*state, reverse_slice(sizes[i], INT64_MIN), ONNX_F32S(1, 2, 3, 4)), 0, 4,
                      3, 2, 1);
        assert_same_bits(run(*state, reverse_slice(sizes[i], INT64_MAX), ONNX_F32S(1, 2, 3, 4)),
                         TG_VIEW(NULL, TG_F32, 0));
    }
}

static void test_takes_a_step_far_past_a_dynamic_axis(void **state) {
    const int64_t steps[] = {INT64_MAX, INT64_MIN};
    const float rows[2][16] = {{1}, {2}};
    for (int down = 0; down < 2; down++) {
        const proto nodes = JOIN(ONNX_LIST("start", -down), ONNX_LIST("step", steps[down]),
                                 onnx_node("Slice", "x,start,step,,step", "y", NOTHING));
        assert_same_bits(run(*state, model_of("n,16", nodes), TG_VIEW(rows, TG_F32, 2, 16)),
                         TG_VIEW(rows[down], TG_F32, 1, 16));
    }
}

/* Imports with samples of "x" and "z", and runs on those. */
static tg_view run_sampled(tg_arena *arena, proto model, tg_view x, tg_view z, tg_error *err) {
    const tg_onnx_sample samples[] = {{"x", x}, {"z", z}};
    const tg_onnx_options options = {.samples = samples, .sample_count = 2};
    tg_graph *graph = tg_onnx_import_memory(model.bytes, model.size, &options, err);
    return run_once(arena, graph, TG_PRECISION_DEFAULT, samples, 2, err);
}

static void test_broadcasts_a_dynamic_axis_whose_sample_is_one(void **state) {
    tg_error err = {0};
    const char *names[] = {"n", "m"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const proto model = model_of(
            "n", JOIN(onnx_input("z", TG_F32, names[i]), onnx_node("Add", "x,z", "y", NOTHING)));
        assert_values(run_sampled(*state, model, ONNX_F32S(1, 2), ONNX_F32S(10), &err), 0, 11, 12);
        assert_values(run_sampled(*state, model, ONNX_F32S(10), ONNX_F32S(1, 2), &err), 0, 11, 12);
        run_sampled(*state, model, ONNX_F32S(1, 2, 3), ONNX_F32S(1, 2), &err);
        assert_error(&err, TG_ERROR_SHAPE, "requires");
    }
}

static void test_parts_axes_of_one_name_whose_samples_differ(void **state) {
    tg_error err = {0};
    const proto model =
        model_of("n", JOIN(onnx_input("z", TG_F32, "n"),
                           onnx_node("Concat", "x,z", "y", onnx_integer("axis", 0))));
    assert_values(run_sampled(*state, model, ONNX_F32S(1, 2), ONNX_F32S(3, 4, 5), &err), 0, 1, 2, 3,
                  4, 5);
}

static void test_refuses_a_window_that_ends_at_zero_in_a_loop(void **state) {
    tg_error err = {0};
    const proto body = JOIN(onnx_input("from", TG_I64, "1"), ONNX_LIST("two", 2),
                            onnx_node("Add", "from,two", "to", NOTHING),
                            onnx_node("Slice", "x,from,to", "window", NOTHING),
                            onnx_output("window", TG_F32, NULL));
    const proto model = model_of(
        "4", JOIN(onnx_input("z", TG_I64, "n,1"),
                  onnx_node("Scan", "z", "y",
                            JOIN(onnx_body("body", body), onnx_integer("num_scan_inputs", 1)))));
    const tg_view x = ONNX_F32S(1, 2, 3, 4);
    const int64_t starts[] = {2, -3, -2};
    assert_values(run_sampled(*state, model, x, TG_VIEW(starts, TG_I64, 2, 1), &err), 0, 3, 4, 2,
                  3);
    run_sampled(*state, model, x, TG_VIEW(starts, TG_I64, 3, 1), &err);
    assert_error(&err, TG_ERROR_INDEX, "out of range");
}

static tg_tree *weights_of(tg_arena *arena, proto model) {
    tg_error err = {0};
    tg_graph *graph = tg_onnx_import_memory(model.bytes, model.size, NULL, &err);
    tg_tree *tree = tg_graph_tree(arena, graph, "model", &err);
    tg_graph_free(graph);
    assert_ok(&err);
    return tree;
}

static void test_keeps_a_bias_of_one_element_as_a_weight(void **state) {
    const proto model = model_of("n", JOIN(onnx_initializer("head.bias", ONNX_F32S(3)),
                                           onnx_initializer("half", ONNX_F32S(0.5F)),
                                           onnx_node("Add", "x,head.bias", "a", NOTHING),
                                           onnx_node("Mul", "a,half", "y", NOTHING)));
    const tg_tree *weights = weights_of(*state, model);
    assert_int_equal(tg_tree_kind(weights, "head.bias"), TG_PARAMETER);
    assert_int_equal(tg_tree_kind(weights, "half"), TG_NO_KIND);
    assert_values(run(*state, model, ONNX_F32S(1, 5)), 0, 2, 4);
}

/* `last` is 6 in the transpose. */
static proto embedding_and_head(float last) {
    const float table[] = {1, 2, 3, 4, 5, 6}, turned[] = {1, 3, 5, 2, 4, last};
    return model_of("n", JOIN(onnx_initializer("embed.weight", TG_VIEW(table, TG_F32, 3, 2)),
                              onnx_initializer("onnx::MatMul_1", TG_VIEW(turned, TG_F32, 2, 3)),
                              onnx_node("Cast", "x", "ids", onnx_integer("to", 7)),
                              onnx_node("Gather", "embed.weight,ids", "rows", NOTHING),
                              onnx_node("MatMul", "rows,onnx::MatMul_1", "y", NOTHING)));
}

static void test_ties_an_embedding_to_its_stored_transpose(void **state) {
    const char *head = "onnx::MatMul_1.weight";
    assert_int_equal(tg_tree_kind(weights_of(*state, embedding_and_head(6)), head), TG_NO_KIND);
    assert_values(run(*state, embedding_and_head(6), ONNX_F32S(1)), 0, 11, 25, 39);
    assert_int_equal(tg_tree_kind(weights_of(*state, embedding_and_head(7)), head), TG_PARAMETER);
    assert_values(run(*state, embedding_and_head(7), ONNX_F32S(1)), 0, 11, 25, 43);
}

static void test_reshapes_an_empty_tensor(void **state) {
    const proto nodes = JOIN(ONNX_LIST("first", 3, 2, -1), ONNX_LIST("second", 0, 0, 3),
                             onnx_node("Reshape", "x,first", "a", NOTHING),
                             onnx_node("Reshape", "a,second", "y", onnx_integer("allowzero", 1)));
    const char *sizes[] = {"0,6,2", "n,6,2"};
    for (size_t i = 0; i < COUNT(sizes); i++)
        assert_same_bits(run(*state, model_of(sizes[i], nodes), TG_VIEW(NULL, TG_F32, 0, 6, 2)),
                         TG_VIEW(NULL, TG_F32, 0, 0, 3));
}

static void test_takes_declared_output_shapes_as_hints(void **state) {
    const char *declared[] = {"batch,Tiledim_1", "batch,batch", "7", ""};
    for (size_t i = 0; i < COUNT(declared); i++) {
        const proto graph =
            JOIN(onnx_input("x", TG_F32, "batch,1"), ONNX_LIST("times", 1, 384),
                 onnx_node("Tile", "x,times", "y", NOTHING), onnx_output("y", TG_F32, declared[i]));
        const tg_view y =
            run(*state, onnx_model(17, graph), TG_VIEW(((const float[]){1, 2}), TG_F32, 2, 1));
        assert_true(y.rank == 2 && y.shape[0] == 2 && y.shape[1] == 384);
        assert_true(tg_view_get(y, 383) == 1 && tg_view_get(y, 384) == 2);
    }
}

static proto external_model(void) {
    const proto weight =
        onnx_external_tensor("w", TG_VIEW(NULL, TG_F32, 2), "model.onnx_data", "1", "8");
    return model_of("2", JOIN(onnx_stored(weight), onnx_node("Add", "x,w", "y", NOTHING)));
}

/* The values are misaligned. */
static proto external_data(void) {
    return JOIN({"?", 1}, {(const char *)(const float[]){10, 20}, 8});
}

static void test_follows_the_links_of_a_hub_cache(void **state) {
    const char *folders[] = {"blobs", "snapshots", "snapshots/моя модель"};
    for (size_t i = 0; i < COUNT(folders); i++)
        assert_int_equal(mkdir(scratch_path(folders[i]), 0700), 0);
    onnx_save("blobs/1", external_model());
    onnx_save("blobs/2", external_data());
    assert_int_equal(symlink("../../blobs/2", scratch_path("snapshots/моя модель/model.onnx_data")),
                     0);
    const char *path = scratch_path("snapshots/моя модель/model.onnx");
    assert_int_equal(symlink("../../blobs/1", path), 0);
    for (int map = 0; map < 2; map++) {
        tg_error err = {0};
        const tg_view y =
            run_graph(*state, tg_onnx_import(path, &(tg_onnx_options){.map = map}, &err),
                      ONNX_F32S(1, 2), &err);
        assert_ok(&err);
        assert_values(y, 0, 11, 22);
    }
}

static void test_reads_data_past_4_gb(void **state) {
    FILE *file = fopen(scratch_path("holes"), "wb");
    assert_non_null(file);
    assert_int_equal(fseeko(file, 5000000000, SEEK_SET), 0);
    assert_int_equal(fwrite((const float[]){10, 20}, 8, 1, file), 1);
    assert_int_equal(fclose(file), 0);
    const proto weight =
        onnx_external_tensor("w", TG_VIEW(NULL, TG_F32, 2), "holes", "5000000000", NULL);
    assert_values(
        run(*state, model_of("2", JOIN(onnx_stored(weight), onnx_node("Add", "x,w", "y", NOTHING))),
            ONNX_F32S(1, 2)),
        0, 11, 22);
}

static void test_names_what_came_in_place_of_a_model(void **state) {
    (void)state;
    const char *cases[][2] = {
        {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "a Git LFS pointer"},
        {"\n<!DOCTYPE html>\n<html>", "an HTML page"},
        {"Entry not found", "not an ONNX model"},
        {"", "empty"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(((proto){cases[i][0], strlen(cases[i][0])}), TG_ERROR_FORMAT, cases[i][1]);
    assert_refused(((proto){"\x08\0\0\0\0\0\0\0{}      ", 16}), TG_ERROR_FORMAT,
                   "a safetensors file");
}

static proto branch(proto nodes, const char *output) {
    return JOIN(nodes, onnx_output(output, TG_F32, NULL));
}

/* Where x is not zero, x + w, and then a 0. It is negated if any x is zero. */
static proto varied_model(void) {
    const proto branches =
        JOIN(onnx_body("then_branch", branch(onnx_node("Identity", "p", "t", NOTHING), "t")),
             onnx_body("else_branch", branch(onnx_node("Neg", "p", "e", NOTHING), "e")));
    return model_of(
        "n", JOIN(onnx_initializer("w", ONNX_F32S(10, 20, 30)), ONNX_LIST("pads", 0, 1),
                  onnx_node("Add", "x,w", "a", NOTHING),
                  onnx_node("Cast", "x", "flags", onnx_integer("to", onnx_element_type(TG_BOOL))),
                  onnx_node("Compress", "a,flags", "c", NOTHING),
                  onnx_node("Pad", "c,pads", "p", NOTHING),
                  onnx_node("ReduceMin", "flags", "all", NOTHING),
                  onnx_node("If", "all", "y", branches)));
}

static void test_refuses_a_file_cut_at_any_length(void **state) {
    const proto whole = varied_model();
    assert_values(run(*state, whole, ONNX_F32S(1, 0, 3)), 0, -11, -33, 0);
    for (size_t size = 2; size < whole.size; size++)
        assert_refused(((proto){whole.bytes, size}), TG_ERROR_FORMAT, "cut short");
    assert_refused(((proto){whole.bytes, 1}), TG_ERROR_FORMAT, "not an ONNX model");
}

static void test_sorts_nodes_that_are_out_of_order(void **state) {
    const proto late = onnx_body("then_branch", branch(onnx_node("Neg", "b", "t", NOTHING), "t"));
    const proto other = onnx_body("else_branch", branch(onnx_node("Abs", "a", "e", NOTHING), "e"));
    const proto nodes =
        JOIN(onnx_node("If", "yes", "y", JOIN(late, other)), onnx_node("Mul", "a,x", "b", NOTHING),
             onnx_node("Add", "x,x", "a", NOTHING), onnx_node("Greater", "b,x", "yes", NOTHING));
    assert_values(run(*state, model_of("1", nodes), ONNX_F32S(3)), 0, -18);
}

static void test_sorts_a_long_chain_without_recursion(void **state) {
    enum { LENGTH = 50000 };
    static proto nodes[LENGTH];
    for (int i = 0; i < LENGTH; i++) {
        char names[2][16];
        snprintf(names[0], sizeof *names, "v%d", i + 1);
        snprintf(names[1], sizeof *names, "v%d", i);
        nodes[i] =
            onnx_node("Identity", i == LENGTH - 1 ? "x" : names[0], i ? names[1] : "y", NOTHING);
    }
    assert_values(run(*state, model_of("1", proto_join(nodes, LENGTH)), ONNX_F32S(3)), 0, 3);
}

static void test_refuses_cycles(void **state) {
    (void)state;
    assert_refused(model_of("1", onnx_node("Add", "x,y", "y", NOTHING)), TG_ERROR_FORMAT, "cycle");
    assert_refused(model_of("1", JOIN(onnx_node("Add", "x,a", "y", NOTHING),
                                      onnx_node("Neg", "y", "a", NOTHING))),
                   TG_ERROR_FORMAT, "cycle");
    const proto inner = branch(onnx_node("Neg", "y", "t", NOTHING), "t");
    assert_refused(model_of("1", JOIN(onnx_node("IsNaN", "x", "c", NOTHING),
                                      onnx_node("If", "c", "y",
                                                JOIN(onnx_body("then_branch", inner),
                                                     onnx_body("else_branch", inner))))),
                   TG_ERROR_FORMAT, "cycle");
    assert_refused(
        JOIN(model_of("1", onnx_node("local.F", "x", "y", NOTHING)),
             onnx_function("local.F", 17, "a", "b", onnx_node("local.G", "a", "b", NOTHING)),
             onnx_function("local.G", 17, "a", "b", onnx_node("local.F", "a", "b", NOTHING))),
        TG_ERROR_FORMAT, "cycle");
}

static void test_refuses_undefined_and_twice_defined_values(void **state) {
    (void)state;
    const proto node = onnx_node("Neg", "x", "y", NOTHING);
    assert_refused(model_of("1", onnx_node("Neg", "lost", "y", NOTHING)), TG_ERROR_FORMAT, "lost");
    assert_refused(model_of("1", JOIN(node, node)), TG_ERROR_FORMAT, "twice");
}

static proto nested_branches(int depth) {
    proto node = onnx_node("Neg", "x", "y", NOTHING);
    const proto other = onnx_body("else_branch", branch(onnx_node("Abs", "x", "e", NOTHING), "e"));
    for (int i = 0; i < depth; i++)
        node =
            onnx_node("If", "yes", "y", JOIN(onnx_body("then_branch", branch(node, "y")), other));
    return model_of("1", JOIN(onnx_initializer("yes", TG_VIEW("\1", TG_BOOL, 1)), node));
}

/* Each function calls the next once, or else twice. The last has `innermost`, from "a" to "c". */
static proto functions_around(proto innermost, int depth, bool twice) {
    proto model = model_of("1", onnx_node("local.F1", "x", "y", NOTHING));
    for (int i = 1; i <= depth; i++) {
        char name[24];
        char next[24];
        snprintf(name, sizeof name, "local.F%d", i);
        snprintf(next, sizeof next, "local.F%d", i + 1);
        const proto nodes = JOIN(onnx_node(next, "a", "b", NOTHING),
                                 onnx_node(twice ? next : "Identity", "b", "c", NOTHING));
        model = JOIN(model, onnx_function(name, 17, "a", "c", i < depth ? nodes : innermost));
    }
    return model;
}

static proto nested_functions(int depth, bool twice) {
    return functions_around(onnx_node("Neg", "a", "c", NOTHING), depth, twice);
}

static void test_limits_nesting(void **state) {
    assert_values(run(*state, nested_branches(30), ONNX_F32S(3)), 0, -3);
    assert_refused(nested_branches(31), TG_ERROR_LIMIT, "more than 30 deep");
    assert_refused(nested_branches(300), TG_ERROR_LIMIT, "more than 30 deep");
    assert_values(run(*state, nested_functions(30, false), ONNX_F32S(3)), 0, -3);
    assert_refused(nested_functions(31, false), TG_ERROR_LIMIT, "more than 30 deep");
    assert_refused(nested_functions(30, true), TG_ERROR_LIMIT, "nodes");
}

/* Quadratic time would take minutes. */
static void test_refuses_many_initializers_of_one_name_quickly(void **state) {
    (void)state;
    proto copies = onnx_initializer("w", ONNX_F32S(1));
    for (int i = 0; i < 18; i++)
        copies = JOIN(copies, copies);
    const proto model = model_of("1", copies);
    tg_error err = {0};
    assert_null(tg_onnx_import_memory(model.bytes, model.size, NULL, &err));
    assert_error(&err, TG_ERROR_FORMAT, "defined twice");
}

static void test_refuses_tokens_that_are_too_many_to_widen(void **state) {
    (void)state;
    assert_refused(model_of("1152921504606846976", onnx_node("TfIdfVectorizer", "x", "y", NOTHING)),
                   TG_ERROR_LIMIT, "too large");
}

static void assert_takes_too_much_memory(proto model) {
    tg_error err = {0};
    assert_null(tg_onnx_import_memory(model.bytes, model.size, NULL, &err));
    assert_error(&err, TG_ERROR_LIMIT, "times the size of the file");
}

/* Each is within the limit on nodes, and would take gigabytes. */
static void test_limits_what_a_small_file_becomes(void **state) {
    (void)state;
    static const int64_t zeros[1000];
    const proto long_list = onnx_integers("value_ints", TG_VIEW(zeros, TG_I64, 1000));
    const proto use = JOIN(onnx_node("Size", "k", "n", NOTHING),
                           onnx_node("Cast", "n", "c", onnx_integer("to", 1)));
    assert_takes_too_much_memory(
        functions_around(JOIN(onnx_node("Constant", "", "k", long_list), use), 18, true));
    assert_takes_too_much_memory(functions_around(onnx_node("Asinh", "a", "c", NOTHING), 18, true));
}

/* Its axis is the smallest element of what `op` makes of two fields of zeros. */
static proto axis_through(const char *op, int64_t side, proto attributes) {
    return model_of("2", JOIN(ONNX_LIST("sizes", 1, 1, side, side),
                              onnx_node("ConstantOfShape", "sizes", "a", NOTHING),
                              onnx_node(op, strcmp(op, "MaxPool") ? "a,a" : "a", "b", attributes),
                              onnx_node("ReduceMin", "b", "c", onnx_integer("keepdims", 0)),
                              onnx_node("Cast", "c", "axis", onnx_integer("to", 7)),
                              onnx_node("CumSum", "x,axis", "y", NOTHING)));
}

static void test_limits_the_work_on_constant_operands(void **state) {
    assert_values(run(*state, axis_through("MatMul", 20, NOTHING), ONNX_F32S(1, 2)), 0, 1, 3);
    assert_values(run(*state, axis_through("Add", 500, NOTHING), ONNX_F32S(1, 2)), 0, 1, 3);
    const proto pads = ONNX_INTEGERS("pads", 500, 500, 500, 500);
    const proto window = JOIN(pads, ONNX_INTEGERS("kernel_shape", 1001, 1001));
    assert_refused(axis_through("MatMul", 2000, NOTHING), TG_ERROR_LIMIT, "too long to compute");
    assert_refused(axis_through("Conv", 1000, pads), TG_ERROR_LIMIT, "too long to compute");
    assert_refused(axis_through("MaxPool", 40, window), TG_ERROR_LIMIT, "too long to compute");
}

static void test_lists_all_unsupported_operators_in_one_error(void **state) {
    (void)state;
    const proto inner = branch(onnx_node("InBranch", "x", "t", NOTHING), "t");
    const proto nodes =
        JOIN(onnx_node("First", "x", "a", NOTHING), onnx_node("First", "a", "b", NOTHING),
             onnx_node("other.Add", "b", "c", NOTHING),
             onnx_node("If", "c", "d", onnx_body("then_branch", inner)),
             onnx_node("local.F", "d", "y", NOTHING));
    assert_refused(
        JOIN(model_of("1", nodes),
             onnx_function("local.F", 17, "a", "b", onnx_node("InFunction", "a", "b", NOTHING))),
        TG_ERROR_UNSUPPORTED, ": First, other.Add, InBranch, InFunction");
}

static void import_with(tg_allocator allocator, void *path, tg_error *err) {
    tg_graph_free(tg_onnx_import(path, &(tg_onnx_options){.allocator = allocator}, err));
}

static void test_fails_cleanly_without_memory(void **state) {
    (void)state;
    onnx_save("model.onnx_data", external_data());
    const proto models[] = {varied_model(), external_model(), nested_functions(2, true),
                            nested_branches(2), embedding_and_head(6)};
    for (size_t i = 0; i < COUNT(models); i++)
        assert_true(fail_each_allocation(import_with, (void *)onnx_save("model.onnx", models[i])) >
                    0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(test_slices_backwards_to_either_extreme),
        arena_test(test_takes_a_step_far_past_a_dynamic_axis),
        arena_test(test_broadcasts_a_dynamic_axis_whose_sample_is_one),
        arena_test(test_parts_axes_of_one_name_whose_samples_differ),
        arena_test(test_refuses_a_window_that_ends_at_zero_in_a_loop),
        arena_test(test_keeps_a_bias_of_one_element_as_a_weight),
        arena_test(test_ties_an_embedding_to_its_stored_transpose),
        arena_test(test_reshapes_an_empty_tensor),
        arena_test(test_takes_declared_output_shapes_as_hints),
        arena_test(test_follows_the_links_of_a_hub_cache),
        arena_test(test_reads_data_past_4_gb),
        arena_test(test_names_what_came_in_place_of_a_model),
        arena_test(test_refuses_a_file_cut_at_any_length),
        arena_test(test_sorts_nodes_that_are_out_of_order),
        arena_test(test_sorts_a_long_chain_without_recursion),
        arena_test(test_refuses_cycles),
        arena_test(test_refuses_undefined_and_twice_defined_values),
        arena_test(test_limits_nesting),
        arena_test(test_refuses_many_initializers_of_one_name_quickly),
        arena_test(test_refuses_tokens_that_are_too_many_to_widen),
        arena_test(test_limits_what_a_small_file_becomes),
        arena_test(test_limits_the_work_on_constant_operands),
        arena_test(test_lists_all_unsupported_operators_in_one_error),
        arena_test(test_fails_cleanly_without_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
