#include "models/adapters.h"

/* A Llama's GGUF file orders the rows of q_proj and k_proj otherwise than its folder does. */
static const char *const LAYOUT = "rope_interleaved";

tg_tree *adapters_of(tg_arena *arena, const language_model *model, tg_error *err) {
    tg_tree *adapters = tg_lora_adapters(arena, model->weights, err);
    const tg_static layout = {TG_STATIC_BOOL, .boolean = model->rope.interleaved};
    tg_tree_set(adapters, LAYOUT, tg_static_field(arena, layout, err), err);
    return adapters;
}

void adapters_load(tg_arena *arena, language_model *model, const char *path, tg_error *err) {
    const tg_tree *adapters = tg_load(arena, path, NULL, err);
    if (err->code)
        return;
    tg_error cause = {0};
    model->weights = tg_lora_apply(arena, model->weights, adapters, &cause);
    if (tg_tree_static(adapters, LAYOUT, NULL).boolean != model->rope.interleaved)
        tg_fail(&cause, TG_ERROR_FORMAT,
                "it was trained on a model %s GGUF file, whose rows are in another order",
                model->rope.interleaved ? "that is no" : "from a");
    if (cause.code)
        tg_fail(err, cause.code, "%s does not fit the model: %s", path, cause.message);
}
