/* What is past a limit is refused for that reason, and a file within little memory. */
#include "safety/meter.h"
#include "safety/models.h"

#include <jansson.h>
#include <string.h>
#include <unistd.h>

enum { MIB = 1 << 20 };

static meter memory;

static void *allocate(size_t size) {
    return reallocate_metered(&memory, NULL, size);
}

static void release(void *block) {
    reallocate_metered(&memory, block, 0);
}

typedef void reader(tg_arena *own, const char *path);

static void read_tree(tg_arena *own, const char *path) {
    tg_load(own, path, NULL, &err);
}

static void read_array(tg_arena *own, const char *path) {
    tg_load_npy(own, path, &err);
}

static void read_graph(tg_arena *own, const char *path) {
    tg_graph_free(tg_graph_load(path, &(tg_graph_load_options){tg_arena_allocator(own)}, &err));
}

static void read_onnx(tg_arena *own, const char *path) {
    (void)own;
    tg_graph_free(tg_onnx_import(path, &(tg_onnx_options){metered(&memory)}, &err));
}

static void read_pipeline(tg_arena *own, const char *path) {
    (void)own;
    tg_pipeline_free(tg_pipeline_load(path, &(tg_pipeline_options){metered(&memory)}, &err));
}

#ifdef HAS_TEXT
#include <tgraph/text.h>

static void read_tokenizer(tg_arena *own, const char *path) {
    tg_tokenizer_load(own, path, &err);
}
#endif

/* The cap covers jansson's memory too. */
static void assert_refused(reader *load, const char *path, size_t cap, const char *cause) {
    memory = (meter){.cap = cap};
    json_set_alloc_funcs(allocate, release);
    tg_arena *own = tg_arena_new(&(tg_arena_options){metered(&memory)}, &err);
    load(own, path);
    tg_arena_free(own);
    json_set_alloc_funcs(malloc, free);
    assert_error(&err, TG_ERROR_LIMIT, cause);
    assert_int_equal(memory.used, 0);
}

/* `start` and then a hole. */
static const char *long_file(const char *name, proto start, int size) {
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(start.bytes, 1, start.size, file), start.size);
    assert_int_equal(fflush(file) | ftruncate(fileno(file), size) | fclose(file), 0);
    return path;
}

static proto repeated(proto part, int doublings) {
    for (int i = 0; i < doublings; i++)
        part = JOIN(part, part);
    return part;
}

/* Its format is in the config.json beside it. */
static const char *write_foreign_layer(void) {
    static const char header[] =
        "{\"weight\":{\"dtype\":\"U32\",\"shape\":[1,4],\"data_offsets\":[0,16]},"
        "\"scales\":{\"dtype\":\"U8\",\"shape\":[1,1],\"data_offsets\":[16,17]}}";
    const proto start = JOIN(little_endian(strlen(header), 8), {header, strlen(header)});
    return long_file("a", start, (int)start.size + 17);
}

static void sizes_are_refused_unread(void **state) {
    (void)state;
    const proto brace = {"{", 1}, gguf = {"GGUF\3\0\0\0", 8};
    const proto header = JOIN(little_endian(100000001, 8), brace);
    assert_refused(read_tree, long_file("a", header, 101000000), MIB, "the limit is 100000000");
    assert_refused(read_graph, scratch_path("a"), MIB, "the limit is 100000000");
    assert_refused(read_tree, long_file("a.safetensors.index.json", brace, 100000001), MIB,
                   "the limit is");
    assert_refused(
        read_tree,
        long_file("a", JOIN(gguf, little_endian(200001, 8), little_endian(0, 8)), 50 * MIB), MIB,
        "200000");
    assert_refused(
        read_tree,
        long_file("a", JOIN(gguf, little_endian(0, 8), little_endian(200001, 8)), 50 * MIB), MIB,
        "200000");
    assert_refused(
        read_tree,
        long_file("a",
                  JOIN(gguf, little_endian(0, 8), little_endian(1, 8), little_endian(17 << 20, 8)),
                  50 * MIB),
        MIB, "names");
    const proto bytes =
        JOIN(little_endian(1, 8), {"k\11\0\0\0\0\0\0\0", 9}, little_endian(8000001, 8));
    assert_refused(
        read_tree,
        long_file("a", JOIN(gguf, little_endian(0, 8), little_endian(1, 8), bytes), 50 * MIB), MIB,
        "8000000");
    assert_refused(read_array, long_file("a", (proto){"\x93NUMPY\2\0\0\0\0\1", 12}, 50 * MIB), MIB,
                   "10000");
    long_file("config.json", brace, 16 * MIB + 1);
    assert_refused(read_tree, write_foreign_layer(), MIB, "config.json has");
    assert_int_equal(remove(scratch_path("config.json")), 0);
    assert_refused(read_pipeline, long_file("a", brace, 17 * MIB), MIB, "the limit is");
#ifdef HAS_TEXT
    assert_refused(read_tokenizer, long_file("a", brace, 65 * MIB), MIB, "the limit is");
#endif
}

