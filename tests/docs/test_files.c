/* The samples that read and write files. */
#include "samples.h"
#include "scaffold.h"

#include "onnx/builder.h"

static int bits_of(const tg_tree *tree, const char *path) {
    tg_error err = {0};
    const int bits = tg_tree_static(tree, path, &err).quant.bits;
    assert_ok(&err);
    return bits;
}

/* files.md */

static void loads_and_saves(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    save_language_model(arena);
#include "files.SmolLM2.inc"
    assert_ok(&err);
    assert_int_equal(bits_of(tg_load(arena, "small.safetensors", NULL, &err), "mlp.up_proj.quant"),
                     4);
}

#define U32(byte) byte "\0\0\0"
#define U64(byte) byte "\0\0\0\0\0\0\0"

static void reads_gguf(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    /* clang-format off */
    static const char file[] = "GGUF" U32("\3") U64("\0") U64("\2")
        U64("\21") "llama.block_count" U32("\4") U32("\7")
        U64("\25") "tokenizer.ggml.tokens" U32("\11") U32("\10") U64("\2")
        U64("\3") "<s>" U64("\1") "a";
    /* clang-format on */
    write_file("model-Q4_K_M.gguf", file, sizeof file - 1);
    start_capture();
#include "files.block_count.inc"
    assert_string_equal(end_capture(), "2 tokens, from <s>\n");
    assert_ok(&err);
    assert_int_equal(layers, 7);
}

static void saves_a_graph(void **state) {
    tg_error err = {0};
    const tg_graph *graph = trace_classifier(*state, make_classifier(*state));
#include "files.tg_graph_save.inc"
    assert_ok(&err);
    assert_true(tg_graph_equal(graph, keep_graph(*state, loaded)));
}

static void labels_a_graph(void **state) {
    tg_error err = {0};
    const tg_graph *graph = trace_classifier(*state, make_classifier(*state));
    start_capture();
#include "files.tg_graph_with_metadata.inc"
    assert_string_equal(end_capture(), "dog\n");
    tg_graph_free(labelled);
}

/* quantization.md */

static void quantizes_for_mlx(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    save_language_model(arena);
#include "quantization.down_proj.inc"
    assert_ok(&err);
    assert_int_equal(bits_of(model, "mlp.down_proj.quant"), 6);
    assert_int_equal(bits_of(model, "mlp.up_proj.quant"), 4);

    make_folder("small");
#include "quantization.tg_save_mlx_config.inc"
    assert_ok(&err);
    assert_true(tg_tree_same_structure(tg_load(arena, "small", NULL, &err), model, &err));
}

static void quantizes_a_graph(void **state) {
    tg_error err = {0};
    const tg_tree *model =
        tg_tree_snapshot(*state, make_layers(*state, TG_NAMES("0.mlp.up", "head"), 64, 64), &err);
    tg_trace *t = tg_trace_new(&err);
    tg_use(t, "model", model);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(64));
    tg_output(t, "y", tg_linear(tg_linear(x, model, "0.mlp.up"), model, "head"));
    const tg_graph *graph = finish_trace(*state, t);
#include "quantization.tg_graph_quantize.inc"
    assert_ok(&err);
    const tg_tree *weights = tg_graph_tree(*state, keep_graph(*state, small), "model", &err);
    assert_int_equal(bits_of(weights, "0.mlp.up.quant"), 4);
    assert_int_equal(tg_tree_kind(weights, "head.quant"), TG_NO_KIND);
}

static void reads_the_config_of_mlx(void **state) {
    tg_error err = {0};
    static const char config[] =
#include "quantization.lm_head.text"
        ;
    static const char header[] =
        "{\"lm_head.weight\":{\"dtype\":\"U32\",\"shape\":[1,8],\"data_offsets\":[0,32]},"
        "\"lm_head.scales\":{\"dtype\":\"U8\",\"shape\":[1,1],\"data_offsets\":[32,33]}}";
    const uint64_t length = sizeof header - 1;
    char file[sizeof length + sizeof header - 1 + 33] = {0};
    memcpy(file, &length, sizeof length);
    memcpy(file + sizeof length, header, sizeof header);
    make_folder("mlx");
    write_file("mlx/model.safetensors", file, sizeof file);
    write_text("mlx/config.json", config);
    const tg_static format =
        tg_tree_static(tg_load(*state, "mlx", NULL, &err), "lm_head.quant", &err);
    assert_ok(&err);
    assert_int_equal(format.quant.mode, TG_QUANT_MXFP8);
}

/* onnx.md */

static void need_onnx(void) {
    if (!HAS_ONNX)
        skip();
}

