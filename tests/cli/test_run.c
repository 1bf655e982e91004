#include "harness.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* y = a + b */
static void save_sum(tg_dtype dtype) {
    tg_trace *t = tg_trace_new(NULL);
    const tg_var a = tg_input(t, "a", dtype, TG_SHAPE(tg_batch(t), 2));
    const tg_var b = tg_input(t, "b=c", dtype, TG_SHAPE(tg_batch(t), 2));
    tg_output(t, "y", tg_add(a, b));
    save_trace(t, "sum.tgraph");
}

#define SUM_OF(a, b) "run", "sum.tgraph", "--input", ("a=" a), "--input", ("b=c=" b)

static void test_outputs_go_to_a_new_folder_or_a_summary(void **state) {
    save_sum(TG_F32);
    save_array("n=1.npy", TG_VIEW(((float[]){1, 2, 3, 4, 5, 6, 7, NAN}), TG_F32, 4, 2));
    const outcome quiet = tgraph(0, SUM_OF("n=1.npy", "n=1.npy"), "--output", "new/папка 2");
    assert_string_equal(quiet.out, "");
    assert_string_equal(quiet.errors, "");
    assert_values(load_array(*state, "new/папка 2/y.npy"), 0, 2, 4, 6, 8, 10, 12, 14, NAN);
    assert_string_equal(tgraph(0, SUM_OF("n=1.npy", "n=1.npy"), "--threads", "1").out,
                        "y: f32[4,2] 2 4 6 8 10 12 ...\n  min 2, max 14, mean 8, 1 NaN\n");
    const json_t *report = tgraph_json(0, SUM_OF("n=1.npy", "n=1.npy"), "--output", "new/");
    assert_string_equal(text_at(report, "outputs/0/file"), "new/y.npy");
    assert_true(number_at(report, "outputs/0/max") == 14);
    refuses(3, "cannot make the folder sum.tgraph", SUM_OF("n=1.npy", "n=1.npy"), "--output",
            "sum.tgraph/below");
}

static void test_unfit_inputs_are_named(void **state) {
    const float zeros[6] = {0};
    save_sum(TG_F32);
    save_array("1x2.npy", TG_VIEW(zeros, TG_F32, 1, 2));
    save_array("3x2.npy", TG_VIEW(zeros, TG_F32, 3, 2));
    save_array("2x3.npy", TG_VIEW(zeros, TG_F32, 2, 3));
    refuses(6, "missing input: \"a\" f32[batch,2], \"b=c\" f32[batch,2]", "run", "sum.tgraph");
    refuses(6, "no input \"z\"; it has \"a\"", "run", "sum.tgraph", "--input", "z=1x2.npy");
    refuses(6, "\"a\" must be f32[batch,2], but 2x3.npy is f32[2,3]", SUM_OF("2x3.npy", "1x2.npy"));
    refuses(6, "batch is 1 in the input \"a\", but 3 in the input \"b=c\"",
            SUM_OF("1x2.npy", "3x2.npy"));
    refuses(6, "batch is 2 in --size, but 1", SUM_OF("1x2.npy", "1x2.npy"), "--size", "batch=2");
    refuses(6, "no symbol \"n\"; it has batch", SUM_OF("1x2.npy", "1x2.npy"), "--size", "n=2");
    refuses(3, "the input \"a\": ", SUM_OF("absent.npy", "1x2.npy"));
    refuses(7, "cuda", SUM_OF("1x2.npy", "1x2.npy"), "--device", "cuda:999");
    assert_true(tg_save(make_mlp(*state), "tree.safetensors", NULL));
    refuses(2, "holds tensors but no graph", "run", "tree.safetensors");
}

static void test_conversions_lose_nothing(void **state) {
    save_array("exact.npy", TG_VIEW(((double[]){0.5, NAN}), TG_F64, 1, 2));
    save_array("tenth.npy", TG_VIEW(((double[]){0.5, 0.1}), TG_F64, 1, 2));
    save_array("single.npy", TG_VIEW(((float[]){0.5F, 1.001F}), TG_F32, 1, 2));
    save_array("small.npy", TG_VIEW(((int64_t[]){3, -4}), TG_I64, 1, 2));
    save_array("large.npy", TG_VIEW(((int64_t[]){3, INT64_C(1) << 40}), TG_I64, 1, 2));
    save_sum(TG_F32);
    assert_string_equal(tgraph(0, SUM_OF("exact.npy", "exact.npy")).out, "y: f32[1,2] 1 nan\n");
    refuses(6, "0.10000000000000001 would change", SUM_OF("tenth.npy", "exact.npy"));
    refuses(6, "is i64[1,2]", SUM_OF("small.npy", "exact.npy"));
    save_sum(TG_BF16);
    tgraph(0, SUM_OF("single.npy", "single.npy"), "--output", ".");
    assert_values(load_array(*state, "y.npy"), 0, 1, 2);
    save_sum(TG_I32);
    assert_string_equal(tgraph(0, SUM_OF("small.npy", "small.npy")).out, "y: i32[1,2] 6 -8\n");
    refuses(6, "would change", SUM_OF("large.npy", "small.npy"));
    save_sum(TG_U64);
    refuses(6, "-4 would change", SUM_OF("small.npy", "small.npy"));
}

