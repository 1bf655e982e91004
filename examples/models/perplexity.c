#include "models/perplexity.h"

/* Each token in a run has logits for the whole vocabulary, so runs are short. */
enum { CHUNK = 128 };

static tg_graph *trace_loss(const language_model *model, tg_error *err) {
    tg_trace *trace = tg_trace_new(err);
    if (!trace)
        return NULL;
    tg_use(trace, "model", model->weights);
    const tg_shape shape = TG_SHAPE(1, tg_symbol(trace, "tokens"));
    const tg_var ids = tg_input(trace, "ids", TG_I32, shape);
    const tg_var positions = tg_input(trace, "positions", TG_I32, shape);
    const tg_var targets = tg_input(trace, "targets", TG_I32, shape);

    const tg_var logits = model->head(model, model->body(model, ids, positions));
    tg_output(trace, "loss", tg_cross_entropy(logits, targets, &(tg_loss_options){TG_REDUCE_SUM}));
    return tg_trace_finish(trace, err);
}

/* The summed loss of the `count` tokens at `targets`, which come after the token `first`. */
static double window_loss(tg_runner *runner, int32_t first, const int32_t *targets, int count,
                          tg_error *err) {
    double loss = 0;
    for (int done = 0; done < count && !err->code; done += CHUNK) {
        const int tokens = count - done < CHUNK ? count - done : CHUNK;
        int32_t ids[CHUNK], positions[CHUNK];
        for (int i = 0; i < tokens; i++) {
            positions[i] = done + i;
            ids[i] = done + i ? targets[done + i - 1] : first;
        }
        tg_set_input(runner, "ids", TG_VIEW(ids, TG_I32, 1, tokens), err);
        tg_set_input(runner, "positions", TG_VIEW(positions, TG_I32, 1, tokens), err);
        tg_set_input(runner, "targets", TG_VIEW(targets + done, TG_I32, 1, tokens), err);
        tg_run(runner, err);
        loss += tg_view_get(tg_get_output(runner, "loss", err), 0);
    }
    return loss;
}

double mean_loss(tg_arena *arena, const language_model *model, const engine_options *engine,
                 scored_text text, tg_error *err) {
    tg_graph *graph = trace_loss(model, err);
    tg_runner *runner = engine_start(arena, engine, graph, NULL, err);
    const int window = text.window < text.count ? text.window : text.count;
    const tg_symbol_size *sizes = TG_SIZES({"capacity", window});
    tg_set_state(runner, "cache", tg_graph_make_state(arena, graph, "cache", sizes, err), err);
    tg_graph_free(graph);

    const int skipped = text.start < 0;
    double loss = 0;
    for (int at = skipped; at < text.count && !err->code; at += window)
        loss += window_loss(runner, skipped ? text.ids[at - 1] : text.start, text.ids + at,
                            text.count - at < window ? text.count - at : window, err);
    return loss / (text.count - skipped);
}
