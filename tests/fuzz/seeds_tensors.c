/* Safetensors, .npy and GGUF files. */
#include "io/files.h"
#include "io/gguf_writer.h"
#include "seeds.h"

#include <math.h>
#include <string.h>

static void write_trees(void) {
    tg_error err = {0};
    tg_tree *tree = tg_record(arena, &err);
    tg_tensor *weight = tg_tensor_constant(arena, array("bf16[2,256]"), &err);
    tg_tensor *flags = tg_tensor_constant(arena, array("bool[3]"), &err);
    tg_tree *map = tg_sorted_map(arena, &err);
    tg_tree *list = tg_list(arena, &err);
    tg_tree *const items[] = {
        tg_buffer(arena, flags, &err),
        tg_optional(arena, tg_array(arena, flags, &err), &err),
        tg_optional(arena, NULL, &err),
        tg_variant(arena, "tag", tg_parameter(arena, weight, &err), &err),
        tg_mode(arena, true, &err),
    };
    const tg_static values[] = {
        {TG_STATIC_BOOL, .boolean = true},
        {TG_STATIC_INT, .integer = 7},
        {TG_STATIC_FLOAT, .real = INFINITY},
        {TG_STATIC_STRING, .string = "text"},
        {TG_STATIC_INTS, .array = {2, .integers = (const int64_t[]){1, 2}}},
        {TG_STATIC_FLOATS, .array = {2, .reals = (const double[]){0.5, NAN}}},
        {TG_STATIC_STRINGS, .array = {2, .strings = (const tg_text[]){{"a", 1}, {"\xff", 1}}}},
    };
    for (size_t i = 0; i < COUNT(values); i++)
        tg_tree_append(list, tg_static_field(arena, values[i], &err), &err);
    tg_tree_set(map, "tuple", tg_tuple(arena, items, COUNT(items), &err), &err);
    tg_tree_set(tree, "map", map, &err);
    tg_tree_set(tree, "list", list, &err);
    tg_save(tree, seed_path("safetensors"), &err);
    for (tg_quant_mode mode = 0; mode <= TG_QUANT_NVFP4; mode++)
        tg_save(tg_quantize_tensor(arena, weight, (tg_quant){mode}, &err), seed_path("safetensors"),
                &err);
    assert_ok(&err);
}

static void write_foreign_safetensors(void) {
    size_t length = 0;
    const char *text = read_file(
        arena,
        write_tensors("plain", "a.0.weight:F32:2,3 a.1.weight:F16:2 a.3:I64:0 b:U8:3 b.c:F64:1 "
                               "bn.running_mean:F32:2 narrow:F8_E4M3:2"),
        &length);
    write_file(seed_path("safetensors"), text, length);
    const char *path = write_safetensors(
        "mlx",
        "{'__metadata__':{'config.json':'{`quantization`:{`group_size`:32,`bits`:4,`mode`:`affine`,"
        "`b`:{`group_size`:32,`bits`:4,`mode`:`mxfp4`},`c`:false}}',"
        "'model.safetensors.index.json':'{`weight_map`:{`a.weight`:`model.safetensors`}}'},"
        "'a.weight':{'dtype':'U32','shape':[1,4],'data_offsets':[0,16]},"
        "'a.scales':{'dtype':'F16','shape':[1,1],'data_offsets':[16,18]},"
        "'a.biases':{'dtype':'F16','shape':[1,1],'data_offsets':[18,20]},"
        "'b.weight':{'dtype':'U32','shape':[1,4],'data_offsets':[20,36]},"
        "'b.scales':{'dtype':'U8','shape':[1,1],'data_offsets':[36,37]}}",
        37);
    text = read_file(arena, path, &length);
    write_file(seed_path("safetensors"), text, length);
}

static void write_arrays(void) {
    static const char *const arrays[] = {"f32[2,3]", "bool[4]", "i64[]", "f16[0,2]", "u8[1,2,3]"};
    for (size_t i = 0; i < COUNT(arrays); i++)
        assert_true(tg_save_npy(array(arrays[i]), seed_path("npy"), NULL));
    static const char foreign[] = "\x93NUMPY\2\0\x3b\0\0\0"
                                  "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n"
                                  "twelve bytes";
    write_file(seed_path("npy"), foreign, sizeof foreign - 1);
}

static void put_string(const char *text) {
    put_text(text, strlen(text));
}

static void put_tokenizer(const char *model) {
    static const char *const tokens[] = {"<unk>", "<s>", "<0x0A>", "▁", "Ġ", "a", "aa", "[CLS]"};
    static const uint64_t types[] = {2, 3, 6, 1, 1, 1, 1, 4};
    put_key("tokenizer.ggml.model", STRING);
    put_string(model);
    put_key("tokenizer.ggml.pre", STRING);
    put_string("qwen2");
    put_key("tokenizer.ggml.add_bos_token", BOOL);
    put(1, 1);
    put_integer("tokenizer.ggml.bos_token_id", 1);
    put_array("tokenizer.ggml.merges", STRING, 1);
    put_string("a a");
    put_array("tokenizer.ggml.tokens", STRING, COUNT(tokens));
    for (size_t i = 0; i < COUNT(tokens); i++)
        put_string(tokens[i]);
    put_array("tokenizer.ggml.token_type", I32, COUNT(tokens));
    for (size_t i = 0; i < COUNT(tokens); i++)
        put(types[i], 4);
    put_array("tokenizer.ggml.scores", F32, COUNT(tokens));
    for (size_t i = 0; i < COUNT(tokens); i++)
        put(0xbf800000 + (i << 20), 4);
}

/* One row of 256 numbers, with room for any type. */
static void write_gguf(int tensor_type, const char *tokenizer) {
    begin(3, 1, tokenizer ? 9 : 1);
    put_integer("general.alignment", 8);
    if (tokenizer)
        put_tokenizer(tokenizer);
    put_tensor("blk.0.q.weight", tensor_type, 1, tokenizer ? 2 : 256, 0);
    for (uint64_t i = 0, seed = 0; i < (tokenizer ? 2 : 66); i++)
        put(random_bits(&seed), 8);
    write_file(seed_path("gguf"), bytes, size);
}

void write_tensor_seeds(void) {
    static const int gguf_types[] = {1, 2, 3, 6, 7, 8, 10, 11, 12, 13, 14, 20, 24, 30};
    write_trees();
    write_foreign_safetensors();
    write_arrays();
    for (size_t i = 0; i < COUNT(gguf_types); i++)
        write_gguf(gguf_types[i], NULL);
    write_gguf(0, "gpt2");
    write_gguf(0, "llama");
}