static void test_each_output_gets_its_own_file_in_the_folder(void **state) {
    char longest[2][400] = {{0}};
    memset(longest[0], 'x', 399);
    memset(longest[1], 'x', 398);
    const char *const names[] = {"../up", "a/b", "a_b",      "a\\b",     "a_b~1", "",      "_",
                                 "..",    "Y",   longest[0], longest[1], "y",     "/root", "\x1b"};
    tg_trace *t = tg_trace_new(NULL);
    for (size_t i = 0; i < COUNT(names); i++)
        tg_output(t, names[i], tg_scalar(t, TG_F32, (double)i));
    save_trace(t, "names.tgraph");
    for (int again = 0; again < 2; again++) {
        const json_t *report = tgraph_json(0, "run", "names.tgraph", "--output", "outer/inner");
        assert_int_equal(count_entries("outer"), 1);
        assert_int_equal(count_entries("outer/inner"), COUNT(names));
        for (size_t i = 0; i < COUNT(names); i++) {
            const json_t *output = json_array_get(json_at(report, "outputs"), i);
            assert_values(load_array(*state, text_at(output, "file")), 0, (double)i);
        }
    }
    assert_values(load_array(*state, "outer/inner/a_b.npy"), 0, 2);
    assert_values(load_array(*state, "outer/inner/a_b~1.npy"), 0, 4);
    assert_has(tgraph(0, "run", "names.tgraph", "--output", "outer/inner").errors,
               "the output \"../up\" is in outer/inner/_._up.npy");
    assert_has(tgraph(0, "run", "names.tgraph").out, "\n\\x1b: f32[] 13\n");

    /* As on a file system that ignores case, two names lead to one file. */
    assert_int_equal(mkdir("linked", 0700), 0);
    assert_int_equal(symlink("_.npy", "linked/a_b.npy"), 0);
    const json_t *report = tgraph_json(0, "run", "names.tgraph", "--output", "linked");
    assert_values(load_array(*state, text_at(report, "outputs/2/file")), 0, 2);
    assert_values(load_array(*state, text_at(report, "outputs/6/file")), 0, 6);
}

static void test_state_is_zeroed_and_defaults_serve(void **state) {
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t)));
    const tg_var total = tg_state(t, TG_F32, TG_SHAPE(tg_batch(t)), "memory.total");
    const tg_var spare = tg_state(t, TG_F32, TG_SHAPE(tg_symbol(t, "room")), "spare");
    tg_assign(total, tg_add(total, x));
    tg_output(t, "y", tg_add(total, x));
    tg_output(t, "z", spare);
    tg_graph *plain = tg_trace_finish(t, &err);
    const tg_tensor *ones = tg_tensor_constant(*state, TG_VIEW(((float[]){1, 1}), TG_F32, 2), &err);
    tg_graph *graph = tg_graph_with_default(plain, "x", ones, &err);
    tg_graph_save(graph, "state.tgraph", &err);
    tg_graph_free(graph);
    tg_graph_free(plain);
    assert_ok(&err);
    assert_string_equal(tgraph(0, "run", "state.tgraph", "--size", "room=3").out,
                        "y: f32[2] 1 1\nz: f32[3] 0 0 0\n");
    assert_has(tgraph(0, "run", "state.tgraph").errors, "assuming room=2");
}

static void test_inputs_are_samples_for_onnx(void **state) {
    (void)state;
    if (!HAS_ONNX)
        skip();
    save_onnx_sum("without suffix");
    save_array("x.npy", TG_VIEW(((float[]){1, 2, 3, 4, 5, 6}), TG_F32, 2, 3));
    save_array("axes.npy", TG_VIEW(((int64_t[]){1}), TG_I64, 1));
    assert_string_equal(
        tgraph(0, "run", "without suffix", "--input", "x=x.npy", "--input", "axes=axes.npy").out,
        "y: f32[2] 6 15\n");
    tgraph(0, "convert", "without suffix", "sum.tgraph", "--input", "axes=axes.npy");
    assert_string_equal(tgraph(0, "run", "sum.tgraph", "--input", "x=x.npy").out,
                        "y: f32[2] 6 15\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(test_outputs_go_to_a_new_folder_or_a_summary),
        arena_test(test_unfit_inputs_are_named),
        arena_test(test_conversions_lose_nothing),
        arena_test(test_each_output_gets_its_own_file_in_the_folder),
        arena_test(test_state_is_zeroed_and_defaults_serve),
        arena_test(test_inputs_are_samples_for_onnx),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, free_outcomes);
}
