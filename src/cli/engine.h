/* From a graph to a runner that is ready to run. */
#ifndef CLI_ENGINE_H
#define CLI_ENGINE_H

#include "inputs.h"

typedef struct engine {
    tg_compile_options options;
    const char *device, *precision; /* for people */
} engine;

/* The request's arena owns its device. */
engine open_engine(request *job, target where);

/*
 * A runner for `graph`, which is that of `given` or a part of it, with its inputs set and its state
 * zeroed. `arena` owns it. If `state` is not NULL, it gets the tensor of each state, by node.
 */
tg_runner *start_runner(request *job, tg_arena *arena, const engine *on, const tg_graph *graph,
                        const feed *given, tg_tensor **state);

#endif
