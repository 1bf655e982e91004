#include "gpu/training_graph.h"
#include "support/shorthand.h"

static tg_tree *make_model(tg_arena *arena, int layers, int64_t width, tg_error *err) {
    uint64_t seed = 1;
    tg_tree *model = tg_record(arena, err), *blocks = tg_list(arena, err);
    for (int i = 0; i < layers; i++) {
        tg_tree *block = tg_record(arena, err);
        tg_tree_set(block, "norm", tg_norm_init(arena, width, NULL, err), err);
        tg_tree_set(block, "qkv", tg_linear_init(arena, &seed, width, 3 * width, NULL, err), err);
        tg_tree_set(block, "up", tg_linear_init(arena, &seed, width, 4 * width, NULL, err), err);
        tg_tree_set(block, "down", tg_linear_init(arena, &seed, 4 * width, width, NULL, err), err);
        tg_tree_append(blocks, block, err);
    }
    const tg_init_options small = {.deviation = 0.1};
    tg_tree_set(model, "blocks", blocks, err);
    tg_tree_set(model, "table",
                tg_embedding_init(arena, &seed, TRAINED_CLASSES, width, &small, err), err);
    return model;
}

static tg_var run_block(tg_var x, const tg_tree *block, int64_t heads) {
    tg_var qkv[3];
    tg_split(tg_linear(tg_layer_norm(x, block, "norm", 1e-5), block, "qkv"), -1, qkv, 3);
    for (int i = 0; i < 3; i++)
        qkv[i] = tg_split_heads(qkv[i], heads);
    const tg_var mixed =
        tg_attention(qkv[0], qkv[1], qkv[2], &(tg_attention_options){.causal = true});
    return tg_add(x,
                  tg_linear(tg_gelu(tg_linear(tg_merge_heads(mixed), block, "up")), block, "down"));
}

/* The usual epsilon would blow up the rounding in gradients that are 0, as a key's bias has. */
static const tg_optimizer adamw = {.learning_rate = 0.01, .weight_decay = 0.01, .epsilon = 1e-3};

tg_graph *trace_training_step(const training_step *step, tg_allocator allocator, tg_error *err) {
    const tg_tree *model = step->model;
    tg_trace *trace = tg_trace_new_with(&(tg_trace_options){allocator}, err);
    tg_use(trace, "model", model);
    tg_use(trace, "optimizer", step->state);
    const tg_shape shape = TG_SHAPE(tg_batch(trace), tg_symbol(trace, "tokens"));
    tg_var x = tg_embedding(tg_input(trace, "ids", TG_I64, shape), model, "table");
    for (size_t i = 0; i < tg_tree_count(model, "blocks"); i++)
        x = run_block(x, tg_subtree(trace, model, "blocks.%zu", i), step->heads);
    const tg_var loss = tg_cross_entropy(tg_linear(x, model, "table"),
                                         tg_input(trace, "labels", TG_I64, shape), NULL);
    tg_optimizer_step(trace, &adamw, step->state, model, tg_grad(loss, model));
    tg_output(trace, "loss", loss);
    return tg_trace_finish(trace, err);
}

training_step make_training_step(tg_arena *arena, int layers, int64_t width, int64_t heads) {
    tg_error err = {0};
    training_step step = {make_model(arena, layers, width, &err), .heads = heads};
    step.state = tg_optimizer_init(arena, &adamw, step.model, &err);
    step.graph = trace_training_step(&step, (tg_allocator){0}, &err);
    tg_arena_defer(arena, free_graph, step.graph, &err);
    assert_ok(&err);
    return step;
}