static void imports(void **state) {
    (void)state;
    need_onnx();
    tg_error err = {0};
    onnx_save("model.onnx", onnx_model(17, JOIN(onnx_input("input_ids", TG_I64, "batch,tokens"),
                                                onnx_node("Neg", "input_ids", "y", NOTHING),
                                                onnx_output("y", TG_I64, NULL))));
    const int64_t ids[128] = {[127] = 5};
#include "onnx.input_ids.inc"
    assert_ok(&err);
    assert_true(tg_view_get(tg_get_output(runner, "y", &err), 127) == -5);
    tg_runner_free(runner);
    tg_graph_free(graph);
}

static void trains_an_import(void **state) {
    need_onnx();
    tg_arena *arena = *state;
    tg_error err = {0};
    save_onnx_layer(arena, "model.onnx");
    const tg_graph *graph = keep_graph(arena, tg_onnx_import("model.onnx", NULL, &err));
    tg_trace *t = tg_trace_new(&err);
    const tg_var x = tg_constant(t, RANDOM(arena, 2, 64)), labels = tg_iota(t, TG_I32, TG_DIM(2));
#include "onnx.tg_call.inc"
    assert_ok(&err);
    const tg_var direct = tg_cross_entropy(tg_linear(x, model, "fc"), labels, NULL);
    assert_close(value_of(arena, tg_param_at(t, gradients, "fc.weight")),
                 value_of(arena, tg_param_at(t, tg_grad(direct, model), "fc.weight")), 1e-5);
    tg_trace_free(t);
    tg_graph_free(trainable);
}

static void imports_with_samples(void **state) {
    need_onnx();
    tg_error err = {0};
    const char *path =
        onnx_save("sum.onnx", onnx_model(17, JOIN(onnx_input("x", TG_F32, "2,1,2"),
                                                  onnx_input("axes", TG_I64, "2"),
                                                  onnx_node("ReduceSum", "x,axes", "y", NOTHING),
                                                  onnx_output("y", TG_F32, NULL))));
    const int64_t axes[] = {0, 1};
#include "onnx.tg_onnx_sample.inc"
    assert_ok(&err);
    const tg_view inputs[] = {TG_VIEW(((float[]){1, 2, 3, 4}), TG_F32, 2, 1, 2), samples[0].values};
    assert_values(run_graph(*state, keep_graph(*state, graph), inputs, "y"), 0, 4, 6);
}

/* pipelines.md */

static void classifies_a_photo(void **state) {
    need_onnx();
    tg_error err = {0};
    static const char json[] =
#include "pipelines.stages.text"
        ;
    write_text("classify.json", json);
    write_text("imagenet.txt", "a\nb\nc\nd\ne\nf\n");
    /* Each class is a channel's mean or its negative. */
    onnx_save("resnet18.onnx",
              onnx_model(17, JOIN(onnx_input("x", TG_F32, "batch,3,224,224"),
                                  onnx_node("GlobalAveragePool", "x", "means", NOTHING),
                                  onnx_node("Flatten", "means", "plus", NOTHING),
                                  onnx_node("Neg", "plus", "minus", NOTHING),
                                  onnx_node("Concat", "plus,minus", "y", onnx_integer("axis", 1)),
                                  onnx_output("y", TG_F32, NULL))));
#include "pipelines.tg_pipeline_load.inc"
    assert_ok(&err);
    tg_pipeline_free(pipeline);
    const tg_view black = TG_VIEW(((uint8_t[30 * 40 * 3]){0}), TG_U8, 30, 40, 3);
    assert_values(run_graph(*state, keep_graph(*state, graph), &black, "classes"), 0, 3, 4, 5, 2,
                  1);
    assert_string_equal(tg_graph_metadata(graph, "classes.labels")->values[3], "d");
}

static void adds_a_stage(void **state) {
    tg_error err = {0};
    tg_pipeline *pipeline = tg_pipeline_new(NULL, &err);
    tg_pipeline_add_stage(
        pipeline, &(tg_stage){"softmax", "source", NULL, TG_OPTIONS({"outputs", .text = "f32[6]"})},
        &err);
    tg_pipeline_add_stage(pipeline, &(tg_stage){"classes", "sink", TG_NAMES("best.1")}, &err);
#include "pipelines.tg_pipeline_add_stage.inc"
    tg_graph *graph = tg_pipeline_graph(pipeline, &err);
    assert_ok(&err);
    tg_pipeline_free(pipeline);
    const tg_view chances = FLOATS(0, 1, 2, 3, 4, 5);
    assert_values(run_graph(*state, keep_graph(*state, graph), &chances, "classes"), 0, 5, 4, 3, 2,
                  1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(loads_and_saves),         arena_test(reads_gguf),
        arena_test(saves_a_graph),           arena_test(labels_a_graph),
        arena_test(quantizes_for_mlx),       arena_test(quantizes_a_graph),
        arena_test(reads_the_config_of_mlx), cmocka_unit_test(imports),
        arena_test(trains_an_import),        arena_test(imports_with_samples),
        arena_test(classifies_a_photo),      arena_test(adds_a_stage),
    };
    return cmocka_run_group_tests(tests, enter_sample_folder, NULL);
}