/* Each of these values would take a hundred times its text. */
static void json_values_are_counted_before_they_are_made(void **state) {
    (void)state;
    const proto objects = repeated((proto){"{},", 3}, 20);
    const proto text = JOIN({"{\"a\":[", 6}, objects, {"0]}", 3});
    assert_refused(read_tree, onnx_save("a", JOIN(little_endian(text.size, 8), text)),
                   text.size + MIB, "JSON values");
    assert_refused(read_tree, onnx_save("a.safetensors.index.json", text), text.size + MIB,
                   "JSON values");
    assert_refused(read_pipeline, onnx_save("a", text), text.size + MIB, "JSON values");
#ifdef HAS_TEXT
    const proto more = JOIN({"[", 1}, repeated(objects, 2), {"0]", 2});
    assert_refused(read_tokenizer, onnx_save("a", more), 2 * more.size, "JSON values");
#endif
}

static void small_onnx_files_cannot_ask_for_much(void **state) {
    (void)state;
    proto call = onnx_node("Neg", "x", "y", NOTHING), functions = NOTHING;
    char name[32] = "Neg";
    for (int depth = 0; depth < 25; depth++) {
        const proto twice =
            JOIN(onnx_node(name, "x", "t", NOTHING), onnx_node(name, "t", "y", NOTHING));
        snprintf(name, sizeof name, "local.F%d", depth);
        functions = JOIN(functions, onnx_function(name, 17, "x", "y", twice));
        call = onnx_node(name, "x", "y", NOTHING);
    }
    const proto ports = JOIN(onnx_input("x", TG_F32, "1"), onnx_output("y", TG_F32, NULL));
    assert_refused(read_onnx, onnx_save("a", JOIN(onnx_model(17, JOIN(ports, call)), functions)),
                   MIB, "nodes");
    const proto empty_nodes = repeated(proto_message(1, NOTHING), 22);
    assert_refused(read_onnx, onnx_save("a", onnx_model(17, empty_nodes)), (size_t)300 * MIB,
                   "its structure");
}

static proto text_of(const char *text) {
    return (proto){text, strlen(text)};
}

static void stages_and_tokens_are_small(void **state) {
    (void)state;
    proto stage = text_of("{\"stages\": [{\"name\": \"a\", \"type\": \"sink\"");
    for (int i = 0; i < 33; i++) {
        char option[32];
        snprintf(option, sizeof option, ", \"%d\": 0", i);
        stage = JOIN(stage, text_of(option));
    }
    assert_refused(read_pipeline, onnx_save("a", JOIN(stage, text_of("}]}"))), MIB, "32 options");
#ifdef HAS_TEXT
    const proto start = text_of("{\"model\": {\"merges\": [], \"vocab\": {\"a");
    const proto token = JOIN(start, repeated(text_of("a"), 12), text_of("\": 0}}}"));
    assert_refused(read_tokenizer, onnx_save("a", token), MIB, "more than 4096 bytes");
    const proto wrapped = JOIN(
        start,
        text_of("\": 0}}, \"post_processor\": {\"type\": \"TemplateProcessing\", \"single\": "
                "[{\"SpecialToken\": {\"id\": \"a\"}}], \"special_tokens\": {\"a\": {\"ids\": ["),
        repeated(text_of("0,"), 10), text_of("0]}}}}"));
    assert_refused(read_tokenizer, onnx_save("a", wrapped), MIB, "more than 1024 tokens");
#endif
}

static bool write_nothing(const tg_kernel_call *call, tg_error *error) {
    (void)call, (void)error;
    return true;
}

static size_t one_byte(const tg_kernel_call *call) {
    (void)call;
    return 1;
}

static void calls_have_limits_too(void **state) {
    (void)state;
    assert_null(tg_device_new(&(tg_device_options){.threads = 1025}, &err));
    assert_error(&err, TG_ERROR_LIMIT, "1 to 1024 threads");

    static const tg_op wide = {"wide",
                               .min_inputs = 1,
                               .max_inputs = 1,
                               .infer = infer_like_input,
                               .kernel = write_nothing,
                               .scratch_size = one_byte};
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(1));
    tg_var outputs[16];
    tg_apply(trace, &wide, NULL, &x, 1, outputs, COUNT(outputs));
    tg_output(trace, "y", outputs[0]);
    assert_null(tg_compile(finish(), NULL, &err));
    assert_error(&err, TG_ERROR_LIMIT, "at most 16 inputs and outputs");

    char path[1024 + sizeof ".weight"];
    tg_tree *model = tg_record(arena, &err);
    snprintf(path, sizeof path, "a%01023d.weight", 0);
    put(model, path, tg_tensor_constant(arena, TG_VIEW(&(float){1}, TG_F32, 1, 1), &err));
    assert_null(tg_lora_attach(arena, model, "*", NULL, &err));
    assert_error(&err, TG_ERROR_LIMIT, "over 1023 bytes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(sizes_are_refused_unread),
        workbench_test(json_values_are_counted_before_they_are_made),
        workbench_test(small_onnx_files_cannot_ask_for_much),
        workbench_test(stages_and_tokens_are_small),
        workbench_test(calls_have_limits_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
