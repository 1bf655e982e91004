#include "models/sequence.h"

#include "common/graphs.h"

/* A long prompt goes in this many tokens at a time, which bounds the workspace. */
enum { CHUNK = 512 };

sequence sequence_start(tg_arena *arena, const language_model *model, const engine_options *engine,
                        int capacity, const tg_runner_options *options, tg_error *err) {
    tg_graph *graph = language_model_trace(model, err);
    const sequence self = {
        .runner = engine_start(arena, engine, graph, options, err),
        .vocabulary = (int)output_width(graph),
    };
    const tg_symbol_size *sizes = TG_SIZES({"batch", 1}, {"capacity", capacity});
    tg_set_state(self.runner, "cache", tg_graph_make_state(arena, graph, "cache", sizes, err), err);
    tg_graph_free(graph);
    return self;
}

const float *sequence_feed(sequence *self, const int32_t *ids, int count, tg_error *err) {
    for (int done = 0; done < count; done += CHUNK) {
        const int tokens = count - done < CHUNK ? count - done : CHUNK;
        int32_t positions[CHUNK];
        for (int i = 0; i < tokens; i++)
            positions[i] = self->length + i;

        tg_set_input(self->runner, "ids", TG_VIEW(ids + done, TG_I32, 1, tokens), err);
        tg_set_input(self->runner, "positions", TG_VIEW(positions, TG_I32, 1, tokens), err);
        if (tg_run(self->runner, err))
            self->length += tokens;
    }
    return tg_get_output(self->runner, "logits", err).data;
}
