/* Writes a language model's logits at every position, for test_models.py. */
#include "models/language_model.h"

static tg_graph *trace_all_logits(const language_model *model, tg_view ids, tg_error *err) {
    tg_trace *trace = tg_trace_new(err);
    tg_use(trace, "model", model->weights);
    const tg_var input = tg_input(trace, "ids", ids.dtype, TG_SHAPE(ids.shape[0], ids.shape[1]));
    const tg_var positions = tg_iota(trace, TG_I32, TG_DIM(ids.shape[1]));
    tg_output(trace, "logits", model->head(model, model->body(model, input, positions)));
    return tg_trace_finish(trace, err);
}

int main(int argc, char **argv) {
    engine_options engine = {0};
    bool exact = false;
    const option options[] = {
        LANGUAGE_MODEL_OPTIONS(engine),
        {"--exact", NULL, "compute in exact f32, whatever the weights are", .flag = &exact},
        {0},
    };
    const command program = {"models_tool", "--model PATH [OPTION]... IDS.npy LOGITS.npy",
                             "Reads ids [batch, tokens] and writes their logits.", options};
    if (parse_command_line(&program, argc, argv) != 2)
        usage_error(&program, "name two files");
    engine_check(&program, &engine);

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    const model_files files = model_files_open(arena, engine.folder, &err);
    language_model model = language_model_open(arena, &files, &engine, &err);
    if (exact) {
        engine.bits = BITS_EXACT;
        model.cache.dtype = TG_F32;
    }
    const tg_view ids = tg_tensor_view(tg_load_npy(arena, argv[0], &err), &err);
    tg_graph *graph = err.code ? NULL : trace_all_logits(&model, ids, &err);
    tg_runner *runner = engine_start(arena, &engine, graph, NULL, &err);
    const tg_symbol_size *sizes = TG_SIZES({"capacity", ids.shape[1]});
    tg_set_state(runner, "cache", tg_graph_make_state(arena, graph, "cache", sizes, &err), &err);
    tg_set_input(runner, "ids", ids, &err);
    tg_run(runner, &err);
    tg_save_npy(tg_get_output(runner, "logits", &err), argv[1], &err);
    tg_graph_free(graph);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
