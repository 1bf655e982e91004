/* Model folders: shards, their index, and MLX's config.json. */
#include "files.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define INDEX "model.safetensors.index.json"

/* Rows of 256 weights in 4 x 64, or equally of 128 in 8 x 32. */
#define LAYER(name) name ".weight:U32:2,32 " name ".scales:F16:2,4 " name ".biases:F16:2,4"
#define PARTS "biases:buffer scales:buffer weight:buffer "

static char folder[64];

static void new_folder(void) {
    static int count;
    snprintf(folder, sizeof folder, "моя модель %d", count++);
    assert_int_equal(mkdir(scratch_path(folder), 0700), 0);
}

static const char *inside(const char *name) {
    static char path[200];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static tg_tree *load(tg_arena *arena, const char *name, tg_error *err) {
    return tg_load(arena, scratch_path(*name ? inside(name) : folder), NULL, err);
}

static const char *loaded(tg_arena *arena, const char *name) {
    tg_error err = {0};
    const tg_tree *tree = load(arena, name, &err);
    assert_ok(&err);
    return describe(tree);
}

static void a_folder_stands_for_its_model(void **state) {
    tg_error err = {0};
    new_folder();
    write_json(inside("._hidden.safetensors"), "");
    assert_null(load(*state, "", &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "has no model.safetensors");
    write_tensors(inside("adapters.safetensors"), "a");
    assert_string_equal(loaded(*state, ""), "{a:parameter }");
    write_tensors(inside("other.safetensors"), "b");
    assert_null(load(*state, "", &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "name the one to load");
    assert_int_equal(symlink("other.safetensors", scratch_path(inside("model.safetensors"))), 0);
    assert_string_equal(loaded(*state, ""), "{b:parameter }");

    new_folder();
    write_tensors(inside("model-00001-of-00002.safetensors"), "a");
    assert_null(load(*state, "", &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "has shards but no " INDEX);
}

static void the_index_decides_which_files_and_tensors_count(void **state) {
    new_folder();
    write_tensors(inside("one"), "l.1 moved unlisted");
    write_tensors(inside("two"), "l.0 moved:I8:");
    write_tensors(inside("model.safetensors"), "stray");
    write_json(inside(INDEX), "{'metadata':{'total_size':1},"
                              "'weight_map':{'l.1':'one','l.0':'two','moved':'two'}}");
    const char *expected = "{l:[0:parameter 1:parameter ] moved:buffer unlisted:parameter }";
    assert_string_equal(loaded(*state, ""), expected);
    assert_string_equal(loaded(*state, INDEX), expected);
}

static void a_broken_index_is_explained(void **state) {
    static const struct {
        const char *index;
        tg_code code;
        const char *text;
    } cases[] = {
        {"{'weight_map':{'a':'one','b':'lost.safetensors'}}", TG_ERROR_NOT_FOUND,
         "lost.safetensors"},
        {"{'weight_map':{'z':'one'}}", TG_ERROR_FORMAT, "places z in one, which does not have it"},
        {"{'weight_map':{'a':'one','b':'two'}}", TG_ERROR_FORMAT, "tensor c is in both"},
        {"{'weight_map':{'a':'../one'}}", TG_ERROR_FORMAT, "not a plain file name"},
        {"{'weight_map':{'a':'..\\\\one'}}", TG_ERROR_FORMAT, "not a plain file name"},
#ifdef _WIN32
        {"{'weight_map':{'a':'C:one'}}", TG_ERROR_FORMAT, "not a plain file name"},
#endif
        {"{'weight_map':{'a':7}}", TG_ERROR_FORMAT, "not a plain file name"},
        {"{'weight_map':[]}", TG_ERROR_FORMAT, "no weight_map"},
        {"<html>", TG_ERROR_FORMAT, "an HTML page"},
    };
    new_folder();
    write_tensors(inside("one"), "a c");
    write_tensors(inside("two"), "b c");
    tg_error err = {0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        write_json(inside(INDEX), cases[i].index);
        assert_null(load(*state, "", &err));
        assert_error(&err, cases[i].code, cases[i].text);
    }
}

static void each_layer_gets_its_own_format(void **state) {
    new_folder();
    write_tensors(inside("model.safetensors"),
                  LAYER("a") " a.bias b.weight:U32:2,24 b.scales:F16:2,1 b.biases:F16:2,1 c.weight "
                             "c.scales " LAYER("d") " " LAYER("e") " " LAYER("f"));
    write_json(inside("config.json"),
               "{'limit':Infinity,'quantization':{'group_size':32,'bits':8,"
               "'b':{'bits':6,'group_size':128},'c':false,'d':true,'e':{},'f':false}}");
    const char *expected = "{a:{bias:parameter " PARTS "quant:8x32 } b:{" PARTS "quant:6x128 } "
                           "c:{scales:parameter weight:parameter } d:{" PARTS "quant:8x32 } "
                           "e:{" PARTS "quant:4x64 } f:{" PARTS "} }";
    assert_string_equal(loaded(*state, ""), expected);
    assert_string_equal(loaded(*state, "model.safetensors"), expected);
}

static void a_format_is_never_guessed(void **state) {
    static const struct {
        const char *config;
        tg_code code;
        const char *text;
    } cases[] = {
        {"{'quantization':{'bits':4}}", TG_ERROR_FORMAT, "\"group_size\" is missing"},
        {"{'quantization':{'bits':'4','group_size':64}}", TG_ERROR_FORMAT, "\"bits\" is not"},
        {"{'quantization':{'bits':0,'group_size':64}}", TG_ERROR_FORMAT, "\"bits\" is not"},
        {"{'quantization':{'bits':7,'group_size':64}}", TG_ERROR_UNSUPPORTED, "7 bits"},
        {"{'quantization':{'bits':4,'group_size':32}}", TG_ERROR_SHAPE, "layer a does not fit"},
        {"{'quantization':{'a':{'mode':'nf4'}}}", TG_ERROR_UNSUPPORTED, "a: the mode \"nf4\""},
        {"{'quantization':{'a':{'mode':'nvfp4'}}}", TG_ERROR_FORMAT, "it has biases, which its"},
        {"{'quantization':'q4'}", TG_ERROR_FORMAT, "not a JSON object"},
        {"{'quantization':", TG_ERROR_FORMAT, "config.json is not valid JSON"},
    };
    new_folder();
    write_tensors(inside("model.safetensors"), LAYER("a"));
    assert_string_equal(loaded(*state, ""), "{a:{" PARTS "} }");
    write_json(inside("config.json"), "{'quantization':null,'quantization_config':{'bits':4}}");
    assert_string_equal(loaded(*state, ""), "{a:{" PARTS "} }");
    tg_error err = {0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        write_json(inside("config.json"), cases[i].config);
        assert_null(load(*state, "", &err));
        assert_error(&err, cases[i].code, cases[i].text);
    }
    write_tensors(inside("dense.safetensors"), "a.weight");
    assert_string_equal(loaded(*state, "dense.safetensors"), "{a:{weight:parameter } }");
}

static void a_global_scale_is_never_ignored(void **state) {
    tg_error err = {0};
    new_folder();
    write_json(inside("config.json"), "{'quantization':{'mode':'nvfp4','bits':4,'group_size':16}}");
    write_tensors(inside("model.safetensors"), "a.weight:U32:2,2 a.scales:U8:2,1");
    assert_string_equal(loaded(*state, ""), "{a:{scales:buffer weight:buffer quant:4x16 } }");
    write_tensors(inside("model.safetensors"), "a.weight:U32:2,2 a.scales:U8:2,1 a.global_scale");
    assert_null(load(*state, "", &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "a.global_scale: nvfp4 with a global scale");
}

static void write_config(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_arena *arena = tg_arena_new(&(tg_arena_options){allocator}, err);
    tg_tree *tree = tg_record(arena, err);
    const tg_static formats[] = {{TG_STATIC_QUANT, .quant = {0}},
                                 {TG_STATIC_QUANT, .quant = {.bits = 8, .group_size = 32}}};
    tg_tree_set(tree, "a.quant", tg_static_field(arena, formats[0], err), err);
    tg_tree_set(tree, "b.quant", tg_static_field(arena, formats[1], err), err);
    tg_save_mlx_config(tree, scratch_path("base.json"), scratch_path(inside("config.json")), err);
    tg_arena_free(arena);
}

static void a_written_config_gives_the_formats_back(void **state) {
    tg_error err = {0};
    new_folder();
    write_tensors(inside("model.safetensors"), LAYER("a") " " LAYER("b"));
    const char *const bases[] = {"{}", "\n{'model_type':'llama'}"};
    for (size_t i = 0; i < COUNT(bases); i++) {
        write_json("base.json", bases[i]);
        assert_true(fail_each_allocation(write_config, NULL) > 0);
        assert_string_equal(loaded(*state, ""),
                            "{a:{" PARTS "quant:4x64 } b:{" PARTS "quant:8x32 } }");
    }
    write_json("base.json", "{'quantization':{'bits':2}}");
    write_config((tg_allocator){0}, NULL, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "has its own quantization");
}

static void our_own_file_outranks_the_config(void **state) {
    tg_error err = {0};
    new_folder();
    const char *path = write_tensors(inside("model.safetensors"), LAYER("a"));
    write_json(inside("config.json"), "{'quantization':{'bits':4,'group_size':64}}");
    write_json(inside(INDEX), "{'weight_map':{'a.weight':'model.safetensors'}}");
    assert_true(tg_save(load(*state, "", &err), path, &err));
    write_json(inside("config.json"), "{'quantization':{'bits':8,'group_size':32}}");
    assert_string_equal(loaded(*state, ""), "{a:{" PARTS "quant:4x64 } }");
}

static void load_folder(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_arena *arena = tg_arena_new(&(tg_arena_options){allocator}, err);
    tg_tensor_view(tg_tree_tensor(load(arena, "", err), "a.weight", err), err);
    tg_arena_free(arena);
}

static int lowest_free_descriptor(void) {
    const int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

static void failed_allocations_leak_no_memory_and_no_file(void **state) {
    (void)state;
    new_folder();
    write_tensors(inside("one"), LAYER("a"));
    write_tensors(inside("two"), "b.0 b.1");
    write_json(inside("unet.safetensors.index.json"),
               "{'weight_map':{'a.weight':'one','b.0':'two'}}");
    write_json(inside("config.json"), "{'quantization':{'bits':4,'group_size':64}}");
    const int descriptor = lowest_free_descriptor();
    assert_true(fail_each_allocation(load_folder, NULL) > 20);
    assert_int_equal(lowest_free_descriptor(), descriptor);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(a_folder_stands_for_its_model),
        arena_test(the_index_decides_which_files_and_tensors_count),
        arena_test(a_broken_index_is_explained),
        arena_test(each_layer_gets_its_own_format),
        arena_test(a_format_is_never_guessed),
        arena_test(a_global_scale_is_never_ignored),
        arena_test(a_written_config_gives_the_formats_back),
        arena_test(our_own_file_outranks_the_config),
        cmocka_unit_test(failed_allocations_leak_no_memory_and_no_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
