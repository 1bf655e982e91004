#include "models/experts.h"

#include "common/weights.h"

#include <stdio.h>

static tg_var project(tg_var x, const tg_tree *mlp, const char *path, tg_ranked chosen) {
    return tg_project_gathered(x, tg_weight_at(x.trace, mlp, path), chosen.indices);
}

tg_var mix_experts(tg_var x, const tg_tree *mlp, routing settings) {
    const tg_var odds = tg_softmax(tg_linear(x, mlp, "gate"), -1); /* [batch, tokens, experts] */
    const tg_ranked chosen = tg_top_k(odds, settings.chosen, -1);  /* [batch, tokens, chosen] */
    tg_var shares = chosen.values;
    if (settings.rescales)
        shares = tg_div(shares, tg_sum(shares, TG_KEEP_AXES(-1)));

    /* These are [batch, tokens, chosen, inner], and the answers [batch, tokens, chosen, width]. */
    const tg_var gate = tg_silu(project(x, mlp, "switch_mlp.gate_proj", chosen));
    const tg_var up = project(x, mlp, "switch_mlp.up_proj", chosen);
    const tg_var answers = project(tg_mul(gate, up), mlp, "switch_mlp.down_proj", chosen);
    return tg_sum(tg_mul(answers, tg_expand_dims(shares, -1)), TG_AXES(-2));
}

static tg_tensor *stack_of(tg_arena *arena, const tg_tree *mlp, const char *name, tg_error *err) {
    const size_t count = tg_tree_count(mlp, "experts");
    tg_view matrix = {0};
    char *values = NULL;
    for (size_t i = 0, size = 0; i < count && !err->code; i++) {
        char path[64];
        snprintf(path, sizeof path, "experts.%zu.%s.weight", i, name);
        const tg_tensor *weight = tg_tree_tensor(mlp, path, err);
        if (!i) {
            matrix = tg_tensor_info(weight);
            if (matrix.rank != 2 || !tg_dtype_is_float(matrix.dtype))
                tg_fail(err, TG_ERROR_FORMAT, "%s is not a matrix of floats", path);
            size = tg_tensor_bytes(weight);
            values = tg_arena_alloc(arena, count * size, err);
        }
        matrix.data = values ? values + i * size : NULL;
        tg_tensor_read(weight, matrix, err);
    }
    return tg_tensor_constant(
        arena, TG_VIEW(values, matrix.dtype, (int64_t)count, matrix.shape[0], matrix.shape[1]),
        err);
}

void stack_experts(tg_arena *arena, tg_tree *mlp, tg_quant quant, tg_error *err) {
    static const char *const names[] = {"gate_proj", "up_proj", "down_proj"};
    if (!tg_tree_count(mlp, "experts"))
        return;
    tg_tree *stacks = tg_record(arena, err);
    for (int i = 0; i < 3; i++) {
        tg_arena *scratch = tg_arena_new(NULL, err);
        tg_tree *layer = tg_record(scratch, err);
        tg_tensor *stack = stack_of(scratch, mlp, names[i], err);
        tg_tree_set(layer, "weight", tg_parameter(scratch, stack, err), err);
        tg_tree_set(stacks, names[i], quantize_weights(arena, layer, "**", quant, err), err);
        tg_arena_free(scratch);
    }
    tg_tree_remove(mlp, "experts", err);
    tg_tree_set(mlp, "switch_mlp", stacks, err);
}
