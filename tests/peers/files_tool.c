/* Drives loading, saving and quantizing for test_files.py. */
#include <tgraph/tgraph.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] = "usage: files_tool list MODEL\n"
                            "       files_tool copy MODEL OUT\n"
                            "       files_tool quantize MODEL OUT MODE BITS GROUP_SIZE\n"
                            "       files_tool dequantize MODEL LAYER OUT.npy\n"
                            "       files_tool config MODEL BASE.json OUT.json\n"
                            "       files_tool npy IN.npy OUT.npy\n";

static tg_visit_action print_leaf(void *context, const char *path, const tg_leaf *leaf) {
    (void)context;
    printf("%s %s %s\n", path, leaf->kind == TG_PARAMETER ? "parameter" : "buffer",
           tg_dtype_name(tg_tensor_info(leaf->tensor).dtype));
    return TG_CONTINUE;
}

static tg_visit_action print_quant(void *context, const char *path, const tg_static *value) {
    (void)context;
    if (value->type == TG_STATIC_QUANT)
        printf("%s %s %d %d\n", path, tg_quant_mode_name(value->quant.mode), value->quant.bits,
               value->quant.group_size);
    return TG_CONTINUE;
}

static tg_quant_mode mode_named(const char *name) {
    tg_quant_mode mode = 0;
    while (tg_quant_mode_name(mode) && strcmp(tg_quant_mode_name(mode), name) != 0)
        mode++;
    return mode;
}

static void run(tg_arena *arena, int count, char **words, tg_error *err) {
    const char *command = count > 2 ? words[1] : "";
    if (!strcmp(command, "list") && count == 3) {
        tg_visit(tg_load(arena, words[2], NULL, err),
                 &(tg_visitor){.leaf = print_leaf, .static_field = print_quant}, err);
    } else if (!strcmp(command, "copy") && count == 4) {
        tg_save(tg_load(arena, words[2], NULL, err), words[3], err);
    } else if (!strcmp(command, "quantize") && count == 7) {
        const tg_quant quant = {mode_named(words[4]), (int)strtol(words[5], NULL, 10),
                                (int)strtol(words[6], NULL, 10)};
        tg_save(tg_quantize(arena, tg_load(arena, words[2], NULL, err), NULL, quant, NULL, err),
                words[3], err);
    } else if (!strcmp(command, "dequantize") && count == 5) {
        const tg_tree *layer = tg_tree_get(tg_load(arena, words[2], NULL, err), words[3], err);
        tg_save_npy(tg_tensor_view(tg_dequantize(arena, layer, err), err), words[4], err);
    } else if (!strcmp(command, "config") && count == 5) {
        tg_save_mlx_config(tg_load(arena, words[2], NULL, err), words[3], words[4], err);
    } else if (!strcmp(command, "npy") && count == 4) {
        tg_save_npy(tg_tensor_view(tg_load_npy(arena, words[2], err), err), words[3], err);
    } else {
        tg_fail(err, TG_ERROR_ARGUMENT, "%s", usage);
    }
}

int main(int count, char **words) {
    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    run(arena, count, words, &err);
    tg_arena_free(arena);
    if (err.code)
        fprintf(stderr, "%s\n", err.message);
    return err.code != TG_OK;
}
